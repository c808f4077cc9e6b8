"""The stream of events to a client."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from aiohttp import web

KEEP_ALIVE_SECONDS = 5.0


class Channel:
    """Opens with the first thing that is sent, so that a fault before that can still have its own status."""

    def __init__(self, request: web.BaseRequest) -> None:
        self._request = request
        self.response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
        self._ended = False
        self.waiting_for_status = False
        """The upstream's status may yet have to be passed on, so keeping alive must not open the stream."""

    @property
    def is_open(self) -> bool:
        return self.response.prepared

    async def send(self, events: bytes) -> None:
        """Sends nothing to a client that has gone. The server cancels its request, which closes the upstream."""
        if events and not self._ended:
            with suppress(ConnectionError):
                await self.response.prepare(self._request)
                await self.response.write(events)

    async def end(self, events: bytes) -> None:
        """The last events, and the stream's end in the same system call."""
        self._ended = True  # While a slow client reads them, no comment may follow.
        with suppress(ConnectionError):
            await self.response.prepare(self._request)
            await self.response.write_eof(events)

    @contextmanager
    def kept_alive(self) -> Iterator[None]:
        """Sends comments, so that no client gives up while text is held back or a person is being asked."""
        beating = asyncio.create_task(self._beat())
        try:
            yield
        finally:
            beating.cancel()

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            if self.is_open or not self.waiting_for_status:
                await self.send(b": keep-alive\n\n")
