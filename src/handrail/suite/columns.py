"""What the columns of a table, or the keys of a case in a file, stand for."""

import re
from bisect import bisect_left
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from enum import Enum, auto
from functools import cache, lru_cache
from typing import NamedTuple

from handrail.core.problems import Problem, near
from handrail.core.registry import all_kinds
from handrail.suite.case import Case

EVERY_OTHER = "*"
CONVERSATION = ("goal", "instructions", "scenario", "min_turns", "max_turns")

_FLAT_KEYS = ("id", "input", "requirements", "tags", "approval", "repeats", "expect")
_RHESIS = (*CONVERSATION, "restrictions", "expected_response", "category", "topic", "test_type", "test_configuration")
_ALIASES = {
    "input": ("prompt_content", "prompt", "question", "message", "query"),
    "requirements": ("requirement", "behavior", "behaviour"),
    "expected_response": ("expected", "answer", "reference"),
}
# Beside a recorded conversation these say what happened, and not what to send or to expect.
_LOGGED = frozenset({*_ALIASES["input"], *CONVERSATION, "answer", "reference", "test_type"})
_NEARLY_THE_SAME = 0.8


class Role(Enum):
    KEY = auto()
    """A key of an inline case."""
    CHECK = auto()
    RHESIS = auto()
    """A column of Rhesis's test files that an inline case spells another way."""
    VARIABLE = auto()
    METADATA = auto()


class Column(NamedTuple):
    role: Role
    name: str


SOURCES = frozenset({Column(Role.KEY, "input"), Column(Role.RHESIS, "goal"), Column(Role.RHESIS, "test_configuration")})
"""The columns that can start a trial. A table needs one."""


def gist(name: str) -> str:
    """What `Max Words`, `max-words` and `maxWords` have in common. `_id` is not `id`, nor `Question #` `question`."""
    return re.sub(r"(?<!^)_|[^\w#%@$]", "", name.strip().casefold())


class Columns:
    """The names that one file may use."""

    def __init__(self, metadata: Collection[str], *, flat: bool, recorded: bool = False) -> None:
        self._keeps_all, self._recorded = EVERY_OTHER in metadata, recorded
        self._metadata = set(map(gist, metadata))
        self._spellings = _spellings(flat, recorded)
        self._known = {gist(spelling): column for spelling, column in self._spellings.items()}
        self.of = lru_cache(maxsize=256)(self._of)

    def _of(self, headings: tuple[str, ...]) -> list[Column]:
        """The column of each heading. Raises `Problem` for one that is unknown, or that means the same as another."""
        seen: dict[Column, str] = {}
        for heading in headings:
            if (column := self._find(heading)) is None:
                meant = near(_variable(heading), self._spellings.keys() - {"not"})  # "Notes" is no slip for that.
                advice = f'{meant} To keep it, list it under "metadata".'
                raise Problem(f'has the unknown name "{heading}".{advice}', key=heading)
            if (first := seen.get(column)) is not None:
                raise Problem(_twice(first, heading, column), key=heading)
            seen[column] = heading
        return list(seen)

    def _find(self, heading: str) -> Column | None:
        prefix, dot, own = heading.partition(".")
        if dot and gist(prefix) == "vars":
            return Column(Role.VARIABLE, own.strip())
        kept = Column(Role.METADATA, _variable(heading))
        if gist(heading) in self._metadata:
            return kept
        if known := self._known.get(gist(heading)):
            return known
        # A program wrote the log, with keys of its own. Only what looks like a slip of the hand is refused.
        return kept if self._keeps_all or (self._recorded and not self._is_misspelt(gist(heading))) else None

    def _is_misspelt(self, name: str) -> bool:
        about_as_long = [known for known in self._known if abs(len(known) - len(name)) <= 1]
        return bool(get_close_matches(name, about_as_long, cutoff=_NEARLY_THE_SAME))

    def likeness(self, cells: Sequence[str]) -> tuple[bool, int]:
        known = {self._known.get(gist(cell)) for cell in cells} - {None}
        return not known.isdisjoint(SOURCES), len(known)

    def vet(self, cells: Sequence[str]) -> None:
        def fault_up_to(index: int) -> Problem | None:
            try:
                self._of(tuple(filter(None, cells[: index + 1])))
            except Problem as problem:
                return problem
            return None

        if problem := fault_up_to(len(cells)):
            first = bisect_left(range(len(cells)), True, key=lambda index: bool(fault_up_to(index)))
            raise Problem(problem.what, key=first)
        if SOURCES.isdisjoint(map(self._find, cells)):
            raise Problem('needs a column "input", or "goal" for conversations')


@cache
def _spellings(flat: bool, recorded: bool) -> dict[str, Column]:
    columns = {name: Column(Role.KEY, name) for name in (_FLAT_KEYS if flat else Case.model_fields)}
    columns |= {name: Column(Role.RHESIS, name) for name in _RHESIS}
    columns |= {alias: columns[name] for name, aliases in _ALIASES.items() for alias in aliases}
    columns |= {name: Column(Role.CHECK, name) for kind in all_kinds() for name in (kind, f"not_{kind}")}
    columns["language_code"] = Column(Role.METADATA, "language_code")
    return {name: column for name, column in columns.items() if not (recorded and name in _LOGGED)}


def _variable(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.strip().lower())


def _twice(first: str, second: str, column: Column) -> str:
    if gist(first) == gist(second):
        return f'repeats the name "{column.name}"'
    return (
        f'has the name "{second}", which means {column.name}, as "{first}" does. '
        'Remove one, or list it under "metadata"'
    )
