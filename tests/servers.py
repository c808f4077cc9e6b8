"""Real servers on loopback, for any test that needs an endpoint.

with Server(lambda request: {"message": request.json["message"].upper()}) as server:
    ...  # call server.url, then look at server.requests

with chat_model(lambda request: f"You said {request.input}") as model:
    ...  # model.base_url speaks each of the four APIs, streamed or not
"""

import asyncio
import inspect
import json
import socket
import threading
from collections.abc import Iterable, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from uuid import uuid4

from aiohttp import web

from handrail.providers.codecs import CODECS


@dataclass
class Request:
    number: int  # 1 for the server's first request
    method: str
    path: str
    query: Mapping
    headers: Mapping
    body: bytes
    port: int  # the client's, which tells one connection from another

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def messages(self):
        """The conversation in a request of any chat API, as `Message` records, with any system prompt first."""
        return tuple(draft.message() for draft in CODECS[self.api].read_request(self.json)[0])

    @property
    def api(self):
        endings = {"/responses": "responses", "enerateContent": "gemini", "/messages": "anthropic"}
        return next((api for ending, api in endings.items() if self.path.endswith(ending)), "openai")

    @property
    def streamed(self):
        return ":stream" in self.path or bool(self.json.get("stream"))

    @property
    def input(self):
        return next(message.content for message in reversed(self.messages) if message.role == "user")


@dataclass
class Stream:
    """A body that is sent piece by piece. It `ends` in a "close", with a "break" of the connection, or in a "hang"."""

    pieces: Iterable
    content_type: str = "text/event-stream"
    ends: str = "close"


class Server:
    """Answers on any path with what `handler(request)` returns: text, JSON data, a `Stream` or an aiohttp response.

    The handler may be async. An exception in it, such as a failed assertion, is raised again on leaving the block.
    """

    def __init__(self, handler):
        self.handler = handler
        self.requests = []
        self._failures = []

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._start())
        self.port = self._runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.base_url = f"{self.url}/v1"
        return self

    def __exit__(self, *_):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        if self._failures:
            raise self._failures[0]

    def _run(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        app = web.Application(client_max_size=2**28)
        app.router.add_route("*", "/{path:.*}", self._answer)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()

    async def _answer(self, raw):
        port = raw.transport.get_extra_info("peername")[1]
        body = await raw.read()
        request = Request(len(self.requests) + 1, raw.method, raw.path, raw.query, raw.headers, body, port)
        self.requests.append(request)
        try:
            answer = await _awaited(self.handler(request))
        except Exception as failure:
            self._failures.append(failure)
            return web.Response(status=400, text=f"the test's handler raised {failure!r}")
        if isinstance(answer, Stream):
            return await _send(answer, raw)
        if isinstance(answer, web.StreamResponse):
            return answer
        return web.Response(text=answer) if isinstance(answer, str) else web.json_response(answer)


async def _awaited(value):
    return await value if inspect.isawaitable(value) else value


async def _send(stream, raw):
    response = web.StreamResponse(headers={"Content-Type": stream.content_type})
    with suppress(ConnectionError):
        await response.prepare(raw)
        for piece in stream.pieces:
            await response.write(piece.encode() if isinstance(piece, str) else piece)
            await asyncio.sleep(0)
        if stream.ends == "break":
            await asyncio.sleep(0.05)  # A client drops what it has not read when the connection breaks.
            raw.transport.close()
        elif stream.ends == "hang":
            await asyncio.Event().wait()
    return response


def status(code, text="", **headers):
    """An answer with a status, such as `status(429, retry_after="1")`."""
    return web.Response(status=code, text=text, headers={key.replace("_", "-"): each for key, each in headers.items()})


def sse(*events):
    """Each event as the text of a server-sent event. What is not text is sent as JSON."""
    return [f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events]


APIS = ["openai", "responses", "anthropic", "gemini"]
ROUTES = {"openai": "/v1/chat/completions", "responses": "/v1/responses", "anthropic": "/v1/messages"}


def request_for(api, messages, streamed=False, **more):
    """The path and the body that ask about some messages, each with a role and texts or in Gemini's form."""
    if api != "gemini":
        key = "input" if api == "responses" else "messages"
        return ROUTES[api], {"model": "m", "stream": streamed, key: messages} | more
    return route_for(api, streamed), {"contents": list(map(_as_content, messages))} | more


def _as_content(message):
    if "parts" in message:
        return message
    said = message["content"]
    texts = [said] if isinstance(said, str) else [block["text"] for block in said]
    return {"role": "model" if message["role"] == "assistant" else "user", "parts": [{"text": each} for each in texts]}


def route_for(api, streamed=False):
    return ROUTES.get(api) or f"/v1beta/models/m:{'streamGenerateContent?alt=sse' if streamed else 'generateContent'}"


def _thirds(text):
    size = len(text) // 3 + 1
    return [text[at : at + size] for at in range(0, len(text), size)]


def as_events(api, reply):
    """The stream that a provider would send for a reply."""
    if api == "responses":
        return _responses_events(reply)
    if api == "gemini":
        return _gemini_events(reply)
    if api == "openai":
        head, (choice, *_) = {key: reply[key] for key in reply if key != "choices"}, reply["choices"]
        head |= {"object": "chat.completion.chunk"} if head.get("object") == "chat.completion" else {}
        deltas = [
            {key: piece}
            for key, value in choice["message"].items()
            for piece in (_thirds(value) if isinstance(value, str) and key != "role" else [value])
        ]
        last = {key: choice[key] for key in choice if key != "message"} | {"delta": {}}
        pieces = [*({"index": 0, "delta": delta} for delta in deltas), {"finish_reason": "stop"} | last]
        return [*(head | {"choices": [piece]} for piece in pieces), "[DONE]"]
    stop = {"stop_reason": "end_turn"} | {key: reply[key] for key in reply if key.startswith("stop_")}
    events = [{"type": "message_start", "message": {key: reply[key] for key in reply.keys() - stop} | {"content": []}}]
    for index, block in enumerate(reply["content"]):
        key = block["type"] if block["type"] in ("text", "thinking") else None
        deltas = [{"type": f"{key}_delta", key: piece} for piece in _thirds(block[key])] if key else []
        events += [
            {"type": "content_block_start", "index": index, "content_block": block | ({key: ""} if key else {})},
            *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": index},
        ]
    return [*events, {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 1}}, {"type": "message_stop"}]


