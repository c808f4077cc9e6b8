"""Who is asking, as a gateway is told by an option, the environment or a header."""

import os
from collections.abc import Sequence

from handrail.core.caller import Caller, caller_in
from handrail.core.errors import InputError, about
from handrail.core.json import NotJson

VARIABLE = "HANDRAIL_CALLER"
CALLER_HEADER = "Handrail-Caller"


def caller_given(option: str | None) -> Caller | None:
    """The one that `--caller` names, or else the environment. Raises `InputError`."""
    if option is not None:
        return _caller_named(option, "--caller")
    return _caller_named(text, VARIABLE) if (text := os.environ.get(VARIABLE)) else None


def caller_in_header(values: Sequence[str]) -> Caller | None:
    """A client could add a second such header to the one that a gateway in front has set. Raises `InputError`."""
    if len(values) > 1:
        raise InputError(f"The header {CALLER_HEADER} is given twice.")
    return _caller_named(values[0], f"The header {CALLER_HEADER}") if values else None


def _caller_named(text: str, where: str) -> Caller | None:
    with about(where):
        try:
            return caller_in(text)
        except NotJson as error:
            raise InputError(f"{where} starts like a JSON object, and is none: {error.syntax.msg}.") from None
