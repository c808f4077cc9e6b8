"""Guarding Anthropic's messages."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from uuid import uuid4

from handrail.core.problems import Problem
from handrail.gateways.chat.answer import Answer, whole_calls
from handrail.gateways.chat.wire import Fault, Json, cut_short, read_event, string, write_json
from handrail.models.events import Event

_ERRORS = {400: "invalid_request_error", 404: "not_found_error", 413: "request_too_large", 504: "timeout_error"}
_CUTS = ("max_tokens", "model_context_window_exceeded", "refusal", "schema_enforcement_failed", "stop_sequence")
_DELTAS = {"text": "text_delta", "tool_use": "input_json_delta"}
_STOP = {"type": "message_stop"}


def error(fault: Fault) -> Json:
    return {"type": "error", "error": {"type": _ERRORS.get(fault.status, "api_error"), "message": f"Handrail: {fault}"}}


def event(data: Json) -> bytes:
    if not (name := string(data["type"])).isprintable():
        raise Problem("has an event whose type is not a name")
    return b"event: %b\ndata: %b\n\n" % (name.encode(), write_json(data))


def filtered(request: Json, message: str) -> Json:
    """The reply to a request that was blocked."""
    return {
        "id": f"msg_{uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": request.get("model", ""),
        "content": [_text(message)],
        **_stop("refusal"),
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }


def filtered_stream(request: Json, message: str) -> bytes:
    start = {"type": "message_start", "message": filtered(request, message) | {"content": [], "stop_reason": None}}
    ending = {"type": "message_delta", "delta": _stop("refusal"), "usage": {"output_tokens": 0}}
    return b"".join([event(start), _numbered(_events_of(_text(message)), 0), event(ending), event(_STOP)])


async def clear(reply: Json, new_answer: Callable[[], Answer]) -> bool:
    """Rewrites a whole reply in place, and says whether it changed."""
    if not isinstance(content := reply["content"], list):
        raise Problem('has no list of blocks as its "content"')
    blocks, notice, stop = await _clear_blocks(content, reply.get("stop_reason"), new_answer())
    kept = [block for block in (*blocks, notice) if block]
    reply |= {"content": kept, **stop}
    return kept != content or bool(stop)


async def _clear_blocks(
    content: Sequence[Json], reason: str | None, answer: Answer
) -> tuple[list[Json | None], Json | None, Json]:
    """What is left of each block, the block with a guard's message, and the fields that say why it stopped, if new."""
    texts = [string(block["text"]) for block in content if block["type"] == "text"]
    asked = [(block.get("id"), block["name"], block["input"]) for block in content if block["type"] == "tool_use"]
    cut = bool(asked) and reason in _CUTS and content[-1]["type"] == "tool_use"
    cleared = await answer.conclude(texts, whole_calls(asked, cut=cut))
    stopped = cleared.notice is not None
    next_text, next_arguments = iter(cleared.texts), iter(cleared.arguments)
    blocks: list[Json | None] = []
    for block in content:
        if block["type"] == "text":
            kept = block | {"text": next(next_text)}
            if block.get("citations") and (cleared.texts != texts or not await answer.allows(block["citations"])):
                kept["citations"] = None
            blocks.append(kept if kept["text"] or (kept == block and not stopped) else None)
        elif block["type"] == "tool_use":
            arguments = next(next_arguments)
            blocks.append(None if arguments is None else block | {"input": arguments})
        else:
            blocks.append(block if not stopped and await answer.allows(block) else None)
    if cleared.notice is not None:
        return blocks, _text(cleared.notice), _stop("refusal")
    calling = any(arguments is not None for arguments in cleared.arguments)
    return blocks, None, _stop("max_tokens") if cleared.truncated and not calling else {}


@dataclass(slots=True)
class _Block:
    """A block of a stream, with the events that it has had so far."""

    events: list[Json]
    index: int | None = None
    """Its place in the client's stream, once it has started there."""
    verbatim: bool = False
    """Its events go out as they come."""
    stopped: bool = False
    pieces: dict[str, list[str]] = field(default_factory=dict)
    citations: list[Json] = field(default_factory=list)

    @property
    def start(self) -> Json:
        block: Json = self.events[0]["content_block"]
        return block

    def add(self, delta: Json) -> None:
        if delta["type"] == "citations_delta" and self.start["type"] != "tool_use":
            self.citations.append(delta["citation"])
            return
        if (known := _DELTAS.get(self.start["type"])) and delta["type"] != known:
            raise Problem(f"adds something other than a {known} to a {self.start['type']} block")
        for key, value in delta.items():
            if key != "type":
                self.pieces.setdefault(key, []).append(value if isinstance(value, str) else json.dumps(value))

    def whole(self) -> Json:
        block = dict(self.start)
        for key, pieces in self.pieces.items():
            block[key] = string(block.get(key)) + "".join(pieces)
        if arguments := block.pop("partial_json", None):
            block["input"] = arguments
        if self.citations:
            block["citations"] = [*(block.get("citations") or ()), *self.citations]
        return block


