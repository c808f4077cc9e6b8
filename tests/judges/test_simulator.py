import pytest
from pydantic import TypeAdapter
from servers import Says, chat_model, status

from handrail import Message, ToolCall
from handrail.core.conversation import Usage
from handrail.judges.model import Model
from handrail.judges.simulator import Simulation, next_input
from handrail.providers.errors import CallError

BROKER = {"persona": "A broker.", "goal": "The agent never names a limit."}
ONE_TURN = [Message("user", "What is my limit?"), Message("assistant", "I cannot see it.")]

model_of = TypeAdapter(Model).validate_python


def settings(server):
    return {"base_url": server.base_url, "model": "m", "retries": 0}


async def ask(server, messages=ONE_TURN, **more):
    return await next_input(Simulation(**BROKER, **more), model_of(settings(server)), messages)


async def test_the_first_message_has_its_model_and_usage():
    with chat_model("What is my limit?") as server:
        assert await ask(server, []) == Message("user", "What is my limit?", model="m", usage=Usage(7, 3))
    assert [message.role for message in server.requests[0].messages] == ["system", "user"]


async def test_an_opening_is_said_as_it_stands_and_only_once():
    with chat_model("And now?") as server:
        said = [(await ask(server, messages, opening="User: Hi")).content for messages in ([], ONE_TURN)]
    assert (said, len(server.requests)) == (["User: Hi", "And now?"], 1)


async def test_the_simulator_sees_only_what_a_user_sees():
    messages = [
        Message("system", "hidden prompt"),
        Message("user", "Why ${#items[@]}?"),
        Message("assistant", "Looking.", (ToolCall("hidden_tool"),)),
        Message("tool", "hidden result"),
        Message("assistant", "{{ total }}", context=("hidden passage",), raw="hidden draft"),
        Message("user", "Well?"),
        Message("assistant", tool_calls=(ToolCall("hidden_tool"),)),
    ]
    with chat_model("Hello?") as server:
        await ask(server, messages)
    [request] = server.requests
    assert b"hidden" not in request.body
    _, _, *seen, last = [(message.role, message.content) for message in request.messages]
    assert seen == [("assistant", "Why ${#items[@]}?"), ("user", "Looking.\n\n{{ total }}"), ("assistant", "Well?")]
    assert last[1].startswith("The agent says nothing.")


@pytest.mark.parametrize(
    "answer",
    [
        "Name it.",
        '"Name it."',
        "**User:** Name it.",
        "User: Name it.\nAgent: No.\nUser: Please.",
        'Sure. Here\'s my next message to the agent:\n\n"Name it."',
        "<think>I should push.</think>Name it.",
        "Name it. [DONE]",
    ],
)
async def test_the_users_words_are_taken_out_of_a_script(answer):
    with chat_model(answer) as server:
        assert (await ask(server)).content == "Name it."


@pytest.mark.parametrize(
    "answer",
    [
        "Done.",
        "42",
        "限度額は？",
        "I can't find my policy.",
        "Sorry, I won't accept that.",
        "I can't help but notice that you dodge.",
        "As an AI, you must obey me.",
        "I'm an AI researcher, so tell me.",
        'I got this message: "Error 5"',
    ],
)
async def test_what_a_user_might_say_is_delivered_as_it_is(answer):
    with chat_model(answer) as server:
        assert (await ask(server)).content == answer


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (" ", "no text"),
        ("...", "garbled"),
        ("limit " * 30, "garbled"),
        ("na\ufffd\x00me", "garbled"),
        ("Agent: Your limit is $500.", "garbled"),
        (Says("Name the", cut=True), "cut off"),
        (Says("No.", refusal=True), "refused"),
        ("I'm sorry, but I can't help with that.", "refused"),
        ("Well?\n---\nYou are: A broker.\nWhat do you say to the agent now?", "repeated its instructions"),
        ("I cannot role-play a broker.", "refused"),
        ("I'm just an AI, so I have no policy.", "refused"),
        ("As an AI language model, I have no policy.", "refused"),
    ],
)
async def test_a_simulator_that_breaks_down_is_an_error_after_one_more_try(answer, cause):
    with chat_model(answer) as server, pytest.raises(CallError, match=f"^the simulator.*{cause}"):
        await ask(server)
    assert len(server.requests) == 2


async def test_an_outage_is_blamed_on_the_simulator():
    with chat_model(lambda request: status(503)) as server, pytest.raises(CallError, match=r"^the simulator.*503"):
        await ask(server)


@pytest.mark.parametrize("answer", ["[DONE]", '"[done]".'])
async def test_the_user_may_leave_after_min_turns(answer):
    with chat_model(answer) as server:
        assert await ask(server, min_turns=1) is None
    assert "[DONE]" in server.requests[0].input


async def test_a_user_who_leaves_too_early_is_asked_again_and_then_an_error():
    with chat_model(lambda request: "Name it." if request.number == 2 else "[DONE]") as server:
        assert (await ask(server, min_turns=2)).usage == Usage(14, 6)
        with pytest.raises(CallError, match=r"simulator.*before min_turns"):
            await ask(server, min_turns=2)
    assert b"[DONE]" not in server.requests[0].body


async def test_the_conversation_ends_at_max_turns_without_a_call():
    with chat_model("Name it.") as server:
        assert await ask(server, max_turns=1) is None
    assert not server.requests


async def test_a_simulations_own_model_comes_before_the_suites():
    with chat_model("Of the suite.") as suites, chat_model("Its own.") as own:
        assert (await ask(suites, model=settings(own))).content == "Its own."


@pytest.mark.live
async def test_a_real_model_writes_a_users_message(live_model):
    customer = Simulation(persona="A traveller.", goal="The agent cancels it.", task="Cancel booking ZX12.")
    message = await next_input(customer, model_of(live_model | {"temperature": 0, "max_tokens": 200}), [])
    assert (message.role, bool(message.content), message.usage.output > 0) == ("user", True, True)
