"""An HTTP proxy that reaches only the hosts that a policy allows.

A connection carries one request, or one tunnel, so no request rides on the decision about another.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from http import HTTPStatus

from handrail.core.hosts import parse_origin
from handrail.evidence.relay import Connection, Listeners, splice
from handrail.gateways.forwarding import Head, Malformed, Request, exchange, refuse
from handrail.gateways.own_tools import FETCH, rule_on_url
from handrail.guard import Action, Blocked, Decision
from handrail.guard.engine import Engine

_CONNECT_SECONDS = 30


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

    async def _answer(self, client: Connection) -> None:
        try:
            request = Request.parse(await Head.read(client[0]))
            decision = await self._admit(request)
        except Malformed as error:
            return await refuse(client, HTTPStatus.BAD_REQUEST, f"The request {error}.")
        except Blocked as blocked:
            return await refuse(client, HTTPStatus.FORBIDDEN, blocked.message)
        origin = parse_origin(request.url)
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                server = await asyncio.open_connection(origin.host.strip("[]"), origin.port)
        except (OSError, UnicodeError) as error:
            self._engine.enforcer.end(decision, "failed", type(error).__name__)
            return await refuse(client, HTTPStatus.BAD_GATEWAY, f"{origin} could not be reached.")
        with closing(server[1]):
            self._engine.enforcer.end(decision, "succeeded", "connected")
            if request.method == "CONNECT":
                client[1].write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                return await splice(client, server)
            return await exchange(request, client, server)

    async def _admit(self, request: Request) -> Decision:
        def note(decision: Decision) -> Decision:
            self._on_decision(HostDecision(request.url, decision.action, decision.rule or ""))
            return decision

        try:
            return note(await self._engine.enforce_tool(FETCH, {"url": request.url, "method": request.method}, {}))
        except Blocked as blocked:
            note(blocked.decision)
            raise
