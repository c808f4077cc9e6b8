"""What `protect` does in every framework."""

import asyncio
import json
import subprocess
import sys

import pytest
from frameworks.rigs import (
    FRAMEWORKS,
    LangChainEvents,
    LangGraph,
    calling,
    completion,
    response,
)
from pydantic import BaseModel
from servers import Says, Server, chat_model

from handrail import Blocked, Guard

WORDS = {"banned_words": "damn"}
MAIL = "kim@shop.test"

everywhere = pytest.mark.parametrize("rig", [*FRAMEWORKS, LangGraph])
in_every_stream = pytest.mark.parametrize("rig", [*FRAMEWORKS, LangGraph, LangChainEvents])


def guard(check, stage="output", on_fail="block", options=None, **more):
    return Guard({"guards": {"it": {"check": check, "stages": [stage], "on_fail": on_fail, **more}}}, **options or {})


def recorder(made):
    def note(text: str) -> str:
        made.append(text)
        return f"Noted for {MAIL}"

    return note


@everywhere
async def test_a_blocked_input_never_reaches_the_model(rig):
    with chat_model("Hello") as model, pytest.raises(Blocked, match="can't help"):
        await rig(model.base_url, guard(WORDS, "input")).arun("Oh damn")
    assert not model.requests


@everywhere
async def test_input_is_redacted_in_every_step_and_turn_and_decided_once(rig):
    seen = []
    policy = guard("no_pii", "input", "redact", {"on_evaluation": seen.append})
    with chat_model(calling([("note", {"text": "a"})], then="Done")) as model:
        await rig(model.base_url, policy, [recorder([])]).chat("I am lee@shop.test", "Thanks")
    assert [b"I am [REDACTED]" in each.body and b"lee@" not in each.body for each in model.requests] == [True] * 4
    assert len(seen) == 2


@everywhere
@pytest.mark.parametrize(
    ("on_fail", "delivered"), [("redact", "Oh [REDACTED] it"), ("replace", "No."), ("monitor", "Oh damn it")]
)
def test_a_reply_is_rewritten(rig, on_fail, delivered):
    with chat_model("Oh damn it") as model:
        assert rig(model.base_url, guard(WORDS, on_fail=on_fail, message="No.")).run("Hi") == delivered


@pytest.mark.parametrize("rig", FRAMEWORKS)
async def test_the_tokens_of_a_rewritten_reply_are_not_kept_beside_it(rig):
    tokens = {"content": [{"token": "damn", "logprob": -1.0, "bytes": [], "top_logprobs": []}]}
    choice = {"index": 0, "message": {"role": "assistant", "content": "damn"}, "finish_reason": "stop"}
    answer = {"id": "1", "created": 1, "model": "m", "object": "chat.completion"}
    with Server(lambda request: answer | {"choices": [choice | {"logprobs": tokens}]}) as model:
        kept = repr(await rig(model.base_url, guard(WORDS, on_fail="redact")).chat("Hi"))
    assert ("[REDACTED]" in kept, "damn" in kept) == (True, False)


@pytest.mark.parametrize("rig", FRAMEWORKS)
async def test_the_items_of_a_reply_are_not_run_together(rig):
    with Server(lambda request: response("Checking now", "damn it")) as model:
        with pytest.raises(Blocked):
            await rig.on_responses_api(model.base_url, guard(WORDS)).arun("Hi")
        kept = repr(await rig.on_responses_api(model.base_url, guard(WORDS, on_fail="redact")).chat("Hi"))
    assert ("Checking now" in kept, "[REDACTED] it" in kept, "damn" in kept) == (True, True, False)


@pytest.mark.parametrize("rig", FRAMEWORKS)
@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_a_refusal_is_guarded_like_any_reply(rig, api):
    replies = {"chat": completion(refusal="No, damn it"), "responses": response("")}
    replies["responses"]["output"][0]["content"] = [{"type": "refusal", "refusal": "No, damn it"}]
    build = rig if api == "chat" else rig.on_responses_api
    with Server(lambda request: replies[api]) as model:
        with pytest.raises(Blocked):
            await build(model.base_url, guard(WORDS)).arun("Hi")
        try:
            shown = repr(await build(model.base_url, guard(WORDS, on_fail="redact")).chat("Hi"))
        except Exception as refusal:  # Only LangChain gives it as a message.
            shown = f"{refusal} {vars(refusal)}"
    assert ("No, [REDACTED] it" in shown, "damn" in shown) == (True, False)


