"""Which parts of a finished conversation a check is shown."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from handrail.core.caller import caller_among
from handrail.core.check import Check
from handrail.core.conversation import Message, context_in, count_seeded, has_gap, is_only_text, turns
from handrail.core.history import History, calls_in
from handrail.core.parts import Aside, Media, Part, Text, ToolCall
from handrail.core.passages import NOT_SHOWN, Context
from handrail.core.records import copy_with
from handrail.core.reply import FIELDS, HIDDEN_CALLS, SEPARATOR, Reply, Unknown
from handrail.core.trial import Mark, Transcript
from handrail.core.verdict import Verdict

_BLANK = Reply()
_BEFORE_THE_GAP = Unknown(Verdict.error("this check needs the conversation so far, and the log lacks its beginning"))


@dataclass(slots=True)
class CheckInput:
    """What a check is shown once. `sources` are the indexes of the messages whose texts make up the text."""

    reply: Reply
    turn: int | None
    sources: Sequence[int] = ()


class _Stretch:
    """One turn, or all of them."""

    def __init__(self, turns: Sequence[Sequence[Message]]) -> None:
        messages = [message for turn in turns for message in turn]
        parts = [part for message in messages if not is_only_text(message) for part in message.parts]
        self.turns = turns
        self.calls = calls_in(messages) if any(isinstance(part, ToolCall) for part in parts) else ()
        self.context = context_in(messages) if parts else NOT_SHOWN


class CheckInputs:
    """The inputs that one transcript has for checks. A turn starts at each user message, and turns count from 1."""

    def __init__(self, transcript: Transcript, variables: Mapping[str, Any]) -> None:
        self._messages = messages = transcript.messages
        self._shows_calls = transcript.shows_tool_calls
        self._vars, self._caller = variables, caller_among(variables) if "caller" in variables else None
        self._has_gap = has_gap(messages)
        self._turns, self._history = turns(messages), History(messages)
        self._first = 1
        if live := count_seeded(messages):  # A turn keeps its number, and loses the messages that the case gave.
            self._turns = [range(max(turn.start, live), turn.stop) for turn in self._turns]
            self._first = min(len(self._turns), 1 + sum(message.role == "user" for message in messages[:live]))
        self._stretches: dict[int | None, _Stretch] = {}
        self._replied = [message.is_reply and not message.seeded for message in messages]

    @property
    def last_turn(self) -> int:
        return len(self._turns)

    def for_check(self, check: Check, turn: int | None) -> list[CheckInput]:
        """What a check is shown in the `expect` of one turn, or else of the whole case."""
        subject = check.subject
        if subject in ("tools", "record", "conversation"):
            return [self._all_at_once(turn)]
        if subject == "input" and self._has_gap:  # Without a history, the question has to come as the message.
            asked = [self._question(number, turn) for number in self._numbers(turn)]
            return [self._with_question(each) for each in asked]
        if subject in ("input", "context"):
            return [self._question(number, turn) for number in self._numbers(turn)]
        if turn or subject.startswith(FIELDS):  # A turn has its fields even where it has no text.
            return [self._answer(self._said_in(self._turns[each - 1]), each, turn) for each in self._numbers(turn)]
        return self._each_reply

    def marks(self, check: Check, shown: CheckInput, verdict: Verdict) -> tuple[Mark, ...]:
        """Where the spans of a verdict on what was shown lie in the messages."""
        if (subject := check.subject).startswith(FIELDS):
            return self._field_marks(subject, shown)
        if not verdict.spans and not verdict.beside:
            return ()
        marks = [
            Mark(home[0], span.start, span.end, span.kind, aside=home[1])
            for aside, span in verdict.beside
            if (home := self._asides.get(id(aside)))
        ]
        if not verdict.spans or subject == "context":
            return tuple(marks)
        if subject == "reply" and len(shown.sources) == 1:  # As most are: the text is that of one message.
            [index], length = shown.sources, len(self._messages[shown.sources[0]].content)
            inside = [(max(span.start, 0), min(span.end, length), span.kind) for span in verdict.spans]
            return (*marks, *[Mark(index, start, end, kind) for start, end, kind in inside if start < end])
        messages = [self._messages[index] for index in shown.sources]
        raws = [each.raw if subject == "raw" else None for each in messages]
        lengths = [len(each.content if raw is None else raw) for each, raw in zip(messages, raws, strict=True)]
        offsets = [0, *accumulate(length + len(SEPARATOR) for length in lengths)][:-1]
        for span in verdict.spans:
            for at in range(max(bisect_right(offsets, span.start) - 1, 0), bisect_left(offsets, span.end)):
                start, end = max(span.start - offsets[at], 0), min(span.end - offsets[at], lengths[at])
                if start < end:
                    marks.append(Mark(shown.sources[at], start, end, span.kind, raws[at] is not None))
        return tuple(sorted(marks, key=lambda mark: mark.message))

    def _field_marks(self, name: str, shown: CheckInput) -> tuple[Mark, ...]:
        """The whole value, since a span in its text is none in the JSON that is stored."""
        asides = shown.reply.message.asides if shown.reply.message else ()
        return tuple(
            Mark(home[0], len(name.removeprefix(FIELDS) + ": "), len(aside.text), "text", aside=home[1])
            for aside in asides
            if aside.name == name and (home := self._asides.get(id(aside)))
        )

    @cached_property
    def _asides(self) -> dict[int, tuple[int, int]]:
        """By identity, since two messages may have equal ones: the index of its message, and its own there."""
        numbered = ((index, enumerate(message.asides)) for index, message in enumerate(self._messages))
        return {id(aside): (index, number) for index, asides in numbered for number, aside in asides}

    @cached_property
    def _each_reply(self) -> list[CheckInput]:
        """What a message with no reply has beside its calls is shown with the next reply, or else the last."""
        groups: list[tuple[int, list[int]]] = []
        waiting: list[int] = []
        for number, turn in enumerate(self._turns, 1):
            for index in self._said_in(turn):
                waiting.append(index)
                if self._replied[index] or self._messages[index].unfinished:
                    groups.append((number, waiting))
                    waiting = []
        if groups:
            groups[-1][1].extend(waiting)
            return [self._answer(indexes, number, None) for number, indexes in groups]
        whole = self._all_at_once(None)
        return [replace(whole, reply=replace(whole.reply, message=self._joined(waiting)))] if waiting else [whole]

    def _all_at_once(self, scope: int | None) -> CheckInput:
        end = self._turns[self._numbers(scope)[-1] - 1].stop
        return CheckInput(self._reply(None, end, None, scope), scope, self._replies(range(end)))

    def _question(self, number: int, scope: int | None) -> CheckInput:
        turn = self._turns[number - 1]
        asked = [index for index in turn if self._messages[index].role == "user"]
        return CheckInput(self._reply(None, turn.stop, number, scope), number, asked)

    def _with_question(self, shown: CheckInput) -> CheckInput:
        message = next(map(self._messages.__getitem__, shown.sources), None)
        return replace(shown, reply=copy_with(shown.reply, message=message))

    def _answer(self, indexes: Sequence[int], number: int, scope: int | None) -> CheckInput:
        if not indexes:
            return self._question(number, scope)
        replies = self._replies(indexes)
        return CheckInput(self._reply(self._joined(indexes), (replies or indexes)[-1], number, scope), number, replies)

    def _joined(self, indexes: Sequence[int]) -> Message:
        """Several of the agent's messages as one, which is whole only if they all are."""
        if len(indexes) == 1:
            return self._messages[indexes[0]]
        messages = [self._messages[index] for index in indexes]
        replies = [each for each in messages if each.is_reply]
        parts: list[Part] = []
        for number, reply in enumerate(replies):
            first, *rest = reply.texts or [Text("")]
            parts += [replace(first, gap=SEPARATOR if number else ""), *rest]
        parts += [part for each in messages for part in each.parts if isinstance(part, Aside | Media)]
        ended = next((each for each in messages if each.unfinished), messages[-1])
        raw = SEPARATOR.join(each.content if each.raw is None else each.raw for each in replies)
        last = (replies or messages)[-1]
        last = replace(last, redacted=next((each.redacted for each in messages if each.redacted), None))
        return replace(last, parts=tuple(parts), raw=raw, ending=ended.ending, ending_reason=ended.ending_reason)

    def _reply(self, message: Message | None, end: int, number: int | None, scope: int | None) -> Reply:
        """A message after the first `end`, with the context of its turn and the tool calls of its scope."""
        stretch = self._part(scope)
        calls = stretch.calls if self._shows_calls else HIDDEN_CALLS
        return copy_with(
            _BLANK,
            text=message.content if message else "",
            context=self._context(number or scope),
            tool_calls=_BEFORE_THE_GAP if self._has_gap else calls,
            messages=_BEFORE_THE_GAP if self._has_gap else self._history.before(end),
            vars=self._vars,
            caller=self._caller,
            message=message,
            turns=stretch.turns,
            silent=not (message and message.is_reply),
        )

    def _context(self, turn: int | None) -> Context:
        """A case's own passages come with its first message, and hold for each turn that has none."""
        context = self._part(turn).context
        if context is NOT_SHOWN and len(self._turns) > 1:
            return context_in(each for each in self._part(self._first).turns[0] if each.role == "user")
        return context

    def _numbers(self, scope: int | None) -> Sequence[int]:
        return [scope] if scope else range(self._first, len(self._turns) + 1)

    def _part(self, scope: int | None) -> _Stretch:
        scope = scope if len(self._turns) > 1 else None
        if scope not in self._stretches:
            turns = self._turns[scope - 1 : scope] if scope else self._turns[self._first - 1 :]
            self._stretches[scope] = _Stretch([self._messages[turn.start : turn.stop] for turn in turns])
        return self._stretches[scope]

    def _replies(self, indexes: Iterable[int]) -> list[int]:
        return [index for index in indexes if self._replied[index]]

    def _said_in(self, turn: range) -> list[int]:
        """The agent's messages that have anything but calls."""
        return [index for index in turn if self._replied[index] or _has_more_than_calls(self._messages[index])]


def _has_more_than_calls(message: Message) -> bool:
    if message.role != "assistant":
        return False
    return bool(message.unfinished) or any(isinstance(part, Aside | Media) for part in message.parts)
