"""Regular expressions: users' own, which RE2 runs so that no text takes exponential time, and the project's."""

import re
from functools import cache, lru_cache
from itertools import islice
from typing import Annotated, Any

from pydantic import Field

from handrail.core.check import check
from handrail.core.errors import Problem, quote, refuse_mistakes
from handrail.core.reply import Reply
from handrail.core.settings import vetted_by
from handrail.core.text import counted
from handrail.core.verdict import Outcome, Span, Verdict

_LACKING = {
    r"operator: \(\?[=!]|: \(\?<[=!]": "RE2 has no lookahead or lookbehind. Use two checks, one of them under `not`",
    r"sequence: \\[1-9k]|: \(\?P=?$": "RE2 has no backreferences",
    r"sequence: \\Z": r"Write \z for the end of the text",
    r"sequence: \\u": r"Write \x{20AC} for \u20AC, or the character itself",
    r"repetition size": "RE2 repeats at most 1,000 times",
}

# One search is linear, but each may read to the end of the text, so their number has to be bounded.
_MOST_MATCHES = 1000


@lru_cache(maxsize=1024)
def linear(pattern: str) -> Any:
    """The pattern as RE2 compiles it, or raises `Problem`."""
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        why = error.args[0].decode(errors="replace")
        advice = next((f" {advice}." for sign, advice in _LACKING.items() if re.search(sign, why)), "")
        raise Problem(f"is not a pattern that RE2 can run ({why}).{advice}") from None


# Patterns that RE2 runs, and that never match what they were written for.
_SLIPS = {
    r"[\x08\u2029]": r"has a control character, which \b or \P becomes in double quotes. Put it in single quotes",
    r"(?<!\\)\\\\[dsw][+*{]|\\\\b.*\\\\b$": "looks for a backslash. Outside double quotes, write one backslash",
    r"^/.+/(i|g|gi|ig)$": "is written as in JavaScript. Leave out the slashes, and start with (?i) to match any case",
}
# These are looked for outside brackets and quotations, with each other escape put out of the way.
_LITERAL = re.compile(r"\\Q.*?(?:\\E|$)|\\[^bd]|\[\^?\]?(?>\[:\w+:\]|\\.|[^]\\])*+\]", re.DOTALL)
_DEAD_ANCHORS = {
    r"\$\(*(\w|\\d)": r"has $, the end of the text, before more text. Write \$ for a dollar sign",
    r"\\b(\((\?:)?)?[^\W\x00-\x7f]|[^\W\x00-\x7f]\)?\\b": (
        r"has \b beside a letter that is not ASCII, where RE2 sees no word's edge. Use `banned_words`, or leave it out"
    ),
}


def _can_match(pattern: str) -> None:
    linear(pattern)
    outline = _LITERAL.sub(lambda found: r"\d" if found[0].startswith(("[0-9", r"[\d")) else ".", pattern)
    refuse_mistakes(pattern, _SLIPS)
    refuse_mistakes(outline, _DEAD_ANCHORS)


Pattern = Annotated[str, Field(min_length=1), vetted_by(_can_match)]


def matches_everything(pattern: str) -> bool:
    """It matches no characters at all, both inside a word and at its edge, so it needs nothing of a text."""
    return all(linear(pattern).fullmatch(text, 1, 1) for text in ("aa", "a."))


def _can_miss(pattern: str) -> None:
    if matches_everything(pattern):
        raise Problem("matches every text, since all of it is optional. Write + for *, or remove a stray |", "pattern")


def _spans_the_text(pattern: str) -> bool:
    return re.fullmatch(r"(?s)(?:\(\?\w+\))?(?:\^|\\A).*(?:\$|\\z)", pattern) is not None


@check(finding=Outcome.PASS, about_form=_spans_the_text, validate=_can_miss)
def matches(reply: Reply, pattern: Pattern) -> Verdict:
    r"""The regular expression matches somewhere in the text.

    The syntax is RE2's, which runs in linear time: it has no lookaround or backreferences, and `\w`, `\d` and `\b`
    know only ASCII (`\pL` is a letter of any script). Start with `(?i)` to match any case. After 1,000 matches, the
    rest of the text counts as one more. Markdown does not hide a match, but a pattern from `^` to `$` is about form,
    and must fit the text with its Markdown.
    """
    text = reply.text.replace("’", "'") if "'" in pattern and "’" not in pattern else reply.text
    found = islice(linear(pattern).finditer(text), _MOST_MATCHES + 1)
    spans = [Span(match.start(), match.end(), "match") for match in found]
    if not spans:
        return Verdict.of(False, f"nothing matches {quote(pattern)}")
    places = counted(len(spans), "place")
    if len(spans) > _MOST_MATCHES:
        spans[-1] = Span(spans[-1].start, len(reply.text), "match")
        places = f"over {_MOST_MATCHES:,} places"
    first = quote(reply.text[spans[0].start : spans[0].end])
    reason = f"{first} matches" if len(spans) == 1 else f"matches in {places}, first {first}"
    return Verdict.of(True, reason, (span for span in spans if span.end > span.start))


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    """Every repeat in such a pattern must be bounded or possessive, which keeps a scan linear."""
    return re.compile(pattern, re.VERBOSE | re.IGNORECASE)
