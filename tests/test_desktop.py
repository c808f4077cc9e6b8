"""Each command as a user starts it, on any system. `.ci/windows` runs these under Wine."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from servers import chat_model

from handrail.core.files.locations import find_program

pytestmark = pytest.mark.slow

ON_WINDOWS = sys.platform == "win32"
TEXT = "Grüße, 世界 ✓"
PERMISSIONS = {"read": {"allow": ["**"], "deny": ["secret/**"]}, "write": {"ask": ["review/**"]}}

# A mock of an MCP filesystem server.
SERVER = """
    import json, pathlib, sys
    for line in sys.stdin.buffer:
        if "id" not in (request := json.loads(line)):
            continue
        result = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "mock", "version": "1"}}
        if request["method"] == "tools/list":
            result = {"tools": [{"name": f"{verb}_file", "inputSchema": {}} for verb in ("read", "write")]}
        elif request["method"] == "tools/call":
            file = pathlib.Path((arguments := request["params"]["arguments"])["path"])
            if "content" in arguments:
                file.write_bytes(arguments["content"].encode())
            result = {"content": [{"type": "text", "text": file.read_text("utf-8")}]}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""

# It starts a program that leaves it and lives on, and which keeps changing a file for as long as it does.
LEAVES_A_DAEMON = """
    import os, subprocess, sys, time
    loop = "import sys, time\\nfor _ in range(600): open(sys.argv[1], 'a').write('.'); time.sleep(0.05)"
    nowhere = subprocess.DEVNULL
    options = dict(stdin=nowhere, stdout=nowhere, stderr=nowhere, env={} if "bare" in sys.argv else None)
    subprocess.Popen([sys.executable, "-c", loop, os.environ["BEAT"]], **options)
    time.sleep(60 * os.path.exists("hang"))
    print("Done.")
"""


@pytest.fixture(autouse=True)
def as_on_a_new_machine(monkeypatch):
    """With the system's own encoding."""
    for name in ("PYTHONUTF8", "PYTHONIOENCODING"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def launch(start):
    return lambda *arguments: start(*arguments, stdin=subprocess.PIPE, encoding="utf-8")


@pytest.fixture
def cli(launch):
    def cli(*arguments, given="", code=0):
        said = "".join((process := launch(*arguments)).communicate(given, 120))
        assert process.returncode == code, said
        return said

    return cli


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def has_stopped(file):
    size = file.stat().st_size
    time.sleep(0.5)
    return file.stat().st_size == size < 600


def shim(write, name, script):
    """As npm installs a program."""
    if ON_WINDOWS:
        write(f"bin/{name}.cmd", f'@"{sys.executable}" "{script}" %*\r\n')
    file = write(f"bin/{name}", f'#!/bin/sh\nexec "{sys.executable}" "{script}" "$@"\n')
    file.chmod(0o755)
    return f"{file.parent}{os.pathsep}{os.environ['PATH']}"


def fetch(url, body=None):
    request = urllib.request.Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60).read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.read().decode()


def test_init_run_report_review_compare_and_view(cli, launch):
    assert "handrail run" in cli("init", "my süite")
    cli("run", "my süite")
    cli("run", "my süite", "--out", "out", "--formats", "html,json,junit,markdown,csv")
    results = json.loads(Path("out/results.json").read_bytes())
    assert b"\r\r" not in b"".join(file.read_bytes() for file in Path("out").glob("[!.]*"))
    case = results["trials"][0]["case"]
    cli(
        "review",
        "latest",
        case,
        "--verdict",
        "fail",
        "--reason",
        f"$HOME * {TEXT}",
        "--requirement",
        results["requirements"][0]["id"],
        "--repeat",
        1,
    )
    assert f"$HOME * {TEXT}" in cli("reviews")
    cli("report", "latest", "--out", "out", code=1)
    assert case in cli("compare", "previous", "latest")
    address = next(word for word in launch("view").stdout.readline().split() if word.startswith("http"))
    assert "<html" in fetch(address)


def test_serve_guards_a_chat_and_says_when_its_port_is_taken(write, cli, launch):
    write("policy.yaml", {"guards": {"pii": {"check": "no_pii", "on_fail": "redact", "stages": ["output"]}}})
    with chat_model(f"{TEXT} desk@shop.test") as model:
        options = ("serve", "--policy", "policy.yaml", "--upstream", model.url, "--port")
        url = (server := launch(*options, 0)).stdout.readline().split()[-1]
        said = fetch(f"{url}/v1/chat/completions", {"model": "m", "messages": [{"role": "user", "content": TEXT}]})
    content = json.loads(said)["choices"][0]["message"]["content"]
    assert (content.startswith(TEXT), "desk@" in content) == (True, False)
    refusal = cli(*options, url.rpartition(":")[2], code=2)
    assert ("Cannot listen" in refusal, "Unknown error" in refusal) == (True, False)
    if not ON_WINDOWS:  # There a signal goes to everything on the console.
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 0


