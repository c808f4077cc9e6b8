"""Which parts of a finished conversation a check is shown."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from handrail.core.check import Check
from handrail.core.conversation import Message, calls_in
from handrail.core.reply import HIDDEN_CALLS, SEPARATOR, Reply
from handrail.core.trial import Mark, Transcript
from handrail.core.verdict import Span


@dataclass(frozen=True, slots=True)
class Scene:
    """One showing. `sources` are the numbers of the messages whose texts make up the text that is checked."""

    reply: Reply
    turn: int | None
    sources: Sequence[int] = ()


class Scenes:
    """The showings of one transcript. A turn starts at each user message, and turns count from 1."""

    def __init__(self, transcript: Transcript, variables: Mapping[str, Any]) -> None:
        self._messages = messages = transcript.messages
        self._shows_calls = transcript.shows_tool_calls
        self._vars = variables
        starts = [index for index, message in enumerate(messages) if message.role == "user"][1:]
        self._turns = [range(*ends) for ends in zip([0, *starts], [*starts, len(messages)], strict=True)]

    @property
    def last_turn(self) -> int:
        return len(self._turns)

    def for_check(self, check: Check, turn: int | None) -> list[Scene]:
        """What a check is shown in the `expect` of one turn, or else of the whole case."""
        subject = check.subject
        if subject in ("tools", "record", "conversation"):
            return [self._all_at_once(turn)]
        if subject in ("input", "context"):
            return [self._question(number, turn) for number in self._numbers(turn)]
        if turn:
            return [self._answer(self._replies(self._turns[turn - 1]), turn, turn)]
        return self._each_reply

    def marks(self, check: Check, scene: Scene, spans: Iterable[Span]) -> tuple[Mark, ...]:
        """Where spans of the text that was shown lie in the messages."""
        if not spans or (subject := check.subject) == "context":
            return ()
        marks, offset = [], 0
        for index in scene.sources:
            message = self._messages[index]
            raw = message.raw if subject == "raw" else None
            length = len(message.content if raw is None else raw)
            for span in spans:
                start, end = max(span.start - offset, 0), min(span.end - offset, length)
                if start < end:
                    marks.append(Mark(index, start, end, span.kind, raw is not None))
            offset += length + len(SEPARATOR)
        return tuple(marks)

    @cached_property
    def _each_reply(self) -> list[Scene]:
        turns = enumerate(self._turns, 1)
        scenes = [self._answer([index], number, None) for number, turn in turns for index in self._replies(turn)]
        return scenes or [self._all_at_once(None)]

    def _all_at_once(self, scope: int | None) -> Scene:
        end = self._turns[self._numbers(scope)[-1] - 1].stop
        return Scene(self._reply(None, end, self._numbers(scope), scope), scope, self._replies(range(end)))

    def _question(self, number: int, scope: int | None) -> Scene:
        turn = self._turns[number - 1]
        asked = [index for index in turn if self._messages[index].role == "user"]
        return Scene(self._reply(None, turn.stop, [number], scope), number, asked)

    def _answer(self, indexes: Sequence[int], number: int, scope: int | None) -> Scene:
        if not indexes:
            return self._question(number, scope)
        parts = [self._messages[index] for index in indexes]
        message = parts[-1]
        if len(parts) > 1:
            raw = SEPARATOR.join(part.content if part.raw is None else part.raw for part in parts)
            message = replace(message, content=SEPARATOR.join(part.content for part in parts), raw=raw)
        return Scene(self._reply(message, indexes[-1], [number], scope), number, indexes)

    def _reply(self, message: Message | None, end: int, numbers: Iterable[int], scope: int | None) -> Reply:
        """A message after the first `end`, with the context of some turns and the tool calls of its scope."""
        turns = [self._turn(number) for number in self._numbers(scope)]
        return Reply(
            message.content if message else "",
            [passage for number in numbers for each in self._turn(number) for passage in each.context],
            calls_in(each for turn in turns for each in turn) if self._shows_calls else HIDDEN_CALLS,
            self._messages[:end],
            self._vars,
            message,
            turns=turns,
            silent=message is None,
        )

    def _numbers(self, scope: int | None) -> Sequence[int]:
        return [scope] if scope else range(1, len(self._turns) + 1)

    def _turn(self, number: int) -> tuple[Message, ...]:
        turn = self._turns[number - 1]
        return self._messages[turn.start : turn.stop]

    def _replies(self, indexes: range) -> list[int]:
        return [index for index in indexes if self._messages[index].is_reply]
