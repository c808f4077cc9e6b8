"""Guarding a stream of Gemini's own API."""

from collections.abc import Callable

from handrail.core.conversation import Message
from handrail.gateways.chat import relay
from handrail.gateways.chat.answer import Answer
from handrail.gateways.chat.errors import cut_short
from handrail.providers import gemini
from handrail.providers.contents import parts_of
from handrail.providers.draft import Draft
from handrail.providers.fields import Json, carries_nothing, whole
from handrail.providers.gemini import is_words, write_event


class Relay(relay.Relay):
    """Passes each chunk on with only its cleared parts. All else goes out in one last chunk, with the ending."""

    read = staticmethod(gemini.parse_event)

    def __init__(self, request: Json, new_answer: Callable[[], Answer]) -> None:
        self._new_answer, self._asked = new_answer, gemini.candidates_asked(request)
        self._stream, self._candidates = gemini.Stream(), dict[int, _Candidate]()
        self._answer = new_answer()

    async def take(self, chunk: Json) -> bytes:
        if chunk.get("error"):
            self.done = True
            await self._answer.clear_error(error := {"error": chunk["error"]})
            return write_event(error)
        pieces, passed = chunk.pop("candidates", None) or (), list[Json]()
        self._stream.add(chunk)
        for piece in pieces:
            if (index := relay.index_of(piece)) not in self._candidates:
                answer = self._new_answer() if self._candidates else self._answer
                self._candidates[index] = _Candidate(self._stream.candidate(index), answer)
            parts = await self._candidates[index].take(piece)
            passed.append({"content": {"role": "model", "parts": parts}, "index": index})
        head = {key: value for key, value in chunk.items() if carries_nothing(key, value)}
        # Google's client takes the first candidate of each chunk for the first of the reply, so none is left out.
        sent = write_event({"candidates": passed} | head) if any(each["content"]["parts"] for each in passed) else b""
        is_over = len(self._candidates) >= self._asked and all(each.answer.over for each in self._candidates.values())
        return sent + await self._conclude() if is_over else sent

    async def end(self) -> bytes:
        if not self._stream.may_end:
            raise cut_short()
        return await self._conclude()

    async def _conclude(self) -> bytes:
        endings = [await each.end() | {"index": index} for index, each in sorted(self._candidates.items())]
        fields = whole(self._stream.envelope)
        echoing = [each.original for each in self._candidates.values() if each.original]
        await self._answer.clear_fields(fields, echoing=echoing)
        self._answer.add_usage(fields)
        self.done = True
        return write_event(({"candidates": endings} if endings else {}) | fields)


class _Candidate:
    """Parts go out in their order: those before the first text as each is cleared, that text as it flows, and the rest
    at the end. With no output guard, everything before the first tool call flows."""

    def __init__(self, gathered: gemini.Candidate, answer: Answer) -> None:
        self._gathered, self.answer = gathered, answer
        self.original: Message | None = None
        """What the model said, if guards have changed it."""
        self._held: int | None = None
        """The index of the part from which all wait for the end."""

    async def take(self, piece: Json) -> list[Json]:
        """The parts that may go out now."""
        self._gathered.add_fields(piece)
        passed: list[Json] = []
        for part in parts_of(piece.get("content") or {}):
            if not self.answer.over:
                passed += await self._guard(part) if self.answer.watched else self._watch(part)
        return passed

    async def end(self) -> Json:
        """The candidate with all that was held back."""
        candidate = self._gathered.whole()
        if self.answer.over:
            candidate["finishReason"] = "MAX_TOKENS"
        parts = candidate["content"]["parts"]
        before = list(parts)
        draft = gemini.read_candidate(candidate)
        conclusion = await self.answer.conclude(draft, reply := {"candidates": [candidate]})
        self.original = draft.message() if conclusion.changed else None
        if not self.answer.watched:
            gone = set(map(id, before[: self._held]))
            parts[:] = [part for part in parts if id(part) not in gone]
        elif released := self.answer.released:
            before[0]["text"] = before[0]["text"][len(released) :]
        gemini.end_reply(reply, 0, conclusion.ending, conclusion.notice)
        return candidate

    def _watch(self, part: Json) -> list[Json]:
        if self._held is None and not is_words(part) and self.answer.must_wait(_draft_of([whole(part)])):
            self._held = len(self._gathered.parts)
        self._gathered.add_part(part)
        return [part] if self._held is None else []

    async def _guard(self, part: Json) -> list[Json]:
        parts, passed = self._gathered.parts, list[Json]()
        self._gathered.add_part(part)
        while self._held is None and len(parts) > 1 and not _is_text(parts[0]):  # The last may yet grow.
            if self.answer.must_wait(draft := _draft_of(cleared := [whole(parts[0])])):
                self._held = 0
                break
            del parts[0]
            await self.answer.clear_asides(draft)
            passed += cleared
        if len(parts) == 1 and _is_text(part) and (text := await self.answer.flow(part["text"])):
            passed.append({"text": text})
        return passed


def _is_text(part: Json) -> bool:
    return is_words(part) and not part.get("thought")


def _draft_of(parts: list[Json]) -> Draft:
    return gemini.read_candidate({"content": {"parts": parts}})
