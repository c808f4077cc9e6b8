"""Amounts, percentages, periods and plain numbers, alone or as the ends of a range."""

import re
from collections.abc import Iterator
from decimal import ROUND_HALF_UP, Decimal

from handrail.checks.grounding.figure import (
    EDGE_AFTER,
    EDGE_BEFORE,
    FILLER,
    Fact,
    Figure,
    Kind,
    cued,
    one_of,
    phone_fact,
)
from handrail.checks.grounding.numerals import DIGITS, NUMBER, scale_of, values_of
from handrail.checks.verbose import compiled

_SPELLINGS = {
    "$": "usd cad aud nzd sgd hkd mxn dollar buck peso",
    "€": "eur euro",
    "£": "gbp pound",
    "¥": "jpy cny rmb yen yuan 円 元",
    "₹": "inr rs rupee",
    "₩": "krw",
    "₽": "ruble rouble",
    "chf": "franc",
    "kr": "sek nok dkk krona kronor krone kroner",
    "zł": "pln zloty",
    "brl": "reais",
    "zar": "rand",
    "aed": "dirham",
}
_CURRENCIES = {name: unit for unit, names in _SPELLINGS.items() for name in [unit, *names.split()]}
_SIGN = "[$€£¥₹₩₽₺₪₦₱฿₫]"
CODE = "(?:usd|cad|aud|nzd|sgd|hkd|mxn|eur|gbp|jpy|cny|rmb|inr|rs|krw|chf|sek|nok|dkk|pln|brl|zar|aed)"
_CURRENCY_AFTER = rf"""
    (?: {_SIGN} (?![ ]?\d) | [円元]
      | (?:US[ ]|U\.S\.[ ]|Canadian[ ]|Australian[ ]|Swiss[ ])?
        (?P<name> {"|".join(name for name in _CURRENCIES if name.isalpha())} ) s? {EDGE_AFTER} )
"""
_PERIODS = {  # Each in the smallest unit that it is a whole number of.
    "minute": ("minute", 1),
    "min": ("minute", 1),
    "hour": ("minute", 60),
    "hr": ("minute", 60),
    "day": ("minute", 24 * 60),
    "week": ("minute", 7 * 24 * 60),
    "month": ("month", 1),
    "year": ("month", 12),
}
UNIT = rf"""
    [ \u00a0\u202f-]?
    (?: (?P<percent> [%％] | per[ ]?cent\b | percentage[ ]points?\b | pct\b )
      | (?P<cents> ¢ | cents?\b | pence\b )
      | (?P<currency> {_CURRENCY_AFTER} ) (?: [ ]and[ ] (?P<change> {NUMBER} ) [ ]cents?\b )?
      | (?: (?:business|working|calendar)[ -] )? (?P<period> {"|".join(_PERIODS)} ) s?\b )
"""
_QUANTITY = rf"""
    (?: (?P<sign> {_SIGN} | {EDGE_BEFORE}{CODE}\.? ) [ \u00a0]? \*{{0,2}}
      | {EDGE_BEFORE} (?<!\d[.,]) (?!(?<=\.)\.) )
    (?P<number> (?(sign) {DIGITS} (?:mm|m|b){EDGE_AFTER} | (?!) ) | {NUMBER} )      # 5m is metres, but $5m is not
    (?: \*{{0,2}} {UNIT} )?
"""
_RANGE = r"[ ]?[-–—][ ]? | [ ](?:to|or|through)[ ]"
_HEADING = r"\b(?:option|plan|step|tier|level|item|flight)[ ]"  # "Option 2 - 15%" is no range.

_MONEY = """(?: limit | deductible | excess | premium | price | cost | fee | fare | charge | total | balance | refund
    | amount | payout | payment | copay | coverage | salary | budget | rent | worth | pay | paid | owe ) s?"""
_LINK = """(?: is | are | was | were | be | will | would | of | at | to | up | comes? | you | set | capped | between
    | from | about | around | only | just | now | currently | typically | usually | roughly | approximately )"""
_TOPIC = r"(?: [ ](?:for|on) (?:[ ][a-z]{1,15}){1,3} [ ](?:is|be) )"
_MONEY_BEFORE = rf"(?<![a-z]) {_MONEY} {_TOPIC}? (?: {FILLER} {_LINK}\b ){{0,4}} {FILLER}"
_MONEY_AFTER = r"""
    [ ](?:in[ ])? (?:deductible|premium|limit|copay|coverage|monthly|annually)\b (?![ ][a-z]{3,20}s\b)
  | [ ]? (?:/|per[ ]|a[ ]) (?:mo|month|yr|year)\b
"""
_NO_PLURAL = """(?: plus | less | this | thus | does | across | unless | always | perhaps | towards | thanks | covers
    | seems | sounds | looks | works | applies | includes | means | remains | comes | goes | gets | gives )"""
_COUNTED = rf"""
    [ -] (?!{_NO_PLURAL}\b) [a-z]{{3,20}}s\b | [ -] (?:people|children|word|free|checked|extra|of[ ]the[ms])\b | [a-z]
"""
_CENTS_BEFORE = r"""cents["']?:[ ]"""
_YEAR_BEFORE = r"\b(?:in|since|until|through|before|after|year)[ ]"
_PREFIX = r"\b([a-z]{2,4})[ ]"

