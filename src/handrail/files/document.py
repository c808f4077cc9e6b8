"""Data from YAML and JSON files that remembers where each value stood."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from handrail.core.problems import InputError, Key, Problem
from handrail.core.settings import first_problem
from handrail.files.json import line_in_json, parse_json
from handrail.files.text import read_lines, read_text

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
            sentence = problem.sentence(f"{_NOUNS[str(path[0])]} {json.dumps(path[1])}", 2)
        else:
            sentence = problem.sentence(subject)
        return problem.raised_as(f"{place}: {sentence}")

    def holding(self, data: object) -> "Document":
        """Other data, whose faults are shown at the same places."""
        return Document(self.file, data, self.place_of, self.whole)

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
    return Document(file, parse_json(text, file, 1), lambda path: f"{file}:{line_in_json(text, path)}")


def read_json_lines(file: Path) -> Iterator[Document]:
    for line, text in enumerate(read_lines(file), 1):
        if text.strip():
            yield at_line(file, parse_json(text.rstrip(), file, line), line)
