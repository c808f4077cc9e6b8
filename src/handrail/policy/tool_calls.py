"""A tool call on its way through a gateway, and `@guard.tool`, the gateway for Python functions."""

import inspect
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial, wraps
from typing import Any, Literal, Protocol, Self, TypeVar, cast

from handrail.core.check import leak_checks
from handrail.core.conversation import Message
from handrail.core.errors import explain
from handrail.core.history import History
from handrail.core.names import is_among
from handrail.core.parts import ToolCall
from handrail.core.passages import Context
from handrail.core.receipt import Cause
from handrail.policy.arguments import Unreadable, as_json, in_types_of, own_text, plain_data
from handrail.policy.conversation import current
from handrail.policy.decision import Blocked, Decision, denial
from handrail.policy.engine import Engine
from handrail.policy.interception import aintercepted, guarded_functions, intercepted, interception, offer
from handrail.policy.permissions.ruling import INVALID_CALL
from handrail.policy.rules import effect
from handrail.policy.surroundings import Surroundings


class CallLog(Protocol):
    """Where a gateway enters its calls: a `Conversation`, or a `SessionHistory`, which guards read by another way."""

    @property
    def history(self) -> History | None: ...
    @property
    def context(self) -> Context | None: ...
    def begin(self, call: ToolCall) -> tuple[ToolCall, History | None]: ...
    def end(self, call: ToolCall, result: str, failed: bool, original: str | None = None) -> None: ...
    def abandon(self, call: ToolCall) -> None: ...


class GuardedCall:
    """Inside `with`: `admit` the call, make it, and `deliver` its result. Either step may raise `Blocked`."""

    def __init__(
        self,
        engine: Engine,
        tool: str,
        arguments: Mapping[str, Any],
        conversation: CallLog | None,
        *,
        blocking: bool = False,
    ) -> None:
        self._engine, self._conversation, self._blocking = engine, conversation, blocking
        self._call, self._arguments = ToolCall(tool, plain_data(arguments)), arguments
        self._around = Surroundings(tool=tool)
        self._admitted: Decision | None = None
        self._ended = False

    @property
    def asked(self) -> ToolCall:
        return self._call

    def __enter__(self) -> Self:
        if self._conversation:
            self._call, history = self._conversation.begin(self._call)
            self._around |= {"messages": history, "context": self._conversation.context, "call_id": self._call.id}
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._record("failed" if isinstance(error, Exception) else "unknown", type(error).__name__)
        if error and not self._ended:
            self._end(_text_of(error), failed=True)

    def abandon(self) -> None:
        """In place of leaving `with`: no result will come, and nobody knows what became of the call."""
        self._record("unknown", "no result")
        if self._conversation and not self._ended:
            self._conversation.abandon(self._call)
        self._ended = True

    async def admit(self) -> dict[str, Any]:
        """The arguments that a guard has changed, if any."""
        # The caller's own objects, not our copy: if they change while a person is asked, the approval is void.
        test = interception()
        try:
            if test and test.suggested and self._conversation:
                await test.suggested.enforce_tool(self._call.name, self._arguments, self._around, blocking=True)
            decision = await self._engine.enforce_tool(
                self._call.name, self._arguments, self._around, blocking=self._blocking
            )
        except Blocked as blocked:
            if test:
                test.refused(self._call, blocked.decision.rule or "(policy)")
            raise
        self._admitted, given = decision, self._call.arguments
        if "redact" not in map(effect, decision.verdicts):
            return {}
        return {name: value for name, value in (decision.arguments or {}).items() if value != given[name]}

    async def deliver(self, result: Any, *, failed: bool = False) -> Any:
        """The result as the agent may see it. One that no guard changes is the same object."""
        self._record("failed" if failed else "succeeded")
        rules = self._engine.rules("tool_result", self._call.name)
        if not self._conversation and not rules:
            self._end("", failed)
            return result
        try:
            text = result if isinstance(result, str) else as_json(result, own_text if self._is_relied_on() else str)
        except Unreadable as kind:
            why = f"An object of type {kind} cannot be checked. The tool should return what it holds."
            self._engine.refuse(denial("tool_result", Cause.ERROR, "error", why, self._call.name))
            self._end("", failed)
            return result
        decision = await self.clear(text, failed=failed)
        if decision.text == text:
            return result
        if not isinstance(result, str):
            with suppress(ValueError):
                return json.loads(decision.text)
        return decision.text

    def _is_relied_on(self) -> bool:
        """Whether a guard could let something through, now or later, for not having read the result."""
        name, guards = self._call.name, self._engine.policy.guards.values()
        leaves = leak_checks(guard.check for guard in guards if guard.on_fail != "monitor")
        is_private = any(is_among(name, each.parameters["tools"]) for each in leaves if "tools" in each.parameters)
        return is_private or self._engine.would_enforce("tool_result", name)

    async def clear(self, result: str | Message, *, failed: bool = False) -> Decision:
        """`deliver` for a result that is a text or a message, with the whole decision on it."""
        self._record("failed" if failed else "succeeded")
        if self._conversation:  # Parallel calls may have gone on since this one began.
            self._around["messages"] = self._conversation.history
        original = result if isinstance(result, str) else result.content
        try:
            decision = await self._engine.enforce(result, "tool_result", self._around, blocking=self._blocking)
        except Blocked as blocked:
            self._end(blocked.message, failed, original)  # The call did happen, and counts as what it was.
            raise
        self._end(decision.text, failed, original)
        return decision

    async def clear_error(self, error: Exception) -> None:
        """Frameworks show the model a tool's exception, so one that fails a guard gives way to `Blocked`."""
        self._record("failed", type(error).__name__)
        text = _text_of(error)
        try:
            decision = await self.clear(text, failed=True)
        except Blocked as blocked:
            raise blocked from None
        if decision.text != text:
            raise Blocked(decision) from None

    def _record(self, outcome: Literal["succeeded", "failed", "unknown"], detail: str = "") -> None:
        """What came of a call that was let through. Only the first outcome is kept."""
        if (admitted := self._admitted) is not None:
            self._admitted = None
            self._engine.enforcer.end(admitted, outcome, detail)

    def _end(self, result: str, failed: bool, original: str | None = None) -> None:
        self._ended = True
        if original not in (None, result) and (test := interception()):
            test.rewritten(self._call, result)
        if self._conversation:
            self._conversation.end(self._call, result, failed, original)