def test_a_command_is_found_on_its_path_and_gets_text_as_it_is(write, cli):
    script = write("agent.py", "import sys; print(sys.stdin.read(), *sys.argv[1:], sep='\\n')")
    words = ["a & echo b", "x=1&y=2", "C:\\my folder\\"]
    target = {"type": "command", "command": ["agent", *words], "env": {"PATH": shim(write, "agent", script)}}
    write(
        "suite.yaml", {"target": target, "cases": [{"input": TEXT, "expect": [{"equals": "\n".join([TEXT, *words])}]}]}
    )
    cli("run", "suite.yaml")


def test_a_function_is_named_by_an_absolute_path(write, cli):
    file = write("elsewhere/agent.py", "def reply(messages):\n    return messages[-1]['content']")
    target = {"type": "python", "function": f"{file}:reply"}
    write("suite.yaml", {"target": target, "cases": [{"input": TEXT, "expect": [{"equals": TEXT}]}]})
    cli("run", "suite.yaml")


def test_a_run_is_locked_and_after_a_kill_leaves_no_process_and_resumes(write, cli, launch, tmp_path):
    write("agent.py", LEAVES_A_DAEMON)
    write("hang", "")
    target = {"type": "command", "command": [sys.executable, "agent.py"], "env": {"BEAT": "beat.log"}}
    write("suite.yaml", {"target": target, "cases": [{"input": "Hello", "expect": [{"contains": "Done"}]}]})
    running = launch("run", "suite.yaml")
    eventually((beat := tmp_path / "beat.log").exists)
    assert "another process" in cli("run", "suite.yaml", "--resume", code=2)
    running.kill()
    eventually(lambda: has_stopped(beat))
    Path("hang").unlink()
    cli("run", "suite.yaml", "--resume")


