"""Dates: in digits, with a month's name, or with marks for year, month and day as in 2025年3月14日."""

import re
from collections.abc import Iterator, Set

from handrail.checks.grounding.currencies import SYMBOL
from handrail.checks.grounding.figure import EDGE_AFTER, EDGE_BEFORE, Fact, Figure, one_of
from handrail.checks.grounding.page import CARDINAL, Page
from handrail.checks.grounding.quantities import UNIT
from handrail.checks.patterns import compiled

Date = tuple[int | None, int | None, int | None]
"""Year, month and day, as far as they are stated."""

_MONTH = r"(?P<month>@months) (?: \.(?=[ ]\d|\d|[ ]@of[ ]\d) )?"
_DAY_DIGITS = r"(?:3[01]|[12]\d|0?[1-9])"
_DAY = rf"(?: {_DAY_DIGITS} @ordinal_endings? | [\x01\x02]++ ) {EDGE_AFTER} (?![.,:]\d{{2,3}}{EDGE_AFTER})"
_YEAR = r"(?:19|20)\d\d (?!\d)"
_UNTIL = r"(?: [ ]?[-–][ ]? | [ ](?:@to|@and|@or)[ ](?:@before_day[ ])? )"
_TIME = r"(?: T\d\d:\d\d (?::\d\d(?:\.\d{1,9})?)? (?:Z|[+-]\d\d:?\d\d)? )"
_ALONE = r"(?<![$€£#]) (?<![a-z\d][-/.])"

_MONTH_FIRST = rf"""
    (?: (?P<early>{_YEAR})- )? {_MONTH} (?:[ ](?:the[ ])?|-) (?P<day>{_DAY})
    (?: {_UNTIL} (?P<other>{_DAY}) (?! [ ](?:@of[ ])?@months | [ ](?!@connectives)@counted
        | [ ]?[%$€£] | [ ]@periods ) )?
    (?: (?:,[ ]?|[ -]) (?P<year>{_YEAR}) )?
"""
_DAY_FIRST = rf"""
    {_ALONE} (?: (?P<other>{_DAY}) \.? {_UNTIL} )? (?P<day>{_DAY} | \d\d(?=[a-z]{{3}}{_YEAR}))
    (?:[ ]@of[ ]|\.?[ ]|[-/.]|(?=[a-z]{{3}}\d)) {_MONTH}
    (?: (?:,?[ ](?:@of[ ])?|[-/])? (?P<year>{_YEAR}) | -(?P<short>\d\d){EDGE_AFTER} )?
"""
_MONTH_OF_YEAR = rf"{_MONTH} (?:,|[ ]@of)? [ ] (?P<year>{_YEAR})"
_LONE_DAY = rf"""
    @^before_day [ ]? (?P<day> {_DAY_DIGITS} (?P<ending> @ordinal_endings | [ ]?@day_marks | \.(?=[ ]@after_day) )? )
    {EDGE_AFTER} (?P<month> (?=[ ]@after_day) )?
"""
_NUMERIC = rf"""
    (?=\d) {EDGE_BEFORE} {_ALONE}
    (?: (?P<a>\d{{4}}|\d\d?) (?P<mark>[-/.]) (?P<b>\d{{4}}|\d\d?) (?: (?P=mark) (?P<c>\d{{4}}|\d\d?) )? {_TIME}?
        {EDGE_AFTER} (?! (?P=mark)\d | [ ]?(?:@scales|%) | {SYMBOL} )
      | (?P<spaced> {_YEAR}\.[ ]\d\d?\.[ ]\d\d? | \d\d?\.[ ]\d\d?\.[ ]{_YEAR} ) {EDGE_AFTER} )
"""
_SMALL = r"(?:\d\d?|\x01++)"
_MARKED = rf"""
    (?<![\d.,\x01]) (?=[\d\x01]|@eras)
    (?: (?: (?P<era>@eras) (?P<reign>{_SMALL}|元)
        | (?P<year>{_YEAR}|\x01{{4}}|\d\d(?=@year_marks[ ]?\d\d?@month_marks)) )
        [ ]?@year_marks )?
    (?: [ ]? (?P<month>{_SMALL}) [ ]?@month_marks
        (?: [ ]? (?P<day>{_SMALL}) (?:[ ]?@day_marks)?? (?: [ ]?(?:[-~]|@to)[ ]?
          (?P<other>{_SMALL}) )? [ ]?@day_marks )? )?
"""
_DATE_BEFORE = r"@^before_date :? [ ]"
_DAY_FIRST_SIGNS = r"£ | (?<![\d/-]) (?:1[3-9]|2\d|3[01]) ([/-]) (?:0?\d|1[012]) \1 \d\d"
_MONTH_FIRST_SIGNS = r"(?<![\d/-]) (?:0?\d|1[012]) ([/-]) (?:1[3-9]|2\d|3[01]) \1 \d\d"