def _responses_events(reply, split=_thirds):
    events = [{"type": "response.created", "response": reply | {"output": [], "status": "in_progress", "error": None}}]
    for index, item in enumerate(reply["output"]):
        at, start, inner = {"output_index": index, "item_id": item.get("id")}, dict(item), []
        if item["type"] == "message":
            start["content"] = []
            for number, part in enumerate(item["content"]):
                key, here = {"output_text": "text", "refusal": "refusal"}.get(part["type"]), {"content_index": number}
                empty = part | ({key: ""} if key else {})
                inner.append({"type": "response.content_part.added", **at, **here, "part": empty})
                for piece in split(part[key]) if key else ():
                    inner.append({"type": f"response.{part['type']}.delta", **at, **here, "delta": piece})
                inner.append({"type": "response.content_part.done", **at, **here, "part": part})
        elif item["type"] == "function_call":
            start["arguments"] = ""
            pieces = _thirds(item["arguments"])
            inner = [{"type": "response.function_call_arguments.delta", **at, "delta": each} for each in pieces]
        elif item["type"] == "reasoning":
            start["summary"] = []
            inner = [
                {"type": "response.reasoning_summary_text.delta", **at, "summary_index": number, "delta": piece}
                for number, part in enumerate(item["summary"])
                for piece in _thirds(part["text"])
            ]
        events += [{"type": "response.output_item.added", "output_index": index, "item": start}, *inner]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    ending = reply.get("status") if reply.get("status") in ("failed", "incomplete") else "completed"
    events.append({"type": f"response.{ending}", "response": reply})
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


def _gemini_events(reply, split=_thirds):
    if not reply.get("candidates"):
        return [reply]
    head, (candidate, *_) = {key: reply[key] for key in reply if key != "candidates"}, reply["candidates"]
    parts = []
    for part in candidate.get("content", {}).get("parts", ()):
        *first, last = (split(part["text"]) if part.get("text") else None) or [None]
        parts += [{"text": each} | ({"thought": True} if part.get("thought") else {}) for each in first]
        parts.append(part if last is None else part | {"text": last})
    pieces = [{"content": {"role": "model", "parts": [part]}} for part in parts]
    ending = (
        {"finishReason": "STOP"} | candidate | {"content": candidate.get("content", {}) | {"parts": [{"text": ""}]}}
    )
    return [head | {"candidates": [piece]} for piece in (*pieces, ending)]


def replying(api, reply):
    """A handler that gives this reply, as a stream if it is asked for one."""
    return lambda request: Stream(sse(*as_events(api, reply))) if request.streamed else reply


