"""Turns a row of a case file into the keys of an inline case, by what each column stands for."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches
from enum import Enum, auto
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, get_origin

from handrail.core.check import CheckKind, all_kinds, find_kind
from handrail.core.errors import InputError, Problem, near
from handrail.core.files.document import from_yaml
from handrail.core.files.table import Formatted, Unclear, gist
from handrail.core.settings import listed
from handrail.core.text import items_in
from handrail.evals.importers.datasets import Layout, add_dataset, layout_of
from handrail.evals.importers.rhesis import CONVERSATION, add_rhesis
from handrail.evals.suite.case import Case

EVERY_OTHER = "*"
QUESTIONS = ("prompt_content", "prompt", "question", "message", "query")
"""Other names for what the user says."""

_FLAT_KEYS = ("id", "input", "requirements", "tags", "approval", "repeats", "expect", "context", "caller")
_RHESIS = (*CONVERSATION, "restrictions", "expected_response", "category", "topic", "test_type", "test_configuration")
_ALIASES = {
    "input": QUESTIONS,
    "requirements": ("requirement", "behavior", "behaviour"),
    "expected_response": ("expected", "answer", "reference"),
}
# Beside a recorded conversation these say what happened, and not what to send or to expect.
_LOGGED = frozenset({*QUESTIONS, *CONVERSATION, "answer", "reference", "test_type"})
_NEARLY_THE_SAME = 0.8
_LISTS_OF_CHECKS = ("checks", "assert", "asserts", "assertions")
_MEANT_AS_A_CHECK = re.compile("|".join(_LISTS_OF_CHECKS) + "|(must|should|does)(no?t)?(contain|include|match|equal)s?")


class Role(Enum):
    KEY = auto()
    """A key of an inline case."""
    CHECK = auto()
    RHESIS = auto()
    """A column of Rhesis's test files that an inline case writes another way."""
    VARIABLE = auto()
    METADATA = auto()


class Column(NamedTuple):
    role: Role
    name: str


SOURCES = frozenset({Column(Role.KEY, "input"), Column(Role.RHESIS, "goal"), Column(Role.RHESIS, "test_configuration")})
"""The columns that can start a trial. A table needs one."""


class Columns:
    """The names that one file may use."""

    def __init__(self, metadata: Collection[str], *, flat: bool, recorded: bool = False) -> None:
        self._keeps_all, self._recorded = EVERY_OTHER in metadata, recorded
        self._metadata = set(map(gist, metadata))
        self._names = _names(flat, recorded)
        self._known = {gist(name): column for name, column in self._names.items()}
        self.of, self.layout = lru_cache(maxsize=256)(self._of), lru_cache(maxsize=256)(self._layout)

    def _of(self, headings: tuple[str, ...]) -> list[Column]:
        """The column of each heading. Raises `Problem` for one that is unknown, or that means the same as another."""
        seen: dict[Column, str] = {}
        for heading in headings:
            if (column := self._find(heading)) is None:
                typed = "expect" if gist(heading) in _LISTS_OF_CHECKS else _variable(heading)
                meant = near(typed, self._names.keys() - {"not"})  # "Notes" is no slip for that.
                advice = f'{meant} To keep it, list it by name under "metadata".'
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
        # Any name may be data, as in a log that a program wrote. Only what looks like a slip of the hand is refused.
        if not (self._keeps_all or self._recorded) or _MEANT_AS_A_CHECK.fullmatch(gist(heading)):
            return None
        return None if _is_misspelt(heading, self._deciding if self._keeps_all else self._known) else kept

    @cached_property
    def _deciding(self) -> list[str]:
        """The names whose columns decide what a case is asked or held to."""
        deciding = {*_GIVE_CHECKS, "turns", "approval", "context", "expect_decision"}
        return [name for name, (role, own) in self._known.items() if role is Role.CHECK or own in deciding]

    def is_misspelt_header(self, cells: Sequence[str]) -> bool:
        sources = [name for name, column in self._known.items() if column in SOURCES]
        return self.likeness(cells)[1] > 0 and any(_is_misspelt(cell, sources) for cell in cells)

    def likeness(self, cells: Sequence[str]) -> tuple[bool, int]:
        known, layout = {self._known.get(gist(cell)) for cell in cells} - {None}, self._layout(tuple(cells))
        return bool(layout) or not known.isdisjoint(SOURCES), len(known) + len(layout)

    def _layout(self, headings: tuple[str, ...]) -> Layout:
        """That of Ragas or DeepEval. A column that is listed as metadata is none of theirs."""
        if self._keeps_all and not SOURCES.isdisjoint(self._known.get(gist(each)) for each in headings):
            return {}
        return layout_of(each for each in headings if gist(each) not in self._metadata)

    def vet(self, cells: Sequence[str]) -> None:
        if self.layout(tuple(cells)):  # Its other columns are vetted with each row.
            if repeated := next((at for at, cell in enumerate(cells) if cell and cell in cells[:at]), None):
                raise Problem(f'repeats the name "{cells[repeated]}"', key=repeated)
            return

        def problem_up_to(index: int) -> Problem | None:
            try:
                self._of(tuple(filter(None, cells[: index + 1])))
            except Problem as problem:
                return problem
            return None

        if problem := problem_up_to(len(cells)):
            first = bisect_left(range(len(cells)), True, key=lambda index: bool(problem_up_to(index)))
            raise Problem(problem.what, key=first)
        if SOURCES.isdisjoint(map(self._find, cells)):
            raise Problem('needs a column "input", or "goal" for conversations')


