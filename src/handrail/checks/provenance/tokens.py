"""Whether a text gives a value: as a whole token, and for a number, not as part of a date or of a count."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import cache, lru_cache
from unicodedata import category

from handrail.checks.patterns import compiled
from handrail.core.vocabulary import supported

_JOINS = "-.@+_'’=%&?!*^|~/\\#$‐‑"
"""Marks that make one token of the letters on both sides of them."""
_UNSPACED = re.compile("[\u0e00-\u0eff\u2e80-\ud7ff]")
_AROUND = 80

_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]{0,30})(?:\.[0-9]{1,30})?")
_NUMBER = r"-?[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])(?:\.[0-9]+)?|-?[0-9]+(?:\.[0-9]+)?"
FOR_AN_ID = frozenset({"id", "ids", "number", "no", "nr", "ref", "reference", "key", "index"})
_SMALL = re.compile(r"[0-9]{1,3}|(?:19|20)[0-9]{2}")

_DAYS = r"(?: [0-9]{1,2} (?:st|nd|rd|th)? \s* (?:,|-|–|to|and|or|until|through)? \s* )"
_WORD_BEFORE_DATE = rf"([^\W\d]+) \.?,? \s+ (?:the\s+|de\s+)? {_DAYS}{{0,3}} \Z"
_WORD_AFTER_DATE = rf"\.? \s* (?: (?:-|–|to|and|or) \s* {_DAYS} )? (?:of\s+|de\s+)? ([^\W\d]+)"
_TIME = r"\s* (?: [ap]\.?m\b | o['’]clock | [年月日時时点] )"
_UNIT = r"""\s* (?: [%€$£°] | (?: percent | (?:second|minute|min|hour|day|night|week|month|year|time|page|dollar|euro)s?
    | usd | eur | gbp | [kmg]b )\b )"""
_STARTS_AN_ITEM = r"(?: \A | \n | [:.?!]\s ) \s* \Z"
_NAMED_BY = r"""([^\W\d]+) (?> [ :'"`‘“(\[] | (?<=no)\. | \b(?:is|are|was)\b )*+
    (?> [0-9]++ (?> [ ,'"`‘’“”] | \b(?:and|or)\b )++ )*+ \Z"""
_ENDS_A_CLAUSE = r"\s* (?: [^\w\s] | \Z | (?:and|or|please|now|from|for|to|with|too)\b )"


def lowered(text: str) -> str:
    """In lower case, at the same positions. The Kelvin sign does not become a k."""
    if text.isascii():
        return text.lower()
    return "".join(lower if len(lower := each.lower()) == 1 and lower.upper() == each else each for each in text)


def is_number(value: str) -> bool:
    return _DECIMAL.fullmatch(value) is not None


@lru_cache(maxsize=1024)
def words_in(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))


def has_token(text: str, value: str) -> bool:
    return next(_locations(text, value), None) is not None


def gives(text: str, value: str, tool: str, argument: str) -> bool:
    """Whether the text gives the value, as one for this argument of this tool."""
    if text == value:
        return True
    if not is_number(value):
        return any(map(str.isalnum, value)) and has_token(text, value)
    if FOR_AN_ID.isdisjoint(words_in(argument)):
        return any(not _is_a_date_or_mark(text, *location) for location in _amounts(text, Decimal(value)))
    locations = (location for location in _locations(text, value) if not _is_a_date_or_mark(text, *location))
    return any(_is_an_id(text, *location, words_in(tool), words_in(argument)) for location in locations)


def _locations(text: str, value: str) -> Iterator[tuple[int, int]]:
    text, value, at = lowered(text), lowered(value), -1
    while (at := text.find(value, at + 1)) >= 0:
        if _starts_token(text, at) and _ends_token(text, at + len(value)):
            yield at, at + len(value)


def _amounts(text: str, amount: Decimal) -> Iterator[tuple[int, int]]:
    """1200 is given by $1,200.00."""
    for found in compiled(_NUMBER).finditer(text):
        is_equal = is_number(bare := found[0].replace(",", "")) and Decimal(bare) == amount
        if is_equal and _starts_token(text, found.start()) and _ends_token(text, found.end()):
            yield found.span()


def _touches(neighbour: str, edge: str) -> bool:
    """Whether a character belongs to the token beside it. Chinese prose may touch an address."""
    if not neighbour or (_UNSPACED.match(neighbour) and edge.isascii()):
        return False
    return neighbour.isalnum() or category(neighbour) in ("Mn", "Mc", "Me", "Cf")


def _starts_token(text: str, at: int) -> bool:
    before, first = text[max(at - _AROUND, 0) : at], text[at]
    if before.endswith((".", "/", "\\", "~")) and not before.endswith("..."):
        return False
    if first.isdigit() and (before.endswith(("-", "−")) or (before[-2:-1].isdigit() and before[-1] in ",:")):
        return False
    if first.isdigit() and before.endswith(("#", "$")):
        return True
    return not _touches(before.rstrip(_JOINS)[-1:], first)


def _ends_token(text: str, at: int) -> bool:
    after, last = text[at : at + _AROUND], text[at - 1]
    if after[:2] in ("'s", "’s") and not after[2:].lstrip(_JOINS)[:1].isalnum():
        return True
    if after[:1] == ":" and (after[1:2].isdigit() or after[1:2] == "/"):
        return False
    if last.isdigit() and after[:1] == "," and after[1:2].isdigit():
        return False
    return not _touches(after.lstrip(_JOINS)[:1], last)


@cache
def _months() -> frozenset[str]:
    from babel.dates import get_month_names

    names = (get_month_names(width, locale=code) for code in supported() for width in ("wide", "abbreviated"))
    return frozenset({"sept", *(name.lower().rstrip(".") for each in names for name in each.values())})


def _is_a_date_or_mark(text: str, start: int, end: int) -> bool:
    """It is part of a date or a time, or numbers an item of a list."""
    before, after = text[max(start - _AROUND, 0) : start], text[end : end + _AROUND]
    if not _SMALL.fullmatch(text, start, end) or before.endswith(("$", "€", "£", "#")):
        return False
    if compiled(_TIME).match(after) or (re.match(r"[.)]\s+\S", after) and compiled(_STARTS_AN_ITEM).search(before)):
        return True
    if end - start == 3 or int(text[start:end]) in range(32, 100):
        return False
    if (word := compiled(_WORD_BEFORE_DATE).search(before)) and word[1].lower() in _months():
        return True
    word = compiled(_WORD_AFTER_DATE).match(after)
    # Many a month's short name is also a word, as "may" and "out" are.
    return word is not None and word[1].lower() in _months() and (len(word[1]) > 3 or not word[1].islower())


def _is_an_id(text: str, start: int, end: int, tool: tuple[str, ...], argument: tuple[str, ...]) -> bool:
    """Small numbers stand everywhere, so one is an id only where the words before it say so."""
    before, after = text[max(start - _AROUND, 0) : start], text[end : end + _AROUND]
    if before.endswith(("$", "€", "£")) or compiled(_UNIT).match(after):
        return False
    if not _SMALL.fullmatch(text, start, end) or before.endswith("#") or text.strip(" \n.'\"") == text[start:end]:
        return True
    if not (word := compiled(_NAMED_BY).search(before)):
        return False
    said = word[1].lower().rpartition("_")[2]
    if {said, said.removesuffix("s")} & {*argument, *tool[1:], "id", "number", "no"}:
        return True
    return said in tool[:1] and compiled(_ENDS_A_CLAUSE).match(after) is not None  # "Delete 13", not "Delete 13 files"
