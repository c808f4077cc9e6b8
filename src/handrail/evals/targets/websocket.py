"""A WebSocket that lasts for a trial, under the same pace, timeout, retries and limits as a request."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from time import perf_counter
from typing import TypeVar

from aiohttp import (
    ClientSession,
    ClientWebSocketResponse,
    ClientWSTimeout,
    TraceConfig,
    TraceRequestEndParams,
    TraceRequestRedirectParams,
    WSCloseCode,
    WSMessage,
    WSMsgType,
    WSServerHandshakeError,
)

from handrail.evals.targets.base import Session
from handrail.providers.errors import CallError, TransportError
from handrail.providers.events import Event
from handrail.providers.transport import (
    LARGEST_REPLY,
    TOO_LARGE,
    Pool,
    Request,
    Response,
    attempt,
    refuse,
    shared_pool,
    with_retries,
)

T = TypeVar("T")

_PATIENCE = 1.0
"""Seconds for the answer to a ping or a close, which a server may never give."""

_PASSING_CODES = frozenset({1001, 1006, 1011, 1012, 1013, 1014})
_FORGOTTEN = (
    "the conversation cannot go on: its WebSocket was closed, and a new one would not know what was said."
    " If the endpoint takes them, send {{ history }} or {{ conversation_id }}"
)


class WebSocket:
    """It is read all the time, since a server drops a client that does not answer its pings between turns."""

    _socket: ClientWebSocketResponse

    def __init__(self) -> None:
        self.is_new = True
        """Nothing has been sent on it."""
        self._ended_by: Exception | None = None
        self._stack = AsyncExitStack()
        self._arrived: asyncio.Queue[Event | None] = asyncio.Queue()  # None is the end.
        self._pongs: dict[bytes, asyncio.Event] = {}
        self._size = 0

    @property
    def is_spent(self) -> bool:
        """It has ended, and all that came on it has been taken."""
        return self._ended_by is not None and self._arrived.qsize() <= 1

    async def open(self, request: Request, cookies: dict[str, str]) -> None:
        async def vet(_: object, __: object, answered: TraceRequestEndParams | TraceRequestRedirectParams) -> None:
            raw = answered.response
            if raw.status != 101:
                async with raw:
                    await refuse(Response(raw, perf_counter()))
            cookies.update((name, cookie.coded_value) for name, cookie in raw.cookies.items())

        if (pool := shared_pool.get()) is None:
            self._stack.push_async_callback((pool := Pool()).close)
        # `ws_connect` follows redirects and drops the body of a refusal. Only the hooks of a session can step in.
        hooks, shared = TraceConfig(), pool.client
        hooks.on_request_redirect.append(vet)
        hooks.on_request_end.append(vet)
        client = ClientSession(
            connector=shared.connector,
            connector_owner=False,
            cookie_jar=shared.cookie_jar,
            timeout=shared.timeout,
            trace_configs=[hooks],
        )
        self._stack.push_async_callback(client.close)
        try:
            self._socket = await client.ws_connect(
                request.url,
                headers=request.headers,
                proxy=pool.proxies.for_url(request.url),
                timeout=ClientWSTimeout(ws_close=_PATIENCE),
                autoping=False,
                max_msg_size=LARGEST_REPLY,
            )
        except WSServerHandshakeError as error:
            raise CallError(f"the answer does not open a WebSocket: {error.message}") from None
        self._stack.push_async_callback(self._hang_up, asyncio.create_task(self._read()))

    async def send(self, text: str) -> None:
        if self._ended_by:
            raise self._ended_by if self.is_new else TransportError("the WebSocket was closed between two turns")
        self.is_new, self._size = False, 0
        await self._socket.send_str(text)

    async def events(self) -> AsyncIterator[Event]:
        """Each message as it comes. That no more will come is an error."""
        while event := await self._arrived.get():
            yield event
        raise self._ended_by or AssertionError

    async def pending(self) -> list[Event]:
        """The messages that the server has sent so far, all of which come before its answer to a ping."""
        if not self._ended_by:
            ponged = self._pongs[token := str(len(self._pongs)).encode()] = asyncio.Event()
            with suppress(TimeoutError, ConnectionError):
                async with asyncio.timeout(_PATIENCE):
                    await self._socket.ping(token)
                    await ponged.wait()
        events = [event for _ in range(self._arrived.qsize()) if (event := self._arrived.get_nowait())]
        if self._ended_by:
            if self._size > LARGEST_REPLY:
                raise self._ended_by
            self._arrived.put_nowait(None)
        return events

    async def aclose(self) -> None:
        self._ended_by, self._arrived = CallError("the WebSocket was closed"), asyncio.Queue()
        await self._stack.aclose()

    async def _read(self) -> None:
        try:
            while True:
                await self._take(await self._socket.receive())
        except Exception as error:
            self._ended_by = error
            self._arrived.put_nowait(None)
            for ponged in self._pongs.values():
                ponged.set()

    async def _take(self, message: WSMessage) -> None:
        kind, data = message.type, message.data
        if kind is WSMsgType.PING:
            await self._socket.pong(data)
        elif kind is WSMsgType.PONG:
            if ponged := self._pongs.get(bytes(data)):
                ponged.set()
        elif kind in (WSMsgType.TEXT, WSMsgType.BINARY):
            event = Event(data.encode() if isinstance(data, str) else bytes(data))
            self._size += len(event.data) + 1  # A flood of empty messages takes memory too.
            if self._size > LARGEST_REPLY:
                raise CallError(TOO_LARGE)
            self._arrived.put_nowait(event)
        elif getattr(data, "code", None) == WSCloseCode.MESSAGE_TOO_BIG:
            self._size = LARGEST_REPLY + 1
            raise CallError(TOO_LARGE)
        elif kind is WSMsgType.ERROR:
            raise CallError(f"the WebSocket failed: {data}")
        else:
            code = data if kind is WSMsgType.CLOSE else WSCloseCode.ABNORMAL_CLOSURE.value
            why = f"{code}: {message.extra}" if message.extra else code
            failure = TransportError if code in _PASSING_CODES else CallError
            raise failure(f"the WebSocket closed before the reply's end (code {why})")

    async def _hang_up(self, reader: asyncio.Task[None]) -> None:
        reader.cancel()
        await asyncio.wait([reader])
        with suppress(TimeoutError):  # Each message that still comes would start the wait for the close anew.
            async with asyncio.timeout(_PATIENCE):
                await self._socket.close()


async def on_socket(session: Session, request: Request, talk: Callable[[WebSocket], Awaitable[T]], resumes: bool) -> T:
    """What `talk` makes of one turn on the trial's WebSocket, or raises `CallError`.

    A conversation goes on over a new socket only if it `resumes`. An agent that has forgotten it passes too easily.
    """
    may_open = resumes or session.connection is None

    async def exchange() -> T:
        return await talk(await _socket_of(session, request, may_open))

    async def try_once() -> T:
        try:
            return await attempt(request, exchange, session.attempts)
        except CallError:
            await session.close()  # The rest of this reply must not be taken for the next.
            raise

    return await with_retries(try_once, request.retries if may_open else 0)


async def _socket_of(session: Session, request: Request, may_open: bool) -> WebSocket:
    if isinstance(socket := session.connection, WebSocket) and not socket.is_spent:
        return socket
    if not may_open:
        raise CallError(_FORGOTTEN)
    await session.close()
    session.connection = socket = WebSocket()
    await socket.open(request, session.cookies)
    return socket
