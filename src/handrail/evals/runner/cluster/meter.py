"""A worker's meter. A worker cannot call the driver, so the driver keeps asking what it wants."""

import asyncio
from concurrent.futures import Future
from itertools import count
from queue import SimpleQueue
from typing import Any

from handrail.core.concurrency import in_thread
from handrail.core.usage import Role
from handrail.providers.meter import Call

MeterRequest = tuple[int | None, str, tuple[Any, ...]]
"""The number under which to reply, if at all, with a method of the driver's meter and its arguments."""


class RemoteMeter:
    def __init__(self) -> None:
        self._queue, self._numbers = SimpleQueue[MeterRequest | None](), count()
        self._waiting: dict[int, Future[str | None]] = {}

    async def admit(self, role: Role) -> str | None:
        return await self._ask("admit", role)

    def record(self, call: Call) -> None:
        self._queue.put((None, "record", (call,)))

    async def recall(self, question: bytes) -> str | None:
        try:
            return await self._ask("recall", question)
        except asyncio.CancelledError:  # Others would wait for its answer.
            self.remember(question, None)
            raise

    def remember(self, question: bytes, answer: str | None) -> None:
        self._queue.put((None, "remember", (question, answer)))

    def close(self) -> None:
        """Ends one trial's requests."""
        self._queue.put(None)

    async def next_request(self) -> MeterRequest | None:
        return await in_thread(self._queue.get)

    def reply(self, number: int, value: str | None) -> None:
        self._waiting.pop(number).set_result(value)

    async def _ask(self, method: str, argument: object) -> str | None:
        reply = self._waiting[number := next(self._numbers)] = Future[str | None]()
        reply.set_running_or_notify_cancel()
        self._queue.put((number, method, (argument,)))
        return await asyncio.wrap_future(reply)
