"""CSV and TSV files, as spreadsheets save them and people type them."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from handrail.core.limits import LONGEST_LINE, MB, MOST_COLUMNS
from handrail.core.problems import InputError, quote
from handrail.files.document import Document
from handrail.files.table import MOST_TITLE_ROWS, Headings, Row, under_header
from handrail.files.text import read_lines

_HOW_TO_QUOTE = (
    'Put a cell that holds the separator or a quote in double quotes, and double each quote inside: "a,""b""".'
)
_THOUSANDS = re.compile(r"\b\d{1,3},\d{3}\b")
_AMOUNT = re.compile(r"[$€£]\d{1,3},\d{3}\b")

csv.field_size_limit(2**31 - 1)  # Rows have a limit here, whose refusal can name its place.


class _Strict(csv.excel):
    skipinitialspace = strict = True


def read_delimited(file: Path, headings: Headings) -> Iterator[Document]:
    """Each row that is not empty, as a mapping from heading to cell.

    The header is the line that is most like one, which also shows the separator. Lines above it are titles.
    """
    lines = read_lines(file)
    top = list(islice(lines, MOST_TITLE_ROWS))
    skipped, separator = _find_header(top, "\t,;" if file.suffix.lower() == ".tsv" else ",;\t", headings)
    rows = _rows(chain(top[skipped:], lines), separator, file, skipped + 1)
    yield from under_header(file, rows, headings, _HOW_TO_QUOTE)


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
            place, text = typed.place, typed.take()
            if len(row) > MOST_COLUMNS:
                raise InputError(f"{place}: the row has more than {MOST_COLUMNS:,} cells. Give each case a line.")
            cells = [cell.strip() for cell in row]
            if punctuation is None:
                punctuation = _Punctuation(separator, text, cells)
            elif words := punctuation.within(text, cells):
                raise InputError(
                    f'{place}: the "{separator}" in {quote(words)} may be part of the text, or may end a cell. '
                    "Put the cell in double quotes."
                )
            yield place, cells
    except csv.Error as error:
        raise InputError(f"{typed.place}: the row's quotes do not fit ({error}). {_HOW_TO_QUOTE}") from None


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
                    f"{self.place}: the row is longer than {LONGEST_LINE // MB} MB. Close its quotes, or shorten it."
                )
            yield line

    @property
    def place(self) -> str:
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
        self._quoted = re.compile(rf'(?<![^{separator}]) *"(?:[^"]|"")*+"')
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
