"""Calling a user's function in a process of its own, which can have its own folder, environment and network."""

import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from handrail.core.conversation import GuardVerdict, Message
from handrail.core.messages import MessageLike, read_messages
from handrail.files.code import LoadedFunction, load_function
from handrail.models import CallError
from handrail.targets import called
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
    command = [*place.prefix, sys.executable, "-P", called.__file__]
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
