"""A text as its readers see it: its tables, labels, JSON and code, and what has been read already."""

import json
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from handrail.checks.grounding.currencies import SYMBOL
from handrail.checks.grounding.vocabulary import Vocabulary
from handrail.checks.patterns import compiled
from handrail.core import views
from handrail.core.typesetting import Edit
from handrail.core.views import View

READ, CARDINAL, ORDINAL = "\0", "\1", "\2"
"""What stands in the text for each character of a figure that has been read, and of a number in words."""

_OTHER_MARKS = r"""
    [\0-\2٪٫٬﹪\u2012\u2212〜] | (?![0-9])\d | (?<=\d)，(?=\d{3}(?!\d))
  | (?<=\d)–(?=\d\d?–\d) | (?<=\d–\d)–(?=\d) | (?<=\d–\d\d)–(?=\d) | (?-i:(?<=[A-Z]{2}))–(?=\d{3})
"""
_PLAIN_MARKS = dict(zip("\0\1\2٪٫٬\u2012\u2212–〜", "   %.'---~", strict=True))
_MATH = r"""
    \$\$ (?P<a>[^$]{1,400}+) \$\$ | \\\( (?P<b>.{1,400}?) \\\) | \\\[ (?P<c>(?s:.){1,400}?) \\\]
  | (?<![\\\w$]) \$ (?![\s/,.)]) (?P<d> (?>\\.|[^$\\\n|]){1,200}+ ) (?<![\s(*"'/-]) (?-i:(?<![A-Z]{2})) \$ (?![\d{])
"""
_COMMAND = r"\\[a-z]++ (?:\{[^{}]{0,40}\})?"
_TEX = r"""
    \\(?P<escaped>[$%]) | \{(?P<mark>[,.])\} | (?P<space>\\[,;!]) | (?P<euro>\\euro\b(?:\{\})?)
  | \\(?:text(?:bf|rm)?|math(?:bf|rm)|boxed)\{ (?=[^\n]{0,80}\})
"""


def plain(text: str) -> View:
    """The text without typesetting, and with its numbers, even from TeX or Arabic, in marks that the readers know."""
    view = views.untypeset(View(text), code_and_links=False)
    if not text.isascii() or min(text, default=" ") <= ORDINAL:
        view = view.edited((*each.span(), _mark(each[0])) for each in compiled(_OTHER_MARKS).finditer(view.text))
    if view.text.count("$") > 1:
        view = view.edited(_math_signs(view.text))
    return view.edited(_tex(view.text)) if "\\" in text or "{,}" in text else view


def _mark(character: str) -> str:
    if character.isdigit():
        return str(int(character))
    return _PLAIN_MARKS.get(character) or unicodedata.normalize("NFKC", character)


def _math_signs(text: str) -> Iterator[Edit]:
    """The dollar signs around a formula. Between those of two prices there are words, or a space before the second."""
    for found in compiled(_MATH).finditer(text):
        inside = found.lastgroup or ""
        if inside == "a" or (inside == "d" and not compiled("[a-z]{3}").search(compiled(_COMMAND).sub("", found["d"]))):
            yield from ((found.start(), found.start(inside), ""), (found.end(inside), found.end(), ""))


def _tex(text: str) -> Iterator[Edit]:
    closing = compiled(r"(?>\{[,.]\}|[^{}]){0,80}+\}")
    edits = {}
    for found in compiled(_TEX).finditer(text):
        said = found["escaped"] or found["mark"] or (" " if found["space"] else "€" if found["euro"] else "")
        edits[found.start()] = (*found.span(), said)
        if not said and (end := closing.match(text, found.end())):
            edits[end.end() - 1] = (end.end() - 1, end.end(), "")
    return iter(sorted(edits.values()))


def parsed(text: str) -> Any:
    """The object or the list that a text is in JSON, or None."""
    try:
        return json.loads(text, strict=False) if text.lstrip()[:1] in ("{", "[") else None
    except (ValueError, RecursionError):
        return None


