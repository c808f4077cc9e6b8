"""CSV and TSV files, as spreadsheets save them and people type them."""

import csv
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, islice, tee
from pathlib import Path

from handrail.core.problems import InputError, quote
from handrail.files.document import Document
from handrail.files.table import MOST_TITLE_ROWS, Headings, Row, under_header
from handrail.files.text import open_text

_HOW_TO_QUOTE = (
    'Put a cell that holds the separator or a quote in double quotes, and double each quote inside: "a,""b""".'
)
_THOUSANDS = re.compile(r"\b\d{1,3},\d{3}\b")
_AMOUNT = re.compile(r"[$€£]\d{1,3},\d{3}\b")

csv.field_size_limit(min(sys.maxsize, 2**31 - 1))


def read_delimited(file: Path, headings: Headings) -> Iterator[Document]:
    """Each row that is not empty, as a mapping from heading to cell.

    The header is the line that is most like one, which also shows the separator. Lines above it are titles.
    """
    with open_text(file) as lines:
        top = list(islice(lines, MOST_TITLE_ROWS))
        skipped, separator = _find_header(top, "\t,;" if file.suffix.lower() == ".tsv" else ",;\t", headings)
        rows = _rows(chain(top[skipped:], lines), separator, file, skipped + 1)
        yield from under_header(file, rows, headings, _HOW_TO_QUOTE)


def _find_header(top: list[str], separators: str, headings: Headings) -> tuple[int, str]:
    def likeness(start: tuple[int, str]) -> tuple[bool, int]:
        index, separator = start
        return headings.likeness(next(csv.reader(top[index:], delimiter=separator, skipinitialspace=True)))

    starts = [
        (index, separator)
        for index, line in enumerate(top)
        for separator in sorted(separators, key=line.count, reverse=True)
        if line.strip()
    ]
    return max(starts, key=likeness, default=(0, separators[0]))


def _rows(lines: Iterable[str], separator: str, file: Path, first_line: int) -> Iterator[Row]:
    parsed, typed = tee(lines)
    reader = csv.reader(parsed, delimiter=separator, skipinitialspace=True, strict=True)
    read, punctuation = 0, None
    try:
        for row in reader:
            place, cells = f"{file}:{first_line + read}", [cell.strip() for cell in row]
            text, read = "".join(islice(typed, reader.line_num - read)), reader.line_num
            if punctuation is None:
                punctuation = _Punctuation(separator, text, cells)
            elif words := punctuation.within(text, cells):
                raise InputError(
                    f'{place}: the "{separator}" in {quote(words)} may be part of the text, or may end a cell. '
                    "Put the cell in double quotes."
                )
            yield place, cells
    except csv.Error as error:
        place = f"{file}:{first_line + read}"
        raise InputError(f"{place}: the row's quotes do not fit ({error}). {_HOW_TO_QUOTE}") from None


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
