"""Keeping to a number of requests a minute."""

from asyncio import Lock, sleep
from collections.abc import Awaitable, Callable
from time import monotonic

Pace = Callable[[], Awaitable[None]]
"""Returns when the next request may be sent."""


class Metronome:
    """Lets requests go at even gaps, first come first served. Idle time is not saved up, so there is no burst."""

    def __init__(self, per_minute: int) -> None:
        self._gap, self._queue, self._due = 60 / per_minute, Lock(), monotonic()

    async def wait(self) -> None:
        async with self._queue:
            if (early := self._due - monotonic()) > 0:
                await sleep(early)
            # From now, and not from when it was due: after a stall, those behind it would leave together.
            self._due = monotonic() + self._gap