def read_named_dates(page: Page) -> Iterator[Figure]:
    """In "3 March 20" the language says which number is the day."""
    if not page.words.pattern("@^months").search(page.text):
        return
    orders = (_DAY_FIRST, _MONTH_FIRST) if page.words.day_first else (_MONTH_FIRST, _DAY_FIRST)
    for pattern in (*orders, _MONTH_OF_YEAR):
        found = [figure for match in page.find(EDGE_BEFORE + pattern) for figure in _named(page, match)]
        page.hide((figure.start, figure.end) for figure in found)
        yield from found


def _named(page: Page, match: re.Match[str]) -> Iterator[Figure]:
    parts = match.groupdict()
    written = parts["year"] or parts.get("early") or (parts.get("short") and f"20{parts['short']}")
    year, month = int(written) if written else None, int(page.words.value("months", parts["month"]))
    start, end = match.span()
    if "day" not in parts:
        yield _figure(start, end, [(year, month, None)])
        return
    day, other = _day(page, match, "day"), _day(page, match, "other")
    if not day or (not year and _is_no_date(page, match)):
        return
    if not other:
        yield _figure(
            max(start, match.start("day")) if match.start("other") == start else start, end, [(year, month, day)]
        )
    elif match.start("other") == start:
        yield _figure(*match.span("other"), [(year, month, other)])
        yield _figure(match.start("day"), end, [(year, month, day)])
    else:
        yield _figure(start, match.end("day"), [(year, month, day)])
        yield _figure(match.start("other"), end, [(year, month, other)])


def _is_no_date(page: Page, match: re.Match[str]) -> bool:
    """As in "you may first ask", "option 2 may suit you" and "im März 20 Euro", but not "on may 20"."""
    in_words, month_first = not match["day"][0].isdigit(), match.start("month") < match.start("day")
    if month_first and page.at(UNIT, match.end()):
        return True
    if month_first and page.words.day_first:
        return in_words or bool(page.at(r"[ ](?!@connectives)[^\W\d]", match.end()))
    if not page.words.pattern("@months_that_are_words").fullmatch(match["month"]) or not match["month"].islower():
        return False
    if month_first:
        return in_words
    return not page.words.pattern("[ ]@of[ ]").search(match[0]) and bool(page.at("[ ][a-z]", match.end()))


def _day(page: Page, match: re.Match[str], group: str) -> int | None:
    if not match[group] or (match[group][0] == CARDINAL and "ordinal_days" in page.words.own):
        return None
    return day if (day := _whole(page, match, group)) in range(1, 32) else None


def _whole(page: Page, match: re.Match[str], group: str) -> int | None:
    if digits := compiled(r"\d+").match(match[group] or ""):
        return int(digits[0])
    spelled = page.spelled.get(match.start(group))
    return int(spelled.value) if spelled else None