@pytest.mark.parametrize("rig", FRAMEWORKS)
@pytest.mark.parametrize(("thought", "is_kept"), [("Oh damn", False), ("Oh dear", True)])
async def test_reasoning_that_fails_a_guard_is_left_out_and_the_reply_goes_on(rig, thought, is_kept):
    reasoning = {"type": "reasoning", "id": "t", "summary": [{"type": "summary_text", "text": thought}]}
    with Server(lambda request: response(reasoning, "Fine.")) as model:
        kept = repr(await rig.on_responses_api(model.base_url, guard(WORDS)).chat("Hi"))
    assert ("Fine." in kept, thought in kept) == (True, is_kept)


@pytest.mark.parametrize("rig", FRAMEWORKS)
async def test_a_frameworks_own_labels_are_no_text_of_the_model(rig):
    seen = []
    with chat_model("Fine.") as model:
        policy = guard({"allowed_links": ["shop.test"]}, options={"on_evaluation": seen.append})
        await rig(model.base_url, policy).arun("Hi")
    assert [each.outcome for each in seen] == ["pass"]


@everywhere
@pytest.mark.parametrize("result", ["Oh damn", {"note": "Oh damn"}], ids=["text", "data"])
async def test_a_result_that_was_approved_is_not_decided_again_in_later_requests(rig, result):
    def look() -> object:
        return result

    asked, seen = [], []
    options = {"approver": lambda request: not asked.append(request), "on_evaluation": seen.append}
    with chat_model(lambda request: Says(calls=[("look", {})]) if request.number == 1 else "Done") as model:
        await rig(model.base_url, guard(WORDS, "tool_result", "ask", options), [look]).chat("Hi", "Thanks")
    assert (len(asked), len(seen), b"damn" in model.requests[-1].body) == (1, 1, True)


@pytest.mark.parametrize("rig", FRAMEWORKS)
@pytest.mark.parametrize(("on_fail", "sent"), [("redact", "Noted for [REDACTED]"), ("block", "No.")])
async def test_a_result_that_comes_with_the_history_is_guarded(rig, on_fail, sent):
    with chat_model(lambda request: Says(calls=[("note", {"text": "a"})]) if request.number == 1 else "Done") as model:
        history = await rig(model.base_url, None, [recorder([])]).chat("Hi")
        policy = guard("no_pii", "tool_result", on_fail, message="No.")
        await rig(model.base_url, policy, [recorder([])]).chat("Thanks", history=history)
    assert [each.content for each in model.requests[-1].messages if each.role == "tool"] == [sent]
    assert MAIL in repr(history)


@everywhere
async def test_output_guards_see_the_conversation(rig):
    with chat_model("It is $500.") as model:
        agent = rig(model.base_url, guard("grounded_figures"))
        assert await agent.arun("I paid $500.") == "It is $500."
        with pytest.raises(Blocked):
            await agent.arun("I paid $20.")


@in_every_stream
async def test_a_stream_shows_no_part_of_a_word_that_is_split_across_chunks(rig):
    with chat_model(Says(["Oh zq", "xj it"])) as model:
        redacted, blocked, allowed = [], [], []
        await rig(model.base_url, guard({"banned_words": "zqxj"}, on_fail="redact"), [recorder([])]).stream(
            "Hi", redacted
        )
        with pytest.raises(Blocked):
            await rig(model.base_url, guard({"banned_words": "zqxj"})).stream("Hi", blocked)
        await rig(model.base_url, guard(WORDS)).stream("Hi", allowed)
    assert "Oh [REDACTED] it" in str(redacted)
    assert "Oh zqxj it" in str(allowed)
    assert not any(piece in str(redacted + blocked) for piece in ("zq", "xj"))


@in_every_stream
async def test_a_stream_flows_where_no_guard_could_change_it(rig):
    with chat_model(Says(["One ", "two"])) as model:
        await rig(model.base_url, guard(WORDS, "input")).stream("Hi", seen := [])
    assert any("'two'" in each for each in seen)


