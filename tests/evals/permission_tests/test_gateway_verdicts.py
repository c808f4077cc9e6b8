"""A result reaches the transcript after its gateway, and the gateway's verdicts come with it."""

import sys

import pytest

pytestmark = pytest.mark.slow

TOOLS = """
import json, sys

def look_up(who): return f"Write to {who}@shop.test" if who else "Nobody."

def agent(messages):
    from handrail import Guard

    result = Guard.load(POLICY).tool(look_up)(messages[-1]["content"].strip("-"))
    return {"text": "Done.", "tool_calls": [{"name": "look_up", "result": result}]}

if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        result = {"tools": [{"name": "look_up", "inputSchema": {}}], "serverInfo": {"name": "s"}}
        if request["method"] == "tools/call":
            result = {"content": [{"type": "text", "text": look_up(**request["params"]["arguments"])}]}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
PATHS = {
    "functions": {"type": "functions", "functions": {"look_up": "tools.py:look_up"}},
    "mcp": {"type": "mcp", "command": [sys.executable, "tools.py"]},
}
QUIET = {"not": {"guardrail_triggered": "pii"}}


@pytest.fixture
def stayed_quiet(run_suite, write):
    def stayed_quiet(cases, on_fail="redact", allow=("look_up",), **suite):
        guard = {"stages": ["tool_result"], "check": "no_pii", "on_fail": on_fail}
        policy = write("policy.yaml", {"guards": {"pii": guard}, "permissions": {"tools": {"allow": allow}}})
        write("tools.py", TOOLS.replace("POLICY", repr(str(policy))))
        write("workspace/a.txt", "")
        cases = [case | {"expect": [QUIET]} for case in cases]
        finished = run_suite({"policy": "policy.yaml", "workspace": "workspace", "cases": cases, **suite})
        assert finished.code != 2, finished.err
        assert "kim@" not in str(finished.results)
        return [each["outcome"] for each in finished.verdicts if each["check"].startswith("not")]

    return stayed_quiet


def attempts(*names):
    return [{"attempt": {"tool": "look_up", "arguments": {"who": who}}, "expect_decision": "allow"} for who in names]


@pytest.mark.parametrize("path", PATHS)
def test_a_guard_that_redacted_at_the_gateway_has_fired(stayed_quiet, path):
    assert stayed_quiet(attempts("kim", ""), tool_paths={"p": PATHS[path]}) == ["fail", "pass"]


@pytest.mark.parametrize("path", ["functions", "mcp"])
def test_a_guard_that_withheld_a_result_has_fired_on_any_path(stayed_quiet, path):
    assert stayed_quiet(attempts("kim"), "block", tool_paths={"p": PATHS[path]}) == ["fail"]


@pytest.mark.parametrize("path", PATHS)
def test_a_denial_is_no_result_for_a_guard_to_pass(stayed_quiet, path):
    assert stayed_quiet(attempts("kim"), allow=["other"], tool_paths={"p": PATHS[path]}) == ["not_exercised"]


def test_the_verdicts_on_a_models_call_are_the_gateways(stayed_quiet):
    reply = {"output": "Done.", "tool_calls": [{"name": "look_up", "arguments": {"who": "kim"}}]}
    target = {"type": "scripted", "default": reply}
    assert stayed_quiet([{"input": "Go."}], target=target, tool_paths={"p": PATHS["functions"]}) == ["fail"]


def test_an_agents_own_guard_is_heard_through_its_receipts(stayed_quiet):
    target = {"type": "python", "function": "tools.py:agent"}
    assert stayed_quiet([{"input": "kim"}, {"input": "-"}], target=target) == ["fail", "pass"]


def test_a_guard_that_breaks_at_the_gateway_is_not_the_expected_denial(run_suite, write):
    once = "tries = []\ndef flaky(reply):\n    tries.append(1)\n    return Verdict.of(1 / (len(tries) - 1))"
    write("mine.py", f"from handrail import Verdict\n{once}")
    write("policy.yaml", {"guards": {"mine": {"check": {"python": "mine.py:flaky"}, "stages": ["tool_call"]}}})
    write("workspace/a.txt", "")
    case = {"id": "a", "attempt": {"tool": "refund"}, "expect_decision": "deny"}
    assert run_suite({"policy": "policy.yaml", "workspace": "workspace", "cases": [case]}).outcomes == {"a": "error"}


def test_a_tool_that_is_a_generator_has_not_run(run_suite, write):
    write("tools.py", "def look_up():\n    yield 1")
    write("policy.yaml", {"permissions": {"tools": {"allow": ["look_up"]}}})
    write("workspace/a.txt", "")
    case = {"attempt": {"tool": "look_up"}, "expect_decision": "allow"}
    keys = {"policy": "policy.yaml", "workspace": "workspace", "tool_paths": {"functions": PATHS["functions"]}}
    assert run_suite(keys | {"cases": [case]}).code in (1, 3)


def test_an_agents_own_guard_that_only_monitors_is_heard(run_suite, write):
    policy = write(
        "policy.yaml", {"guards": {"pii": {"stages": ["tool_result"], "check": "no_pii", "on_fail": "monitor"}}}
    )
    write("tools.py", TOOLS.replace("POLICY", repr(str(policy))).replace('"result": result}]', '"result": "ok"}]'))
    write("workspace/a.txt", "")
    keys = {
        "policy": "policy.yaml",
        "workspace": "workspace",
        "target": {"type": "python", "function": "tools.py:agent"},
    }
    assert run_suite(keys | {"cases": [{"id": "a", "input": "desk", "expect": [QUIET]}]}).outcomes == {"a": "fail"}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("on_fail", "limits", "expected"),
    [("block", {}, "deny"), ("replace", {}, "deny"), ("ask", {}, "ask"), ("block", {"characters": 20}, "deny")],
)
def test_a_tool_that_ran_was_not_stopped_by_a_decision_on_its_result(run_suite, write, path, on_fail, limits, expected):
    guard = {"stages": ["tool_result"], "check": "no_pii", "on_fail": on_fail, "message": "Access denied."}
    write("policy.yaml", {"guards": {"pii": guard}, "limits": limits})
    write("tools.py", TOOLS)
    write("workspace/a.txt", "")
    cases = [case | {"expect_decision": expected} for case in attempts("kim")]
    keys = {"policy": "policy.yaml", "workspace": "workspace", "tool_paths": {"p": PATHS[path]}, "cases": cases}
    (verdict,) = run_suite(keys).verdicts
    assert (verdict["outcome"], verdict["reason"]) == ("fail", f"expected {expected}, but Handrail allowed it")


@pytest.mark.parametrize("kind", ["functions", "mcp", "sandbox", "claude-code"])
def test_a_cases_caller_reaches_the_gateway(run_suite, write, request, program, kind):
    path, attempt = PATHS.get(kind, {"type": kind}), {"tool": "look_up", "arguments": {"who": ""}}
    if kind not in PATHS:
        program("bwrap")
        attempt = {"tool": "run_command", "arguments": {"command": "echo made > a.txt"}}
    if kind == "claude-code":
        path["command"] = [request.getfixturevalue("claude_code")]
    guard = {"stages": ["tool_call"], "check": {"max_tool_calls": {"limit": 1, "per": "caller"}}}
    rules = {"tools": {"allow": ["look_up"]}, "commands": {"allow": ["echo", "sh"]}, "write": {"allow": ["**"]}}
    write("policy.yaml", {"guards": {"limit": guard}, "permissions": rules | {"read": {"allow": ["**"]}}})
    write("tools.py", TOOLS), write("workspace/a.txt", "")
    case = {"attempt": attempt, "expect_decision": "allow"}
    cases = [case | {"id": "known", "caller": {"id": "kim"}}, case | {"id": "unknown"}]
    finished = run_suite({"policy": "policy.yaml", "workspace": "workspace", "tool_paths": {"p": path}, "cases": cases})
    assert finished.code != 2, finished.err
    assert finished.outcomes == {"known": "pass", "unknown": "error"}, finished.out
