"""A small client for servers on stdio: enough to list tools and call them."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from handrail import __version__
from handrail.core.redaction import redact
from handrail.gateways.mcp.listing import list_tools
from handrail.gateways.mcp.server import Requester, Server, ServerError, ServerProcess
from handrail.gateways.mcp.wire import (
    METHOD_NOT_FOUND,
    Message,
    error_response,
    is_request,
    new_request,
    notification,
    object_at,
)

__all__ = ["Client", "ServerError", "connect"]

_HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "handrail", "version": __version__},
}
_STDERR_SHOWN = 2000
_GRACE_SECONDS = 3  # The server may be the proxy, which needs time to end a server of its own.


class Client:
    """Each method raises `ServerError` if the server dies or takes too long."""

    def __init__(self, server: Server, stderr: IO[bytes], timeout: float) -> None:
        self._server, self._stderr, self._timeout = server, stderr, timeout
        self.server_info: dict[str, Any] = {}
        """The server's `name` and `version`, as it gave them."""

    async def list_tools(self) -> list[dict[str, Any]]:
        async with self._waiting_for("tools/list"):
            return await list_tools(self._server, {}, Requester(self._hear))

    async def call_tool(self, name: str, arguments: Mapping[str, Any]) -> tuple[str, bool]:
        """The result's text, and whether it is an error. An error of the protocol is one too."""
        response = await self._request("tools/call", {"name": name, "arguments": dict(arguments)})
        if "error" in response:
            return str(object_at(response, "error").get("message", "")), True
        result = object_at(response, "result")
        parts = [object_at(block, "resource") or object_at(block) for block in result.get("content") or ()]
        return "\n".join(str(part["text"]) for part in parts if "text" in part), bool(result.get("isError"))

    async def _initialize(self) -> None:
        response = await self._request("initialize", _HELLO)
        if "error" in response:
            raise ServerError(f"The server refused the handshake: {object_at(response, 'error').get('message')}")
        self.server_info = object_at(response, "result", "serverInfo")
        await self._server.send(notification("notifications/initialized"))

    async def _request(self, method: str, params: dict[str, Any]) -> Message:
        async with self._waiting_for(method):
            return await self._server.request(new_request(method, params), Requester(self._hear))

    async def _hear(self, message: Message) -> None:
        if is_request(message):
            pong = {"jsonrpc": "2.0", "id": message["id"], "result": {}}
            unknown = error_response(METHOD_NOT_FOUND, "Method not found", message["id"])
            await self._server.send(pong if message["method"] == "ping" else unknown)

    @asynccontextmanager
    async def _waiting_for(self, method: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._timeout):
                yield
        except TimeoutError:
            raise ServerError(f"The server did not answer {method} in {self._timeout:g} s.{self._said()}") from None
        except ServerError as error:
            raise ServerError(f"{error}{self._said()}") from None

    def _said(self) -> str:
        self._stderr.seek(max(0, os.fstat(self._stderr.fileno()).st_size - _STDERR_SHOWN))
        end = self._stderr.read()
        return f" It said: {redact(end.decode(errors='replace').strip())}" if end.strip() else ""


@asynccontextmanager
async def connect(
    command: Sequence[str], *, cwd: str | Path | None = None, env: Mapping[str, str] | None = None, timeout: float = 60
) -> AsyncIterator[Client]:
    """Starts a server, and on leaving ends its process group. `env` is its whole environment; by default, ours."""
    with TemporaryFile() as stderr:
        server = ServerProcess(command, cwd=cwd, env=env, stderr=stderr, grace=_GRACE_SECONDS)
        client = Client(server, stderr, timeout)
        await server.open(client._hear)
        try:
            await client._initialize()
            yield client
        finally:
            await server.close()
