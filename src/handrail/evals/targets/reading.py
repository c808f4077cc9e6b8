"""Finding a reply in an endpoint's answer, which is one body or a stream of events."""

import re
from collections.abc import AsyncIterable, Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

from pydantic_core import from_json

from handrail.core.conversation import Ending, Message, Usage
from handrail.core.errors import quote
from handrail.core.parts import Json, Text
from handrail.core.passages import Passage
from handrail.core.reply import CHANGING, FIELDS, SEPARATOR, field_part
from handrail.core.text import as_text
from handrail.evals.targets.answer import NOTHING, AgentReply, read_answer
from handrail.evals.targets.failures import (
    NEVER_DATA,
    failures_in,
    finish_reason_of,
    is_a_page,
    is_a_stream,
    is_empty_body,
)
from handrail.evals.targets.paths import has_list, items_at, passages_at, values_at
from handrail.evals.targets.response import Condition, ResponseMap, Selector
from handrail.providers.draft import ending_of
from handrail.providers.errors import CallError, error_quoting, with_abandoned
from handrail.providers.events import Event
from handrail.providers.openai import END_MARKER

_ENDS = {"done", "end", "finish", "complete", "message_stop", "message_end", "response.completed"}
_ERROR = re.compile(r"abort|error|(?:run|response|agent|chat|stream|server)[._:-]?(?:error|failed)", re.IGNORECASE)
_COUNTS = {
    "input": ("input_tokens", "prompt_tokens", "inputTokens", "promptTokens", "promptTokenCount", "input"),
    "output": ("output_tokens", "completion_tokens", "outputTokens", "completionTokens", "output"),
}
# A typing cursor, the marks that close unfinished Markdown, and half a character.
_PROVISIONAL = " \t\r\n▌▍▋█●|_*`.…\ufffd"
_MOST_NAMES = 12

_REWRITTEN = "the stream took back text that it had shown, so there is no one reply to check"
_REPEATING = "each event repeats the text so far. Write the output as {path: ..., cumulative: true}"
_UNMAPPED = "each event is a JSON object. Say where its text is, as in `response: {output: $.text}`"


@dataclass(frozen=True, slots=True)
class _Payload:
    """A body, or the data of one event."""

    text: str
    document: object
    """The text as JSON data, or itself where it is not JSON."""
    is_json: bool
    names: tuple[str, ...]

    @classmethod
    def of(cls, text: str, name: str = "") -> Self:
        try:
            document, is_json = from_json(text), True
        except ValueError:
            document, is_json = text or None, False
        own = (document.get("event"), document.get("type")) if isinstance(document, dict) else ()
        names = tuple(each for each in (name, *own) if each and isinstance(each, str))
        return cls(text, document, is_json, names or ("message",))  # As a browser calls one that has no name.

    def at(self, selector: Selector | None) -> list[Any]:
        return values_at(selector.path, self.document) if selector and selector.picks(self.names) else []

    def texts_at(self, path: str) -> list[Any]:
        if path == "$" and not self.text.startswith('"'):  # As JSON, the token " 5" would lose its space.
            return [self.text]
        return values_at(path, self.document)

    def meeting(self, condition: Condition) -> list[Any]:
        if not condition.picks(self.names):
            return []
        values = values_at(condition.path, self.document) if condition.path else [self.text.strip()]
        return [value for value in values if condition.holds_for(value)]

    @property
    def not_json(self) -> CallError:
        return CallError(f"the answer is not JSON: {self.text.strip() or 'it is empty'}")


