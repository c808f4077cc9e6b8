"""The proxy as a service, and one request's way through it."""

import gc
import logging
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import NamedTuple

from aiohttp import ClientResponse, web

from handrail.core.conversation import Message
from handrail.core.errors import Problem
from handrail.core.history import History
from handrail.core.json import decode_json
from handrail.gateways.chat import anthropic, openai
from handrail.gateways.chat.answer import Answer
from handrail.gateways.chat.errors import ANSWER, ProxyError, reading
from handrail.gateways.chat.relay import Channel, Relay, relay_stream
from handrail.gateways.chat.upstream import Upstream, end_to_end
from handrail.gateways.http import on_port, read_body, stop_signal
from handrail.policy.decision import Blocked
from handrail.policy.engine import Engine
from handrail.policy.requests import RequestGuard, rewritten
from handrail.providers.codecs import CODECS, Codec
from handrail.providers.events import write_json
from handrail.providers.fields import Json
from handrail.providers.messages import read_request
from handrail.providers.transport import LARGEST_REPLY

logger = logging.getLogger("handrail.serve")


MOST_MESSAGES = 10_000


class _Api(NamedTuple):
    codec: Codec
    relay: Callable[[Json, Callable[[], Answer]], Relay]


_OPENAI, _ANTHROPIC = _Api(CODECS["openai"], openai.Relay), _Api(CODECS["anthropic"], anthropic.Relay)
_APIS = {"/v1/chat/completions": _OPENAI, "/v1/messages": _ANTHROPIC}


class Proxy:
    def __init__(self, engine: Engine, upstream: Upstream, largest_body: int) -> None:
        self._engine, self._upstream, self._largest_body = engine, upstream, largest_body
        self._requests = RequestGuard(asks_again=True)

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        api, channel = _api_of(request), Channel(request)
        try:
            return await self._route(request, api, channel)
        except ProxyError as raised:
            failure = raised
        except Exception as error:  # Its message and its traceback could quote the text.
            failure = ProxyError(500, f"The request could not be handled ({type(error).__name__}).")
        if failure.status >= 500:
            logger.error("%d: %s", failure.status, failure)
        body = api.codec.write_error(failure.status, f"Handrail: {failure}")
        if not channel.is_open:
            return web.json_response(body, status=failure.status)
        await channel.send(api.codec.write_event(body))
        return channel.response

    async def close(self) -> None:
        await self._upstream.close()

    async def _route(self, request: web.BaseRequest, api: _Api, channel: Channel) -> web.StreamResponse:
        match request.method, request.path:
            case "POST", path if path in _APIS:
                raw = await self._read(request)
                with reading("The request", 400):
                    body = _read_object(raw)
                with channel.kept_alive() if body.get("stream") else nullcontext():
                    return await self._chat(request, raw, body, api, channel)
            case "GET" | "HEAD", "/health":
                return web.json_response({"status": "ok"})
            case "GET", "/v1/models":
                async with self._upstream.call(request, None) as answer:
                    return _passed_on(answer, await _whole(answer))
        raise ProxyError(404, f"This route cannot be guarded, so it is refused. Use POST {' or POST '.join(_APIS)}.")

    async def _read(self, request: web.BaseRequest) -> bytes:
        most = self._largest_body
        try:
            body = None if (request.content_length or 0) > most else await read_body(request.content, most)
        except web.RequestPayloadError:
            raise ProxyError(400, "The request's body cannot be unpacked.") from None
        if body is None:
            raise ProxyError(413, f"The request is larger than {most:,} bytes. See --max-body.")
        return body

    async def _chat(
        self, request: web.BaseRequest, raw: bytes, body: Json, api: _Api, channel: Channel
    ) -> web.StreamResponse:
        with reading("The request", 400):
            try:
                history, changed = await self._clear_request(body)
            except Blocked as blocked:
                filtered = api.codec.write_filtered(body, blocked.message)
                if not body.get("stream"):
                    return web.json_response(filtered)
                await channel.send(api.codec.write_stream(body, filtered))
                return channel.response
        new_answer = partial(Answer, self._engine, history, may_call=bool(body.get("tools") or body.get("functions")))
        channel.waiting_for_status = True
        async with self._upstream.call(request, write_json(body) if changed else raw) as answer:
            if answer.ok and answer.content_type == "text/event-stream":
                channel.response.headers.update(end_to_end(answer.headers))
                channel.waiting_for_status = False
                await relay_stream(answer.content, api.relay(body, new_answer), channel)
                return channel.response
            raw = await _whole(answer)
        if channel.is_open:
            raise ProxyError(502, f"The upstream answered {answer.status}, and not with a stream.")
        with reading(ANSWER, 502):
            cleared = _clear_reply(raw, api.codec, new_answer) if answer.ok else _clear_error(raw, new_answer())
            return _passed_on(answer, await cleared)

    async def _clear_request(self, body: Json) -> tuple[list[Message], bool]:
        """Rewrites `body` in place. Gives the history that the model will see, and whether anything changed."""
        if isinstance(body.get("messages"), list) and len(body["messages"]) > MOST_MESSAGES:
            raise Problem(f"has more than {MOST_MESSAGES:,} messages")
        drafts, rest = read_request(body)
        history, changed = [draft.message() for draft in drafts], False
        if rest.parts and self._engine.rules("input"):
            decision = await self._engine.enforce(rest.message(), "input", {"messages": History(history)})
            if decision.replaced:
                raise Blocked(decision)
            changed = rest.put(decision.parts or rest.parts)
        for index, rewrite in enumerate(await self._requests.clear(self._engine, history, {})):
            if rewrite is not None:
                draft, history[index], changed = drafts[index], rewritten(history[index], rewrite), True
                if isinstance(rewrite, str):
                    draft.replace_with(rewrite)
                else:
                    draft.put(rewrite)
        return history, changed


