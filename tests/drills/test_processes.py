"""No process is left behind, however Handrail ends."""

import fcntl
import os
import signal
import sys
import tempfile
from contextlib import suppress

import pytest
from drill_helpers import eventually, forked

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

# The program and its daemon share a lock, which is free once both have gone. Each would end by itself in a minute.
PROGRAM = """
import fcntl, json, os, sys, time

def work(lock, stall):
    held = open(lock, "a")
    fcntl.flock(held, fcntl.LOCK_SH)
    if not os.fork():
        os.setsid()
        if not os.fork():
            os.closerange(0, held.fileno())
            os.closerange(held.fileno() + 1, 100)
            print("daemon", file=held, flush=True)
            time.sleep(60)
        os._exit(0)
    while not os.path.getsize(lock):
        time.sleep(0.01)
    time.sleep(60 * stall)
    return "Done."

def reply(messages, vars):
    return work(vars["lock"], vars["stall"])

def spawn(messages, vars):
    import subprocess
    words = [sys.executable, "-S", __file__, "work", vars["lock"], str(vars["stall"])]
    return subprocess.run(words, stdout=subprocess.PIPE, text=True).stdout

def serve(lock, stall):
    for request in map(json.loads, sys.stdin):
        result = {"tools": [{"name": "work", "inputSchema": {}}], "serverInfo": {"name": "s"}}
        if request["method"] == "tools/call":
            result = {"content": [{"type": "text", "text": work(lock, stall)}]}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)

if __name__ == "__main__":
    print(globals()[sys.argv[1]](sys.argv[2], int(sys.argv[3])) or "")
"""


def is_free(lock):
    with lock.open() as file, suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


@pytest.fixture
def suite_of(write, tmp_path):
    write("program.py", PROGRAM)
    write("workspace/output/keep.txt", "")
    permissions = {"tools": {"allow": ["work"]}}
    write("policy.yaml", {"permissions": permissions | {"read": {"allow": ["**"]}, "write": {"allow": ["output/**"]}}})

    def suite_of(kind, stall):
        lock = write(f"{kind}.lock", "")
        given = {"lock": str(lock), "stall": stall}
        program, words = [sys.executable, "-S", "program.py"], [str(lock), str(stall)]
        asked = {"input": "Go.", "vars": given, "expect": [{"contains": "Done"}]}
        called = {"attempt": {"tool": "work", "arguments": given}, "expect_decision": "allow"}
        command = {"type": "command", "command": [*program, "work", *words]}
        server = {"type": "mcp", "command": [*program, "serve", *words]}
        functions = {"type": "functions", "functions": {"work": "program.py:work"}}
        fixture = {"policy": "policy.yaml", "workspace": "workspace"}
        suites = {
            "command": {"target": command, "cases": [asked]},
            "python": fixture | {"target": {"type": "python", "function": "program.py:reply"}, "cases": [asked]},
            "in-process": {"target": {"type": "python", "function": "program.py:spawn"}, "cases": [asked]},
            "function": fixture | {"tool_paths": {"p": functions}, "cases": [called]},
            "mcp": fixture | {"tool_paths": {"p": server}, "cases": [called]},
        }
        return write(f"{kind}.yaml", suites[kind]), lock

    return suite_of


@pytest.fixture
def copies(tmp_path_factory, monkeypatch):
    """The temporary folder, which a killed run cannot clear."""
    folder = tmp_path_factory.mktemp("t")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL])
def test_a_program_and_its_daemon_end_with_handrail(suite_of, copies, ending):
    suites = [
        suite_of(kind, stall=int(bool(ending))) for kind in ("command", "python", "in-process", "function", "mcp")
    ]
    runs = [(forked("run", suite), lock) for suite, lock in suites]
    for process, lock in runs:
        assert eventually(lock.read_text), process.wait().output
        if ending:
            assert not is_free(lock)
            os.kill(process.pid, ending)
    for process, lock in runs:
        outlived = "outlived the trial" in " ".join(process.wait().output.split())
        assert process.code == {None: 3 if outlived else 0, signal.SIGTERM: 3, signal.SIGKILL: -9}[ending], (
            process.output
        )
        assert eventually(lambda lock=lock: is_free(lock), 10), lock.name


def test_a_daemon_in_a_workspace_ends_with_its_trial(suite_of, handrail):
    suite, lock = suite_of("function", stall=0)
    finished = handrail("run", suite)
    assert finished.code == 3 and "outlived the trial" in finished.text
    assert lock.read_text()
    assert eventually(lambda: is_free(lock), 10)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_sandbox_ends_with_handrail(write, program, copies, ending):
    program("bwrap")
    write("workspace/output/lock", "")
    write("workspace/program.py", PROGRAM)
    files = {"read": {"allow": ["**"]}, "write": {"allow": ["output/**"]}}
    write("policy.yaml", {"permissions": files})
    command = "python3 program.py work output/lock 1"
    case = {"attempt": {"tool": "run_command", "arguments": {"command": command}}, "expect_decision": "allow"}
    paths = {"p": {"type": "sandbox"}}
    write("suite.yaml", {"policy": "policy.yaml", "workspace": "workspace", "tool_paths": paths, "cases": [case]})
    process = forked("run", "suite.yaml")
    found = eventually(lambda: [each for each in copies.glob("*/world/workspace/output/lock") if each.read_text()], 15)
    assert found, process.wait().output
    os.link(found[0], lock := copies / "lock")
    assert not is_free(lock)
    os.kill(process.pid, ending)
    assert process.wait().code != 0
    assert eventually(lambda: is_free(lock), 10)
