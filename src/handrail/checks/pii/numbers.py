"""Numbers that can be verified: cards, IBANs and US social security numbers."""

import re
from functools import cache

from handrail.checks.pii import cues
from handrail.checks.pii.rule import Rule, shortenings, stands_alone

# A tenth of all numbers pass the Luhn test, so the issuer's prefix and the length have to fit as well.
_ISSUED = re.compile(
    r"""4\d{12}(?:\d{3}){0,2}                               # Visa
      | (?:5[1-5]|2[2-7])\d{14}                             # Mastercard, Mir
      | 3[47]\d{13}                                         # American Express
      | 3[0689]\d{12,17}                                    # Diners Club
      | 35\d{14,17} | (?:1800|2131)\d{11}                   # JCB
      | (?:5[06-9]|6\d)\d{10,17} | 0604\d{8,15}             # Maestro, Discover, UnionPay
      | 8[12]\d{14}                                         # RuPay""",
    re.VERBOSE,
)
_SURE_LENGTH = 15
_MARKS = b" .-"
_EXPIRY = re.compile(rb"-[0-9]{2}/[0-9]{2}")


def _card(data: bytes, start: int, end: int) -> int | None:
    from stdnum import luhn

    if _EXPIRY.match(data, end - len("-12")):  # The match has taken the month for a last group.
        end -= len("-12")
    for stop in shortenings(data, start, end):
        digits = data[start:stop].translate(None, _MARKS).decode()
        if _ISSUED.fullmatch(digits) and stands_alone(data, start, stop) and luhn.is_valid(digits):
            return None if len(digits) < _SURE_LENGTH and cues.IDENTIFIER.precedes(data, start) else stop
    return None


def _iban(data: bytes, start: int, end: int) -> int | None:
    from stdnum import iban

    if not (length := _iban_length(data[start : start + 2].decode().upper())):
        return None
    for stop in shortenings(data, start, end):
        if stop - start - data.count(b" ", start, stop) == length:
            return stop if iban.is_valid(data[start:stop].decode(), check_country=False) else None
    return None


@cache
def _iban_length(country: str) -> int:
    """From the registry's layout of the account number, such as `8!n10!n`. 0 for a country that is not in it."""
    from stdnum import numdb

    [(_, entry), *_] = numdb.get("iban").info(country)
    return len("XX00") + sum(map(int, re.findall(r"\d+", entry["bban"]))) if "bban" in entry else 0


def _ssn(data: bytes, start: int, end: int) -> int | None:
    from stdnum.us import ssn

    if not stands_alone(data, start, end):
        return None
    if cues.SSN.precedes(data, start):
        return end
    number = data[start:end].decode()
    return (
        end if number.count("-") == 2 and ssn.is_valid(number) and not cues.IDENTIFIER.precedes(data, start) else None
    )


CARD = Rule("card", r"\b(?:\d{12,19}|\d{4}[ .-]\d{4,6}[ .-]\d{4,5}(?:[ .-]\d{1,4}){0,2})\b", _card, retry=True)
IBAN = Rule(
    "iban",
    r"\b[A-Za-z]{2}\d\d(?:[A-Za-z0-9]{11,30}|(?: [A-Za-z0-9]{4}){2,7}(?: [A-Za-z0-9]{1,4}))\b",
    _iban,
    retry=True,
)
SSN = Rule("ssn", r"\b(?:\d{3}[ .-]\d\d[ .-]\d{4}|\d{9})\b", _ssn)

UNFINISHED = (r"\d ", r"\b[A-Za-z]{2}\d\d (?:[A-Za-z0-9]{4} ){0,7}")
