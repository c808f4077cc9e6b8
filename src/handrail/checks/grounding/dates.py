"""Dates, with English month names or in digits."""

import re
from collections.abc import Iterator, Set

from handrail.checks.grounding.figure import EDGE_AFTER, EDGE_BEFORE, Fact, Figure, cued
from handrail.checks.grounding.numerals import SCALE
from handrail.checks.grounding.quantities import UNIT
from handrail.checks.verbose import compiled

Date = tuple[int | None, int | None, int | None]
"""Year, month and day, as far as they are stated."""

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:3]: number for number, name in enumerate(_MONTH_NAMES.split(), start=1)}
_ORDINAL_NAMES = """first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth
    fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"""
_ORDINALS = {name: number for number, name in enumerate(_ORDINAL_NAMES.split(), start=1)} | {"thirtieth": 30}
_TENS = {"twenty": 20, "thirty": 30}

_MONTH = rf"(?: {_MONTH_NAMES.replace(' ', '|')} | (?:{'|'.join(_MONTHS)}|sept) \.? ) (?![a-z])"
_ANY_MONTH = EDGE_BEFORE + _MONTH
_DAY_DIGITS = r"(?:3[01]|[12]\d|0?[1-9])"
_DAY_WORDS = rf"(?:(?:twenty|thirty)[ -])? (?:{'|'.join(_ORDINALS)})"
_DAY = rf"(?: {_DAY_DIGITS} (?:st|nd|rd|th)? | {_DAY_WORDS} ) {EDGE_AFTER} (?![.,:]\d{{2,3}}{EDGE_AFTER})"
_YEAR = r"(?:19|20)\d\d (?!\d)"
_UNTIL = r"(?: [ ]?[-–][ ]? | [ ](?:to|and|or|through)[ ](?:the[ ])? )"
_TIME = r"(?: T\d\d:\d\d (?::\d\d(?:\.\d{1,9})?)? (?:Z|[+-]\d\d:?\d\d)? )"
_ALONE = r"(?<![$€£#]) (?<![a-z\d][-/.])"

_MONTH_FIRST = rf"""
    (?P<month>{_MONTH}) [ ](?:the[ ])? (?P<day>{_DAY})
    (?: {_UNTIL} (?P<other>{_DAY}) (?! [ ](?:of[ ])?{_MONTH} | {UNIT} | [ ][a-z]{{3,20}}s\b ) )?
    (?: (?:,[ ]?|[ ]) (?P<year>{_YEAR}) )?
"""
_DAY_FIRST = rf"""
    {_ALONE} (?: (?P<other>{_DAY}) {_UNTIL} )? (?P<day>{_DAY}) (?:[ ]of[ ]|\.?[ ]|-) (?P<month>{_MONTH})
    (?: (?:,?[ ]|-) (?P<year>{_YEAR}) )?
"""
_MONTH_OF_YEAR = rf"(?P<month>{_MONTH}) (?:,|[ ]of)? [ ] (?P<year>{_YEAR})"
_LONE_DAY = rf"\bthe[ ] (?P<day> {_DAY_DIGITS} (?:st|nd|rd|th) ) {EDGE_AFTER}"
_AFTER_A_DAY = r"[ ]of[ ](?:the|each|every|this|next)[ ]month\b | [.,;!] | \Z"
_NUMERIC = rf"""
    (?=\d) {EDGE_BEFORE} {_ALONE}
    (?P<a>\d{{4}}|\d\d?) (?P<mark>[-/.]) (?P<b>\d{{4}}|\d\d?) (?: (?P=mark) (?P<c>\d{{4}}|\d\d?) )? {_TIME}?
    {EDGE_AFTER} (?! (?P=mark)\d | {SCALE} | [%€] )
"""
_DATE_BEFORE = r"\b(?:on|by|until|due|from|before|after|expires|dated?:?|effective)[ ]"


def read_day_first(text: str) -> Iterator[Figure]:
    return _read_named(_DAY_FIRST, text)


def read_month_first(text: str) -> Iterator[Figure]:
    return _read_named(_MONTH_FIRST, text)


def read_months(text: str) -> Iterator[Figure]:
    return _read_named(_MONTH_OF_YEAR, text)


