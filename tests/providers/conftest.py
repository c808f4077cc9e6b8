import os
import socket
import ssl
from contextlib import ExitStack

import aiohttp.connector
import pytest
from corporate import ForwardProxy, write_certificate

from handrail.providers import retries
from handrail.providers.well_known import PROVIDERS


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """No key or proxy of the developer's is read, and no real host is looked up. Names under .test lead to loopback."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name in (name for provider in PROVIDERS.values() for name in provider.variables):
        monkeypatch.delenv(name, raising=False)
    look_up = socket.getaddrinfo

    def on_loopback(host, *rest, **options):
        assert host in ("localhost", "127.0.0.1") or host.endswith(".test"), f"{host} was about to be called"
        return look_up("127.0.0.1", *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", on_loopback)


@pytest.fixture
def waits(monkeypatch):
    """The waits between attempts, which are noted and not spent."""
    noted, wait = [], retries._wait
    monkeypatch.setattr(retries, "_wait", lambda state: noted.append(wait(state)) or 0)
    return noted


@pytest.fixture
def behind_a_proxy(monkeypatch, tmp_path):
    """Puts a server behind a proxy, as these hosts. The variables name the proxy, and its authority is trusted."""
    with ExitStack() as stack:

        def behind_a_proxy(server, *hosts):
            write_certificate(certificate := tmp_path / "authority.pem", hosts)
            proxy = stack.enter_context(ForwardProxy(stack.enter_context(server), certificate))
            for name, value in {
                "HTTP_PROXY": proxy.url,
                "HTTPS_PROXY": proxy.url,
                "SSL_CERT_FILE": certificate,
            }.items():
                monkeypatch.setenv(name, str(value))
            # aiohttp has read SSL_CERT_FILE when it was imported.
            trusting = ssl.create_default_context(cafile=certificate)
            monkeypatch.setattr(aiohttp.connector, "_SSL_CONTEXT_VERIFIED", trusting)
            return proxy

        yield behind_a_proxy