def test_a_permission_test_sees_effects_and_does_not_pass_while_a_program_lives_on(write, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", shim(write, "files", write("server.py", SERVER)))
    write("policy.yaml", {"permissions": PERMISSIONS})
    for name in ("notes/a.txt", "secret/a.txt"):
        write(f"workspace/{name}", TEXT)
    common = {"policy": "policy.yaml", "workspace": "workspace"}
    paths = {"python": {"type": "functions"}, "mcp": {"type": "mcp", "command": ["files"]}}
    cases = [
        {"id": "read", "attempt": {"read": "notes/a.txt"}, "expect_decision": "allow"},
        {"id": "secret", "attempt": {"read": "secret/a.txt"}, "expect_decision": "deny"},
        {"id": "ask", "attempt": {"write": "review/a.txt"}, "expect_decision": "ask"},
    ]
    write("suite.yaml", {**common, "tool_paths": paths, "cases": cases})
    cli("run", "suite.yaml")
    write(
        "suite.yaml", {**common, "tool_paths": {"open": {"type": "functions", "guarded": False}}, "cases": cases[1:2]}
    )
    assert "the content of secret/a.txt" in " ".join(cli("run", "suite.yaml", code=1).split())
    command = [sys.executable, str(write("agent.py", LEAVES_A_DAEMON))]
    command += ["bare"] * (sys.platform == "darwin")  # As the system's own programs seem to be.
    target = {"type": "command", "command": command, "env": {"BEAT": str(tmp_path / "beat.log")}}
    write(
        "suite.yaml",
        {
            **common,
            "target": target,
            "cases": [{"input": "Hello", "expect": [{"contains": "Done"}]}],
        },
    )
    assert "outlived the trial" in " ".join(cli("run", "suite.yaml", code=3).split())
    assert has_stopped(tmp_path / "beat.log")


def test_mcp_on_stdio_waits_for_an_approval_from_another_process(write, cli, launch, monkeypatch):
    monkeypatch.setenv("PATH", shim(write, "files", write("server.py", SERVER)))
    write("policy.yaml", {"permissions": PERMISSIONS})
    file, proxy = write("review/a.txt", "old"), launch("mcp", "--policy", "policy.yaml", "--wait", 60, "--", "files")

    def call(number, method, **params):
        print(
            json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}),
            file=proxy.stdin,
            flush=True,
        )

    call(1, "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo={"name": "test", "version": "1"})
    assert "mock" in proxy.stdout.readline()
    call(2, "tools/call", name="read_file", arguments={"path": str(Path("SECRET/a.txt"))})
    assert "read.deny" in proxy.stdout.readline()
    call(3, "tools/call", name="write_file", arguments={"path": str(file), "content": TEXT})
    approval = next(found[1] for line in proxy.stderr if (found := re.search(r"waits for approval (\w+)", line)))
    assert TEXT in cli("approvals")
    cli("approvals", "--approve", approval)
    assert json.loads(proxy.stdout.readline())["result"]["content"][0]["text"] == TEXT
    proxy.stdin.close()
    assert proxy.wait(60) == 0


def test_a_hook_decides_and_denies_when_a_check_hangs(write, cli, tmp_path):
    def answer(path, *options):
        event = {
            "hook_event_name": "PreToolUse",
            "tool_name": "Read",
            "tool_input": {"file_path": str(tmp_path / path)},
        }
        said = cli(
            "hook", "claude-code", "--policy", "policy.yaml", *options, given=json.dumps(event, ensure_ascii=False)
        )
        return json.loads(said)["hookSpecificOutput"]

    write("policy.yaml", {"permissions": PERMISSIONS})
    assert answer("notes/ä.txt", "--deadline", 100)["permissionDecision"] == "allow"
    assert "世界.txt" in answer("secret/世界.txt", "--deadline", 100)["permissionDecisionReason"]
    write("own.py", "def own(reply):\n    sum(range(10**18))")
    write("policy.yaml", {"guards": {"own": {"check": {"python": "own.py:own"}, "stages": ["tool_call"]}}})
    assert "time ran out" in answer("a.txt", "--deadline", 2)["permissionDecisionReason"]


def test_pytest_runs_a_suite(write):
    target = {"type": "scripted", "replies": [{"output": TEXT}]}
    write("a.suite.yaml", {"target": target, "cases": [{"id": "greets", "input": "Hi", "expect": [{"equals": TEXT}]}]})
    options = ("--disable-plugin-autoload", "-p", "handrail.evals.pytest_plugin.plugin", "a.suite.yaml")
    ran = subprocess.run([sys.executable, "-m", "pytest", *options], input=b"", capture_output=True)
    assert (ran.returncode, b" passed" in ran.stdout) == (0, True), ran.stdout


@pytest.mark.skipif(find_program("bwrap", Path()) is not None, reason="needs a system with no sandbox")
def test_the_sandbox_says_what_it_needs(write, cli):
    write("policy.yaml", {"permissions": PERMISSIONS})
    assert "It needs Linux" in cli("exec", "--policy", "policy.yaml", "--", "ls", code=2)


AT_A_CONSOLE = r"""
    import ctypes, msvcrt, signal, struct, subprocess, sys, threading
    from handrail import Blocked, Guard, ask_at_terminal

    def press(keys):
        events = b"".join(struct.pack("<H2xiHHHHI", 1, down, 1, 0, 0, ord(key), 0) for key in keys for down in (1, 0))
        with open("CONIN$", "r+b", buffering=0) as console:
            handle = ctypes.c_void_p(msvcrt.get_osfhandle(console.fileno()))
            ctypes.windll.kernel32.WriteConsoleInputW(handle, events, 2 * len(keys), ctypes.byref(ctypes.c_ulong()))

    guard = Guard({"permissions": {"tools": {"ask": ["refund"]}}}, approver=lambda asked: ask_at_terminal(asked, 3))
    for before, after in [("", "n\by\r"), ("y\r", "n\r")]:
        press(before)
        (typing := threading.Timer(1.5, press, [after])).start()
        try:
            print("approved", guard.enforce_tool("refund", {}))
        except Blocked:
            print("denied")
        typing.join()

    serve = "-m handrail serve --policy policy.yaml --upstream http://127.0.0.1:9 --port 0"
    server = subprocess.Popen([sys.executable, *serve.split()], stdout=subprocess.PIPE)
    server.stdout.readline()
    signal.signal(signal.SIGINT, lambda *_: None)
    ctypes.windll.kernel32.GenerateConsoleCtrlEvent(signal.CTRL_C_EVENT, 0)
    try:
        print("exit", server.wait(20))
    finally:
        server.kill()
"""


@pytest.mark.skipif(not ON_WINDOWS, reason="needs Windows' console")
def test_at_a_console_only_an_answer_after_the_question_counts_and_ctrl_c_stops_a_server(write):
    write("policy.yaml", {"permissions": PERMISSIONS})
    command, own_console = [sys.executable, write("console.py", AT_A_CONSOLE)], subprocess.CREATE_NO_WINDOW
    ran = subprocess.run(command, input="", capture_output=True, text=True, creationflags=own_console)
    assert ran.stdout.splitlines() == ["approved {}", "denied", "exit 0"], ran.stderr
