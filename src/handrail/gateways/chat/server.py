"""The proxy as a service: its token, the routes of its own, and each request's id."""

import logging
import os
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from hmac import compare_digest
from ipaddress import ip_address
from socket import socket

from aiohttp import web
from prometheus_client.metrics_core import GaugeMetricFamily

from handrail.core.concurrency import in_thread
from handrail.core.errors import InputError
from handrail.gateways.chat.errors import ProxyError
from handrail.gateways.chat.metrics import CONTENT_TYPE
from handrail.gateways.chat.proxy import Proxy
from handrail.gateways.chat.relay import Channel
from handrail.gateways.chat.routes import api_of
from handrail.gateways.chat.upstream import TOKEN_HEADER
from handrail.gateways.connections import Handler
from handrail.gateways.http import addresses_of, on_sockets
from handrail.policy.reload import WatchedPolicy
from handrail.policy.telemetry import in_request, listener, under_remote_span
from handrail.store import Approvals

TOKEN_VARIABLE = "HANDRAIL_TOKEN"
_SHORTEST_TOKEN = 16


def token_for(host: str) -> str:
    """The environment's, which is needed wherever another machine could connect."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    advice = f"Set {TOKEN_VARIABLE} to what `openssl rand -hex 24` prints, and have clients send it as {TOKEN_HEADER}."
    if not token and not all(ip_address(address).is_loopback for _, address in addresses_of(host)):
        raise InputError(f"--host {host} can be reached from other machines, so it needs a token. {advice}")
    if token and (len(token) < _SHORTEST_TOKEN or not (token.isascii() and token.isprintable())):
        raise InputError(f"The token should have at least {_SHORTEST_TOKEN} characters, all ASCII. {advice}")
    return token


def log_to_stderr() -> None:
    def add_request(record: logging.LogRecord) -> bool:
        record.in_request = in_request()
        return True

    (handler := logging.StreamHandler()).addFilter(add_request)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s %(message)s%(in_request)s", handlers=[handler])
    logging.getLogger("handrail.serve").setLevel(logging.INFO)


@dataclass(slots=True)
class Server:
    proxy: Proxy
    token: str = field(default="", repr=False)
    watched: WatchedPolicy | None = None
    approvals: Approvals | None = None
    routes: Mapping[str, Handler] = field(default_factory=dict)
    """By a path's first segment, as in `/approvals`. They do their own authentication."""
    drain: float = 8
    """It stays inside the ten seconds that Docker allows."""

    @asynccontextmanager
    async def serving(self, sockets: Iterable[socket]) -> AsyncIterator[None]:
        """On leaving, requests that are under way get some time to finish."""
        try:
            async with on_sockets(self._answer, sockets, self.drain / 2, self.proxy.read_timeout):
                yield
        finally:
            await self.proxy.close()

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        channel = Channel(request, self.proxy.metrics)
        listener.set(channel)
        try:
            with under_remote_span(request.headers):
                response = await self._route(request, channel)
        except ProxyError as failure:
            response = await self.proxy.refuse(api_of(request), channel, failure)
        if not channel.is_open:
            response.headers.update(channel.headers)
        return response

    async def _route(self, request: web.BaseRequest, channel: Channel) -> web.StreamResponse:
        path, is_read = request.path, request.method in ("GET", "HEAD")
        if self.routes and (handler := self.routes.get("/".join(path.split("/")[:2]))):
            return await handler(request)
        given = request.headers.get(TOKEN_HEADER, "")
        if is_own := is_read and path in ("/health", "/metrics"):  # Prometheus sends a token as a bearer's.
            given = given or request.headers.get("Authorization", "").removeprefix("Bearer ")
        is_known = not self.token or compare_digest(given.encode(errors="replace"), self.token.encode())
        if is_own and path == "/health":
            return self._health(is_known)
        if not is_known:
            raise ProxyError(401, f"The header {TOKEN_HEADER} is missing, or does not hold this proxy's token.")
        if is_own:
            return await self._metrics()
        if self.token and sum(self.token in each for each in (request.raw_path, *request.headers.values())) > 1:
            raise ProxyError(400, f"The proxy's token would reach the upstream. Send it only as {TOKEN_HEADER}.")
        return await self.proxy.answer(request, channel)

    @property
    def _refusal(self) -> str:
        return self.watched.refusal if self.watched else ""

    def _health(self, is_known: bool) -> web.Response:
        """After a refused edit it still guards, and a restart would only fail. So the status stays 200."""
        health = {"status": "stale" if self._refusal else "ok", "policy": self.proxy.policy, "mode": self.proxy.mode}
        if self._refusal:  # It may quote the policy.
            health["error"] = self._refusal if is_known else "An edit of the policy was refused. See the log."
        return web.json_response(health)

    async def _metrics(self) -> web.Response:
        try:
            waiting = float(len(await in_thread(self.approvals.waiting))) if self.approvals else 0
        except InputError:  # The other figures matter most when the store is down.
            waiting = float("nan")
        policy = GaugeMetricFamily("handrail_policy_info", "The policy in force.", labels=["hash", "mode"])
        policy.add_metric([self.proxy.policy, self.proxy.mode], 1)
        gauges = [
            policy,
            GaugeMetricFamily("handrail_policy_stale", "1 while an edit stands refused.", bool(self._refusal)),
            GaugeMetricFamily("handrail_waiting_approvals", "Requests that a person can answer.", waiting),
        ]
        return web.Response(body=self.proxy.metrics.text(gauges), headers={"Content-Type": CONTENT_TYPE})
