"""Which proxy a request goes through, by HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY.

aiohttp's `trust_env` would also send the passwords in .netrc, and takes a thread for each request.
"""

from contextlib import suppress
from functools import cache
from ipaddress import ip_address, ip_network
from urllib.request import getproxies_environment

from yarl import URL

from handrail.core.errors import InputError

_THIS_MACHINE = ("localhost", "127.0.0.0/8", "::1", "0.0.0.0", "::")


class Proxies:
    """The variables as they are now."""

    def __init__(self) -> None:
        self._named = getproxies_environment()
        self._direct = (*_THIS_MACHINE, *self._named.pop("no", "").lower().replace(",", " ").split())
        self._for_origin = cache(self._choose)

    def for_url(self, url: str | URL) -> URL | None:
        """None if it is reached directly. Raises `InputError` for a proxy that cannot be used."""
        if not self._named:
            return None
        url = URL(url)
        return self._for_origin(url.scheme, url.raw_host or "", url.port)

    def _choose(self, scheme: str, host: str, port: int | None) -> URL | None:
        name = scheme if scheme in self._named else "all"
        if name not in self._named or any(_covers(entry, host.removesuffix("."), port) for entry in self._direct):
            return None
        written = self._named[name].strip()
        with suppress(ValueError):
            proxy = URL(written if "://" in written else f"http://{written}")
            if proxy.scheme in ("http", "https") and proxy.host:
                return proxy
        # The value is not shown, since it may hold a password.
        raise InputError(
            f"{name.upper()}_PROXY should be an HTTP proxy, such as http://proxy.corp.test:3128. "
            f"To reach {host} without it, add that to NO_PROXY."
        )


def _covers(entry: str, host: str, port: int | None) -> bool:
    """An entry of NO_PROXY is `*`, a range of addresses, or a host with those under it and perhaps a port."""
    if entry.count(":") == 1 or "]:" in entry:
        entry = entry.removesuffix(f":{port}")
    entry = entry.strip("[]")
    try:
        return ip_address(host) in ip_network(entry, strict=False)
    except ValueError:
        return entry == "*" or f".{host}".endswith(f".{entry.removeprefix('*.').strip('.')}")
