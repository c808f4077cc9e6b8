"""Numbers, in digits or in English words."""

from decimal import Decimal

from handrail.checks.grounding.figure import EDGE_AFTER
from handrail.checks.verbose import compiled

_UNITS = "zero one two three four five six seven eight nine"
_TEENS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = {word: value for value, word in enumerate(f"{_UNITS} {_TEENS}".split())} | {
    word: 10 * value for value, word in enumerate(_TENS.split(), start=2)
}
_SCALES = {
    "hundred": 100,
    **dict.fromkeys(["thousand", "grand", "k"], 10**3),
    "lakh": 10**5,
    **dict.fromkeys(["million", "mil", "mio", "mm", "mn", "m"], 10**6),
    "crore": 10**7,
    **dict.fromkeys(["billion", "bn", "b"], 10**9),
    "trillion": 10**12,
}

DIGITS = r"""(?:
    \d{1,3} (?: ,\d{2} ){0,3} (?: ,\d{3} ){1,5} (?: \.\d{1,9} )?        # 1,234.50 and India's 1,00,000
  | [1-9]\d{0,2} (?: \.\d{3} ){1,5} (?: ,\d{1,2} )?                     # 1.234,50
  | \d{1,3} (?: ['’\u00a0\u202f\u2009]\d{3} ){1,5} (?: [.,]\d{1,2} )?   # 1'234.50
  | \d{1,3} (?: [ ]\d{3} ){1,5} (?: [.,]\d{1,2} )? (?: (?<=000) | (?<=,\d\d) | (?=[ ]?(?:€|eur|kr|zł)) )
  | \d{1,18} (?: \.\d{1,18} | ,\d{1,2}(?!,\d) )?
  | \.\d{1,9}
)(?!\d)"""
_UNIT = f"(?:{_UNITS.replace(' ', '|')})"
_BELOW_100 = rf"(?: (?:{_TENS.replace(' ', '|')}) (?:[ -]{_UNIT}\b)? | {_TEENS.replace(' ', '|')} | {_UNIT} )\b"
_BIG = r"(?:hundred|thousand|grand|lakh|million|crore|billion|trillion)\b"
_SPELLED = rf"""
    (?: {_BELOW_100} (?: [ ]point (?:[ ]{_UNIT}\b){{1,3}} | [ ]and[ ]a[ ]half )?
      | (?: half(?:[ ]a)? | (?:a[ ])?quarter(?:[ ]of[ ]a)? | a ) (?=[ -]{_BIG}) )
    (?: [ -]{_BIG} (?: (?: [ ]and | ,(?=[ ]{_UNIT}[ ]hundred) )? [ -]{_BELOW_100} )? ){{0,8}}
"""
SCALE = rf"(?: (?:[ -]{_BIG}){{1,2}} | [ ]?(?:k|bn|mn|mil|mio){EDGE_AFTER} | (?-i:MM|M|B){EDGE_AFTER} )"
NUMBER = rf"(?: {DIGITS} {SCALE}? | {_SPELLED} )"


def values_of(number: str) -> tuple[Decimal, ...]:
    """What a `NUMBER` can mean, likeliest first: "1.500" is 1500 in Berlin and 1.5 in Boston."""
    digits = compiled(DIGITS).match(number)
    if not digits:
        return (_spelled(_words(number)),)
    scale = scale_of(number)
    readings = _written(digits[0])
    return (readings[-1] * scale,) if scale > 1 else readings


def scale_of(number: str) -> int:
    """What the words at the end multiply by: 1000 for "25k"."""
    scale = 1
    for word in reversed(_words(number)):
        if word not in _SCALES:
            break
        scale *= _SCALES[word]
    return scale


def _words(number: str) -> list[str]:
    return compiled("[a-z]+").findall(number.casefold())


def _written(digits: str) -> tuple[Decimal, ...]:
    *groups, last = compiled(r"\D").split(digits)
    if not groups:
        return (Decimal(last),)
    whole, fraction = Decimal("".join(groups) + last), Decimal(f"{''.join(groups)}.{last}")
    marks = compiled(r"\D").findall(digits)
    # The last mark groups thousands only if three digits follow and all the marks are alike.
    if len(last) != 3 or len(set(marks)) > 1 or not groups[0].strip("0") or len(groups[0]) > 3:
        return (fraction,)
    return (whole, fraction) if marks == ["."] else (whole,)


def _spelled(words: list[str]) -> Decimal:
    total = group = Decimal(0)
    decimals = None
    for word in words:
        if word == "point":
            decimals = 0
        elif word in _SCALES:
            group, decimals = (group or 1) * Decimal(_SCALES[word]), None
            if word != "hundred":
                total, group = total + group, Decimal(0)
        elif word in ("half", "quarter"):
            group += Decimal("0.5" if word == "half" else "0.25")
        elif decimals is not None:
            decimals += 1
            group += Decimal(_VALUES.get(word, 0)).scaleb(-decimals)
        else:
            group += _VALUES.get(word, 0)
    return total + group
