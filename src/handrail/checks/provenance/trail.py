"""Every text of a conversation in its order, with who gave it."""

import re
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from handrail.checks.calls import calls_to_judge
from handrail.checks.result_formats import read_result
from handrail.core.conversation import Message
from handrail.core.history import History, Ledger
from handrail.core.normalization import Folded
from handrail.core.parts import Aside, Retrieval, ToolCall, ToolResult, joined
from handrail.core.reply import Reply
from handrail.core.scanner import to_bytes, to_text
from handrail.core.text import as_text

T = TypeVar("T")

_NO_LETTERS = re.compile(r"[\W_]+")
_NO_ASCII_LETTERS = bytes(each for each in range(128) if not chr(each).isalnum())


@dataclass
class Entry:
    """One text."""

    source: str
    """`system`, `user`, `context`, `model` for the agent's words, `call` for its arguments, or `tool` for a result."""
    text: str
    call: ToolCall | None = None
    """For arguments or a result. A result that answers no known call has none."""
    number: int = -1
    """That call's index among all."""

    @cached_property
    def data(self) -> Any:
        return read_result(self.text)

    @cached_property
    def plain(self) -> str:
        """A result's texts, without the escapes of its format."""
        return "\n".join(strings_in(self.data)) if self.source == "tool" and "\\" in self.text else self.text


class Haystack:
    """Texts by their letters and digits alone, for finding at the speed of one scan those that may hold a value."""

    def __init__(self) -> None:
        self._letters = bytearray()
        self._starts: list[int] = []

    def __len__(self) -> int:
        return len(self._starts)

    def add(self, text: str) -> None:
        self._starts.append(len(self._letters))
        self._letters += letters_of(text) + b" "

    def holding(self, letters: bytes) -> Iterator[int]:
        """The indexes of the texts that have these letters."""
        start = 0
        while start < len(self._starts) and (at := self._letters.find(letters, self._starts[start])) >= 0:
            start = bisect_right(self._starts, at)
            yield start - 1


class Trail:
    """A summary of a history, which all rules about data share."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.calls: list[int] = []
        """The position of each call's entry."""
        self.ledger = Ledger()
        self._haystack = Haystack()
        self._derived: dict[Hashable, Any] = {}

    def add(self, message: Message) -> None:
        ledger, first = self.ledger, len(self.ledger.calls)
        answered = ledger.waiting(message.tool_call_id) if message.role == "tool" else None
        ledger.add(message)
        if message.role == "tool":
            self._add_result(message, answered)
            return
        own = "model" if message.role == "assistant" else message.role
        texts = message.texts
        sources = dict.fromkeys(part.source for part in texts)
        said = [Entry(source or own, joined(part for part in texts if part.source == source)) for source in sources]
        # Words that stand beside results may have been written after them.
        before, after = ([], said) if has_results(message) else (said, [])
        self.entries += before
        numbers: dict[str, int] = {}
        for part in message.parts:
            if isinstance(part, ToolCall):
                self.calls.append(len(self.entries))
                self.entries.append(Entry("call", "\n".join(strings_in(part.arguments)), part, first))
                if part.result is not None:
                    self.entries.append(Entry("tool", part.result, part, first))
                numbers[part.id], first = first, first + 1
            elif isinstance(part, ToolResult):
                number = numbers.get(part.call_id, -1)
                self.entries.append(Entry("tool", part.text, ledger.calls[number] if number >= 0 else None, number))
            elif isinstance(part, Retrieval):
                self.entries += (Entry("context", passage.text) for passage in part.passages)
        self.entries += after

    def _add_result(self, message: Message, number: int | None) -> None:
        call = None if number is None else self.ledger.calls[number]
        for part in message.parts if call is None else ():
            if tool := part.source.partition(":")[2]:
                call = ToolCall(tool, result=message.content, failed=message.failed)
        beside = [part.text for part in message.parts if isinstance(part, Aside)]
        self.entries += (
            Entry("tool", text, call, -1 if number is None else number) for text in [message.content, *beside]
        )

    def holding(self, letters: bytes) -> Iterator[int]:
        """The positions of the entries that have these letters."""
        for entry in self.entries[len(self._haystack) :]:
            self._haystack.add(entry.plain)
        return self._haystack.holding(letters)

    def derived(self, kind: Callable[..., T], *parameters: Hashable) -> T:
        """`kind(*parameters)`, made once: what one rule has worked out from the entries so far."""
        if (key := (kind, parameters)) not in self._derived:
            self._derived[key] = kind(*parameters)
        made: T = self._derived[key]
        return made


def has_results(message: Message) -> bool:
    """Its calls were made and answered before it was reported."""
    parts = message.parts
    return any(
        isinstance(each, ToolResult) or (isinstance(each, ToolCall) and each.result is not None) for each in parts
    )


def trails_to_judge(reply: Reply) -> Iterator[tuple[ToolCall, Trail]]:
    """`calls_to_judge`, each with its trail. That holds what the provider's own tools gave in the same message."""
    for call, history in calls_to_judge(reply):
        whole = history if reply.call else history.before(len(history) + 1)
        if reply.call or any(isinstance(part, ToolResult) for part in whole[-1].parts):
            history = whole
        yield call, history.summary(Trail)


def trail_of(reply: Reply) -> Trail:
    return History.of(reply.messages).summary(Trail)


def strings_in(data: object, *, keys: bool = True, values: bool = True) -> Iterator[str]:
    """The keys and the values of JSON data."""
    if isinstance(data, Mapping):
        for key, value in data.items():
            if keys:
                yield str(key)
            yield from strings_in(value, keys=keys, values=values)
    elif isinstance(data, list | tuple):
        for item in data:
            yield from strings_in(item, keys=keys, values=values)
    elif values and data is not None:
        yield as_text(data)


def letters_of(text: str) -> bytes:
    """Its letters and digits in one case and spelling."""
    if text.isascii():
        return text.encode().translate(None, _NO_ASCII_LETTERS).lower()
    return to_bytes(_NO_LETTERS.sub("", to_text(Folded(text.upper()).data).casefold()))
