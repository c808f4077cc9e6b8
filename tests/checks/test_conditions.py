"""`condition`, and the `result` of `preceded_by`."""

import json
import re

import jmespath
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail import Guard, Message, ToolCall, checks
from handrail.core.errors import InputError

OWN = "results.get_order.customer == caller.id && arguments.amount <= results.get_order.total"
ORDER = {
    "customer": "c-104",
    "total": 80,
    "paid": True,
    "gift": "no",
    "note": None,
    "placed": "2030-01-30T10:00:00",
    "items": [{"sku": "A", "price": 0.1}, {"sku": "B", "price": 0.2}],
    "tags": [],
}


def looked_up(result=ORDER, tool="get_order", **arguments):
    text = result if isinstance(result, str) else json.dumps(result)
    call = ToolCall(tool, arguments or {"order": 7}, id="call")
    return [Message("assistant", tool_calls=(call,)), Message("tool", text, tool_call_id="call")]


def verdict(check, messages=None, caller="c-104", **arguments):
    spec = {"condition": check} if isinstance(check, str) else check
    guard = Guard({"guards": {"rule": {"stages": ["tool_call"], "check": spec}}})
    messages = looked_up() if messages is None else messages
    [said] = guard.decide_tool(
        "refund", {"order": 7, "amount": 50} | arguments, messages=messages, caller=caller
    ).verdicts
    assert "crashed" not in said.reason
    return said


def outcome(*given, **keys):
    return verdict(*given, **keys).outcome


def spelled(expression):
    return expression.replace("ORDER", "results.get_order")


def test_a_caller_may_refund_their_own_order_up_to_its_total():
    assert outcome(OWN) == "pass"
    assert outcome(OWN, amount=81) == outcome(OWN, caller="c-9") == outcome(OWN, []) == "fail"


@pytest.mark.parametrize(
    "expression",
    [
        "ORDER.paid",
        "!ORDER.tags",
        "!ORDER.items[?price > `1`]",
        "ORDER.note == `null` && ORDER.total != `null`",
        "ORDER.typo == 'x' || ORDER.paid",
        "!(ORDER.typo == 'x' && ORDER.total > `100`)",
        "!contains(keys(arguments), 'tip') || arguments.tip < `5`",
        "sum(ORDER.items[*].price) == `0.3` && product([ORDER.items[0].price, `3`]) == `0.3`",
        "difference(ORDER.items[].sku, ['A', 'C']) == ['B']",
        "hours_between(ORDER.placed, '2030-01-31') == `14` && ORDER.placed < '2030-01-31'",
        "max_by(ORDER.items, &price).sku == 'B' && (ORDER.items[::-1] | [0].sku) == 'B'",
        'ORDER.items[0].{name: sku} == `{"name": "A"}` && length(ORDER.items[0].*) == `2`',
        'results."get_order".total > `10` && results.get_order.total < `81`',
    ],
)
def test_what_is_true_passes(expression):
    said = verdict(spelled(expression))
    assert said.outcome == "pass", said.reason


@pytest.mark.parametrize(
    "expression",
    [
        "ORDER.typo == arguments.typo",
        "ORDER.typo != 'x'",
        "ORDER.typo == `null`",
        "ORDER.note != 'x'",
        "ORDER.note == ORDER.items[5]",
        "!ORDER.typo",
        "!ORDER.note",
        "!(ORDER.typo > `5`)",
        "results.typo.total != `5`",
        "caller.typo != 'guest'",
        "(arguments.typo || ORDER.typo) != `true`",
        "ORDER.typo != 'x' || ORDER.total > `100`",
        "!contains(ORDER.items[*].typo, 'A')",
        "!contains(['A'], ORDER.typo)",
        "!contains(['7'], arguments.order)",
        "length(ORDER.items[?typo == 'A']) == `0`",
        "!ORDER.items[?sku == A]",
        "!ORDER.total[?sku == 'A']",
        "sum(ORDER.items[].typo) < `5`",
        "length(map(&typo, ORDER.items)) > `0`",
        "[ORDER.typo] == [arguments.typo]",
        "{a: ORDER.typo} == {a: arguments.typo}",
        "to_string(ORDER.typo) != 'x'",
        "type(ORDER.typo) != 'string'",
        "to_number(ORDER.gift) != `1`",
        "max(ORDER.tags) != `1`",
        "arguments.order != '7'",
        "ORDER.paid != `1`",
        "ORDER.gift && ORDER.paid",
        "ORDER.gift > ORDER.customer",
        "ORDER.placed < '2031-01-01T00:00:00Z'",
    ],
)
def test_what_is_missing_or_of_another_type_is_true_neither_way(expression):
    expression = spelled(expression)
    assert outcome(expression) == outcome(f"!({expression})") == "fail"
    assert outcome({"not": {"condition": expression}}) == "error"


