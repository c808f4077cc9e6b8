"""The command line as a real process, forked from one that has loaded the libraries, which is most of a start.

    with Forker() as forker:
        process = forker.start("mcp", "--policy", ...)  # much like a `Popen` with three pipes, in text mode
        words = [*forker.command, "mcp", ...]  # for a client that starts its server by itself

A test of how the program starts, or of how Python takes it apart at the end, should use `subprocess` instead.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import typer

__all__ = ["fork", "forker"]

LOADED = ("cli.main", "cli.screen", "policy.engine", "store", "checks", "core.files.yaml", "policy.permissions.shell")
LOADED += tuple(f"gateways.{name}" for name in ("chat", "sandbox", "hooks.handler", "hooks.supervisor"))
LOADED += tuple(f"gateways.mcp.{name}" for name in ("stdio", "listener", "remote", "server"))
LOADED += ("evals.runner", *(f"results.reports.{name}" for name in ("html", "junit", "markdown", "results_json")))
LOADED += ("cli.entry", "results.viewer.server")

# Hands its own streams to a fork, and ends as the fork does. It passes on no signal.
_RELAY = """
import json, os, socket, sys
news = socket.socket(socket.AF_UNIX)
news.connect(sys.argv[1])
socket.send_fds(news, [b"."], [0, 1, 2])
news.sendall(json.dumps(["handrail", sys.argv[2:], os.getcwd(), {**os.environ}]).encode())
news.shutdown(socket.SHUT_WR)
pid, code = news.makefile().read().split()
sys.exit(int(code))
"""


def build_commands_once():
    """Typer builds every command from its signature on each call, which costs as much as a small run."""
    typer.main.get_command = cache(typer.main.get_command)


class Forker:
    def __enter__(self):
        self._folder = TemporaryDirectory()
        self._address = f"{self._folder.name}/forker"
        self.command = [sys.executable, "-S", "-P", "-c", _RELAY, self._address]
        with socket.create_server(self._address, family=socket.AF_UNIX) as listener:
            words = [sys.executable, "-P", __file__, str(listener.fileno())]
            self._process = subprocess.Popen(words, stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
        return self

    def __exit__(self, *_):
        self._process.communicate(b".")
        self._folder.cleanup()

    def start(self, *arguments, cwd=None, module="handrail"):
        """`module` is the name of a module, or the path of a script."""
        (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = os.pipe(), os.pipe(), os.pipe()
        news = socket.socket(socket.AF_UNIX)
        news.connect(self._address)
        socket.send_fds(news, [b"."], [stdin, stdout, stderr])
        for each in (stdin, stdout, stderr):
            os.close(each)
        news.sendall(json.dumps([module, arguments, cwd or Path.cwd(), {**os.environ}], default=str).encode())
        news.shutdown(socket.SHUT_WR)
        return Forked(news, os.fdopen(to_stdin, "w"), os.fdopen(from_stdout), os.fdopen(from_stderr))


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


class Starter:
    """The same with a fresh Python each time, where a fork is not to be had or not to be trusted."""

    command = (sys.executable, "-P", "-m", "handrail")

    def start(self, *arguments, cwd=None, module="handrail"):
        words = [sys.executable, "-P", *([module] if module.endswith(".py") else ["-m", module]), *map(str, arguments)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return _Started(words, cwd=cwd, encoding="utf-8", bufsize=1, creationflags=_APART, **pipes)


_APART = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)


class _Started(subprocess.Popen):
    def communicate(self, given="", timeout=60):
        return super().communicate(given, timeout)


@pytest.fixture(scope="session")
def forker():
    with Forker() if sys.platform == "linux" else nullcontext(Starter()) as forker:
        yield forker


@pytest.fixture
def fork(forker, write):
    """As `start`, but quicker, and with a pipe for standard input."""
    processes = []

    def fork(*arguments, **options):
        processes.append(forker.start(*arguments, **options))
        return processes[-1]

    yield fork
    for process in processes:
        process.kill()
        process.wait()


def _fork_on_request(listener):
    """Returns the module to run in each new process, with its arguments, folder, environment and streams in place."""
    while select.select([listener, sys.stdin], [], [])[0] == [listener]:
        with listener.accept()[0] as news:
            if not os.fork():
                listener.close()
                streams = socket.recv_fds(news, 1, 3)[1]
                return _fork_and_watch(news.detach(), *streams)
        _reap()
    _reap()
    os._exit(0)


def _reap():
    """Ignoring SIGCHLD would do too, but `time` would then miss the CPU time of the forks."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _fork_and_watch(news, *streams):
    with os.fdopen(news, "rb", closefd=False) as request:
        module, arguments, folder, environment = json.load(request)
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
    sys.argv = [module, *map(str, arguments)]
    sys.stdin, sys.stdout, sys.stderr = (os.fdopen(n, mode, 1, closefd=False) for n, mode in enumerate("rww"))
    return module


def _run(module):
    """Ends as Python does, short of freeing what was preloaded, which would make the fork copy all its memory."""
    code = 0
    try:
        run = runpy.run_path if module.endswith(".py") else runpy.run_module
        run(module, run_name="__main__")
    except SystemExit as stop:
        if not isinstance(code := stop.code, int):
            raise
    threading._shutdown()
    atexit._run_exitfuncs()
    gc.collect()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


if __name__ == "__main__":
    from handrail.cli.main import app
    from handrail.policy.loader import build_policy

    for name in LOADED:
        importlib.import_module(f"handrail.{name}")
    build_policy({"guards": {"pii": {"check": "no_pii"}}, "permissions": {}})  # Validators are built on first use.
    build_commands_once()
    typer.main.get_command(app)
    gc.freeze()
    _run(_fork_on_request(socket.socket(fileno=int(sys.argv[1]))))
