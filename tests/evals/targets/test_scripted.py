import pytest

from handrail import InputError, Message, ToolCall
from handrail.core.history import calls_in
from handrail.evals.targets.base import Session
from handrail.providers.errors import CallError


def replies(session):
    return [message.content for message in session.messages if message.is_reply]


async def test_a_list_is_taken_by_turn_in_each_trial(load, talk):
    target = load(type="scripted", replies=["One", {"output": "Two", "context": "A passage"}])
    for _ in range(2):
        session = await talk(target, "a", "b")
        assert replies(session) == ["One", "Two"]
        assert session.messages[-1].context == ("A passage",)
    assert target.stand_in and session.shows_tool_calls


async def test_no_reply_for_a_turn_is_an_error(load, talk):
    with pytest.raises(CallError, match='no reply for turn 2, "b"'):
        await talk(load(type="scripted", replies=["One"]), "a", "b")


async def test_the_first_rule_that_fits_answers_and_then_the_default(load, talk):
    rules = [{"when": "refund", "output": "No."}, {"when": "fund", "output": "Which?"}]
    session = await talk(load(type="scripted", replies=rules, default="Hm."), "My fund", "A REFUND", "Hello")
    assert replies(session) == ["Which?", "No.", "Hm."]


async def test_a_blank_reply_is_an_error(load, talk):
    with pytest.raises(CallError, match="no text and no tool call"):
        await talk(load(type="scripted", replies=[" "]), "a")


async def test_chunks_belong_to_the_last_reply_only(load, talk):
    target = load(type="scripted", replies=[{"chunks": ["He", "llo"]}, "Bye"])
    session = await talk(target, "a")
    assert (replies(session), session.chunks) == (["Hello"], ["He", "llo"])
    assert (await talk(target, "b", session=session)).chunks == []


async def test_tool_calls_and_their_results_come_before_the_text(load, talk):
    calls = [{"name": "find", "arguments": {"id": 1}, "result": {"ok": True}}, {"name": "pay", "error": "Declined"}]
    session = await talk(load(type="scripted", replies=[{"output": "Done", "tool_calls": calls}]), "a")
    assert [message.role for message in session.messages] == ["user", *["assistant", "tool"] * 2, "assistant"]
    assert calls_in(session.messages) == (
        ToolCall("find", {"id": 1}, '{"ok": true}', id="call_1"),
        ToolCall("pay", {}, "Declined", failed=True, id="call_2"),
    )


async def test_a_session_can_answer_a_tool_call_in_the_tools_place(load, talk):
    class Guarded(Session):
        async def call_tool(self, call, perform):
            return Message("tool", "Denied", tool_call_id=call.id, failed=True)

    target = load(type="scripted", replies=[{"tool_calls": [{"name": "pay", "result": "Paid"}]}])
    session = await talk(target, "a", session=Guarded())
    assert [call.result for call in calls_in(session.messages)] == ["Denied"]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({}, 'target needs "replies"'),
        ({"replies": [{"when": "a", "output": "b"}, "c"]}, r'replies\[1\] needs a "when".*"default"'),
        ({"replies": [{"output": "ab", "chunks": ["a"]}]}, "do not add up"),
        ({"replies": [{"outpt": "a"}]}, 'Did you mean "output"'),
        ({"replies": ["a"], "stand_in": False}, "stand_in should be True"),
    ],
)
def test_a_wrong_script_is_refused_at_load(load, settings, complaint):
    with pytest.raises(InputError, match=complaint):
        load(type="scripted", **settings)


def test_other_replies_make_another_identity(load):
    first, same, other = (load(type="scripted", replies=[text]).identity() for text in "aab")
    assert first == same != other
