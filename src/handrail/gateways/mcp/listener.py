"""Serving clients by streamable HTTP, on loopback."""

import asyncio
import re
import secrets
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from aiohttp import web

from handrail.core.caller import Caller, id_of
from handrail.core.errors import InputError
from handrail.gateways.callers import CALLER_HEADER, caller_in_header
from handrail.gateways.http import on_port, read_body, stop_signal
from handrail.gateways.mcp.remote import SESSION
from handrail.gateways.mcp.server import ServerError
from handrail.gateways.mcp.session import Proxy, Session
from handrail.gateways.mcp.wire import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    LARGEST_MESSAGE,
    METHOD_NOT_FOUND,
    BadMessage,
    Message,
    TooLarge,
    encode,
    error_response,
    is_request,
    object_at,
    parse,
    stated_version,
)

_HOST, _PATH = "127.0.0.1", "/mcp"
_LOOPBACK = r"(?:127\.0\.0\.1|localhost|\[::1\])(?::\d+)?"
_SESSIONLESS = "\n"
"""With a caller's id after it, it names a session that no header can."""
_MOST_SESSIONS, _MOST_UNHEARD = 64, 100
_QUIET_SECONDS = 10
_HASHES = 2**20
_SESSIONLESS_STATUS = {METHOD_NOT_FOUND: 404, -32020: 400, -32021: 400, -32022: 400}

Stream = asyncio.Queue[Message | None]
"""The messages for one HTTP response. None ends it."""


class _Streams:
    """A session's open responses, any of which can carry a message that belongs to no request."""

    def __init__(self) -> None:
        self._open: deque[Stream] = deque()
        self._unheard: deque[Message] = deque(maxlen=_MOST_UNHEARD)

    async def tell(self, message: Message) -> None:
        if self._open:
            self._open[-1].put_nowait(message)
        else:
            self._unheard.append(message)

    @contextmanager
    def new(self, *, standing: bool) -> Iterator[Stream]:
        stream = Stream()
        (self._open.append if standing else self._open.appendleft)(stream)
        while self._unheard:
            stream.put_nowait(self._unheard.popleft())
        try:
            yield stream
        finally:
            self._open.remove(stream)
            while not stream.empty():
                if (message := stream.get_nowait()) and is_request(message):  # The server waits for its answer.
                    self._unheard.append(message)

    def end(self) -> None:
        for stream in self._open:
            stream.put_nowait(None)


