"""An HTTP server that closes a connection whose request's headers do not arrive in time."""

import asyncio
import logging
from typing import TYPE_CHECKING, cast

from aiohttp import web

if TYPE_CHECKING:
    from handrail.gateways.http import Handler

_SILENT = logging.Logger("aiohttp", logging.CRITICAL)  # It would quote a malformed request.


class TimedServer(web.Server):
    """aiohttp has one limit for this and for a connection that is idle, which has to outlast a load balancer's."""

    def __init__(self, answer: "Handler", seconds: float) -> None:
        super().__init__(self._timed, handler_cancellation=True)
        self._answer, self._seconds = answer, seconds

    def __call__(self) -> web.RequestHandler:
        return _Connection(self, self._seconds)

    async def _timed(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = cast(_Connection, request.protocol)
        connection.stop_clock()
        connection.is_answering = True
        try:
            return await self._answer(request)
        finally:
            connection.is_answering = False


class _Connection(web.RequestHandler):
    def __init__(self, server: web.Server, seconds: float) -> None:
        self._events, self._seconds, self.is_answering = asyncio.get_running_loop(), seconds, False
        self._clock: asyncio.TimerHandle | None = None
        super().__init__(server, loop=self._events, access_log=None, logger=_SILENT)  # type: ignore[arg-type]

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._start_clock()
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if data and not self.is_answering:
            self._start_clock()
        super().data_received(data)

    def connection_lost(self, exc: BaseException | None) -> None:
        self.stop_clock()
        super().connection_lost(exc)

    def _start_clock(self) -> None:
        self._clock = self._clock or self._events.call_later(self._seconds, self.force_close)

    def stop_clock(self) -> None:
        if self._clock:
            self._clock.cancel()
            self._clock = None
