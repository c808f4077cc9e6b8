"""Crossing between sync and async code, so that everything else is written once.

asyncio is imported only when something waits: code checks need no loop, and it slows the start of a hook.
"""

import contextvars
import sys
import threading
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from asyncio import Timeout
    from concurrent.futures import Future

T = TypeVar("T")

inherited: list[contextvars.ContextVar[Any]] = []
"""The only variables that a coroutine keeps when `finish` gives it a thread."""


def finish(coroutine: Coroutine[Any, Any, T], waits: bool) -> T:
    """Runs a coroutine from sync code. One that never `waits` runs right here, with no event loop and no thread."""
    if waits:
        import asyncio

        # The caller's thread may be running a loop already. That loop's connections must not leak into the new one.
        context = contextvars.Context()
        for variable in inherited:
            context.run(variable.set, variable.get())
        return _start(lambda: asyncio.run(coroutine), context).result()
    try:
        signal = coroutine.send(None)
        while signal is None:
            signal = coroutine.send(True)
    except StopIteration as stop:
        result: T = stop.value
        return result
    coroutine.close()
    raise RuntimeError("a coroutine waited without an event loop")


async def in_thread(work: Callable[[], T]) -> T:
    """Runs blocking code in a thread of its own. Unlike a pool's thread, it can hang without holding up the exit."""
    import asyncio

    return await asyncio.wrap_future(_start(work, contextvars.copy_context()))


async def reaching(is_remote: bool, work: Callable[[], T]) -> T:
    """Does work on a store. One across a network is waited for in a thread, so that it holds up no event loop.

    It needs no loop, and a cancellation waits for the work, so that what comes next finds it done.
    """
    if not is_remote:
        return work()
    import asyncio

    future = _start(work, contextvars.copy_context())
    try:
        if await _is_on_a_loop():
            await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        with suppress(Exception):
            await asyncio.wrap_future(future)
        raise
    return future.result()


@types.coroutine
def _is_on_a_loop() -> Generator[None, object, bool]:
    """A task sends None, and `finish` does not. A running loop cannot tell, since it may call sync code."""
    return (yield) is None


async def together(works: Iterable[Awaitable[T]]) -> list[T]:
    import asyncio

    return await asyncio.gather(*works)


async def within(seconds: float, work: Awaitable[T]) -> T:
    """Awaits the work, or raises `TimeoutError`."""
    import asyncio

    async with asyncio.timeout(seconds) as timeout:
        token = _deadlines.set((*_deadlines.get(), _Deadline(timeout)))
        try:
            return await work
        finally:
            _deadlines.reset(token)


async def off_the_clock(wait: Awaitable[object]) -> None:
    """Awaits something that does not count against any `within` around it."""
    import asyncio

    clock, deadlines = asyncio.get_running_loop().time, _deadlines.get()
    for deadline in deadlines:
        deadline.pause(clock())
    try:
        await wait
    finally:
        for deadline in deadlines:
            deadline.resume(clock())


class _Deadline:
    """It stands still for as long as anything inside it waits off the clock."""

    def __init__(self, timeout: "Timeout") -> None:
        self._timeout, self._waits, self._left = timeout, 0, 0.0

    def pause(self, now: float) -> None:
        self._waits += 1
        if (when := self._timeout.when()) is not None:
            self._left = when - now
            self._move_to(None)

    def resume(self, now: float) -> None:
        self._waits -= 1
        if not self._waits:
            self._move_to(now + self._left)

    def _move_to(self, when: float | None) -> None:
        with suppress(RuntimeError):  # It has expired, or its work has ended.
            self._timeout.reschedule(when)


_deadlines = contextvars.ContextVar[tuple[_Deadline, ...]]("deadlines", default=())


def is_a_stop(error: BaseException) -> bool:
    """Whether the work was stopped from outside. Anything else that a user's code raises is that code's own fault.

    That goes for an exit, which would end the run with its code, and for a cancellation that nobody asked for.
    """
    if (asyncio := sys.modules.get("asyncio")) and isinstance(error, asyncio.CancelledError):
        try:
            task = asyncio.current_task()
        except RuntimeError:  # No loop runs in this thread.
            return False
        return bool(task and task.cancelling())
    return isinstance(error, KeyboardInterrupt | GeneratorExit)


def _start(work: Callable[[], T], context: contextvars.Context) -> "Future[T]":
    from concurrent.futures import Future

    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(context.run(work))
        except StopIteration as stop:  # An asyncio future cannot hold one, and would never finish.
            future.set_exception(RuntimeError(repr(stop)))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
