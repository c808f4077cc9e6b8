"""The cells under a label in the header of a table, in Markdown, HTML or CSV.

A column is counted from the end of the header, since a stream may have let go of what stands before the label.
"""

import re
from collections.abc import Iterator
from functools import cache

_regex = cache(re.compile)

_CELL_END = r"""[ *_`":.]*(?:\([^()|\n]*\)[ *]*)?"""
_LONGEST_HEADER = 2000
_MOST_COLUMNS = 64

_MARKDOWN = _CELL_END + r"(?P<rest>\|[^\n]*+|\r?)\n(?=[ :|]*+-)(?P<rule>[ :-]*+\|[ :|\r-]*+)\n"
_HTML = _CELL_END + r"</th>(?P<rest>(?>\s*+<th\b[^<>]*+>(?>(?!</t).)*+</th>)*+)\s*+</tr>"
_CSV = r'"?(?P<rest>(?>[,;][^\s,;][^\n,;()=|.]*+)*+)\r?\n'
_CSV_BEFORE = rb'([,;])"?\w*\Z'

_Cell = tuple[int, int]


def unfinished_tables(label: str) -> Iterator[str]:
    """RE2 patterns for a table with this label in its header, for as long as more rows may come."""
    markdown = r"(?:\|[^\n]*|\r)?(?:\n(?:[ :-]*(?:\|[ :|\r-]*(?:\n(?:[^\n]*\|[^\n]*\n)*[^\n]*)?)?)?)?"
    html = r"</th>(?:[^<]|<[^/]|</[^t]|</t[^a])*"
    rows = r"\n(?:[^\n]*[,;][^\n]*\n)*[^\n]*"
    yield rf'{label}(?:{_CELL_END}(?:{markdown}|{html}|\([^()|\n]*)|"?[,;]\S[^\n]*(?:{rows})?)'
    yield rf'[,;]"?\w*{label}"?\r?(?:{rows})?'


class Columns:
    """The tables of one text. Each column is read once, however often its header is repeated."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._read_until: dict[tuple[object, int], int] = {}

    def under(self, start: int, end: int) -> Iterator[_Cell]:
        """The cells under the label `data[start:end]`, if it ends a cell of a header."""
        data, limit = self._data, end + _LONGEST_HEADER
        if header := _regex(_MARKDOWN.encode()).match(data, end, limit):
            after = len(_regex(rb"(?<!\\)\|(?!\s*\Z)").findall(header["rest"]))
            column = header["rule"].strip(b" |\r").count(b"|") - after
            yield from self._once(("markdown", column), header.end(), self._markdown(header.end(), column))
        elif header := _regex(_HTML.encode()).match(data, end, limit):
            after = header["rest"].count(b"</th>")
            yield from self._once(("html", after), header.end(), self._html(header.end(), after))
        elif header := _regex(_CSV.encode()).match(data, end, limit):
            before = _regex(_CSV_BEFORE).search(data, max(0, start - 32), start)
            if mark := header["rest"][:1] or (before and before[1]):
                after = header["rest"].count(mark)
                yield from self._once((mark, after), header.end(), self._csv(header.end(), mark, after))

    def _once(self, column: tuple[object, int], start: int, rows: Iterator[tuple[int, list[_Cell]]]) -> Iterator[_Cell]:
        if start > self._read_until.get(column, -1) and 0 <= column[1] < _MOST_COLUMNS:
            for self._read_until[column], cells in rows:
                yield from cells

    def _lines(self, position: int, mark: bytes) -> Iterator[_Cell]:
        """Each line from there on, until one lacks the mark."""
        while position < len(self._data):
            end = self._data.find(b"\n", position) % (len(self._data) + 1)
            if self._data.find(mark, position, end) < 0:
                return
            yield position, end
            position = end + 1

    def _markdown(self, position: int, column: int) -> Iterator[tuple[int, list[_Cell]]]:
        for start, end in self._lines(position, b"|"):
            cells = _regex(rb"(?:^ *\||\||^)((?>\\\||[^|])*+)").finditer(self._data[start:end])
            yield end, [(start + cell.start(1), start + cell.end(1)) for cell in cells][column : column + 1]

    def _html(self, position: int, after: int) -> Iterator[tuple[int, list[_Cell]]]:
        cells: list[_Cell] = []
        for found in _regex(rb"<t[dh]\b[^<>]*+>((?>[^<]|<(?!/?t))*+)|</tr>|</ta").finditer(self._data, position):
            if found[0] == b"</ta":
                return
            if found[0] == b"</tr>":
                yield found.end(), cells[::-1][after : after + 1]
                cells = []
            else:
                cells.append(found.span(1))
        yield len(self._data), []

    def _csv(self, position: int, mark: bytes, after: int) -> Iterator[tuple[int, list[_Cell]]]:
        field = _regex(rb'(?:^|%b)((?>"[^"]*+"|[^%b])*+)' % (mark, mark))
        for start, end in self._lines(position, mark):
            cells = [(start + cell.start(1), start + cell.end(1)) for cell in field.finditer(self._data[start:end])]
            yield end, cells[::-1][after : after + 1]
