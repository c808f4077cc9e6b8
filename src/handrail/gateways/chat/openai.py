"""Guarding a stream of OpenAI's chat completions."""

from collections.abc import Callable

from handrail.core.conversation import Message
from handrail.core.errors import Problem
from handrail.gateways.chat import relay
from handrail.gateways.chat.answer import Answer
from handrail.gateways.chat.errors import cut_short
from handrail.providers import openai
from handrail.providers.draft import ECHOES
from handrail.providers.fields import Json, carries_nothing, is_one_word, whole
from handrail.providers.openai import CALLS, TEXTS, write_event

_THOUGHTS = ("reasoning_content", "reasoning")
_HEAD = ("id", "object", "created", "model")
_COPIES = (*ECHOES, "text", "message")  # Fields of a choice that can spell its calls again.


class Relay(relay.Relay):
    """Passes each chunk on with only its cleared text. The rest of a choice goes out just before its ending."""

    text_key = "content"
    read = staticmethod(openai.parse_event)

    def __init__(self, request: Json, new_answer: Callable[[], Answer]) -> None:
        self._new_answer, self._asked = new_answer, openai.choices_asked(request)
        self._stream, self._choices = openai.Stream(), dict[int, _Choice]()
        self._answer = new_answer()
        """For the fields that the choices share."""
        self._cleared: Json | None = None
        """Those that the first chunk had. They go out for as long as they stay the same."""
        self._held: set[str] = set()
        self._head: Json = {}
        self._counts: Json = {}
        """The chunk with the usage, while a choice is deferred."""

    def text_delta(self, chunk: Json) -> Json | None:
        match chunk.get("choices"):
            case [choice] if not (choice.get("finish_reason") or choice.get("logprobs")):
                delta: Json = choice.get("delta") or {}
                return delta if len(delta) == 1 and isinstance(delta.get("content"), str) else None
        return None

    def join_ending(self, text: Json, data: Json) -> bool:
        (choice,) = text["choices"]
        match data.get("choices"):
            case [{"finish_reason": str(reason)}] if reason and not data.get("usage"):
                if relay.are_alike(data, text | {"choices": [choice | {"delta": {}, "finish_reason": reason}]}):
                    choice["finish_reason"] = reason
                    return True
        return False

    async def take(self, chunk: Json) -> bytes:
        if chunk is openai.LAST:
            return await self._close()
        if chunk.get("error"):
            self.done = True
            await self._answer.clear_error(error := {"error": chunk["error"]})
            return write_event(error)
        pieces = (chunk.pop("choices", None) or []) if chunk.get("usage") else chunk.pop("choices")
        envelope = await self._envelope(chunk, pieces)
        self._head = {key: envelope[key] for key in _HEAD if key in envelope}
        passed, endings = [], []
        for piece in pieces:
            if (index := relay.index_of(piece)) not in self._choices:
                answer = self._new_answer() if self._choices else self._answer
                self._choices[index] = _Choice(index, self._stream.choice(index), answer)
            if not (choice := self._choices[index]).ended:
                passed.append(await choice.take(piece))
                if choice.answer.over or (piece.get("finish_reason") and not choice.defer()):
                    endings.append(await choice.end(passed[-1]))
        if envelope.get("usage") and any(choice.deferred for choice in self._choices.values()):
            self._counts = {"usage": envelope.pop("usage")} | ({} if pieces else envelope | {"choices": []})
            if not pieces:
                return b""
        # Clients expect the usage with the ending or after it.
        usage = {"usage": envelope.pop("usage")} if endings and "usage" in envelope else {}
        sent = write_event(envelope | {"choices": passed})
        sent += write_event(self._head | {"choices": endings} | usage) if endings else b""
        stopped = endings and any(choice.answer.over for choice in self._choices.values())
        return sent + await self._close() if stopped and self._all_ended() else sent

    async def end(self) -> bytes:
        if not self._all_ended():
            raise cut_short()
        return await self._close()

    async def _envelope(self, chunk: Json, pieces: list[Json]) -> Json:
        """What may go out now of a chunk's own fields."""
        chunk.pop("__verbose", None)
        content = {key: value for key, value in chunk.items() if not carries_nothing(key, value)}
        if not content:
            self._cleared = self._cleared or {}
            return chunk
        self._stream.add(content)
        if self._cleared is None:
            says = any((piece.get("delta") or {}).get(key) for piece in pieces for key in (*TEXTS, *CALLS))
            self._cleared = whole({key: value for key, value in content.items() if not says or is_one_word(str(value))})
            await self._answer.clear_fields(self._cleared)
        if self._answer.watched:
            self._held |= {key for key, value in content.items() if self._cleared.get(key) != value}
        elif self._held or any(self._cleared.get(key) != value for key, value in content.items()):
            self._held.add("")  # It has gone out, and is still to be shown to the guards that monitor.
        return {key: value for key, value in chunk.items() if key not in content or key not in self._held}

    def _all_ended(self) -> bool:
        return len(self._choices) >= self._asked and all(choice.ended for choice in self._choices.values())

    async def _close(self) -> bytes:
        chunks: list[Json] = []
        for choice in self._choices.values():
            if choice.deferred or not choice.ended:
                rest = {"index": choice.index, "delta": {}, "finish_reason": None}
                chunks += [{"choices": [rest]}, {"choices": [await choice.end(rest)]}]
        if "choices" in self._counts:
            chunks.append(self._counts)
        elif self._counts:
            chunks[-1] |= self._counts
        if self._held:
            fields = whole(self._stream.envelope)
            echoing = [choice.original for choice in self._choices.values() if choice.original]
            await self._answer.clear_fields(fields, echoing=echoing)
            if held := {key: fields[key] for key in self._held & fields.keys()}:
                chunks.append(held | {"choices": [{"index": 0, "delta": {}, "finish_reason": None}]})
        for each in chunks:
            if each.get("usage"):
                self._answer.add_usage(each)
        self.done = True
        return b"".join(write_event(self._head | each) for each in chunks) + openai.END


