"""From a row of a file to the keys of an inline case."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, get_origin

from handrail.core.check import CheckKind
from handrail.core.problems import InputError, Problem, near
from handrail.core.registry import find_kind
from handrail.core.settings import listed
from handrail.files import from_yaml
from handrail.files.cells import Formatted, Unclear
from handrail.suite.columns import SOURCES, Column, Columns, Role, gist
from handrail.suite.rhesis import add_rhesis

_MARKS = {"yes": True, "true": True, "x": True, "1": True, "no": False, "false": False, "0": False}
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
        for (role, name), value in self._cells(row):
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
        if rhesis:
            add_rhesis(case, rhesis, self._has_judge)
        if case.keys().isdisjoint(_STARTS) and not SOURCES.isdisjoint(empty):
            if (Role.KEY, "input") not in empty:
                raise Problem("is empty", "goal")
            case["input"] = ""  # The case refuses it, under its own name.
        return case, [name for role, name in empty if role is Role.CHECK or name in _GIVE_CHECKS]

    def _cells(self, row: Mapping[str, Any]) -> Iterator[tuple[Column, Any]]:
        columns = self._recorded_columns if row.get("messages") and not self._flat else self.columns
        cells = dict(zip(columns.of(tuple(row)), row.items(), strict=True))
        for column, (heading, value) in cells.items():
            if isinstance(value, Unclear) and column.role is not Role.METADATA:
                raise Problem(f'has a cell under "{heading}" that {value.cause}')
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
        if role is Role.CHECK:  # Outside a table, `contains: ""` was typed, and is a fault.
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
            return _items(value)
        return _yaml(value, key) if key == "expect" and isinstance(value, str) else value

    def _declared(self, value: object) -> list[str]:
        """The suite's names for the requirements in a cell."""
        names = _items(value) if isinstance(value, str) and not self._called(value) else map(str, listed(value))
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
    """The spelling of the check that a column stands for."""
    wanted, kind = not column.startswith("not_"), _kind_of(column)
    if _needs_no_parameter(kind) and str(value).lower() in _MARKS:
        wanted, value = wanted == _MARKS[str(value).lower()], {}
    elif isinstance(value, str) and kind.name not in _TAKEN_WHOLE:
        first = next(iter(kind.model.model_fields.values()), None)
        if isinstance(value, Formatted):
            value = value.plain if first and first.annotation in (int, float) else str(value)
        elif value.startswith(("{", "[")):
            value = _yaml(value, column)
        elif first and get_origin(first.annotation) is tuple:
            value = _items(value)
    return {kind.name: value} if wanted else {"not": {kind.name: value}}


def _kind_of(column: str) -> CheckKind:
    kind = find_kind(column.removeprefix("not_"))
    assert kind is not None  # Only the names of checks have that role.
    return kind


def _needs_no_parameter(kind: CheckKind) -> bool:
    return all(each.default is not each.empty for each in kind.signature)


def _items(text: str) -> list[str]:
    """The comma in `$1,000` parts nothing."""
    return [item for piece in re.split(r"(?<!\d),|,(?!\d{3}(?!\d))|[;|\n]", text) if (item := piece.strip())]


def _yaml(text: str, column: str) -> object:
    try:
        return from_yaml(text, Path("cell")).data
    except InputError as error:
        raise Problem(f"is {str(error).partition(': ')[2]}", column) from None
