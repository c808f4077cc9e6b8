"""Data from YAML and JSON files that remembers where each value stood."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from handrail.core.problems import InputError, Key, Problem
from handrail.core.settings import first_problem
from handrail.files.scalars import number
from handrail.files.text import open_text, read_text

M = TypeVar("M", bound=BaseModel)

# An entry of one of these sections is called by its name in messages.
_NOUNS = {"cases": "case", "requirements": "requirement", "guards": "guard"}


@dataclass(frozen=True, slots=True)
class Document:
    """A file's data, or one line or row of it."""

    file: Path
    data: Any
    place_of: Callable[[Sequence[Key]], str]
    """`FILE:LINE` of the value at a path, or of its nearest parent that the file has."""
    whole: "Document | None" = None
    """The outermost document that this is a part of."""

    def validate(self, model: type[M], subject: str, **context: Any) -> M:
        """The data as a model, or raises `InputError`. `subject` is what messages call the whole."""
        try:
            around = {"folder": self.file.parent, "whole": (self.whole or self).data}
            return model.model_validate(self.data, context=around | context)
        except ValidationError as error:
            raise self.error(first_problem(error, self.data), subject) from None

    def error(self, problem: Problem, subject: str) -> InputError:
        """The problem as `FILE:LINE: SUBJECT WHAT`."""
        path = problem.path
        place = self.place_of(path if problem.key is None else (*path, problem.key))
        if len(path) > 1 and path[0] in _NOUNS and isinstance(path[1], str):
            return InputError(f"{place}: {problem.sentence(f'{_NOUNS[str(path[0])]} {json.dumps(path[1])}', 2)}")
        return InputError(f"{place}: {problem.sentence(subject)}")

    def part(self, *path: Key) -> "Document":
        """The document for one value inside this one."""
        data = self.data
        for key in path:
            data = data[key]
        return Document(self.file, data, lambda rest: self.place_of((*path, *rest)), self.whole or self)


def at_line(file: Path, data: object, line: int) -> Document:
    """A document that stands on one line."""
    return Document(file, data, lambda _: f"{file}:{line}")


def read_yaml(file: Path) -> Document:
    return from_yaml(read_text(file), file)


def from_yaml(text: str, file: Path) -> Document:
    from handrail.files.yaml import parse_yaml

    data, line_of = parse_yaml(text, file)
    return Document(file, data, lambda path: f"{file}:{line_of(path)}")


def read_json(file: Path) -> Document:
    if not (text := read_text(file)).strip():
        raise InputError(f"{file}:1: the file is empty.")
    # JSON is YAML, whose slower parser keeps lines. Only a message needs them.
    return Document(file, _parse_json(text, file, 1), lambda path: from_yaml(text.expandtabs(), file).place_of(path))


def read_json_lines(file: Path) -> Iterator[Document]:
    with open_text(file) as lines:
        for line, text in enumerate(lines, 1):
            if text.strip():
                yield at_line(file, _parse_json(text.rstrip(), file, line), line)


def _no_repeats(pairs: list[tuple[str, Any]]) -> Mapping[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        keys = [key for key, _ in pairs]
        raise Problem(f'has the key "{next(key for key in keys if keys.count(key) > 1)}" twice')
    return mapping


_DECODER = json.JSONDecoder(object_pairs_hook=_no_repeats, parse_float=number)


def _parse_json(text: str, file: Path, line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        where = f"{file}:{line + error.lineno - 1}"
        raise InputError(f"{where}: not valid JSON at column {error.colno}: {error.msg}.{_advice(error)}") from None
    except Problem as problem:
        raise InputError(f"{file}:{line}: {problem.sentence('an object')}") from None
    except RecursionError:
        raise InputError(f"{file}:{line}: the JSON is nested too deeply.") from None


def _advice(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].strip()
    if before == "[" and not after:
        return " A list that spans lines belongs in a .json file; JSON lines have one object on each line."
    if after.startswith(("//", "/*", "#", "```")):
        return " JSON can hold no comment or code fence."
    if re.match(r".?,\s*[]}]", before[-1:] + after):
        return " Remove the comma before the closing bracket."
    return ""
