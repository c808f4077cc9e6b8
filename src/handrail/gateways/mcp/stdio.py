"""Serving one client on standard input and output."""

import asyncio
import os
import sys
import threading
from contextlib import suppress
from typing import Any

from handrail.core.concurrency import in_thread
from handrail.gateways.http import stop_signal
from handrail.gateways.mcp.server import ServerError
from handrail.gateways.mcp.session import Proxy, Session
from handrail.gateways.mcp.wire import BadMessage, Message, encode, is_request, lines, parse

_STDIN, _STDOUT = 0, 1
_CHUNK = 2**18
_GONE = OSError if sys.platform == "win32" else ConnectionError  # There a closed pipe is an "invalid argument".
_LAST_REQUESTS_SECONDS = 5

_one_line_at_a_time = threading.Lock()


async def serve_stdio(proxy: Proxy) -> None:
    """Until the input ends or a signal comes. Raises `ServerError` if the server goes first."""
    stopped, source = stop_signal(), _take_input()
    session = await Session.open(proxy, _tell, proxy.caller)
    reading = asyncio.create_task(_read(session, source))
    try:
        ends: list[asyncio.Future[Any]] = [reading, stopped, session.gone]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        if session.gone.done():
            raise ServerError(session.gone.result())
        if reading.done():
            reading.result()
    finally:
        reading.cancel()
        await session.close()


def _take_input() -> int:
    """Nothing else is to touch it. On Windows, loading a library would wait for the read that is under way."""
    source, nothing = os.dup(_STDIN), os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, _STDIN)
    os.close(nothing)
    return source


async def _read(session: Session, source: int) -> None:
    # In threads, because asyncio cannot wait on a file, and would change the mode of a terminal that others share.
    async for line in lines(lambda: in_thread(lambda: os.read(source, _CHUNK))):
        try:
            message = parse(line)
        except BadMessage as error:
            await _tell(error.response)
            continue
        if is_request(message):
            session.begin(message, _tell)
            await asyncio.sleep(0)  # Lets it go out before the next message.
        else:
            await session.pass_on(message)
    await session.settle(_LAST_REQUESTS_SECONDS)


async def _tell(message: Message) -> None:
    def write() -> None:
        rest = memoryview(encode(message) + b"\n")
        with _one_line_at_a_time, suppress(_GONE):  # A client that has left also ends our input.
            while rest:
                rest = rest[os.write(_STDOUT, rest) :]

    await in_thread(write)
