"""What came before a message, in time and memory that do not grow with each look at it."""

import re
import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from math import inf
from typing import Any, Protocol, TypeVar, overload

from handrail.core.conversation import Ending, Message
from handrail.core.parts import Retrieval, ToolCall, ToolResult, Unread, UnreadCall
from handrail.core.passages import Context, Passage


class Summary(Protocol):
    """Something that is worked out from a conversation, a message at a time."""

    def add(self, message: Message) -> None: ...


S = TypeVar("S", bound=Summary)


class History(Sequence[Message]):
    """The first messages of a list, which may go on growing. It copies nothing.

    All the histories that `before` gives share their summaries. So a check that is shown each of them in turn reads
    each message once.
    """

    __slots__ = ("_length", "_messages", "_summaries")

    def __init__(self, messages: Sequence[Message]) -> None:
        self._messages, self._length = messages, len(messages)
        self._summaries: dict[object, tuple[Any, int]] = {}

    @classmethod
    def of(cls, messages: Iterable[Message]) -> "History":
        return messages if isinstance(messages, History) else cls(tuple(messages))

    def before(self, index: int) -> "History":
        """The messages of the list that come before this index."""
        earlier = History(self._messages)
        earlier._length, earlier._summaries = index, self._summaries
        return earlier

    def summary(self, kind: Callable[..., S], *parameters: object) -> S:
        """`kind(*parameters)` with exactly these messages. It changes when a longer history asks, so do not keep it."""
        key = kind, repr(parameters), threading.get_ident()
        summary: S
        summary, length = self._summaries.pop(key, (None, 0))
        if summary is None or length > self._length:
            summary, length = kind(*parameters), 0
        for index in range(length, self._length):
            summary.add(self._messages[index])
        self._summaries[key] = summary, self._length
        return summary

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Message]:
        return islice(self._messages, self._length)

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Message, ...]: ...
    def __getitem__(self, index: int | slice) -> Message | tuple[Message, ...]:
        if isinstance(index, slice):
            return tuple(map(self._messages.__getitem__, range(self._length)[index]))
        return self._messages[range(self._length)[index]]


Key = Callable[..., Hashable]
"""Sorts calls into groups: `key(call, *parameters)`."""


@dataclass(slots=True)
class _Group:
    calls: dict[int, ToolCall] = field(default_factory=dict)
    waiting: list[int] = field(default_factory=list)
    """The indexes of those that have no result, in order."""


@dataclass(slots=True)
class _Grouping:
    changes: int = 0
    groups: dict[Hashable, _Group] = field(default_factory=lambda: defaultdict(_Group))
    homes: dict[int, _Group] = field(default_factory=dict)

    def enter(self, index: int, call: ToolCall, key: Hashable) -> None:
        """A call that has come, or been answered."""
        group = self.groups[key]
        if home := self.homes.get(index):
            if home.calls[index].result is None:
                del home.waiting[bisect_left(home.waiting, index)]
            if home is not group:
                del home.calls[index]
        group.calls[index], self.homes[index] = call, group
        if call.result is None:
            group.waiting.append(index)
        self.changes += 1


