"""Guarding a stream of OpenAI's Responses API."""

from collections.abc import Callable, Iterable
from itertools import count, takewhile

from handrail.core.parts import Media, Unread
from handrail.gateways.chat.answer import Answer
from handrail.gateways.chat.errors import cut_short
from handrail.providers import responses
from handrail.providers.events import OTHER_EVENTS, Event
from handrail.providers.fields import SETTINGS, Json, carries_nothing, whole
from handrail.providers.responses import OPENINGS, TEXT_DELTA, events_of

OnReply = Callable[[Json, bool], None]
"""Is given the reply before the client has its end, and whether guards have changed it."""


class Relay:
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
        self._settled: set[int] = set()
        """The upstream's indexes of the items that have gone out or been left out."""
        self._flowing: int | None = None
        self._started: Json = {}
        """The flowing message as the client has it."""
        self._flowed: list[str] = []
        self._stuck = self._changed = self._orphaned = self.done = False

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
            return await self._flow(data.get("output_index") or 0, data.get("content_index"), data["delta"])
        if kind == "response.output_item.done":
            return await self._release(data.get("output_index") or 0)
        self._answer.refuse_audio(kind.startswith("response.audio."))
        is_about_an_item = "output_index" in data or "item_id" in data
        return b"" if self._answer.watched or is_about_an_item else self._write([data])

    async def end(self) -> bytes:
        raise cut_short()

    async def _envelope(self) -> Json:
        envelope: Json = whole(self._stream.envelope)
        fields = {key: envelope.pop(key) for key in envelope.keys() - SETTINGS}
        await self._answer.clear_fields(fields)
        return fields | envelope

    def _thoughts_before(self, index: int) -> list[int] | None:
        """The items that go out with this one, or None if it has to wait."""
        items, done = self._stream.items, self._stream.done
        before = [at for at in items.keys() - self._settled if at < index]
        is_next = all(items[at].get("type") == "reasoning" and at in done for at in before)
        return sorted(before) if is_next and not self._stuck and index not in self._settled else None

    async def _flow(self, index: int, part: int | None, piece: str) -> bytes:
        sent = b""
        if self._flowing is None and not part and (thoughts := self._thoughts_before(index)) is not None:
            self._flowing, sent = index, await self._pass(thoughts)
            sent += self._start(self._stream.items[index])
        if index != self._flowing or part:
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

    async def _release(self, index: int) -> bytes:
        """An item is done."""
        item, watched = self._stream.items.get(index, {}), self._answer.watched
        if index == self._flowing and not watched:
            self._settled.add(index)
            return self._finish(item)
        if not item or item.get("type") == "reasoning" or self._flowing is not None:
            return b""
        if (thoughts := self._thoughts_before(index)) is None:
            return b""
        draft = responses.read_reply({"output": [whole(item)], "status": "incomplete"})[0]
        may_be_a_call = any(isinstance(part, Unread | Media) for part in draft.parts) or draft.asked
        self._stuck = bool(may_be_a_call or (watched and item.get("type") == "message"))
        return b"" if self._stuck else await self._pass([*thoughts, index])

    async def _pass(self, indexes: list[int]) -> bytes:
        """Items that hold neither text to guard nor a call for the client."""
        output = [whole(self._stream.items[index]) for index in indexes]
        self._settled.update(indexes)
        if self._answer.watched and output:
            self._changed |= await self._answer.clear_asides(responses.read_reply({"output": output})[0])
            self._orphaned |= len(indexes) > 1 and not output
        return b"".join(map(self._send, output))

    async def _conclude(self) -> bytes:
        indexes, reply = sorted(self._stream.items), whole(self._stream.reply())
        if not self._stream.ended:
            reply |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        items = dict(zip(indexes, reply["output"], strict=True))
        gone = {id(items[index]) for index in self._settled}
        if self._answer.watched:  # Otherwise no guard has seen them yet, and some may monitor.
            reply["output"] = [item for item in reply["output"] if id(item) not in gone]
        if failure := {"error": reply.pop("error")} if reply.get("error") else {}:
            await self._answer.clear_error(failure)
        conclusion = await self._answer.conclude(responses.read_reply(reply)[0])
        responses.end_reply(reply, 0, conclusion.ending, conclusion.notice)
        sent = []
        if self._flowing is not None:
            gone.add(id(flowing := items[self._flowing]))
            sent.append(self._finish(flowing))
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
