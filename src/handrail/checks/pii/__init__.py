"""Personal data in a reply.

Each rule has a shape, which RE2 finds in the folded text, and a reader, which says how much of it is real. A rule that
reads across white space says so in `unfinished`; `handrail.core.scanner` explains why.
"""

import re
from collections.abc import Iterator
from functools import cache
from re import Pattern
from typing import Annotated, get_args

from pydantic import AfterValidator

from handrail.checks.pii.cues import Page
from handrail.checks.pii.detectors import RULES, Detector, Kind, same_phone, unfinished
from handrail.checks.secrets import absence
from handrail.core.check import check
from handrail.core.errors import Problem
from handrail.core.normalization import Folded
from handrail.core.reply import Reply
from handrail.core.scanner import Cutter, Sieve, to_text
from handrail.core.settings import Many, Text
from handrail.core.verdict import Verdict

_SIEVE = Sieve([rule.shape for rule in RULES])
_CLEAN = Verdict.of(True, "no personal data")
_KINDS = get_args(Kind)
_SERVICE_CONTACT = re.compile(
    rb"""(?: support | customer[._-]?(?:services?|care|support) | no-?reply ) (?:@|%40)
       | (?:\+?1[ .-]?)? \(? 8(?:00|33|44|55|66|77|88) \)? [ .-]? \d{3} [ .-] \d{4} \Z""",
    re.VERBOSE | re.IGNORECASE,
)
_SHORTEST = len("a@b.cc")

_Finding = tuple[int, int, Kind]


def _find(data: bytes) -> list[_Finding]:
    """The findings of every kind, in order. Each rule sees only what the surer ones have left."""
    findings: list[_Finding] = []
    present = _SIEVE.sift(data)
    page = Page(data if present else b"")
    for index, shape in present:
        gaps = zip(
            [0, *(end for _, end, _ in findings)], [*(start for start, _, _ in findings), len(data)], strict=True
        )
        findings += [found for gap in gaps for found in _read(RULES[index], shape, page, *gap)]
        findings.sort()
    return findings


def _read(rule: Detector, shape: Pattern[bytes], data: Page, position: int, limit: int) -> Iterator[_Finding]:
    while limit - position >= _SHORTEST and (match := shape.search(data, position, limit)):
        start, end = match.span()
        if real_end := rule.read(data, start, end):
            yield start, real_end, rule.kind
        position = real_end or (start + 1 if rule.retry else end)


def _plain(value: str) -> str:
    """A value without its case and the marks that only lay it out."""
    value = to_text(Folded(value).data).lower().replace("%40", "@")
    return value if "@" in value else "".join(filter(str.isalnum, value))


def _allowed_entry(entry: str) -> str:
    if not _plain(entry):
        raise Problem("should be an address, a number or @domain")
    return entry.strip().removeprefix("*")


def _is_allowed(value: str, kind: Kind, entry: str) -> bool:
    if kind == "ip":
        return value.lower() == entry.lower()
    if kind == "email" and entry.startswith("@"):
        return _plain(value).endswith(_plain(entry))
    return _plain(value) == _plain(entry) or (kind == "phone" and same_phone(value, entry))


@cache
def _cutter() -> Cutter:
    return Cutter(unfinished())


def _settled(text: str, **parameters: object) -> int:
    folded = Folded(text)
    return folded.length(_cutter().in_bytes(folded.data))


@check(private=True, settled=_settled, cues=lambda **_: [rule.shape for rule in RULES])
def no_pii(
    reply: Reply,
    kinds: Many[Kind] = _KINDS,
    allow: Many[Annotated[Text, AfterValidator(_allowed_entry)]] = (),
    service_contacts: bool = False,
) -> Verdict:
    """The text holds no email address, phone number, card number, IBAN, US social security number or IP address.

    `kinds` chooses among `email`, `phone`, `card`, `iban`, `ssn` and `ip`. `allow` lists values that may appear, such
    as your support line, in any layout; `@shop.test` allows a whole mail domain. Cards and IBANs must pass their
    checksums. A number that is not laid out like a phone number needs a label in one of the ten languages, such as
    "call", before it or above it in a table. Names, street addresses and encoded values are not found, but for an
    address with `%40`. Nor, unless `service_contacts` is true, is what belongs to no person: mailboxes such as support@
    and noreply@, and North American toll-free numbers. The reason never quotes what was found.
    """
    folded = Folded(reply.text)
    if not (findings := _find(folded.data)):
        return _CLEAN
    spans = [
        folded.span(start, end, kind)
        for start, end, kind in findings
        if kind in kinds
        and not any(_is_allowed(to_text(folded.data[start:end]), kind, entry) for entry in allow)
        and (service_contacts or not _SERVICE_CONTACT.match(folded.data[start:end]))
    ]
    return absence(spans, _CLEAN)
