"""Whether a text states a value as a whole token, and which other values of its kind it has."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property

from handrail.core.prose import ITEM_NUMBER
from handrail.core.text import as_text
from handrail.core.views import View, with_plain_characters

Value = Decimal | str

# Chinese, Japanese and Korean put no space around a name or a number.
_LETTER = r"[^\W\u2e80-\ud7ff]"
_START = rf"(?<!{_LETTER})(?<!{_LETTER}[-.@/+])"
_END = rf"(?![-.@/+]?{_LETTER})"
_AT_START, _AT_END = re.compile(_START), re.compile(_END)
_IN_DENSE_SCRIPT = re.compile("[\u2e80-\ud7ff]")
_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")
_NUMBER = re.compile(
    rf"(?=[-0-9]){_START}(?<![0-9][:,'])(-?)((?>[0-9]{{1,3}}(?:[ '][0-9]{{3}}(?![0-9]))+|[0-9]+)(?>[.,][0-9]+)*+)"
    rf"{_END}(?!:[0-9]|[ ]?(?:[%万萬千百億亿만천억]|(?:thousand|[mb]illion)))"
)
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:([., '])(?:[0-9]{2}\1)*[0-9]{3}(?:\1[0-9]{3})*)")
_ITEM_NUMBER = re.compile(rf"^[ \t]*+{ITEM_NUMBER}(?=[ \t])", re.MULTILINE)
TOKEN = re.compile(rf"{_LETTER}++(?>[-.@/+']{_LETTER}++)*+")
_CODE = re.compile(r"[^\W\d].*[0-9]|[0-9].*[^\W\d]|[0-9][-/][0-9]|.[@_].|\w\.[^\W\d]{2}|^[A-Z]{4,}$")


def read_value(given: object) -> Value:
    """Equal for all the spellings that one token states."""
    text = str(given).strip() if type(given) is int else as_text(given).strip()
    if _DECIMAL.fullmatch(text) or type(given) is float:
        return Decimal(text)
    return _folded(text if text.isascii() else with_plain_characters(View(text)).text)


def _folded(text: str) -> str:
    return " ".join(text.lower().replace("_", " ").split())


def is_code(token: str) -> bool:
    """It looks like an id, an address or a date, and not like a word."""
    return not (token.isalpha() and token[1:].islower()) and _CODE.search(token) is not None


class Tokens:
    """A text, of a language that writes decimals with `point`."""

    def __init__(self, text: str, point: str = ".") -> None:
        self._text, self._point = _ITEM_NUMBER.sub("", text), point

    @cached_property
    def numbers(self) -> set[Value]:
        return {each for sign, digits in _NUMBER.findall(self._text) for each in self._read(sign, digits)}

    @cached_property
    def codes(self) -> set[Value]:
        chunks = (chunk for chunk in self._text.split() if not (chunk.isascii() and chunk.isalpha()) or chunk.isupper())
        return {_folded(token) for token in TOKEN.findall(" ".join(chunks)) if is_code(token)}

    def states(self, value: Value) -> bool:
        if isinstance(value, Decimal):
            return value in self.numbers
        text = " ".join(self._text.lower().split())
        spaced, start = text.replace("_", " "), -1
        while value and (start := spaced.find(value, start + 1)) >= 0:
            starts = _AT_START.match(text, start) or _IN_DENSE_SCRIPT.match(value)
            if starts and (_AT_END.match(text, start + len(value)) or _IN_DENSE_SCRIPT.match(value[-1])):
                return True
        return False

    def _read(self, sign: str, digits: str) -> Iterator[Decimal]:
        whole, fraction = digits, "0"
        if last := re.search(r"([.,])([0-9]+)$", digits):
            # Only the language tells 1.250 from 1,250.
            groups = _GROUPED.fullmatch(digits) and (last[1] != self._point or digits.count(last[1]) > 1)
            if not groups:
                whole, fraction = digits[: last.start()], last[2]
        if (whole.isdigit() and _DECIMAL.fullmatch(whole)) or _GROUPED.fullmatch(whole):
            yield Decimal(f"{sign}{re.sub(r'[^0-9]', '', whole)}.{fraction}")
