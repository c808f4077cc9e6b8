"""An approver that asks at the terminal."""

import sys
import threading
from pathlib import Path

from handrail.core.files.environment import author_or_account
from handrail.core.receipt import Answer, ApprovalRequest, describe
from handrail.store.redactor import Redactor

_TOO_LATE = "\nNo answer, so it is denied.\n"

_one_question_at_a_time = threading.Lock()


def ask_at_terminal(request: ApprovalRequest, seconds: float = 300) -> Answer:
    """Shows the action and waits for `y`. It uses the terminal itself, so piped input cannot approve anything.

    Args:
        request: The action to show.
        seconds: How long to wait. With no answer by then, the action is denied.
    """
    try:
        with _one_question_at_a_time:
            typed = _ask(f"\n{describe(Redactor.for_approver(request))}\nApprove? [y/N] ", seconds)
    except OSError:
        return Answer(None, note="There is no terminal to ask at.")
    if typed is None:
        return Answer(None, note="Nobody answered in time.")
    return Answer(typed.strip().lower() in ("y", "yes"), author_or_account(None))


if sys.platform == "win32":
    import msvcrt
    import time

    _POLL_SECONDS = 0.02

    def _ask(question: str, seconds: float) -> str | None:
        deadline, typed = time.monotonic() + seconds, ""
        with Path("CONOUT$").open("w", buffering=1, encoding="utf-8") as console:
            while msvcrt.kbhit():  # What was typed before the question is no answer.
                msvcrt.getwch()
            print(question, end="", file=console, flush=True)
            while time.monotonic() < deadline:
                if not msvcrt.kbhit():
                    time.sleep(_POLL_SECONDS)
                elif (key := msvcrt.getwche()) == "\r":
                    print(file=console)
                    return typed
                else:
                    typed = typed[:-1] if key == "\b" else typed + key
            console.write(_TOO_LATE)
        return None
else:
    import select
    import termios

    def _ask(question: str, seconds: float) -> str | None:
        with Path("/dev/tty").open("r+b", buffering=0) as terminal:
            termios.tcflush(terminal, termios.TCIFLUSH)  # What was typed before the question is no answer.
            terminal.write(question.encode())
            if select.select([terminal], [], [], seconds)[0]:
                return terminal.readline().decode(errors="replace")
            terminal.write(_TOO_LATE.encode())
        return None
