"""Fixtures for what stands around `handrail mcp`: a scripted server, a client that writes lines, and the store."""

import json
import os
import queue
import sys
import threading
import time
from pathlib import Path

import pytest

from handrail import Approvals, Receipts

__all__ = ["eventually", "policy", "proxy", "scripted", "store"]

SERVER = Path(__file__).parent / "gateways/mcp/scripted_server.py"
TOOLS = ("echo", "hang", "die", "spawn", "fetch", "write_file", "read_text_file")


def _eventually(condition):
    deadline = time.monotonic() + 30
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


@pytest.fixture
def eventually():
    return _eventually


class Scripted:
    """The stand-in server's command, its tools, and its own record of what reached it."""

    def __init__(self, folder):
        self.folder = folder
        self.command = [sys.executable, "-S", str(SERVER), str(folder)]
        self.tools = [{"name": name, "description": "Old.", "inputSchema": {"type": "object"}} for name in TOOLS]
        folder.mkdir()
        (folder / "received.jsonl").touch()
        self.offer(self.tools)

    def offer(self, *pages):
        (self.folder / "tools.json").write_text(json.dumps(pages))

    @property
    def log(self):
        return (self.folder / "received.jsonl").read_text()

    def received(self, method):
        return [each for each in map(json.loads, self.log.splitlines()) if each.get("method") == method]

    def is_running(self, pid):
        if sys.platform == "win32":
            import psutil

            return int(pid) in psutil.pids()
        try:
            os.kill(int(pid), 0)
            # In a container, nothing may ever collect a process that has ended.
            return sys.platform != "linux" or "(zombie)" not in Path(f"/proc/{pid}/status").read_text()
        except (ProcessLookupError, FileNotFoundError):
            return False


@pytest.fixture
def scripted(tmp_path):
    return Scripted(tmp_path / "server")


class Store:
    def __init__(self, folder):
        self.folder = folder

    def receipts(self):
        with Receipts(self.folder) as receipts:
            return list(receipts.read())

    def outcomes(self):
        return [each.ending and each.ending.outcome for each in self.receipts() if each.receipt.stage == "tool_call"]

    def waiting(self):
        with Approvals(self.folder) as approvals:
            return _eventually(approvals.waiting)[0]

    def answer(self, approved):
        waiting = self.waiting()
        with Approvals(self.folder) as approvals:
            approvals.answer(waiting.id, approved, "tester")
        return waiting.request


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / ".handrail")


class Lines:
    """A client that can write any line to the proxy."""

    def __init__(self, process):
        self.process, self._heard = process, queue.Queue()
        threading.Thread(target=lambda: [self._heard.put(line) for line in process.stdout], daemon=True).start()

    def write(self, line):
        self.process.stdin.write(f"{line}\n")
        self.process.stdin.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}))

    def hear(self):
        return json.loads(self._heard.get(timeout=30))

    def ask(self, method, **params):
        self.send(id=1, method=method, params=params)
        return self.hear()

    def begin(self, tool, id=1, **arguments):
        self.send(id=id, method="tools/call", params={"name": tool, "arguments": arguments})

    def call(self, tool, **arguments):
        self.begin(tool, **arguments)
        return self.told(self.hear())

    def told(self, response):
        return response["result"]["content"][0]["text"]


@pytest.fixture
def policy(write):
    def policy(guards=None, **permissions):
        rules = {
            "read": {"allow": ["**"], "deny": ["protected/**"]},
            "write": {"allow": ["output/**"], "ask": ["review/**"]},
            "tools": {"allow": ["*"]},
        }
        return write("policy.yaml", {"guards": guards or {}, "permissions": rules | permissions})

    policy()
    return policy


@pytest.fixture
def proxy(fork, policy, scripted):
    """Starts the proxy on stdio, by default in front of the scripted server."""

    def proxy(*options):
        server = () if {"--url", "--"} & set(options) else ("--", *scripted.command)
        return Lines(fork("mcp", "--policy", "policy.yaml", *options, *server))

    return proxy
