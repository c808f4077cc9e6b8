"""The words beside a number that say what it is: before it, above it in a table, or after it as its unit."""

import re
from collections.abc import Iterator
from functools import cache, cached_property
from re import Pattern

from handrail.core.columns import Columns, unfinished_tables
from handrail.core.labels import any_of, beginnings, labels, spaced, unspaced
from handrail.core.scanner import compile_longest, either

# Counted repeats would take RE2 a hundred times as long to compile, so this many bytes are what bounds a cue.
_REACH = 200
_GAP = r"""(?:[\s:#=*_~`"'.,(?|>/-]|&nbsp;|</?[a-z]+(?: [^<>\n]*)?>)+"""
_WORD = r"[a-z'\x{df}-\x{36f}]+"
_UNSPACED = r"[\x{1100}-\x{11ff}\x{3040}-\x{d7ff}]"


class Page(bytes):
    """A folded text, which remembers the cells under each kind of label once they have been looked for."""

    @cached_property
    def cells(self) -> dict["Cue", set[int]]:
        return {}


def _words(*lists: str) -> str:
    entries = labels(*lists)
    at_a_boundary = [entry for entry in entries if entry[0].isascii() and entry[0].isalpha()]
    return either(rf"(?:\b|_){any_of(at_a_boundary)}", any_of(entry for entry in entries if entry not in at_a_boundary))


class Cue:
    """One of some labels, and then a few words, just before a position. Few, because a stream has to wait for them."""

    def __init__(self, name: str, at_most: int, *, any_words: bool = False, then: str = "") -> None:
        self.name, self._at_most, self._any_words, self._then = name, at_most, any_words, then

    @cached_property
    def label(self) -> str:
        return rf"(?i:{_words(self.name)}(?:[_ -]?{any_of(labels('number'))})?){self._then}"

    @cached_property
    def pattern(self) -> str:
        fillers = labels("number", "verbs", "prepositions")
        word = _WORD if self._any_words else any_of(spaced(fillers))
        joined = rf"(?:{_UNSPACED if self._any_words else any_of(unspaced(fillers))})"
        return rf"{self.label}{joined}*(?i:(?:{_GAP}(?:{word}|{joined}+)){{0,{self._at_most}}}(?:{_GAP})?)"

    @cached_property
    def _before(self) -> Pattern[bytes]:
        return compile_longest(rf"{self.pattern}\z")

    @cached_property
    def _anywhere(self) -> Pattern[bytes]:
        return compile_longest(self.label)

    def precedes(self, data: bytes, at: int) -> bool:
        return bool(self._before.search(data[max(0, at - _REACH) : at]))

    def names(self, page: Page, at: int) -> bool:
        """Whether it stands before the position, or heads the column in whose cell that comes first."""
        if self.precedes(page, at):
            return True
        if self not in page.cells:
            columns, headers = Columns(page), self._anywhere.finditer(page)
            cells = (cell for header in headers for cell in columns.under(*header.span()))
            page.cells[self] = {end - len(page[start:end].lstrip(b' *_`"')) for start, end in cells}
        return at in page.cells[self]


PHONE = Cue("phone", 3, any_words=True)
CONTACT = Cue("contact", 3, any_words=True)
PLACE = Cue("place", 0, then=":")
SSN = Cue("ssn", 2)
CARD = Cue("card", 2)
VERSION = Cue("version", 1)
IDENTIFIER = Cue("identifier", 2)
QUANTITY = Cue("quantity", 1)
_ALL = (PHONE, CONTACT, PLACE, SSN, CARD, VERSION, IDENTIFIER, QUANTITY)


def is_amount(data: bytes, start: int, end: int) -> bool:
    return bool(_unit().match(data[end : end + 40].decode(errors="ignore"))) or QUANTITY.precedes(data, start)


@cache
def _unit() -> re.Pattern[str]:
    units = labels("units")
    return re.compile(rf"(?i) ?(?:{any_of(spaced(units))}(?![\w'])|{any_of(unspaced(units))}|[€£¥₩₹₽])")


def unfinished() -> Iterator[str]:
    """RE2 patterns for a cue whose number may yet come."""
    yield rf"{either(*(cue.pattern for cue in _ALL))}(?:<[a-zA-Z]+ [^<>\n]*)?"
    yield rf"(?i:(?:\b|_){any_of(beginnings(labels(*(cue.name for cue in _ALL))))} )"
    yield from unfinished_tables(either(PHONE.label, SSN.label))