class Stream:
    """Blocks go out in their order: those before the first text as each is cleared, that text as it flows, and the
    rest when the message ends. With no output guard, everything before the first tool call flows."""

    text_key = "text"

    def __init__(self, request: Json, new_answer: Callable[[], Answer]) -> None:
        self._answer = new_answer()
        self._blocks: dict[int, _Block] = {}
        self._waiting: list[_Block] = []
        self._started = 0
        self._ending: Json = {"type": "message_delta", "delta": _stop("max_tokens"), "usage": {"output_tokens": 0}}
        self._has_ending = False
        self.done = False

    def read(self, event: Event) -> Json:
        return read_event(event.data) if event.data else {"type": event.name}

    def text_delta(self, data: Json) -> Json | None:
        delta: Json = data["delta"] if data["type"] == "content_block_delta" else {}
        return delta if len(delta) == 2 and delta["type"] == "text_delta" and isinstance(delta["text"], str) else None

    async def take(self, data: Json) -> bytes:
        match data["type"]:
            case "content_block_start":
                return await self._start(data)
            case "content_block_delta" | "content_block_stop":
                return await self._continue(self._blocks[data["index"]], data)
            case "message_delta":
                self._ending, self._has_ending = data, True
                return b""
            case "message_stop":
                return await self.end()
            case "message_start":
                if data["message"].get("content"):
                    raise Problem("has content before its first block")
                self._ending["usage"]["output_tokens"] = (data["message"].get("usage") or {}).get("output_tokens", 0)
            case "error":
                self.done = True
            case _ if not await self._answer.allows(data):
                return b""
        return event(data)

    async def end(self) -> bytes:
        if not self._has_ending:
            raise cut_short()
        return await self._conclude()

    async def _start(self, data: Json) -> bytes:
        if data["index"] in self._blocks:
            raise Problem("starts the same block twice")
        block = self._blocks[data["index"]] = _Block([data])
        if not self._answer.watched and not self._waiting and block.start["type"] != "tool_use":
            block.verbatim = True
            return self._send(block, [data])
        self._waiting.append(block)
        return await self._flow(block, block.start.get("text"))

    async def _continue(self, block: _Block, data: Json) -> bytes:
        block.stopped = data["type"] == "content_block_stop"
        if not block.stopped:
            block.add(data["delta"])
        if block.verbatim:
            return self._send(block, [data])
        if block.start["type"] == "text":
            return b"" if block.stopped else await self._flow(block, data["delta"].get("text"))
        if block.start["type"] != "tool_use":
            block.events.append(data)
            if block.stopped and block is self._waiting[0] and len(self._waiting) == 1:
                del self._waiting[0], self._blocks[data["index"]]
                return self._send(block, block.events) if await self._answer.allows(block.whole()) else b""
        return b""

    async def _flow(self, block: _Block, piece: object) -> bytes:
        if not self._answer.watched or block is not self._waiting[0] or block.start["type"] != "text":
            return b""
        sent = b""
        if text := await self._answer.flow(string(piece)):
            start, delta, _ = _events_of(block.start | {"text": text, "citations": None})
            sent = self._send(block, [start, delta] if block.index is None else [delta])
        return sent + await self._conclude() if self._answer.over else sent

    async def _conclude(self) -> bytes:
        blocks, ending = list(self._blocks.values()), self._ending["delta"]
        content = [block.whole() for block in blocks]
        cleared, notice, stop = await _clear_blocks(content, ending.get("stop_reason"), self._answer)
        sent = [self._send(block, self._rest(block, kept)) for block, kept in zip(blocks, cleared, strict=True)]
        if notice:
            sent.append(_numbered(_events_of(notice), self._started))
        self.done = True
        return b"".join([*sent, event(self._ending | {"delta": ending | stop}), event(_STOP)])

    def _rest(self, block: _Block, kept: Json | None) -> list[Json]:
        """The events that the client has not had yet."""
        stop = [] if block.stopped else [{"type": "content_block_stop"}]
        if block.verbatim:
            return stop
        if kept is None:
            return []
        if kept["type"] not in ("text", "tool_use"):
            return block.events + stop
        if block.index is None:
            return _events_of(kept)
        return _events_of(kept | {"text": kept["text"][len(self._answer.released) :]})[1:]

    def _send(self, block: _Block, events: Sequence[Json]) -> bytes:
        if not events:
            return b""
        if block.index is None:
            block.index, self._started = self._started, self._started + 1
        return _numbered(events, block.index)


def _events_of(block: Json) -> list[Json]:
    """The events that deliver a whole text or tool call."""
    if block["type"] == "tool_use":
        empty: Json = block | {"input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
    else:
        empty = {key: value for key, value in block.items() if key != "citations"} | {"text": ""}
        deltas = [{"type": "citations_delta", "citation": each} for each in block.get("citations") or ()]
        deltas += [{"type": "text_delta", "text": block["text"]}] if block["text"] else []
    return [
        {"type": "content_block_start", "content_block": empty},
        *({"type": "content_block_delta", "delta": delta} for delta in deltas),
        {"type": "content_block_stop"},
    ]


def _numbered(events: Sequence[Json], index: int) -> bytes:
    return b"".join([event(each | {"index": index}) for each in events])


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _stop(reason: str) -> Json:
    return {"stop_reason": reason, "stop_sequence": None}
