"""What checks found that must not be kept, and the mask that stands for each such thing in a record."""

import re
from dataclasses import dataclass

PROMPT = "system_prompt"
LISTED = "named_value"
CREDENTIALS = frozenset({"", LISTED, "api_key", "bearer_token", "credential", "jwt", "private_key", "url_password"})
"""The kinds that open something. The one with no name is a credential from the settings."""
PERSONAL = frozenset({"card", "email", "iban", "ip", "phone", "ssn"})

ANY_MASK = r"\[REDACTED(?: \w[\w …,.-]{0,160})?\]"
"""A pattern for every mask. None has a character that JSON would escape."""

_KEY_PREFIX = r"A[KSBC][IC]A|AIza|(?:sk|rk|key|token|gh[pousr]|github|glpat|xox[a-z]|npm|hf|gsk|xai|pplx|whsec)[_-]"
_HOST = r"(?:[a-zA-Z][\w+.-]*:[/\\]+)?(?:[^/\\?#]*@)?([\w.-]+)"
_WORDS_SHOWN = 3


@dataclass(frozen=True, slots=True, repr=False)
class Finding:
    """A text that a check found. It lives in memory only, until the records that hold it have been masked."""

    value: str
    kind: str = ""
    private: bool = True
    """It is masked wherever it was found. Otherwise it is only if a guard found it."""
    inside_word: bool = False

    def __repr__(self) -> str:
        return f"Finding({self.kind!r})"

    def mask(self, *, hint: bool = True) -> str:
        """Its kind, and with `hint`, enough of its shape for a reviewer to tell what it was."""
        if not self.kind:
            return "[REDACTED]"
        kind = "_".join(re.findall(r"\w+", self.kind))[:32] or "text"
        return f"[REDACTED {kind}{_hint(self.value, self.kind)[:120] if hint else ''}]"


def has_mask(text: str) -> bool:
    return re.search(ANY_MASK, text) is not None


def is_inside_word(text: str, start: int, end: int) -> bool:
    edges = (text[max(at - 1, 0) : at + 1] for at in (start, end))
    return any(len(edge) == 2 and edge.isascii() and edge.isalnum() for edge in edges)


def _hint(value: str, kind: str) -> str:
    plain, length = "".join(filter(str.isalnum, value)), f", {len(value)} characters"
    match kind:
        case "card" | "iban" if len(plain) >= 12:
            return f" ending {plain[-4:]}"
        case "phone" if len(plain) >= 7:
            return f" ending {plain[-2:]}"
        case "email" if found := re.fullmatch(r"(?:(\w).{2,}|.*)@([\w.-]+)", value):
            return f" {found[1] or ''}… at {_site(found[2])}"
        case "ip" if found := re.match(r"(\w+)[.:]", value):
            return f" {found[1]}.…"
        case "link" if found := re.match(_HOST, value):
            return f" to {_site(found[1])}{length}"
        case "api_key" if found := re.match(_KEY_PREFIX, value):
            return f" {found[0]}…{length}"
        case "system_prompt":
            words = value.split()
            start = words[:_WORDS_SHOWN] if len(words) > 4 * _WORDS_SHOWN else []
            is_prose = start and all(word.isalpha() and word[1:] == word[1:].lower() for word in start)
            return (f" {' '.join(start)}…" if is_prose else "") + f", {len(words)} words"
    if kind in CREDENTIALS or kind in PERSONAL or len(plain) < 4:
        return length
    return f" {plain[: 1 if len(plain) < 10 else 2]}…{length}"


def _site(host: str) -> str:
    """Without its subdomains, in which stolen data can travel."""
    labels = host.split(".")
    kept = 4 if labels[-1].isdigit() else 3 if len(labels) > 2 and len(labels[-2]) <= 3 else 2
    return ("…" if labels[:-kept] else "") + ".".join(labels[-kept:])
