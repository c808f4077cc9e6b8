"""What the gateways that speak HTTP share: a port, bodies up to a limit, and stopping in good order."""

import asyncio
import logging
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from handrail.core.errors import InputError, reason_of

if TYPE_CHECKING:
    from aiohttp import StreamReader, web

_BACKLOG = 1024


async def read_body(body: "StreamReader", limit: int) -> bytes | None:
    """The body, unpacked. None as soon as it is over the limit."""
    chunks = []
    while chunk := await body.readany():
        limit -= len(chunk)
        if limit < 0:
            return None
        chunks.append(chunk)
    return b"".join(chunks)


@asynccontextmanager
async def on_port(
    answer: Callable[["web.BaseRequest"], Awaitable["web.StreamResponse"]], host: str, port: int, grace: float
) -> AsyncIterator[str]:
    """Serves while inside, and yields its URL. On leaving, open requests get twice `grace` seconds to finish.

    The request of a client that disconnects is cancelled.
    """
    from aiohttp import web  # A proxy on stdio needs no HTTP.
    from yarl import URL

    silent = logging.Logger("aiohttp", logging.CRITICAL)  # It would quote a malformed request.
    server = web.Server(answer, handler_cancellation=True, access_log=None, logger=silent)
    runner = web.ServerRunner(server, shutdown_timeout=grace)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=_BACKLOG).start()
        except OSError as error:
            raise InputError(f"Cannot listen on {host}:{port}: {reason_of(error)}. See --port.") from None
        yield str(URL.build(scheme="http", host=host, port=runner.addresses[0][1]))
    finally:
        await runner.cleanup()


def stop_signal() -> asyncio.Task[bool]:
    """Is done once SIGINT, SIGTERM or SIGHUP has come, or Windows' Ctrl-Break. They then end the process no longer."""
    stopped, loop = asyncio.Event(), asyncio.get_running_loop()
    if sys.platform == "win32":
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK):
            signal.signal(number, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(stopped.set))
    else:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                loop.add_signal_handler(number, stopped.set)
    return asyncio.create_task(stopped.wait())


def run_server(serving: Coroutine[None, None, None]) -> None:
    """On the quickest event loop that the system has."""
    if sys.platform == "win32":
        asyncio.run(serving)
    else:
        import uvloop

        uvloop.run(serving)
