"""Guarding a stream of OpenAI's Responses API."""

from collections.abc import Callable, Iterable
from itertools import count, takewhile

from handrail.gateways.chat import relay
from handrail.gateways.chat.answer import Answer
from handrail.gateways.chat.errors import cut_short
from handrail.providers import responses
from handrail.providers.events import OTHER_EVENTS, Event
from handrail.providers.fields import Json, carries_nothing, whole
from handrail.providers.responses import events_of
from handrail.providers.responses_stream import ITEM_DONE, OPENINGS, TEXT_DELTA, echoed_keys

OnReply = Callable[[Json, bool], None]
"""Is given the reply before the client has its end, and whether guards have changed it."""


class Relay(relay.Relay):
    """Items go out in their order: those before the first text as each is cleared, that text as it flows, and the rest
    when the response ends. With no output guard, every text before the first tool call flows.

    Reasoning waits for the item after it, without which the upstream would not take it back. The client's events are
    written anew from the items, since the upstream's say everything several times.
    """

    text_key = "delta"

    def __init__(self, new_answer: Callable[[], Answer], on_reply: OnReply) -> None:
        self._answer, self._stream, self._on_reply = new_answer(), responses.Stream(), on_reply
        self._numbers = count()
        self._sent: list[Json] = []
        self._settled = 0
        """How many of the upstream's items have gone out or been left out."""
        self._next = 0
        """The first item after those that is not finished reasoning."""
        self._flowing: int | None = None
        self._started: Json = {}
        """The flowing message as the client has it."""
        self._flowed: list[str] = []
        self._stuck = self._changed = self._orphaned = False

    def read(self, event: Event) -> Json | None:
        if data := responses.parse_event(event):
            data.pop("sequence_number", None)
            data.pop("obfuscation", None)
        return data

    def text_delta(self, data: Json) -> Json | None:
        is_text = data.get("type") == TEXT_DELTA and isinstance(data.get("delta"), str)
        return data if is_text and not data.get("logprobs") else None

    async def take(self, data: Json) -> bytes:
        if data.get("error"):
            self.done = True
            await self._answer.clear_error(error := {"error": data["error"]})
            return responses.write_event(error)
        self._stream.add(data)
        if self._stream.ended:
            return await self._conclude()
        if (kind := data["type"]) in OPENINGS:
            return self._write([{"type": kind, "response": await self._envelope() | {"output": []}}])
        if kind == TEXT_DELTA:
            return await self._flow(self._stream.position_of(data), data.get("content_index"), data["delta"])
        if kind == ITEM_DONE:
            return await self._release(self._stream.position_of(data))
        self._answer.refuse_audio(kind.startswith("response.audio."))
        is_guarded = self._answer.watched or self._answer.stops_calls
        return b"" if is_guarded or data.keys() & {"output_index", "item_id", "item"} else self._write([data])

    async def end(self) -> bytes:
        raise cut_short()

    async def _envelope(self) -> Json:
        envelope: Json = whole(self._stream.envelope)
        fields = {key: envelope.pop(key) for key in envelope.keys() - echoed_keys(envelope)}
        await self._answer.clear_fields(fields)
        return fields | envelope

    def _is_next(self, position: int | None) -> bool:
        """Only finished reasoning stands between it and what has gone out."""
        items, done = self._stream.items, self._stream.done
        while self._next in done and items[self._next].get("type") == "reasoning":
            self._next += 1
        return position == self._next and not self._stuck and self._flowing is None

    async def _flow(self, position: int | None, part: int | None, piece: str) -> bytes:
        sent = b""
        if not part and self._is_next(position):
            sent = await self._pass(self._next)
            if not self._stuck:
                self._flowing = self._next
                sent += self._start(self._stream.items[self._next])
        if position != self._flowing or part:
            return sent
        if text := await self._answer.flow(piece) if self._answer.watched else piece:
            self._flowed.append(text)
            at = {"item_id": self._started["id"], "output_index": len(self._sent), "content_index": 0}
            sent += self._write([{"type": TEXT_DELTA, **at, "delta": text, "logprobs": []}])
        return sent + await self._conclude() if self._answer.over else sent

    def _start(self, message: Json) -> bytes:
        """Of its fields, only those that carry no text go out now."""
        given = {key: message[key] for key in ("id", "phase") if key in message and carries_nothing(key, message[key])}
        self._started = responses.new_message() | given
        if self._orphaned:
            responses.unlink(self._started)
        events = events_of(self._started, len(self._sent))
        return self._write(takewhile(lambda each: each["type"] != TEXT_DELTA, events))

    async def _release(self, position: int | None) -> bytes:
        """An item is done."""
        if position not in self._stream.done:
            return b""
        if position == self._flowing and not (self._answer.watched or self._stuck):
            return await self._pass(self._next + 1)
        return await self._pass(self._next + 1) if self._is_next(position) else b""

    async def _pass(self, end: int) -> bytes:
        """The items before this position, unless they hold text to guard or a call for the client."""
        output, size = whole(self._stream.items[self._settled : end]), end - self._settled
        draft = responses.read_reply({"output": output, "status": "incomplete"})[0]
        is_message = any(item.get("type") == "message" for item in output)  # Even an empty one may yet get a notice.
        if self._answer.must_wait(draft) or (is_message and self._answer.watched):
            self._stuck = True
            return b""
        self._settled = self._next = end
        if self._answer.watched and output:
            self._changed |= await self._answer.clear_asides(draft)
            self._orphaned |= size > 1 and not output
        return b"".join(map(self._send if self._flowing is None else self._finish, output))

    async def _conclude(self) -> bytes:
        reply = whole(self._stream.reply())
        if not self._stream.ended:
            reply |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        items = list(reply["output"])
        gone = set(map(id, items[: self._settled]))
        if self._answer.watched:  # Otherwise no guard has seen them yet, and some may monitor.
            del reply["output"][: self._settled]
        if failure := {"error": reply.pop("error")} if reply.get("error") else {}:
            await self._answer.clear_error(failure)
        conclusion = await self._answer.conclude(responses.read_reply(reply)[0], reply)
        self._answer.add_usage(reply)
        responses.end_reply(reply, 0, conclusion.ending, conclusion.notice)
        sent = []
        if self._flowing is not None:
            gone.add(id(flowing := items[self._flowing]))
            is_kept = any(item is flowing for item in reply["output"])
            sent.append(self._finish(flowing if is_kept else self._started))
        sent += [self._send(item) for item in reply["output"] if id(item) not in gone]
        reply = {key: value for key, value in reply.items() if key != OTHER_EVENTS} | failure | {"output": self._sent}
        self._on_reply(reply, self._changed or conclusion.changed)
        self.done = True
        return b"".join([*sent, self._write([responses.last_event(reply)])])

    def _finish(self, message: Json) -> bytes:
        """The events of the flowing message that the client has not had yet."""
        flowed = "".join(self._flowed)
        first, *others = message.get("content") or [{}]
        if first.get("type") != "output_text" or not first["text"].startswith(flowed):
            first, others = {"type": "output_text", "text": flowed, "annotations": []}, message.get("content") or []
        message = message | {"id": self._started["id"], "type": "message", "content": [first, *others]}
        _, _, delta, *rest = events_of(message, len(self._sent))
        delta["delta"] = first["text"][len(flowed) :]
        self._sent.append(message)
        self._flowing, self._flowed = None, []
        return self._write([delta, *rest] if delta["delta"] else rest)

    def _send(self, item: Json) -> bytes:
        self._orphaned &= item.get("type") != "reasoning"
        if self._orphaned:
            responses.unlink(item)
        self._sent.append(item)
        return self._write(events_of(item, len(self._sent) - 1))

    def _write(self, events: Iterable[Json]) -> bytes:
        return b"".join(responses.write_event(each | {"sequence_number": next(self._numbers)}) for each in events)
