import pytest
from servers import Server

from handrail import InputError

HISTORY = {"q": "{{ input }}", "past": "{{ history }}"}
TYPED = {"user": {"type": "human", "text": "{{ content }}"}, "assistant": {"type": "ai", "text": "{{ content }}"}}


@pytest.mark.parametrize(
    ("shape", "past"),
    [
        (None, [{"role": "user", "content": "{{ a }}"}, {"role": "assistant", "content": "Hi"}]),
        (TYPED, [{"type": "human", "text": "{{ a }}"}, {"type": "ai", "text": "Hi"}]),
        ({"user": "{{ who }}: {{ content }}", "assistant": "AI: {{ content }}"}, ["Ann: {{ a }}", "AI: Hi"]),
        ({"turn": ["{{ input }}", "{{ output }}"]}, [["{{ a }}", "Hi"]]),
        (
            {"turn": {"n": "{{ index }}", "q": "{{ input }}", "a": "{{ output }}"}},
            [{"n": 0, "q": "{{ a }}", "a": "Hi"}],
        ),
    ],
)
async def test_the_history_is_what_came_before_the_input_in_the_endpoints_shape(sent, shape, past):
    settings = {"request": HISTORY, "history": shape, "system": "Brief.", "vars": {"who": "Ann"}}
    assert (await sent("{{ a }}", "b", **settings)).json == {"q": "b", "past": past}
    assert (await sent("b", **settings)).json == {"q": "b", "past": []}


@pytest.mark.parametrize(("system", "first"), [({}, [{"role": "system", "content": "Brief."}]), ({"system": None}, [])])
async def test_the_messages_take_the_same_shape(sent, system, first):
    request = await sent("a", "b", system="Brief.", request="{{ messages }}", history=TYPED | system)
    said = [("human", "a"), ("ai", "Hi"), ("human", "b")]
    assert request.json == [*first, *({"type": kind, "text": text} for kind, text in said)]


async def test_tool_calls_and_their_results_are_left_out_of_it(http, talk):
    with Server(lambda _: {"text": "Hi", "calls": [{"name": "find", "result": "ok"}]}) as server:
        response = {"output": "$.text", "tool_calls": "$.calls"}
        await talk(http(server.url, request=HISTORY, history=TYPED, response=response), "a", "b")
    assert server.requests[-1].json["past"] == [{"type": "human", "text": "a"}, {"type": "ai", "text": "Hi"}]


async def test_a_cases_own_var_called_history_is_sent_as_it_is(sent):
    assert (await sent("a", "b", request=HISTORY, vars={"history": "Once."})).json["past"] == "Once."


def test_its_vars_are_needed_and_its_shape_is_part_of_the_identity(http):
    target = http(request=HISTORY, history={"user": "{{ who }} {{ index }}: {{ content }}"})
    assert target.variables() == {"who"}
    assert target.identity() != http(request=HISTORY, history=TYPED).identity()


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"history": TYPED}, "target.history is never sent"),
        ({"history": {"turn": "{{ output }}"}, "request": "{{ messages }}"}, "target.history is never sent"),
        ({"history": {"turn": "{{ output }}", **TYPED}, "request": HISTORY}, 'has both "turn" and "assistant"'),
        ({"history": {"user": {"text": "{{ input }}"}}, "request": HISTORY}, "history.user would send nothing"),
        ({"history": {"user": "{{ content }"}, "request": HISTORY}, "history.user is not a valid template"),
    ],
)
def test_a_shape_that_would_lose_the_conversation_is_refused(http, settings, complaint):
    with pytest.raises(InputError, match=complaint):
        http(**settings)