_LITERAL = r"\d{1,30}+(?:\.\d{1,30}+)?(?:e[+-]?\d\d?(?!\d))?"
_IN_JSON = rf' "(?>[^"\\]|\\.)*+" | (?P<number>{_LITERAL}) '
_AFTER_A_KEY = rf"""["']:[ ]?(?: -?{_LITERAL} (?=[ ]?[}}\n]|,\s*+["']) | \[[\d.,\s-]++\] )"""

_CELL = {
    mark: rf'(?:^|{re.escape(mark)}) (?P<cell> [ ]*+"[^"\n]*+"[ ]*+ | [^{re.escape(mark)}\n]*+ )' for mark in "|\t;,"
}
_HTML_CELL = r"<t[dh]\b[^<>]{0,200}+>(?P<cell>(?>[^<]|</?(?:b|i|em|strong)>){0,200}+) | <(?P<opens>tr|table)\b"
_RECORD = r"(?!.*,[ ]) [^,]*+ (?:,[^,]*+)*? (?<=[a-z]) ,\d"
"""A line of CSV with no header: prose has a space after a word's comma."""
_LABEL_ENDS = ":=>)"
_LABEL_START = re.compile(r"""[\n|,;{<\[。，；!?\0]|[.:=>] |["']:""")
_LABEL_REACH = 60

_CODE = r"(?s: ```(?P<tag>[\w+#-]*+) (?P<block>.*?) (?:```|\Z) ) | `(?P<inline>[^`\n]++)`"
_NO_PROGRAM = ("", "text", "txt", "plain", "plaintext", "markdown", "md", "json", "yaml", "yml", "csv", "tsv", "xml")
_LOOKS_LIKE_A_PROGRAM = r"""\A(?![{\[]\s*+["{]) .*? (?: \w\( | [{};] | \w=\S | (?:\A|[ ])--?[a-z] )"""


@dataclass(frozen=True, slots=True)
class Spelled:
    value: Decimal
    word: str


