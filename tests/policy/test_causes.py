import asyncio
import json
from contextlib import suppress

import pytest

from handrail import Blocked, Guard, Receipts, check

BIG = {"stages": ["tool_call"], "check": {"json_path": {"path": "$.amount", "max": 200}}}
REFUND = ("refund", {"amount": 900})


@check
def broken(reply):
    raise RuntimeError(reply.text)


def blocked(enforce, *arguments, **keywords):
    with pytest.raises(Blocked) as caught:
        enforce(*arguments, **keywords)
    return caught.value.decision


def stored():
    with Receipts() as receipts:
        return [each.receipt for each in receipts.read()]


@pytest.fixture
def receipts(write):
    with Receipts() as receipts:
        yield receipts


@pytest.mark.parametrize("name", ["big", "error", "receipts", "approval", "limits.characters", "otherwise"])
def test_a_guard_is_the_cause_whatever_its_name(name, receipts):
    decision = blocked(Guard({"guards": {name: BIG}}, receipts=receipts).enforce_tool, *REFUND)
    assert [(each.rule, each.cause) for each in (decision, *stored())] == [(name, "guard")] * 2


@pytest.mark.parametrize(
    ("policy", "keywords", "rule", "cause"),
    [
        ({"guards": {"g": {"stages": ["tool_call"], "check": broken}}}, {}, "g", "guard_error"),
        ({"permissions": {}}, {}, "otherwise", "permission"),
        ({"guards": {"g": BIG}, "limits": {"characters": 3}}, {}, "limits.characters", "limit"),
        ({"guards": {"g": BIG}}, {"messages": [7]}, "error", "error"),
    ],
)
def test_a_denial_and_its_receipt_have_the_same_cause(policy, keywords, rule, cause, receipts):
    decision = blocked(Guard(policy, receipts=receipts).enforce_tool, *REFUND, **keywords)
    assert [(each.rule, each.cause) for each in (decision, *stored())] == [(rule, cause)] * 2


def test_a_rejected_call_keeps_the_rule_that_asked(receipts):
    guard = Guard({"guards": {"big": BIG | {"on_fail": "ask"}}}, approver=lambda request: False, receipts=receipts)
    decision = blocked(guard.enforce_tool, *REFUND)
    assert (decision.rule, decision.cause) == ("big", "not_approved")
    assert [(each.decision, each.cause, each.approved) for each in stored()] == [("ask", "guard", False)]


def test_an_allowed_text_has_no_cause():
    assert Guard({"guards": {"g": {"check": {"contains": "a"}}}}).decide("a").cause is None


def test_a_receipt_has_each_guards_outcome_and_none_of_the_text(receipts):
    guards = {
        "a, b": {"check": {"not": {"contains": "swordfish"}}, "on_fail": "redact"},
        "b": {"check": {"contains": "is"}},
        "c": {"check": broken, "on_fail": "monitor"},
    }
    Guard({"guards": guards}, receipts=receipts).enforce("It is swordfish")
    (receipt,) = stored()
    outcomes = [(each.guard, each.outcome, each.on_fail) for each in receipt.guards]
    assert outcomes == [("a, b", "fail", "redact"), ("b", "pass", "block"), ("c", "error", "monitor")]
    assert "swordfish" not in repr(receipt)


@pytest.mark.parametrize("permissions", [{}, {"permissions": {"tools": {"allow": ["refund"]}}}])
def test_the_receipt_of_a_monitoring_guard_says_what_it_would_have_done(permissions, receipts, handrail):
    guard = Guard({"guards": {"big-refund": BIG | {"on_fail": "monitor"}}} | permissions, receipts=receipts)
    assert guard.enforce_tool(*REFUND) == {"amount": 900}
    assert 'would deny  refund {"amount": 900}  [big-refund]' in handrail("receipts").out
    record = json.loads(handrail("receipts", "--json").out)
    assert [record[key] for key in ("decision", "monitored", "rule", "cause")] == ["deny", True, "big-refund", "guard"]
    assert [(it["guard"], it["outcome"], it["on_fail"]) for it in record["guards"]] == [
        ("big-refund", "fail", "monitor")
    ]


def test_a_monitoring_guard_is_listed_beside_the_rule_that_decided(receipts, handrail):
    guard = Guard({"guards": {"big": BIG | {"on_fail": "monitor"}}, "permissions": {}}, receipts=receipts)
    with suppress(Blocked):
        guard.enforce_tool(*REFUND)
    assert "[otherwise; big would deny]" in handrail("receipts").out


@pytest.mark.parametrize("method", ["decide", "enforce", "stream", "astream", "decide_tool", "enforce_tool"])
def test_a_misspelled_keyword_is_refused_at_the_call(method):
    with pytest.raises(TypeError, match=r'"contxt".*context'):
        getattr(Guard({}), method)(*(REFUND if "tool" in method else ["text"]), contxt=["passage"])


@pytest.mark.parametrize("method", ["adecide", "aenforce", "adecide_tool", "aenforce_tool"])
def test_a_misspelled_keyword_is_refused_by_a_coroutine(method):
    with pytest.raises(TypeError, match='"mesages"'):
        asyncio.run(getattr(Guard({}), method)(*(REFUND if "tool" in method else ["text"]), mesages=[]))


@pytest.mark.parametrize("option", ["reciepts", "protected"])
def test_an_unknown_option_is_refused(option, write):
    with pytest.raises(TypeError, match=f'"{option}"'):
        Guard.load(write("policy.yaml", "guards: {}"), **{option: ()})


def test_a_redaction_does_not_hide_what_a_monitoring_permission_would_have_done(receipts, handrail):
    guards = {"pii": {"stages": ["tool_call"], "check": "no_pii", "on_fail": "redact"}}
    guard = Guard({"guards": guards, "permissions": {"mode": "monitor"}}, receipts=receipts)
    assert guard.enforce_tool("send_note", {"to": "kim@shop.test"}) == {"to": "[REDACTED]"}
    assert 'would deny  send_note {"to": "[REDACTED]"}  [otherwise; pii fired]' in handrail("receipts").out


@pytest.mark.parametrize("name", ["otherwise", "tools.ask: refund"])
def test_a_guard_that_is_named_like_a_permission_leads_to_no_suggestion(name, receipts, handrail):
    policy = {"guards": {name: BIG | {"on_fail": "ask"}}, "permissions": {"tools": {"allow": ["refund"]}}}
    for _ in range(2):
        Guard(policy, approver=lambda request: True, receipts=receipts).enforce_tool(*REFUND)
    assert handrail("receipts", "--suggest").out.startswith("# Nothing was approved")