def read_days(text: str) -> Iterator[Figure]:
    """A day with no month can ground a date. It is checked only where it must be one: "the 3rd" may be an option."""
    for match in compiled(_LONE_DAY).finditer(text):
        day = _day(match["day"])
        is_date = cued(_DATE_BEFORE, text, match.start()) and compiled(_AFTER_A_DAY).match(text, match.end())
        needs: tuple[Set[Fact], ...] = ({("day", day)}, {("on day", day)})
        yield Figure(*match.span(), "date" if is_date else None, (("day", day),), needs)


def read_numeric_dates(text: str) -> Iterator[Figure]:
    for match in compiled(_NUMERIC).finditer(text):
        if dates := [date for date in _orders(match) if _exists(date)]:
            # Without a year, 1/2 is more often a half.
            certain = dates[0][0] is not None or bool(cued(_DATE_BEFORE, text, match.start()))
            yield _figure(*match.span(), dates, checked=certain)


def _read_named(pattern: str, text: str) -> Iterator[Figure]:
    if not compiled(_ANY_MONTH).search(text):
        return
    for match in compiled(EDGE_BEFORE + pattern).finditer(text):
        parts = match.groupdict()
        year, month = int(parts["year"]) if parts["year"] else None, _MONTHS[parts["month"].casefold()[:3]]
        day = _day(parts["day"]) if "day" in parts else None
        start, end = match.span()
        if _is_verb(match):
            continue
        if not parts.get("other"):
            yield _figure(start, end, [(year, month, day)])
        elif match.start("other") == start:
            yield _figure(*match.span("other"), [(year, month, _day(parts["other"]))])
            yield _figure(match.start("day"), end, [(year, month, day)])
        else:
            yield _figure(start, match.end("day"), [(year, month, day)])
            yield _figure(match.start("other"), end, [(year, month, _day(parts["other"]))])


def _is_verb(match: re.Match[str]) -> bool:
    """As in "you may first ask" and "option 2 may suit you", but not "on may 20" and "the 3rd of may"."""
    if match["month"] not in ("may", "march") or match["year"] or " of " in match[0]:
        return False
    if match.start("month") == match.start():
        return match["day"][0].isalpha()
    return compiled("[ ][a-z]").match(match.string, match.end()) is not None


def _day(day: str) -> int:
    if digits := compiled(r"\d+").match(day):
        return int(digits[0])
    return sum((_TENS | _ORDINALS).get(word, 0) for word in compiled("[ -]").split(day.casefold()))


def _orders(match: re.Match[str]) -> list[Date]:
    """Every way to read the digits: 03/04/2025 is in March or in April."""
    a, b = int(match["a"]), int(match["b"])
    if not match["c"]:
        if match["mark"] != "/":
            return []
        return [(b, a, None)] if len(match["b"]) == 4 else [(None, a, b), (None, b, a)]
    c = int(match["c"])
    if len(match["a"]) == 4:
        return [(a, b, c)]
    if len(match["c"]) == 4:
        return [(c, a, b), (c, b, a)]
    if len(match["c"]) == 2 and (match["mark"] == "/" or len(match["a"]) == len(match["b"]) == 2):
        return [(century + c, *order) for century in (2000, 1900) for order in ((a, b), (b, a))]
    return []


def _exists(date: Date) -> bool:
    year, month, day = date
    return (year is None or 1900 <= year < 2200) and month in range(1, 13) and (day is None or day in range(1, 32))


def _figure(start: int, end: int, dates: list[Date], *, checked: bool = True) -> Figure:
    gives: list[Fact] = []
    needs: list[Set[Fact]] = []
    for year, month, day in dates:
        gives += [
            ("date", year, month, day),
            ("date", None, month, day),
            ("date", year, month, None),
            ("in month", month),
            ("on day", day),
        ]
        gives.append(("year", year) if year else ("yearless", month, day))
        needs.append({("date", year, month, day)})
        # The parts may come from two places: today's date in the prompt, and "May 20" or "the 20th" from the user.
        known_year: set[Fact] = {("year", year)} if year else set()
        needs += [known_year | {("yearless", month, day)}, known_year | {("day", day), ("in month", month)}]
    return Figure(start, end, "date" if checked else None, tuple(gives), tuple(needs))
