"""What the gateways that speak HTTP share: a port, bodies up to a limit, and stopping in good order."""

import asyncio
import errno
import signal
import socket
import sys
from collections.abc import AsyncIterator, Coroutine, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from typing import TYPE_CHECKING

from handrail.core.errors import InputError, reason_of

if TYPE_CHECKING:
    from aiohttp import StreamReader
    from yarl import URL

    from handrail.gateways.connections import Handler

READ_TIMEOUT = 30.0
_BACKLOG = 1024


async def read_body(body: "StreamReader", limit: int) -> bytes | None:
    """The body, unpacked. None as soon as it is over the limit."""
    if body.is_eof():
        return whole if len(whole := body.read_nowait()) <= limit else None
    chunks = []
    while chunk := await body.readany():
        limit -= len(chunk)
        if limit < 0:
            return None
        chunks.append(chunk)
    return b"".join(chunks)


def http_url(text: str, option: str, example: str) -> "URL":
    """The value of an option, or raises an `InputError` that does not quote it."""
    from yarl import URL

    with suppress(ValueError):
        if (url := URL(text)).scheme in ("http", "https") and url.host:
            return url
    raise InputError(f"{option} should be an http or https URL, such as {example}.")


def addresses_of(host: str) -> list[tuple[socket.AddressFamily, str]]:
    """Those that listening on a host takes. An empty one stands for all."""
    try:
        found = socket.getaddrinfo(host or None, 0, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    except (OSError, UnicodeError):
        raise InputError(f'Cannot listen on "{host}", which is no address or known name. See --host.') from None
    return list(dict.fromkeys((family, str(address[0])) for family, *_, address in found))


@contextmanager
def bound(host: str, port: int) -> Iterator[tuple[list[socket.socket], str]]:
    """A listening socket for each of a host's addresses, and their URL."""
    from yarl import URL

    with ExitStack() as closing:
        sockets, failure = [], OSError()
        for family, address in addresses_of(host):
            try:
                listener = socket.create_server((address, port), family=family, backlog=_BACKLOG)
                sockets.append(closing.enter_context(listener))
                port = sockets[0].getsockname()[1]
            except OSError as error:
                failure = error
        # "localhost" may also name ::1 on a machine that has no IPv6.
        if not sockets or failure.errno == errno.EADDRINUSE:
            raise InputError(f"Cannot listen on {host}:{port}: {reason_of(failure)}. See --port.")
        yield sockets, str(URL.build(scheme="http", host=host or "localhost", port=port))


@asynccontextmanager
async def on_sockets(
    answer: "Handler", sockets: Iterable[socket.socket], grace: float, read_timeout: float = READ_TIMEOUT
) -> AsyncIterator[None]:
    """Serves while inside. On leaving, open requests get twice `grace` seconds to finish.

    The request of a client that disconnects is cancelled.
    """
    from aiohttp import web  # A proxy on stdio needs no HTTP.

    from handrail.gateways.connections import TimedServer

    runner = web.ServerRunner(TimedServer(answer, read_timeout), shutdown_timeout=grace)
    await runner.setup()
    try:
        for each in sockets:
            await web.SockSite(runner, each, backlog=_BACKLOG).start()
        yield
    finally:
        await runner.cleanup()


@asynccontextmanager
async def on_port(answer: "Handler", host: str, port: int, grace: float) -> AsyncIterator[str]:
    """The same on sockets of its own, whose URL it yields."""
    with bound(host, port) as (sockets, url):
        async with on_sockets(answer, sockets, grace):
            yield url


def stopping_signals() -> list[signal.Signals]:
    if sys.platform == "win32":
        return [signal.SIGINT, signal.SIGTERM, signal.SIGBREAK]
    hangs_up = signal.getsignal(signal.SIGHUP) != signal.SIG_IGN  # It is ignored under nohup.
    return [signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * hangs_up]


def stop_signal() -> asyncio.Task[bool]:
    """Is done once one of those has come. They then end the process no longer."""
    stopped, loop = asyncio.Event(), asyncio.get_running_loop()
    if sys.platform == "win32":
        for number in stopping_signals():
            signal.signal(number, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(stopped.set))
    else:
        for number in stopping_signals():
            loop.add_signal_handler(number, stopped.set)
    return asyncio.create_task(stopped.wait())


def run_server(serving: Coroutine[None, None, None]) -> None:
    """On the quickest event loop that the system has."""
    if sys.platform == "win32":
        asyncio.run(serving)
    else:
        import uvloop

        uvloop.run(serving)
