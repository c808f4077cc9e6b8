"""The proxy as a service."""

import resource
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from handrail.gateways.chat.proxy import Proxy
from handrail.gateways.listening import on_port, stop_signal

_GRACE_SECONDS = 4  # Twice this stays inside the ten seconds that Docker allows.
_OPEN_FILES = 10_240  # The most that macOS grants.


@asynccontextmanager
async def listening(proxy: Proxy, host: str, port: int) -> AsyncIterator[str]:
    """Serves while inside, and yields its URL. On leaving, requests that are under way get some time to finish."""
    try:
        async with on_port(proxy.answer, host, port, _GRACE_SECONDS) as url:
            yield url
    finally:
        await proxy.close()


async def serve_until_stopped(proxy: Proxy, host: str, port: int, on_ready: Callable[[str], object]) -> None:
    """Serves until a signal comes."""
    _allow_many_files()
    stopped = stop_signal()
    async with listening(proxy, host, port) as url:
        on_ready(url)
        await stopped


def _allow_many_files() -> None:
    """A stream takes two descriptors, and a shell starts with 1,024 or 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, _OPEN_FILES) if hard > 0 else _OPEN_FILES, hard))
