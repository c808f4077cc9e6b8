"""An HTTP server that closes a connection whose request's headers do not arrive in time."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from math import inf
from time import monotonic
from typing import cast

from aiohttp import web

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

_SILENT = logging.Logger("aiohttp", logging.CRITICAL)  # It would quote a malformed request.
_IDLE_SECONDS = 620  # Longer than a load balancer's, or that would send a request on a connection that is closing.


class TimedServer(web.Server):
    """aiohttp has one limit for this and for a connection that is idle."""

    def __init__(self, answer: Handler, seconds: float) -> None:
        super().__init__(self._timed, handler_cancellation=True)
        self._answer, self._seconds = answer, seconds
        self._close_late()

    def __call__(self) -> web.RequestHandler:
        loop = asyncio.get_running_loop()
        connection = _Connection(self, loop=loop, keepalive_timeout=_IDLE_SECONDS, access_log=None, logger=_SILENT)  # type: ignore[arg-type]
        connection.began = monotonic()
        return connection

    async def shutdown(self, timeout: float | None = None) -> None:
        self._timer.cancel()
        await super().shutdown(timeout)

    async def _timed(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = cast(_Connection, request.protocol)
        connection.began = inf
        try:
            return await self._answer(request)
        finally:
            connection.began = None

    def _close_late(self) -> None:
        """One timer for all costs less than one for each request."""
        late = monotonic() - self._seconds
        for connection in cast(list[_Connection], self.connections):
            if connection.began is not None and connection.began < late:
                connection.force_close()
        self._timer = asyncio.get_running_loop().call_later(max(0.05, self._seconds / 10), self._close_late)


class _Connection(web.RequestHandler):
    began: float | None
    """When its headers began to be awaited. It is infinite during an answer, and None between requests."""

    def data_received(self, data: bytes) -> None:
        if data and self.began is None:
            self.began = monotonic()
        super().data_received(data)