class _Choice:
    def __init__(self, index: int, gathered: openai.Choice, answer: Answer) -> None:
        self.index, self._gathered, self.answer, self.ended = index, gathered, answer, False
        self.original: Message | None = None
        """What the model said, if guards have changed it."""
        self._thoughts: set[str] | None = None
        """The fields of reasoning that were decided when the text began."""
        self._lost_thoughts = self._has_calls = self.deferred = False

    def defer(self) -> bool:
        """Where the model may be asked again, calls wait for the stream's end, since the usage comes after them."""
        self.deferred = self.ended = self._has_calls and self.answer.recovery is not None
        return self.deferred

    async def take(self, piece: Json) -> Json:
        """What may go out now of a piece."""
        self._gathered.add(piece)
        delta, watched = piece.get("delta") or {}, self.answer.watched
        self.answer.refuse_audio(delta.get("audio"))
        self._has_calls = self._has_calls or "tool_calls" in delta or "function_call" in delta
        out = {k: v for k, v in delta.items() if k not in CALLS and (not watched or carries_nothing(k, v))}
        if not isinstance(text := delta.get("content"), str | None):
            raise Problem("has something else where text belongs")
        if text and watched:
            if self._thoughts is None:
                out |= await self._release_thoughts()
            if piece.get("finish_reason") and not self._has_calls:
                self.answer.last_piece = text
            else:
                out["content"] = await self.answer.flow(text)
        beside = {
            key: value
            for key, value in piece.items()
            if not (value and key in _COPIES) and (not watched or key == "delta" or carries_nothing(key, value))
        }
        return beside | {"delta": out, "finish_reason": None}

    async def end(self, piece: Json) -> Json:
        """Adds all that was held back to `piece`, and gives the ending that follows it."""
        self.ended = True
        choice, watched = self._gathered.whole(), self.answer.watched
        message = choice["message"]
        usual = next((key for key in CALLS if message.get(key)), "stop")
        choice["finish_reason"] = "length" if self.answer.over else choice.get("finish_reason") or usual
        self._drop_later_thoughts(message)
        sent = {key: message.get(key) or "" for key in TEXTS} if not watched else {"content": self.answer.released}
        draft = openai.read_choice(choice)
        conclusion = await self.answer.conclude(draft, reply := {"choices": [choice]})
        self._drop_later_thoughts(message)
        openai.end_reply(reply, 0, conclusion.ending, conclusion.notice)
        self.original = draft.message() if conclusion.changed else None
        rest = {key: value for key, value in message.items() if key in (*TEXTS, *CALLS) or watched}
        rest |= {key: rest[key][len(text) :] for key, text in sent.items() if rest.get(key)}
        rest["tool_calls"] = [call | {"index": at} for at, call in enumerate(rest.get("tool_calls") or ())]
        for key, value in rest.items():
            if value and (key in TEXTS or not carries_nothing(key, value) or key in CALLS):
                piece["delta"][key] = (piece["delta"].get(key) or "") + value if key in TEXTS else value
        unsent = {key for key, value in choice.items() if watched and not carries_nothing(key, value)}
        unsent = unsent - {"finish_reason", "snapshot", *_COPIES}
        piece |= {key: choice[key] for key in unsent}
        if choice.get("logprobs") and not self._lost_thoughts:
            piece["logprobs"] = choice["logprobs"]
        return {"index": self.index, "delta": {}, "finish_reason": choice.get("finish_reason") or "length"}

    def _drop_later_thoughts(self, message: Json) -> None:
        """A client would join them to those that have gone out."""
        for key in filter(message.get, self._thoughts or ()):
            del message[key]
            self._lost_thoughts = True

    async def _release_thoughts(self) -> Json:
        message = self._gathered.message
        thoughts: Json = whole({key: message.pop(key) for key in _THOUGHTS if key in message})
        self._thoughts = {key for key, value in thoughts.items() if value}
        self._lost_thoughts = bool(thoughts) and await self.answer.clear_fields(thoughts)
        return {key: value for key, value in thoughts.items() if value}
