"""`@guard.tool`: the front door for Python functions."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, TypeVar, cast

from handrail.guard.calling import GuardedCall
from handrail.guard.decision import Blocked, denial
from handrail.guard.engine import Engine
from handrail.guard.history import current
from handrail.permissions.ruling import INVALID_CALL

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
            refused = denial("tool_call", INVALID_CALL, f"Its arguments do not fit: {error}.", name)
            raise Blocked(engine.enforcer.record(refused)) from error
        bound.apply_defaults()
        return bound

    @wraps(function)
    def sync_tool(*args: Any, **kwargs: Any) -> Any:
        bound = bind(args, kwargs)
        with GuardedCall(engine, name, _named(bound), current.get(), blocking=True) as call:
            _change(bound, engine.finish(call.admit()))
            try:
                result = function(*bound.args, **bound.kwargs)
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
                result = await function(*bound.args, **bound.kwargs)
            except Exception as error:
                await call.clear_error(error)
                raise
            return await call.deliver(result)

    return cast(F, async_tool if inspect.iscoroutinefunction(function) else sync_tool)


def _extras(bound: inspect.BoundArguments) -> str | None:
    """The name of the function's `**kwargs`."""
    return next((each.name for each in bound.signature.parameters.values() if each.kind is each.VAR_KEYWORD), None)


def _named(bound: inspect.BoundArguments) -> dict[str, Any]:
    extras = _extras(bound)
    named = {name: value for name, value in bound.arguments.items() if name not in ("self", "cls", extras)}
    return {**bound.arguments[extras], **named} if extras else named


def _change(bound: inspect.BoundArguments, changes: Mapping[str, Any]) -> None:
    for name, value in changes.items():
        (bound.arguments if name in bound.arguments else bound.arguments[str(_extras(bound))])[name] = value
