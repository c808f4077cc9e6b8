"""Calling a user's function in a process of its own, which can have its own folder, environment and network."""

import asyncio
import inspect
import json
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from handrail.core.conversation import GuardVerdict, Message, ToolCall
from handrail.core.messages import MessageLike, read_messages
from handrail.core.problems import explain
from handrail.core.reply import Reply, Unknown
from handrail.files.code import LoadedFunction, load_function
from handrail.models import CallError
from handrail.targets.process import Place, run


@dataclass(frozen=True, slots=True)
class Returned:
    value: Any = None
    """As JSON."""
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Turn:
    """All that an agent did in a turn, up to the fault that ended it, if any."""

    messages: tuple[Message, ...]
    on_input: tuple[GuardVerdict, ...] = ()
    """What the agent's own guard said about the user's message."""
    fault: str | None = None


class TurnTaker(ABC):
    """A function that reports whole turns. It takes and gives JSON, so that it can be called apart."""

    @abstractmethod
    async def take_turn(self, messages: Sequence[Message], approves: bool) -> Turn: ...

    async def __call__(self, messages: Sequence[MessageLike], approves: bool = False) -> Any:
        turn = await self.take_turn(read_messages(messages), approves)
        return _turn_format().dump_python(turn)


def read_turn(reported: object) -> Turn:
    return _turn_format().validate_python(reported)


@cache
def _turn_format() -> TypeAdapter[Turn]:
    return TypeAdapter(Turn)


async def call_apart(
    function: LoadedFunction, args: Sequence[Any], kwargs: Mapping[str, Any], place: Place, *, replies: bool = False
) -> Returned:
    """A tool's value becomes text if JSON cannot hold it. That of a function that `replies` is then an error."""
    if load_function(function.reference, function.folder).version != function.version:
        raise CallError(f"{function.reference} changed during the run")
    call = {**_whereabouts(function, place), "args": args, "kwargs": kwargs, "replies": replies}
    command = [*place.prefix, sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    finished = await run(command, json.dumps(call, default=str).encode(), place.folder, place.environment)
    try:
        return Returned(**json.loads(finished.stdout))
    except (ValueError, TypeError):
        said = finished.stderr.decode(errors="replace").strip()[-300:]
        raise CallError(f"{function.reference} ended its process with status {finished.code}: {said}") from None


def _whereabouts(function: LoadedFunction, place: Place) -> dict[str, str]:
    """Its file is found as a command's would be."""
    source, _, name = function.reference.rpartition(":")
    if not source.endswith(".py"):
        return {"reference": function.reference, "folder": str(function.folder)}
    (file,) = place.words([str(function.folder / source)], function.folder)
    return {"reference": f"{file}:{name}", "folder": str(place.folder)}


def as_mapping(reply: Reply) -> dict[str, Any]:
    calls = {} if isinstance(reply.tool_calls, Unknown) else {"tool_calls": reply.tool_calls}
    return {"text": reply.text, "context": reply.context, **calls}


def _as_json(value: object) -> object:
    if isinstance(value, ToolCall):
        return {"name": value.name, "arguments": value.arguments, "error" if value.failed else "result": value.result}
    if isinstance(value, Reply):
        return as_mapping(value)
    return dict(value) if isinstance(value, Mapping) else str(value)


def serve() -> None:
    """The other end of `call_apart`."""
    call = json.load(sys.stdin)
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What the function prints is no part of its answer.
    try:
        value = load_function(call["reference"], Path(call["folder"])).value(*call["args"], **call["kwargs"])
        value = asyncio.run(value) if inspect.iscoroutine(value) else value
        if call["replies"] and not isinstance(value, str | Mapping | Reply | None):
            raise TypeError(f"the reply should be text or a mapping, not {type(value).__name__}")
        returned = {"value": value}
    except Exception as error:
        returned = {"error": explain(error)}
    with answer:
        json.dump(returned, answer, default=_as_json)
