"""A connection to an MCP server, and the kind that is a program spoken to on its standard input and output."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, cast

from handrail.core.processes import Program
from handrail.gateways.mcp.wire import (
    CANCELLED,
    RESERVED,
    BadMessage,
    Message,
    Tell,
    TooLarge,
    encode,
    lines,
    new_id,
    notification,
    object_at,
    params_of,
    parse,
)

logger = logging.getLogger("handrail.mcp")

SUBSCRIPTION = f"{RESERVED}subscriptionId"
_CANCEL_SECONDS = 0.5


class ServerError(Exception):
    """The server gave no usable answer. The text is a sentence."""


@dataclass(slots=True)
class Requester:
    """Who waits for a request's response."""

    tell: Tell
    """Takes the server's other messages about the request, such as its progress."""
    cancellation: Message | None = None
    """The client's own notification, once it has sent one."""


@dataclass(slots=True)
class Exchange:
    request: Message
    """As the server gets it."""
    own_id: str | int
    requester: Requester
    response: asyncio.Future[Message] = field(default_factory=asyncio.Future)

    async def tell(self, message: Message) -> None:
        if SUBSCRIPTION in (meta := object_at(message, "params", "_meta")):
            meta[SUBSCRIPTION] = self.own_id
        await self.requester.tell(message)


class Server(ABC):
    def __init__(self) -> None:
        self.gone: asyncio.Future[str] = asyncio.Future()
        """Why the connection is of no more use."""
        self._exchanges: dict[str | int, Exchange] = {}

    async def open(self, tell: Tell) -> None:
        """`tell` takes the messages that belong to no request."""
        self._tell = tell

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def send(self, message: Message) -> None:
        """A notification, or a response to the server's own request."""

    @abstractmethod
    async def _exchange(self, exchange: Exchange) -> Message: ...

    async def request(self, request: Message, requester: Requester) -> Message:
        """The response, or raises `ServerError`. If this is cancelled, the server is told."""
        if self.gone.done():
            raise ServerError(self.gone.result())
        sent_id = new_id() if request["id"] in self._exchanges else request["id"]
        exchange = self._exchanges[sent_id] = Exchange(request | {"id": sent_id}, request["id"], requester)
        try:
            return await self._exchange(exchange)
        except asyncio.CancelledError:
            with suppress(ServerError, TimeoutError):
                await asyncio.wait_for(self._cancel(exchange), _CANCEL_SECONDS)
            raise
        finally:
            del self._exchanges[sent_id]

    async def _cancel(self, exchange: Exchange) -> None:
        message = exchange.requester.cancellation or notification(CANCELLED)
        await self.send(message | {"params": params_of(message) | {"requestId": exchange.request["id"]}})

    def _lose(self, why: str) -> None:
        if not self.gone.done():
            self.gone.set_result(why)


def from_server(data: bytes) -> Message | None:
    """None for noise. What is too large may be a response that somebody waits for, so it raises `TooLarge`."""
    try:
        return parse(data)
    except TooLarge:
        raise
    except BadMessage as error:
        logger.warning("output of the server was dropped: %s", error)
        return None


def tools_in(page: dict[str, Any]) -> list[dict[str, Any]]:
    if not isinstance(tools := page.get("tools"), list):
        raise ServerError("The server did not list its tools.")
    return [tool for tool in tools if isinstance(object_at(tool).get("name"), str)]


_STDOUT = 1
_CHUNK = 2**18
_LAST_WORDS_SECONDS = 1


class _Child(Program):
    def __init__(self) -> None:
        super().__init__()
        self.output = asyncio.StreamReader(_CHUNK)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.output.set_transport(cast(asyncio.ReadTransport, self.transport.get_pipe_transport(_STDOUT)))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.output.feed_data(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == _STDOUT:
            self.output.feed_eof()

    def process_exited(self) -> None:
        self.kill()
        super().process_exited()
        asyncio.get_running_loop().call_later(_LAST_WORDS_SECONDS, self.transport.close)

    async def wait(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.exited.wait(), seconds)


class ServerProcess(Server):
    def __init__(
        self,
        command: Sequence[str],
        *,
        cwd: str | Path | None = None,
        env: Mapping[str, str] | None = None,
        stderr: IO[bytes] | None = None,
        grace: float = 0.7,  # Twice this fits in the two seconds after which clients kill the proxy itself.
    ) -> None:
        super().__init__()
        self._command, self._cwd, self._env, self._stderr, self._grace = command, cwd, env, stderr, grace

    async def open(self, tell: Tell) -> None:
        await super().open(tell)
        try:
            self._child = await _Child.start(self._command, cwd=self._cwd, env=self._env, stderr=self._stderr)
        except OSError as error:
            raise ServerError(f"The server {self._command[0]} could not be started: {error.strerror}.") from None
        self._reading = asyncio.create_task(self._read())

    async def close(self) -> None:
        """Closes its input, and then ends it with everything in its process group."""
        child = self._child
        try:
            child.input.close()
            await child.wait(self._grace)
            if not child.exited.is_set():  # After the exit, its number may be another's.
                child.terminate()
            await child.wait(self._grace)
        finally:
            if not child.exited.is_set():
                child.kill()
            await child.exited.wait()
            child.transport.close()
            self._reading.cancel()

    async def send(self, message: Message) -> None:
        if not self._child.input.is_closing():
            self._child.input.write(encode(message) + b"\n")

    async def _exchange(self, exchange: Exchange) -> Message:
        await self.send(exchange.request)
        return await exchange.response

    async def _read(self) -> None:
        why = "The server closed its output."
        try:
            async for line in lines(lambda: self._child.output.read(_CHUNK)):
                await self._take(line)
            await self._child.wait(_LAST_WORDS_SECONDS)
            if (code := self._child.transport.get_returncode()) is not None:
                why = f"The server exited with code {code}." if code >= 0 else f"Signal {-code} ended the server."
        except TooLarge as error:  # There is no telling whose response it was.
            why = f"The server was stopped, because {error}."
        finally:
            self._lose(why)
            for exchange in self._exchanges.values():
                if not exchange.response.done():
                    exchange.response.set_exception(ServerError(why))

    async def _take(self, line: bytes) -> None:
        if (message := from_server(line)) is None:
            return
        if "method" in message:
            related = next((each for each in self._exchanges.values() if _is_about(message, each.request)), None)
            await (related.tell if related else self._tell)(message)
        elif isinstance(message.get("id"), str | int):
            exchange = self._exchanges.get(message["id"])
            if exchange and not exchange.response.done():  # Otherwise it is late, and no guard waits for it.
                exchange.response.set_result(message)


def _is_about(message: Message, request: Message) -> bool:
    if (token := params_of(message).get("progressToken")) is not None:
        return bool(token == object_at(request, "params", "_meta").get("progressToken"))
    return bool(object_at(message, "params", "_meta").get(SUBSCRIPTION) == request["id"])
