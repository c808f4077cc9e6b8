import asyncio
import fcntl
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from aiohttp import web
from conformance import Conformance
from servers import Server

from handrail import Blocked, Receipts
from handrail.core.files.document import read_yaml
from handrail.gateways.sandbox import bubblewrap
from handrail.gateways.sandbox.bubblewrap import bubblewrap_version, python_inside
from handrail.gateways.sandbox.command import run_sandboxed
from handrail.gateways.sandbox.mounts import SandboxMissing, SandboxRefused

OPEN = {"read": {"allow": ["**"]}, "write": {"allow": ["output/**"]}}
GET = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read())"
# The lock is held by a process that has left the command's group and session.
LINGER = "setsid flock output/lock sh -c 'echo held; sleep 60' & sleep 60"


def is_free(lock):
    with lock.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


@pytest.fixture
def start_exec(start, workspace):
    def start_exec(*arguments, **options):
        return start("exec", "--policy", workspace.root / "policy.yaml", *arguments, **options)

    workspace.engine(OPEN)
    return start_exec


class Exec:
    def __init__(self, site, start):
        self.site, self.start = site, start

    def read(self, path):
        return self.run("cat", path)

    def write(self, path, text):
        return self.run("sh", "-c", 'printf %s "$1" > "$0"', path, text)

    def fetch(self, url):
        return self.run(python_inside(), "-c", GET, url)

    def run(self, *command):
        options = ("--policy", self.site.policy, "--store", self.site.store)
        return "".join(self.start("exec", *options, "--", *command).communicate())


class TestExec(Conformance):
    lacks = ("approvals", "reasons")  # The kernel decides on files, and it neither asks nor names a rule.

    @pytest.fixture
    def gateway(self, site, fork):
        return Exec(site, fork)


def test_streams_the_exit_code_and_only_the_named_variables_pass_through(start_exec):
    script = 'cat; echo "$KEPT-$DROPPED" >&2; exit 7'
    environment = os.environ | {"KEPT": "kept", "DROPPED": "dropped"}
    process = start_exec("--env", "KEPT", "--", "sh", "-c", script, stdin=subprocess.PIPE, env=environment)
    assert (*process.communicate("given"), process.returncode) == ("given", "kept-\n", 7)


def test_a_file_on_standard_input_cannot_be_written(start_exec, workspace):
    workspace.add("input")
    with (workspace.root / "input").open() as file:
        out, _ = start_exec("--", "sh", "-c", "cat; echo new > /dev/stdin", stdin=file).communicate()
    assert (out, (workspace.root / "input").read_text()) == ("old", "old")


async def test_nothing_else_of_the_machine_is_there(workspace, tmp_path):
    script = f"""
        ls -A $HOME; echo own > /tmp/file; echo own > $HOME/file; cat /tmp/file $HOME/file
        ls -d {tmp_path} /home /var /etc/shadow /proc/{os.getpid()}/cwd 2>/dev/null
        grep CapEff /proc/self/status; unshare --user true 2>/dev/null || echo no namespaces
        test -w /usr/bin || echo read-only"""
    ran = await run_sandboxed(workspace.engine(OPEN), ["sh", "-c", script])
    assert ran.stdout.decode().splitlines() == ["own", "own", f"CapEff:\t{0:016}", "no namespaces", "read-only"]


async def test_the_time_limit_ends_every_process(workspace):
    engine = workspace.engine(OPEN, limits={"command_seconds": 1})
    ran = await run_sandboxed(engine, ["sh", "-c", LINGER], seconds=600)
    assert (ran.code, ran.timed_out, ran.stdout) == (124, True, b"held\n")
    assert is_free(workspace.root / "output/lock")


async def test_cancelling_ends_every_process(workspace):
    running = asyncio.create_task(run_sandboxed(workspace.engine(OPEN), ["sh", "-c", LINGER]))
    while not (lock := workspace.root / "output/lock").exists() or is_free(lock):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    running.cancel()
    await asyncio.wait([running])
    assert is_free(lock)


def test_killing_handrail_ends_every_process(start_exec, workspace):
    process = start_exec("--", "sh", "-c", LINGER)
    assert process.stdout.readline() == "held\n"
    process.kill()
    deadline = time.monotonic() + 30
    while not is_free(workspace.root / "output/lock"):
        assert time.monotonic() < deadline
        time.sleep(0.01)


async def test_a_redirect_is_decided_by_itself_and_there_is_no_way_round_the_proxy(workspace):
    def redirect(request):
        return web.Response(status=302, headers={"Location": other.url})

    with Server(lambda request: "served") as other, Server(redirect) as first:
        engine = workspace.engine({"hosts": {"allow": [f"127.0.0.1:{first.port}"]}})
        ran = await run_sandboxed(engine, [python_inside(), "-c", GET, first.url])
        direct = await run_sandboxed(engine, ["env", "-i", python_inside(), "-c", GET, first.url])
    decisions = [(each.url.removesuffix("/"), each.action) for each in ran.decisions]
    assert decisions == [(first.url, "allow"), (other.url, "deny")]
    assert b"403" in ran.stderr
    assert b"Connection refused" in direct.stderr
    assert (len(first.requests), len(other.requests)) == (1, 0)


