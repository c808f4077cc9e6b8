"""Fetching a URL, with a decision before every hop of a redirect."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self, TypedDict, Unpack

import ada_url
import aiohttp
from yarl import URL

from handrail.core.hosts import BadUrl, parse_origin
from handrail.core.waiting import finish
from handrail.gateways.own_tools import FETCH, rule_on_url
from handrail.guard import Blocked, Guard
from handrail.guard.calling import GuardedCall
from handrail.guard.decision import denial
from handrail.guard.engine import Engine
from handrail.guard.history import current
from handrail.permissions.ruling import INVALID_CALL

_REDIRECTS = {301, 302, 303, 307, 308}
# Any other header may be a credential.
_FOR_ANY_ORIGIN = {"accept", "accept-language", "content-type", "range", "user-agent"}
_FROM_THE_REQUEST_ITSELF = {"host", "content-length", "transfer-encoding"}


class FetchOptions(TypedDict, total=False):
    method: str
    headers: Mapping[str, str]
    body: str | bytes
    max_redirects: int
    max_bytes: int
    """Of the body, once it is decompressed."""
    timeout: float
    """Seconds for all the hops together. Waiting for an approval does not count."""


@dataclass(frozen=True, slots=True)
class Fetched:
    url: str
    """Where the last hop led."""
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def text(self) -> str:
        """The body as UTF-8."""
        return self.body.decode(errors="replace")


def fetch(guard: Guard, url: str, **options: Unpack[FetchOptions]) -> Fetched:
    """The response, whatever its status. Raises `Blocked`, or `ConnectionError` if a server cannot be reached."""
    conversation = current.get()

    async def in_conversation() -> Fetched:
        current.set(conversation)
        return await afetch(guard, url, **options)

    return finish(in_conversation(), waits=True)


async def afetch(guard: Guard, url: str, **options: Unpack[FetchOptions]) -> Fetched:
    if unknown := options.keys() - FetchOptions.__annotations__.keys():
        raise TypeError(f'fetch has no option "{min(unknown)}"')
    engine = guard._engine.for_own_tool(rule_on_url)
    hop = _Hop(url, options.get("method", "GET").upper(), options.get("headers", {}), options.get("body"))
    with GuardedCall(engine, FETCH, hop.arguments, current.get()) as call:
        hop = replace(hop, **await call.admit())
        fetched = await _Journey(engine, options).follow(hop)
        text = await call.deliver(fetched.text)
    return fetched if text == fetched.text else replace(fetched, body=text.encode())


@dataclass(frozen=True, slots=True)
class _Hop:
    url: str
    method: str
    headers: Mapping[str, str]
    body: str | bytes | None

    @property
    def arguments(self) -> dict[str, Any]:
        """What guards, approvers and receipts see. The headers are left out, since they hold the credentials."""
        body = self.body.decode(errors="replace") if isinstance(self.body, bytes) else self.body
        return {"url": self.url, "method": self.method} | ({} if body is None else {"body": body})

    def redirected(self, status: int, url: str) -> Self:
        """As a browser follows it."""
        headers = self.headers
        if ada_url.URL(url).origin != ada_url.URL(self.url).origin:
            headers = {name: value for name, value in headers.items() if name.lower() in _FOR_ANY_ORIGIN}
        if (status == 303 and self.method != "HEAD") or (status in (301, 302) and self.method == "POST"):
            headers = {name: value for name, value in headers.items() if name.lower() != "content-type"}
            return replace(self, url=url, method="GET", headers=headers, body=None)
        return replace(self, url=url, headers=headers)


class _Journey:
    def __init__(self, engine: Engine, options: FetchOptions) -> None:
        self._engine = engine
        self._max_redirects, self._max_bytes = options.get("max_redirects", 10), options.get("max_bytes", 10_000_000)
        self._timeout = self._seconds_left = options.get("timeout", 30)

    async def follow(self, hop: _Hop) -> Fetched:
        """Starts with a hop that has been admitted."""
        fetched = await self._request(hop)
        redirects = 0
        while _is_redirect(fetched.status, fetched.headers):
            if (redirects := redirects + 1) > self._max_redirects:
                self._stop(hop, "limits", f"It was redirected more than {self._max_redirects} times.")
            try:
                hop = hop.redirected(fetched.status, ada_url.join_url(fetched.url, fetched.headers["Location"]))
            except ValueError:
                self._stop(hop, INVALID_CALL, "It was redirected to something that is not a URL.")
            decision = await self._engine.enforce_tool(FETCH, hop.arguments, {})
            changes = {name: new for name, new in (decision.arguments or {}).items() if new != hop.arguments[name]}
            try:
                fetched = await self._request(hop := replace(hop, **changes))
            except Exception as error:
                self._engine.enforcer.end(decision, "failed", type(error).__name__)
                raise
            self._engine.enforcer.end(decision, "succeeded")
        return fetched

    async def _request(self, hop: _Hop) -> Fetched:
        started = time.monotonic()
        try:
            origin = parse_origin(hop.url)
            async with asyncio.timeout(self._seconds_left):
                return await self._send(hop)
        except BadUrl as error:
            self._stop(hop, INVALID_CALL, f"The URL {error}.")
        except TimeoutError:
            self._stop(hop, "limits", f"It took more than {self._timeout:g} seconds.")
        except aiohttp.ClientError as error:
            raise ConnectionError(f"{origin} could not be fetched: {type(error).__name__}") from error
        finally:
            self._seconds_left -= time.monotonic() - started

    async def _send(self, hop: _Hop) -> Fetched:
        # Parsers disagree on the host of a strange URL, so the client gets the spelling that was decided.
        url = ada_url.normalize_url(hop.url)
        headers = {name: value for name, value in hop.headers.items() if name.lower() not in _FROM_THE_REQUEST_ITSELF}
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as session,
            session.request(
                hop.method, URL(url, encoded=True), headers=headers, data=hop.body, allow_redirects=False
            ) as response,
        ):
            body = b"" if _is_redirect(response.status, response.headers) else await self._read(hop, response)
            return Fetched(url, response.status, response.headers, body)

    async def _read(self, hop: _Hop, response: aiohttp.ClientResponse) -> bytes:
        body = bytearray()
        async for piece in response.content.iter_any():
            body += piece
            if len(body) > self._max_bytes:
                self._stop(hop, "limits", f"The response is larger than {self._max_bytes:,} bytes.")
        return bytes(body)

    def _stop(self, hop: _Hop, rule: str, reason: str) -> NoReturn:
        refusal = replace(denial("tool_call", rule, reason, FETCH), arguments=hop.arguments)
        raise Blocked(self._engine.enforcer.record(refusal)) from None


def _is_redirect(status: int, headers: Mapping[str, str]) -> bool:
    return status in _REDIRECTS and "Location" in headers
