"""Numbers in digits of any layout, in words, and in both: "1.234,50", "two and a half million", "3万5千"."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from text_to_num import alpha2digit

from handrail.checks.grounding.currencies import SIGN
from handrail.checks.grounding.page import CARDINAL, ORDINAL, Page, Spelled
from handrail.checks.grounding.vocabulary import WORD
from handrail.checks.patterns import compiled

DIGITS = r"""(?:
    \d{1,3} (?: ,\d{2} ){0,3} (?: ,\d{3} ){1,5} (?: \.\d{1,9} )?        # 1,234.50 and India's 1,00,000
  | [1-9]\d{0,2} (?: \.\d{3} ){1,5} (?: ,\d{1,9} )?                     # 1.234,50
  | [1-9]\d{0,2} (?: ['’ ]\d{3} ){1,5} (?: [.,]\d{1,2} )? (?![.,]\d)    # 1'234.50 and 1 234,50
  | \d{1,18} (?: \.\d{1,18} | ,\d{1,9}(?!,\d) )?
  | \.\d{1,9}
)(?!\d)"""
_START = rf"""
    (?=[\d.]) (?<!\d) (?<!\d[.,]) (?!(?<=[.\w])\.) (?P<digits>{DIGITS})
  | (?P<part> @^parts ) (?=[ -]@scales) | (?P<spelled> \x01++ ) | (?<![(\x01]) (?<!\d[ ]) (?P<alone> @^alone )
"""
_SCALE = r"[ -]? (?P<scale>@scales) (?![\d²³] (?<=[a-z].))"
_NEXT = rf"(?P<join> [ ]@and | , )? [ -]? (?: (?P<spelled>\x01++) | (?P<digits>{DIGITS}) )"
_HALF = r"[ ]@and_a_half"
_NO_NUMBER = r"@^percent | @^percent_before | (?<=\d) (?:\.|er)? [ ] (?:@of[ ])? (?:@months|@cents)"
_NUMERALS = (
    r"(?> @numerals | @scales | \d (?:[.,]\d)? | @point(?=@numerals) | (?<=\w)[ ](?=@numerals++@scales) ){1,30}+"
)
_AFTER_NUMERALS = r"""[ ]? (?: @currencies | @percent | % | @tenths | @tenths_paid | @kinds_of_day | @periods
    | @year_marks | @month_marks | @day_marks | (?:@to|[-~]) (?>@numerals|@scales){1,12}+ @currencies )"""
_BEFORE_NUMERALS = f"@percent_before | @currencies_before | {SIGN}"
_MOST_WORDS = 8
_MOST_SCALES = 8


@dataclass(frozen=True, slots=True)
class Number:
    start: int
    end: int
    value: Decimal
    """As the text's language reads it."""
    other: Decimal | None = None
    """As a language with the other decimal mark does, if that differs."""
    scale: Decimal = Decimal(1)
    """What the word at its end multiplies by."""
    in_words: bool = False


def mark_words(page: Page) -> None:
    """Finds the numbers in words, short of their scales, and leaves marks in their place."""
    kept = [found.span() for found in page.find(_NO_NUMBER)]
    for code, own in zip(page.words.codes, page.words.owns, strict=True):
        text = page.text
        page.hide(kept)
        read = _in_numerals(page, text) if "numerals" in own else _in_words(page, code, own) if "joiners" in own else ()
        found = list(read)
        page.text = text
        page.spelled |= {start: Spelled(value, text[start:end]) for start, end, value, _ in found}
        for mark in (CARDINAL, ORDINAL):
            page.hide(((start, end) for start, end, _, each in found if each == mark), mark)


_Found = tuple[int, int, Decimal, str]


@lru_cache(maxsize=1 << 14)
def _spelled(words: str, code: str) -> tuple[Decimal, str] | None:
    """What text2num makes of some words, if that is one number."""
    found = compiled(r"(\d{1,15}(?:[.,]\d{1,9})?)(\S{0,4})").fullmatch(alpha2digit(words, code, 0))
    if not found or compiled(r"[\d-]").search(found[2]):
        return None
    return Decimal(found[1].replace(",", ".")), ORDINAL if found[2] else CARDINAL


def _in_words(page: Page, code: str, own: Mapping[str, Any]) -> Iterator[_Found]:
    text, spellings, joiners = page.text, own.get("spellings", {}), own["joiners"].split()

    def is_number(word: str) -> bool:
        word = word.lower()
        return bool(_spelled(spellings.get(word, word), code)) and not page.words.meaning("scales", word)

    numbers = {word for word in set(WORD.findall(text)) if len(word) < 60 and is_number(word)}
    position = 0
    for first in WORD.finditer(text) if numbers else ():
        start = first.start()
        if first[0] not in numbers or start < position or compiled(r"(?<=[\d_])").match(text, start):
            continue
        run = [first]
        for word in islice(WORD.finditer(text, first.end(), first.end() + 200), _MOST_WORDS):
            if text[run[-1].end() : word.start()] not in (" ", "-") or not (word[0] in numbers or word[0] in joiners):
                break
            run.append(word)
        for count in range(len(run), 0, -1):
            words = " ".join(spellings.get(word[0].lower(), word[0].lower()) for word in run[:count])
            end = run[count - 1].end()
            if run[count - 1][0] in numbers and (number := _spelled(words, code)):
                if not compiled(r"_?\d | _[a-z] | -\d{3}").match(text, end):  # ONE-4471 is a code.
                    yield start, end, *number
                position = end
                break


def _in_numerals(page: Page, whole_text: str) -> Iterator[_Found]:
    """These characters are also pieces of other words, so they count only beside a unit, which the page may hide."""
    unit_at = partial(page.words.pattern(_AFTER_NUMERALS).match, whole_text)
    for run in page.find(_NUMERALS):
        start, end = run.start() + run[0].startswith(" "), run.end()
        if end - start > 1 and not unit_at(end) and page.words.pattern("@day_marks").match(run[0][-1]):
            end -= 1  # The Korean for "day" is also its "one".
        if not unit_at(end) and not page.words.cued(_BEFORE_NUMERALS, whole_text, start, 6):
            continue
        if "unspaced" not in page.words.own and not _is_korean_number(page, start, end):
            continue
        for found in page.words.pattern(r"(?<!\d) @numerals++ (?:@point@numerals++)?").finditer(page.text, start, end):
            whole, *decimals = (
                [int(page.words.value("numerals", each)) for each in part]
                for part in page.words.pattern("@point").split(found[0])
            )
            if 10 in whole:
                ten = whole.index(10)
                whole = [whole[ten - 1] if ten else 1, whole[-1] % 10]
            yield *found.span(), Decimal(".".join("".join(map(str, part)) for part in [whole, *decimals])), CARDINAL


def _is_korean_number(page: Page, start: int, end: int) -> bool:
    """Where words stand apart, a number starts one, and is more than the syllable of 사원, an employee."""
    if page.text[start - 1 : start].isalpha():
        return False
    return any(
        page.words.meaning("scales", each) or page.words.meaning("numerals", each) == "10"
        for each in page.text[start:end]
    )


def read_numbers(page: Page) -> Iterator[Number]:
    search, position = page.words.pattern(_START).search, 0
    while found := search(page.text, position):
        number = _number(page, found)
        position = max(number.end, found.end())
        if not (number.in_words and (found["part"] or found["alone"]) and _is_vague(page, found)):
            yield number


def _is_vague(page: Page, found: re.Match[str]) -> bool:
    if found["alone"] and "unspaced" not in page.words.own and page.text[found.start() - 1 : found.start()].isalpha():
        return True
    return page.before(r"@^vague [ ]?", found.start(), 12) is not None


def _number(page: Page, found: re.Match[str]) -> Number:
    start, end = found.span()
    if literal := page.literals.get(start):
        return Number(start, start + len(literal), Decimal(literal))
    other = None
    if found["digits"]:
        value, other = _written(found["digits"], page.words.decimal_mark)
    elif found["alone"]:
        value, end = Decimal(1), start
    else:
        value = page.words.value("parts", found["part"]) if found["part"] else page.spelled[start].value
    if half := page.at(_HALF, end):
        value, end = value + Decimal("0.5"), half.end()
    if not page.at(_SCALE, end):
        return Number(start, end, value, other, in_words=not found["digits"])
    end, value, scale = _scaled(page, start, end, value)
    return Number(start, end, value, None, scale, in_words=not found["digits"])


def _scaled(page: Page, start: int, position: int, first: Decimal) -> tuple[int, Decimal, Decimal]:
    """The end, the value and the last scale of a number whose first scale is at `position`."""
    groups: list[tuple[Decimal, Decimal]] = []
    term, end, last = first, position, Decimal(1)
    for _ in range(_MOST_SCALES):
        if not (found := page.at(_SCALE, position)):
            break
        scale = page.words.value("scales", found["scale"])
        if term and any(scale == each for each, _ in groups):  # "Two million and three million"
            break
        while groups and groups[-1][0] <= scale:
            term += groups.pop()[1]
        groups.append((scale, term * scale if term or not groups else scale))
        term, last = Decimal(0), scale
        position = end = found.end()
        if half := page.at(_HALF, position):
            return half.end(), sum(value for _, value in groups) + scale / 2, Decimal(1)
        if not (more := page.at(_NEXT, position)) or (more["join"] and page.before(r"@^between [ ]\W?", start, 12)):
            continue
        spelled = page.spelled[more.start("spelled")] if more["spelled"] else None
        term = spelled.value if spelled else _written(more["digits"], page.words.decimal_mark)[0]
        if page.at(_SCALE, more.end()) and (spelled or not more["join"] or more["join"] != ","):
            position = more.end()
        elif term < scale and more["join"] != "," and (spelled or "numerals" in page.words.own):
            if (
                "clipped" in page.words.own
                and more.end() - more.start() == 1
                and not page.at("@currencies", more.end())
            ):
                term *= scale / 10
            return more.end(), sum(value for _, value in groups) + term, Decimal(1)
        else:
            break
    return end, sum((value for _, value in groups), Decimal(0)), last


def _written(digits: str, decimal_mark: str) -> tuple[Decimal, Decimal | None]:
    """What digits mean, and what else they could: "1.500" is 1500 in Berlin and 1.5 in Boston."""
    if digits.isdigit():
        return Decimal(digits), None
    *groups, last = compiled(r"\D").split(digits)
    whole, fraction = Decimal("".join(groups) + last), Decimal(f"{''.join(groups)}.{last}")
    marks = compiled(r"\D").findall(digits)
    # The last mark groups thousands only if three digits follow and all the marks are alike.
    if len(last) != 3 or len(set(marks)) > 1 or not groups[0].strip("0") or len(groups[0]) > 3:
        return fraction, None
    if marks not in (["."], [","]):
        return whole, None
    return (fraction, whole) if marks == [decimal_mark] else (whole, fraction)