@contextmanager
def dead_url():
    """A URL that refuses connections. Its port is held, so that no other server can take it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@dataclass
class Says:
    """One message of a scripted model. `text` may be a list of the pieces to stream."""

    text: str | list = ""
    calls: list = field(default_factory=list)  # of (name, arguments), where text as arguments is sent as it is
    refusal: bool = False
    cut: bool = False  # at the token limit

    @property
    def pieces(self):
        return _pieces(self.text) if isinstance(self.text, str) else self.text


def chat_model(script):
    """A server for all four chat APIs. `script` is text, a `Says`, or a function of the request that gives either.

    Anything else that the function returns is sent as by `Server`. Usage is always 7 tokens in and 3 out.
    """

    async def answer(request):
        said = await _awaited(script(request)) if callable(script) else script
        said = Says(said) if isinstance(said, str) else said
        if not isinstance(said, Says):
            return said
        calls = [
            (f"id_{request.number}_{index}", name, arguments if isinstance(arguments, str) else json.dumps(arguments))
            for index, (name, arguments) in enumerate(said.calls)
        ]
        speak = {"openai": _openai, "anthropic": _anthropic, "responses": _responses, "gemini": _gemini}[request.api]
        return speak(said, calls, request.json.get("model", "m"), request.streamed)

    return Server(answer)


def _pieces(text):
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def _openai(said, calls, model, streamed):
    key = "refusal" if said.refusal else "content"
    finish = "length" if said.cut else "tool_calls" if calls else "stop"
    head = {"id": "chatcmpl-1", "created": 1, "model": model}
    usage = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}

    def call(id, name, arguments):
        return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}

    if not streamed:
        message = {"role": "assistant", "content": None, key: "".join(said.pieces) or None}
        if calls:
            message["tool_calls"] = [call(*each) for each in calls]
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}

    deltas = [{"role": "assistant"}, *({key: piece} for piece in said.pieces)]
    for index, (id, name, arguments) in enumerate(calls):
        deltas.append({"tool_calls": [{"index": index, **call(id, name, "")}]})
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": each}}]} for each in _pieces(arguments)]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish})
    head["object"] = "chat.completion.chunk"
    chunks = [{**head, "choices": [choice]} for choice in choices]
    return Stream(sse(*chunks, {**head, "choices": [], "usage": usage}, "[DONE]"))


def _responses(said, calls, model, streamed):
    text = "".join(said.pieces)
    part = {"type": "output_text", "text": text, "annotations": []}
    content = [{"type": "refusal", "refusal": text} if said.refusal else part]
    message = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant", "status": "completed"}
    output = [message | {"content": content}] * bool(text)
    for id, name, arguments in calls:
        output.append({"id": f"fc_{id}", "type": "function_call", "call_id": id, "name": name, "arguments": arguments})
    reply = {"id": f"resp_{uuid4().hex}", "object": "response", "created_at": 1, "model": model, "output": output}
    reply |= {"status": "incomplete" if said.cut else "completed", "tools": [], "tool_choice": "auto"}
    reply |= {"incomplete_details": {"reason": "max_output_tokens"} if said.cut else None, "parallel_tool_calls": True}
    details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    reply["usage"] = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10} | details
    return Stream(sse(*_responses_events(reply, lambda _: said.pieces))) if streamed else reply


def _gemini(said, calls, model, streamed):
    parts = [{"text": "".join(said.pieces)}] if said.pieces else []
    parts += [{"functionCall": {"id": id, "name": name, "args": json.loads(text)}} for id, name, text in calls]
    finish = "MAX_TOKENS" if said.cut else "SAFETY" if said.refusal else "STOP"
    reply = {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish, "index": 0}],
        "usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": 3, "totalTokenCount": 10},
        "modelVersion": model,
        "responseId": "response-1",
    }
    return Stream(sse(*_gemini_events(reply, lambda _: said.pieces))) if streamed else reply


def _anthropic(said, calls, model, streamed):
    stop = "max_tokens" if said.cut else "refusal" if said.refusal else "tool_use" if calls else "end_turn"
    head = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant", "model": model}
    if not streamed:
        content = [{"type": "text", "text": "".join(said.pieces)}] if said.pieces else []
        content += [{"type": "tool_use", "id": id, "name": name, "input": json.loads(text)} for id, name, text in calls]
        return {**head, "content": content, "stop_reason": stop, "usage": {"input_tokens": 7, "output_tokens": 3}}

    blocks = []
    if said.pieces:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": each} for each in said.pieces]))
    for id, name, arguments in calls:
        deltas = [{"type": "input_json_delta", "partial_json": each} for each in _pieces(arguments)]
        blocks.append(({"type": "tool_use", "id": id, "name": name, "input": {}}, deltas))
    start = {**head, "content": [], "stop_reason": None, "usage": {"input_tokens": 7, "output_tokens": 1}}
    events = [{"type": "message_start", "message": start}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 3}})
    events.append({"type": "message_stop"})
    return Stream([f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events])
