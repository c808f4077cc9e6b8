"""Finding credentials in text.

Each rule has a cue, which RE2 looks for, and a reader, which looks at the original text from there. A rule that reads
across white space says so in `unfinished`; `handrail.core.scanning` explains why.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from handrail.core.scanning import STOPS, Sieve, either, is_break, literal
from handrail.core.verdict import Span

MASK = "[REDACTED]"

# These parts are read by both RE2 and `re`.
_GAP = r"[ \t]{0,32}"
_QUALIFIER = "(?:api|access|account|secret|private|signing|encryption|master|auth|app|client|license|subscription)"
_PASSWORD = "pass(?:word|wd|phrase|code)|pwd|_pass"
_NAME = rf"{_PASSWORD}|secret|token|credentials?|authorization|{_QUALIFIER}[_. -]?key"
_NAME_END = r"""(?:\\{0,3}["'`]\]?|\*\*)?"""
_SIGN = r"(?::=|=>|=|:(?:\*\*)?|[ ]is:?[ ])"
_SCHEME = "(?:bearer|basic|token|digest|apikey|negotiate)"
_KEY_HEADER = "-----BEGIN [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?-----"
_KEY_BODY = "(?:-{0,4}[^`-])"

_PROVIDERS = (  # the beginning of each format, and the rest
    ("(?:AKIA|ASIA|ABIA|ACCA)", "[A-Z0-9]{16,}"),  # AWS
    ("(?:AIza|GOCSPX-|ya29[.])", r"[\w-]{24,}"),  # Google
    ("(?:gh[pousr]_|github_pat_)", r"\w{20,}"),  # GitHub
    ("gl(?:pat|ptt|rt|dt)-", r"[\w-]{20,}(?:\.[\w-]+)*"),  # GitLab
    ("(?:xox[abeprs]|xapp)-", r"[\w-]{10,}"),  # Slack
    ("hooks[.]slack[.]com/services/", r"[\w/]{24,}"),
    ("(?:[sr]k_(?:live|test)|whsec)_", r"\w{10,}"),  # Stripe
    ("SG[.]", r"[\w-]{16,64}\.[\w-]{16,}"),  # SendGrid
    ("SK", r"[0-9a-f]{32,}"),  # Twilio
    ("(?:npm|hf|gsk|r8|shp(?:at|ca|pa|ss)|do[opr]_v1|lin_api)_", "[A-Za-z0-9]{30,}"),
    ("(?:xai|pplx)-", "[A-Za-z0-9]{30,}"),
    ("(?:pypi-AgE|dckr_pat_|hvs[.]|sq0(?:atp|csp)-|AGE-SECRET-KEY-)", r"[\w-]{22,}"),
)

_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"  # In JSON text a line break ends in a letter.
_UNBROKEN = rf"""[^\s{STOPS}"`]"""

_ASSIGNMENT = rf"""(?ix)
    (?P<name>(?a:{_NAME})) {_NAME_END} (?P<sign>{_GAP} (?a:{_SIGN}) {_GAP})
    (?P<quote>\\{{0,3}}(?P<mark>["'`]))?
    (?P<secret>
        (?P<scheme>(?a:{_SCHEME})[ ]{{1,8}})?
        (?P<value>(?(quote)
            (?![\s),;]) (?: (?!(?P=quote)|(?P=mark)) (?:\\.|.) )++  # to its quote, or else the end of the line
          | (?![=>]) (?: (?![&;,]\w{{1,32}}=|\\[nr"]) {_UNBROKEN} )++   # to a break, or the next field
        ))
    )"""

_NO_VALUE = r"""(?ix)
      \[.*\] | \{.*\} | <.*> | \$\{.*\} | \$\(.*\) | (?-i:\$[A-Z_]+) | %\w+% | %s  # masks and templates
    | [*x.•…_-]+ | your[_ -][\w -]* | true | false | null | none | nil | undefined"""
_CODE = r"""(?x)
      [\[{<(] | \$[{(] | [A-Za-z_][A-Za-z_.]*[(\[][A-Za-z_.,=]*(?:[)\]]\B|'|$)  # a structure, a call or an index
    | (?:self|this|os|process|config|settings|env|args|request|req)\. | https?://"""
_NO_WORD = r"[0-9]|[a-z][A-Z]|\w[!@#$%^&*+=_]+\w"
_TECHNICAL = r"(?i)\d+-[a-z-]+$|(?:sha|aes|rsa|base|u?int|float|utf|ed|hs|rs|es|secp|ipv|oauth)-?\d+(?![a-z0-9])"
_DESCRIPTIONS = frozenset({"str", "string", "text", "required", "optional", "hidden", "invalid", "missing", "yes"})

_regex = cache(re.compile)  # Compiled on first use, and quicker to look up than in the cache of `re`.

_Place = tuple[int, int] | None


def _whole(match: re.Match[str]) -> _Place:
    return match.span("secret")


def _if_random(match: re.Match[str]) -> _Place:
    """Tells `key_a81f3c` from `key_name`."""
    body = match["body"]
    if match["secret"].startswith("sk-") and (len(body) >= 20 or _regex(r"[0-9]{3}").search(body)):
        return _whole(match)
    for part in body.replace("_", "-").split("-"):
        digits = sum(map(str.isdigit, part))
        if len(part) >= 16 or (len(part) >= 5 and digits >= 2 and not _regex(_TECHNICAL).match(part)):
            return _whole(match)
    return None


def _if_given(match: re.Match[str]) -> _Place:
    return None if _regex(_NO_VALUE).fullmatch(match["secret"]) else _whole(match)


def _if_no_word(match: re.Match[str]) -> _Place:
    return _if_given(match) if _is_no_word(match["secret"]) else None


def _is_no_word(value: str) -> bool:
    return len(value) >= 4 and bool(_regex(_NO_WORD).search(value)) and not _regex(_TECHNICAL).match(value)


def _assigned(match: re.Match[str]) -> _Place:
    """The value after a name such as `password`, unless it is a placeholder, code or the rest of a sentence."""
    quoted = bool(match["quote"])
    value = match["value"] if quoted else match["value"].rstrip(".,;:)}'\\")
    if not value or _regex(_NO_VALUE).fullmatch(value) or (not quoted and _regex(_CODE).match(value)):
        return None
    if _is_no_word(value) or _reads_as_setting(match, value):
        return match.start("secret"), match.start("value") + len(value)
    return None


def _reads_as_setting(match: re.Match[str], value: str) -> bool:
    """Whether even a plain word in this place is a credential."""
    name, sign = match["name"].lower(), match["sign"]
    is_password = bool(_regex(_PASSWORD).fullmatch(name))
    if "is" in sign.lower():
        return is_password and bool(match["quote"])
    if match["quote"] or sign == "=" or (match["scheme"] or "").lower().startswith("bearer"):
        return True
    end = match.start("value") + len(value)
    ends_line = match.string[end : end + 1] in ("", "\n", "\r")
    is_identifier = "_" in name or "-" in name or match.string[match.start() - 1 : match.start()] == "_"
    return ends_line and (is_password or is_identifier) and value.lower() not in _DESCRIPTIONS


class _Rule(NamedTuple):
    kind: str
    cue: str
    """For RE2. It has a bounded length, and begins where `form` does."""
    form: str
    """For `re`, with a group named `secret`."""
    judge: Callable[[re.Match[str]], _Place] = _whole


_RULES = (
    _Rule(
        "private_key",
        _KEY_HEADER,
        rf"(?P<secret>{_KEY_HEADER}{_KEY_BODY}*+(?:-----END [A-Z0-9 ]{{0,48}}-----)?)",
    ),
    _Rule(
        "api_key",
        either(*(start for start, _ in _PROVIDERS)) + r"[\w-]{8}",
        rf"(?a){_START}(?P<secret>{either(*(start + rest for start, rest in _PROVIDERS))})",
    ),
    _Rule(
        "api_key",
        r"(?:sk-|key[_-]|token[_-])[\w-]{5}",
        rf"(?a){_START}(?P<secret>(?:sk-|key[_-]|token[_-])(?P<body>[\w-]{{5,}}))",
        _if_random,
    ),
    _Rule("jwt", r"eyJ[\w-]{5}", rf"(?a){_START}(?<![_-])(?P<secret>eyJ[\w-]{{5,}}+\.[\w-]*+(?:\.[\w-]*+){{1,3}})"),
    _Rule(
        "url_password",
        r"://[^\s/:]{0,64}:",
        rf"""://[^\s{STOPS}/:?#"]*+:(?P<secret>(?![0-9]+[?#])[^\s{STOPS}/"]+)@""",
        _if_given,
    ),
    _Rule("api_key", "[?&](?:key|sig)=", r"(?a)[?&](?:key|sig)=(?P<secret>[\w%+/=-]{16,})", _if_no_word),
    _Rule("bearer_token", r"(?i:bearer) [\w-]", r"(?ai)bearer (?P<secret>[\w.~+/-]{7,}[\w~+/=-]=*)", _if_no_word),
    _Rule("credential", rf"(?i:(?:{_NAME}){_NAME_END}{_GAP}{_SIGN})", _ASSIGNMENT, _assigned),
)
_SIEVE = Sieve([rule.cue for rule in _RULES])

_SHORTEST = len("pwd=x")
_LONGEST_CUE = 96


def find_secrets(text: str, values: Iterable[str] = ()) -> list[Span]:
    """Every credential in the text, and every occurrence of the `values`, in order. Spans may overlap."""
    spans: list[Span] = []
    for value in values:
        if value in text:
            spans += _occurrences(text, value)
    if len(text) >= _SHORTEST:
        shadow = text.encode("ascii", "replace")  # A byte for each character, so positions carry over.
        for index, cue in _SIEVE.sift(shadow):
            spans += _read(_RULES[index], cue, text, shadow)
    return _outermost(spans) if len(spans) > 1 else spans


def might_hold_secret(text: str, values: Iterable[str] = ()) -> bool:
    """False only if `find_secrets` would find nothing in the text, nor in any part of it."""
    return any(value in text for value in values) or any(_SIEVE.sift(text.encode("ascii", "replace")))


def _read(rule: _Rule, cue: re.Pattern[bytes], text: str, shadow: bytes) -> Iterator[Span]:
    form, position = _regex(rule.form), 0
    while hit := cue.search(shadow, position):
        position = hit.start() + 1
        if match := form.match(text, hit.start()):
            if place := rule.judge(match):
                yield Span(*place, rule.kind)
            # The end of one value can be the name of the next, as in "Secret: password = x".
            position = max(position, match.end() - _LONGEST_CUE)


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


def _outermost(spans: list[Span]) -> list[Span]:
    """One span for a secret that several rules found. The earliest rule names its kind."""
    kept: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if not kept or span.end > kept[-1].end:
            kept.append(span)
    return kept


def unfinished(values: Iterable[str]) -> Iterator[str]:
    """RE2 patterns for the endings of a text that more text could make into a finding, or into a longer one."""
    quoted = either(*(rf"\\*{mark}(?:[^\n{mark}]|\\{mark})*" for mark in "\"'`"))
    yield rf"(?i:(?:{_NAME}){_NAME_END}[ \t]*(?:(?:{_SIGN}|is:?)[ \t]*(?:{_SCHEME} *|{quoted})?)?)"
    yield rf"(?i:{_QUALIFIER}|bearer) "
    yield rf"-----BEGIN [A-Z0-9 ]{{0,40}}|{_KEY_HEADER}{_KEY_BODY}*(?:-----END [A-Z0-9 ]{{0,48}})?"
    for value in values:
        yield from (literal(value[: at + 1]) for at, character in enumerate(value) if is_break(character))
