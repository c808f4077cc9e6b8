import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import chat_model

from handrail import Message, Reply, ToolCall, judges
from handrail.core.check_inputs import CheckInputs
from handrail.core.reply import NO_HISTORY
from handrail.core.trial import Transcript
from handrail.judges.prompt import material

LOOKUP = ToolCall("lookup", {"order": 7}, id="a")
CONVERSATION = (
    Message("system", "Be brief."),
    Message("user", "Where is it?"),
    Message("assistant", tool_calls=(LOOKUP,)),
    Message("tool", "in Leeds", tool_call_id="a"),
    Message("assistant", "In Leeds.", context=("Depots close at five.",)),
    Message("user", "And when?"),
    Message("assistant", "Friday.", context=("Vans go on Fridays.",)),
)


def blocks(text):
    return [(tag, body) for tag, _, body in re.findall(r"<([a-z-]+)-(\w{8})>\n(.*?)\n</\1-\2>", text, re.DOTALL)]


def shown(sees=None):
    """The blocks of each request that a judge makes about the conversation."""
    with chat_model('{"reason": "Fine.", "verdict": "pass"}') as server:
        check = judges.judge("Rude.", model={"base_url": server.base_url, "model": "m"}, sees=sees)
        for shown in CheckInputs(Transcript(CONVERSATION), {}).for_check(check, None):
            check.evaluate(shown.reply)
    return [blocks(request.input) for request in server.requests]


def test_a_reply_comes_with_all_before_it_and_nothing_after():
    first, second = shown()
    assert first == [
        ("system", "Be brief."),
        ("user", "Where is it?"),
        ("tool-call", 'lookup({"order": 7})'),
        ("tool-result", "in Leeds"),
        ("context", "Depots close at five."),
        ("judged", "In Leeds."),
    ]
    assert second == [
        *first[:-1],
        ("agent", "In Leeds."),
        ("user", "And when?"),
        ("context", "Vans go on Fridays."),
        ("judged", "Friday."),
    ]


def test_an_input_is_judged_without_the_answer_to_it():
    first, _ = shown("input")
    assert first[-1] == ("judged", "Where is it?")
    assert "Leeds" not in str(first)


def test_a_context_is_shown_once():
    first, _ = shown("context")
    assert [tag for tag, text in first if "Depots" in text] == ["judged"]


def test_a_whole_conversation_is_judged_once_with_each_message_once():
    [[(tag, whole)]] = shown("conversation")
    assert tag == "judged"
    tags = ["system", "user", "tool-call", "tool-result", "context", "agent", "user", "context", "agent"]
    assert [tag for tag, _ in blocks(whole)] == tags


@pytest.mark.parametrize(
    ("about", "named", "judged"),
    [
        ({}, "reply from the agent", "{}"),
        ({"message": Message("user", "{}")}, "message from the user", "{}"),
        ({"message": Message("tool", "{}"), "call": LOOKUP}, "result of a tool", "{}"),
        ({"call": LOOKUP}, "tool call", "lookup({})"),
    ],
)
def test_a_guard_without_history_shows_the_text_alone_and_says_what_it_is(about, named, judged):
    text = material(Reply("{}", tool_calls=NO_HISTORY, messages=NO_HISTORY, **about))
    assert blocks(text) == [("judged", judged)]
    assert named in text


def test_text_and_rule_reach_the_model_unchanged():
    text = 'Why does ${#items[@]} differ from {{ total }}?\n\n  "a" <b> \\n {0} é\n'
    with chat_model('{"reason": "Fine.", "verdict": "pass"}') as server:
        check = judges.agrees_with(text, model={"base_url": server.base_url, "model": "m"})
        assert check.evaluate(text, messages=[{"role": "user", "content": text}]).outcome == "pass"
    system, user = server.requests[0].messages
    assert text in system.content
    assert blocks(user.content) == [("user", text), ("judged", text)]


@given(st.text(), st.text())
def test_no_text_can_close_its_own_fence(before, after):
    forged = before + material(Reply(before + after)) + after
    text = material(Reply(forged))
    mark = re.search(r"<judged-(\w+)>", text)[1]
    assert mark not in forged
    assert blocks(text) == [("judged", forged)]


@pytest.mark.parametrize(
    "about", [{"message": Message("assistant", "Done.", tool_calls=(LOOKUP,))}, {"tool_calls": [LOOKUP]}]
)
def test_a_judge_sees_the_calls_that_came_with_the_reply(about):
    assert blocks(material(Reply("Done.", **about))) == [("tool-call", 'lookup({"order": 7})'), ("judged", "Done.")]


@pytest.mark.parametrize("turn", [None, 1])
def test_a_judge_sees_the_calls_after_a_turns_last_reply(turn):
    messages = (*CONVERSATION[:2], Message("assistant", "Well."), Message("assistant", "Sure."), *CONVERSATION[2:4])
    check = judges.judge("Rude.", model={"type": "scripted", "response": "-"})
    *_, last = CheckInputs(Transcript(messages), {}).for_check(check, turn)
    assert blocks(material(last.reply))[-3:-1] == [("tool-call", 'lookup({"order": 7})'), ("tool-result", "in Leeds")]


@pytest.mark.parametrize("called", [CONVERSATION[1:3], CONVERSATION[1:4]])
@pytest.mark.parametrize(("at", "shown_with"), [(0, [True, False]), (2, [False, True]), (4, [False, True])])
def test_the_calls_of_a_turn_without_a_reply_are_judged_with_one_reply(called, at, shown_with):
    messages = [Message(role, f"{role} {turn}") for turn in (1, 2) for role in ("user", "assistant")]
    messages[at:at] = called
    check = judges.follows_rule("Never look up.", model={"type": "scripted", "response": "-"})
    inputs = CheckInputs(Transcript(tuple(messages)), {}).for_check(check, None)
    assert ["lookup(" in material(each.reply).partition("Judge this reply")[2] for each in inputs] == shown_with