_FEW = 12  # Up to here, a number with no unit is likelier to count things than to price them.
_SERIAL_DIGITS = 5
_UNNAMED = "money"
"""The currency of an amount that names none, and so fits any."""


def read_quantities(text: str) -> Iterator[Figure]:
    matches = list(compiled(_QUANTITY).finditer(text))
    for index, match in enumerate(matches):
        values, unit = _values(match), _unit(match)
        if index + 1 < len(matches) and _is_range(match, high := matches[index + 1]):
            unit = unit or _unit(high)
            scaled = values[0] * scale_of(high["number"])
            if scale_of(match["number"]) == 1 and scaled < _values(high)[0]:  # "$1 to 2 million"
                values = (scaled, *values)
        elif index and _is_range(low := matches[index - 1], match) and low["sign"]:
            unit = unit or _unit(low)
        yield _figure(match, values, unit)


def _is_range(low: re.Match[str], high: re.Match[str]) -> bool:
    text = low.string
    between = text[low.end() : high.start()]
    joined = compiled(_RANGE).fullmatch(between) or (between == " and " and cued("between[ ]", text, low.start()))
    if not joined or (high["sign"] and not low["sign"]) or cued(_HEADING, text, low.start()):
        return False
    return _values(low)[0] < _values(high)[0] and not (_unit(high) == "" and _is_counted(high))


def _values(match: re.Match[str]) -> tuple[Decimal, ...]:
    values = values_of(match["number"])
    if match["cents"] or cued(_CENTS_BEFORE, match.string, match.start()):
        return (values[0] / 100,)
    if match["change"]:
        return (values[0] + values_of(match["change"])[0] / 100,)
    return values[-1:] if match["percent"] else values


def _unit(match: re.Match[str]) -> str:
    if currency := match["sign"] or match["name"] or match["currency"]:
        return _CURRENCIES.get(currency.casefold().rstrip("."), currency)
    if match["cents"]:
        return _UNNAMED
    return "%" if match["percent"] else (match["period"] or "").casefold()


def _is_counted(match: re.Match[str]) -> bool:
    return compiled(_COUNTED).match(match.string, match.end()) is not None


def _figure(match: re.Match[str], values: tuple[Decimal, ...], unit: str) -> Figure:
    start, end = match.span()
    value = values[0]
    if unit == "%":
        fact = ("percentage", value)
        needs = one_of(fact, ("number", value), ("number", value / 100))
        return Figure(start, end, "percentage", (fact,), needs, value, unit)
    if unit in _PERIODS:
        base, size = _PERIODS[unit]
        fact = (base, value * size)
        return Figure(start, end, "period", (fact,), one_of(fact, ("number", value)), value, unit)
    if unit:
        return _amount(start, end, values, unit)
    return _bare(match, values)


def _amount(start: int, end: int, values: tuple[Decimal, ...], currency: str) -> Figure:
    fitting = ["any"] if currency == _UNNAMED else [currency, _UNNAMED]
    gives = [("amount", value, each) for value in _with_rounded(values) for each in (currency, "any")]
    needs: list[Fact] = [("amount", value, each) for value in values for each in fitting]
    needs += [("number", value) for value in values]
    return Figure(start, end, "amount", tuple(gives), one_of(*needs), values[0], currency)


def _with_rounded(values: tuple[Decimal, ...]) -> set[Decimal]:
    """A tool's 83.3333 is said as $83.33."""
    return {*values, (values[-1] * 100).to_integral_value(ROUND_HALF_UP) / 100}


def _bare(match: re.Match[str], values: tuple[Decimal, ...]) -> Figure:
    """A number with no unit is what the words around it make it."""
    text, number, value = match.string, match["number"], values[0]
    start, end = match.span()
    if number[0].isalpha() and value <= _FEW:  # The "one" of "one of" is no price.
        return Figure(start, end, value=value, unit="count")
    if value > _FEW and compiled(_MONEY_AFTER).match(text, end):
        return _amount(start, end, values, _UNNAMED)
    needs = one_of(("number", value), ("amount", value, "any"), ("count", value), ("identifier", number))
    kind = _kind_by_shape(number, values)
    if _is_counted(match):
        return Figure(start, end, kind, (("count", value), ("identifier", number)), needs, value, "count")
    if cued(_MONEY_BEFORE, text, start):
        return _amount(start, end, values, _UNNAMED)
    gives: list[Fact] = [("number", each) for each in _with_rounded(values)]
    if number.isdigit():
        gives += [("identifier", number), ("ending", number[-4:]), phone_fact(number)]
        if prefix := cued(_PREFIX, text, start):  # "HO 4482913"
            gives.append(("identifier", prefix[1].casefold() + number))
    if _is_year(number):
        year = ("year", value)
        if cued(_YEAR_BEFORE, text, start):
            return Figure(start, end, "date", (year,), one_of(year))
        gives.append(year)
    return Figure(start, end, kind, tuple(gives), needs, value, "count" if value <= _FEW else "")


def _kind_by_shape(number: str, values: tuple[Decimal, ...]) -> Kind | None:
    """Large numbers are checked wherever they stand."""
    if min(values) < 1000 or _is_year(number) or number.startswith("a "):  # "Thanks a million"
        return None
    if not number.isdigit() or number.endswith("00"):
        return "amount"
    return "identifier" if len(number) >= _SERIAL_DIGITS else None


def _is_year(number: str) -> bool:
    return compiled(r"(?:19|20)\d\d").fullmatch(number) is not None
