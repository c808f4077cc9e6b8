"""Amounts, percentages, periods and plain numbers, alone or as the ends of a range."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import ROUND_HALF_UP, Decimal
from functools import lru_cache
from itertools import pairwise

from handrail.checks.grounding.currencies import CODE, SIGN, SYMBOL, UNNAMED, Currency, currency
from handrail.checks.grounding.figure import EDGE_AFTER, EDGE_BEFORE, FILLER, Fact, Figure, Kind, one_of, phone_fact
from handrail.checks.grounding.numbers import Number, read_numbers
from handrail.checks.grounding.page import Page
from handrail.checks.grounding.vocabulary import Vocabulary
from handrail.checks.patterns import compiled

_PERIODS = {  # Each in the smallest unit that it is a whole number of.
    "minute": ("minute", 1),
    "hour": ("minute", 60),
    "day": ("minute", 24 * 60),
    "week": ("minute", 7 * 24 * 60),
    "month": ("month", 1),
    "year": ("month", 12),
}
_UNIT_BEFORE = rf"""
    (?: (?P<currency> {SIGN} | {EDGE_BEFORE}{CODE} | @^currencies_before ) (?:(?<=[a-z])[ ]?\$|(?<=[a-z])\.)? [ ]? -?
      | (?P<percent> (?<![^\s(*"'|:>-])% | @percent_before ) )
"""
UNIT = rf"""
    (?: [.,][-–—]{{1,2}} (?!\d) )? [ -]?
    (?: (?P<percent> %(?![\da-f]{{2}}) | @percent ) | (?P<tenths> @tenths ) | (?P<paid> @tenths_paid )
      | (?P<cents> @cents )
      | (?:@of[ ]?)?? (?P<currency> @currencies | (?P<sign>{SIGN})
        | {CODE}{EDGE_AFTER} ) (?:[ ](?P<code>{CODE}){EDGE_AFTER})?
      | (?: @kinds_of_day[ -]? | [a-z]{{4,8}}(?=tag|dag) )? (?P<period> @periods ) )
"""
_MONEY_SCALE = r"[ ]? (?P<scale> @money_scales | t(?=eur) ) (?![\d²³])"
_CAPITAL_SCALE = rf"(?P<scale>(?-i:MM|M|B)){EDGE_AFTER}"
_NO_CENTS = r"[.,][-–—]{1,2} (?![\d\w])"
_CHANGE = r"""(?:[ ]@and)? [ ]? (?P<change> \d\d?(?!\d) | \x01++ ) (?: [ ]@cents
    | (?P<bare> (?=[.,!?]?(?:\s*\Z|\n)|[.,!?][ ]) ) )"""
_RANGE = r"[ ]?[-–—~][ ]? | [ ]?(?:@to|@or)[ ]?"

_TOPIC = r"(?: [ ]@about (?:[ ][^\W\d]{1,20}){1,3} [ ]@is )"
_MONEY_BEFORE = rf"@^money {_TOPIC}? (?: {FILLER} @links ){{0,4}} {FILLER}"
_MONEY_AFTER = r"[ ]? @after_money (?! [ ](?!@connectives)@counted )"
_COUNTED = r"[ -]? (?!@connectives) @counted | [ ](?:extra|of[ ]the[ms])\b | [a-z]"
_BEFORE_A_WORD = r"[ -]? (?!@connectives|@money) (?:[^\W\d_]|°)"
_NAMED = rf"@^names (?: {FILLER} @is | [ ]@of )? {FILLER}"
_NUMBERED = r"(?P<sum> @^before_a_sum \.? [ ] )? (?: @^numbered | @^serials ) [ ]"
_PREFIX = r"\b([a-z]{2,4})[ ]"
_CURRENCY_FIELD = rf"""currency(?:_?code)?["']?:[ ]?["']?({CODE}){EDGE_AFTER}"""

_CELL_REFERENCE = r"\$[a-z]{1,3}\$ | [=(:,][a-z]{1,3}\$ (?<!\([a-z]{2}\$) (?<!\([rcas]\$)"
_PARAMETER_BEFORE = r"""(?: \b(?:echo|print|printf|awk|sed|shift) [ ] ["'{]? | [{]
    | \$\d[ ,/]{0,2} (?<!,[ ]) (?<!\d[ /])
    | (?-i: \b(?:WHERE|AND|SET) [ ][\w.]{1,30}[ ]?[=<>][ ]? | \b(?:VALUES[ ]?\(|LIMIT[ ]) (?:\$\d,[ ]?){0,8} ) )"""

_FEW = 12  # Up to here, a number with no unit is likelier to count things than to price them.
_SERIAL_DIGITS = 5


@dataclass(frozen=True, slots=True)
class _Unit:
    """What a number measures. A `"count"` is anything that is known to be neither money, a share nor a period."""

    kind: Kind | str
    currency: Currency = UNNAMED
    period: str = ""
    factor: Decimal = Decimal(1)


_MONEY, _COUNT, _PERCENT = _Unit("amount"), _Unit("count"), _Unit("percentage")
_CENTS = _Unit("amount", factor=Decimal("0.01"))


@dataclass(slots=True)
class _Quantity:
    number: Number
    start: int
    end: int
    unit: _Unit | None = None
    signed: bool = False
    """Its unit stands before it."""
    also: Decimal | None = None
    """A second value, which is as right as the first."""


def read_quantities(page: Page) -> Iterator[Figure]:
    quantities: list[_Quantity] = []
    for number in read_numbers(page):
        free = quantities[-1].end if quantities else 0
        if number.start >= free and (quantity := _quantity(page, number, free)):
            quantities.append(quantity)
    for low, high in pairwise(quantities):
        if _is_range(page, low, high):
            scaled = low.number.value * high.number.scale
            if low.number.scale == 1 and high.number.scale > 1 and scaled < high.number.value:  # "$1 to 2 million"
                low.number = replace(low.number, value=scaled, other=None)
            low.unit, high.unit = low.unit or high.unit, high.unit or (low.unit if low.signed else None)
    stated = {found.upper() for found in compiled(_CURRENCY_FIELD).findall(page.whole)} if page.literals else set()
    usual = currency(stated.pop()) if len(stated) == 1 else UNNAMED
    return (_figure(page, quantity, usual) for quantity in quantities)


def _currency(words: Vocabulary, name: str) -> Currency:
    return currency(words.meaning("currencies", name) or name)


def _quantity(page: Page, number: Number, free: int) -> _Quantity | None:
    """The number with the unit that stands beside it. What comes before `free` belongs to another."""
    quantity = _Quantity(number, number.start, number.end)
    if number.start in page.literals:
        return quantity
    if (before := page.before(_UNIT_BEFORE, number.start, min(10, number.start - free))) and not (
        before["percent"] and page.at("[a-z]", number.end)  # %10s
    ):
        if before[0].endswith("$") and _is_variable(page, number):
            return None
        quantity.start, quantity.signed = before.start(), True
        quantity.unit = _PERCENT if before["percent"] else _Unit("amount", _currency(page.words, before["currency"]))
    elif not number.in_words and not page.at(EDGE_BEFORE, number.start):
        return None
    _take_scale(page, quantity)
    if (after := page.at(UNIT, quantity.end)) and not _starts_the_next(page, after):
        _take_unit(page, quantity, after)
    elif dash := page.at(_NO_CENTS, quantity.end):
        quantity.end, quantity.unit = dash.end(), quantity.unit or _MONEY
    return quantity


def _is_variable(page: Page, number: Number) -> bool:
    """`$1` in a script or a query, and `$A$1` in a formula."""
    if page.before(_CELL_REFERENCE, number.start, 6):
        return True
    if number.end - number.start > 1 and page.code_at(number.start) != "program":
        return False
    if number.end - number.start > 1:
        return (
            number.value < 20
            and not page.before(_MONEY_BEFORE, number.start - 1)
            and not page.at(r"\d+\.\d", number.start)
        )
    if page.before(_PARAMETER_BEFORE, number.start - 1) or page.at(r"\$\d", number.end):
        return True
    if not (code := page.code_at(number.start)):
        return False
    priced = page.before(_MONEY_BEFORE, number.start - 1) or page.at(rf"`?(?:{_MONEY_AFTER}|[ ]@money)", number.end)
    return code == "program" or not priced


def _take_scale(page: Page, quantity: _Quantity) -> None:
    found = page.at(_MONEY_SCALE, quantity.end)
    if not found or quantity.number.scale > 1:
        return
    after = page.at(UNIT, found.end())
    is_money = quantity.unit.kind == "amount" if quantity.unit else bool(after and after["currency"])
    if (is_money or page.at(_CAPITAL_SCALE, quantity.end)) and page.words.meaning("money_scales", found["scale"]):
        scale = page.words.value("money_scales", found["scale"])
        quantity.number = replace(quantity.number, value=quantity.number.value * scale, other=None, scale=scale)
        quantity.end = found.end()


def _starts_the_next(page: Page, unit: re.Match[str]) -> bool:
    """The sign in "for 2 $50" is not that of the 2."""
    if not unit["sign"] or unit["code"] or not (following := page.at(r"[ ]?\d[\d.,]*+", unit.end())):
        return False
    touches = not following[0].startswith(" ")
    if not page.words.sign_first:
        return touches and unit[0].startswith(" ")
    return touches or not page.at(rf"[ ]?{SYMBOL}(?![ ]?\d)", following.end())


def _take_unit(page: Page, quantity: _Quantity, after: re.Match[str]) -> None:
    number, words = quantity.number, page.words
    spelled = page.spelled.get(number.start)
    if spelled and number.value == 1 and words.meaning("parts", spelled.word) and not after["percent"]:
        return  # "Un peso" is also a weight.
    if after["currency"]:
        named = _currency(words, after["code"] or after["currency"])
        if quantity.unit and (
            quantity.unit.kind != "amount" or named[: len(quantity.unit.currency)] != quantity.unit.currency
        ):
            quantity.end = after.end() if quantity.unit.currency[: len(named)] == named else quantity.end
            return
        quantity.unit, quantity.end = _Unit("amount", named), after.end()
        change = page.at(_CHANGE, quantity.end) or (
            after["sign"] and page.at(r"(?P<change>\d\d)(?P<bare>)(?!\d)", quantity.end)
        )
        if change and (change["bare"] is None or (not words.sign_first and not page.at("[ ]@and", quantity.end))):
            cents = page.spelled.get(change.start("change"))
            value = number.value + (cents.value if cents else Decimal(change["change"])) / 100
            quantity.number, quantity.end = replace(number, value=value, other=None), change.end()
    elif not quantity.unit:
        quantity.end = after.end()
        if after["period"]:
            quantity.unit = _Unit("period", period=words.meaning("periods", after["period"]) or "")
        elif after["tenths"] or after["paid"]:
            quantity.unit = _Unit("percentage", factor=Decimal(10 if number.value < 10 else 1))
            quantity.also = 100 - number.value * quantity.unit.factor if after["paid"] else None
        else:
            quantity.unit = _CENTS if after["cents"] else _PERCENT


def _is_range(page: Page, low: _Quantity, high: _Quantity) -> bool:
    if high.start - low.end > 12 or (high.signed and not low.signed):
        return False
    between = page.text[low.end : high.start]
    if not page.words.pattern(_RANGE).fullmatch(between) and not (
        page.words.pattern("[ ]@and[ ]").fullmatch(between) and page.before("@^between[ ]", low.start, 12)
    ):
        return False
    if page.before("@^headings[ ]", low.start, 12):
        return False
    return low.number.value < high.number.value and not (not high.unit and page.at(_COUNTED, high.end))


def _figure(page: Page, quantity: _Quantity, usual: Currency) -> Figure:
    number, unit = quantity.number, quantity.unit
    if unit is None and number.in_words and (number.value <= _FEW or "numerals" in page.words.own):
        return Figure(
            quantity.start, quantity.end, value=number.value, unit="count"
        )  # The "one" of "one of" is no price.
    if unit is None and (unit := _unit_from_context(page, quantity)) and unit.kind == "amount":
        unit = replace(unit, currency=unit.currency or usual)
    if unit is None or unit.kind == "count":
        return _bare(page, quantity, counts=unit is not None)
    if unit.kind == "amount":
        return _amount(page, quantity, unit)
    value = number.value * unit.factor
    if unit.kind == "period":
        base, size = _PERIODS[unit.period]
        fact = (base, value * size)
        needs = one_of(fact, ("number", value), *([] if quantity.unit else [("count", value)]))
        gives = (fact,) if quantity.unit else (fact, ("count", value), ("year", value))
        return Figure(quantity.start, quantity.end, "period", gives, needs, value, unit.period)
    if number.other and "." in page.text[number.start : number.end]:  # No rate is 3.875 thousand.
        value = min(value, number.other)
    shares = tuple(("percentage", each) for each in (value, quantity.also) if each is not None)
    needs = one_of(*shares, ("number", value), ("number", value / 100), ("fraction", value / 100))
    return Figure(quantity.start, quantity.end, "percentage", shares, needs, value, "%")


def _unit_from_context(page: Page, quantity: _Quantity) -> _Unit | None:
    """A number with no unit is what its header, its label or the words around it make it."""
    start, end, value = quantity.start, quantity.end, quantity.number.value
    if start not in page.literals:
        if value > _FEW and page.at(_MONEY_AFTER, end):
            return _MONEY
        if page.at(_COUNTED, end):
            return _COUNT
    label = page.label(start)
    units = [unit for each in (label, *page.headers(start)) if each and (unit := _unit_of_label(each, page.words))]
    if units and not page.at(_BEFORE_A_WORD, end):
        unit = next((each for each in units if each.currency or each.kind == "percentage"), units[0])
        return None if unit == _MONEY and value <= _FEW and not label else unit
    if start in page.literals:
        return None
    if page.before(_MONEY_BEFORE, start):
        return _MONEY
    if (noun := page.before(_NUMBERED, start, 32)) and not noun["sum"] and page.text[start:end].isdigit():
        return _COUNT
    return _COUNT if page.at(_BEFORE_A_WORD, end) or page.before(_NAMED, start, 24) else None


_IN_LABEL = rf"""(?P<currency> {SIGN} | {EDGE_BEFORE}{CODE}{EDGE_AFTER}
    | (?:(?<=\()|(?<=in[ ])|(?<=en[ ])|(?<=em[ ])|(?<=[^\0-\u024f])|\A) @currencies | @^currencies\W*\Z )"""
_SCALE_IN_LABEL = r"""(?: \( | \b[ie][nm][ ] | [$€£¥:] | \b[a-z]{3}[ ](?=\w+\)) ) [ ]? (?P<scale> @scales
    | @money_scales ) | (?P<zeros> ['’(]000s?\b )"""


@lru_cache(maxsize=4096)
def _unit_of_label(label: str, words: Vocabulary) -> _Unit | None:
    """What a header, a key or a tag says of its numbers: "Fee (€)", `discountPercent`, `amount_cents`, "Room"."""
    label = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", label)

    def has(template: str) -> re.Match[str] | None:
        return words.pattern(template).search(label)

    if has(r"@^names (?:[ ]?\([^()]*\))? \W*\Z | \A(?:number|num|no\.)[ ] | \A@serials\Z"):
        return _COUNT
    scale = has(_SCALE_IN_LABEL)
    factor = Decimal(1000 if scale and scale["zeros"] else 1)
    if scale and scale["scale"]:
        factor = Decimal(words.meaning("scales", scale["scale"]) or words.value("money_scales", scale["scale"]))
    if not has(r"[1-9\x01]"):  # In "With 10% off: 450", the unit is another number's.
        if has(r"% | @^percent | \bpercentage\b"):
            return _PERCENT
        if has(r"@^cents\W*\Z"):
            return _CENTS
        if named := has(_IN_LABEL):
            return _Unit("amount", _currency(words, named["currency"].rstrip(" )].")), factor=factor)
    if (money := has("@^money")) and not words.pattern(
        r"[ ](?:@of[ ])?(?!@money|@links|@connectives)(?=[a-z]{3,20}s\b)"
    ).match(label, money.end()):
        is_topic = words.pattern(r"\W*\Z | [ ]?[(/] | [ ](?:@links|@about|@connectives)").match(label, money.end())
        return _Unit("amount", factor=factor) if is_topic else None
    if period := has(r"(?P<period>@^periods)\)?\Z (?<=[s)])"):
        return _Unit("period", period=words.meaning("periods", period["period"]) or "")
    return None


def _is_doubtful(number: Number, written: str) -> bool:
    """By its language "5.000" is five, but nobody pads five so. It may have been copied from another language."""
    return number.other is not None and number.other > number.value and written.endswith("0")


def _amount(page: Page, quantity: _Quantity, unit: _Unit) -> Figure:
    number, named = quantity.number, unit.currency
    written, value = page.text[number.start : number.end], number.value
    copied: list[Fact] = (
        [("written", page.text[quantity.start : quantity.end].replace(" ", ""))] if number.other else []
    )
    digits: list[Fact] = [("digits", written)] if number.other else []
    if number.other and not set(page.words.own.get("either_mark", "").split()).isdisjoint(named):
        value = max(value, number.other)
    elif _is_doubtful(number, written):
        return Figure(quantity.start, quantity.end, "amount", (*copied, *digits), one_of(*digits))
    value *= unit.factor
    vaguer = [named[:length] for length in range(len(named) + 1)]
    gives: list[Fact] = [*copied, *digits]
    for each in _with_rounded(value):
        gives += [("amount", each, named), *(("amount within", each, family) for family in vaguer)]
    needs = one_of(
        ("amount within", value, named), *(("amount", value, each) for each in vaguer), ("number", value), *copied
    )
    return Figure(quantity.start, quantity.end, "amount", tuple(gives), needs, value, "money")


def _with_rounded(value: Decimal) -> set[Decimal]:
    """A tool's 83.3333 is said as $83.33."""
    return {value, (value * 100).to_integral_value(ROUND_HALF_UP) / 100}


def _bare(page: Page, quantity: _Quantity, *, counts: bool) -> Figure:
    start, end, value = quantity.start, quantity.end, quantity.number.value
    written = page.text[start:end]
    digits: list[Fact] = [("digits", written)] if quantity.number.other else []
    if _is_doubtful(quantity.number, written):
        return Figure(start, end, "amount" if written.endswith("000") else None, tuple(digits), one_of(*digits))
    gives: list[Fact] = [("count", value)] if counts else [("number", each) for each in _with_rounded(value)]
    needs = one_of(("number", value), ("amount within", value, UNNAMED), ("count", value), *digits)
    if counts and value < 1:
        gives.append(("fraction", value))
    if written.isdigit():
        needs += one_of(("identifier", written))
        gives += [("identifier", written), ("ending", written[-4:]), phone_fact(written)]
        if prefix := page.before(_PREFIX, start, 6):  # "HO 4482913"
            gives.append(("identifier", prefix[1].casefold() + written))
    if _is_year(written):
        year = ("year", value)
        if page.before("@^before_year[ ]", start, 12) and not page.at(_COUNTED, end):
            return Figure(start, end, "date", (year,), one_of(year))
        gives.append(year)
    unit = "count" if counts or value <= _FEW else ""
    return Figure(start, end, _kind_by_shape(written, value), (*gives, *digits), needs, value, unit)


def _kind_by_shape(written: str, value: Decimal) -> Kind | None:
    """Large numbers are checked wherever they stand."""
    if value < 1000 or _is_year(written) or compiled(r"[^\d\x01]+").fullmatch(written):  # "One in a million"
        return None
    if not written.isdigit() or written.endswith("00"):
        return "amount"
    return "identifier" if len(written) >= _SERIAL_DIGITS else None


def _is_year(written: str) -> bool:
    return len(written) == 4 and written.isdigit() and written.startswith(("19", "20"))
