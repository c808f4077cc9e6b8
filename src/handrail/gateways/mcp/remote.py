"""A server that is reached by streamable HTTP. Headers are made from the body that was decided, never passed on."""

import asyncio
import json
import re
from base64 import b64encode
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiohttp
from multidict import CIMultiDict

from handrail.core.errors import InputError, Problem
from handrail.core.files.environment import expand_environment
from handrail.gateways.http import http_url, read_body
from handrail.gateways.mcp.server import Exchange, Server, ServerError, from_server, tools_in
from handrail.gateways.mcp.wire import (
    LARGEST_MESSAGE,
    Message,
    Tell,
    TooLarge,
    encode,
    object_at,
    params_of,
    stated_version,
)
from handrail.providers.events import Event, ServerSentEvents
from handrail.providers.transport import Pool

SESSION, VERSION = "Mcp-Session-Id", "MCP-Protocol-Version"

_PLAIN = re.compile(r"(?! |=\?base64\?)[ -~]*(?<! )")
_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def is_header(name: str, value: str) -> bool:
    return bool(_NAME.fullmatch(name)) and value.isprintable()


def routing_headers(message: Message, version: str, schemas: Mapping[str, Any]) -> dict[str, str]:
    """What 2026-07-28 asks for. `schemas` are those of the tools' arguments."""
    params = params_of(message)
    headers = {VERSION: version, "Mcp-Method": message["method"]}
    if names := [params[key] for key in ("name", "uri", "taskId") if isinstance(params.get(key), str)]:
        headers["Mcp-Name"] = names[0]
    if message["method"] == "tools/call":
        headers |= _mirrored(schemas.get(params["name"]), params.get("arguments"))
    return {name: _encoded(value) for name, value in headers.items() if _NAME.fullmatch(name)}


