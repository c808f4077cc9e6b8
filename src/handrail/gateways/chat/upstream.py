"""The server that the proxy stands in front of."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from handrail.core.errors import InputError
from handrail.gateways.chat.errors import ProxyError
from handrail.gateways.http import reason_of
from handrail.providers import anthropic, openai
from handrail.providers.transport import Pool

_CONNECT_SECONDS = 10
_ONE_HOP = (
    *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "trailer"),
    *("transfer-encoding", "upgrade", "host", "expect"),
    *("content-length", "content-encoding", "accept-encoding"),  # Bodies are unpacked, and may be rewritten.
)


class Upstream:
    def __init__(self, base_url: str, timeout: float, deadline: float = 3600) -> None:
        """`timeout` is how many seconds the server may stay silent, and `deadline` how many a whole answer may take."""
        url = _checked(base_url)
        base = str(url.with_query(None).with_fragment(None)).rstrip("/")
        completions = openai.path(base if url.path.strip("/") else f"{base}/v1")
        messages = anthropic.path(base)
        self._urls = {
            "/v1/chat/completions": completions,
            "/v1/messages": messages,
            "/v1/models": completions.removesuffix("chat/completions") + "models",
        }
        self._anthropic_models = messages.removesuffix("messages") + "models"
        self._query, self._pool = url.raw_query_string, Pool()
        self._timeout = aiohttp.ClientTimeout(deadline, connect=min(timeout, _CONNECT_SECONDS), sock_read=timeout)

    @asynccontextmanager
    async def call(self, request: web.BaseRequest, body: bytes | None) -> AsyncIterator[aiohttp.ClientResponse]:
        """Sends the request on. Leaving before the answer's end closes the connection, which stops the model."""
        try:
            async with self._pool.client.request(
                request.method,
                self._url(request),
                headers=end_to_end(request.headers),
                data=body,
                allow_redirects=False,
                timeout=self._timeout,
            ) as answer:
                if 300 <= answer.status < 400:  # Passed on, it would lead the client around the guards.
                    raise ProxyError(502, f"The upstream answered {answer.status}, and redirects are not followed.")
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
        except aiohttp.ClientConnectorError as error:
            raise ProxyError(502, f"Cannot connect to the upstream: {reason_of(error)}.") from None
        except aiohttp.ClientError as error:
            raise ProxyError(502, f"The upstream's answer broke off ({type(error).__name__}).") from None

    async def close(self) -> None:
        await self._pool.close()

    def _url(self, request: web.BaseRequest) -> URL:
        url = self._urls[request.path]
        if request.path == "/v1/models" and "anthropic-version" in request.headers:
            url = self._anthropic_models
        query = "&".join(filter(None, (self._query, request.rel_url.raw_query_string)))
        return URL(f"{url}?{query}" if query else url, encoded=True)


def end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    kept = headers.copy()
    for name in (*_ONE_HOP, *headers.get("connection", "").split(",")):
        kept.popall(name.strip(), None)
    return kept


def _checked(base_url: str) -> URL:
    try:
        url = URL(base_url)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise InputError("--upstream should be an http or https URL, such as https://api.openai.com/v1.")
    if url.user or url.password:
        raise InputError("--upstream cannot hold a user or a password. Each client sends its own credentials.")
    return url
