"""Answering in time, whatever happens: a harness runs the tool when its hook crashes or is late.

The policy is loaded and applied in a child process. A thread would not do, since a check can hold the interpreter's
lock for ever, crash it, or exit with 0, which a harness takes for consent.
"""

import faulthandler
import gc
import json
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn, TypeVar

from handrail.core.errors import InputError, explain
from handrail.gateways.hooks.harnesses import Event, Output
from handrail.gateways.hooks.options import DEADLINE, Options

_DENIED = 2
"""The exit code that stops a call in every harness, provided that standard error says why."""
_LARGEST_INPUT = 64 * 2**20
_CHUNK = 2**20
_LATE = "Its time ran out: its input never ended, a check hangs, or the store is locked."

T = TypeVar("T")

if sys.platform == "win32":
    import threading

    _SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
    _POLL_SECONDS = 0.05

    def _by(deadline: float, work: Callable[[], T]) -> T:
        """Nothing interrupts a read on Windows, so it is left behind in a thread."""
        results: list[T] = []
        errors: list[BaseException] = []

        def run() -> None:
            try:
                results.append(work())
            except BaseException as error:
                errors.append(error)

        (thread := threading.Thread(target=run, daemon=True)).start()
        while thread.is_alive() and time.monotonic() < deadline:
            thread.join(_POLL_SECONDS)  # Signals are handled only between these.
        if not results:
            raise errors[0] if errors else InputError(_LATE)
        return results[0]
else:
    _SIGNALS = [signal.SIGALRM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM]
    _SIGNALS += [signal.SIGUSR1, signal.SIGUSR2]

    def _by(deadline: float, work: Callable[[], T]) -> T:
        signal.setitimer(signal.ITIMER_REAL, max(deadline - time.monotonic(), 0.001))
        return work()


def run_hook(arguments: Sequence[str]) -> int:
    """Answers the event on standard input, and gives the exit code. It takes over this process's signals for good."""
    event, start = None, time.monotonic()
    try:
        try:
            for number in _SIGNALS:
                signal.signal(number, _interrupt)
            options, raw = _receive(arguments, start)
            event = options.harness.read(raw)
            output = _from_child(options, event, start + options.seconds)
        finally:
            _ignore_signals()
    except BaseException as error:
        reason = f"Handrail's hook could not decide, so it refuses. {_described(error)}"
        if event is None:
            print(reason, file=sys.stderr)
            return _DENIED
        output = options.harness.refuse(event, reason)
    if output:
        print(json.dumps(output), flush=True)
    return 0


def _interrupt(number: int, frame: object) -> NoReturn:
    _ignore_signals()
    name = signal.Signals(number).name
    raise InputError(_LATE if name == "SIGALRM" else f"It was stopped by {name}.")


def _ignore_signals() -> None:
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _receive(arguments: Sequence[str], start: float) -> tuple[Options, bytes]:
    seconds = DEADLINE
    try:
        options = Options.parse(arguments)
        seconds = options.seconds
    finally:  # A harness that cannot finish writing may count the hook as crashed, whatever it answers.
        raw = b"" if sys.stdin.isatty() else _by(start + seconds, _read_input)
    if len(raw) > _LARGEST_INPUT:
        raise InputError(f"Its input is larger than {_LARGEST_INPUT // 2**20} MiB.")
    # The hook is started in whichever folder the agent has moved to.
    return options.anchored(Path(os.environ.get(options.harness.project_variable, ""))), raw


def _read_input() -> bytes:
    """To its end, of which it keeps little more than the limit. Python cannot exit while a thread reads `sys.stdin`."""
    raw = bytearray()
    while chunk := os.read(0, _CHUNK):
        raw += chunk if len(raw) <= _LARGEST_INPUT else b""
    return bytes(raw)


def _from_child(options: Options, event: Event, deadline: float) -> Output:
    line = _ask_child(options, event, deadline)
    if not line.endswith(b"\n"):
        raise InputError("The process that ran the checks ended without an answer.")
    answer: Output | str = json.loads(line)
    if isinstance(answer, str):
        raise InputError(answer)
    return answer


if sys.platform == "linux":

    def _ask_child(options: Options, event: Event, deadline: float) -> bytes:
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            _be_the_child(options, event, writing)
        os.close(writing)
        try:
            with os.fdopen(reading, "rb") as pipe:
                return _by(deadline, pipe.readline)
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
else:

    def _ask_child(options: Options, event: Event, deadline: float) -> bytes:
        """Windows cannot fork, and the libraries of macOS may crash in a fork."""
        from subprocess import DEVNULL, PIPE, Popen

        command = [sys.executable, "-P", "-m", __name__, *options.arguments()]
        child = Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
        try:
            return _by(deadline, lambda: child.communicate(json.dumps(event.fields).encode())[0])
        finally:
            child.kill()
            child.wait()


def _be_the_child(options: Options, event: Event, pipe: int) -> NoReturn:
    """Nothing that a check prints is to pass for an answer, and the child must end even if its parent is killed."""
    try:
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(nowhere, stream)
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        faulthandler.dump_traceback_later(options.seconds + 1, exit=True, file=nowhere)  # It needs no lock to exit.
        gc.disable()  # The process lives for a moment, and collecting would take a tenth of it.
        with os.fdopen(pipe, "wb") as parent:
            parent.write(f"{json.dumps(_answer(options, event))}\n".encode())
    finally:
        os._exit(0)


def _answer(options: Options, event: Event) -> Output | str:
    """The answer, or why there is none."""
    try:
        from handrail.gateways.hooks.handler import Hook

        with Hook(options) as hook:
            return hook.answer(event)
    except BaseException as error:
        from handrail.core.redaction import redact

        return redact(_described(error))


def _described(error: BaseException) -> str:
    return str(error) if isinstance(error, InputError) else explain(error)


if __name__ == "__main__":
    _options = Options.parse(sys.argv[1:])
    _be_the_child(_options, _options.harness.read(sys.stdin.buffer.read()), os.dup(1))
