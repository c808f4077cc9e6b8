"""Where the `handrail` program starts and ends.

Python exits with 1 on an uncaught exception, which CI reads as "block" and a coding agent as "go ahead". So this module
imports only the standard library until it can catch one.
"""

import atexit
import gc
import io
import os
import sys
from contextlib import suppress
from typing import NoReturn

_NO_DECISION = 2
"""It also makes every coding agent stop the call, provided that standard error says why."""
_FOR_A_PERSON = {"--help", "--install", "--print-settings"}
# Windows would write to a pipe or a file in the local code page.
_ENCODING = "utf-8" if sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ else None


def main() -> NoReturn:
    """Exits with 0 or 1 only if a command ran to its end, and all its output was written."""
    code, arguments = _NO_DECISION, sys.argv[1:]
    is_hook = arguments[:1] == ["hook"] and _FOR_A_PERSON.isdisjoint(arguments)
    atexit.register(gc.freeze)  # Python would search all that is left for cycles, just before the system frees it.
    try:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding=_ENCODING, errors="backslashreplace")
        result = _answer_hook(arguments[1:]) if is_hook else _run_command()
        sys.stdout.flush()
        code = result
    except BaseException as error:
        refusal = "Handrail's hook could not answer, so it refuses. " if is_hook else ""
        print(refusal + _explained(error), file=sys.stderr)
    finally:  # Even saying what went wrong can fail.
        _drop_unwritable_output()
        sys.exit(code)


def _answer_hook(arguments: list[str]) -> int:
    """Goes round the CLI library, which is slow to load."""
    from handrail.gateways.hooks.supervisor import run_hook

    return run_hook(arguments)


def _run_command() -> int:
    from handrail.cli.main import app

    try:
        app(prog_name="handrail", windows_expand_args=False)  # It would fill in $NAME and *, even between quotes.
    except SystemExit as stop:
        if isinstance(stop.__context__, BrokenPipeError):  # Typer's answer to one in `--help` is exit 1.
            raise stop.__context__ from None
        return int(stop.code or 0)
    return _NO_DECISION


def _explained(error: BaseException) -> str:
    try:
        from handrail.core.crashes import explain_failure

        return explain_failure(error)
    except BaseException:  # Without the code that masks secrets, the error's own words cannot be shown.
        error = error.__cause__ or error
        missing = f" of {error.name}" if isinstance(error, ImportError) and error.name else ""
        return f"Handrail's own error: {type(error).__name__}{missing}. It may lack memory, or be badly installed."


def _drop_unwritable_output() -> None:
    """Python flushes once more as it exits, and changes the exit code if that fails."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except (OSError, ValueError):
            with suppress(OSError, ValueError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