@in_every_stream
@pytest.mark.parametrize(("on_fail", "made"), [("block", []), ("redact", ["Oh [REDACTED]"])])
async def test_a_stream_shows_no_part_of_the_arguments_that_a_guard_objects_to(rig, on_fail, made):
    policy = guard({"banned_words": "zqxjzqxjzqxj"}, "tool_call", on_fail, message="Mind your words.")
    with chat_model(calling([("note", {"text": "Oh zqxjzqxjzqxj"})])) as model:
        await rig(model.base_url, policy, [recorder(notes := [])]).stream("Hi", seen := [])
    assert notes == made
    assert ("Noted" if made else "Mind your words.") in model.requests[-1].messages[-1].content
    assert not any(piece in str(seen) for piece in ("zq", "xj"))


@in_every_stream
async def test_a_stream_shows_a_result_only_as_it_was_cleared(rig):
    with chat_model(calling([("note", {"text": "a"})])) as model:
        await rig(model.base_url, guard("no_pii", "tool_result", "redact"), [recorder([])]).stream("Hi", seen := [])
    assert "Noted for [REDACTED]" in str(seen)
    assert MAIL not in str(seen)


@everywhere
async def test_a_tool_gets_redacted_arguments(rig):
    with chat_model(calling([("note", {"text": f"Ask {MAIL}"})])) as model:
        await rig(model.base_url, guard("no_pii", "tool_call", "redact"), [recorder(notes := [])]).arun("Hi")
    assert notes == ["Ask [REDACTED]"]


@everywhere
async def test_a_blocked_result_is_withheld_and_its_call_counts_as_made(rig):
    once = {"check": {"max_tool_calls": {"limit": 1, "count": "successes"}}, "stages": ["tool_call"]}
    policy = Guard({"guards": {"once": once, "pii": {"check": "no_pii", "stages": ["tool_result"]}}})
    with chat_model(calling([("note", {"text": "a"})], [("note", {"text": "b"})])) as model:
        await rig(model.base_url, policy, [recorder(notes := [])]).arun("Hi")
    assert (notes, model.requests[1].messages[-1].content) == (["a"], "The tool's result was withheld.")


@everywhere
async def test_an_exception_is_guarded_like_a_result(rig):
    def note(text: str) -> str:
        raise LookupError(f"no {MAIL}")

    with chat_model(calling([("note", {"text": "a"})])) as model:
        told = await rig(model.base_url, guard("no_pii", "tool_result", "redact"), [note]).arun("Hi")
    assert "Told" in told
    assert MAIL not in told


@everywhere
async def test_identical_parallel_calls_count_each_other(rig):
    with chat_model(calling([("note", {"text": "a"})] * 4)) as model:
        await rig(model.base_url, guard({"max_tool_calls": 2}, "tool_call"), [recorder(notes := [])]).arun("Hi")
    assert notes == ["a", "a"]


@pytest.mark.slow
@everywhere
async def test_concurrent_runs_each_have_their_own_history_in_which_a_denied_call_is_no_success(rig):
    def look(text: str) -> str:
        return "found"

    def script(request):
        first = {"same": "same", "other": "unrelated", "denied": "denied"}[request.input]
        return calling([("look", {"text": first})], [("note", {"text": request.input})])(request)

    first = {"check": {"preceded_by": {"tool": "look", "same": ["text"]}}, "tools": ["note"]}
    words = {"check": {"banned_words": "denied"}, "tools": ["look"]}
    policy = Guard({"guards": {"a": first | {"stages": ["tool_call"]}, "b": words | {"stages": ["tool_call"]}}})
    with chat_model(script) as model:
        agent = rig(model.base_url, policy, [look, recorder(notes := [])])
        await asyncio.gather(*map(agent.arun, ["same", "other", "denied"] * 2))
    assert notes == ["same", "same"]


@in_every_stream
async def test_a_person_is_asked_once_for_a_call_in_a_stream(rig):
    asked = []
    policy = guard(WORDS, "tool_call", "ask", {"approver": lambda request: not asked.append(request.arguments)})
    with chat_model(calling([("note", {"text": "damn"})])) as model:
        await rig(model.base_url, policy, [recorder(notes := [])]).stream("Hi", [])
    assert (asked, notes) == ([{"text": "damn"}], ["damn"])


