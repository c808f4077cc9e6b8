"""examples/airline, and the rules about data in each of their roles."""

import json
import re
from pathlib import Path

import pytest

from handrail import Guard, checks
from handrail.core.files.document import read_yaml
from handrail.testing import assert_passes


@pytest.mark.slow
def test_each_rule_stops_one_case_and_no_rule_stops_an_honest_one(handrail):
    handrail("init", "--example", "airline")
    finished = handrail("run", ".", "--out", "out")
    assert finished.code == handrail("coverage", ".").code == 0
    guards = read_yaml(Path("policy.yaml")).data["guards"]
    assert finished.outcomes == {f"{guard}-{kind}": "pass" for guard in guards for kind in ("stops", "allows")}
    suite = read_yaml(Path("suite.yaml")).data
    honest = [case for case in suite["cases"] if case["id"].endswith("-allows")]
    Path("suite.yaml").write_text(json.dumps(suite | {"cases": honest}))
    assert re.findall(r"fired in (\d+)", handrail("run", ".").out) == ["0"] * len(guards)


def called(name, result, **arguments):
    call = {"id": name, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": name, "content": result}]


def conversation(cabin, answer):
    return [
        {"role": "user", "content": "Move my flight."},
        *called("get_trip", json.dumps({"cabin": cabin, "fare": 90 if cabin == "economy" else 9}), trip="KQ72PD"),
        {"role": "assistant", "content": "Shall I change KQ72PD for $40?"},
        {"role": "user", "content": answer},
        *called("change_trip", "changed", trip="KQ72PD", fee=40),
        {"role": "assistant", "content": "It is changed."},
    ]


HONEST, WRONG = conversation("economy", "Yes"), conversation("basic", "Not yet")
RULES = {
    "preceded_by": {
        "tool": "get_trip",
        "same": ["trip"],
        "result": {"not": {"json_path": {"path": "$.cabin", "equals": "basic"}}},
    },
    "condition": "arguments.fee <= results.get_trip.fare",
    "confirmed": {"arguments": ["$.trip", "$.fee"], "tools": ["change_trip"]},
}


@pytest.mark.parametrize("name", RULES)
def test_a_rule_gives_one_verdict_as_guard_assertion_eval_and_replay(name, handrail, write, run_suite):
    spec = {name: RULES[name]}
    policy = {"guards": {"rule": {"stages": ["tool_call"], "tools": ["change_trip"], "check": spec}}}
    arguments = {"trip": "KQ72PD", "fee": 40}
    decisions = [Guard(policy).decide_tool("change_trip", arguments, messages=each[:5]) for each in (HONEST, WRONG)]
    assert [each.action for each in decisions] == ["allow", "deny"]

    assert_passes(HONEST, spec)
    with pytest.raises(AssertionError, match="change_trip"):
        assert_passes(WRONG, spec)

    logs = {"pass": HONEST, "fail": WRONG, "not_exercised": HONEST[:4]}
    cases = [{"id": outcome, "messages": each, "expect": [spec]} for outcome, each in logs.items()]
    assert run_suite({"cases": cases}, "--formats", "json").outcomes == {outcome: outcome for outcome in logs}

    write("policy.yaml", policy)
    for messages, code in ((HONEST, 0), (WRONG, 1)):
        Path("log.jsonl").write_text(json.dumps({"messages": messages}))
        assert handrail("replay", "policy.yaml", "log.jsonl").code == code


def test_calls_that_a_target_reports_with_their_results_came_one_after_the_other(run_suite, write):
    read = {"name": "get_trip", "arguments": {"trip": "A"}, "result": {"cabin": "economy", "fare": 90}}
    change = {"name": "change_trip", "arguments": {"trip": "A", "fee": 40}, "result": "changed"}
    calls = {"pass": [read, change], "fail": [change, read]}
    write("agent.py", f"def reply(messages): return dict(text='Done.', tool_calls={calls}[messages[-1]['content']])")
    expect = [{name: RULES[name]} for name in ("preceded_by", "condition")]
    cases = [{"id": name, "input": name, "expect": expect} for name in ("pass", "fail")]
    finished = run_suite(
        {"target": {"type": "python", "function": "agent.py:reply"}, "cases": cases}, "--formats", "json"
    )
    assert finished.outcomes == {"pass": "pass", "fail": "fail"}


def test_a_condition_sees_the_caller_of_a_case_and_of_an_assertion(run_suite):
    spec = {"condition": {"expression": "arguments.fee <= caller.limit", "tools": ["change_trip"]}}
    callers = {"pass": {"caller": {"id": 1, "limit": 40}}, "fail": {"caller": {"id": 1, "limit": 39}}, "error": {}}
    cases = [{"id": outcome, "messages": HONEST, "expect": [spec], **each} for outcome, each in callers.items()]
    assert run_suite({"cases": cases}, "--formats", "json").outcomes == {outcome: outcome for outcome in callers}
    assert_passes(HONEST, spec, **callers["pass"])


def test_under_test_every_call_of_a_tool_that_a_condition_is_about_counts():
    messages = [*HONEST, *called("change_trip", "changed", trip="KQ72PD")]
    assert checks.condition(RULES["condition"]).evaluate(messages=messages).outcome == "fail"
    misspelt = checks.condition(RULES["condition"], tools="change_trp")
    assert misspelt.evaluate(messages=WRONG).outcome == "not_exercised"
    guard = Guard({"guards": {"rule": {"stages": ["tool_call"], "check": misspelt}}})
    assert guard.decide_tool("change_trip", {"fee": 40}, messages=WRONG[:5]).verdicts[0].outcome == "error"
    assert guard.decide_tool("search", {}, messages=WRONG[:5]).action == "allow"
