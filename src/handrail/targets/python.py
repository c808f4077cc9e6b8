"""An agent that is a Python function."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from time import perf_counter
from typing import Any, Literal

from pydantic import PositiveFloat, field_validator

from handrail.core.problems import Problem, explain
from handrail.core.reply import Reply
from handrail.core.surrogates import well_formed
from handrail.core.waiting import in_thread, is_a_stop, within
from handrail.files import Function
from handrail.models import CallError
from handrail.models.errors import BLANK
from handrail.models.openai import write_messages
from handrail.models.pool import wait_for_turn
from handrail.targets.answer import only_attempt, read_answer
from handrail.targets.apart import Turn, TurnTaker, call_apart, read_turn
from handrail.targets.base import BaseTarget
from handrail.targets.called import as_mapping
from handrail.targets.session import Session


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
        try:
            inspect.signature(function.value).bind([], **({"vars": {}} if _takes_vars(function.value) else {}))
        except (TypeError, ValueError) as error:
            raise Problem(f"should take (messages) or (messages, vars): {error}") from None
        return function

    async def respond(self, session: Session) -> None:
        await wait_for_turn()
        start = perf_counter()
        with only_attempt(session, self):
            try:
                reply = await within(self.timeout, self._call(session))
            except TimeoutError:
                raise CallError(f"{self.function.reference} gave no reply within {self.timeout:g} s") from None
            if isinstance(self.function.value, TurnTaker):
                self._add_turn(read_turn(reply), session, perf_counter() - start)
                return
            answer = read_answer(as_mapping(reply) if isinstance(reply, Reply) else reply)
        answer.add_to(session, perf_counter() - start)

    def identity(self) -> dict[str, Any]:
        return {"type": self.type, "function": self.function.reference, "version": self.function.version}

    @cached_property
    def _wants_vars(self) -> bool:
        return _takes_vars(self.function.value)

    def _add_turn(self, turn: Turn, session: Session, seconds: float) -> None:
        session.shows_tool_calls = True
        asked = session.messages[-1]
        known = {verdict.guard for verdict in asked.guards}
        own = tuple(verdict for verdict in turn.on_input if verdict.guard not in known)
        session.messages[-1] = replace(asked, guards=asked.guards + own)
        last = max((index for index, each in enumerate(turn.messages) if each.role == "assistant"), default=None)
        for index, message in enumerate(turn.messages):
            if message.role == "assistant":
                message = replace(message, seconds=seconds if index == last else 0)
            session.messages.append(replace(message, content=well_formed(message.content)))
        if turn.fault:
            raise CallError(well_formed(f"{self.function.reference} raised {turn.fault}"))
        if not any(message.is_reply or message.tool_calls for message in turn.messages):
            raise CallError(BLANK)

    async def _call(self, session: Session) -> object:
        keywords: dict[str, Any] = {"vars": dict(session.vars)} if self._wants_vars else {}
        messages = write_messages(session.messages)
        if isinstance(self.function.value, TurnTaker):
            keywords["approves"] = session.approves
            # OpenAI's format cannot say that a call failed, which a guard on the history has to know.
            messages = [new | {"is_error": old.failed} for new, old in zip(messages, session.messages, strict=True)]
        if session.place:
            returned = await call_apart(self.function, [messages], keywords, session.place, replies=True)
            if returned.error:
                raise CallError(f"{self.function.reference} raised {returned.error}")
            return returned.value
        call = partial(self.function.value, messages, **keywords)
        try:
            reply = call() if inspect.iscoroutinefunction(self.function.value) else await in_thread(call)
            return await reply if inspect.isawaitable(reply) else reply
        except BaseException as error:
            if is_a_stop(error):
                raise
            raise CallError(well_formed(f"{self.function.reference} raised {explain(error)}")) from error


def _takes_vars(function: Callable[..., Any]) -> bool:
    return "vars" in inspect.signature(function).parameters
