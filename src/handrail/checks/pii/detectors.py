"""Finding each kind of personal data.

Addresses have a shape of their own. Cards, IBANs and US social security numbers can be verified. Phone numbers are
known by their country code, their layout, or the words beside them.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from ipaddress import ip_address
from typing import Literal, NamedTuple

from handrail.checks.pii import cues
from handrail.checks.pii.cues import CONTACT, IDENTIFIER, PHONE, PLACE, VERSION, Page, is_amount
from handrail.core.scanner import either

Kind = Literal["email", "phone", "card", "iban", "ssn", "ip"]

_JOINED_BEFORE = re.compile(rb"(?:[0-9][.-]|[0-9a-f]{4}-)\Z")
_JOINED_AFTER = re.compile(rb"(?!-[0-9]{2}/[0-9]{2})[.-][0-9]")  # What follows a card may be its expiry date.


class Detector(NamedTuple):
    kind: Kind
    shape: str
    """For RE2."""
    read: Callable[[Page, int, int], int | None]
    """Given the text and the ends of a match, the end of the finding, which may come sooner. None if there is none."""
    retry: bool = False
    """A finding may start inside a match that was none. Only for short shapes, to keep the time linear."""


def stands_alone(data: bytes, start: int, end: int) -> bool:
    """The number is no part of a decimal, a version or a UUID."""
    return not (_JOINED_BEFORE.search(data, max(0, start - 5), start) or _JOINED_AFTER.match(data, end))


def shortenings(data: bytes, start: int, end: int) -> Iterator[int]:
    """The end, and then the end of each earlier group: what follows a number can look like more of it."""
    while end > start:
        yield end
        end = data.rfind(b" ", start, end)


_LETTER = (
    r"A-Za-z\x{d8}-\x{f6}\x{f8}-\x{52f}"  # Latin, Greek, Cyrillic and accents. Chinese prose may touch an address.
)
_LABEL = rf"[{_LETTER}0-9][{_LETTER}0-9-]*"
# logo@2x.png, and systemd's getty@tty1.service
_FILES = (b".png", b".jpg", b".jpeg", b".gif", b".svg", b".webp", b".service", b".socket", b".timer", b".slice")
_REMOTE_PATH = re.compile(rb":[\w~.-]*/")  # as in git and scp
_HEADING = re.compile(rb"(?!10\.|(\d)(?:\.\1){3})(?:1?\d\.){3}1?\d\.?[*_]* [A-Z][a-z]")

_THOUSANDS = re.compile(rb"[1-9]\d{0,2}(?:\.\d{3})+")
_HEX = "[0-9A-Fa-f]{1,4}"
_V4 = r"[0-9]+(?:\.[0-9]+){3,}"  # All of a longer dotted number is taken, and then refused.
_V6 = rf"[0-9A-Fa-f]{{4}}{either(f'(?::{_HEX}){{7}}', f'(?::{_HEX}){{0,6}}:(?::{_HEX}){{1,6}}')}"


def _email(data: bytes, start: int, end: int) -> int | None:
    is_a_login = data.startswith(b"git@", start) or _REMOTE_PATH.match(data, end)
    return None if is_a_login or data[start:end].lower().endswith(_FILES) else end


def _is_money(data: bytes, start: int, end: int) -> bool:
    return data.endswith((b"$", b"Rp", "€".encode()), 0, start) or is_amount(data, start, end)


def _ip(data: bytes, start: int, end: int) -> int | None:
    try:
        address = ip_address(data[start:end].decode())
    except ValueError:
        return None
    is_nobodys = address.is_loopback or address.is_unspecified or data.startswith(b"255.", start)
    is_nobodys = is_nobodys or data.endswith(b".0.0.0", start, end)
    if _HEADING.match(data, start) or (_THOUSANDS.fullmatch(data, start, end) and _is_money(data, start, end)):
        return None
    is_code = data[start:end].replace(b":", b"").isalpha()  # face::add
    return None if is_nobodys or is_code or VERSION.precedes(data, start) else end


EMAIL = Detector(
    "email", rf"[{_LETTER}0-9][{_LETTER}0-9._%+'-]*(?:@|%40)(?:{_LABEL}\.)+(?:[{_LETTER}]{{2,}}|xn--[a-z0-9]+)", _email
)
IP = Detector("ip", rf"\b(?:{_V4}|{_V6})\b", _ip)


# A tenth of all numbers pass the Luhn test, so the issuer's prefix and the length have to fit as well.
_ISSUED = re.compile(
    r"""4\d{12}(?:\d{3}){0,2}                               # Visa
      | (?:5[1-5]|2[2-7])\d{14}                             # Mastercard, Mir
      | 3[47]\d{13}                                         # American Express
      | 3[0689]\d{12,17}                                    # Diners Club
      | 35\d{14,17} | (?:1800|2131)\d{11}                   # JCB
      | (?:5[06-9]|6\d)\d{10,17} | 0604\d{8,15}             # Maestro, Discover, UnionPay
      | 8[12]\d{14}                                         # RuPay
      | (?:8600|9792|9860|9704|9112|9051)\d{12}             # Uzcard, Troy, Humo, Napas, Belkart, ArCa""",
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
        is_issued = _ISSUED.fullmatch(digits) or (len(digits) >= _SURE_LENGTH and cues.CARD.precedes(data, start))
        if is_issued and data[stop - 1] not in _MARKS and stands_alone(data, start, stop) and luhn.is_valid(digits):
            return None if len(digits) < _SURE_LENGTH and IDENTIFIER.precedes(data, start) else stop
    return None


