"""A network for a trial's programs, in which only the named endpoints answer.

It isolates the network and nothing else: files, and the unix sockets among them, stay as they are.
"""

import asyncio
import os
import socket
import struct
import sys
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from tempfile import TemporaryDirectory

from handrail.gateways.network.relay import (
    LAUNCHER,
    Connection,
    Listeners,
    launch_prefix,
    receive_ports,
    release,
    splice,
)

Endpoint = tuple[str, int]


@dataclass(frozen=True, slots=True)
class Isolation:
    prefix: tuple[str, ...] = ()
    """The words to put before a command. Each command gets a network of its own."""
    limitation: str | None = None
    """Why the network could not be isolated. The prefix is then empty."""


class Networks(ExitStack):
    """The namespaces that a trial's programs were given. Each is held open, so that no later one gets its number."""

    def __init__(self) -> None:
        super().__init__()
        self.numbers: set[int] = set()

    def add(self, launcher: socket.socket) -> None:
        peer = launcher.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)  # type: ignore[attr-defined, unused-ignore]
        process, _, _ = struct.unpack("3i", peer)
        self.callback(os.close, namespace := os.open(f"/proc/{process}/ns/net", os.O_RDONLY))
        number = os.fstat(namespace).st_ino
        if number != Path("/proc/self/ns/net").stat().st_ino:  # Any program can reach the socket, from outside too.
            self.numbers.add(number)


@asynccontextmanager
async def isolated_network(endpoints: Iterable[Endpoint], networks: Networks | None = None) -> AsyncIterator[Isolation]:
    """The endpoints answer at their usual addresses, for as long as the block lasts and its event loop runs."""
    routes = {(_loopback_address(host), port): (host.strip("[]"), port) for host, port in endpoints}
    if sys.platform != "linux":
        yield _not_isolated("that needs the namespaces of Linux")
    elif remote := [host for (address, _), (host, _) in routes.items() if not address]:
        yield _not_isolated(f"the endpoint {remote[0]} is not on loopback")
    else:
        async with _bridge(routes, networks) as channel:
            prefix = launch_prefix(sys.executable, str(LAUNCHER), channel, routes)
            error = await _launch_error(prefix)
            yield _not_isolated(f"this system gives no network namespace ({error})") if error else Isolation(prefix)


def _not_isolated(why: str) -> Isolation:
    return Isolation(limitation=f"The network was not isolated, because {why}.")


def _loopback_address(host: str) -> str:
    """Empty for any other host."""
    with suppress(ValueError):
        address = ip_address("127.0.0.1" if host.lower() == "localhost" else host.strip("[]"))
        return str(address) if address.is_loopback else ""
    return ""


async def _launch_error(prefix: tuple[str, ...]) -> str:
    trial = await asyncio.create_subprocess_exec(
        *prefix, sys.executable, "-ISc", "", stdin=asyncio.subprocess.DEVNULL, stderr=asyncio.subprocess.PIPE
    )
    _, said = await trial.communicate()
    if not trial.returncode:
        return ""
    return said.decode(errors="replace").strip().rpartition(": ")[2] or f"exit code {trial.returncode}"


@asynccontextmanager
async def _bridge(routes: Mapping[Endpoint, Endpoint], networks: Networks | None) -> AsyncIterator[str]:
    """The path of a socket at which launchers hand over their ports."""
    server = socket.socket(socket.AF_UNIX)  # type: ignore[attr-defined, unused-ignore]
    with TemporaryDirectory(prefix="handrail-") as folder, server:
        server.bind(path := str(Path(folder, "bridge")))
        server.listen()
        server.setblocking(False)
        async with Listeners() as listeners:
            admitting = asyncio.create_task(_admit(server, routes, listeners, networks))
            try:
                yield path
            finally:
                admitting.cancel()
                await asyncio.wait([admitting])


async def _admit(
    server: socket.socket, routes: Mapping[Endpoint, Endpoint], listeners: Listeners, networks: Networks | None
) -> None:
    while True:
        channel, _ = await asyncio.get_running_loop().sock_accept(server)
        # The programs can reach this socket too, so a port leads only where `routes` says.
        with channel, suppress(OSError, KeyError):
            for port in await receive_ports(channel) or ():
                await listeners.serve(port, partial(_forward, routes[port.getsockname()[:2]]))
            if networks:
                networks.add(channel)
            release(channel)


async def _forward(endpoint: Endpoint, inside: Connection) -> None:
    outside = await asyncio.open_connection(*endpoint)
    with closing(outside[1]):
        await splice(inside, outside)
