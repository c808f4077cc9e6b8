"""What the command line and the pytest plugin say about an exception that ended their work."""

import errno
import os
from pathlib import Path

from handrail.core.errors import InputError, explain
from handrail.core.text import printable

_TRACEBACK = "HANDRAIL_TRACEBACK"
_PACKAGE = Path(__file__).parents[1]
_UNWRITABLE = (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LONGEST = 300
_SHORTEST_SECRET = 6


class Crash(Exception):
    """Carries its cause past a library that would turn it into an exit code."""


def explain_failure(error: BaseException) -> str:
    """An `InputError`'s own message, or else one line that says whose error it is. Secrets are masked."""
    cause = _cause_of(error)
    if isinstance(cause, InputError):
        return _masked(str(cause))
    if isinstance(cause, OSError) and cause.errno in _UNWRITABLE and not cause.filename:
        line = f"The output cannot be written: {cause.strerror}."
    elif isinstance(cause, SystemExit):
        line = _masked(f"Code that Handrail loaded called sys.exit({cause.code!r}), so there is no decision.")
    else:
        # Masked before it is shortened, since the start of a secret may not be recognised.
        what = " ".join(_masked(explain(cause), _secret_variables()).split())[:_LONGEST]
        line = f"Handrail's own error, so there is no decision: {what} (in {_location(cause)})."
    if not os.environ.get(_TRACEBACK):
        return f"{line} Set {_TRACEBACK}=1 for the traceback."
    import traceback

    whole = error.__cause__ if isinstance(error, Crash) else error
    return _masked("".join(traceback.format_exception(whole)), _secret_variables()) + line


def _cause_of(error: BaseException) -> BaseException:
    """A group counts as bad input only if all its members are."""
    if isinstance(error, Crash) and error.__cause__:
        error = error.__cause__
    if isinstance(error, BaseExceptionGroup):
        return min(map(_cause_of, error.exceptions), key=lambda each: isinstance(each, InputError))
    # Rich answers a broken pipe with `sys.exit(1)`.
    return (
        error.__context__ if isinstance(error, SystemExit) and isinstance(error.__context__, BrokenPipeError) else error
    )


def _location(error: BaseException) -> str:
    """The last line of Handrail's own that the error passed through."""
    found, entry = "handrail", error.__traceback__
    while entry:
        if (file := Path(entry.tb_frame.f_code.co_filename)).is_relative_to(_PACKAGE):
            found = f"{file.relative_to(_PACKAGE.parent).as_posix()}:{entry.tb_lineno}"
        entry = entry.tb_next
    return found


def _secret_variables() -> frozenset[str]:
    """The values that would count as secrets if a suite named every variable of the environment."""
    from handrail.core.files.environment import expand_environment

    values: set[str] = set()
    expand_environment([f"${{{name}:-}}" for name in os.environ], values)
    return frozenset(value for value in values if len(value) >= _SHORTEST_SECRET)


def _masked(text: str, values: frozenset[str] = frozenset()) -> str:
    from handrail.core.redaction import redact  # `--help` imports this module, and should not load RE2.

    return printable(redact(text, values))
