"""Tables: rows of cells under a header, and the CSV and TSV files that hold them."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, pairwise, takewhile, zip_longest
from pathlib import Path
from typing import Protocol

from handrail.core.errors import InputError, Problem, quote
from handrail.core.files.document import Document, at_location
from handrail.core.files.text import read_lines
from handrail.core.limits import LONGEST_LINE, MB, MOST_COLUMNS

MOST_TITLE_ROWS = 50

_ONE_TABLE = "Give the file one header, or put each table in a file of its own."

Row = tuple[str, Sequence[str]]
"""A row's location, such as `cases.csv:7`, and its cells."""


class Headings(Protocol):
    """What the reader of a table expects of its header."""

    def likeness(self, cells: Sequence[str]) -> tuple[bool, int]:
        """Whether the cells could be the header, and how many of them are known names."""

    def is_misspelt_header(self, cells: Sequence[str]) -> bool:
        """Whether they would be a header but for a slip of the hand."""

    def vet(self, cells: Sequence[str]) -> None:
        """Raises `Problem`, with the index of the cell as its `key` where one cell is wrong."""


def gist(name: str) -> str:
    """What `Max Words`, `max-words` and `maxWords` have in common. `_id` is not `id`, nor `Question #` `question`."""
    return re.sub(r"(?<!^)_|[^\w#%@$]", "", name.strip().casefold())


def refuse_cases_among_titles(titles: Sequence[Row], header: Sequence[str], headings: Headings) -> None:
    """Raises `InputError` for a row above the header that may be the header of another table, or a case."""
    filled = [(location, cells) for location, cells in titles if any(cells)]
    for (location, cells), (_, below) in pairwise(filled):
        heads = headings.likeness(cells)[0] or headings.is_misspelt_header(cells)
        if heads and _count(below) >= min(2, _count(cells)):
            raise InputError(f"{location}: this row may be a header too, with cases under it. {_ONE_TABLE}")
    sources = [index for index, heading in enumerate(header) if headings.likeness([heading])[0]]
    for location, cells in takewhile(lambda row: any(row[1]), reversed(titles)):
        fits = len(cells) == len(header) and _count(cells) > 1 and any(cells[index] for index in sources)
        if fits and not cells[0].endswith(":"):
            raise InputError(
                f"{location}: this row stands above the header, and may be a case. "
                "Move it down, or if it is a title, put an empty row under it."
            )


