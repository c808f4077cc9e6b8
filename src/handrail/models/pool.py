"""Sharing connections between calls."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING

from handrail.core.waiting import off_the_clock
from handrail.models.pacing import Pace

if TYPE_CHECKING:
    from aiohttp import ClientSession


class Pool:
    """Opens its client on first use, so that a run with no HTTP in it never imports aiohttp."""

    def __init__(self, pace: Pace | None = None) -> None:
        self.pace = pace

    @cached_property
    def client(self) -> "ClientSession":
        import aiohttp

        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),  # A wait for a free connection would count as latency.
            cookie_jar=aiohttp.DummyCookieJar(),  # One trial's login must not reach another.
            timeout=aiohttp.ClientTimeout(total=None),  # Each attempt has its own.
        )

    async def close(self) -> None:
        if "client" in vars(self):
            await self.client.close()


shared_pool: ContextVar[Pool | None] = ContextVar("shared_pool", default=None)


async def wait_for_turn() -> None:
    """Under a rate limit, waits until a request may go. Call it before starting to measure latency."""
    if (pool := shared_pool.get()) and pool.pace:
        await off_the_clock(pool.pace())


@asynccontextmanager
async def connections(pace: Pace | None = None) -> AsyncIterator[None]:
    """Calls made inside, and by tasks started inside, reuse their connections and keep to one pace."""
    pool = Pool(pace)
    token = shared_pool.set(pool)
    try:
        yield
    finally:
        shared_pool.reset(token)
        await pool.close()