def _text_of(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):  # as a `TaskGroup` raises
        return "\n".join([explain(error), *map(_text_of, error.exceptions)])
    return error.message if isinstance(error, Blocked) else explain(error)


F = TypeVar("F", bound=Callable[..., Any])


def guarded(engine: Engine, function: F) -> F:
    """The function as a guarded tool, with its own name and signature. It still runs in its caller's thread."""
    if not hasattr(function, "__name__"):
        raise TypeError(f"A tool is known by its name, and {function!r} has none. Wrap it in a function.")
    name, signature = function.__name__, inspect.signature(function)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{name} is a generator, whose result could not be checked. Make it return a list.")

    def bind(args: tuple[Any, ...], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            refused = denial("tool_call", Cause.INVALID_CALL, INVALID_CALL, f"Its arguments do not fit: {error}.", name)
            engine.refuse(refused)
            raise
        bound.apply_defaults()
        return bound

    @wraps(function)
    def sync_tool(*args: Any, **kwargs: Any) -> Any:
        bound = bind(args, kwargs)
        with GuardedCall(engine, name, _named(bound), current.get(), blocking=True) as call:
            _change(bound, engine.finish(call.admit()))
            try:
                result = intercepted(call.asked, partial(function, *bound.args, **bound.kwargs))
            except Exception as error:
                engine.finish(call.clear_error(error))
                raise
            return engine.finish(call.deliver(result))

    @wraps(function)
    async def async_tool(*args: Any, **kwargs: Any) -> Any:
        bound = bind(args, kwargs)
        with GuardedCall(engine, name, _named(bound), current.get()) as call:
            _change(bound, await call.admit())
            try:
                result = await aintercepted(call.asked, partial(function, *bound.args, **bound.kwargs))
            except Exception as error:
                await call.clear_error(error)
                raise
            return await call.deliver(result)

    tool = async_tool if inspect.iscoroutinefunction(function) else sync_tool
    guarded_functions.add(tool)
    offer(name, signature.parameters)
    return cast(F, tool)


def _extras(bound: inspect.BoundArguments) -> str | None:
    """The name of the function's `**kwargs`."""
    return next((each.name for each in bound.signature.parameters.values() if each.kind is each.VAR_KEYWORD), None)


def _named(bound: inspect.BoundArguments) -> dict[str, Any]:
    extras = _extras(bound)
    named = {name: value for name, value in bound.arguments.items() if name not in ("self", extras)}
    if isinstance(named.get("cls"), type):  # Any other is an argument, such as a ticket's class.
        del named["cls"]
    return {**bound.arguments[extras], **named} if extras else named


def _change(bound: inspect.BoundArguments, changes: Mapping[str, Any]) -> None:
    for name, value in changes.items():
        holder = bound.arguments if name in bound.arguments else bound.arguments[str(_extras(bound))]
        holder[name] = in_types_of(holder[name], value)
