"""The server that the proxy stands in front of."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from handrail.core.errors import InputError, reason_of
from handrail.gateways.callers import CALLER_HEADER
from handrail.gateways.chat.errors import ProxyError
from handrail.gateways.http import http_url
from handrail.providers.transport import Pool

TOKEN_HEADER = "Handrail-Token"
REQUEST_HEADER = "Handrail-Request-Id"
APPROVAL_HEADER = "Handrail-Approval"
CREDENTIALS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")

_CONNECT_SECONDS = 10
_PROXY_REFUSED = "The proxy on the way to the upstream refused the connection with HTTP {}."
_ENDPOINT = re.compile(r"/(?:chat/completions|responses|messages)$")
_AZURES = re.compile(r"(?:/openai(?:/deployments/[^/]+)?)?(?:/v1)?$")
_VERSION = re.compile(r"/v1(?:alpha|beta1?)?$")
_ONE_HOP = {
    *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "trailer"),
    *("transfer-encoding", "upgrade", "host", "expect"),
    *map(str.lower, (CALLER_HEADER, TOKEN_HEADER, REQUEST_HEADER, APPROVAL_HEADER)),
    *("content-length", "content-encoding", "accept-encoding"),  # Bodies are unpacked, and may be rewritten.
}


class Upstream:
    def __init__(self, base_url: str, timeout: float, deadline: float = 3600) -> None:
        """`timeout` is how many seconds the server may stay silent, and `deadline` how many a whole answer may take."""
        url = http_url(base_url, "--upstream", "https://api.openai.com/v1")
        if url.user or url.password:
            raise InputError("--upstream cannot hold a user or a password. Each client sends its own credentials.")
        self._origin, self._base = str(url.origin()), _ENDPOINT.sub("", url.raw_path.rstrip("/"))
        self._query, self._pool = url.raw_query_string, Pool()
        self._pool.proxies.for_url(url)  # A proxy that cannot be used stops the start, and not each request.
        self._url = lru_cache(maxsize=64)(self._url_for)
        self._timeout = aiohttp.ClientTimeout(deadline, connect=min(timeout, _CONNECT_SECONDS), sock_read=timeout)

    @asynccontextmanager
    async def call(
        self, request: web.BaseRequest, api: str, body: bytes | None, *, get: str = "", again: bool = False
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Sends the request on. Leaving before the answer's end closes the connection, which stops the model.

        `get` is another path and query to ask for instead, with the same credentials.
        """
        headers = end_to_end(request.headers)
        if again:  # With the first request's key, a server would give the first answer.
            headers.popall("idempotency-key", None)
        try:
            async with self._pool.request(
                "GET" if get else request.method,
                self._url(api, get or request.rel_url.raw_path, request.rel_url.raw_query_string),
                headers=headers,
                data=body,
                timeout=self._timeout,
            ) as answer:
                if 300 <= answer.status < 400:  # Passed on, it would lead the client around the guards.
                    raise ProxyError(502, f"The upstream answered {answer.status}, and redirects are not followed.")
                if answer.status == 407:  # The client would take it for a demand of its own proxy.
                    raise ProxyError(502, _PROXY_REFUSED.format(answer.status))
                yield answer
        except aiohttp.ConnectionTimeoutError:
            raise ProxyError(504, "The upstream did not accept a connection in time.") from None
        except aiohttp.SocketTimeoutError:
            raise ProxyError(
                504, f"The upstream sent nothing for {self._timeout.sock_read:g} s. See --timeout."
            ) from None
        except TimeoutError:
            raise ProxyError(
                504, f"The upstream did not finish in {self._timeout.total:g} s. See --deadline."
            ) from None
        except aiohttp.ClientSSLError:
            raise ProxyError(502, "Cannot connect to the upstream: the TLS handshake failed.") from None
        except aiohttp.ClientHttpProxyError as error:
            raise ProxyError(502, _PROXY_REFUSED.format(error.status)) from None
        except aiohttp.ClientProxyConnectionError as error:
            raise ProxyError(
                502, f"Cannot connect to the proxy on the way to the upstream: {reason_of(error)}."
            ) from None
        except aiohttp.ClientConnectorError as error:
            raise ProxyError(502, f"Cannot connect to the upstream: {reason_of(error)}.") from None
        except aiohttp.ClientError as error:
            raise ProxyError(502, f"The upstream's answer broke off ({type(error).__name__}).") from None

    async def close(self) -> None:
        await self._pool.close()

    def _url_for(self, api: str, asked: str, clients_query: str) -> URL:
        """OpenAI's clients have the API's version in their base URL. The others put it in each path."""
        path, _, query = asked.partition("?")
        if path.startswith("/openai/"):
            path = _AZURES.sub("", self._base) + path
        elif api in ("openai", "responses"):
            path = (self._base or "/v1") + path.removeprefix("/v1")
        else:
            path = _VERSION.sub("", self._base) + path
        query = "&".join(filter(None, (self._query, clients_query, query)))
        return URL(f"{self._origin}{path}?{query}".removesuffix("?"), encoded=True)


def end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    kept = headers.copy()
    for name in _ONE_HOP.intersection(map(str.lower, headers)):
        del kept[name]
    for name in headers.get("connection", "").split(","):
        kept.popall(name.strip(), None)
    return kept