def _iban(data: bytes, start: int, end: int) -> int | None:
    from stdnum import iban

    if not (length := _iban_length(data[start : start + 2].decode().upper())):
        return None
    for group in re.finditer(rb"[A-Za-z0-9]+", data[start:end]):
        if len(number := data[start : start + group.end()].translate(None, _MARKS)) == length:
            return start + group.end() if iban.is_valid(number.decode(), check_country=False) else None
    return None


@cache
def _iban_length(country: str) -> int:
    """From the registry's layout of the account number, such as `8!n10!n`. 0 for a country that is not in it."""
    from stdnum import numdb

    [(_, entry), *_] = numdb.get("iban").info(country)
    return len("XX00") + sum(map(int, re.findall(r"\d+", entry["bban"]))) if "bban" in entry else 0


def _ssn(data: Page, start: int, end: int) -> int | None:
    from stdnum.us import ssn

    if not stands_alone(data, start, end):
        return None
    if cues.SSN.names(data, start):
        return end
    number = data[start:end].decode()
    return end if number.count("-") == 2 and ssn.is_valid(number) and not IDENTIFIER.precedes(data, start) else None


_GAP = "(?:[ .-]| -? )"
CARD = Detector(
    "card", rf"\b(?:\d{{12,19}}|\d{{4}}{_GAP}\d{{4,6}}{_GAP}\d{{4,5}}(?:{_GAP}\d{{1,4}}){{0,2}})\b", _card, retry=True
)
IBAN = Detector(
    "iban",
    r"\b[A-Za-z]{2}\d\d(?:[A-Za-z0-9]{11,30}|(?: [A-Za-z0-9]{4}){2,7}(?: [A-Za-z0-9]{1,4})"
    r"|(?:[ .-]?[A-Z0-9]){11,30})\b",
    _iban,
    retry=True,
)
SSN = Detector("ssn", r"\b(?:\d{3}[ .-]\d\d[ .-]\d{4}|\d{9})\b", _ssn)


_EXTENSION = r"(?: ?(?:x|ext\.? ?)\d{1,6})?"
_FEWEST_DIGITS, _MOST_DIGITS = 7, 15
_LONGEST = 64

_NUMBER = re.compile(rb"[^xe]*[0-9)]")
_SOMETHING_ELSE = re.compile(
    rb"""(?:19|20)\d\d([./-])[01]?\d\1[0-3]?\d(?:[ ].*)?              # a date, perhaps with its hour
       | [0-3]?\d([./-])[0-3]?\d\2(?:19|20)\d\d(?:[ ].*)?
       | (?:[ (/-]*(?:1\d|20)\d\d\)?){2,}                             # years
       | [1-9]\d{0,2}(?:[ .]\d{3})*[ .]000 | \d+00-\d+00              # a round amount or range
       | \d+\.\d+ | \d{1,3}(?:\.\d{1,3}){3}                           # a decimal, a version
       | \d(?:[ ./-]\d)+ | [1-9]\d*[ ]?/[ ]?\d+                       # a count, a fraction""",
    re.VERBOSE,
)
_LAYOUT = re.compile(
    rb"""\(\d{2,5}\)[ .-]?\d{2,5}(?:[ .-]?\d{2,4}){1,3}               # an area code in brackets
       | (?=(?:\D?\d){9})00?[1-9]\d{0,3}(?:(?:[ .-]\d{2,4}){2,4}|[ -]\d{6,8})  # a trunk or exit code
       | (?=(?:\D*\d){9})0[1-9]\d{1,3}[ ]?/[ ]?\d[\d -]+              # a trunk code before a slash
       | \d\d([.-])\d\d(?:\1\d\d){2,3}                                # pairs
       | \d{2,3}[ ]\d{3}[ ]\d{3}[ ]\d{4}                              # a country code without its plus""",
    re.VERBOSE,
)
_COUNTRY_CODE = re.compile(rb"\+\d{1,3}\)? \Z")
_LABEL_AFTER = re.compile(rb"(?i)(?:[ ]?[(-]|[ ])(?:phone|tel|mobile|cell|fax|office|home|work)\b")
_UNIT_AFTER = re.compile(rb"%|,\d{3}|[.:]\d")