@dataclass(slots=True)
class Reading:
    """What has been found in one answer so far."""

    paths: ResponseMap
    error_when: tuple[Condition, ...]
    end: Condition | None
    input: str
    """What the user said, which an endpoint may send back."""
    pieces: list[str] = field(default_factory=list)
    """The reply's text, as it grew."""
    conversation_id: str | int | None = None
    shows_context: bool = False
    finish_reason: object = None
    has_ended: bool = False
    """What came last can only be the end: whole JSON, or an event with a usual name for that."""
    tool_calls: dict[object, object] = field(default_factory=dict)
    names: dict[str, None] = field(default_factory=dict)
    """Those of the first few kinds of event."""
    _unpicked: dict[str, list[str]] = field(default_factory=dict)
    _shows_calls: bool = False
    _passed_over_calls: bool = False
    _has_output: bool = False
    _replaced: list[str] = field(default_factory=list)
    _passages: dict[str, Passage] = field(default_factory=dict)
    _counts: dict[str, list[object]] = field(default_factory=dict)
    _fields: dict[str, list[object]] = field(default_factory=dict)

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def shown(self) -> list[str]:
        """Every text in it."""
        return [text for text in (self.text, *(aside.text for aside in self._asides())) if text.strip()]

    @property
    def is_empty(self) -> bool:
        return not (self.shown or self.tool_calls or self._passages or self._counts)

    def add_body(self, text: str) -> None:
        if is_a_stream(text):
            raise CallError("the answer is a stream of events, and its content type does not say so. Set `stream: sse`")
        if is_a_page(text) and not self.paths.output:
            raise CallError(f"the answer is a web page. If that is the reply, write `response: {{output: $}}`: {text}")
        body = _Payload.of(text)
        if self.paths.output and not (body.is_json or (self.paths.output.path == "$" and is_a_page(text))):
            raise body.not_json
        self._take(body, is_final=True)
        if (output := self.paths.output) and output.path == "$" and body.document in ([], {}):
            self._add_output([text])  # The suite says that this is the reply, as from an agent that found nothing.
        else:
            self._add_output(body.at(output) if output else ["" if is_empty_body(text) else text])
        self.has_ended = body.is_json and isinstance(body.document, dict | list | str)
        if not self._has_output and not self.tool_calls:
            raise CallError(f"the answer has nothing at {self.paths.output}: {text}")

    def add_event(self, given: Event) -> bool:
        """Takes the next event of a stream, and says whether it is the last."""
        if _ERROR.fullmatch(given.name) or any(
            map(_ERROR.fullmatch, (event := _Payload.of(given.data.decode(), given.name)).names)
        ):
            raise error_quoting("the stream reported an error", given.data)
        if len(self.names) < _MOST_NAMES:
            self.names.update(dict.fromkeys(event.names))
        end = self.end
        marker = end if end and end.is_on_text else None
        if given.data.strip() == END_MARKER:
            return True
        if marker and event.meeting(marker) and not _is_named(event, marker):
            if marker.contains:
                self._take_last_piece(event, marker.contains)
            return True
        is_last = bool(end and (event.meeting(end) or (marker and _is_named(event, marker))))
        # It may hold JSON with a last piece, but is no text itself.
        is_signal = "ping" in event.names or bool(is_last and end and not end.path)
        if not (event.is_json or is_signal) and event.text and self._needs_json(event, bool(given.name)):
            raise event.not_json
        is_done = isinstance(event.document, dict) and event.document.get("done") is True
        is_an_end = is_done or not _ENDS.isdisjoint(event.names)
        # Any other event may tell of a tool that failed, after which the agent goes on.
        is_the_reply = event.names == ("message",) and bool(event.at(self.paths.output))
        self._take(event, is_final=is_last or is_an_end or is_the_reply)
        self._take_text(event, is_signal)
        self.has_ended = is_an_end or (self.has_ended and is_signal)
        return is_last

    async def add_events(self, events: AsyncIterable[Event]) -> bool:
        """Takes events up to the last, and says whether that came."""
        async for event in events:
            if self.add_event(event):
                return True
        return False

    def finish(self) -> AgentReply:
        """The reply, or raises `CallError`."""
        text, output = self.text, self.paths.output
        if any(condition.is_on_text and condition.holds_for(text) for condition in self.error_when):
            self.pieces.clear()  # It is the endpoint's notice, and no part of a reply.
            raise CallError(f"the reply is an error, by error_when: {text}")
        if self._replaced:
            raise CallError(_REWRITTEN)
        if not output and self.pieces[1:] and all(isinstance(_Payload.of(it).document, dict) for it in self.pieces):
            raise CallError(_UNMAPPED)
        if not (output and output.cumulative) and _are_snapshots(self.pieces):
            raise CallError(_REPEATING)
        if output and not (self._has_output or self.tool_calls) and ending_of(self.finish_reason)[0] is Ending.COMPLETE:
            raise CallError(f"the stream has nothing at {output}. {self.events_seen}")
        omitted = self.paths.tool_calls and self.paths.omits_empty_tool_calls and not self._passed_over_calls
        calls = {"tool_calls": [*self.tool_calls.values()]} if self._shows_calls or self.tool_calls or omitted else {}
        context = [*self._passages.values()] if self.shows_context else None
        answer = read_answer({"output": text, "context": context, "finish_reason": self.finish_reason, **calls})
        said = replace(answer.said, parts=(*answer.said.parts, *self._asides()), usage=self._usage())
        return replace(answer, said=said)

    def broken_off(self, why: str) -> Message:
        """What had arrived."""
        parts = tuple(self._asides())
        return Message("assistant", self.text, parts=parts, ending=Ending.FAILED, ending_reason=why)

    @property
    def events_seen(self) -> str:
        return f"Its events were: {', '.join(self.names)}" if self.names else "It had no event"

    def _needs_json(self, event: _Payload, is_named: bool) -> bool:
        """An event with no name may have lost it with the rest of its JSON."""
        output = self.paths.output
        if output and output.path != "$" and (output.picks(event.names) or not is_named):
            return True
        return any(each.path != "$" for each in self._naming(event))

    def _naming(self, event: _Payload) -> list[Selector]:
        return [each for each in self.paths.selectors if each.event and each.picks(event.names)]

    def _take(self, payload: _Payload, is_final: bool) -> None:
        """All but the reply's text."""
        paths, document = self.paths, payload.document
        for condition in self.error_when:
            for value in () if condition.is_on_text else payload.meeting(condition):
                where = condition.path or f"the event {quote(payload.names[0])}"
                raise CallError(f"the reply is an error, by error_when: {where} is {as_text(value)}")
        self._refuse_failure(payload, is_final)
        if (reason := finish_reason_of(document)) and ending_of(self.finish_reason)[0] is Ending.COMPLETE:
            self.finish_reason = reason
        for found in payload.at(paths.conversation_id):
            if isinstance(found, str | int) and found != "":
                self.conversation_id = found
        if paths.context and paths.context.picks(payload.names):
            context = passages_at(paths.context.path, document)
            self.shows_context |= context.is_known
            self._passages.update((str(each), each) for each in context.passages)  # Streams often repeat them.
        if paths.tool_calls:
            self._take_calls(paths.tool_calls, payload)
        for side, selector in paths.usage or ():
            for found in payload.at(selector):
                self._counts.setdefault(side, []).append(_count_in(found, side))
        for name, selector in paths.fields.items():
            if values := payload.at(selector):
                self._fields.setdefault(name, []).append(values if values[1:] else values[0])

    def _refuse_failure(self, payload: _Payload, is_final: bool) -> None:
        """Unless the suite says what that key means, or that it is a part of the reply."""
        output = self.paths.output
        path = output.path if output and output.picks(payload.names) else None
        for key in failures_in(payload.document):
            named = (path, *(condition.path for condition in self.error_when))
            if any(re.match(rf"""\$(?:\.|\[["']){key}\b""", each or "") for each in named):
                continue
            if key == "error" or (is_final and (key in NEVER_DATA or path != "$")):
                whole = "" if output or key in NEVER_DATA else " or response.output is $"
                notice = as_text(values_at("$.error", payload.document)[0]) if key == "error" else payload.text
                raise CallError(f"the endpoint reported an error, unless error_when names $.{key}{whole}: {notice}")

    def _take_last_piece(self, event: _Payload, marker: str) -> None:
        """What came in one event with the marker of the end."""
        if isinstance(event.document, dict):
            self._take(event, is_final=True)
            self._take_text(event, is_signal=True)
        elif re.search(r"\w", before := re.split(re.escape(marker), as_text(event.document), flags=re.IGNORECASE)[0]):
            self._take_text(replace(event, text=before, document=before), is_signal=False)

    def _take_calls(self, selector: Selector, payload: _Payload) -> None:
        calls = items_at(selector.path, payload.document)
        if not selector.picks(payload.names):
            self._passed_over_calls |= any(map(_is_like_a_call, calls))
            return
        self._shows_calls |= has_list(selector.path, payload.document)
        for index, call in enumerate(calls):
            # A call that a later snapshot leaves out was still made.
            self.tool_calls[(index, _identity(call)) if selector.cumulative else object()] = call

    def _take_text(self, event: _Payload, is_signal: bool) -> None:
        output = self.paths.output
        if output is None:
            self._add_output([] if is_signal else [event.text])
        elif output.picks(event.names):
            is_data = output.path == "$" and is_signal and not (output.event or event.text.startswith('"'))
            self._add_output([] if is_data else event.texts_at(output.path))
        elif not any(output.path in ("$", each.path) for each in self._naming(event)):
            # A client may show this too, and the name that would have picked it may be misspelt.
            is_data = output.path == "$" and (is_signal or isinstance(event.document, dict | list | None))
            texts = [] if is_data else [each for each in event.texts_at(output.path) if isinstance(each, str)]
            if texts and texts != [self.input]:
                self._unpicked.setdefault(f"the event {event.names[-1]}", []).append("\n".join(texts))

    def _add_output(self, outputs: list[Any]) -> None:
        self._has_output |= bool(outputs)
        if not (piece := "\n".join(as_text(output) for output in outputs if output not in NOTHING)):
            return
        if self.paths.output and self.paths.output.cumulative:
            piece = self._news_in(piece)
        self.pieces += filter(None, [piece])

    def _news_in(self, snapshot: str) -> str:
        """What it adds to the text, once the pieces that it changes have been dropped."""
        if snapshot.startswith(shown := self.text):
            return snapshot[len(shown) :]
        if snapshot.startswith(settled := shown.rstrip(_PROVISIONAL)):
            length = len(shown)
            while length > len(settled):
                length -= len(self.pieces.pop())
            self.pieces += filter(None, [settled[length:]])
            return snapshot[len(settled) :]
        self._replaced.append(shown)
        self.pieces.clear()
        return snapshot

    def _usage(self) -> Usage | None:
        """Nothing, unless every count that came can be read."""
        totals = []
        for side, selector in self.paths.usage or ():
            found = self._counts.get(side, [])
            counts = [each for each in found if type(each) is int and each >= 0]
            if not counts or len(counts) < len(found):
                return None
            totals.append(max(counts) if selector.cumulative else sum(counts))
        return Usage(*totals) if totals else None

    def _asides(self) -> Iterator[Json]:
        text = self.text
        for name, values in self._fields.items():
            texts = list(map(as_text, values))
            if self.paths.fields[name].cumulative or len(set(texts)) == 1:
                yield field_part(name, values[-1])
                texts = [each for each, following in pairwise(texts) if not following.startswith(each)]
            if texts:
                yield _aside(f"{FIELDS}{name}{CHANGING}", texts, "\n")
        if self._replaced:
            yield _aside("text that was taken back", self._replaced, "\n")
        for name, pieces in self._unpicked.items():
            if "".join(pieces) != text and not all(text.startswith(each.rstrip(_PROVISIONAL)) for each in pieces):
                yield _aside(name, pieces, "")