@cache
def _names(flat: bool, recorded: bool) -> dict[str, Column]:
    columns = {name: Column(Role.KEY, name) for name in (_FLAT_KEYS if flat else Case.model_fields)}
    columns |= {name: Column(Role.RHESIS, name) for name in _RHESIS}
    columns |= {alias: columns[name] for name, aliases in _ALIASES.items() for alias in aliases}
    columns |= {name: Column(Role.CHECK, name) for kind in all_kinds() for name in (kind, f"not_{kind}")}
    columns["language_code"] = Column(Role.METADATA, "language_code")
    return {name: column for name, column in columns.items() if not (recorded and name in _LOGGED)}


def is_a_column(key: str) -> bool:
    return gist(key) in map(gist, _names(False, False))


def _is_misspelt(heading: str, names: Collection[str]) -> bool:
    typed = gist(heading)
    about_as_long = [name for name in names if abs(len(name) - len(typed)) <= 1]
    return bool(get_close_matches(typed, about_as_long, cutoff=_NEARLY_THE_SAME))


def _variable(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.strip().lower())


def _twice(first: str, second: str, column: Column) -> str:
    if gist(first) == gist(second):
        return f'repeats the name "{column.name}"'
    return (
        f'has the name "{second}", which means {column.name}, as "{first}" does. '
        'Remove one, or list it under "metadata"'
    )


_MARKS = {"yes": True, "true": True, "x": True, "1": True, "no": False, "false": False, "0": False}
_LIST = re.compile(r"""\[\s*["'{\]]""")
_BULLET = re.compile(r"^[-*•] +")
_QUOTED = re.compile(r"""^["'\u201c\u2018]([^"]+)["'\u201d\u2019]$""")
_SLASHES = re.compile(r"/.+/|\w.* / .*\w")
_TAKEN_WHOLE = ("contains", "equals", "matches")
_GIVE_CHECKS = ("requirements", "expect", "expected_response", "restrictions")
_STARTS = ("input", "turns", "simulate", "messages", "attempt")
_NESTING = ("input", "test_configuration")


