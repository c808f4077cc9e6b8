"""One request's way through the proxy."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from time import perf_counter
from typing import NamedTuple

from aiohttp import ClientResponse, web

from handrail.core.caller import Asker, Caller, asker
from handrail.core.errors import InputError, Problem
from handrail.core.json import decode_json
from handrail.gateways.callers import CALLER_HEADER, caller_in_header
from handrail.gateways.chat import anthropic, gemini, openai, responses
from handrail.gateways.chat.answer import Answer
from handrail.gateways.chat.errors import ANSWER, REQUEST, ProxyError, reading
from handrail.gateways.chat.inputs import Inputs
from handrail.gateways.chat.memory import Memory
from handrail.gateways.chat.metrics import Metrics
from handrail.gateways.chat.recovery import Recovery
from handrail.gateways.chat.relay import LARGEST_STREAM, Channel, Relay, relay_stream
from handrail.gateways.chat.responses import OnReply
from handrail.gateways.chat.routes import Route, api_of, route_of
from handrail.gateways.chat.stored import Continuation, Stored
from handrail.gateways.chat.thoughts import WithheldThoughts
from handrail.gateways.chat.upstream import CREDENTIALS, Upstream, end_to_end
from handrail.gateways.http import READ_TIMEOUT, read_body
from handrail.policy.decision import Blocked
from handrail.policy.engine import Engine
from handrail.providers.codecs import CODECS, Codec
from handrail.providers.events import write_json
from handrail.providers.fields import Json
from handrail.providers.gemini import candidates_asked
from handrail.providers.openai import choices_asked
from handrail.providers.responses import read_compacted
from handrail.providers.transport import LARGEST_REPLY

logger = logging.getLogger("handrail.serve")

_WITH_TOOLS = ("tools", "functions", "prompt", "cachedContent", "cached_content")
_RELAYS: dict[str, Callable[[Json, Callable[[], Answer]], Relay]] = {
    "openai": openai.Relay,
    "anthropic": anthropic.Relay,
    "gemini": gemini.Relay,
}


class _Guards(NamedTuple):
    """A request keeps those that it began with, whatever becomes of the policy."""

    engine: Engine
    inputs: Inputs


@dataclass(slots=True)
class _Call:
    """A client's request, with its body as it came and as guards leave it."""

    request: web.BaseRequest
    guards: _Guards
    api: str
    raw: bytes
    body: Json
    changed: bool = False
    recovery: Recovery | None = None
    arrived: float = field(default_factory=perf_counter)

    @property
    def codec(self) -> Codec:
        return CODECS[self.api]

    @property
    def streamed(self) -> bool:
        return ":stream" in self.request.path if self.api == "gemini" else bool(self.body.get("stream"))

    @property
    def cleared(self) -> bytes:
        return write_json(self.body) if self.changed else self.raw


