"""An HTTP proxy that reaches only the hosts that a policy allows.

A connection carries one request, or one tunnel, so no request rides on the decision about another.
"""

import asyncio
import re
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from http import HTTPStatus

import ada_url
import h11

from handrail.core.hosts import parse_origin
from handrail.core.receipt import Action
from handrail.gateways.network.relay import CHUNK, Connection, Listeners, splice
from handrail.policy.decision import Blocked, Decision
from handrail.policy.engine import Engine
from handrail.policy.permissions.boundary import FETCH, rule_on_url

_CONNECT_SECONDS = _DRAIN_SECONDS = 30
_LONGEST_HEAD = 2**16
_HEAD_CHUNK = 2**12  # h11 measures a head only between reads.
_AUTHORITY = re.compile(r"[^/\\@?#]+:(?P<port>[0-9]+)")
_HOP_BY_HOP = (b"connection", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"upgrade")
_CLOSE = (b"Connection", b"close")


class Malformed(ValueError):
    """The message completes a sentence about the request."""


class Peer:
    """The HTTP events of one connection. Raises `h11.ProtocolError` for what breaks the protocol."""

    def __init__(self, connection: Connection, our_role: type[h11.CLIENT | h11.SERVER]) -> None:
        self._reader, self.writer = connection
        self.http = h11.Connection(our_role, _LONGEST_HEAD)

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            size = CHUNK if self.http.their_state is h11.SEND_BODY else _HEAD_CHUNK
            self.http.receive_data(await self._reader.read(size))
        return event

    async def send(self, event: h11.Event) -> None:
        self.writer.write(self.http.send(event) or b"")
        await self.writer.drain()

    async def copy_body(self, sink: "Peer") -> None:
        """Sends nothing past the body's end, where another request would start."""
        while isinstance(event := await self.receive(), h11.Data):
            await sink.send(event)
        await sink.send(h11.EndOfMessage())


async def _read_request(client: Peer) -> h11.Request:
    try:
        request = await client.receive()
    except h11.RemoteProtocolError:
        raise Malformed("is not valid HTTP/1") from None
    if not isinstance(request, h11.Request):
        raise EOFError
    if request.http_version not in (b"1.0", b"1.1"):
        raise Malformed("is not HTTP/1")
    # h11 goes by the second of these, and a server might go by the first.
    if {b"content-length", b"transfer-encoding"} <= {name for name, _ in request.headers}:
        raise Malformed("does not say plainly how long its body is")
    return request


def _url_of(request: h11.Request) -> str:
    target = request.target.decode("ascii")
    if request.method == b"CONNECT":
        if not (authority := _AUTHORITY.fullmatch(target)):
            raise Malformed("should name a host and a port")
        return f"{'http' if authority['port'] == '80' else 'https'}://{target}/"
    if not target.lower().startswith("http://"):
        raise Malformed("should name a whole http URL, or use CONNECT")
    return target


def _forwarded_headers(head: h11.Request | h11.Response | h11.InformationalResponse) -> list[tuple[bytes, bytes]]:
    return [(name, value) for name, value in head.headers.raw_items() if name.lower() not in (*_HOP_BY_HOP, b"host")]


async def _exchange(request: h11.Request, url: ada_url.URL, client: Peer, server: Peer) -> None:
    # The `Host` is the one that was decided, since one address may serve many.
    headers = [(b"Host", url.host.encode()), _CLOSE, *_forwarded_headers(request)]
    await server.send(h11.Request(method=request.method, target=url.pathname + url.search, headers=headers))

    async def send_body() -> None:
        try:
            await client.copy_body(server)
        except (h11.ProtocolError, OSError):
            server.writer.close()

    # A server may answer before the body is sent, and a client may wait for it to.
    sending = asyncio.create_task(send_body())
    try:
        while isinstance(head := await server.receive(), h11.InformationalResponse):
            if request.http_version == b"1.1":
                await client.send(head)
        if isinstance(head, h11.Response):
            headers = [_CLOSE, *_forwarded_headers(head)]
            await client.send(h11.Response(status_code=head.status_code, reason=head.reason, headers=headers))
            await server.copy_body(client)
    finally:
        sending.cancel()


async def _refuse(client: Connection, status: HTTPStatus, message: str) -> None:
    body = f"{message}\n".encode()
    headers = [_CLOSE, (b"Content-Type", b"text/plain; charset=utf-8"), (b"Content-Length", b"%d" % len(body))]
    response = h11.Response(status_code=status, reason=status.phrase, headers=headers)
    client[1].write(h11.Connection(h11.SERVER).send(response) + body)
    client[1].write_eof()
    # To close with a body unread would reset the connection, and the client would never see why.
    with suppress(TimeoutError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            while await client[0].read(CHUNK):
                pass


@dataclass(frozen=True, slots=True)
class HostDecision:
    url: str
    """Of a tunnel, only the origin."""
    action: Action
    """`allow` or `deny`. An `ask` ends as one of those."""
    rule: str


class HostProxy:
    """Each decision leaves a receipt, and goes to `on_decision`. The engine's approver answers an `ask`."""

    def __init__(self, engine: Engine, on_decision: Callable[[HostDecision], object]) -> None:
        self._engine, self._on_decision = engine.for_own_tool(rule_on_url, guards_calls=False), on_decision

    @asynccontextmanager
    async def serving(self, listener: socket.socket) -> AsyncIterator[None]:
        """Answers on a listening socket, and closes it at the end."""
        async with Listeners() as listeners:
            await listeners.serve(listener, self._answer)
            yield

    async def _answer(self, connection: Connection) -> None:
        client = Peer(connection, h11.SERVER)
        try:
            request = await _read_request(client)
            url = _url_of(request)
            decision = await self._admit(url, request.method.decode())
        except Malformed as error:
            return await _refuse(connection, HTTPStatus.BAD_REQUEST, f"The request {error}.")
        except Blocked as blocked:
            return await _refuse(connection, HTTPStatus.FORBIDDEN, blocked.message)
        origin = parse_origin(url)
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                server = await asyncio.open_connection(origin.host.strip("[]"), origin.port)
        except (OSError, UnicodeError) as error:
            self._engine.enforcer.end(decision, "failed", type(error).__name__)
            return await _refuse(connection, HTTPStatus.BAD_GATEWAY, f"{origin} could not be reached.")
        with closing(server[1]), suppress(h11.ProtocolError):  # The client sees a response that is cut short.
            self._engine.enforcer.end(decision, "succeeded", "connected")
            if request.method == b"CONNECT":
                await client.send(h11.Response(status_code=200, reason="Connection established", headers=[]))
                server[1].write(client.http.trailing_data[0])
                return await splice(connection, server)
            return await _exchange(request, ada_url.URL(url), client, Peer(server, h11.CLIENT))

    async def _admit(self, url: str, method: str) -> Decision:
        def note(decision: Decision) -> Decision:
            self._on_decision(HostDecision(url, decision.action, decision.rule or ""))
            return decision

        try:
            return note(await self._engine.enforce_tool(FETCH, {"url": url, "method": method}, {}))
        except Blocked as blocked:
            note(blocked.decision)
            raise
