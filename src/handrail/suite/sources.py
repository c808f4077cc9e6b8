"""Reading a suite's cases, inline and from files, each with its place."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from handrail.core.problems import InputError, Problem
from handrail.files import Document
from handrail.suite.case import Case
from handrail.suite.case_files import CaseFile

_LARGEST_KEPT = 2_000_000  # bytes. A larger file is read again for the run, so that memory does not grow with it.


@dataclass(frozen=True, slots=True)
class PlacedCase:
    case: Case
    document: Document
    empty_columns: Sequence[str] = ()

    def error(self, problem: Problem) -> InputError:
        return self.document.error(problem, _called(self.case.id))


class CaseSources:
    """The entries under `cases`."""

    def __init__(self, document: Document, context: dict[str, Any]) -> None:
        self._entries = [document.part(index) for index in range(len(document.data))]
        self._context = context
        self._kept: dict[int, list[Case]] = {}

    def placed(self) -> Iterator[PlacedCase]:
        """Reads every case with its place, and keeps those of small files."""
        self._kept.clear()
        for index in range(len(self._entries)):
            file = self._file(index)
            keep = file is None or file.file.stat().st_size <= _LARGEST_KEPT
            for placed in self._read(index, file):
                if keep:
                    self._kept.setdefault(index, []).append(placed.case)
                yield placed

    def __iter__(self) -> Iterator[Case]:
        for index in range(len(self._entries)):
            yield from self._kept.get(index) or (placed.case for placed in self._read(index, self._file(index)))

    def _file(self, index: int) -> CaseFile | None:
        entry = self._entries[index]
        if isinstance(entry.data, dict) and "file" in entry.data:
            return entry.validate(CaseFile, "a file of cases", **self._context)
        return None

    def _read(self, index: int, file: CaseFile | None) -> Iterator[PlacedCase]:
        if file is None:
            yield PlacedCase(*self._validate(self._entries[index], f"case-{index + 1}"))
            return
        number, stem = 0, file.file.stem
        for number, (document, empty_columns) in enumerate(file.documents(), 1):
            yield PlacedCase(*self._validate(document, f"{stem}-{number}"), empty_columns)
        if not number:
            raise InputError(f"{file.file}:1: the file holds no cases.")

    def _validate(self, document: Document, default_id: str) -> tuple[Case, Document]:
        if isinstance(document.data, dict) and "id" not in document.data:
            document = document.holding({"id": default_id, **document.data})
        name = document.data["id"] if isinstance(document.data, dict) else default_id
        return document.validate(Case, _called(name), **self._context), document


def _called(name: object) -> str:
    return f"case {to_json(str(name)).decode()}"
