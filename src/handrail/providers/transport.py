"""Sending a request over shared connections, under a rate limit, with a timeout on each attempt and retries."""

import asyncio
import os
from asyncio import Lock, sleep
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from time import monotonic, perf_counter
from typing import TYPE_CHECKING, TypeVar

from handrail.core.concurrency import off_the_clock
from handrail.core.conversation import Attempt
from handrail.core.errors import explain
from handrail.providers.errors import CallError, TransportError
from handrail.providers.events import Event, EventParser

if TYPE_CHECKING:
    from aiohttp import ClientResponse, ClientSession

Pace = Callable[[], Awaitable[None]]
"""Returns when the next request may be sent."""


class RateLimiter:
    """Lets requests go at even gaps, first come first served. Idle time is not saved up, so there is no burst."""

    def __init__(self, per_minute: int) -> None:
        self._gap, self._queue, self._due = 60 / per_minute, Lock(), monotonic()

    async def wait(self) -> None:
        async with self._queue:
            if (early := self._due - monotonic()) > 0:
                await sleep(early)
            # From now, and not from when it was due: after a stall, those behind it would leave together.
            self._due = monotonic() + self._gap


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


T = TypeVar("T")

LARGEST_REPLY = 32 * 2**20
TOO_LARGE = f"the reply is larger than {LARGEST_REPLY // 2**20} MB"

_PASSING_STATUSES = frozenset({408, 429, 500, 502, 503, 504, 529})


@dataclass(slots=True)
class Request:
    method: str
    url: str
    headers: Mapping[str, str]
    body: bytes | None
    timeout: float
    retries: int
    credentials: Callable[[], list[str]]
    """Gives the values to keep out of an error's message."""


@dataclass(slots=True)
class Response:
    """An answer whose body is still to be read."""

    raw: "ClientResponse"
    _start: float
    _size: int = 0

    @property
    def seconds(self) -> float:
        """How long this attempt has taken so far."""
        return perf_counter() - self._start

    @property
    def content_type(self) -> str:
        return self.raw.headers.get("Content-Type", "").partition(";")[0].strip().lower()

    @property
    def is_framed(self) -> bool:
        """HTTP itself says where the body ends. Otherwise its end cannot be told from a lost connection."""
        headers = self.raw.headers
        return "Content-Length" in headers or "chunked" in headers.get("Transfer-Encoding", "").lower()

    async def read(self) -> bytes:
        chunks = []
        while chunk := self._counted(await self.raw.content.readany()):
            chunks.append(chunk)
        return b"".join(chunks)

    async def events(self, parser: EventParser) -> AsyncIterator[Event]:
        while chunk := self._counted(await self.raw.content.readany()):
            for event in parser.feed(chunk):
                yield event
        for event in parser.end():
            yield event

    def _counted(self, chunk: bytes) -> bytes:
        self._size += len(chunk)
        if self._size > LARGEST_REPLY:
            raise CallError(TOO_LARGE)
        return chunk


async def send(request: Request, read: Callable[[Response], Awaitable[T]], attempts: list[Attempt] | None = None) -> T:
    """What `read` makes of a 2xx answer, or raises `CallError`. `read` is part of the attempt, and of its timeout."""
    if (pool := shared_pool.get()) is None:
        async with connections():
            return await send(request, read, attempts)
    record = [] if attempts is None else attempts
    try:
        return await _attempt(pool, request, read, record)
    except TransportError as failure:
        if not request.retries:
            raise
        first = failure
    from handrail.providers.retries import retry

    return await retry(lambda: _attempt(pool, request, read, record), first, request.retries)


async def _attempt(pool: Pool, request: Request, read: Callable[[Response], Awaitable[T]], record: list[Attempt]) -> T:
    client = pool.client
    if pool.pace:  # Before the clock starts: this wait is no latency, and no part of the timeout.
        await wait_for_turn()
    status = None
    start = perf_counter()
    try:
        # A redirect could take the conversation and its credentials to a host that nobody configured.
        async with (
            asyncio.timeout(request.timeout),
            client.request(
                request.method, request.url, headers=request.headers, data=request.body, allow_redirects=False
            ) as raw,
        ):
            status, response = raw.status, Response(raw, start)
            if not 200 <= status < 300:
                raise await _refusal(response)
            result = await read(response)
    except Exception as cause:
        error = _diagnose(cause, request)
        error.status = status
        error.tidy(request.credentials())
        record.append(Attempt(perf_counter() - start, str(error)))
        raise error from None  # The cause may show the whole URL.
    record.append(Attempt(perf_counter() - start))
    return result


async def _refusal(response: Response) -> CallError:
    raw = response.raw
    said = (await response.read()).decode(errors="replace").strip()
    if 300 <= raw.status < 400:
        said = f"redirects are not followed. This one leads to {raw.headers.get('Location', 'no address')}"
    message = f"HTTP {raw.status} from {raw.url.host}:{raw.url.port}: {said or raw.reason}"
    if raw.status not in _PASSING_STATUSES:
        return CallError(message)
    failure = TransportError(message)
    failure.retry_after = raw.headers.get("Retry-After")
    return failure


def _diagnose(cause: Exception, request: Request) -> CallError:
    import aiohttp

    match cause:
        case CallError():
            return cause
        case TimeoutError():
            return TransportError(f"no complete reply within {request.timeout:g} s")
        case aiohttp.ClientSSLError():
            return CallError(str(cause))
        case aiohttp.ClientConnectorError(errno=number):
            reason = os.strerror(number) if number and number > 0 else cause.strerror
            return TransportError(f"cannot connect to {cause.host}:{cause.port}: {reason}")
        case aiohttp.ClientConnectionError() | aiohttp.ClientPayloadError() | OSError():
            return TransportError(f"the connection broke before the reply was complete ({type(cause).__name__})")
        case aiohttp.ClientResponseError():
            return CallError(f"the answer is not HTTP: {cause.message}")
        case _:
            return CallError(f"the call failed: {explain(cause)}")
