"""An approver that asks at the terminal."""

import select
import termios
import threading
from pathlib import Path

from handrail.core.files.environment import author_or_account
from handrail.core.receipt import Answer, ApprovalRequest, describe
from handrail.store.redactor import Redactor

_one_question_at_a_time = threading.Lock()


def ask_at_terminal(request: ApprovalRequest, seconds: float = 300) -> Answer:
    """Shows the action and waits for `y`. It uses the terminal itself, so piped input cannot approve anything.

    Args:
        request: The action to show.
        seconds: How long to wait. With no answer by then, the action is denied.
    """
    try:
        with _one_question_at_a_time, Path("/dev/tty").open("r+b", buffering=0) as terminal:
            termios.tcflush(terminal, termios.TCIFLUSH)  # Nor can what was typed before the question.
            terminal.write(f"\n{describe(Redactor.for_approver(request))}\nApprove? [y/N] ".encode())
            if not select.select([terminal], [], [], seconds)[0]:
                terminal.write(b"\nNo answer, so it is denied.\n")
                return Answer(None, note="Nobody answered in time.")
            return Answer(terminal.readline().strip().lower() in (b"y", b"yes"), author_or_account(None))
    except OSError:
        return Answer(None, note="There is no terminal to ask at.")