def _american(data: bytes, start: int, end: int) -> int | None:
    if _COUNTRY_CODE.search(data, max(0, start - 6), start):
        return None  # It is the tail of a longer number, which the other rule reads.
    return end if stands_alone(data, start, end) and not IDENTIFIER.precedes(data, start) else None


def _any(data: Page, start: int, end: int) -> int | None:
    if b"+" in data[start : start + 2]:
        return _international(data, start, min(end, start + _LONGEST))
    if (slash := data.find(b"/", start, min(end, start + _LONGEST))) > 0:
        if data.endswith(b"/", 0, start):
            return None  # It is part of a path.
        if _digits(data[start:slash]) >= _FEWEST_DIGITS:  # Another number follows.
            end = start + len(data[start:slash].rstrip())
    if end - start > _LONGEST or not (match := _NUMBER.match(data, start, end)):
        return None
    number = match[0]
    if not _FEWEST_DIGITS <= _digits(number) <= _MOST_DIGITS or _SOMETHING_ELSE.fullmatch(number):
        return None
    if data.endswith(b"$", 0, start) or _UNIT_AFTER.match(data, end) or not stands_alone(data, start, end):
        return None
    if not _is_phone(data, start, end, number) or IDENTIFIER.precedes(data, start):
        return None
    return None if number[0] not in b"0(" and is_amount(data, start, end) else end


def _is_phone(data: Page, start: int, end: int, number: bytes) -> bool:
    if _LAYOUT.fullmatch(number) or PHONE.names(data, start) or PLACE.precedes(data, start):
        return True
    if number.isdigit() and not 10 <= len(number) <= 11:
        return False  # The weaker cues stand before many numbers that are not phones.
    return bool(_LABEL_AFTER.match(data, end)) or CONTACT.precedes(data, start)


def _international(data: bytes, start: int, end: int) -> int | None:
    """The longest reading that is in its country's numbering plan, or else the longest of a possible length."""
    import phonenumbers

    possible = None
    for stop in shortenings(data, start, end):
        written = data[start:stop]
        if _digits(written) <= _FEWEST_DIGITS or written.endswith(b"/") or _SOMETHING_ELSE.fullmatch(written, 1):
            continue
        try:
            number = phonenumbers.parse(written.decode().replace("/", " "))
        except phonenumbers.NumberParseException:
            continue
        if phonenumbers.is_valid_number(number):
            return stop
        if phonenumbers.is_possible_number(number):
            possible = possible or stop
    return possible


def _digits(number: bytes) -> int:
    return len(number) - len(number.translate(None, b"0123456789"))


def same_phone(one: str, other: str) -> bool:
    """They are one number, though one may leave out the country code."""
    import phonenumbers

    return phonenumbers.is_number_match(one, other) >= phonenumbers.MatchType.NSN_MATCH


_AREA_CODE = either(r"\b\d{3}[ .-]", r"(?:\+|\b(?:00)?)1[ .-]?\d{3}[ .-]", r"(?:(?:\+|\b)1[ .-]?)?\(\d{3}\)[ .-]?")
_FIRST = either(r"\+\d", r"\b\d", r"\(\+?\d{1,5}\)", r"\b0[1-9]\d{0,3} [-–] ?\d")
_NEXT = r"(?:(?:[ .-]| ?/ ?)?(?:\d|\(\d{1,5}\)))"

AMERICAN = Detector("phone", rf"{_AREA_CODE}\d{{3}}[ .-]\d{{4}}{_EXTENSION}\b", _american)
"""Its layout is so distinct that it can be picked out of a longer run of numbers."""
ANY = Detector("phone", rf"{_FIRST}{_NEXT}{{4,}}[ .-]?\d{_EXTENSION}\b", _any)


# The surest first: the digits of an IBAN are not also a card, nor those of a card a phone number.
RULES = (EMAIL, IBAN, CARD, IP, SSN, AMERICAN, ANY)


def unfinished() -> Iterator[str]:
    yield from cues.unfinished()
    yield from (r"\d[.*_]* ", r"\b[A-Za-z]{2}\d\d(?: (?:[A-Za-z0-9]{4} ){0,7}|(?:[ .-]?[A-Z0-9]){0,30} )")  # in groups
    yield from (r"\d\)? ?[/–-]? ", r"\d ?ext\.? ")  # phone numbers
