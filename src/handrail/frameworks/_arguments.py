"""A call's arguments in a framework's history, where they may have been withheld."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from handrail.guard import Blocked
from handrail.guard.decision import denial

DENIED = "handrail_denied"
"""The only argument of a call whose own were withheld. It holds the message, and such a call is never made."""


def arguments_in(given: str | Mapping[str, Any] | None) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(arguments := json.loads(given or "{}") if isinstance(given, str) else given or {}, Mapping):
            return dict(arguments)
    return {DENIED: "The call was denied. Its arguments are not a JSON object."}


def refuse_withheld(arguments: Mapping[str, Any]) -> None:
    if DENIED in arguments:
        raise Blocked(replace(denial("tool_call", "withheld", ""), text=str(arguments[DENIED])))
