import pytest

from handrail import Reply, ToolCall, checks
from handrail.core.problems import InputError

CALL_CHECKS = [
    checks.call_count(max=0),
    checks.call_sequence([{"tool": "find"}]),
    checks.tools_used("find"),
    checks.max_repeats(1),
    checks.keeps_arguments("find", "title"),
]


@pytest.mark.parametrize("check", CALL_CHECKS, ids=lambda check: check.label)
def test_hidden_calls_are_not_taken_for_none(check):
    assert check.evaluate(Reply("Done.")).outcome == "not_exercised"


def test_a_result_that_is_not_known_is_not_taken_for_a_success():
    check = checks.call_count(like={"failed": True}, max=0)
    assert check.evaluate(Reply(tool_calls=[ToolCall("find")])).outcome == "not_exercised"
    assert check.evaluate(Reply(tool_calls=[ToolCall("find", result="")])).outcome == "pass"


def test_a_count_that_cannot_fail_is_refused():
    with pytest.raises(InputError, match="cannot fail"):
        checks.call_count(like={"tool": "find"}, min=0)
