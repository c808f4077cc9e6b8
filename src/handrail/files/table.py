"""Rows of cells under a header, whatever kind of file holds them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Protocol

from handrail.core.problems import InputError, Problem
from handrail.files.document import Document

MOST_TITLE_ROWS = 50

Row = tuple[str, Sequence[str]]
"""A row's place, such as `cases.csv:7`, and its cells."""


class Headings(Protocol):
    """What the reader of a table expects of its header."""

    def likeness(self, cells: Sequence[str]) -> tuple[bool, int]:
        """Whether the cells could be the header, and how many of them are known names."""

    def vet(self, cells: Sequence[str]) -> None:
        """Raises `Problem`, with the index of the cell as its `key` where one cell is at fault."""


def under_header(file: Path, rows: Iterable[Row], headings: Headings, stray_advice: str) -> Iterator[Document]:
    """Each row after the first, as a mapping from heading to cell. Empty rows are passed over."""
    filled = (row for row in rows if any(row[1]))
    if (first := next(filled, None)) is None:
        raise InputError(f"{file}:1: the file is empty.")
    place, header = first
    try:
        headings.vet(header)
    except Problem as problem:
        subject = f"column {problem.key + 1} of the header" if isinstance(problem.key, int) else "the header"
        raise InputError(f"{place}: {problem.sentence(subject)}") from None
    for place, cells in filled:
        if cells == header and len(header) > 1:  # Tables that were joined repeat it.
            continue
        named = {}
        for number, (heading, cell) in enumerate(zip_longest(header, cells, fillvalue=""), 1):
            if heading:
                named[heading] = cell
            elif cell:
                raise InputError(f"{place}: column {number} has a value but no header. {stray_advice}")
        yield Document(file, named, _always(place))


def _always(place: str) -> Callable[[object], str]:
    return lambda _: place
