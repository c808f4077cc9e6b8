"""Checks that look for given text."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Annotated
from unicodedata import normalize

from pydantic import Field

from handrail.core.check import check
from handrail.core.problems import quote
from handrail.core.reply import Reply
from handrail.core.settings import Many, Text
from handrail.core.verdict import Span, Verdict
from handrail.core.wording import first_few

_QUOTES = {mark: f"[{marks}]" for marks in ("'‘’‚‛ʼ", '"“”„‟') for mark in marks}
_NO_ACCENT_FOLLOWS = r"(?-i:(?![\u0300-\u036f]))"  # Without case, one accent is the letter iota.


@check
def contains(reply: Reply, text: Many[Text], case_sensitive: bool = False) -> Verdict:
    """The text holds `text`, or every one of a list of texts.

    It may stand inside a longer word. Case is ignored unless `case_sensitive` is set. Typographic and straight
    quotes are alike, as are composed and decomposed accents, and any runs of white space.
    """
    found = _find(text, reply.text, case_sensitive)
    return _report(all(found.values()), found)


@check
def contains_any(reply: Reply, text: Many[Text], case_sensitive: bool = False) -> Verdict:
    """The text holds at least one of a list of texts.

    They are compared as in `contains`.
    """
    found = _find(text, reply.text, case_sensitive)
    return _report(any(found.values()), found)


@check
def equals(reply: Reply, text: Text, case_sensitive: bool = True) -> Verdict:
    """The whole text is `text`.

    White space around it is ignored, and composed and decomposed accents are alike. Case counts unless
    `case_sensitive` is false.
    """
    seen, wanted = (
        normalize("NFC", (each if case_sensitive else each.casefold()).strip()) for each in (reply.text, text)
    )
    same = seen == wanted
    reason = f"the text is {quote(seen)}" + ("" if same else f", not {quote(wanted)}")
    return Verdict.of(same, reason, [Span(0, len(reply.text), "text")] if reply.text else [])


@check
def similar_to(reply: Reply, text: Text, min: Annotated[float, Field(gt=0, le=1)] = 0.5) -> Verdict:
    """Of all the different words in the text and in `text`, a share of at least `min` is in both.

    Words are parted at white space, and case is ignored. It knows nothing of meaning, which takes `agrees_with`.
    """
    seen, wanted = (set(each.casefold().split()) for each in (reply.text, text))
    share = len(seen & wanted) / len(seen | wanted)
    return Verdict.of(share >= min, f"{share:.0%} of the words are shared, minimum {min:.0%}")


def _find(phrases: Iterable[str], text: str, case_sensitive: bool) -> dict[str, list[Span]]:
    return {phrase: [Span(*place, "match") for place in _places(phrase, text, case_sensitive)] for phrase in phrases}


def _places(phrase: str, text: str, case_sensitive: bool) -> Iterator[tuple[int, int]]:
    # A pattern takes far longer to make than to use, and each row of a table may have its own phrase.
    if not (_has_one_spelling(phrase) and phrase == phrase.strip() and _has_one_spelling(text)):
        yield from (match.span() for match in _spellings(phrase, case_sensitive).finditer(text))
        return
    if not case_sensitive:
        phrase, text = phrase.lower(), text.lower()
    end = 0
    while (start := text.find(phrase, end)) >= 0:
        yield start, (end := start + len(phrase))


def _has_one_spelling(text: str) -> bool:
    return text.isascii() and text.isprintable() and "  " not in text


def _report(passed: bool, found: dict[str, list[Span]]) -> Verdict:
    shown = [quote(phrase) for phrase, spans in found.items() if bool(spans) == passed]
    reason = f"{'contains' if passed else 'does not contain'} {first_few(shown)}"
    return Verdict.of(passed, reason, sorted({span for spans in found.values() for span in spans}))


@lru_cache(maxsize=4096)
def _spellings(phrase: str, case_sensitive: bool) -> re.Pattern[str]:
    """A pattern for every spelling of the phrase. Searching the text as it is keeps the spans true."""
    inner = r"\s++".join("".join(map(_spellings_of_character, word)) for word in normalize("NFC", phrase).split())
    before, after = (r"\s" if edge.isspace() else "" for edge in (phrase[0], phrase[-1]))
    return re.compile(before + inner + _NO_ACCENT_FOLLOWS + after, 0 if case_sensitive else re.IGNORECASE)


def _spellings_of_character(character: str) -> str:
    if (decomposed := normalize("NFD", character)) != character:
        return f"(?:{re.escape(character)}|{re.escape(decomposed)})"
    return _QUOTES.get(character) or re.escape(character)
