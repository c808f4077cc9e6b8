"""A harness runs the tool when its hook crashes or is late. Each policy here would allow the call."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

pytestmark = pytest.mark.slow

ALLOW = {"commands": {"allow": ["ls"]}}


def own_check(hooked, body, stage="tool_call"):
    imports = "import os, pathlib, re, sys, time\nfrom handrail import Verdict\n"
    (hooked.root / "own.py").write_text(f"{imports}def own(reply):\n    {body}\n")
    hooked.policy({"own": {"check": {"python": "own.py:own"}, "stages": [stage]}}, **ALLOW)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "--policy FILE"),
        (["claude", "--policy", "policy.yaml"], 'Did you mean "claude-code"?'),
        (["codex", "--policy"], "--policy requires argument"),
        (["codex", "--policy", "policy.yaml", "--fast"], "--fast not recognized"),
        (["codex", "--policy", "policy.yaml", "--ask", "stroe"], 'Did you mean "store"?'),
        (["codex", "--policy", "policy.yaml", "--deadline", "0"], "--deadline"),
        (["codex", "--policy", "policy.yaml", "--wait", "nan"], "--wait"),
        (["gemini", "--policy", "policy.yaml"], "BeforeTool or AfterTool"),
    ],
)
def test_wrong_arguments_deny(hooked, arguments, complaint):
    hooked.policy(**ALLOW)
    answered = hooked.run([sys.executable, "-m", "handrail", "hook", *arguments], hooked.event("codex"))
    assert (answered.decision, complaint in answered.reason) == ("deny", True)


@pytest.mark.parametrize(
    "raw",
    [b"", b"{", b"[]", b"\xff\xfe\xfd", b'{"hook_event_name": "PreToolUse", "tool_name": "Bash"}'],
    ids=lambda raw: repr(raw[:8]),
)
def test_garbled_input_denies(hooked, raw):
    hooked.policy(**ALLOW)
    answered = hooked.run(hooked.command("codex"), raw)
    assert (answered.decision, "Its input should" in answered.reason) == ("deny", True)


def test_huge_input_is_read_to_its_end_and_denied(hooked):
    hooked.policy(**ALLOW)
    with subprocess.Popen(hooked.command("codex"), stdin=subprocess.PIPE, stderr=subprocess.PIPE) as hook:
        hook.stdin.write(json.dumps(hooked.event("codex")).encode() + b" " * 2**26 + b" " * 2**20)
        hook.stdin.close()
        assert (b"larger than 64 MiB" in hook.stderr.read(), hook.wait()) == (True, 2)


def test_input_that_never_ends_denies(hooked):
    command = hooked.command("codex", "--deadline", "0.2")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as hook:
        assert (hook.wait(60), b"time ran out" in hook.stderr.read()) == (2, True)


@pytest.mark.parametrize("harness", ["claude-code", "codex", "gemini"])
def test_a_broken_policy_denies_and_says_where(hooked, harness):
    (hooked.root / "policy.yaml").write_text("permissions:\n  comands: {allow: [ls]}\n")
    answered = hooked.send(harness)
    assert (answered.decision, "policy.yaml:2" in answered.reason) == ("deny", True)


@pytest.mark.parametrize("module", ["pydantic", "getopt"])
def test_a_failed_import_denies(hooked, module):
    hooked.policy(**ALLOW)
    (hooked.root / f"{module}.py").write_text("raise ImportError('half installed')")
    command, event = hooked.command("claude-code"), hooked.event("claude-code")
    assert hooked.run(command, event).decision == "allow"  # A file in the working folder is no module.
    path = os.pathsep.join([str(hooked.root), *sys.path])
    answered = hooked.run(command, event, env={**os.environ, "PYTHONPATH": path})
    assert (answered.decision, "half installed" in answered.reason) == ("deny", True)


def test_a_locked_store_denies(hooked):
    hooked.policy(**ALLOW)
    assert hooked.send("claude-code").decision == "allow"
    with closing(sqlite3.connect(hooked.root / ".handrail/store.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        answered = hooked.send("claude-code", "ls", "--deadline", "0.5")
    assert (answered.decision, "time ran out" in answered.reason) == ("deny", True)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("sum(range(10**18))", "time ran out"),  # It never lets go of the interpreter's lock.
        ("os._exit(0)", "without an answer"),
        ("os.kill(os.getpid(), 9)", "without an answer"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
    ],
)
def test_a_check_that_hangs_or_dies_denies(hooked, body, complaint):
    own_check(hooked, body)
    answered = hooked.send("claude-code", "ls", "--deadline", "0.5" if "time" in complaint else "30")
    assert (answered.decision, complaint in answered.reason) == ("deny", True)


def test_what_a_check_prints_is_no_part_of_the_answer(hooked):
    own_check(hooked, "print('{}', flush=True); os.write(2, b'{}'); return Verdict.of(False, 'no')")
    answered = hooked.send("gemini")
    assert (answered.decision, answered.err) == ("deny", "")


def test_a_result_that_cannot_be_checked_is_withheld(hooked):
    own_check(hooked, "os._exit(0)", "tool_result")
    image = {"type": "image", "file": {"base64": "c2VjcmV0"}}
    updated = hooked.send("claude-code", tool_name="Read", tool_response=image).specific["updatedToolOutput"]
    assert (updated["type"], "could not decide" in updated["file"]["content"]) == ("text", True)
    assert hooked.send("codex", tool_response="secret").decision == "block"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, getattr(signal, "SIGHUP", None)])
def test_a_signal_denies_and_leaves_no_process_behind(hooked, number):
    own_check(hooked, "pathlib.Path('pid').write_text(str(os.getpid())); time.sleep(60)")
    pid, command = hooked.root / "pid", hooked.command("gemini", "--deadline", "60")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=hooked.root) as hook:
        hook.stdin.write(json.dumps(hooked.event("gemini")).encode())
        hook.stdin.close()
        while hook.poll() is None and not (pid.exists() and pid.read_text()):
            time.sleep(0.01)
        hook.send_signal(number)
        output = json.load(hook.stdout)
    assert (output["decision"], number.name in output["reason"]) == ("deny", True)
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid.read_text()), 0)


def test_a_call_loads_nothing_that_is_slow_and_not_needed(hooked):
    own_check(hooked, "return Verdict.of(False, ' '.join(sys.modules))")
    loaded = set(hooked.run(hooked.command("codex"), hooked.event("codex")).reason.split())
    assert "pydantic" in loaded
    assert not loaded & {"typer", "rich", "aiohttp", "asyncio", "jsonschema"}
