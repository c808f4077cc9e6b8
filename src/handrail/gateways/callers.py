"""Who is asking, as a gateway that is a program is told."""

import os

from handrail.core.caller import Caller, caller_in
from handrail.core.errors import InputError, about
from handrail.core.json import NotJson

VARIABLE = "HANDRAIL_CALLER"


def caller_given(option: str | None) -> Caller | None:
    """The one that `--caller` names, or else the environment. Raises `InputError`."""
    if option is not None:
        return caller_named(option, "--caller")
    return caller_named(text, VARIABLE) if (text := os.environ.get(VARIABLE)) else None


def caller_named(text: str, where: str) -> Caller | None:
    with about(where):
        try:
            return caller_in(text)
        except NotJson as error:
            raise InputError(f"{where} starts like a JSON object, and is none: {error.syntax.msg}.") from None
