"""Data from YAML and JSON files that remembers where each value stood. An error has its line and some advice."""

import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from handrail.core.errors import InputError, Key, Problem
from handrail.core.files.text import number, read_lines, read_text
from handrail.core.json import NotJson, OutOfBounds, RepeatedKey, decode_json
from handrail.core.limits import DEEPEST, TOO_DEEP
from handrail.core.settings import validated
from handrail.core.text import well_formed_json

M = TypeVar("M", bound=BaseModel)

# An entry of one of these sections is called by its name in messages.
_NOUNS = {"cases": "case", "requirements": "requirement", "guards": "guard"}


@dataclass(frozen=True, slots=True)
class Document:
    """A file's data, or one line or row of it."""

    file: Path
    data: Any
    location_of: Callable[[Sequence[Key]], str]
    """`FILE:LINE` of the value at a path, or of its nearest parent that the file has."""
    whole: "Document | None" = None
    """The outermost document that this is a part of."""

    def validate(self, model: type[M], subject: str, **context: Any) -> M:
        """The data as a model, or raises `InputError`. `subject` is what messages call the whole."""
        around = {"folder": self.file.parent, "whole": (self.whole or self).data}
        try:
            return validated(model, self.data, around | context)
        except Problem as problem:
            raise self.error(problem, subject) from None

    @contextmanager
    def locating(self, subject: str, *path: Key) -> Iterator[None]:
        """Turns a problem with the value at `path` into an error at its location."""
        try:
            yield
        except Problem as problem:
            raise self.error(problem.under(*path), subject) from None

    def error(self, problem: Problem, subject: str) -> InputError:
        """The problem as `FILE:LINE: SUBJECT WHAT`."""
        path = problem.path
        location = self.location_of(path if problem.key is None else (*path, problem.key))
        if len(path) > 1 and path[0] in _NOUNS and isinstance(path[1], str):
            sentence = problem.sentence(f"{_NOUNS[str(path[0])]} {json.dumps(path[1])}", 2)
        else:
            sentence = problem.sentence(subject)
        return problem.raised_as(f"{location}: {sentence}")

    def holding(self, data: object) -> "Document":
        """Other data, whose errors are shown at the same locations."""
        return Document(self.file, data, self.location_of, self.whole)

    def part(self, *path: Key) -> "Document":
        """The document for one value inside this one."""
        data = self.data
        for key in path:
            data = data[key]
        return Document(self.file, data, lambda rest: self.location_of((*path, *rest)), self.whole or self)


def at_location(file: Path, data: object, location: str) -> Document:
    """A document that stands on one line, or in one row."""
    return Document(file, data, lambda _: location)


def read_yaml(file: Path) -> Document:
    return from_yaml(read_text(file), file)


def from_yaml(text: str, file: Path) -> Document:
    from handrail.core.files.yaml import parse_yaml

    data, line_of = parse_yaml(text, file)
    return Document(file, data, lambda path: f"{file}:{line_of(path)}")


def read_json(file: Path) -> Document:
    if not (text := read_text(file)).strip():
        raise InputError(f"{file}:1: the file is empty.")
    return Document(file, parse_json(text, file, 1), lambda path: f"{file}:{line_in_json(text, path)}")


def read_json_lines(file: Path) -> Iterator[Document]:
    for line, text in enumerate(read_lines(file), 1):
        if text.strip():
            yield at_location(file, parse_json(text.rstrip(), file, line), f"{file}:{line}")


_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_value_at = json.JSONDecoder().raw_decode


def parse_json(text: str, file: Path, line: int) -> Any:
    """The data in a text that starts on this line of the file. The limit on a file's size bounds its values."""
    try:
        return decode_json(well_formed_json(text), parse_float=number, deepest=DEEPEST, most_values=len(text))
    except NotJson as problem:
        error = problem.syntax
        line += error.lineno - 1
        what = f"not valid JSON at column {error.colno}: {error.msg}.{_advice(error)}"
    except RepeatedKey as problem:
        what = f'an object has the key "{problem.repeated}" twice.'
    except OutOfBounds:
        what = f"the JSON is {TOO_DEEP}. Flatten it, or give that part as text."
    except Problem:
        what = f"a number has more than {sys.get_int_max_str_digits():,} digits. Put quotes around it."
    raise InputError(f"{file}:{line}: {what}")


def _advice(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].strip()
    if before == "[" and not after:
        return " A list that spans lines belongs in a .json file; JSON lines have one object on each line."
    if after.startswith(("//", "/*", "#", "```")):
        return " JSON can hold no comment or code fence."
    if re.match(r".?,\s*[]}]", before[-1:] + after):
        return " Remove the comma before the closing bracket."
    return ""


def line_in_json(text: str, path: Sequence[Key]) -> int:
    """The line of the value at a path in valid JSON, or of its nearest parent that is there."""
    marked = start = _next_value(text, 0)
    for step in path:
        marked, start = next((at for key, at in _members(text, start) if key == step), (marked, start))
    return text.count("\n", 0, marked) + 1


def _members(text: str, start: int) -> Iterator[tuple[Key, tuple[int, int]]]:
    """Each key or index of the value at `start`, with where that member and its own value begin."""
    if text[start] not in "[{":
        return
    end = start + 1
    for index in count():
        member = value = _next_value(text, end)
        if text[member] in "]}":
            return
        key = index
        if text[start] == "{":
            key, end = _value_at(text, member)
            value = _next_value(text, end)
        yield key, (member, value)
        _, end = _value_at(text, value)


def _next_value(text: str, position: int) -> int:
    gap = _BETWEEN_VALUES.match(text, position)
    return gap.end() if gap else position