def _count(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def under_header(file: Path, rows: Iterable[Row], headings: Headings, stray_advice: str) -> Iterator[Document]:
    """Each row after the first, as a mapping from heading to cell. Empty rows are passed over."""
    filled = (row for row in rows if any(row[1]))
    if (first := next(filled, None)) is None:
        raise InputError(f"{file}:1: the file is empty.")
    location, header = first
    try:
        headings.vet(header)
    except Problem as problem:
        subject = f"column {problem.key + 1} of the header" if isinstance(problem.key, int) else "the header"
        raise InputError(f"{location}: {problem.sentence(subject)}") from None
    names = {heading.casefold() for heading in header if heading}
    for location, cells in filled:
        if not names.isdisjoint(map(str.casefold, cells)) and _count(cells) > 1:
            if [*map(gist, cells)] == [*map(gist, header)]:  # Tables that were joined repeat it.
                continue
            if headings.likeness(cells) >= (True, 2) or names.issuperset(map(str.casefold, filter(None, cells))):
                raise InputError(f"{location}: this row is a second header, with other columns. {_ONE_TABLE}")
        named = {}
        for number, (heading, cell) in enumerate(zip_longest(header, cells, fillvalue=""), 1):
            if heading:
                named[heading] = cell
            elif cell:
                raise InputError(f"{location}: column {number} has a value but no header. {stray_advice}")
        yield at_location(file, named, location)


_HOW_TO_QUOTE = (
    'Put a cell that holds the separator or a quote in double quotes, and double each quote inside: "a,""b""".'
)
_THOUSANDS = re.compile(r"\b\d{1,3},\d{3}\b")
_AMOUNT = re.compile(r"[$€£]\d{1,3},\d{3}\b")

csv.field_size_limit(2**31 - 1)  # Rows have a limit here, whose refusal can name its location.


class _Strict(csv.excel):
    skipinitialspace = strict = True


def read_delimited(file: Path, headings: Headings) -> Iterator[Document]:
    """Each row that is not empty, as a mapping from heading to cell.

    The header is the line that is most like one, which also shows the separator. Lines above it are titles.
    """
    lines = read_lines(file)
    top = list(islice(lines, MOST_TITLE_ROWS))
    separators = "\t,;" if file.suffix.lower() == ".tsv" else ",;\t"
    skipped, separator = _find_header(top, separators, headings)
    for each in separators if skipped else ():
        titles = [(f"{file}:{number}", _loosely([line], each)) for number, line in enumerate(top[:skipped], 1)]
        titles = [title for title, line in zip(titles, top, strict=False) if line.strip() != f"sep={separator}"]
        refuse_cases_among_titles(titles, _loosely(top[skipped:], separator) if each == separator else (), headings)
    rows = _rows(chain(top[skipped:], lines), separator, file, skipped + 1)
    yield from under_header(file, rows, headings, _HOW_TO_QUOTE)


def _loosely(lines: list[str], separator: str) -> list[str]:
    """The cells of the first row, whether or not its quotes fit."""
    cells = next(csv.reader(lines, delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells[:MOST_COLUMNS]]


def _find_header(top: list[str], separators: str, headings: Headings) -> tuple[int, str]:
    def likeness(start: tuple[int, str]) -> tuple[bool, int]:
        index, separator = start
        try:
            cells = next(csv.reader(top[index:], _Strict, delimiter=separator))
        except csv.Error:
            return False, 0
        return headings.likeness(cells[:MOST_COLUMNS])

    in_a_cell = {index for separator in separators for index in _continued(top, separator)}
    starts = [
        (index, separator)
        for index, line in enumerate(top)
        for separator in sorted(separators, key=line.count, reverse=True)
        if line.strip() and index not in in_a_cell
    ]
    return max(starts, key=likeness, default=(0, separators[0]))


def _continued(lines: list[str], separator: str) -> Iterator[int]:
    """The index of each line on which a quoted cell goes on."""
    reader, start = csv.reader(lines, _Strict, delimiter=separator), 0
    with suppress(csv.Error):
        for _ in reader:
            yield from range(start + 1, reader.line_num)
            start = reader.line_num


def _rows(lines: Iterable[str], separator: str, file: Path, first_line: int) -> Iterator[Row]:
    typed = _TypedRow(lines, file, first_line)
    punctuation = None
    try:
        for row in csv.reader(typed, _Strict, delimiter=separator):
            location, text = typed.location, typed.take()
            if len(row) > MOST_COLUMNS:
                raise InputError(f"{location}: the row has more than {MOST_COLUMNS:,} cells. Give each case a line.")
            cells = [cell.strip() for cell in row]
            if punctuation is None:
                punctuation = _Punctuation(separator, text, cells)
            elif words := punctuation.within(text, cells):
                raise InputError(
                    f'{location}: the "{separator}" in {quote(words)} may be part of the text, or may end a cell. '
                    "Put the cell in double quotes."
                )
            yield location, cells
    except csv.Error as error:
        raise InputError(f"{typed.location}: the row's quotes do not fit ({error}). {_HOW_TO_QUOTE}") from None


class _TypedRow:
    """Hands lines to a CSV reader, and keeps those of the row that it is reading."""

    def __init__(self, lines: Iterable[str], file: Path, first_line: int) -> None:
        self._lines, self._file, self._line = lines, file, first_line
        self._held: list[str] = []
        self._length = 0

    def __iter__(self) -> Iterator[str]:
        for line in self._lines:
            self._held.append(line)
            self._length += len(line)
            if self._length > LONGEST_LINE:
                raise InputError(
                    f"{self.location}: the row is longer than {LONGEST_LINE // MB} MB. Close its quotes, or shorten it."
                )
            yield line

    @property
    def location(self) -> str:
        return f"{self._file}:{self._line}"

    def take(self) -> str:
        """The row as it was typed. The next one starts after it."""
        text = "".join(self._held)
        self._line += len(self._held)
        self._held, self._length = [], 0
        return text


class _Punctuation:
    """Finds a separator that was probably typed as part of the text, and would shift the cells after it."""

    def __init__(self, separator: str, typed_header: str, header: list[str]) -> None:
        self._separator, self._width = separator, len(header)
        self._spaces_tell = separator != "\t" and f"{separator} " not in typed_header
        self._starts_with_id = header[0].lower() == "id"
        self._quoted = re.compile(rf'(?<![^{separator}]) *"(?>[^"]|"")*+"')
        word = rf'[^\s"{separator}]+'
        self._in_a_sentence = re.compile(rf"(?<![^\s{separator}]){word}{separator} {word}")

    def within(self, typed: str, cells: list[str]) -> str | None:
        """The words around such a separator in a row."""
        if any(beyond := cells[self._width :]):
            return None  # A value with no header is refused anyway, and leaves no doubt.
        bare = self._quoted.sub('""', typed) if '"' in typed else typed
        if self._separator == "," and (found := (_THOUSANDS if beyond else _AMOUNT).search(bare)):
            return found[0]
        if not self._spaces_tell or f"{self._separator} " not in bare:
            return None
        # An id is no sentence, so a space after it shows that this row has spaces between its cells.
        if self._starts_with_id and bare.partition(self._separator)[2].startswith(" "):
            return None
        return found[0] if (found := self._in_a_sentence.search(bare)) else None


class Formatted(str):
    """A number as its cell shows it, such as `1,200`."""

    plain: str
    """The number alone, such as `1200`."""


class Unclear(str):
    """A cell that does not hold what was typed, or holds no value. It reads as the nearest text there is."""

    cause: str
    """Completes a sentence about the cell."""
