"""The command line as a real process, forked from one that has loaded the libraries, which is most of a start.

    with Forker() as forker:
        process = forker.start("mcp", "--policy", ...)  # much like a `Popen` with three pipes, in text mode

A test of how the program starts should use `subprocess` instead.
"""

import gc
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

__all__ = ["fork", "forker"]

LOADED = ("cli.main", "checks", "permissions.shell", "gateways.chat", "gateways.sandbox", "gateways.hooks.answering")
LOADED += ("gateways.mcp.stdio", "gateways.mcp.listener", "gateways.mcp.remote", "gateways.mcp.process")


class Forker:
    def __enter__(self):
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs)
        self._lock = threading.Lock()
        return self

    def __exit__(self, *_):
        self._channel.close()
        self._process.wait()

    def start(self, *arguments, cwd=None):
        (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = os.pipe(), os.pipe(), os.pipe()
        ours, theirs = socket.socketpair()
        with self._lock, theirs:
            socket.send_fds(self._channel, [b"."], [theirs.fileno(), stdin, stdout, stderr])
        for each in (stdin, stdout, stderr):
            os.close(each)
        ours.sendall(json.dumps([arguments, cwd or Path.cwd(), {**os.environ}], default=str).encode())
        ours.shutdown(socket.SHUT_WR)
        return Forked(ours, os.fdopen(to_stdin, "w"), os.fdopen(from_stdout), os.fdopen(from_stderr))


class Forked:
    def __init__(self, news, stdin, stdout, stderr):
        self._news, self.stdin, self.stdout, self.stderr = news, stdin, stdout, stderr
        self.pid, self.returncode = self._number(), None

    def _number(self):
        return int(self._news.recv(10, socket.MSG_WAITALL))

    def poll(self, timeout=0):
        if self.returncode is None and select.select([self._news], [], [], timeout)[0]:
            self.returncode = self._number()
            self._news.close()
        return self.returncode

    def wait(self, timeout=60):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired("handrail", timeout)
        return self.returncode

    def communicate(self, given="", timeout=60):
        with ThreadPoolExecutor() as pool:
            said = [pool.submit(each.read) for each in (self.stdout, self.stderr)]
            try:
                with suppress(BrokenPipeError), self.stdin:
                    self.stdin.write(given)
                self.wait(timeout)
            finally:
                self.kill()
        return tuple(each.result() for each in said)

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@pytest.fixture(scope="session")
def forker():
    with Forker() as forker:
        yield forker


@pytest.fixture
def fork(forker, write):
    """As `start`, but quicker, and with a pipe for standard input."""
    processes = []

    def fork(*arguments):
        processes.append(forker.start(*arguments))
        return processes[-1]

    yield fork
    for process in processes:
        process.kill()
        process.wait()


def _fork_on_request(channel):
    """Returns in each new process, with its arguments, folder, environment and streams in place."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while files := socket.recv_fds(channel, 1, 4)[1]:
        if not os.fork():
            channel.detach()
            return _fork_and_watch(*files)
        for each in files:
            os.close(each)
    os._exit(0)


def _fork_and_watch(news, *streams):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with os.fdopen(news, "rb", closefd=False) as request:
        arguments, folder, environment = json.load(request)
    if child := os.fork():
        for each in streams:
            os.close(each)
        os.write(news, b"%10d" % child)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        with suppress(BrokenPipeError):
            os.write(news, b"%10d" % code)
        os._exit(0)
    for number, each in enumerate(streams):
        os.dup2(each, number)
    for each in (news, *streams):
        os.close(each)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["handrail", *map(str, arguments)]
    sys.stdin, sys.stdout, sys.stderr = (os.fdopen(n, mode, 1, closefd=False) for n, mode in enumerate("rww"))


if __name__ == "__main__":
    from handrail.cli.entry import main
    from handrail.guard.policy import build_policy

    for name in LOADED:
        importlib.import_module(f"handrail.{name}")
    build_policy({"guards": {"pii": {"check": "no_pii"}}, "permissions": {}})  # Validators are built on first use.
    gc.freeze()
    _fork_on_request(socket.socket(fileno=0))
    main()