def read_marked_dates(page: Page) -> Iterator[Figure]:
    for match in page.find(_MARKED) if not page.text.isascii() else ():
        year, month, day, other = (_whole(page, match, group) for group in ("year", "month", "day", "other"))
        if match["era"]:
            year = int(page.words.value("eras", match["era"])) + (_whole(page, match, "reign") or 1)
        elif year is not None and year < 100:
            year += 2000
        start, end = match.span()
        if year and not month:
            yield Figure(start, end, "date", (("year", year),), one_of(("year", year)))
        elif not _exists((year, month, day)):
            continue
        elif other:
            yield _figure(start, match.end("day"), [(year, month, day)])
            yield _figure(match.start("other"), end, [(year, month, other)])
        else:
            yield _figure(start, end, [(year, month, day)], checked=bool(year or day))


def read_days(page: Page) -> Iterator[Figure]:
    """A day with no month can ground a date. It is checked only where it must be one: "the 3rd" may be an option."""
    for match in page.find(_LONE_DAY):
        is_date = match["month"] is not None or (match["ending"] or "") >= "\u2e80"
        if not is_date and not match["ending"]:
            continue
        day = _whole(page, match, "day")
        is_date = is_date or bool(page.before(_DATE_BEFORE, match.start()) and page.at(r"[.,;!]|\Z", match.end()))
        needs: tuple[Set[Fact], ...] = ({("day", day)}, {("on day", day)})
        yield Figure(*match.span(), "date" if is_date else None, (("day", day),), needs)


def read_numeric_dates(page: Page) -> Iterator[Figure]:
    day_first = None
    for match in page.find(_NUMERIC):
        if match.start() in page.literals:
            continue
        fields = (
            compiled(r"\d+").findall(match["spaced"])
            if match["spaced"]
            else [*filter(None, match.group("a", "b", "c"))]
        )
        mark = match["mark"] or "."
        if day_first is None and len(fields[0]) < 4:
            day_first = _is_day_first(page)
        cued = len(fields) == 2 and bool(page.before(_DATE_BEFORE, match.start(), 16))
        if len(fields) == 2 and mark == "." and not _is_dotted_date(page, match, cued):
            continue
        dates = [date for date in _orders(fields, mark, bool(day_first), page.words.year_first) if _exists(date)]
        if dates:  # The first order that gives a date decides. Without a year, 1/2 is more often a half.
            same = [date for date in dates if date[1:] == dates[0][1:]]
            yield _figure(*match.span(), same, checked=dates[0][0] is not None or cued)


def _is_dotted_date(page: Page, match: re.Match[str], cued: bool) -> bool:
    """Where a point is no decimal mark, "am 15.03." is a day and "03.2027" a month."""
    if page.words.decimal_mark == "." or page.at(UNIT, match.end()):
        return False
    return len(match["b"]) == 4 or (cued and page.text.startswith(".", match.end()))


def _is_day_first(page: Page) -> bool:
    """The language decides, unless the text shows its order in another date or, as English does, in pounds."""
    if compiled(_MONTH_FIRST_SIGNS).search(page.whole):
        return False
    return page.words.day_first or compiled(_DAY_FIRST_SIGNS).search(page.whole) is not None


def _orders(fields: list[str], mark: str, day_first: bool, year_first: bool) -> list[Date]:
    """Every way to read the digits, the likeliest first."""
    a, b, *rest = map(int, fields)
    orders = [(b, a), (a, b)] if day_first or mark == "." else [(a, b), (b, a)]
    if not rest:
        if len(fields[0]) == 4:  # 2024-25 is two years.
            return [(a, b, None)] if len(fields[1]) == 2 and mark != "." and b != (a + 1) % 100 else []
        if mark == "-":
            return []
        return [(b, a, None)] if len(fields[1]) == 4 else [(None, *order) for order in orders]
    if len(fields[0]) == 4:
        return [(a, b, rest[0])]
    if len(fields[2]) == 4:
        return [(rest[0], *order) for order in orders]
    if len(fields[2]) == 2 and (mark == "/" or len(fields[0]) == len(fields[1]) == 2):
        early: list[Date] = [(2000 + a, b, rest[0])] if year_first else []
        return early + [(century + rest[0], *order) for order in orders for century in (2000, 1900)]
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
