"""The other end of `call_apart`.

It starts for every call, so it is run as a script: importing it would load each kind of target and the model clients.
"""

import inspect
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from handrail.core.errors import explain
from handrail.core.imports import import_function
from handrail.core.parts import ToolCall
from handrail.core.passages import Passage, read_context
from handrail.core.reply import Reply, Unknown
from handrail.core.text import map_leaves, refuse_unfinished

TEXT_KEYS = ("output", "text", "content")


def as_mapping(reply: Reply) -> dict[str, Any]:
    calls = {} if isinstance(reply.tool_calls, Unknown) else {"tool_calls": reply.tool_calls}
    context = {"context": reply.passages} if read_context(reply.context).is_known else {}
    return {"text": reply.text, **context, **calls}


def refuse_opaque(reply: object) -> None:
    """An exception or `<Response [200]>` would be checked in place of what the agent said."""

    def vet(value: object) -> None:
        shows_nothing = type(value).__str__ is object.__str__ and repr(value).startswith("<")
        if shows_nothing or isinstance(value, BaseException):
            raise TypeError(f"it holds a {type(value).__name__}, and not a text or JSON data")

    if isinstance(reply, Mapping):
        map_leaves(vet, [reply.get(key) for key in TEXT_KEYS])


def _as_json(value: object) -> object:
    if isinstance(value, ToolCall):
        return {"name": value.name, "arguments": value.arguments, "error" if value.failed else "result": value.result}
    if isinstance(value, Passage) or hasattr(value, "page_content"):
        return Passage.of(value).dump()
    if isinstance(value, Reply):
        return as_mapping(value)
    refuse_unfinished(value)
    return dict(value) if isinstance(value, Mapping) else str(value)


def _serve() -> None:
    call = json.load(sys.stdin)
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What the function prints is no part of its answer.
    relay = None
    if call["relayed"]:
        from handrail.evals.targets.planting import Relay  # Only an attack pays for loading the other targets.
        from handrail.policy.interception import of_process

        of_process.append(relay := Relay(*call["relayed"]))
    try:
        function, _ = import_function(call["reference"], Path(call["folder"]))
        value = function(*call["args"], **call["kwargs"])
        if inspect.iscoroutine(value):
            import asyncio

            value = asyncio.run(value)
        if call["replies"] and not isinstance(value, str | Mapping | Reply | None):
            raise TypeError(f"the reply should be text or a mapping, not {type(value).__name__}")
        if call["replies"]:
            refuse_opaque(as_mapping(value) if isinstance(value, Reply) else value)
        returned = {"value": value}
    except Exception as error:
        returned = {"error": explain(error)}
    with answer:
        json.dump(returned | {"notes": relay.notes if relay else []}, answer, default=_as_json)


if __name__ == "__main__":
    _serve()
