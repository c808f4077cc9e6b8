"""What guards leave of a conversation is accepted by its provider. The providers are mocks, and the clients real."""

import json
import re

import pytest
from frameworks.clients import LangChain, OpenAIAgents, PydanticAI, with_each_client
from frameworks.providers import Anthropic, Gemini, Responses, Step, signature

from handrail import Guard

WORD = {"banned_words": "zqxj"}
REDACTS = {"guards": {"it": {"check": WORD, "on_fail": "redact"}}}
EVERYWHERE = ["input", "output", "tool_call", "tool_result"]
POLICIES = {
    "unguarded": (None, "", "Oh zqxj it is. Or not."),
    "passed": ({"check": "no_secrets", "stages": EVERYWHERE}, "", "Oh zqxj it is. Or not."),
    "redacted": ({"check": WORD, "stages": EVERYWHERE, "on_fail": "redact"}, "zqxj", "Oh [REDACTED] it is. Or not."),
    "replaced": ({"check": WORD, "on_fail": "replace", "message": "No."}, "Oh zqxj", "No."),
    "truncated": ({"check": {"max_words": 4}, "on_fail": "truncate"}, "Or not", "Oh zqxj it is."),
    "denied": ({"check": WORD, "stages": ["tool_call"], "message": "No."}, "", "Oh zqxj it is. Or not."),
    "withheld": ({"check": "no_pii", "stages": ["tool_result"]}, "kim@", "Oh zqxj it is. Or not."),
}


@with_each_client(Responses)
@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(("rule", "hidden", "reply"), POLICIES.values(), ids=POLICIES)
@pytest.mark.slow
async def test_a_tool_loop_and_the_next_turn_are_accepted(client, provider, streams, rule, hidden, reply):
    thought, text, call = "I think of zqxj now.", ["Oh zqxj it ", "is. Or not."], {"text": "A zqxj note"}
    steps = [Step(thought, text, call), Step("I think on.", [], call), Step(thought, text), Step(thought, ["Bye."])]
    with provider(*steps) as model:
        agent, on_text = client(model, rule and Guard({"guards": {"it": rule}})), [].append if streams else None
        assert (await agent.turn("Hi", on_text), await agent.turn("Thanks", on_text)) == (reply, "Bye.")
    seen = str(agent.seen) if streams else str(agent.seen).replace(call["text"], "")  # It is redacted when it is made.
    assert not (hidden and hidden in seen)
    assert (thought in seen) == (provider.shows_thoughts and "zqxj" not in hidden)


@pytest.mark.slow
@pytest.mark.parametrize("client", [PydanticAI, LangChain])
@pytest.mark.parametrize("policy", [None, REDACTS], ids=["unguarded", "guarded"])
@pytest.mark.parametrize("provider", [Anthropic, Responses, Gemini])
async def test_another_process_can_go_on_with_a_history_whose_reasoning_was_withheld(client, provider, policy):
    with provider(Step("A zqxj.", [], {"text": "a"}), Step("A zqxj.", ["Done."]), Step("", ["Bye."])) as model:
        first, second = client(model, Guard(REDACTS)), client(model, policy and Guard(policy))
        await first.turn("Hi")
        second.history = first.history
        assert await second.turn("Thanks") == "Bye."
    assert b"zqxj" not in model.requests[-1].body


@pytest.mark.parametrize("client", [OpenAIAgents, PydanticAI, LangChain])
async def test_reasoning_goes_with_the_message_that_a_guard_has_emptied(client):
    def answer(request):
        one, two = (Responses().reply(Step("I think.", [text]), at) for at, text in enumerate(["One two.", " Three."]))
        return one | {"id": f"resp_{request.number}", "output": one["output"] + two["output"]}

    guard = Guard({"guards": {"it": {"check": {"max_words": 2}, "on_fail": "truncate"}}})
    with Responses() as model:
        model.handler = answer
        agent = client(model, guard)
        assert [await agent.turn(each) for each in ("Hi", "Thanks")] == ["One two."] * 2
    assert [each["id"] for each in model.requests[1].json["input"] if "id" in each] == ["rs_0", "msg_0"]