def _read_object(raw: bytes) -> Json:
    """A JSON object with no key given twice: the next parser might keep the value that no guard saw."""
    if not isinstance(data := decode_json(raw.decode()), dict):
        raise Problem("is not a JSON object")
    return data


async def _clear_reply(raw: bytes, codec: Codec, new_answer: Callable[[], Answer]) -> bytes:
    """The same bytes, unless a guard changed something."""
    reply, changed = _read_object(raw), False
    if reply.get("error"):  # Whatever stands beside it has not been checked.
        return await _clear_error(
            write_json({key: reply[key] for key in ("type", "error") if key in reply}), new_answer()
        )
    if not (drafts := codec.read_reply(reply)):
        raise Problem("has no choice in it")
    for index, draft in enumerate(drafts):
        if (conclusion := await new_answer().conclude(draft)).changed:
            codec.end_reply(reply, index, conclusion.ending, conclusion.notice)
            changed = True
    return write_json(reply) if changed else raw


async def _clear_error(raw: bytes, answer: Answer) -> bytes:
    try:
        body = _read_object(raw)
    except ValueError:
        body = {"error": {"message": raw.decode(errors="replace")}}
    return write_json(body) if await answer.clear_error(body) else raw


async def _whole(answer: ClientResponse) -> bytes:
    if (body := await read_body(answer.content, LARGEST_REPLY)) is None:
        raise ProxyError(502, f"{ANSWER} is larger than {LARGEST_REPLY:,} bytes.")
    return body


def _passed_on(answer: ClientResponse, body: bytes) -> web.Response:
    return web.Response(status=answer.status, headers=end_to_end(answer.headers), body=body)


def _api_of(request: web.BaseRequest) -> _Api:
    speaks_anthropic = request.path.startswith("/v1/messages") or "anthropic-version" in request.headers
    return _APIS.get(request.path) or (_ANTHROPIC if speaks_anthropic else _OPENAI)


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
        gc.freeze()  # What has been loaded stays, so no collection has to go through it.
        gc.set_threshold(10_000)
        on_ready(url)
        await stopped


def _allow_many_files() -> None:
    """A stream takes two descriptors, and a shell starts with 1,024 or 256. Windows has no such limit."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, _OPEN_FILES) if hard > 0 else _OPEN_FILES, hard))