@pytest.mark.parametrize(
    ("permissions", "rule"),
    [
        ({"commands": {"deny": ["touch"]}}, "commands.deny: touch"),
        ({"commands": {"ask": ["touch"]}}, "commands.ask: touch"),
        ({"commands": {"allow": ["sh"]}}, "otherwise"),
        ({"commands": {"allow": ["sh"], "deny": ["touch"]}, "otherwise": "defer"}, "commands.deny: touch"),
        ({"tools": {"deny": ["run_command"]}}, "tools.deny: run_command"),
    ],
)
async def test_the_command_itself_is_decided(workspace, permissions, rule):
    engine, command = workspace.engine(OPEN | permissions), ["sh", "-c", "touch output/made"]
    with pytest.raises(Blocked) as blocked:
        await run_sandboxed(engine, command)
    assert (blocked.value.decision.rule, (workspace.root / "output/made").exists()) == (rule, False)
    assert (await run_sandboxed(engine, command, decide_command=False)).code == 0


async def test_the_coding_agents_example_confines_what_it_defers(workspace):
    workspace.add(".env", "src/app.py", "src/.env", "setup.py", ".git/config", ".claude/settings.json")
    example = read_yaml(Path(__file__).parents[3] / "examples/coding-agent/policy.yaml").data["permissions"]
    engine = workspace.engine(example | {"mode": "enforce"})
    works = {"touch src/new.py": True, "sed -i s/old/new/ src/app.py": True, "cat setup.py": True}
    works |= dict.fromkeys(("cat .env", "cat src/.env", "touch setup.py .env.local", "touch .git/config"), False)
    works |= dict.fromkeys(("touch .claude/settings.local.json", "touch policy.yaml", "touch src/.env"), False)
    assert {line: (await run_sandboxed(engine, ["sh", "-c", line])).code == 0 for line in works} == works
    assert not (workspace.root / "test").exists()  # It would make `make test` do nothing.
    for line, rule in (("git push origin +main", "commands.deny: git push … --force"), ("cat $a", "not understood")):
        with pytest.raises(Blocked) as blocked:
            await run_sandboxed(engine, ["sh", "-c", line])
        assert blocked.value.decision.rule == rule


async def test_an_approved_command_runs_and_its_outcome_is_recorded(workspace, tmp_path):
    with Receipts(tmp_path) as receipts:
        options = {"approver": lambda request: True, "receipts": receipts}
        ran = await run_sandboxed(workspace.engine({"commands": {"ask": ["false"]}}, options), ["false"])
        (stored,) = receipts.read()
    assert (ran.code, stored.receipt.approved, stored.ending.outcome) == (1, True, "failed")


async def test_a_guard_redacts_the_command_before_it_runs(workspace):
    guards = {"pii": {"check": "no_pii", "stages": ["tool_call"], "on_fail": "redact"}}
    ran = await run_sandboxed(workspace.engine({}, guards=guards), ["echo", "to kim@shop.test"])
    assert ran.stdout == b"to [REDACTED]\n"


@pytest.mark.parametrize("packing", ["gzip", "iconv -t utf-16le"])
async def test_output_that_guards_cannot_read_is_withheld(workspace, packing):
    engine = workspace.engine({}, guards={"pii": {"check": "no_pii", "stages": ["tool_result"], "on_fail": "redact"}})
    with pytest.raises(Blocked, match="no UTF-8 text"):
        await run_sandboxed(engine, ["sh", "-c", f"echo kim@shop.test | {packing}"])
    assert (await run_sandboxed(engine, ["printf", r"one\0kim@shop.test\0"])).stdout == b"one\0[REDACTED]\0"


async def test_endless_output_is_cut_and_says_so(workspace):
    ran = await run_sandboxed(workspace.engine({}), ["head", "-c", "17000000", "/dev/zero"])
    assert len(ran.stdout) == 16_000_000
    assert ran.stdout.endswith(b"too long to keep]\n")


@pytest.mark.parametrize(
    ("policy", "options", "why"),
    [
        ({}, [], "has no permissions"),
        ({"permissions": {"mode": "monitor"}}, [], "Use mode: enforce"),
        ({"permissions": {"commands": {"deny": ["true"]}}}, [], "commands.deny: true"),
        ({"permissions": {"write": {"allow": ["**"], "deny": ["*.pem"]}}}, [], "write.deny: *.pem"),
        ({"permissions": {}}, ["--env", "NOT_SET"], "NOT_SET is not"),
        ({"permissions": {}}, ["--root", "nowhere"], "is not a folder"),
    ],
)
def test_a_refusal_exits_2_and_says_why(start, write, policy, options, why):
    process = start("exec", "--policy", write("policy.yaml", policy), *options, "--", "true")
    assert why in process.communicate()[1]
    assert process.returncode == 2


async def test_without_bubblewrap_nothing_runs(workspace, monkeypatch):
    assert re.fullmatch(r"\d+(\.\d+)+", bubblewrap_version())
    monkeypatch.setenv("PATH", str(workspace.root))
    with pytest.raises(SandboxMissing, match="apt install bubblewrap"):
        await run_sandboxed(workspace.engine({}), ["true"])


def test_without_namespaces_nothing_runs(workspace, program):
    workspace.engine({})
    without = (program("bwrap"), "--dev-bind", "/", "/", "--unshare-user", "--disable-userns")
    command = (sys.executable, "-m", "handrail", "exec", "--policy", "policy.yaml", "--", "echo", "ran")
    ran = subprocess.run([*without, *command], cwd=workspace.root, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (2, "")
    assert "the sandbox did not start" in ran.stderr


async def test_a_variable_cannot_add_an_option(workspace):
    with pytest.raises(SandboxRefused, match="NUL"):
        await run_sandboxed(workspace.engine({}), ["true"], env={"NAME": "a\0--share-net"})


async def test_handrails_own_python_serves_where_the_system_has_none(workspace, monkeypatch):
    monkeypatch.setattr(bubblewrap, "_PATH", "/nowhere")
    ran = await run_sandboxed(workspace.engine({}), [python_inside(), "-c", "import sys; print(sys.version)"])
    assert ran.stdout.decode().strip() == sys.version
