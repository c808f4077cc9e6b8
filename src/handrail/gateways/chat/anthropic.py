"""Guarding a stream of Anthropic's messages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from handrail.core.parts import Media, Unread
from handrail.gateways.chat import relay
from handrail.gateways.chat.answer import Answer
from handrail.gateways.chat.errors import cut_short
from handrail.providers import anthropic
from handrail.providers.anthropic import events_of, write_block, write_event
from handrail.providers.draft import Draft
from handrail.providers.events import OTHER_EVENTS
from handrail.providers.fields import Json, carries_nothing

_BLOCK_STOP = {"type": "content_block_stop"}


@dataclass(slots=True, eq=False)
class _Block:
    kind: str
    index: int | None = None
    """Its number in the client's stream, once it has started there."""
    verbatim: bool = False
    """Its events go out as they come."""
    stopped: bool = False


class Relay(relay.Relay):
    """Blocks go out in their order: those before the first text as each is cleared, that text as it flows, and the
    rest when the message ends. With no output guard, everything before the first tool call flows."""

    read = staticmethod(anthropic.parse_event)

    def __init__(self, request: Json, new_answer: Callable[[], Answer]) -> None:
        self._answer, self._stream = new_answer(), anthropic.Stream()
        self._blocks: dict[object, _Block] = {}
        self._waiting: list[_Block] = []
        self._started = 0
        self._ending: Json | None = None
        self._stuck = False

    def text_delta(self, data: Json) -> Json | None:
        delta: Json = data["delta"] if data["type"] == "content_block_delta" else {}
        return delta if len(delta) == 2 and delta["type"] == "text_delta" and isinstance(delta["text"], str) else None

    async def take(self, data: Json) -> bytes:
        match data["type"]:
            case "error":
                self.done = True
                await self._answer.clear_error(data)
                return write_event(data)
            case "message_start":
                await self._answer.clear_fields(data["message"])
                self._stream.add(data)
                return write_event({"type": "message_start", "message": data["message"]})
        self._stream.add(data)
        match data["type"]:
            case "content_block_start":
                return await self._start(data)
            case "content_block_delta" | "content_block_stop":
                return await self._continue(self._blocks[data["index"]], data)
            case "message_delta":
                self._ending = (self._ending or {}) | data
                return b""
            case "message_stop":
                return await self.end()
        if not self._answer.watched:
            return write_event(data)
        return write_event({"type": "ping"}) if data["type"] == "ping" else b""

    async def end(self) -> bytes:
        if self._ending is None:
            raise cut_short()
        return await self._conclude()

    async def _start(self, data: Json) -> bytes:
        start = data["content_block"]
        block = self._blocks[data["index"]] = _Block(start["type"])
        if not self._answer.watched and not self._waiting and not self._may_be_a_call(_draft_of(start)):
            block.verbatim = True
            return self._send(block, [data])
        self._waiting.append(block)
        return await self._flow(block, start.get("text"))

    async def _continue(self, block: _Block, data: Json) -> bytes:
        block.stopped = data["type"] == "content_block_stop"
        if block.verbatim:
            return self._send(block, [data])
        if not block.stopped:
            return await self._flow(block, data["delta"].get("text"))
        if self._stuck or not all(each.stopped and each.kind not in ("text", "tool_use") for each in self._waiting):
            return b""
        indexes = [index for index, each in self._blocks.items() if each in self._waiting]
        draft = _draft_of(*map(self._stream.block, indexes))
        self._stuck = self._may_be_a_call(draft)
        if self._stuck or draft.message().open_calls:  # The provider's call waits for its result.
            return b""
        self._waiting.clear()
        for index in indexes:
            del self._blocks[index], self._stream.blocks[index]
        await self._answer.clear_asides(draft)
        return b"".join(self._send(_Block(kept["type"]), events_of(kept)) for kept in draft.holder["content"])

    async def _flow(self, block: _Block, piece: str | None) -> bytes:
        if not self._answer.watched or block is not self._waiting[0] or block.kind != "text":
            return b""
        sent = b""
        if text := await self._answer.flow(piece or ""):
            start, delta, _ = events_of({"type": "text", "text": text})
            sent = self._send(block, [start, delta] if block.index is None else [delta])
        return sent + await self._conclude() if self._answer.over else sent

    async def _conclude(self) -> bytes:
        reply = self._stream.reply()
        ending = self._ending or {"delta": {"stop_reason": None, "stop_sequence": None}, "usage": {"output_tokens": 0}}
        if self._ending is None:
            reply["stop_reason"] = "max_tokens"
        content = list(reply["content"])
        conclusion = await self._answer.conclude(anthropic.read_reply(reply)[0], reply)
        anthropic.end_reply(reply, 0, conclusion.ending, conclusion.notice)
        kept = set(map(id, reply["content"]))
        sent = [
            self._send(block, self._rest(block, whole if id(whole) in kept else None))
            for block, whole in zip(self._blocks.values(), content, strict=True)
        ]
        came = set(map(id, content))
        sent += [self._send(_Block(each["type"]), events_of(each)) for each in reply["content"] if id(each) not in came]
        sent += map(write_event, reply.get(OTHER_EVENTS, ()) if self._answer.watched else ())
        keys = {*ending["delta"], *(("stop_reason", "stop_sequence") if conclusion.ending else ())}
        counts = list(ending.get("usage") or ())
        if self._answer.add_usage(reply):  # What the start of the message said no longer holds.
            counts += [key for key, value in reply["usage"].items() if carries_nothing(key, value)]
        usage = {key: reply.get("usage", {}).get(key, 0) for key in counts}
        last = {"type": "message_delta", "delta": {key: reply.get(key) for key in sorted(keys)}, "usage": usage}
        self.done = True
        return b"".join([*sent, write_event(last), write_event(anthropic.STOP)])

    def _may_be_a_call(self, draft: Draft) -> bool:
        is_unknown = any(isinstance(part, Unread | Media) for part in draft.parts)
        return bool(draft.asked) or (is_unknown and self._answer.stops_calls)

    def _rest(self, block: _Block, kept: Json | None) -> list[Json]:
        """The events that the client has not had yet."""
        if block.verbatim:
            return [] if block.stopped else [_BLOCK_STOP]
        if block.index is None:
            return events_of(kept) if kept else []
        return events_of(kept | {"text": kept["text"][len(self._answer.released) :]})[1:] if kept else [_BLOCK_STOP]

    def _send(self, block: _Block, events: Sequence[Json]) -> bytes:
        if not events:
            return b""
        if block.index is None:
            block.index, self._started = self._started, self._started + 1
        return write_block(events, block.index)


def _draft_of(*blocks: Json) -> Draft:
    return anthropic.read_reply({"content": list(blocks)})[0]
