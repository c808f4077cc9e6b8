"""Answering in time, whatever happens: a harness runs the tool when its hook crashes or is late.

The policy is loaded and applied in a child process. A thread would not do, since a check can hold the interpreter's
lock for ever, crash it, or exit with 0, which a harness takes for consent.
"""

import gc
import json
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from handrail.core.errors import InputError, explain
from handrail.gateways.hooks.harnesses import Event, Output
from handrail.gateways.hooks.options import DEADLINE, Options

_DENIED = 2
"""The exit code that stops a call in every harness, provided that standard error says why."""
_LARGEST_INPUT = 64 * 2**20
_SIGNALS = (
    signal.SIGALRM,
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
)


def run_hook(arguments: Sequence[str]) -> int:
    """Answers the event on standard input, and gives the exit code. It takes over this process's signals for good."""
    event = None
    try:
        try:
            for number in _SIGNALS:
                signal.signal(number, _interrupt)
            options, raw = _receive(arguments)
            event = options.harness.read(raw)
            output = _from_child(options, event)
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
    if number == signal.SIGALRM:
        raise InputError("Its time ran out: its input never ended, a check hangs, or the store is locked.")
    raise InputError(f"It was stopped by {signal.Signals(number).name}.")


def _ignore_signals() -> None:
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _receive(arguments: Sequence[str]) -> tuple[Options, bytes]:
    signal.setitimer(signal.ITIMER_REAL, DEADLINE)
    try:
        options = Options.parse(arguments)
        signal.setitimer(signal.ITIMER_REAL, options.seconds)
    finally:  # A harness that cannot finish writing may count the hook as crashed, whatever it answers.
        raw = b"" if sys.stdin.isatty() else sys.stdin.buffer.read(_LARGEST_INPUT + 1)
        while len(raw) > _LARGEST_INPUT and sys.stdin.buffer.read(2**20):
            pass
    if len(raw) > _LARGEST_INPUT:
        raise InputError(f"Its input is larger than {_LARGEST_INPUT // 2**20} MiB.")
    # The hook is started in whichever folder the agent has moved to.
    return options.anchored(Path(os.environ.get(options.harness.project_variable, ""))), raw


def _from_child(options: Options, event: Event) -> Output:
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            _detach(options.seconds)
            with os.fdopen(writing, "w") as pipe:
                print(json.dumps(_answer(options, event)), file=pipe)
        finally:
            os._exit(0)
    os.close(writing)
    try:
        with os.fdopen(reading) as pipe:
            line = pipe.readline()
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    if not line.endswith("\n"):
        raise InputError("The process that ran the checks ended without an answer.")
    answer: Output | str = json.loads(line)
    if isinstance(answer, str):
        raise InputError(answer)
    return answer


def _detach(seconds: float) -> None:
    """Nothing that a check prints is to pass for an answer, and the child must end even if its parent is killed."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds + 1)
    gc.disable()  # The process lives for a moment, and collecting would take a tenth of it.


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
