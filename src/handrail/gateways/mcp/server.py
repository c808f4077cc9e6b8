"""A connection to an MCP server, whatever carries it."""

import asyncio
import logging
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from handrail.gateways.mcp.wire import (
    CANCELLED,
    RESERVED,
    BadMessage,
    Message,
    Tell,
    TooLarge,
    new_id,
    new_request,
    notification,
    object_at,
    params_of,
    parse,
)

logger = logging.getLogger("handrail.mcp")

SUBSCRIPTION = f"{RESERVED}subscriptionId"
_MOST_PAGES = 1000
_CANCEL_SECONDS = 0.5


class ServerError(Exception):
    """The server gave no usable answer. The text is a sentence."""


@dataclass(slots=True)
class Caller:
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
    caller: Caller
    response: asyncio.Future[Message] = field(default_factory=asyncio.Future)

    async def tell(self, message: Message) -> None:
        if SUBSCRIPTION in (meta := object_at(message, "params", "_meta")):
            meta[SUBSCRIPTION] = self.own_id
        await self.caller.tell(message)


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

    async def request(self, request: Message, caller: Caller) -> Message:
        """The response, or raises `ServerError`. If this is cancelled, the server is told."""
        if self.gone.done():
            raise ServerError(self.gone.result())
        sent_id = new_id() if request["id"] in self._exchanges else request["id"]
        exchange = self._exchanges[sent_id] = Exchange(request | {"id": sent_id}, request["id"], caller)
        try:
            return await self._exchange(exchange)
        except asyncio.CancelledError:
            with suppress(ServerError, TimeoutError):
                await asyncio.wait_for(self._cancel(exchange), _CANCEL_SECONDS)
            raise
        finally:
            del self._exchanges[sent_id]

    async def list_tools(self, params: dict[str, Any], caller: Caller) -> list[dict[str, Any]]:
        """The definitions on every page, from the cursor in `params` if there is one."""
        tools = []
        for _ in range(_MOST_PAGES):
            result = object_at(await self.request(new_request("tools/list", params), caller), "result")
            tools += tools_in(result)
            if not result.get("nextCursor"):
                return tools
            params = params | {"cursor": result["nextCursor"]}
        raise ServerError(f"The server's list of tools has more than {_MOST_PAGES:,} pages.")

    async def _cancel(self, exchange: Exchange) -> None:
        message = exchange.caller.cancellation or notification(CANCELLED)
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
