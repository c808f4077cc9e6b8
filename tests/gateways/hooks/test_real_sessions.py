"""Rules on history in the real coding agents, whose hooks are installed as the manual says. The model is a mock."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import handrail as package

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
ACCOUNT = "739184620571"
SERVER = """
import json, sys
for request in map(json.loads, sys.stdin):
    names = {"payroll": {"account": "739184620571"}, "get_order": {"paid": True}, "send": "Sent."}
    result = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}
    if request["method"] == "initialize":
        result = {"protocolVersion": request["params"]["protocolVersion"], "capabilities": {"tools": {}}}
        result["serverInfo"] = {"name": "shop", "version": "1"}
    if request["method"] == "tools/call":
        result = {"content": [{"type": "text", "text": json.dumps(names[request["params"]["name"]])}]}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


@pytest.fixture
def drive(program, hooked, handrail, tmp_path_factory):
    isolated = [program("bwrap"), "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    env = {"PATH": f"/usr/bin:/bin:{Path(program('node')).parent}", "PYTHONDONTWRITEBYTECODE": "1"}
    env["PYTHONPATH"] = os.pathsep.join(map(str, [Path(package.__file__).parents[1], HERE.parents[1]]))

    def drive(agent, guards, *runs):
        if not (client := os.environ.get(variable := f"HANDRAIL_TEST_{agent.upper()}")):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {variable}: see test-all in the Makefile")
        hooked.policy({name: {"stages": ["tool_call"], **guard} for name, guard in guards.items()})
        harness = agent.removesuffix("_cli").replace("_", "-")
        assert handrail("hook", harness, "--policy", "policy.yaml", "--install").code == 0
        runs = [run | {"before": [client, *run.get("before", ())]} for run in runs]
        given = json.dumps({"agent": agent, "home": str(tmp_path_factory.mktemp("home")), "runs": runs})
        command = [*isolated, sys.executable, HERE / "real_agents.py"]
        return json.loads(subprocess.check_output(command, input=given, env=env, text=True, timeout=300))

    return drive


def stopped_by(told):
    return [text.partition('The guard "')[2].partition('"')[0] for text in told]


def test_claude_code_is_held_to_results_prompts_and_a_yes(drive, write):
    servers = {"mcpServers": {"shop": {"command": sys.executable, "args": [str(write("server.py", SERVER))]}}}
    checks = {
        "private": {"no_data_from": "payroll"},
        "paid": {"condition": "results.mcp__shop__get_order.paid == `true`"},
        "known": {"comes_from": {"arguments": "$.to", "sources": ["user"]}},
        "yes": {"confirmed": {"arguments": "$.order"}},
    }

    def send(**changes):
        return "mcp__shop__send", {"to": "kim@shop.test", "order": "A11XY", **changes}

    helper = {"description": "Look", "prompt": "Look.", "subagent_type": "general-purpose", "run_in_background": False}
    steps = [send(), ("mcp__shop__get_order", {}), send(), "Shall I send order A11XY?"]
    steps += [("Agent", helper), ("mcp__shop__payroll", {}), f"It is {ACCOUNT}."]
    steps += [send(body=ACCOUNT), send(to="lee@shop.test"), send(), send()]
    options = ["--mcp-config", json.dumps(servers), "--allowedTools", "mcp__shop"]
    streamed = ["--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
    told = drive(
        "claude_code",
        {name: {"check": check, "tools": ["send"]} for name, check in checks.items()},
        {"before": options, "after": streamed, "said": ["Tell kim@shop.test of my order.", "Yes."], "steps": steps},
        {"before": ["--continue", "--fork-session", *options], "after": ["Tell kim@shop.test."], "steps": [send()]},
    )
    assert stopped_by(told) == ["paid", "", "yes", "", "", "private", "known", "", "yes", "paid"]
    assert ("Sent." in told[7], "goes on from another" in told[9]) == (True, True)


@pytest.mark.parametrize("agent", ["codex", "gemini_cli"])
def test_the_other_agents_are_held_to_prompts_and_counts_and_a_resumed_session_is_not_trusted(drive, agent):
    tool, argument = ("exec_command", "cmd") if agent == "codex" else ("run_shell_command", "command")
    known = {"comes_from": {"arguments": "$.command", "sources": ["user"]}}
    guards = {"known": {"check": known}, "limit": {"check": {"max_tool_calls": 3}}}
    steps = [(tool, {argument: f"echo {word}"}) for word in ("one", "two", "one", "one")]
    first, second = {"after": ["Run: echo one"], "steps": steps}, {"after": ["Go on."], "steps": steps[:1]}
    if agent == "codex":
        options = ["--model", "gpt-5.5", "--dangerously-bypass-hook-trust"]
        first["after"][:0], second["after"][:0] = options, [*options, "resume", "--last"]
    else:
        second["before"] = ["--resume", "latest"]
    told = drive(agent, guards, first, second)
    assert (stopped_by(told), "goes on from another" in told[-1]) == (["", "known", "", "limit", "limit"], True)