class Ledger:
    """The tool calls of a conversation, each with its result, and what else its guards are shown of it."""

    def __init__(self) -> None:
        self.calls: list[ToolCall] = []
        self.context: Context | None = None
        """The passages of the latest turn that had a retrieval."""
        self.passages: dict[str, Passage] = {}
        """Those of all turns, by their ids."""
        self.system: list[str] = []
        self.unread: dict[Ending | None, Message] = {}
        """For each ending, the first message of the agent or a tool with an unread part, which may be a call."""
        self.unread_call: UnreadCall | None = None
        """The first that is not just another record of a call in its turn."""
        self.turn_start = 0
        """How many of the calls came before the user last spoke."""
        self._turn_context: list[Passage] = []
        self._sharing_an_id: set[int] = set()
        """The calls whose id is also another's in the same message. Gemini's have only their tool's name for one."""
        self._changes: list[int] = []
        """The index of each call that has come or been answered, in that order."""
        self._groupings: dict[object, _Grouping] = {}
        self._waiting: dict[str, list[int]] = {}
        """For each id, and under "" for all, the calls that had no result when they came. The next is the last."""

    def add(self, message: Message) -> None:
        first = len(self.calls)
        self.calls += message.tool_calls
        self._changes += range(first, len(self.calls))
        # Real logs reuse ids, so the latest message's calls have the first claim on a result.
        for index in reversed(range(first, len(self.calls))):
            for call_id in {"", self.calls[index].id}:
                waiting = self._waiting.setdefault(call_id, [])
                if call_id and waiting and waiting[-1] >= first:
                    self._sharing_an_id |= {waiting[-1], index}
                waiting.append(index)
        for part in message.parts:
            if isinstance(part, ToolResult):
                self._answer(part.call_id, part.text, part.failed)
            elif isinstance(part, Unread) and not part.withheld and message.role in ("assistant", "tool"):
                self.unread.setdefault(message.ending, message)
            elif isinstance(part, UnreadCall) and not (self.unread_call or self._names_a_call(part.text)):
                self.unread_call = part
            elif isinstance(part, Retrieval):
                self._turn_context += part.passages
                self.passages |= {each.id: each for each in part.passages if each.id}
                self.context = message.context if message.role == "user" else Context(self._turn_context)
        if message.role == "system":
            self.system.append(message.content)
        elif message.role == "tool":
            self._answer(message.tool_call_id, message.content, message.failed)
        elif message.role == "user":
            self.turn_start, self._turn_context = len(self.calls), []

    def waiting(self, call_id: str) -> int | None:
        """The index of the call that a result with this id would answer."""
        indexes = self._waiting.get(call_id, [])
        while indexes and self.calls[indexes[-1]].result is not None:
            indexes.pop()
        return indexes[-1] if indexes else None

    def tool_of(self, result: Message) -> str | None:
        """The name of the tool that this message, if it came next, would be the result of."""
        if result.tool_call_id and (index := self.waiting(result.tool_call_id)) is not None:
            return self.calls[index].name
        return next(filter(None, (part.source.partition(":")[2] for part in result.parts)), None)

    def context_of(self, message: Message) -> Context | None:
        """The passages that this message, if it came next, may rest on."""
        if not (own := message.context).is_known:
            return self.context
        return own if own.supplied else Context((*self._turn_context, *own.passages))

    def index_of(self, call: ToolCall) -> int | None:
        """Which of the unanswered calls this is, if its id tells, or else its arguments do."""
        if call.id and (index := self.waiting(call.id)) not in self._sharing_an_id:
            return index
        twins = list(islice(self.twins_of(call), 2))
        return twins[0] if len(twins) == 1 else None

    def twins_of(self, call: ToolCall) -> Iterator[int]:
        """The indexes of the unanswered calls since the user last spoke that have this tool and these arguments."""
        waiting = self.group(_outline, (), _outline(call)).waiting
        in_turn = map(waiting.__getitem__, range(bisect_left(waiting, self.turn_start), len(waiting)))
        return (index for index in in_turn if self.calls[index].arguments == call.arguments)

    def group(self, key: Key, parameters: tuple[object, ...], wanted: Hashable) -> _Group:
        """The calls that have this key. A call's key is worked out only when it comes or is answered."""
        if (grouping := self._groupings.get(name := (key, repr(parameters)))) is None:
            grouping = self._groupings[name] = _Grouping()
        for index in self._changes[grouping.changes :]:
            grouping.enter(index, self.calls[index], key(self.calls[index], *parameters))
        return grouping.groups.get(wanted) or _Group()

    def _names_a_call(self, text: str) -> bool:
        return not {call.name for call in self.calls[self.turn_start :]}.isdisjoint(re.findall(r"[\w-]+", text))

    def _answer(self, call_id: str, result: str, failed: bool) -> None:
        if (index := self.waiting(call_id)) is not None:
            self.calls[index] = replace(self.calls[index], result=result, failed=failed)
            self._changes.append(index)


def _outline(call: ToolCall) -> Hashable:
    """Alike for equal calls that have no result, and for few others."""
    return call.result is None and (call.name, _frozen(call.arguments))


def _frozen(value: object) -> Hashable:
    if isinstance(value, Mapping):
        return frozenset((name, _frozen(each)) for name, each in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    return value if isinstance(value, str | int | float) else None


def calls_in(messages: Iterable[Message]) -> tuple[ToolCall, ...]:
    """Every tool call in order, each with its result."""
    return tuple(History.of(messages).summary(Ledger).calls)


class Calls(Sequence[ToolCall]):
    """The calls that count as made, worked out only if a check looks. Most never do.

    They end with any `pending` call, which a guard is deciding. The history may already hold that call, among parallel
    ones of which the later are still to be decided. Where it cannot be told from its twins by its id, it counts as one
    more.
    """

    def __init__(self, history: History, pending: ToolCall | None = None) -> None:
        self._history, self._pending = history, pending

    def select(self, key: Key, parameters: tuple[object, ...], wanted: Hashable) -> "Selection":
        group = self._history.summary(Ledger).group(key, parameters, wanted)
        last = [self._pending] if self._pending and key(self._pending, *parameters) == wanted else []
        undecided = len(group.waiting) - bisect_left(group.waiting, self._undecided)
        return Selection(len(group.calls) - undecided + len(last), chain(self._decided(group.calls.items()), last))

    @cached_property
    def _undecided(self) -> float:
        """The index of the pending call. From there on, a call with no result is still to be decided."""
        index = self._history.summary(Ledger).index_of(self._pending) if self._pending else None
        return inf if index is None else index

    def _decided(self, calls: Iterable[tuple[int, ToolCall]]) -> Iterator[ToolCall]:
        return (call for index, call in calls if index < self._undecided or call.result is not None)

    @cached_property
    def _calls(self) -> list[ToolCall]:
        calls = self._decided(enumerate(self._history.summary(Ledger).calls))
        return [*calls, self._pending] if self._pending else [*calls]

    def __getitem__(self, index: Any) -> Any:
        return self._calls[index]

    def __iter__(self) -> Iterator[ToolCall]:
        return iter(self._calls)

    def __len__(self) -> int:
        return select(self, bool).count


@dataclass(frozen=True, slots=True)
class Selection:
    """Some calls. A check that reads only their number and the first few takes no longer as they grow."""

    count: int
    calls: Iterator[ToolCall]
    """To be read at once, and only once."""


def select(calls: Sequence[ToolCall], key: Key, *parameters: object, wanted: Hashable = True) -> Selection:
    """The calls for which `key(call, *parameters)` is `wanted`. A guard does not go through the old ones again."""
    if isinstance(calls, Calls):
        return calls.select(key, parameters, wanted)
    found = [call for call in calls if key(call, *parameters) == wanted]
    return Selection(len(found), iter(found))
