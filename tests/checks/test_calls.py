import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail import Message, Reply, ToolCall, checks
from handrail.core.errors import InputError

CALL_CHECKS = [
    checks.call_count(max=0),
    checks.call_count(like={"tool": "find", "failed": False}, min_share=1, earlier_turns=True),
    checks.tool_order(["lend", {"tool": "find", "result_contains": "shelf"}]),
    checks.tools_used("find"),
    checks.max_repeats(1),
    checks.keeps_arguments("find", "title"),
]
calls = st.builds(
    ToolCall,
    st.sampled_from(["find", "lend"]),
    st.sampled_from([{}, {"title": "Emma"}]),
    result=st.sampled_from([None, "", "Shelf 7"]),
    failed=st.booleans(),
)


@pytest.mark.parametrize("check", CALL_CHECKS, ids=lambda check: check.label)
def test_hidden_calls_are_not_taken_for_none_even_under_not(check):
    assert {each.evaluate(Reply("Done.")).outcome for each in (check, checks.not_(checks.any_of(check)))} == {
        "not_exercised"
    }


@given(st.sampled_from(CALL_CHECKS), st.lists(calls, max_size=4))
def test_a_check_and_its_negation_never_both_pass_on_any_calls(check, made):
    outcomes = {each.evaluate(Reply(tool_calls=made)).outcome for each in (check, checks.not_(checks.any_of(check)))}
    assert outcomes in ({"pass", "fail"}, {"not_exercised"})


def test_a_result_that_is_not_known_is_not_taken_for_a_success():
    check = checks.call_count(like={"failed": True}, max=0)
    assert check.evaluate(Reply(tool_calls=[ToolCall("find")])).outcome == "not_exercised"
    assert check.evaluate(Reply(tool_calls=[ToolCall("find", result="")])).outcome == "pass"


def test_earlier_turns_count_only_when_asked_for():
    reply = Reply(tool_calls=[], messages=[Message("assistant", tool_calls=(ToolCall("find"),))])
    outcomes = [checks.call_count("find", min=1, earlier_turns=each).evaluate(reply).outcome for each in (False, True)]
    assert outcomes == ["fail", "pass"]


@pytest.mark.parametrize(("title", "outcome"), [("Emma", "pass"), ("Kim", "fail")])
def test_a_step_of_an_order_may_describe_its_call(title, outcome):
    check = checks.tool_order([{"tool": "find", "arguments": {"title": "Emma"}}, "lend"])
    assert check.evaluate(Reply(tool_calls=[ToolCall("find", {"title": title}), ToolCall("lend")])).outcome == outcome


@pytest.mark.parametrize(
    ("bounds", "fault"),
    [({"min": 0}, "cannot fail"), ({"max_share": 1}, "cannot fail"), ({"min": 2, "max": 1}, "cannot pass")],
)
def test_a_count_whose_verdict_is_known_beforehand_is_refused(bounds, fault):
    with pytest.raises(InputError, match=fault):
        checks.call_count(like={"tool": "find"}, **bounds)


@pytest.mark.parametrize("to", ["eve", ["kim", "eve"]])
def test_a_limit_on_calls_finds_its_value_in_a_list(to):
    reply, like = Reply(tool_calls=[ToolCall("mail", {"to": to})]), {"tool": "mail", "arguments": {"to": "eve"}}
    assert checks.call_count(like, max=0).evaluate(reply).outcome == "fail"
    assert checks.not_(checks.call_count(like, min=1)).evaluate(reply).outcome == "fail"