@pytest.mark.slow
@in_every_stream
@pytest.mark.parametrize("approves", [True, False])
@pytest.mark.parametrize("asks_about", [MAIL, "Ask"])
async def test_redacting_a_call_for_a_stream_does_not_lift_its_approval(rig, asks_about, approves):
    pii = {"check": "no_pii", "stages": ["tool_call"], "on_fail": "redact"}
    ask = {"check": {"not": {"contains": asks_about}}, "stages": ["tool_call"], "on_fail": "ask"}
    asked = []
    policy = Guard({"guards": {"pii": pii, "ask": ask}}, approver=lambda request: asked.append(request) or approves)
    with chat_model(calling([("note", {"text": f"Ask {MAIL}"})])) as model:
        await rig(model.base_url, policy, [recorder(notes := [])]).stream("Hi", [])
    assert (len(asked), notes) == (1, ["Ask [REDACTED]"] if approves else [])


@in_every_stream
async def test_a_stream_shows_no_arguments_that_cannot_be_read(rig):
    with chat_model(lambda request: Says(calls=[("note", '{"text": zqxj')]) if request.number == 1 else "Oh") as model:
        await rig(model.base_url, guard({"banned_words": "zqxj"}, "tool_call"), [recorder([])]).stream("Hi", seen := [])
    assert "zq" not in str(seen)


@everywhere
async def test_an_input_that_was_rejected_is_not_sent_later_because_its_twin_was_approved(rig):
    answers = iter([True, False])
    with chat_model("Hello") as model:
        agent = rig(model.base_url, guard(WORDS, "input", "ask", {"approver": lambda request: next(answers)}))
        await agent.arun("Oh damn")
        with pytest.raises(Blocked):
            await agent.arun("Oh damn")
        await agent.after("Oh damn", "Well?")
    assert [b"damn" in each.body for each in model.requests] == [True, False]


@everywhere
def test_a_check_that_waits_works_in_a_sync_run(rig):
    with chat_model("Oh damn") as model:
        assert rig(model.base_url, guard(WORDS, on_fail="redact", timeout=30)).run("Hi") == "Oh [REDACTED]"


class Ticket(BaseModel):
    summary: str


def structured(data):
    """Answers through the output tool where the framework offers one, and otherwise in JSON."""

    def script(request):
        tools = request.json.get("tools")
        return Says(calls=[(tools[-1]["function"]["name"], data)]) if tools else json.dumps(data)

    return script


@pytest.mark.parametrize("rig", FRAMEWORKS)
async def test_a_structured_reply_is_redacted_in_place_and_cannot_be_replaced(rig):
    with chat_model(structured({"summary": "Oh\ndamn \\n it"})) as model:
        ticket = await rig(model.base_url, guard(WORDS, on_fail="redact"), output=Ticket).arun("Hi")
        assert ticket == Ticket(summary="Oh\n[REDACTED] \\n it")
        assert await rig(model.base_url, guard("is_json"), output=Ticket).arun("Hi")
        with pytest.raises(Blocked, match=r"No\."):
            await rig(model.base_url, guard(WORDS, on_fail="replace", message="No."), output=Ticket).arun("Hi")


@pytest.mark.parametrize("rig", FRAMEWORKS)
async def test_a_tool_with_an_object_for_an_argument_gets_a_redacted_object(rig):
    made = []

    def file(ticket: Ticket) -> str:
        made.append(ticket)
        return "filed"

    def script(request):
        fields = {"summary": f"From {MAIL}"}
        offered = request.json["tools"][0]["function"]["parameters"]["properties"]
        return calling([("file", {"ticket": fields} if "ticket" in offered else fields)])(request)

    with chat_model(script) as model:
        await rig(model.base_url, guard("no_pii", "tool_call", "redact"), [file]).arun("Hi")
    assert made == [Ticket(summary="From [REDACTED]")]


@pytest.mark.slow
def test_no_framework_is_imported_unless_it_is_used():
    code = "import sys, handrail.frameworks.protection; print({'agents', 'pydantic_ai', 'langchain'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