def test_a_reason_suggests_the_key_that_was_meant():
    assert 'no "totl". Did you mean "total"?' in verdict("results.get_order.totl > `1`").reason


@pytest.mark.parametrize("amount", ["50", None, float("nan"), True, [50]])
def test_an_amount_that_is_no_number_is_not_small(amount):
    assert outcome("!(arguments.amount > `100`)", amount=amount) == "fail"


TESTS = st.recursive(
    st.builds(
        "arguments.{} {} `{}`".format, st.sampled_from("abc"), st.sampled_from(["==", "!=", "<"]), st.integers(0, 1)
    ),
    lambda inner: (
        st.builds("!({})".format, inner) | st.builds("({} {} {})".format, inner, st.sampled_from(["&&", "||"]), inner)
    ),
    max_leaves=5,
)


@settings(derandomize=True, max_examples=80, deadline=None)
@given(TESTS, st.integers(0, 1), st.integers(0, 1), st.integers(0, 1))
def test_it_is_jmespath_on_whole_data_and_a_missing_value_never_decides_a_pass(expression, a, b, c):
    truths = {
        value: jmespath.search(expression, {"arguments": {"a": a, "b": b, "c": value}}) for value in (-1, 0, 1, 2)
    }
    try:
        whole = outcome(expression, a=a, b=b, c=c)
    except InputError as error:
        assert re.search("never be true|true of any", str(error))
        return
    assert (whole == "pass") is truths[c]
    assert outcome(expression, a=a, b=b) == "fail" or all(truths.values())


@pytest.mark.parametrize(
    ("expression", "advice"),
    [
        ("arguments.amount <= 200", "between backticks"),
        ("arguments.amount <= 19.99", "between backticks"),
        ("arguments.amount <= '200'", "between backticks"),
        ('arguments.cabin != "basic"', "Write text as 'basic'"),
        ('!arguments.items[?kind == "gun"]', "Write text as 'gun'"),
        ("arguments.cabin != `basic`", "Write text as 'basic'"),
        ("arguments.cabin != basic", "'basic' for text"),
        ("arguments.rush == true", "`true`"),
        ("amount < `5`", "Write arguments.amount"),
        ("result.get_order.paid", 'Did you mean "results"'),
        ("$.amount < `5`", "no $"),
        ("arguments.a = 'x'", "=="),
        ("arguments.a and arguments.b", "&&"),
        ("arguments.a in ['x']", "contains("),
        ("arguments.a + arguments.b < `5`", "sum("),
        ("results.get-order.paid", "hyphen"),
        ("length(results) > `0`", "name a tool"),
        ("length(@) > `0`", "should start each path"),
        ("length(arguments.a)", "only true passes"),
        ("arguments.a[?b]", "length(...)"),
        ("length(arguments.a) != '0'", "never true"),
        ("arguments.a[*].b != 'x'", "contains()"),
        ("`1` < arguments.a < `5`", "a < b && b < c"),
        ("arguments.a == 'x' || 'y'", "Write each in full"),
        ("arguments.a == 'x' && arguments.a == 'y'", "never be true"),
        ("arguments.a > `10` && arguments.a < `5`", "never be true"),
        ("arguments.a != 'x' || arguments.a != 'y'", "true of any"),
        ("arguments.a == arguments.a", "itself"),
        ("`1` == `1`", "reads none"),
        ("!results.get.items[?id == arguments.id]", "starts at the item"),
        ("arguments.a | length(@) > `1` && caller.id == 'x'", "after a pipe"),
        ("lenght(arguments.a) > `1`", 'Did you mean "length"'),
        ("contains(arguments.a)", "it takes 2"),
        ("starts_with(arguments.a, `1`)", "takes string"),
        ("not_null(arguments.a, `0`) < `5`", "misspelt"),
    ],
)
def test_a_trap_is_refused_with_how_to_write_it(expression, advice):
    with pytest.raises(InputError, match=re.escape(advice)):
        checks.condition(expression)


