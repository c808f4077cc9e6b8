"""A suite's `setup` function, around one trial."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import asynccontextmanager
from copy import deepcopy
from typing import Any

from handrail.core.problems import explain
from handrail.core.waiting import in_thread, is_a_stop
from handrail.files.code import LoadedFunction

_SECONDS = 120


class SetupError(Exception):
    """Preparing a trial, or cleaning up after it, went wrong."""


@asynccontextmanager
async def prepared(setup: LoadedFunction | None, variables: Mapping[str, Any]) -> AsyncIterator[Mapping[str, Any]]:
    """Yields the case's vars with those that `setup` adds. The clean-up runs however the trial ends."""
    if setup is None:
        yield variables
        return
    steps = _steps(setup, deepcopy(dict(variables)))
    added = await _step("setup", anext(steps, None))
    try:
        if not isinstance(added, Mapping | None):
            raise SetupError(f"setup should yield a mapping of vars, not {type(added).__name__}")
        yield {**variables, **(added or {})}
    finally:
        await _step("the clean-up in setup", anext(steps, None))


async def _steps(setup: LoadedFunction, variables: dict[str, Any]) -> AsyncIterator[object]:
    """A function or generator, sync or async, as an async generator."""
    arguments = [variables] if inspect.signature(setup.value).parameters else []
    made = await in_thread(lambda: setup.value(*arguments))
    if inspect.isasyncgen(made):
        async for value in made:
            yield value
    elif inspect.isgenerator(made):
        yield await in_thread(lambda: next(made, None))
        await in_thread(lambda: next(made, None))
    else:
        yield await made if inspect.isawaitable(made) else made


async def _step(name: str, step: Awaitable[object]) -> object:
    try:
        async with asyncio.timeout(_SECONDS) as deadline:
            return await step
    except BaseException as error:
        if is_a_stop(error):
            raise
        cause = f"it took more than {_SECONDS} s" if deadline.expired() else explain(error)
        raise SetupError(f"{name} failed: {cause}") from None
