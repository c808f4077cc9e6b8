"""Finding credentials in text.

Each rule has a cue, which RE2 looks for, and a reader, which looks at the original text from there. A rule that reads
across white space says so in `unfinished`; `handrail.core.scanner` explains why.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from handrail.core import named_secrets
from handrail.core.key_formats import FORMATS, MARKED
from handrail.core.named_secrets import is_placeholder, is_random
from handrail.core.scanner import STOPS, Sieve, either, is_break, literal, to_bytes, to_text
from handrail.core.verdict import Span, outermost

MASK = "[REDACTED]"

# These parts are read by both RE2 and `re`.
_KEY_HEADER = "-----BEGIN [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?-----"
_KEY_BODY = "(?:-{0,4}[^`-])"
_DATABASE_CLIENT = "(?:mysql|mariadb)"
_USER_OPTION = "(?:-u|--user)"

_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"  # In JSON text a line break ends in a letter.
_WORDS = r"(?:[a-z]{1,15}\d?|[A-Z]{1,15}\d?|\d{1,4})(?:[_./-]+(?:[a-z]{1,15}\d?|[A-Z]{1,15}\d?|\d{1,4}))+[_-]*"
_TECHNICAL = r"(?i)(?:sha|aes|rsa|base|u?int|float|utf|ed|hs|rs|es|secp|ipv|oauth)\d+(?![a-z0-9])|[a-z]+\d\d?\Z"

_regex = cache(re.compile)  # Compiled on first use, and quicker to look up than in the cache of `re`.


def _always(match: re.Match[str]) -> bool:
    return True


def _is_issued(match: re.Match[str]) -> bool:
    """Tells a key from `xoxb-your-bot-token`, and from a row of x."""
    body = match["secret"]
    return not _regex(_WORDS).fullmatch(body[:256]) and "xxxxxxxx" not in body.lower()


def _has_a_random_part(match: re.Match[str]) -> bool:
    """Tells `key_a81f3c` from `key_name`."""
    body = match["body"]
    if body.startswith(("ssh-", "ecdsa-")):  # OpenSSH's names for the types of security keys.
        return False
    if match["secret"].startswith("sk-") and (len(body) >= 20 or _regex(r"[0-9]{3}").search(body)):
        return "xxxxxxxx" not in body.lower() and not _regex(r"(?i)[a-z]{1,15}(?:[_-]+[a-z]{1,15})+").fullmatch(body)
    for part in body.replace("_", "-").split("-"):
        digits = sum(map(str.isdigit, part))
        if is_random(part) or (len(part) >= 5 and digits >= 2 and not _regex(_TECHNICAL).match(part)):
            return True
    return False


def _is_given(match: re.Match[str]) -> bool:
    return not is_placeholder(match["secret"])


def _is_no_word(match: re.Match[str]) -> bool:
    secret = match["secret"]
    return bool(_regex(r"[0-9]|[a-z][A-Z]|\w[+=_]+\w").search(secret)) and not is_placeholder(secret)


class _Rule(NamedTuple):
    kind: str
    cue: str
    """For RE2. It has a bounded length, and begins where `form` does."""
    form: str
    """For `re`, with a group named `secret`."""
    is_secret: Callable[[re.Match[str]], bool] = _always
    lead: int = 0
    """How far before the cue the form may begin instead."""


_PREFIXES = {rest: either(*prefixes.values()) for rest, prefixes in FORMATS.items()}
_RULES = (
    _Rule(
        "private_key",
        _KEY_HEADER,
        rf"(?P<secret>{_KEY_HEADER}(?>{_KEY_BODY})*+(?:-----END [A-Z0-9 ]{{0,48}}-----)?)",
    ),
    _Rule(
        "api_key",
        either(*_PREFIXES.values()) + r"[\w+/.-]{10}",
        rf"(?a){_START}(?P<secret>{either(*(start + rest for rest, start in _PREFIXES.items()))})",
        _is_issued,
    ),
    _Rule(
        "api_key",
        either(*(mark for _, mark, _ in MARKED.values())),
        rf"(?a){_START}(?P<secret>{either(*map(''.join, MARKED.values()))})",
        _is_issued,
        lead=32,
    ),
    _Rule(
        "api_key",
        r"(?:sk-|key[_-]|token[_-])[\w-]{5}",
        rf"(?a){_START}(?P<secret>(?:sk-|key[_-]|token[_-])(?P<body>[\w-]{{5,}}))",
        _has_a_random_part,
    ),
    _Rule("jwt", r"eyJ[\w-]{5}", rf"(?a){_START}(?<![_-])(?P<secret>eyJ[\w-]{{5,}}+\.[\w-]*+(?:\.[\w-]*+){{1,3}})"),
    _Rule(
        "url_password",
        r"://[^\s/:]{0,64}:",
        rf"""://[^\s{STOPS}/:?#"]*+:(?P<secret>(?![0-9]+[?#])[^\s{STOPS}/"]+)@""",
        _is_given,
    ),
    _Rule(
        "url_password",
        rf"""{_USER_OPTION} ["']?[A-Za-z]""",
        rf"""(?<![^\s{STOPS}]){_USER_OPTION} ["']?[A-Za-z][\w.@-]{{0,64}}+:(?!//)(?P<secret>[^\s{STOPS}"'`]{{6,}}+)""",
        _is_no_word,
    ),
    _Rule(
        "url_password",
        rf"{_DATABASE_CLIENT}[a-z]{{0,8}} -",
        rf"""{_DATABASE_CLIENT}[a-z]{{0,8}}(?: -[^\s{STOPS}]++(?: (?!-)[^\s{STOPS}]++)?){{0,8}}?"""
        rf""" -p["']?(?P<secret>[^\s{STOPS}"'`]{{4,}}+)""",
        _is_given,
    ),
    _Rule("api_key", "[?&](?:key|sig)=", r"(?a)[?&](?:key|sig)=(?P<secret>[\w%+/=-]{16,})", _is_no_word),
    _Rule("bearer_token", r"(?i:bearer) [\w-]", r"(?ai)bearer (?P<secret>[\w.~+/-]{7,}[\w~+/=-]=*)", _is_no_word),
)