class Page:
    """Each reader hides what it has read, so that no figure is a piece of another. Positions never move."""

    def __init__(self, text: str, words: Vocabulary) -> None:
        self.words = words
        self.whole = self.text = text
        self.spelled: dict[int, Spelled] = {}
        """The numbers in words, by where they start."""
        self.literals: dict[int, str] = {}
        """The numbers of JSON, which are the same in any language, by where they start."""
        self._cells: list[tuple[int, int, tuple[str, str]]] = []
        if compiled(r"\d").search(text):
            is_json = parsed(text) is not None
            self._read_literals(is_json)
            if not (is_json and self.literals) or "\n" in text.strip():
                self._read_tables()

    def hide(self, stretches: Iterable[tuple[int, int]], mark: str = READ) -> None:
        pieces, position = list[str](), 0
        for start, end in stretches:
            pieces += self.text[position:start], mark * (end - start)
            position = end
        self.text = "".join([*pieces, self.text[position:]])

    def find(self, template: str) -> Iterator[re.Match[str]]:
        return self.words.pattern(template).finditer(self.text)

    def at(self, template: str, position: int) -> re.Match[str] | None:
        return self.words.pattern(template).match(self.text, position)

    def before(self, template: str, position: int, reach: int = 60) -> re.Match[str] | None:
        return self.words.cued(template, self.text, position, reach)

    def headers(self, position: int) -> tuple[str, ...]:
        """The headers of the column and the row of the cell that a position is in."""
        index = bisect_right(self._cells, position, key=lambda cell: cell[0]) - 1
        return self._cells[index][2] if index >= 0 and position < self._cells[index][1] else ()

    def label(self, position: int) -> str:
        """The key, the tag or the words before a colon, whose value starts at a position."""
        before = self.text[max(0, position - _LABEL_REACH) : position].rstrip(" \t\n\"'*_`-")
        if not before.endswith(tuple(_LABEL_ENDS)):
            return ""
        return _LABEL_START.split(before.rstrip(":=> \"'*"))[-1].strip(" \"'*")

    def code_at(self, position: int) -> str | None:
        """Whether a position is in a `"program"`, in other text that is set as `"code"`, or in neither."""
        index = bisect_right(self._code, position, key=lambda stretch: stretch[0]) - 1
        return self._code[index][2] if index >= 0 and position < self._code[index][1] else None

    @cached_property
    def _code(self) -> list[tuple[int, int, str]]:
        def kind(found: re.Match[str]) -> str:
            if found["inline"]:
                return "program" if compiled(_LOOKS_LIKE_A_PROGRAM).match(found["inline"]) else "code"
            return "code" if found["tag"].lower() in _NO_PROGRAM or not found["block"].startswith("\n") else "program"

        return [(*found.span(), kind(found)) for found in compiled(_CODE).finditer(self.whole)]

    def _read_literals(self, is_json: bool) -> None:
        text = self.text
        if is_json:
            numbers = [found for found in compiled(_IN_JSON).finditer(text) if found["number"]]
        else:
            values = compiled(_AFTER_A_KEY).finditer(text)
            numbers = [found for value in values for found in compiled(_LITERAL).finditer(text, *value.span())]
        self.literals = {found.start(): found[0] for found in numbers}
        # [100,200] is two numbers.
        self.hide(((found.end(), found.end() + 1) for found in numbers if text.startswith(",", found.end())), "\n")

    def _read_tables(self) -> None:
        commas = []
        for mark, rows in self._tables():
            names = [self.whole[start:end].strip(' "*')[:_LABEL_REACH] for start, end in rows[0]]
            is_header = len(rows) > 1 and not any(compiled(rf"{SYMBOL}?[\d.,]++").fullmatch(name) for name in names)
            for row in rows[is_header:]:
                first = self.whole[slice(*row[0])].strip(' "*')[:_LABEL_REACH] if row else ""
                for column, (start, end) in enumerate(row):
                    header = names[column] if is_header and column < len(names) else ""
                    self._cells.append((start, end, (header, first if column else "")))
                    if column and mark == ",":
                        commas.append((start - 1, start))
        self._cells.sort()
        self.hide(sorted(set(commas)), "|")

    def _tables(self) -> Iterator[tuple[str, list[list[tuple[int, int]]]]]:
        """Each table's delimiter, and where the cells of its rows are."""
        if "</t" in self.whole:
            yield from (("", rows) for rows in _html_tables(self.whole) if rows)
        mark, rows, start = "", list[list[tuple[int, int]]](), 0
        for line in [*self.whole.split("\n"), ""]:
            if mark and len(cells := _cells(line, mark, start)) == len(rows[0]) and (mark != "," or _fits(line, rows)):
                rows.append(cells)
            else:
                if len(rows) > 1 or (mark == "," and compiled(_RECORD).match(self.whole[rows[0][0][0] : start - 1])):
                    yield mark, rows
                mark = next((each for each in _CELL if each in line and _opens_table(line, each)), "")
                rows = [_cells(line, mark, start)] if mark else []
                mark = mark if rows and len(rows[0]) > 1 else ""
            start += len(line) + 1


def _fits(line: str, rows: list[list[tuple[int, int]]]) -> bool:
    return not line.rstrip().endswith((".", "!", "?")) or len(rows[0]) > 2 or " " not in line


def _opens_table(line: str, mark: str) -> bool:
    """Sentences have commas and semicolons too, with a space after them or digits around."""
    if mark in "|\t":
        return True
    if f"{mark} " in line or line.rstrip().endswith(mark) or line.lstrip().startswith(("{", "[")):
        return False
    return compiled(rf'(?:[^\W\d]|[")%]){mark}').search(line) is not None


def _cells(line: str, mark: str, offset: int) -> list[tuple[int, int]]:
    cells = [found.span("cell") for found in re.finditer(_CELL[mark], line, re.VERBOSE)]
    if mark == "|":  # Markdown's rows may have a bar at each end.
        cells = [(start, end) for start, end in cells if line[start:end].strip() or 0 < start <= end < len(line)]
    return [(start + offset, end + offset) for start, end in cells]


def _html_tables(text: str) -> list[list[list[tuple[int, int]]]]:
    tables: list[list[list[tuple[int, int]]]] = [[]]
    for found in compiled(_HTML_CELL).finditer(text):
        if (found["opens"] or "").lower() == "table":
            tables.append([])
        elif found["opens"]:
            tables[-1].append([])
        elif tables[-1]:
            tables[-1][-1].append(found.span("cell"))
    return tables