def _mirrored(schema: object, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, inner in object_at(schema, "properties").items():
            yield from _mirrored(inner, value.get(name))
    elif (name := object_at(schema).get("x-mcp-header", "")) and isinstance(value, str | int | float):
        yield f"Mcp-Param-{name}", value if isinstance(value, str) else json.dumps(value)


def _encoded(value: str) -> str:
    return value if _PLAIN.fullmatch(value) else f"=?base64?{b64encode(value.encode()).decode()}?="


_EVENTS = "text/event-stream"
_TIMEOUT = aiohttp.ClientTimeout(connect=10)  # How long a call may take is the client's to say.
_GOODBYE_SECONDS = 1


def read_endpoint(url: str, headers: Sequence[str]) -> tuple[str, dict[str, str]]:
    """The values of `--url` and `--header`, with `${NAME}` filled in, or raises `InputError`."""
    try:
        url, *headers = expand_environment([url, *headers], set())
    except Problem as problem:
        raise InputError(f"--url or --header {problem}.") from None
    http_url(url, "--url", "http://127.0.0.1:8000/mcp")
    split = [header.partition(":") for header in headers]
    if not all(colon and is_header(name, value) for name, colon, value in split):
        raise InputError("--header should be a name, a colon and a value, such as 'Authorization: Bearer ${KEY}'.")
    return url, {name: value.strip() for name, _, value in split}


class _Bookmark:
    """Where a stream of events can be taken up again, and how soon."""

    last_id = ""
    seconds = 1.0


class _Events(ServerSentEvents):
    def __init__(self, bookmark: _Bookmark) -> None:
        super().__init__()
        self._bookmark = bookmark

    def _events(self, lines: list[bytes]) -> list[Event]:
        for field, _, value in (line.partition(b":") for line in lines):
            if field == b"id":
                self._bookmark.last_id = value.strip().decode(errors="replace")
            elif field == b"retry" and value.strip().isdigit():
                self._bookmark.seconds = float(value) / 1000
        return super()._events(lines)


class RemoteServer(Server):
    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        super().__init__()
        self._url, self._pool = url, Pool()
        self._headers = CIMultiDict(headers)
        self._headers.update({"Accept": f"application/json, {_EVENTS}", "Content-Type": "application/json"})
        self._schemas: dict[str, Any] = {}
        self._handshake = asyncio.Lock()
        self._listening: asyncio.Task[None] | None = None

    async def close(self) -> None:
        if self._listening:
            self._listening.cancel()
        if SESSION in self._headers:
            with suppress(ServerError, TimeoutError):
                async with asyncio.timeout(_GOODBYE_SECONDS), self._call("DELETE"):
                    pass
        await self._pool.close()

    async def send(self, message: Message) -> None:
        if "method" in message:
            await self._after_handshake()
        async with self._post(message) as answer:
            if not answer.ok:
                raise ServerError(f"The server answered HTTP {answer.status}.")
        if message.get("method") == "notifications/initialized" and not self._listening:
            self._listening = asyncio.create_task(self._listen())

    async def _exchange(self, exchange: Exchange) -> Message:
        if exchange.request["method"] == "initialize":
            async with self._handshake:
                response = await self._response(exchange)
                if isinstance(version := object_at(response, "result").get("protocolVersion"), str):
                    self._headers[VERSION] = version
                return response
        await self._after_handshake()
        response = await self._response(exchange)
        if exchange.request["method"] == "tools/list" and "result" in response:
            self._schemas |= {each["name"]: each.get("inputSchema") for each in tools_in(object_at(response, "result"))}
        return response

    async def _after_handshake(self) -> None:
        """A client on stdio need not wait for the response that names the session."""
        async with self._handshake:
            pass

    async def _cancel(self, exchange: Exchange) -> None:
        if not stated_version(exchange.request):  # Otherwise the closed connection has said it.
            await super()._cancel(exchange)

    async def _response(self, exchange: Exchange) -> Message:
        bookmark = _Bookmark()
        async with self._post(exchange.request) as answer:
            if exchange.request["method"] == "initialize" and answer.ok and SESSION in answer.headers:
                self._headers[SESSION] = answer.headers[SESSION]
            if answer.content_type != _EVENTS:
                return await _whole_response(answer)
            response = await _relay(answer, bookmark, exchange.tell)
        while response is None:
            if not bookmark.last_id:
                raise ServerError("The server's stream ended before its response.")
            await asyncio.sleep(bookmark.seconds)
            response = await self._resume(bookmark, exchange.tell)
        return response

    async def _listen(self) -> None:
        """For messages that belong to no request. A server need not offer this stream."""
        bookmark = _Bookmark()
        with suppress(ServerError):
            while True:
                await self._resume(bookmark, self._tell)
                await asyncio.sleep(bookmark.seconds)

    async def _resume(self, bookmark: _Bookmark, tell: Tell) -> Message | None:
        async with self._call("GET", {"Last-Event-ID": bookmark.last_id} if bookmark.last_id else {}) as answer:
            if not answer.ok or answer.content_type != _EVENTS:
                raise ServerError(f"The server's stream ended, and could not be resumed (HTTP {answer.status}).")
            return await _relay(answer, bookmark, tell)

    @asynccontextmanager
    async def _post(self, message: Message) -> AsyncIterator[aiohttp.ClientResponse]:
        version = stated_version(message) if "method" in message else None
        headers = routing_headers(message, version, self._schemas) if version else {}
        async with self._call("POST", headers, encode(message)) as answer:
            yield answer

    @asynccontextmanager
    async def _call(
        self, method: str, extra: Mapping[str, str] | None = None, body: bytes | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = self._headers.copy()
        headers.update(extra or {})
        try:
            async with self._pool.request(method, self._url, headers=headers, data=body, timeout=_TIMEOUT) as answer:
                if method == "POST" and answer.status == 404 and SESSION in headers:
                    self._lose("The server has ended the session.")
                    raise ServerError(self.gone.result())
                yield answer
        except aiohttp.ClientError as error:  # Its text may quote the URL, with a key in it.
            raise ServerError(f"The connection to the server failed ({type(error).__name__}).") from None
        except InputError as error:
            raise ServerError(str(error)) from None
        except TooLarge as error:
            raise ServerError(f"The server's answer was dropped, because {error}.") from None


async def _whole_response(answer: aiohttp.ClientResponse) -> Message:
    if (body := await read_body(answer.content, LARGEST_MESSAGE)) is None:
        raise TooLarge
    message = from_server(body)
    if message and "jsonrpc" in message and "method" not in message:
        return message
    raise ServerError(f"The server answered HTTP {answer.status}, with no JSON-RPC response.")


async def _relay(answer: aiohttp.ClientResponse, bookmark: _Bookmark, tell: Tell) -> Message | None:
    """Passes on a stream's messages up to the response, if one comes before the stream ends or breaks."""
    parser, unfinished = _Events(bookmark), 0
    with suppress(aiohttp.ClientPayloadError):
        async for chunk in answer.content.iter_any():
            events = parser.feed(chunk)
            unfinished = 0 if events else unfinished + len(chunk)
            if unfinished > LARGEST_MESSAGE:
                raise TooLarge
            for data in (event.data for event in events if event.data):
                if (message := from_server(data)) is None:
                    continue
                if "method" not in message:
                    return message
                await tell(message)
    return None