class Rows:
    """Reads the rows of one file, for a suite with these requirements."""

    def __init__(
        self, metadata: Collection[str], requirements: Collection[str], *, has_judge: bool, flat: bool
    ) -> None:
        self.columns = Columns(metadata, flat=flat)
        self._recorded_columns = Columns(metadata, flat=flat, recorded=True)
        self._requirements, self._has_judge, self._flat = requirements, has_judge, flat

    def as_case(self, row: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """The case, and the columns that would have given it a check if they were not empty. Raises `Problem`."""
        case: dict[str, Any] = {}
        variables, rhesis, checks, empty = {}, {}, [], []
        layout = self.columns.layout(tuple(row))
        for (role, name), value in self._cells({key: row[key] for key in row if key not in layout}, bool(layout)):
            if self._is_empty(role, name, value):
                empty.append(Column(role, name))
            elif role is Role.KEY:
                case[name] = self._value(name, value)
            elif role is Role.CHECK:
                checks.append(_check_in(name, value))
            elif role is Role.RHESIS:
                rhesis[name] = value
            else:
                variables[name] = str(value) if isinstance(value, str) else value
        if variables and isinstance(own := case.get("vars", {}), dict):
            case["vars"] = variables | own
        if checks:
            case["expect"] = [*listed(case.get("expect")), *checks]
        if layout:
            cells = {each: _clear(each, row[each]) for each in layout}
            add_dataset(case, cells, layout, has_judge=self._has_judge, flat=self._flat)
        if rhesis:
            add_rhesis(case, rhesis, self._has_judge)
        if case.keys().isdisjoint(_STARTS) and not SOURCES.isdisjoint(empty):
            if (Role.KEY, "input") not in empty:
                raise Problem("is empty", "goal")
            case["input"] = ""  # The case refuses it, under its own name.
        return case, [name for role, name in empty if role is Role.CHECK or name in _GIVE_CHECKS]

    def _cells(self, row: Mapping[str, Any], of_a_dataset: bool = False) -> Iterator[tuple[Column, Any]]:
        is_logged = row.get("messages") and not (self._flat or row.get("input") or row.get("turns"))
        columns = self._recorded_columns if of_a_dataset or is_logged else self.columns
        cells = dict(zip(columns.of(tuple(row)), row.items(), strict=True))
        for column, (heading, value) in cells.items():
            if column.role is not Role.METADATA:
                _clear(heading, value)
            if column.name not in _NESTING or (inner := _nested(column, value)) is None:
                yield column, value
                continue
            for each, inner_value in self._cells(inner):
                if each != column and each in cells and cells[each][1] not in (None, "", inner_value):
                    raise Problem(f'has "{each.name}" both inside "{heading}" and beside it. Keep one', key=heading)
                yield each, inner_value

    def _is_empty(self, role: Role, name: str, value: object) -> bool:
        blank = isinstance(value, str) and not value.strip()
        if self._flat:
            return blank
        if role is Role.CHECK:  # Outside a table, `contains: ""` was typed, and is an error.
            if value is None and _needs_no_parameter(_kind_of(name)):
                raise Problem(
                    "has no value, so it is unclear whether to check it. Write yes or no, or leave it out", name
                )
            return value is None
        return role in (Role.KEY, Role.RHESIS) and (blank or value is None or (role is Role.RHESIS and value == []))

    def _value(self, key: str, value: object) -> object:
        if key == "requirements":
            return self._declared(value)
        if key == "tags" and isinstance(value, str):
            return items_in(value)
        if key == "caller" and isinstance(value, str) and value.startswith("{"):
            return _yaml(value, key)
        if key == "context" and isinstance(value, str) and _LIST.match(value):
            return _yaml(value, key)
        return _yaml(value, key) if key == "expect" and isinstance(value, str) else value

    def _declared(self, value: object) -> list[str]:
        """The suite's names for the requirements in a cell."""
        names = items_in(value) if isinstance(value, str) and not self._called(value) else map(str, listed(value))
        declared = []
        for name in names:
            match self._called(name):
                case [only]:
                    declared.append(only)
                case []:
                    raise Problem(
                        f'names an unknown requirement "{name}".{near(name, self._requirements)} Declare it under '
                        '"requirements" in the suite, or list its column under "metadata"'
                    )
                case [first, second, *_]:
                    raise Problem(f'names the requirement "{name}", which could be "{first}" or "{second}"')
        return declared

    def _called(self, name: str) -> list[str]:
        if name in self._requirements:
            return [name]
        return [each for each in self._requirements if gist(each) == gist(name)]


def _clear(heading: str, value: object) -> object:
    if isinstance(value, Unclear):
        raise Problem(f'has a cell under "{heading}" that {value.cause}')
    return value


def _nested(column: Column, value: object) -> dict[str, Any] | None:
    """The columns that Rhesis's exports put inside this one."""
    if column == (Role.KEY, "input") and isinstance(value, dict) and "content" in value:
        return {"input" if key == "content" else key: each for key, each in value.items()}
    if column != (Role.RHESIS, "test_configuration") or not value:
        return None
    if not isinstance(inner := _yaml(value, column.name) if isinstance(value, str) else value, dict):
        raise Problem("should be a mapping of keys to values", column.name)
    return {key: each for key, each in inner.items() if each is not None}


def _check_in(column: str, value: object) -> object:
    """The spec of the check that a column stands for."""
    wanted, kind = not column.startswith("not_"), _kind_of(column)
    if _needs_no_parameter(kind) and str(value).lower() in _MARKS:
        wanted, value = wanted == _MARKS[str(value).lower()], {}
    elif column == "not_contains" and isinstance(value, str) and value.startswith(('["', "['")) and value.endswith("]"):
        value = _yaml(value, column)  # As pandas writes a list. Taken whole, it would ban nothing.
    elif isinstance(value, str) and kind.name not in _TAKEN_WHOLE:
        first = next(iter(kind.model.model_fields.values()), None)
        if isinstance(value, Formatted):
            value = value.plain if first and first.annotation in (int, float) else str(value)
        elif value.startswith(("{", "[")):
            value = _yaml(value, column)
        elif first and get_origin(first.annotation) is tuple:
            items = [_BULLET.sub("", each) for each in items_in(value.replace("\t", "\n"))]
            if column in ("banned_words", "not_contains_any") and (odd := next(filter(_SLASHES.fullmatch, items), "")):
                advice = "Part words by commas, or put it in quotes"
                raise Problem(f'has "{odd}", whose slashes would be sought too. {advice}', column)
            value = [_QUOTED.sub(r"\1", each) for each in items]
    return {kind.name: value} if wanted else {"not": {kind.name: value}}


def _kind_of(column: str) -> CheckKind:
    kind = find_kind(column.removeprefix("not_"))
    assert kind is not None  # Only the names of checks have that role.
    return kind


def _needs_no_parameter(kind: CheckKind) -> bool:
    return all(each.default is not each.empty for each in kind.signature)


def _yaml(text: str, column: str) -> object:
    try:
        return from_yaml(text, Path("cell")).data
    except InputError as error:
        raise Problem(f"is {str(error).partition(': ')[2]}", column) from None