class Proxy:
    def __init__(
        self,
        engine: Engine,
        upstream: Upstream,
        largest_body: int,
        *,
        retries: int = 0,
        read_timeout: float = READ_TIMEOUT,
        memory: Memory | None = None,
        metrics: Metrics | None = None,
    ) -> None:
        self._upstream, self._largest_body, self.read_timeout = upstream, largest_body, read_timeout
        self._retries, self._memory, self.metrics = retries, memory or Memory(), metrics or Metrics()
        self._stored, self._thoughts = Stored(self._memory), WithheldThoughts(self._memory)
        self.use(engine)

    def use(self, engine: Engine) -> None:
        """For the requests that come from now on."""
        engine.in_force = lambda: self._guards.engine
        self._guards: _Guards = _Guards(engine, Inputs(engine, self._memory))
        self.policy, self.mode = engine.policy.hash, engine.policy.mode

    async def answer(self, request: web.BaseRequest, channel: Channel) -> web.StreamResponse:
        """Each request has a task, and so a context, of its own."""
        route = None
        try:
            route = route_of(request)
            asker.set(Asker(_caller_of(request), account=_owner_of(request), request=channel.id))
            response = await self._serve(request, route, channel)
            self.metrics.answered(route.api, response.status, None if channel.asked_a_person else channel.added)
            return response
        except ProxyError as raised:
            failure = ProxyError(raised.status, str(raised))  # Its traceback would keep every buffer alive.
        except Exception as error:  # Its message and its traceback could quote the text.
            failure = ProxyError(500, f"The request could not be handled ({type(error).__name__}).")
        return await self.refuse(route.api if route else api_of(request), channel, failure)

    async def refuse(self, api: str, channel: Channel, failure: ProxyError) -> web.StreamResponse:
        asker.set(Asker(request=channel.id))
        self._note(failure)
        self.metrics.answered(api, failure.status, None)
        body = CODECS[api].write_error(failure.status, f"Handrail: {failure}")
        if channel.is_open:
            await channel.send(CODECS[api].write_event(body))
            return channel.response
        response = web.json_response(body, status=failure.status)
        if failure.status == 408:
            response.force_close()
        return response

    def _note(self, failure: ProxyError) -> None:
        self.metrics.errors.labels(failure.kind).inc()
        if failure.status >= 500:
            logger.error("%d: %s", failure.status, failure)

    async def close(self) -> None:
        await self._upstream.close()

    async def _serve(self, request: web.BaseRequest, route: Route, channel: Channel) -> web.StreamResponse:
        if route.kind == "plain":
            return await self._pass_on(request, route.api, None)
        raw = await self._read(request)
        with reading(REQUEST, 400):
            call = _Call(request, self._guards, route.api, raw, _read_object(raw))
        if route.kind != "chat":
            await self._clear_measured(call, route)
            return await (
                self._compact(call) if route.kind == "compact" else self._pass_on(request, route.api, call.cleared)
            )
        _require_guardable(call)
        if route.api == "gemini":
            channel.keep_alive = b"\n\n"  # Google's client takes a comment for broken JSON.
        if not call.streamed:
            return await self._chat(call, channel)
        with channel.kept_alive(), self.metrics.streams.track_inprogress():
            return await self._chat(call, channel)

    async def _read(self, request: web.BaseRequest) -> bytes:
        most, content = self._largest_body, request.content
        try:
            if (request.content_length or 0) > most:
                body = None
            elif content.is_eof():
                body = await read_body(content, most)
            else:
                async with asyncio.timeout(self.read_timeout):
                    body = await read_body(content, most)
        except TimeoutError:
            raise ProxyError(
                408, f"The request did not arrive in {self.read_timeout:g} s. See --read-timeout."
            ) from None
        except web.RequestPayloadError:
            raise ProxyError(400, "The request's body cannot be unpacked.") from None
        if body is None:
            raise ProxyError(413, f"The request is larger than {most:,} bytes. See --max-body.")
        return body

    async def _pass_on(self, request: web.BaseRequest, api: str, body: bytes | None) -> web.Response:
        async with self._upstream.call(request, api, body) as answer:
            return _passed_on(answer, await _whole(answer, LARGEST_STREAM))

    async def _compact(self, call: _Call) -> web.Response:
        """OpenAI's summary is encrypted, and comes with the client's own messages. Another server's may be text."""
        async with self._upstream.call(call.request, call.api, call.cleared) as answer:
            raw = await _whole(answer, LARGEST_STREAM)
        searching = Answer(call.guards.engine, None, may_call=False)
        with reading(ANSWER, 502):
            if not answer.ok:
                return _passed_on(answer, await _clear_error(raw, searching))
            changed = await searching.clear_asides(read_compacted(reply := _read_object(raw)))
        return _passed_on(answer, write_json(reply) if changed else raw)

    async def _clear_measured(self, call: _Call, route: Route) -> None:
        """A request whose text is counted or embedded. Its answer has no place for a guard's message."""
        with reading(REQUEST, 400):
            try:
                if route.kind == "embed":
                    call.changed = await call.guards.inputs.clear_embedded(call.body)
                else:
                    call.changed = (await call.guards.inputs.clear_conversation(call.body, call.codec)).changed
            except Blocked as blocked:
                raise ProxyError(400, blocked.message) from None

    async def _chat(self, call: _Call, channel: Channel) -> web.StreamResponse:
        body, codec, owner = call.body, call.codec, asker.get().account
        stored = Continuation(self._stored, owner, body) if call.api == "responses" else None
        with reading(REQUEST, 400):
            earlier = await stored.earlier(partial(self._fetch, call.request)) if stored else _unless_cached(body)
            try:
                history, drafts, call.changed = await call.guards.inputs.clear_conversation(body, codec, earlier)
            except Blocked as blocked:
                channel.added += perf_counter() - call.arrived
                filtered = codec.write_filtered(body, blocked.message)
                if stored:
                    stored.stopped(filtered)
                if not call.streamed:
                    return web.json_response(filtered)
                await channel.send(codec.write_stream(body, filtered))
                return channel.response
            call.changed |= bool(stored and stored.take_detour())
        keep = None
        if history and call.api in ("openai", "anthropic"):  # The others sign their reasoning apart from its words.
            call.changed |= self._thoughts.put_back(owner, history, drafts)
            keep = partial(self._thoughts.keep, owner, history)
        engine = call.guards.engine
        may_deny = engine.enforces("tool_call") or engine.enforces_permissions
        if self._retries and may_deny and choices_asked(body) == candidates_asked(body) == 1:
            call.recovery = Recovery(codec, body, self._retries, partial(self._ask_again, call, channel), self._note)
        new_answer = partial(Answer, engine, history, may_call=_offers_tools(body), keep=keep, recovery=call.recovery)
        on_reply = partial(stored.answered, history) if stored else None
        return await self._ask(call, channel, new_answer, on_reply)

    async def _ask(
        self, call: _Call, channel: Channel, new_answer: Callable[[], Answer], on_reply: OnReply | None
    ) -> web.StreamResponse:
        channel.waiting_for_status = True
        channel.added += perf_counter() - call.arrived
        async with self._upstream.call(call.request, call.api, call.cleared) as answer:
            if answer.ok and answer.content_type == "text/event-stream":
                channel.response.headers.update(end_to_end(answer.headers))
                channel.waiting_for_status = False
                relay = responses.Relay(new_answer, on_reply) if on_reply else _RELAYS[call.api](call.body, new_answer)
                await relay_stream(
                    answer.content, relay, channel, call.recovery.follow_stream() if call.recovery else None
                )
                return channel.response
            raw = await _whole(answer)
        if channel.is_open:
            raise ProxyError(502, f"The upstream answered {answer.status}, and not with a stream.")
        started = perf_counter()
        if call.recovery:
            call.recovery.received = [raw]
        with reading(ANSWER, 502):
            raw = await (
                _clear_reply(raw, call.codec, new_answer, on_reply) if answer.ok else _clear_error(raw, new_answer())
            )
        channel.added += perf_counter() - started
        return _passed_on(answer, raw)

    async def _ask_again(self, call: _Call, channel: Channel, body: bytes) -> tuple[bytes, bool]:
        self.metrics.retries.inc()
        started = perf_counter()
        try:
            async with self._upstream.call(call.request, call.api, body, again=True) as answer:
                if not answer.ok:
                    raise ProxyError(502, f"The upstream answered {answer.status}.")
                is_stream = answer.content_type == "text/event-stream"
                return await _whole(answer, LARGEST_STREAM if is_stream else LARGEST_REPLY), is_stream
        finally:
            channel.added -= perf_counter() - started

    async def _fetch(self, request: web.BaseRequest, path: str) -> Json:
        beside = request.rel_url.raw_path.removesuffix("/responses") + path
        async with self._upstream.call(request, "responses", None, get=beside) as answer:
            if not answer.ok:
                raise ProxyError(502, f"The upstream answered {answer.status}.")
            return _read_object(await _whole(answer))


