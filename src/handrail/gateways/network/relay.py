"""Carrying connections, also from ports inside another network namespace. `launcher.py` is the other end."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Self

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]

CHUNK = 2**16


class Listeners:
    """Serves listening sockets, which it then owns. On leaving the block, every connection ends too."""

    def __init__(self) -> None:
        self._servers: list[asyncio.Server] = []
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for server in self._servers:
            server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def serve(self, listener: socket.socket, handle: Callable[[Connection], Awaitable[None]]) -> None:
        async def attend(connection: Connection) -> None:
            with closing(connection[1]), suppress(OSError, EOFError):
                await handle(connection)

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            task = asyncio.create_task(attend((reader, writer)))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

        self._servers.append(await asyncio.start_server(accept, sock=listener))


async def pour(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    """Copies to the end, and passes the end on."""
    try:
        while data := await source.read(CHUNK):
            sink.write(data)
            await sink.drain()
        sink.write_eof()
    except OSError:
        sink.close()


async def splice(one: Connection, other: Connection) -> None:
    await asyncio.gather(pour(one[0], other[1]), pour(other[0], one[1]))


LAUNCHER = Path(__file__).with_name("launcher.py")

_MOST_PORTS = 253  # What Linux carries in one message.


def launch_prefix(python: str, script: str, channel: str, addresses: Iterable[tuple[str, int]]) -> tuple[str, ...]:
    """The words to put before a command."""
    return python, "-I", "-S", script, channel, ",".join(f"{host}:{port}" for host, port in addresses)


async def receive_ports(channel: socket.socket) -> list[socket.socket] | None:
    """The launcher's listening sockets, or None if it ended first. It then waits for `release`."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(channel, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(channel)
    message, descriptors, _, _ = socket.recv_fds(channel, 1, _MOST_PORTS)  # type: ignore[attr-defined, unused-ignore]
    return [socket.socket(fileno=descriptor) for descriptor in descriptors] if message else None


def release(channel: socket.socket) -> None:
    """Lets the command start."""
    channel.send(b".")
