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

from handrail.core.conversation import ToolCall
from handrail.core.messages import refuse_unfinished
from handrail.core.problems import explain
from handrail.core.reply import Reply, Unknown
from handrail.files.code import load_function


def as_mapping(reply: Reply) -> dict[str, Any]:
    calls = {} if isinstance(reply.tool_calls, Unknown) else {"tool_calls": reply.tool_calls}
    return {"text": reply.text, "context": reply.context, **calls}


def _as_json(value: object) -> object:
    if isinstance(value, ToolCall):
        return {"name": value.name, "arguments": value.arguments, "error" if value.failed else "result": value.result}
    if isinstance(value, Reply):
        return as_mapping(value)
    refuse_unfinished(value)
    return dict(value) if isinstance(value, Mapping) else str(value)


def _serve() -> None:
    call = json.load(sys.stdin)
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What the function prints is no part of its answer.
    try:
        value = load_function(call["reference"], Path(call["folder"])).value(*call["args"], **call["kwargs"])
        if inspect.iscoroutine(value):
            import asyncio

            value = asyncio.run(value)
        if call["replies"] and not isinstance(value, str | Mapping | Reply | None):
            raise TypeError(f"the reply should be text or a mapping, not {type(value).__name__}")
        returned = {"value": value}
    except Exception as error:
        returned = {"error": explain(error)}
    with answer:
        json.dump(returned, answer, default=_as_json)


if __name__ == "__main__":
    _serve()
