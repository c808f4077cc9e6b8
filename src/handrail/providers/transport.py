"""Sending a request over shared connections, under a rate limit, with a timeout on each attempt and retries."""

import asyncio
from asyncio import Lock, sleep
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from time import monotonic, perf_counter
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from handrail.core.concurrency import off_the_clock
from handrail.core.conversation import Attempt
from handrail.core.errors import InputError, explain, reason_of
from handrail.providers.error_bodies import is_passing_status, is_spent, read_error, retry_delay
from handrail.providers.errors import CallError, TransportError
from handrail.providers.events import Event, EventParser
from handrail.providers.meter import Tab, current_tab

if TYPE_CHECKING:
    from aiohttp import ClientResponse, ClientSession
    from yarl import URL

    from handrail.providers.proxies import Proxies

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

    @cached_property
    def proxies(self) -> "Proxies":
        from handrail.providers.proxies import Proxies

        return Proxies()

    def request(self, method: str, url: "str | URL", **options: Any) -> AbstractAsyncContextManager["ClientResponse"]:
        """A redirect is not followed: it could take a conversation and its credentials to a host that nobody chose."""
        return self.client.request(method, url, proxy=self.proxies.for_url(url), allow_redirects=False, **options)

    async def close(self) -> None:
        if "client" in vars(self):
            await self.client.close()


shared_pool: ContextVar[Pool | None] = ContextVar("shared_pool", default=None)


async def wait_for_turn() -> None:
    """Waits until a request may go, and counts it. Call it before starting to measure latency.

    Raises `CallError` if the run's budget has no room for it.
    """
    if (pool := shared_pool.get()) and pool.pace:
        await off_the_clock(pool.pace())
    if tab := current_tab.get():
        await tab.begin()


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


def refusal(response: Response, body: bytes) -> CallError:
    """The error for an answer outside 2xx. It is worth another try where the providers' SDKs would make one."""
    raw, said, error = response.raw, body.decode(errors="replace").strip(), read_error(body)
    if 300 <= raw.status < 400:
        said = f"redirects are not followed. This one leads to {raw.headers.get('Location', 'no address')}"
    message = f"HTTP {raw.status} from {raw.url.host}:{raw.url.port}: {said or raw.reason}"
    passes = {"true": True, "false": False}.get(raw.headers.get("x-should-retry", ""), is_passing_status(raw.status))
    if not passes or is_spent(error):
        return CallError(message)
    failure = TransportError(message)
    failure.retry_after = raw.headers.get("Retry-After") or retry_delay(error)
    with suppress(KeyError, ValueError):
        if (milliseconds := float(raw.headers["retry-after-ms"])) >= 0:
            failure.retry_after = str(milliseconds / 1000)
    return failure


async def refuse(response: Response) -> NoReturn:
    raise refusal(response, await response.read())


async def send(
    request: Request,
    read: Callable[[Response], Awaitable[T]],
    attempts: list[Attempt] | None = None,
    read_refusal: Callable[[Response], Awaitable[T]] = refuse,
) -> T:
    """What `read` makes of a 2xx answer, or `read_refusal` of another. Both are part of the attempt and its timeout."""
    if (pool := shared_pool.get()) is None:
        async with connections():
            return await send(request, read, attempts, read_refusal)
    _ = pool.client, pool.proxies  # Their imports are no part of the first call's latency.

    async def exchange() -> T:
        start = perf_counter()
        async with pool.request(request.method, request.url, headers=request.headers, data=request.body) as raw:
            try:
                return await (read if 200 <= raw.status < 300 else read_refusal)(Response(raw, start))
            except CallError as error:
                error.status = raw.status
                raise

    return await with_retries(
        partial(attempt, request, exchange, [] if attempts is None else attempts), request.retries
    )


async def with_retries(try_once: Callable[[], Awaitable[T]], retries: int) -> T:
    try:
        return await try_once()
    except TransportError as failure:
        if not retries:
            raise
        first = failure
    from handrail.providers.retries import retry

    return await retry(try_once, first, retries)


async def attempt(request: Request, exchange: Callable[[], Awaitable[T]], record: list[Attempt]) -> T:
    """One try, in its turn and under the request's timeout. Any failure is a `CallError` with no credential in it."""
    await wait_for_turn()  # Before the clock starts: this wait is no latency, and no part of the timeout.
    start = perf_counter()
    try:
        async with asyncio.timeout(request.timeout):
            result = await exchange()
    except Exception as cause:
        error = _diagnose(cause, request)
        error.tidy(request.credentials())
        record.append(Attempt(perf_counter() - start, str(error)))
        if tab := current_tab.get():
            _note_failure(tab, cause, error)
        raise error from None  # The cause may show the whole URL.
    record.append(Attempt(perf_counter() - start))
    return result


def _note_failure(tab: Tab, cause: Exception, error: CallError) -> None:
    import aiohttp

    if isinstance(cause, aiohttp.ClientConnectorError | aiohttp.ClientHttpProxyError):
        tab.turn_away(arrived=False)
    elif error.status and error.status >= 300:
        tab.turn_away(arrived=True)
    else:
        tab.fail()


def _diagnose(cause: Exception, request: Request) -> CallError:
    import aiohttp

    match cause:
        case CallError():
            return cause
        case TimeoutError():
            return TransportError(f"no complete reply within {request.timeout:g} s")
        case aiohttp.ClientConnectorCertificateError():
            return CallError(f"{cause}. To trust a company's own authority, name its certificate in SSL_CERT_FILE")
        case aiohttp.ClientSSLError() | InputError():
            return CallError(str(cause))
        case aiohttp.ClientConnectorError():
            whom = "the proxy at " if isinstance(cause, aiohttp.ClientProxyConnectionError) else ""
            return TransportError(f"cannot connect to {whom}{cause.host}:{cause.port}: {reason_of(cause)}")
        case aiohttp.ClientHttpProxyError(status=status):
            failure = TransportError if is_passing_status(status) else CallError
            return failure(f"the proxy refused the connection with HTTP {status}: {cause.message}")
        case aiohttp.ClientConnectionError() | aiohttp.ClientPayloadError() | OSError():
            return TransportError(f"the connection broke before the reply was complete ({type(cause).__name__})")
        case aiohttp.ClientResponseError():
            return CallError(f"the answer is not HTTP: {cause.message}")
        case _:
            return CallError(f"the call failed: {explain(cause)}")
