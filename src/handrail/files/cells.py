"""A spreadsheet's values as the text that its cells show."""

import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal

GENERAL = "General"
_DIGITS_KEPT = 15
_RETYPE = "Format the cell as text, and type it again"

_LITERAL = r"""(?: "[^"]*" | \\. | \[[^]]*] | [_*]. | [$€£¥%+()\ -] )*"""
_NUMBER_FORMAT = re.compile(
    rf"""
    (?P<before> {_LITERAL} )
    (?P<whole> [#0,]* [#0] )  (?: \. (?P<decimals> 0* ) (?P<optional> \#* ) )?
    (?P<after> {_LITERAL} )
    """,
    re.VERBOSE,
)
_LITERAL_PIECE = re.compile(
    r"""
      "(?P<quoted> [^"]* )"  |  \\ (?P<escaped> . )  |  \[\$ (?P<currency> [^]-]* ) [^]]* ]
    | \[ [^]]* ]  |  [_*].  # Colours and padding show no text.
    """,
    re.VERBOSE,
)


class Formatted(str):
    """A number as its cell shows it, such as `1,200`."""

    plain: str
    """The number alone, such as `1200`."""


class Unclear(str):
    """A cell that does not hold what was typed, or holds no value. It reads as the nearest text there is."""

    cause: str
    """Completes a sentence about the cell."""


def unclear(text: str, cause: str) -> Unclear:
    cell = Unclear(text)
    cell.cause = cause
    return cell


def shown(value: str | float | date | time | timedelta, number_format: str) -> str:
    if isinstance(value, str):
        return value.replace("\r\n", "\n").replace("\r", "\n").strip()
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(Decimal(f"{value:.{_DIGITS_KEPT}g}"), number_format)
    is_a_day = isinstance(value, date) and not isinstance(value, datetime)
    if is_a_day and number_format.lower().replace("\\", "").removesuffix(";@") == "yyyy-mm-dd":
        return str(value)
    return unclear(str(value), f"was stored as the date or time {value}, and how it was typed is lost. {_RETYPE}")


def _number(value: Decimal, number_format: str) -> str:
    plain = f"{value:f}"
    if value.adjusted() >= _DIGITS_KEPT:
        return unclear(plain, f"was stored as a number, which keeps only {_DIGITS_KEPT} of its digits. {_RETYPE}")
    if number_format.lower() in (GENERAL.lower(), "@"):
        return plain
    if text := _formatted(value, number_format):
        cell = Formatted(text)
        cell.plain = plain
        return cell
    cause = f"holds the number {plain} but shows it another way, so it is unclear which is meant. {_RETYPE}"
    return unclear(plain, cause)


def _formatted(value: Decimal, number_format: str) -> str | None:
    """The number under a format such as `000`, `0.00`, `0%` or `$#,##0`, unless that would hide some of it."""
    positive, *other_signs = number_format.split(";")
    if not (parts := _NUMBER_FORMAT.fullmatch(positive)) or (other_signs and value < 0):
        return None
    if "%" in _LITERAL_PIECE.sub("", positive):
        value *= 100
    whole, _, fraction = f"{abs(value).normalize():f}".partition(".")
    decimals, optional = len(parts["decimals"] or ""), len(parts["optional"] or "")
    if len(fraction) > decimals + optional:
        return None
    whole = (f"{int(whole):,}" if "," in parts["whole"] else whole).zfill(parts["whole"].count("0"))
    digits = f"{whole}.{fraction.ljust(decimals, '0')}".removesuffix(".")
    before, after = (_LITERAL_PIECE.sub(r"\g<quoted>\g<escaped>\g<currency>", parts[at]) for at in ("before", "after"))
    return f"{'-' if value < 0 else ''}{before}{digits}{after}".strip()
