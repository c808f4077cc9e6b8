"""Fetching a URL, with a decision before every hop of a redirect."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self, TypedDict, Unpack

import ada_url
import aiohttp
from yarl import URL

from handrail.core.concurrency import finish
from handrail.core.conversation import Message
from handrail.core.hosts import BadUrl, parse_origin
from handrail.core.receipt import Cause
from handrail.gateways.files import media_of
from handrail.policy.conversation import Scope, current
from handrail.policy.decision import Blocked, denial
from handrail.policy.engine import Engine
from handrail.policy.guard import Guard
from handrail.policy.interception import is_held
from handrail.policy.permissions.boundary import FETCH, rule_on_url
from handrail.policy.permissions.ruling import INVALID_CALL
from handrail.policy.telemetry import continuing, current_trace
from handrail.policy.tool_calls import GuardedCall
from handrail.providers.fields import text_in

_REDIRECTS = {301, 302, 303, 307, 308}
# Any other header may be a credential.
_FOR_ANY_ORIGIN = {"accept", "accept-language", "content-type", "range", "user-agent"}
_FROM_THE_REQUEST_ITSELF = {"host", "content-length", "transfer-encoding"}
_UNREAD = (
    "It is no image, no audio and no text in the charset that its header names, or UTF-8, so it cannot be checked."
)


class FetchOptions(TypedDict, total=False):
    method: str
    headers: Mapping[str, str]
    body: str | bytes
    max_redirects: int
    max_bytes: int
    timeout: float


@dataclass(frozen=True, slots=True)
class Fetched:
    """The response that `fetch` returns."""

    url: str
    """Where the last hop led."""
    status: int
    headers: Mapping[str, str]
    body: bytes
    encoding: str = "utf-8"
    """The charset that its `Content-Type` names, if any."""

    @property
    def text(self) -> str:
        """The body in its encoding, which is what guards read. An enforcing guard withholds one that is not in it."""
        return self.body.decode(self.encoding, errors="replace")


def fetch(guard: Guard, url: str, **options: Unpack[FetchOptions]) -> Fetched:
    """Fetches a URL as a guarded call of the tool `fetch`, and returns the response, whatever its status.

    Raises `Blocked` if the policy denies a hop or the body, and `ConnectionError` if a server cannot be reached.

    Args:
        guard: Its `hosts` rules and guards decide the request, each redirect, and the body.
        url: An http or https URL.
        method: `GET` by default.
        headers: Guards and receipts never see them. A redirect to another origin drops any that may be a credential.
        body: The request's body, as text or bytes.
        max_redirects: 10 by default.
        max_bytes: The largest body to accept, once it is decompressed. 10,000,000 by default.
        timeout: Seconds for all hops together, 30 by default. Waiting for an approval does not count.
    """
    scope, trace = Scope.now(), current_trace()

    async def in_scope() -> Fetched:
        with scope.applied(), continuing(trace):
            return await afetch(guard, url, **options)

    return finish(in_scope(), waits=True)


async def afetch(guard: Guard, url: str, **options: Unpack[FetchOptions]) -> Fetched:
    """`fetch` as a coroutine.

    Args:
        guard: Its `hosts` rules and guards decide the request, each redirect, and the body.
        url: An http or https URL.
        options: `method`, `headers`, `body`, `max_redirects`, `max_bytes` and `timeout`, as for `fetch`.
    """
    if unknown := options.keys() - FetchOptions.__annotations__.keys():
        raise TypeError(f'fetch has no option "{min(unknown)}"')
    engine = guard._engine.for_own_tool(rule_on_url)
    hop = _Hop(url, options.get("method", "GET").upper(), options.get("headers", {}), options.get("body"))
    with GuardedCall(engine, FETCH, hop.arguments, current.get()) as call:
        hop = replace(hop, **await call.admit())
        if is_held(call.asked):
            raise Blocked(denial("tool_call", Cause.ERROR, "error", "A test keeps this request from its host.", FETCH))
        fetched = await _Redirects(engine, options).follow(hop)
        is_text = text_in(fetched.body, fetched.encoding) is not None
        media = None if is_text else media_of(fetched.headers.get("Content-Type"))
        text = "" if media else fetched.text
        cleared = (await call.clear(Message("tool", parts=(media,)) if media else text)).text
    if not (is_text or media) and engine.would_enforce("tool_result", FETCH):
        engine.refuse(denial("tool_result", Cause.ERROR, "error", _UNREAD, FETCH))
    return fetched if cleared == text else replace(fetched, body=cleared.encode(), encoding="utf-8")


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


class _Redirects:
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
                self._stop(Cause.LIMIT, f"It was redirected more than {self._max_redirects} times.")
            try:
                hop = hop.redirected(fetched.status, ada_url.join_url(fetched.url, fetched.headers["Location"]))
            except ValueError:
                self._stop(Cause.INVALID_CALL, "It was redirected to something that is not a URL.")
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
            self._stop(Cause.INVALID_CALL, f"The URL {error.what}.")
        except TimeoutError:
            self._stop(Cause.LIMIT, f"It took more than {self._timeout:g} seconds.")
        except aiohttp.ClientError as error:
            raise ConnectionError(f"{origin} could not be fetched: {type(error).__name__}") from error
        finally:
            self._seconds_left -= time.monotonic() - started

    async def _send(self, hop: _Hop) -> Fetched:
        # Parsers disagree on the host of a strange URL, so the client gets the form that was decided.
        url = ada_url.normalize_url(hop.url)
        headers = {name: value for name, value in hop.headers.items() if name.lower() not in _FROM_THE_REQUEST_ITSELF}
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as session,
            session.request(
                hop.method, URL(url, encoded=True), headers=headers, data=hop.body, allow_redirects=False
            ) as response,
        ):
            if _is_redirect(response.status, response.headers):
                return Fetched(url, response.status, response.headers, b"")
            body = await self._read(response)
            await response.read()  # Nothing is left, but until then aiohttp names no encoding.
            return Fetched(url, response.status, response.headers, body, response.get_encoding())

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        body = bytearray()
        async for piece in response.content.iter_any():
            body += piece
            if len(body) > self._max_bytes:
                self._stop(Cause.LIMIT, f"The response is larger than {self._max_bytes:,} bytes.")
        return bytes(body)

    def _stop(self, cause: Cause, reason: str) -> NoReturn:
        """Its receipt has no arguments. That of the request has them, with what guards found masked."""
        rule = "limits" if cause is Cause.LIMIT else INVALID_CALL
        refusal = denial("tool_call", cause, rule, reason, FETCH)
        raise Blocked(self._engine.enforcer.record(refusal)) from None


def _is_redirect(status: int, headers: Mapping[str, str]) -> bool:
    return status in _REDIRECTS and "Location" in headers
