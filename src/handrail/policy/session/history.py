"""The history of a long session: what guards can read of it, in bounded room, and what is missing."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, Self

from handrail.checks.tool_failures import went_wrong
from handrail.core.findings import Finding
from handrail.core.names import is_among
from handrail.core.parts import ToolCall
from handrail.policy.arguments import as_json
from handrail.policy.session.needs import WORDS, Need, Part, Worth, needs_of
from handrail.policy.settings import Policy

CHARACTERS = {Worth.HINT: 100_000, Worth.EVIDENCE: 1_000_000, Worth.ESSENTIAL: 1_000_000}
"""The room for each part's texts."""
CALLS = 5000
"""The room for calls, unless a limit of the policy's counts further."""
_LEFT = 0.8  # of the room, after making some
_LEAST = 200  # The characters that any text counts as, so that there cannot be endless short ones.

_NAMES = {Part.CALL: "a call", Part.ARGUMENTS: "an argument", Part.RESULT: "a result"}


class Entry(NamedTuple):
    """A call with its arguments as JSON, a result, a prompt or a reply. A text that was forgotten is empty."""

    number: int
    part: Part
    text: str
    tool: str = ""
    id: str = ""
    call: int = 0
    """The number of the call that a result answers. A notification has none."""
    failed: bool = False


class Gap(NamedTuple):
    """Something that is missing. With no `part`, anything may be."""

    part: Part | None
    tool: str
    rewritten: bool
    """It is there as a guard left it."""
    number: int
    """Of the latest entry that it is about."""
    why: str