def test_a_missing_caller_or_history_is_an_error_only_where_it_is_needed():
    either = "caller.role == 'manager' || arguments.amount < `100`"
    assert outcome(OWN, caller=None) == outcome(either, caller=None, amount=500) == "error"
    assert outcome(either, caller=None) == outcome(either, caller={"id": 1, "role": "manager"}, amount=500) == "pass"
    for expression, action in (("arguments.amount < `100`", "allow"), ("results.get_order.paid", "deny")):
        guard = Guard({"guards": {"rule": {"stages": ["tool_call"], "check": {"condition": expression}}}})
        assert guard.decide_tool("refund", {"amount": 5}).action == action


def test_the_latest_successful_result_counts():
    assert outcome(OWN, [*looked_up(), *looked_up(ORDER | {"total": 10})]) == "fail"
    assert outcome(OWN, [*looked_up(), *looked_up("Error: busy")]) == "pass"
    assert outcome(OWN, looked_up()[:1]) == "fail"


def test_the_result_for_another_order_vouches_for_nothing():
    assert "is about order 8, and this call about 7" in verdict(OWN, looked_up(order=8)).reason
    both = [*looked_up(), *looked_up(ORDER | {"customer": "c-9"}, order=8)]
    by_order = {"condition": {"expression": OWN, "same": ["order"]}}
    assert [outcome(by_order, both, order=each) for each in (7, 8, 9)] == ["pass", "fail", "fail"]
    assert outcome(by_order, looked_up(id=8)) == "fail"
    assert outcome({"condition": {"expression": OWN, "same": ["odrer"]}}) == "fail"
    assert outcome({"condition": {"expression": OWN, "same": []}}, looked_up(order=8)) == "pass"


@pytest.mark.parametrize(
    ("result", "expected"), [("open", "pass"), ('{"a": ', "fail"), ('{"a": 1, "a": 2}', "fail"), ("", "fail")]
)
def test_a_result_may_be_plain_text_but_not_broken_json(result, expected):
    assert outcome("results.get_order != 'closed'", looked_up(result)) == expected


def after(result):
    return {"preceded_by": {"tool": "get_order", "same": ["order"], "result": result}}


NOT_BASIC = after({"not": {"json_path": {"path": "$.cabin", "equals": "basic"}}})


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"cabin": "business"}, "pass"),
        ({"cabin": "basic"}, "fail"),
        ({"class": "basic"}, "error"),
        ({"cabin": None}, "error"),
        ({"cabin": ["basic"]}, "error"),
        ({"cabin": {"name": "basic"}}, "error"),
        ("cabin: basic", "error"),
        ("[]", "error"),
        ("", "fail"),
    ],
)
def test_a_result_passes_a_ban_only_with_another_value(result, expected):
    assert outcome(NOT_BASIC, looked_up(result)) == expected


def test_it_is_the_latest_result_with_the_same_arguments():
    basic, business = {"cabin": "basic"}, {"cabin": "business"}
    assert outcome(NOT_BASIC, [*looked_up(basic), *looked_up(business, order=8)]) == "fail"
    assert outcome(NOT_BASIC, [*looked_up(business), *looked_up(basic)]) == "fail"
    assert outcome(NOT_BASIC, [*looked_up(basic), *looked_up(business), *looked_up(basic, order=8)]) == "pass"


def test_a_ban_on_a_result_holds_for_each_value_and_inside_any_of():
    assert outcome(after({"not": {"json_path": {"path": "$.items[*].sku", "equals": "B"}}})) == "fail"
    assert outcome(after({"not": {"json_path": {"path": "$.items[*].sku", "equals": "C"}}})) == "pass"
    typo, paid = {"json_path": {"path": "$.x", "equals": 1}}, {"json_path": {"path": "$.paid", "equals": True}}
    assert outcome(after({"not": {"any_of": [typo]}})) == "error"
    assert outcome(after({"any_of": [{"not": typo}, paid]})) == "pass"


@pytest.mark.parametrize(
    "result",
    [
        {"tool_called": "x"},
        {"contains": "x", "sees": "input"},
        {"not": {"json_path": "$.cancelled"}},
        {"not": {"json_schema": {"schema": {"required": ["x"]}}}},
    ],
)
def test_a_result_check_that_would_be_blind_is_refused(result):
    with pytest.raises(InputError, match="result"):
        verdict(after(result))


def test_the_result_check_is_part_of_the_identity():
    assert (
        len({checks.preceded_by("a", result=each).hash for each in (None, {"contains": "x"}, {"contains": "y"})}) == 3
    )
