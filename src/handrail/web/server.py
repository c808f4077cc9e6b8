"""Listening on loopback until Ctrl-C or SIGTERM."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Callable
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError

from handrail.core.problems import InputError
from handrail.store import Store
from handrail.web.access import LOOPBACK, Access
from handrail.web.pages import ROUTES
from handrail.web.rendering import FOLDER, protect

_GRACE_SECONDS = 2

_log = logging.getLogger(__name__)
# The error for a malformed request quotes it, token and all. A client that hangs up is no fault.
_UNSAID = (HttpProcessingError, ConnectionError)
_log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], _UNSAID)))


async def serve_until_stopped(folder: Path, port: int, on_ready: Callable[[str], None]) -> None:
    """Calls `on_ready` with the address to open, which holds the token."""
    with Store.open(folder):
        pass  # A wrong folder is reported now, and not on the first page.
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    with _listening(port) as listener:
        access = Access(listener.getsockname()[1])
        runner = web.AppRunner(_app(folder, access), access_log=None, logger=_log, shutdown_timeout=_GRACE_SECONDS)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            on_ready(access.address)
            await stopped.wait()
        finally:
            await runner.cleanup()


def _listening(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise InputError(
            f"--port {port}: cannot listen there: {os.strerror(error.errno or 0)}. Leave it out for a free one."
        ) from None


def _app(folder: Path, access: Access) -> web.Application:
    app = web.Application(middlewares=[access.admit])
    app[FOLDER] = folder
    app.add_routes(ROUTES)
    app.on_response_prepare.append(protect)
    return app
