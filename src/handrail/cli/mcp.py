import shlex
import shutil
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from handrail.cli.options import DEFAULT_STORE, PolicyFile, Root, StoreFolder, Wait
from handrail.core.problems import InputError

if TYPE_CHECKING:
    from handrail.gateways.mcp.server import Server


def mcp(
    policy: PolicyFile,
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="Starts the server.")] = None,
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="A streamable HTTP server.")] = None,
    header: Annotated[
        list[str] | None, typer.Option(metavar="'NAME: VALUE'", help="Sent to --url. ${NAME} is filled in.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=65535, help="Serve HTTP on loopback, in place of stdio.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What the pins are kept under. By default, the command or URL.")
    ] = None,
    root: Root = None,
    store: StoreFolder = DEFAULT_STORE,
    wait: Wait = 300,
) -> None:
    """Guard an MCP server's tools.

    Give this command to the client in place of the server's own. Tool definitions are pinned when they are first seen,
    and a change needs approval.
    """
    import asyncio
    import logging

    from handrail.cli.doors import door_engine
    from handrail.gateways.mcp.server import ServerError
    from handrail.gateways.mcp.session import Proxy
    from handrail.gateways.mcp.stdio import serve_stdio
    from handrail.guard import load_policy
    from handrail.guard.engine import Door
    from handrail.store.pins import Pins

    new_server, identity = _server(command, url, header or [])
    logging.basicConfig(format="handrail: %(message)s")
    announce = partial(print, "Listening on", file=sys.stdout, flush=True)
    with redirect_stdout(sys.stderr):  # What a check of the user's prints must not reach the client.
        loaded = load_policy(policy)
        if loaded.permissions is None and not any(guard.is_on_tools for guard in loaded.guards.values()):
            raise InputError(f"{policy}: the policy has no permissions and no guards on tools, so nothing to enforce.")
        door = Door("mcp", tables=["mcp"], server=name or identity)
        with door_engine(loaded, door, root, store, wait) as engine, Pins(store, name or identity) as pins:
            proxy = Proxy(engine, pins, new_server)
            try:
                if port is None:
                    asyncio.run(serve_stdio(proxy))
                else:
                    from handrail.gateways.mcp.listener import serve_http

                    asyncio.run(serve_http(proxy, port, announce))
            except ServerError as error:
                sys.exit(f"handrail: {error}")


def _server(command: list[str] | None, url: str | None, headers: list[str]) -> tuple[Callable[[], "Server"], str]:
    """How to reach the server, and what to know it by."""
    if url and not command:
        from handrail.gateways.mcp.remote import RemoteServer, read_endpoint
        from handrail.models.credentials import url_without_credentials

        return partial(RemoteServer, *read_endpoint(url, headers)), url_without_credentials(url)
    if not command or url or headers:
        raise InputError("Give either the server's command after --, or --url with any --header.")
    if not shutil.which(command[0]):
        raise InputError(f"The server {command[0]} is not a program that can be started.")
    from handrail.gateways.mcp.process import ServerProcess

    return partial(ServerProcess, command), shlex.join(command)