class SessionHistory:
    """Only what some guard of the policy reads is kept, and the oldest of that gives way. Each loss leaves a `Gap`.

    Args:
        policy: Whose guards will read it.
        sees_every_result: No result reaches the agent by any other way, or comes back as that of another tool.
    """

    history = context = None  # Each guard is shown its own: see `SessionEngine`.

    def __init__(self, policy: Policy, *, sees_every_result: bool) -> None:
        self.needs, self.sees_every_result = needs_of(policy), sees_every_result
        leaves = (leaf for name in self.needs for leaf in policy.guards[name].check.leaves())
        limits = (leaf.parameters["limit"] for leaf in leaves if leaf.kind.name == "max_tool_calls" and not leaf.own)
        self._most_calls = max([CALLS, *(limit + 1 for limit in limits)])
        self.entries: dict[int, Entry] = {}
        self.latest = self.forgotten = 0
        """The last entry's number, and about how many characters have given way."""
        self._gaps: dict[tuple[Part | None, str, bool], Gap] = {}
        self._open: dict[int, Entry] = {}
        self._sizes: Counter[tuple[Part, Worth]] = Counter()
        self._worths: dict[tuple[Part, str], Worth] = {}
        self._calls = self._last_prompt = 0

    def begin(self, call: ToolCall) -> tuple[ToolCall, None]:
        """Enters a call before it is decided, so that parallel calls count each other."""
        call = replace(call, id=call.id or f"guarded_{self.latest + 1}")
        self._enter(Part.ARGUMENTS, as_json(call.arguments), call.name, call.id)
        return call, None

    def end(self, call: ToolCall, result: str, failed: bool, original: str | None = None) -> None:
        """`result` is what the agent got, and `original` what the tool gave, where a guard has changed that."""
        if (begun := self._waiting(call.id)) is None:
            begun = self._waiting(self.begin(call)[0].id)
        if is_rewritten := original not in (None, result):
            failed = went_wrong(ToolCall(call.name, result=original, failed=failed))
        if begun:  # Otherwise the call's own gap stands for its result too.
            self._enter(Part.RESULT, result, call.name, begun.id, begun.number, failed)
        if is_rewritten:
            self.miss(f"a guard changed a result of {call.name}", Part.RESULT, call.name, rewritten=True)

    def abandon(self, call: ToolCall) -> None:
        """It stays unanswered, since it may have succeeded."""

    def withdraw(self, call: ToolCall) -> None:
        """Takes back a call that was not made, and will be tried again."""
        if begun := self._waiting(call.id):
            self._leave(begun)

    def say(self, part: Part, text: str) -> None:
        """A prompt of the user's, or the agent's reply."""
        self._enter(part, text)

    def notify(self, text: str, call_id: str = "") -> None:
        """Text that reached the agent from no user, such as the end of a call that ran in the background."""
        if result := next((each for each in self.entries.values() if each.call and each.id == call_id), None):
            self._leave(result)
            self._enter(Part.RESULT, f"{result.text}\n{text}", result.tool, result.id, result.call, result.failed)
        else:
            self._enter(Part.RESULT, text)

    def miss(self, why: str, part: Part | None = None, tool: str = "", *, rewritten: bool = False) -> None:
        """Up to now, this part of the history is not whole."""
        self._note(Gap(part, tool, rewritten, self.latest, why))

    def mask(self, found: Sequence[Finding], call: ToolCall, *, was_made: bool = True) -> None:
        """Takes what guards found in a call or its result out of the whole history."""
        from handrail.core.masker import Masker

        masker, forms = Masker(found), {form for each in found for form in (each.value, as_json(each.value)[1:-1])}
        for entry in list(self.entries.values()):
            if not entry.text or not (entry.id == call.id or any(form in entry.text for form in forms)):
                continue
            is_call = entry.part is Part.ARGUMENTS
            text = as_json(masker.record(json.loads(entry.text))) if is_call else masker.text(entry.text)
            if text != entry.text:
                self._put(entry._replace(text=text))
                if was_made or entry.number < self._last_number_of(call):
                    self._lose(entry.part, entry, "was masked, since a guard found something in it")

    def gaps(self, need: Need, pending: ToolCall | None) -> Iterator[Gap]:
        """What is missing of that, when this call is decided."""
        for gap in self._gaps.values():
            is_read = need.covers(gap.part, gap.tool) and (need.exact or not gap.rewritten)
            if is_read and (not need.after or self._has_returned(need.after, gap.number)):
                yield gap
        own = pending and self._waiting(pending.id)
        for call in self._open.values() if (need.awaited or need.reads_ends) and not self.sees_every_result else ():
            is_missed = need.awaited or call.number < self._last_prompt
            if is_missed and call is not own and need.covers(Part.CALL, call.tool):
                yield Gap(
                    Part.RESULT, call.tool, False, call.number, f"the result of a call of {call.tool} has not come"
                )

    def copy(self) -> Self:
        twin = copy(self)
        twin.entries, twin._gaps, twin._open = dict(self.entries), dict(self._gaps), dict(self._open)
        twin._sizes = self._sizes.copy()
        return twin

    def dump(self) -> list[Any]:
        """As JSON data."""
        return [self.latest, list(self.entries.values()), list(self._gaps.values())]

    def load(self, dumped: Sequence[Any]) -> None:
        self.latest, entries, gaps = dumped
        parts = {each.value: each for each in Part}
        for number, part, *rest in entries:
            self._put(Entry(number, parts[part], *rest))
        for part, *rest in gaps:
            self._note(Gap(parts.get(part), *rest))

    def _waiting(self, call_id: str) -> Entry | None:
        return next((each for each in reversed(self._open.values()) if each.id == call_id), None)

    def _last_number_of(self, call: ToolCall) -> int:
        calls = (each for each in reversed(self.entries.values()) if each.part is Part.ARGUMENTS)
        return next((each.number for each in calls if each.id == call.id), self.latest + 1)

    def _has_returned(self, tools: tuple[str, ...], before: int) -> bool:
        results = (each for each in self.entries.values() if each.part is Part.RESULT and each.number <= before)
        return any(is_among(each.tool, tools, True) for each in results)

    def _worth(self, part: Part, tool: str) -> Worth:
        if (part, tool) not in self._worths:
            worths = (need.worth for needs in self.needs.values() for need in needs if need.covers(part, tool))
            self._worths[part, tool] = max(worths, default=Worth.NOTHING)
        return self._worths[part, tool]

    def _enter(self, part: Part, text: str, tool: str = "", id: str = "", call: int = 0, failed: bool = False) -> None:
        self.latest += 1
        entry, worth = Entry(self.latest, part, text, tool, id, call, failed), self._worth(part, tool)
        if part is Part.ARGUMENTS and not self._worth(Part.CALL, tool):
            self._lose(Part.CALL, entry, "was not kept, since no guard read it then")
            return
        self._put(entry)
        if not worth:
            self._forget(entry, "was not kept, since no guard read it then")
        elif len(text) > CHARACTERS[worth]:
            self._forget(entry, "was too long to keep")
        elif self._sizes[part, worth] > CHARACTERS[worth]:
            self._forget_texts(part, worth)
        if self._calls > self._most_calls:
            self._forget_calls()

    def _put(self, entry: Entry) -> None:
        """Adds an entry, or a changed one in its place."""
        earlier = self.entries.get(entry.number)
        self.entries[entry.number] = entry
        self._sizes[entry.part, self._worth(entry.part, entry.tool)] += _size(entry) - (
            _size(earlier) if earlier else 0
        )
        if entry.part is Part.ARGUMENTS:
            self._calls += earlier is None
            if earlier is None or entry.number in self._open:
                self._open[entry.number] = entry
        elif entry.part is Part.PROMPT:
            self._last_prompt = max(entry.number, self._last_prompt)
        self._open.pop(entry.call, None)

    def _leave(self, entry: Entry) -> None:
        del self.entries[entry.number]
        self._open.pop(entry.number, None)
        self._sizes[entry.part, self._worth(entry.part, entry.tool)] -= _size(entry)
        self._calls -= entry.part is Part.ARGUMENTS

    def _forget(self, entry: Entry, why: str) -> None:
        """Of a call there remains that it was made, and how it ended."""
        self._lose(entry.part, entry, why)
        if entry.part is Part.ARGUMENTS:
            self._put(entry._replace(text=""))
        elif entry.call:
            failed = went_wrong(ToolCall(entry.tool, result=entry.text, failed=entry.failed))
            self._put(entry._replace(text="", failed=failed))
        else:
            self._leave(entry)

    def _forget_texts(self, part: Part, worth: Worth) -> None:
        sized = [each for each in self.entries.values() if each.part is part and _size(each)]
        for entry in [each for each in sized if self._worth(part, each.tool) is worth][:-1]:
            if self._sizes[part, worth] <= CHARACTERS[worth] * _LEFT:
                break
            self.forgotten += _size(entry)
            self._forget(entry, "was forgotten to make room")

    def _forget_calls(self) -> None:
        calls = [each for each in self.entries.values() if each.part is Part.ARGUMENTS]
        calls.sort(key=lambda each: self._worth(Part.CALL, each.tool))
        spare = calls[: len(calls) - int(self._most_calls * _LEFT)]
        # Those that a guard cannot do without go only if there are no others.
        spare = [each for each in spare if self._worth(Part.CALL, each.tool) < Worth.ESSENTIAL] or spare
        numbers = {each.number for each in spare}
        for entry in [each for each in self.entries.values() if each.number in numbers or each.call in numbers]:
            self.forgotten += max(_size(entry), _LEAST)
            self._lose(Part.CALL, entry, "was forgotten to make room")
            self._leave(entry)

    def _lose(self, part: Part, entry: Entry, how: str) -> None:
        what = f"a {part}" if part in WORDS else f"{_NAMES[part]} of {entry.tool}" if entry.tool else "a notification"
        self._note(Gap(part, entry.tool, False, entry.number, f"{what} {how}"))

    def _note(self, gap: Gap) -> None:
        if (earlier := self._gaps.get(gap[:3])) is None or earlier.number <= gap.number:
            self._gaps[gap[:3]] = gap


def _size(entry: Entry) -> int:
    """Calls and their results are limited in number too."""
    return len(entry.text) if entry.id else max(len(entry.text), _LEAST)