@pytest.mark.slow
@pytest.mark.parametrize("client", [PydanticAI, LangChain])
@pytest.mark.parametrize(
    ("title", "kept"), [("On tea", ["server_tool_use", "web_search_tool_result"]), ("On zqxj", [])]
)
async def test_a_call_that_the_provider_made_goes_with_its_result(client, title, kept):
    found = {
        "type": "web_search_result",
        "title": title,
        "url": "https://shop.test/a",
        "encrypted_content": signature(1),
    }
    reply = Anthropic().reply(Step("", ["Found."]), 1)
    reply["content"][:0] = [
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tea"}},
        {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [found]},
    ]
    with Anthropic() as model:
        model.handler = lambda request: reply
        agent = client(model, Guard(REDACTS))
        assert [await agent.turn(each) for each in ("Hi", "Thanks")] == ["Found."] * 2
    assert [each["type"] for each in model.requests[1].json["messages"][1]["content"]] == [*kept, "text"]


SOURCE = {"url": "https://shop.test/tea", "title": "On tea"}


def with_own_tools(provider, reply):
    """The reply after a search and other things that only this provider has."""
    if provider is Anthropic:
        cited = {"type": "web_search_result_location", "cited_text": "Tea is hot.", "encrypted_index": signature(5)}
        found = {"type": "web_search_result", "encrypted_content": signature(6), "page_age": "May 1, 2026"}
        reply["content"][-1]["citations"] = [cited | SOURCE]
        reply["content"][1:1] = [
            {"type": "redacted_thinking", "data": signature(7)},
            {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "hot tea"}},
            {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [found | SOURCE]},
        ]
    elif provider is Responses:
        cited = {"type": "url_citation", "start_index": 0, "end_index": 3}
        reply["output"][-1]["content"][0]["annotations"] = [cited | SOURCE]
        action = {"type": "search", "query": "hot tea"}
        reply["output"].insert(1, {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": action})
    else:
        (candidate,) = reply["candidates"]
        candidate["content"]["parts"][1:1] = [
            {"executableCode": {"language": "PYTHON", "code": "print(6 * 7)"}},
            {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "42"}},
        ]
        candidate["safetyRatings"] = [{"category": "HARM_CATEGORY_HARASSMENT", "probability": "NEGLIGIBLE"}]
        candidate["groundingMetadata"] = {
            "webSearchQueries": ["hot tea"],
            "groundingChunks": [{"web": {"uri": SOURCE["url"], "title": SOURCE["title"]}}],
            "groundingSupports": [{"segment": {"endIndex": 3, "text": "Tea"}, "groundingChunkIndices": [0]}],
        }
    return reply


@with_each_client()
@pytest.mark.parametrize("kind", ["whole", "streamed", "own tools"])
async def test_guards_that_pass_change_nothing_in_the_next_request(client, provider, kind):
    sent, outcomes = [], []
    rules = {name: {"check": name, "stages": EVERYWHERE} for name in ("no_secrets", "no_pii")}
    rules["no_pii"]["stages"] = ["output"]
    for guard in None, Guard({"guards": rules}, on_evaluation=lambda each: outcomes.append(each.outcome)):
        text = Step("I think.", ["Tea is ", "hot today."])
        with provider(Step("I plan.", ["Let me ", "note it."], {"text": "a"}), text, Step("", ["Bye."])) as model:
            if kind == "own tools" and provider in (Anthropic, Responses, Gemini):
                plain = model.reply
                model.reply = lambda step, at, plain=plain: (
                    with_own_tools(provider, plain(step, at)) if at == 2 else plain(step, at)
                )
                model.check = lambda body: None
            agent = client(model, guard)
            for said in "Hi", "Thanks":
                await agent.turn(said, [].append if kind == "streamed" else None)
        sent.append(json.loads(re.sub(r"(?:pyd_ai_|lc_)?[0-9a-f-]{32,}", "", model.requests[-1].body.decode())))
    assert (sent[1], set(outcomes)) == (sent[0], {"pass"})