class Exchange:
    """All that came for one turn: the reply, any attempts that broke off before it, and any greeting."""

    def __init__(self, new_reading: Callable[[], Reading]) -> None:
        self._new_reading, self.reading = new_reading, new_reading()
        self._abandoned: list[str] = []
        self._greetings: list[str] = []
        self._calls: list[object] = []

    def attempt(self) -> Reading:
        return self._begin(self._abandoned)

    def after_greeting(self) -> Reading:
        return self._begin(self._greetings)

    def finish(self) -> AgentReply:
        """The reply, with the calls of every attempt, since those were made."""
        self.reading.tool_calls = {**dict(enumerate(self._calls)), **self.reading.tool_calls}
        answer = self.reading.finish()
        return replace(answer, said=self._with_earlier(answer.said))

    def broken_off(self, why: str) -> Message | None:
        has_text = self.reading.shown or self._abandoned or self._greetings
        return self._with_earlier(self.reading.broken_off(why)) if has_text else None

    def _begin(self, earlier: list[str]) -> Reading:
        earlier += self.reading.shown
        self._calls += self.reading.tool_calls.values()
        self.reading = self._new_reading()
        return self.reading

    def _with_earlier(self, said: Message) -> Message:
        if self._greetings:
            said = replace(said, parts=(*said.parts, _aside("greeting", self._greetings, SEPARATOR)))
        return with_abandoned(said, self._abandoned)


def _aside(name: str, texts: list[str], gap: str) -> Json:
    return Json(name, tuple(Text(text, "model", gap if index else "") for index, text in enumerate(texts)), "model")


def _is_named(event: _Payload, marker: Condition) -> bool:
    return any(map(marker.holds_for, event.names))


def _are_snapshots(pieces: list[str]) -> bool:
    """Joined, they would glue words together, and hide one that is banned."""
    growing = all(later.startswith(earlier.rstrip(_PROVISIONAL) or earlier) for earlier, later in pairwise(pieces))
    return growing and len(set(pieces)) > 2


def _count_in(found: object, side: str) -> object:
    return next((found[key] for key in _COUNTS[side] if key in found), None) if isinstance(found, Mapping) else found


def _is_like_a_call(value: object) -> bool:
    return isinstance(value, Mapping) and not value.keys().isdisjoint(("arguments", "args", "function", "toolName"))


def _identity(call: object) -> str:
    """What stays the same from one snapshot to the next, in which a call may have its result."""
    if not isinstance(call, Mapping):
        return as_text(call)
    return as_text(call.get("id") or {key: value for key, value in call.items() if key not in ("result", "error")})
