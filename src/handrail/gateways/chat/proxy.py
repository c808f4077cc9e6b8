"""One request's way through the proxy."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Protocol

from aiohttp import ClientResponse, web

from handrail.gateways.bodies import read_body
from handrail.gateways.chat import anthropic, openai
from handrail.gateways.chat.answer import Answer
from handrail.gateways.chat.channel import Channel
from handrail.gateways.chat.relaying import Relay, relay_stream
from handrail.gateways.chat.requests import RequestGuard
from handrail.gateways.chat.upstream import Upstream, end_to_end
from handrail.gateways.chat.wire import ANSWER, Fault, Json, read_object, reading, write_json
from handrail.guard import Blocked
from handrail.guard.engine import Engine
from handrail.models.transport import LARGEST_REPLY

logger = logging.getLogger("handrail.serve")


class Api(Protocol):
    """What the module of each API has."""

    @property
    def Stream(self) -> Callable[[Json, Callable[[], Answer]], Relay]: ...
    async def clear(self, reply: Json, new_answer: Callable[[], Answer]) -> bool: ...
    def filtered(self, request: Json, message: str) -> Json: ...
    def filtered_stream(self, request: Json, message: str) -> bytes: ...
    def error(self, fault: Fault) -> Json: ...
    def event(self, data: Json) -> bytes: ...


_APIS: dict[str, Api] = {"/v1/chat/completions": openai, "/v1/messages": anthropic}


class Proxy:
    def __init__(self, engine: Engine, upstream: Upstream, largest_body: int) -> None:
        self._engine, self._upstream, self._largest_body = engine, upstream, largest_body
        self._requests = RequestGuard(engine)

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        api, channel = _api_of(request), Channel(request)
        try:
            return await self._route(request, api, channel)
        except Fault as raised:
            fault = raised
        except Exception as error:  # Its message and its traceback could quote the text.
            fault = Fault(500, f"The request could not be handled ({type(error).__name__}).")
        if fault.status >= 500:
            logger.error("%d: %s", fault.status, fault)
        if not channel.is_open:
            return web.json_response(api.error(fault), status=fault.status)
        await channel.send(api.event(api.error(fault)))
        return channel.response

    async def close(self) -> None:
        await self._upstream.close()

    async def _route(self, request: web.BaseRequest, api: Api, channel: Channel) -> web.StreamResponse:
        match request.method, request.path:
            case "POST", path if path in _APIS:
                raw = await self._read(request)
                with reading("The request", 400):
                    body = read_object(raw.decode())
                with channel.kept_alive() if body.get("stream") else nullcontext():
                    return await self._chat(request, raw, body, api, channel)
            case "GET" | "HEAD", "/health":
                return web.json_response({"status": "ok"})
            case "GET", "/v1/models":
                async with self._upstream.call(request, None) as answer:
                    return _passed_on(answer, await _whole(answer))
        raise Fault(404, f"This route cannot be guarded, so it is refused. Use POST {' or POST '.join(_APIS)}.")

    async def _read(self, request: web.BaseRequest) -> bytes:
        most = self._largest_body
        try:
            body = None if (request.content_length or 0) > most else await read_body(request.content, most)
        except web.RequestPayloadError:
            raise Fault(400, "The request's body cannot be unpacked.") from None
        if body is None:
            raise Fault(413, f"The request is larger than {most:,} bytes. See --max-body.")
        return body

    async def _chat(
        self, request: web.BaseRequest, raw: bytes, body: Json, api: Api, channel: Channel
    ) -> web.StreamResponse:
        with reading("The request", 400):
            try:
                history, changed = await self._requests.clear(body)
            except Blocked as blocked:
                if not body.get("stream"):
                    return web.json_response(api.filtered(body, blocked.message))
                await channel.send(api.filtered_stream(body, blocked.message))
                return channel.response
        new_answer = partial(Answer, self._engine, history, may_call=bool(body.get("tools") or body.get("functions")))
        channel.waiting_for_status = True
        async with self._upstream.call(request, write_json(body) if changed else raw) as answer:
            if answer.ok and answer.content_type == "text/event-stream":
                channel.response.headers.update(end_to_end(answer.headers))
                channel.waiting_for_status = False
                await relay_stream(answer.content, api.Stream(body, new_answer), channel)
                return channel.response
            raw = await _whole(answer)
        if channel.is_open:
            raise Fault(502, f"The upstream answered {answer.status}, and not with a stream.")
        if answer.ok:
            with reading(ANSWER, 502):
                reply = read_object(raw.decode())
                if reply.get("error"):  # Whatever stands beside it has not been checked.
                    raw = write_json({key: reply[key] for key in ("type", "error") if key in reply})
                elif await api.clear(reply, new_answer):
                    raw = write_json(reply)
        return _passed_on(answer, raw)


async def _whole(answer: ClientResponse) -> bytes:
    if (body := await read_body(answer.content, LARGEST_REPLY)) is None:
        raise Fault(502, f"{ANSWER} is larger than {LARGEST_REPLY:,} bytes.")
    return body


def _passed_on(answer: ClientResponse, body: bytes) -> web.Response:
    return web.Response(status=answer.status, headers=end_to_end(answer.headers), body=body)


def _api_of(request: web.BaseRequest) -> Api:
    speaks_anthropic = request.path.startswith("/v1/messages") or "anthropic-version" in request.headers
    return _APIS.get(request.path) or (anthropic if speaks_anthropic else openai)
