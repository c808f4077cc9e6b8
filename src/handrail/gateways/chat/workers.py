"""The proxy's processes: one alone, or workers under a supervisor, which keeps their memory and replaces the dead.

The supervisor takes up each edit of the policy too, and forks its workers. So a new one has the last good policy, even
while the file is broken.
"""

import asyncio
import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from socket import socket
from typing import Any

from handrail.core.concurrency import in_thread
from handrail.core.errors import InputError
from handrail.gateways.chat.memory import Memory
from handrail.gateways.chat.metrics import Metrics
from handrail.gateways.chat.server import Server
from handrail.gateways.http import bound, run_server, stop_signal, stopping_signals
from handrail.policy.reload import POLL_SECONDS, WatchedPolicy
from handrail.policy.settings import Policy
from handrail.policy.telemetry import flush_spans

logger = logging.getLogger("handrail.serve")

Opener = Callable[[Memory, Metrics], AbstractContextManager[Server]]
OnReady = Callable[[str], object]
"""Is given the URL."""

_OPEN_FILES = 10_240  # The most that macOS grants.
_RESTART_SECONDS = 1
_EXIT_SECONDS = 1.5
_AGREE_SECONDS = 10  # Each process takes up an edit in its own time.


def serve_alone(opened: Opener, memory: Memory, host: str, port: int, on_ready: OnReady) -> None:
    """Serves until a signal comes."""
    with opened(memory, metrics := Metrics()) as server, bound(host, port) as (sockets, url):
        _report_reloads(server.watched, metrics)
        run_server(_serve(server, sockets, partial(on_ready, url), lambda: True))


def supervise(count: int, opened: Opener, memory: Memory, host: str, port: int, on_ready: OnReady) -> None:
    """The same in so many workers."""
    if sys.platform == "win32":
        raise InputError("--workers needs Linux or macOS. On Windows, start several proxies with one --store.")
    with Metrics.of_workers() as metrics:
        with opened(memory, metrics) as server:  # What is wrong should be said once, and not by each worker.
            assert server.watched
        _report_reloads(server.watched, metrics)
        with bound(host, port) as (sockets, url):
            supervisor = _Supervisor(opened, memory, metrics, sockets, server.watched)
            supervisor.run(count, server.drain, partial(on_ready, url))


async def _serve(
    server: Server, sockets: Sequence[socket], on_ready: Callable[[], object], goes_on: Callable[[], bool]
) -> None:
    async def watch(watched: WatchedPolicy) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if watched.is_due():
                await in_thread(watched.reload)

    _allow_many_files()
    stopped = stop_signal()
    async with server.serving(sockets):
        gc.freeze()  # What has been loaded stays, so no collection has to go through it.
        gc.set_threshold(10_000)
        watching = server.watched and asyncio.create_task(watch(server.watched))
        on_ready()
        while not stopped.done() and goes_on():
            await asyncio.wait([stopped], timeout=1)
    if watching:
        watching.cancel()


def _report_reloads(watched: WatchedPolicy | None, metrics: Metrics) -> None:
    def report(policy: Policy, refusal: str) -> None:
        metrics.reloads.labels("refused" if refusal else "applied").inc()
        if refusal:
            logger.error("An edit of the policy is refused, and %s stays in force. %s", policy.hash, refusal)
        else:
            logger.info("The policy %s is in force.", policy.hash)
            warn(policy)

    def warn(policy: Policy) -> None:
        for notice in policy.notices:
            logger.warning("%s", notice)

    if watched:
        warn(watched.policy)
        watched.report = report


@dataclass(slots=True)
class _Worker:
    process: BaseProcess
    link: "Connection[Any, Any]"
    started: float
    is_ready: bool = False


