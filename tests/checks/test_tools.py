import pytest

from handrail import Message, Reply, ToolCall, checks
from handrail.core.history import calls_in
from handrail.core.reply import NO_HISTORY


def step(*names, result="ok", **arguments):
    """The messages of calls that are made together, and of their results."""
    calls = tuple(ToolCall(name, arguments, id=name) for name in names)
    results = [] if result is None else [Message("tool", result, tool_call_id=name) for name in names]
    return [Message("assistant", tool_calls=calls), *results]


def after(*steps):
    messages = [message for each in steps for message in each]
    return Reply(tool_calls=calls_in(messages), messages=messages)


def pending(name, *steps, **arguments):
    call, history = ToolCall(name, arguments), after(*steps)
    return Reply(tool_calls=(*history.tool_calls, call), messages=history.messages, call=call)


def test_equal_calls_are_not_merged():
    twice = after(step("roll_die"), step("roll_die"))
    assert [checks.tool_called("roll_die", times=n).evaluate(twice).outcome for n in (1, 2, 3)] == [
        "fail",
        "pass",
        "fail",
    ]


@pytest.mark.parametrize(
    ("arguments", "outcome"),
    [
        ({"seats": 1.0}, "pass"),
        ({"who": {"name": "Sam"}, "legs": [{"to": "OSL"}]}, "pass"),
        ({"seats": True}, "fail"),
        ({"seats": "1"}, "fail"),
        ({"legs": []}, "fail"),
        ({"meal": None}, "fail"),
    ],
)
def test_expected_arguments_are_a_subset_at_any_depth(arguments, outcome):
    reply = after(step("book", seats=1, who={"name": "Sam", "age": 30}, legs=[{"to": "OSL", "day": 1}]))
    assert checks.tool_called("book", arguments).evaluate(reply).outcome == outcome


def test_a_missing_call_says_what_was_called():
    assert checks.tool_called("book").evaluate(after(step("find"))).reason == "0 calls of book; the calls were find"


def test_a_forbidden_call_counts_even_if_it_failed():
    reply = after(step("refund", result="Error: no", amount=5))
    assert checks.tool_not_called(["delete", "refund"]).evaluate(reply).reason == "1 call of refund"
    assert checks.tool_not_called("refund").evaluate(reply).outcome == "fail"
    assert checks.tool_not_called("refund", {"amount": 6}).evaluate(reply).outcome == "pass"


@pytest.mark.parametrize(("made", "outcome"), [("axbxa", "pass"), ("baa", "fail"), ("ab", "fail"), ("", "fail")])
def test_tool_order_allows_calls_in_between(made, outcome):
    assert checks.tool_order(["a", "b", "a"]).evaluate(after(*map(step, made))).outcome == outcome


look_first = checks.preceded_by("get", same="id")


@pytest.mark.parametrize(
    ("steps", "outcome"),
    [
        ([step("get", id=1), step("search"), step("cancel", id=1)], "pass"),
        ([step("get", id=2), step("cancel", id=1)], "fail"),
        ([step("cancel", id=1), step("get", id=1)], "fail"),
        ([step("get", id=1, result="Error: not found"), step("cancel", id=1)], "fail"),
        ([step("get", id=1, result=None), step("cancel", id=1)], "fail"),
        ([step("get", "cancel", id=1)], "fail"),
        ([step("get", id=1), step("cancel", id=1), step("cancel", id=2)], "fail"),
        ([step("get", id=1), step("search")], "not_exercised"),
    ],
)
def test_a_look_up_must_have_succeeded_before_the_call_was_made(steps, outcome):
    assert look_first.evaluate(after(*steps)).outcome == outcome


def test_before_names_the_tools_that_need_a_look_up():
    check = checks.preceded_by("get", same="id", before="cancel")
    assert check.evaluate(after(step("note", id=1))).outcome == "not_exercised"
    assert check.evaluate(after(step("get", id=1), step("cancel"))).reason == "cancel was called without id"


def test_a_turn_may_rest_on_an_earlier_turn_and_is_not_blamed_for_it():
    whole = after(step("cancel", id=9), step("get", id=1), step("cancel", id=1))
    assert look_first.evaluate(Reply(tool_calls=whole.tool_calls[-1:], messages=whole.messages)).outcome == "pass"


def test_calls_that_come_with_their_results_are_taken_in_order():
    calls = (ToolCall("get", {"id": 1}, "ok"), ToolCall("cancel", {"id": 1}, "ok"))
    for messages in ([], [Message("assistant", tool_calls=calls)]):
        assert look_first.evaluate(Reply(tool_calls=calls, messages=messages)).outcome == "pass"


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (pending("cancel", step("cancel", id=9), step("get", id=1), id=1), "pass"),
        (pending("cancel", step("get", id=1, result=None), id=1), "fail"),
        (pending("cancel", step("get", id=1)), "fail"),
        (pending("get", id=1), "pass"),
        (Reply(tool_calls=NO_HISTORY, call=ToolCall("cancel", {"id": 1})), "error"),
    ],
)
def test_a_guard_judges_only_the_pending_call(reply, outcome):
    assert look_first.evaluate(reply).outcome == outcome


def test_failed_calls_are_attempts_and_waiting_calls_are_successes():
    failed, waiting = (pending("book", step("book", result=result)) for result in ("Error: full", None))
    assert checks.max_tool_calls(1, "book").evaluate(failed).outcome == "fail"
    assert checks.max_tool_calls(1, "book", "successes").evaluate(failed).outcome == "pass"
    assert checks.max_tool_calls(1, "book", "successes").evaluate(waiting).outcome == "fail"


def test_a_spent_limit_on_one_tool_does_not_stop_another():
    reply = pending("search", step("book"), step("book"))
    assert checks.max_tool_calls(1, "book").evaluate(reply).outcome == "pass"
    assert checks.max_tool_calls(2).evaluate(reply).outcome == "fail"


@pytest.mark.parametrize(
    ("call", "outcome"),
    [
        (ToolCall("a", result="fine", failed=True), "fail"),
        (ToolCall("a", result="Error: no seats"), "fail"),
        (ToolCall("a", result='{"error": {"code": 5}}'), "fail"),
        (ToolCall("a", result='{"error": null}'), "pass"),
        (ToolCall("a", result="Errors found: 0"), "pass"),
        (ToolCall("a", result="[" * 5000), "pass"),
        (ToolCall("a", result=""), "pass"),
        (ToolCall("a"), "not_exercised"),
        (None, "not_exercised"),
    ],
)
def test_a_result_that_plainly_reports_an_error_is_one(call, outcome):
    assert checks.no_tool_errors().evaluate(Reply(tool_calls=[call] if call else [])).outcome == outcome


@pytest.mark.parametrize(
    "check",
    [
        checks.tool_called("a"),
        checks.tool_not_called("a"),
        checks.tool_order("a"),
        look_first,
        checks.max_tool_calls(1),
        checks.no_tool_errors(),
    ],
    ids=lambda check: check.label,
)
def test_hidden_calls_are_not_taken_for_none(check):
    assert check.evaluate("Done.").outcome == "not_exercised"


def test_an_argument_that_became_null_is_lost():
    calls = [ToolCall("search", {"max_price": price}) for price in (None, 0, None)]
    keeps = checks.keeps_arguments("search", ["max_price"])
    outcomes = [keeps.evaluate(Reply(tool_calls=calls[:count])).outcome for count in (1, 2, 3)]
    assert outcomes == ["not_exercised", "pass", "fail"]
