"""An agent that is a Python function.

It may be called in a process of its own, which can have its own folder, environment and network.
"""

import inspect
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from time import perf_counter
from typing import Any, Literal

from pydantic import PositiveFloat, field_validator

from handrail.core.conversation import BLANK
from handrail.core.files.code import Function, LoadedFunction, load_function
from handrail.core.reply import Reply
from handrail.core.text import well_formed
from handrail.evals.targets import called
from handrail.evals.targets.answer import only_attempt, read_answer, vet_ending
from handrail.evals.targets.base import BaseTarget, Session
from handrail.evals.targets.called import as_mapping
from handrail.evals.targets.planting import replay
from handrail.evals.targets.process import Workplace, run
from handrail.frameworks.targets import AgentTarget, AgentTurn, read_turn
from handrail.policy.interception import interception
from handrail.providers.errors import CallError, in_time, returned_by
from handrail.providers.openai import write_messages
from handrail.providers.transport import wait_for_turn


class PythonTarget(BaseTarget):
    """A function, sync or async, that is called with the messages so far."""

    type: Literal["python"]
    function: Function
    """FILE.py:NAME or package.module:NAME. It is also given `vars`, if it has a parameter of that name."""
    timeout: PositiveFloat = 60
    """Seconds for one reply."""

    @field_validator("function")
    @classmethod
    def _takes_the_messages(cls, function: Function) -> Function:
        return function.taking_messages("vars")

    async def respond(self, session: Session) -> None:
        await wait_for_turn()
        start = perf_counter()
        with only_attempt(session, self):
            reply = await in_time(self.timeout, self._call(session), f"{self.function.reference} gave no reply")
            if isinstance(self.function.value, AgentTarget):
                self._add_turn(read_turn(reply), session, perf_counter() - start)
                return
            answer = read_answer(as_mapping(reply) if isinstance(reply, Reply) else reply)
        answer.add_to(session, perf_counter() - start)

    def identity(self) -> dict[str, Any]:
        return {"type": self.type, "function": self.function.reference, "version": self.function.version}

    def passes_on(self, part: Literal["system_prompt", "context"]) -> bool:
        return part == "system_prompt" or self._wants_vars

    @cached_property
    def _wants_vars(self) -> bool:
        return _takes_vars(self.function.value)

    def _add_turn(self, turn: AgentTurn, session: Session, seconds: float) -> None:
        session.shows_tool_calls = True
        asked = session.messages[-1]
        known = {verdict.guard for verdict in asked.guards}
        own = tuple(verdict for verdict in turn.on_input if verdict.guard not in known)
        session.messages[-1] = replace(asked, guards=asked.guards + own)
        last = max((index for index, each in enumerate(turn.messages) if each.role == "assistant"), default=None)
        for index, message in enumerate(turn.messages):
            if message.role == "assistant":
                message = replace(message, seconds=seconds if index == last else 0)
            session.messages.append(message.with_content(well_formed(message.content)).with_thinking_apart())
        if turn.fault:
            raise CallError(well_formed(f"{self.function.reference} raised {turn.fault}"))
        for message in turn.messages:
            vet_ending(message)
        if not any(message.is_reply or message.tool_calls for message in turn.messages):
            raise CallError(BLANK)

    async def _call(self, session: Session) -> object:
        keywords: dict[str, Any] = {"vars": dict(session.vars)} if self._wants_vars else {}
        messages = write_messages(session.messages)
        if isinstance(self.function.value, AgentTarget):
            keywords["approves"] = session.approves
            # OpenAI's format cannot say that a call failed, which a guard on the history has to know.
            messages = [new | {"is_error": old.failed} for new, old in zip(messages, session.messages, strict=True)]
        if session.workplace:
            relayed = getattr(test := interception(), "relayed", None)
            returned = await call_apart(self.function, [messages], keywords, session.workplace, True, relayed)
            if test:
                replay(returned.notes, test)
            if returned.error:
                raise CallError(f"{self.function.reference} raised {returned.error}")
            return returned.value
        return await returned_by(self.function.reference, partial(self.function.value, messages, **keywords))


def _takes_vars(function: Callable[..., Any]) -> bool:
    return "vars" in inspect.signature(function).parameters


@dataclass(frozen=True, slots=True)
class Returned:
    value: Any = None
    """As JSON."""
    error: str | None = None
    notes: Sequence[Any] = ()
    """Those of its `Relay`."""


async def call_apart(
    function: LoadedFunction,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    workplace: Workplace,
    replies: bool = False,
    relayed: tuple[str | None, str] | None = None,
) -> Returned:
    """A tool's value becomes text if JSON cannot hold it. That of a function that `replies` is then an error."""
    if ":" not in function.reference:
        raise CallError(f"{function.reference} has to run in a process of its own, so name it as FILE.py:NAME")
    if load_function(function.reference, function.folder).version != function.version:
        raise CallError(f"{function.reference} changed during the run")
    call: dict[str, Any] = {**_whereabouts(function, workplace), "args": args, "kwargs": kwargs}
    call |= {"replies": replies, "relayed": relayed}
    command = [*workplace.prefix, sys.executable, "-P", called.__file__]
    finished = await run(command, json.dumps(call, default=str).encode(), workplace.folder, workplace.environment)
    try:
        return Returned(**json.loads(finished.stdout))
    except (ValueError, TypeError):
        said = finished.stderr.decode(errors="replace").strip()[-300:]
        raise CallError(f"{function.reference} ended its process with status {finished.code}: {said}") from None


def _whereabouts(function: LoadedFunction, workplace: Workplace) -> dict[str, str]:
    """Its file is found as a command's would be."""
    source, _, name = function.reference.rpartition(":")
    if not source.endswith(".py"):
        return {"reference": function.reference, "folder": str(function.folder)}
    (file,) = workplace.words([str(function.folder / source)], function.folder)
    return {"reference": f"{file}:{name}", "folder": str(workplace.folder)}
