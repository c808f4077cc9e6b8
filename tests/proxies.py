"""The chat proxy on a free port of loopback, in the test's own process."""

from contextlib import asynccontextmanager

from handrail.gateways.chat.server import Server
from handrail.gateways.http import bound


@asynccontextmanager
async def listening(proxy):
    """Serves while inside, and yields its URL."""
    with bound("127.0.0.1", 0) as (sockets, url):
        async with Server(proxy).serving(sockets):
            yield url