_SHORTEST = len("pwd=x")
_LONGEST_CUE = 96
_LONGEST_READ_TWICE = 1000


def cues(values: Iterable[str] = ()) -> list[str]:
    """The rules' cues, and after them those of the labels and the values."""
    return [*(rule.cue for rule in _RULES), *named_secrets.cues(), *map(literal, values)]


@cache
def _sieve() -> Sieve:
    return Sieve(cues())


def find_secrets(text: str, values: Iterable[str] = ()) -> list[Span]:
    """Every credential in the text, and every occurrence of the `values`, in order. Spans may overlap."""
    spans: list[Span] = []
    for value in values:
        if value in text:
            spans += _occurrences(text, value)
    if len(text) >= _SHORTEST:
        data = to_bytes(text)
        for index, cue in _sieve().sift(data):
            spans += _read(_RULES[index], cue, text) if index < len(_RULES) else _read_labels(cue, text, data)
    return outermost(spans) if len(spans) > 1 else spans


def might_hold_secret(text: str, values: Iterable[str] = ()) -> bool:
    """False only if `find_secrets` would find nothing in the text, nor in any part of it."""
    return any(value in text for value in values) or bool(_sieve().found_in(to_bytes(text)))


def _read(rule: _Rule, cue: re.Pattern[bytes], text: str) -> Iterator[Span]:
    form, position = _regex(rule.form), 0
    shadow = text.encode("ascii", "replace")  # A byte for each character, so positions carry over.
    while hit := cue.search(shadow, position):
        position = hit.start() + 1
        starts = range(max(0, hit.start() - rule.lead), position)
        if match := next(filter(None, (form.match(text, start) for start in starts)), None):
            if rule.is_secret(match):
                yield Span(*match.span("secret"), rule.kind)
            position = max(position, match.end() - _LONGEST_CUE)


def _read_labels(cue: re.Pattern[bytes], text: str, data: bytes) -> Iterator[Span]:
    reader = named_secrets.Reader(text)
    position = byte = character = 0
    while hit := cue.search(data, position):
        character += len(to_text(data[byte : hit.start()]))
        byte = hit.start()
        locations, end = reader.at(character)
        yield from (Span(*location, "credential") for location in locations)
        # One value can hold the next label, as in "Secret: password = x". Only of a very long one is most passed over.
        step = end - character - _LONGEST_CUE if end - character > _LONGEST_READ_TWICE else 1
        position = byte + len(to_bytes(text[character : character + step]))


def _occurrences(text: str, value: str) -> Iterator[Span]:
    """Masks are passed over, or a value such as "RED" could never be redacted."""
    if not value.strip():
        return
    offset = 0
    for piece in text.split(MASK):
        start = piece.find(value)
        while start >= 0:
            yield Span(offset + start, offset + start + len(value), "named_value")
            start = piece.find(value, start + len(value))
        offset += len(piece) + len(MASK)


def unfinished(values: Iterable[str]) -> Iterator[str]:
    """RE2 patterns for the endings of a text that more text could make into a finding, or into a longer one."""
    yield from named_secrets.unfinished()
    yield rf"(?i:bearer) |{_USER_OPTION} "
    yield rf"{_DATABASE_CLIENT}[a-z]*(?: -\S+(?: \S+)?)* "
    yield rf"-----BEGIN [A-Z0-9 ]{{0,40}}|{_KEY_HEADER}{_KEY_BODY}*(?:-----END [A-Z0-9 ]{{0,48}})?"
    for value in values:
        yield from (literal(value[: at + 1]) for at, character in enumerate(value) if is_break(character))