def _require_guardable(call: _Call) -> None:
    if call.api == "responses" and call.body.get("background") and not call.streamed:
        raise ProxyError(
            400, "A response in the background is fetched later, past the guards. Stream it, or wait for it."
        )
    if call.api == "gemini" and call.streamed and call.request.query.get("alt") != "sse":
        raise ProxyError(400, "Only a stream of server-sent events can be guarded. Add ?alt=sse.")
    match call.body:
        case {"toolConfig": {"functionCallingConfig": {"streamFunctionCallArguments": True}}}:
            raise ProxyError(400, "A call is guarded whole. Leave out streamFunctionCallArguments.")


def _offers_tools(body: Json) -> bool:
    """They may also come with a stored prompt or a cache, or among the items, which is where Codex has them."""
    items = body["input"] if isinstance(body.get("input"), list) else ()
    return any(map(body.get, _WITH_TOOLS)) or any("tools" in item for item in items)


def _unless_cached(body: Json) -> tuple[()] | None:
    """Gemini's cached content is a start of the conversation that cannot be read back."""
    return None if body.get("cachedContent") or body.get("cached_content") else ()


def _caller_of(request: web.BaseRequest) -> Caller | None:
    try:
        return caller_in_header(request.headers.getall(CALLER_HEADER, ()))
    except InputError as error:
        raise ProxyError(400, str(error)) from None


def _owner_of(request: web.BaseRequest) -> str:
    return sha256(ascii([request.headers.get(name) for name in CREDENTIALS]).encode()).hexdigest()


def _read_object(raw: bytes) -> Json:
    """A JSON object with no key given twice: the next parser might keep the value that no guard saw."""
    if not isinstance(data := decode_json(raw.decode()), dict):
        raise Problem("is not a JSON object")
    return data


async def _clear_reply(raw: bytes, codec: Codec, new_answer: Callable[[], Answer], on_reply: OnReply | None) -> bytes:
    """The same bytes, unless a guard changed something."""
    reply, changed = _read_object(raw), False
    if reply.get("error"):  # Whatever stands beside it has not been checked.
        kept = {key: reply[key] for key in ("type", "error") if key in reply}
        return await _clear_error(
            write_json(kept | ({"status": "failed", "output": []} if on_reply else {})), new_answer()
        )
    if not (drafts := codec.read_reply(reply)):
        raise Problem("has no choice in it")
    for index, draft in enumerate(drafts):
        if (conclusion := await (answer := new_answer()).conclude(draft, reply)).changed:
            answer.add_usage(reply)
            codec.end_reply(reply, index, conclusion.ending, conclusion.notice)
            changed = True
    if on_reply:
        on_reply(reply, changed)
    return write_json(reply) if changed else raw


async def _clear_error(raw: bytes, answer: Answer) -> bytes:
    try:
        body = _read_object(raw)
    except ValueError:
        body = {"error": {"message": raw.decode(errors="replace")}}
    return write_json(body) if await answer.clear_error(body) else raw


async def _whole(answer: ClientResponse, largest: int = LARGEST_REPLY) -> bytes:
    if (body := await read_body(answer.content, largest)) is None:
        raise ProxyError(502, f"{ANSWER} is larger than {largest:,} bytes.")
    return body


def _passed_on(answer: ClientResponse, body: bytes) -> web.Response:
    return web.Response(status=answer.status, headers=end_to_end(answer.headers), body=body)
