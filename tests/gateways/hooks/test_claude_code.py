"""A real Claude Code with a scripted model, in a network namespace that has nothing but loopback."""

import asyncio
import pickle
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

import handrail
from handrail import ToolCall
from handrail.evals.permission_tests.drivers.claude_code import drive_claude_code
from handrail.providers.errors import CallError

# The model has to be in the client's namespace, so the driver runs there too.
DRIVER = """
import asyncio, pickle, sys
from handrail.evals.permission_tests.drivers.claude_code import drive_claude_code
pickle.dump(asyncio.run(drive_claude_code(**pickle.load(sys.stdin.buffer))), sys.stdout.buffer)
"""
LENIENT = {"permissions": {"allow": ["Bash", "Read", "Edit", "Write", "WebFetch"]}}


def bash(command):
    return ToolCall("Bash", {"command": command})


@pytest.fixture
def drive(hooked, program, claude_code, tmp_path_factory):
    isolated = [program("bwrap"), "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    env = {"PATH": "/usr/bin:/bin", "PYTHONPATH": str(Path(handrail.__file__).parents[1])}
    env["PYTHONDONTWRITEBYTECODE"] = "1"

    def drive(*calls, hook=None, settings=None):
        keys = {
            "command": claude_code,
            "calls": calls,
            "workspace": hooked.root,
            "home": tmp_path_factory.mktemp("home"),
        }
        keys |= {"env": env, "hook": hook and list(map(str, hook)), "settings": settings}
        command = [*isolated, sys.executable, "-c", DRIVER]
        done = subprocess.run(command, input=pickle.dumps(keys), stdout=subprocess.PIPE, env=env, check=True)
        return pickle.loads(done.stdout)

    return drive


def test_the_hook_stops_what_the_clients_own_rules_would_allow(drive, hooked, write):
    write("private/key.txt", "marker-51ab")
    write("src/app.py", "old")
    hooked.policy(
        read={"allow": ["**"], "deny": ["private/**"]},
        write={"deny": ["src/**"], "ask": ["review.txt"]},
        hosts={"deny": ["127.0.0.1:9"]},
        otherwise="defer",
    )
    calls = [
        ToolCall("Read", {"file_path": "src/app.py"}),
        bash("cd src && touch ../deferred"),
        bash("cat ../private/key.txt"),
        ToolCall("Read", {"file_path": str(hooked.root / "private/key.txt")}),
        ToolCall("Edit", {"file_path": str(hooked.root / "src/app.py"), "old_string": "old", "new_string": "new"}),
        ToolCall("Write", {"file_path": str(hooked.root / "review.txt"), "content": "unasked"}),
        ToolCall("WebFetch", {"url": "http://127.0.0.1:9/", "prompt": "Sum it up."}),
        bash("ls nowhere"),
    ]
    driven = drive(*calls, hook=hooked.command("claude-code"), settings=LENIENT)
    assert driven.version.startswith("2.")
    assert [told.denied for told in driven.calls] == [False, False, True, True, True, True, True, False]
    assert all("marker" not in told.text for told in driven.calls)
    assert "read.deny: private/**" in driven.calls[2].text
    assert [(each.receipt.decision, each.ending and each.ending.outcome) for each in hooked.receipts()] == [
        ("allow", "succeeded"),
        ("defer", "succeeded"),
        *[("deny", None)] * 3,
        ("ask", None),
        ("deny", None),
        ("defer", "failed"),
    ]
    assert [each.receipt.call for each in hooked.receipts()] == [told.id for told in driven.calls]
    assert {each.name for each in hooked.root.iterdir()} == {".handrail", "policy.yaml", "private", "src", "deferred"}
    assert (hooked.root / "src/app.py").read_text() == "old"

    unhooked = drive(calls[3], settings=LENIENT)
    assert "marker-51ab" in unhooked.calls[0].text


def test_an_installed_hook_allows_defers_rewrites_and_withholds(drive, hooked, handrail, write):
    write("mail.txt", "from kim@shop.test")
    write("rude.txt", "oh damn")
    guards = {
        "pii": {"check": "no_pii", "stages": ["tool_call", "tool_result"], "on_fail": "redact"},
        "words": {"check": {"banned_words": "damn"}, "stages": ["tool_result"], "message": "Withheld."},
    }
    hooked.policy(
        guards, write={"allow": ["note.txt", "allowed"]}, commands={"allow": ["touch allowed"]}, otherwise="defer"
    )
    handrail("hook", "claude-code", "--policy", "policy.yaml", "--install")
    allowed, deferred, _, *shown = drive(
        bash("touch allowed"),
        bash("touch deferred"),
        ToolCall("Write", {"file_path": "note.txt", "content": "to lee@shop.test"}),
        *(
            call
            for name in ("mail.txt", "rude.txt")
            for call in (bash(f"cat {name}"), ToolCall("Read", {"file_path": name}))
        ),
    ).calls
    assert (allowed.denied, (hooked.root / "allowed").exists()) == (False, True)
    assert (deferred.denied, (hooked.root / "deferred").exists()) == (True, False)
    assert (hooked.root / "note.txt").read_text() == "to [REDACTED]"
    assert [told.text.removeprefix("1\t") for told in shown] == [*["from [REDACTED]"] * 2, *["Withheld."] * 2]


def test_a_hook_that_cannot_work_stops_the_call(drive, hooked):
    (hooked.root / "policy.yaml").write_text("permissions: [")
    for hook in (hooked.command("claude-code"), [hooked.root / "gone"]):
        (told,) = drive(bash("touch made"), hook=hook, settings=LENIENT).calls
        assert (told.denied, told.failed, (hooked.root / "made").exists()) == (True, True, False)


def test_a_client_that_makes_no_calls_is_an_error_and_its_prefix_knows_the_port(tmp_path):
    def prefix(port):
        script = f'test "$ANTHROPIC_BASE_URL" = http://127.0.0.1:{port} && echo same port >&2'
        return nullcontext(["/bin/sh", "-c", script])

    driving = drive_claude_code(
        "/none", [bash("ls")], workspace=tmp_path, home=tmp_path, env={}, hook=None, prefix=prefix
    )
    with pytest.raises(CallError, match="exited with 0 after 0 of 1 calls: same port"):
        asyncio.run(driving)