class _Listener:
    """Each session has a server of its own. Requests of 2026-07-28 have none, and share one for each caller."""

    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy
        self._sessions: dict[str, tuple[Session, _Streams]] = {}  # The least recently used is first.
        self._closing: set[asyncio.Task[None]] = set()
        self._opening = asyncio.Lock()
        self._ended: set[int] = set()
        """For sessionless clients, who go on when their session ends. Hashes that collide only err towards denying."""

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        origin = request.headers.get("Origin", "http://localhost")
        if not re.fullmatch(_LOOPBACK, request.host) or not re.fullmatch(f"https?://{_LOOPBACK}", origin):
            return _refusal(403, "Host and Origin must be on loopback")
        if request.path != _PATH:
            return _refusal(404, f"only {_PATH} is served")
        name = request.headers.get(SESSION)
        if name and name not in self._sessions:
            return _refusal(404, "there is no such session")
        try:
            caller = self._proxy.caller or caller_in_header(request.headers.getall(CALLER_HEADER, ()))
        except InputError as error:
            return _refusal(400, str(error).removesuffix("."))
        if name and id_of(caller) != id_of(self._sessions[name][0].asker.caller):
            return _refusal(403, f"the session was opened with another {CALLER_HEADER}")
        if request.method == "POST":
            return await self._post(request, name, caller)
        if not name or request.method not in ("GET", "DELETE"):
            return _refusal(405, "only POST is served, and in a session GET and DELETE")
        if request.method == "DELETE":
            self._end(name)
            return web.Response()
        with self._sessions[name][1].new(standing=True) as stream:
            return await _send_events(request, stream, None, {})

    async def close(self) -> None:
        for name in list(self._sessions):
            self._end(name)
        await asyncio.gather(*self._closing)

    async def _post(self, request: web.BaseRequest, name: str | None, caller: Caller | None) -> web.StreamResponse:
        if request.content_type != "application/json":  # A page can send other types without asking first.
            return _refusal(415, "the body should be application/json")
        try:
            if (body := await read_body(request.content, LARGEST_MESSAGE)) is None:
                return _json(TooLarge().response, 413)
            message = parse(body)
        except BadMessage as error:
            return _json(error.response, 400)
        if not name:
            if not is_request(message):
                return web.Response(status=202)
            if message["method"] != "initialize" and not stated_version(message):
                return _refusal(400, f"the header {SESSION} is missing")
            name = secrets.token_hex(16) if message["method"] == "initialize" else _SESSIONLESS + id_of(caller)
            try:
                await asyncio.shield(self._open(name, caller))
            except ServerError as error:
                return _json(error_response(INTERNAL_ERROR, f"Handrail: {error}", message["id"]), 502)
        if name not in self._sessions:
            return _refusal(404, "the session has ended")
        session, streams = self._sessions[name] = self._sessions.pop(name)
        session.asker = replace(session.asker, caller=caller)  # All but its id may change.
        if not is_request(message):
            await session.pass_on(message)
            return web.Response(status=202)
        with streams.new(standing=False) as stream:
            work = session.begin(message, stream.put)
            work.add_done_callback(lambda _: stream.put_nowait(None))
            try:
                return await _respond(request, stream, "" if name.startswith(_SESSIONLESS) else name)
            finally:
                work.cancel()

    async def _open(self, name: str, caller: Caller | None) -> None:
        async with self._opening:
            if name in self._sessions:
                return
            if len(self._sessions) >= _MOST_SESSIONS:  # Clients may leave without a word.
                self._end(next(iter(self._sessions)))
            streams = _Streams()
            session = await Session.open(self._proxy, streams.tell, caller)
            if name.startswith(_SESSIONLESS) and hash(name) % _HASHES in self._ended:
                session.history.miss("this caller's earlier calls were forgotten when their server ended")
            entry = self._sessions[name] = session, streams
            session.gone.add_done_callback(lambda _: self._end(name) if self._sessions.get(name) is entry else None)

    def _end(self, name: str) -> None:
        session, streams = self._sessions.pop(name)
        if name.startswith(_SESSIONLESS):
            self._ended.add(hash(name) % _HASHES)
        closing = asyncio.create_task(session.close())
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)
        closing.add_done_callback(lambda _: streams.end())


async def _respond(request: web.BaseRequest, stream: Stream, session: str) -> web.StreamResponse:
    """In JSON if the response comes soon and alone, and otherwise as events."""
    headers = {SESSION: session} if session else {}
    try:
        first = await asyncio.wait_for(stream.get(), _QUIET_SECONDS)
    except TimeoutError:
        return await _send_events(request, stream, None, headers)
    if first is None:
        return web.Response(content_type="text/event-stream", headers=headers)
    if "method" in first:
        return await _send_events(request, stream, first, headers)
    code = object_at(first, "error").get("code")
    return _json(first, 200 if session or not isinstance(code, int) else _SESSIONLESS_STATUS.get(code, 200), headers)


async def _send_events(
    request: web.BaseRequest, stream: Stream, first: Message | None, headers: dict[str, str]
) -> web.StreamResponse:
    response = web.StreamResponse(headers=headers | {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
    with suppress(ConnectionError):
        await response.prepare(request)
        message = first
        while True:
            # A comment keeps the connection open while a person makes up their mind.
            await response.write(b"event: message\ndata: %b\n\n" % encode(message) if message else b":\n\n")
            if message and "method" not in message:
                break
            try:
                if (message := await asyncio.wait_for(stream.get(), _QUIET_SECONDS)) is None:
                    break
            except TimeoutError:
                message = None
    return response


def _json(message: Message, status: int, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(body=encode(message), status=status, content_type="application/json", headers=headers)


def _refusal(status: int, why: str) -> web.Response:
    return _json(error_response(INVALID_REQUEST, f"Handrail: {why}."), status)


async def serve_http(proxy: Proxy, port: int, on_ready: Callable[[str], object]) -> None:
    """Serves until a signal comes."""
    stopped, listener = stop_signal(), _Listener(proxy)
    try:
        async with on_port(listener.answer, _HOST, port, grace=0.1) as url:
            on_ready(url + _PATH)
            await stopped
    finally:
        await listener.close()