class _Supervisor:
    def __init__(
        self, opened: Opener, memory: Memory, metrics: Metrics, sockets: Sequence[socket], watched: WatchedPolicy
    ) -> None:
        self._opened, self._memory, self._metrics = opened, memory, metrics
        self._sockets, self._watched, self._pid = sockets, watched, os.getpid()
        self._workers: dict[str, _Worker] = {}
        self._missing: dict[str, float] = {}
        """When each that does not run may be started."""
        self._reloading, self._looked = threading.Thread(), 0.0
        self._is_up = self._is_stopping = False

    def run(self, count: int, drain: float, on_ready: Callable[[], object]) -> None:
        for number in stopping_signals():
            signal.signal(number, lambda *_: setattr(self, "_is_stopping", True))
        self._missing = {f"worker{number}": 0 for number in range(1, count + 1)}
        gc.freeze()  # A collection would make each fork copy what it shares.
        try:
            while not self._is_stopping:
                self._keep_up()
                self._listen()
                if not self._is_up and sum(each.is_ready for each in self._workers.values()) == count:
                    self._is_up = True
                    on_ready()
        finally:
            self._stop(drain)

    def _keep_up(self) -> None:
        """A fork would copy a policy that is half loaded, so none is made meanwhile."""
        if self._reloading.is_alive() or (now := time.monotonic()) < self._looked + POLL_SECONDS:
            return
        self._looked = now
        for name in [name for name, due in self._missing.items() if due <= now]:
            self._start(name)
        if self._watched.is_due():
            self._reloading = threading.Thread(target=self._watched.reload, daemon=True)
            self._reloading.start()

    def _start(self, name: str) -> None:
        if sys.platform == "win32":
            raise NotImplementedError
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("fork").Process(target=self._work, args=(name, theirs, ours))
        with theirs:
            try:
                process.start()
            except OSError as error:  # The others go on serving.
                logger.error("%s cannot be started: %s.", name, error.strerror)
                self._missing[name] = time.monotonic() + _RESTART_SECONDS
                return
        self._workers[name] = _Worker(process, ours, time.monotonic())
        del self._missing[name]

    def _listen(self) -> None:
        """A program that a check has started may keep a dead worker's end open, so silence says nothing."""
        ready = wait([each.link for each in self._workers.values()], POLL_SECONDS)
        for name, worker in list(self._workers.items()):
            if worker.link in ready:
                with suppress(EOFError, OSError):
                    worker.link.send(self._answer(worker, *worker.link.recv()))
                    continue
                worker.process.join(POLL_SECONDS)
            if not worker.process.is_alive():
                self._bury(name)

    def _answer(self, worker: _Worker, verb: str, *more: Any) -> object:
        if verb == "ready":
            worker.is_ready = True
            return None
        if verb == "last good policy":
            return self._watched.refusal and self._watched.policy.hash
        return self._memory.answer(verb, *more)

    def _bury(self, name: str) -> None:
        worker = self._workers.pop(name)
        pid, code = worker.process.pid, worker.process.exitcode
        worker.link.close()
        worker.process.close()
        self._metrics.forget(name)
        if self._is_stopping:
            return
        if not self._is_up:
            raise InputError(f"A worker ended with {code} as it started.")
        logger.error("%s (process %s) ended with %s, and is replaced.", name, pid, code)
        self._metrics.replaced.inc()
        self._missing[name] = worker.started + _RESTART_SECONDS

    def _stop(self, drain: float) -> None:
        """The workers need their memory until their last request has ended."""
        self._is_stopping, end = True, time.monotonic() + drain + _EXIT_SECONDS
        for each in self._sockets:
            each.close()
        while self._workers:
            for worker in self._workers.values():
                if time.monotonic() > end:
                    worker.process.kill()
                elif worker.is_ready:  # Before that, it would not hear the signal.
                    worker.is_ready = False
                    worker.process.terminate()
            self._listen()

    def _work(self, name: str, link: "Connection[Any, Any]", *others: "Connection[Any, Any]") -> None:
        """In the fork."""
        Metrics.process, watched = name, self._watched
        agreed = time.monotonic()

        def ask(*question: object) -> Any:
            link.send(question)
            return link.recv()

        def goes_on() -> bool:
            """If a good edit was soon followed by a broken one, it may have missed the first, or been alone in it."""
            nonlocal agreed
            if os.getppid() != self._pid:
                return False
            if not watched.refusal or ask("last good policy") in ("", watched.policy.hash):
                agreed = time.monotonic()
            return time.monotonic() < agreed + _AGREE_SECONDS

        for each in (*others, *(worker.link for worker in self._workers.values())):
            each.close()
        watched.report = lambda *_: None
        self._memory.start_worker(ask)
        try:
            with self._opened(self._memory, self._metrics) as server:
                run_server(_serve(server, self._sockets, lambda: ask("ready"), goes_on))
        except InputError as error:
            logger.error("%s", error)
            sys.exit(2)
        finally:
            flush_spans()  # A fork ends without running what is registered for the exit.


def _allow_many_files() -> None:
    """A stream takes two descriptors, and a shell starts with 1,024 or 256. Windows has no such limit."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, _OPEN_FILES) if hard > 0 else _OPEN_FILES, hard))
