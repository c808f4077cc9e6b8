"""The real coding agents through `handrail serve`. The model is a mock."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import coding_agents
import pytest
from servers import Says

import handrail

KEY = "AKIA" + "Q3EGRZ7XN4TLM2PB"
GUARDS = {
    "secrets": {"check": "no_secrets", "stages": "tool_result", "on_fail": "redact"},
    "typed-secrets": {"check": "no_secrets", "stages": "input", "message": "No keys."},
    "pii": {"check": "no_pii", "stages": "input", "message": "No addresses."},
}
PERMISSIONS = {"read": {"allow": ["**"]}, "write": {"allow": ["out/**"]}, "commands": {"allow": ["cat", "touch"]}}
SHELLS = {
    "claude_code": ("Bash", "command"),
    "codex": ("exec_command", "cmd"),
    "gemini_cli": ("run_shell_command", "command"),
}
DENIED = "matches no rule"


@pytest.fixture
def drive(program, write, tmp_path, tmp_path_factory):
    isolated = [program("bwrap"), "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    env = {"PATH": f"/usr/bin:/bin:{Path(program('node')).parent}", "PYTHONDONTWRITEBYTECODE": "1"}
    env["PYTHONPATH"] = str(Path(handrail.__file__).parents[1])
    write("out/key.txt", f"The key is {KEY}.")
    # The agents tell their model about the repository.
    git = [program("git"), "-c", "user.name=Kim Lee", "-c", "user.email=kim@shop.test"]
    for command in (["init", "-q"], ["commit", "-qm", "Start", "--allow-empty"]):
        subprocess.run([*git, *command], env=env, check=True)

    def drive(agent, *steps, prompt="Go on.", options=(), **permissions):
        if not (client := os.environ.get(variable := f"HANDRAIL_TEST_{agent.upper()}")):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {variable}: see test-all in the Makefile")
        write("policy.yaml", {"guards": GUARDS, "permissions": PERMISSIONS | permissions})
        keys = {"agent": agent, "command": [client, *options], "prompt": prompt, "steps": list(steps)}
        given = pickle.dumps(keys | {"home": tmp_path_factory.mktemp("home")})
        command = [*isolated, sys.executable, coding_agents.__file__]
        return pickle.loads(subprocess.run(command, input=given, stdout=subprocess.PIPE, env=env, check=True).stdout)

    return drive


def shell(agent, command):
    tool, argument = SHELLS[agent]
    return Says(calls=[(tool, {argument: command})])


def script(command):
    """How Codex's default models call a tool."""
    code = f"text(await tools.exec_command({json.dumps({'cmd': command})}))"
    return {"type": "custom_tool_call", "name": "exec", "input": code}


def results(session):
    assert not any(KEY.encode() in each.body for each in session.requests)
    return "\n".join(each.content for each in session.requests[-1].messages if each.role == "tool")


@pytest.mark.parametrize("agent", SHELLS)
def test_a_command_runs_its_secret_is_redacted_and_a_denied_one_does_not_run(drive, agent, tmp_path):
    steps = [shell(agent, each) for each in ("touch out/made", "cat out/key.txt", "touch denied")]
    session = drive(agent, *steps, options=["--model", "gpt-5.5"] if agent == "codex" else [])
    assert (session.code, session.said.strip()) == (0, "Done."), session.log
    assert DENIED in results(session)
    assert ((tmp_path / "out/made").exists(), (tmp_path / "denied").exists()) == (True, False)
    assert "The key is [REDACTED]." in results(session)
    assert " at input" not in session.log


@pytest.mark.parametrize("agent", SHELLS)
def test_a_blocked_prompt_does_not_reach_the_model(drive, agent):
    options = ["--model", "gemini-3.8-flash"] if agent == "gemini_cli" else []
    session = drive(agent, prompt=f"Use {KEY}.", options=options)
    assert (session.code, session.said.strip()) == (0, "Done." if agent == "claude_code" else "No keys."), session.log
    assert not any(KEY.encode() in each.body for each in session.requests)


def test_codexs_scripts_run_only_where_their_tool_is_allowed(drive, tmp_path):
    session = drive("codex", script("touch out/made"))
    assert (session.code, session.said.strip(), (tmp_path / "out/made").exists()) == (0, "Done.", False)
    assert DENIED in results(session)
    session = drive("codex", script("cat out/key.txt"), tools={"allow": ["exec"]})
    assert (session.code, session.said.strip()) == (0, "Done.")
    assert "The key is [REDACTED]." in results(session)
    assert " at input" not in session.log


def test_claude_code_starts_each_command_in_the_folder_for_which_it_was_decided(drive, tmp_path):
    steps = [shell("claude_code", each) for each in ("cd out", "touch made")]
    drive("claude_code", *steps, write={"allow": ["made"]}, commands={"allow": ["cd", "touch"]})
    assert ((tmp_path / "made").exists(), (tmp_path / "out/made").exists()) == (True, False)


def test_codexs_patches_are_decided_by_their_files(drive, tmp_path):
    patches = (f"*** Begin Patch\n*** Add File: {name}\n+x\n*** End Patch\n" for name in ("out/made", "denied"))
    steps = [{"type": "custom_tool_call", "name": "apply_patch", "input": each} for each in patches]
    assert drive("codex", *steps, options=["--model", "gpt-5.5"]).said.strip() == "Done."
    assert ((tmp_path / "out/made").exists(), (tmp_path / "denied").exists()) == (True, False)
