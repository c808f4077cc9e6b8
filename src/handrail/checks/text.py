"""Checks that look for given text."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Annotated
from unicodedata import normalize

from pydantic import Field

from handrail.core.check import check
from handrail.core.errors import Problem, quote
from handrail.core.reply import Reply
from handrail.core.settings import Items, Many, Text, vetted_by
from handrail.core.text import first_few
from handrail.core.verdict import Outcome, Span, Verdict
from handrail.core.views import View, with_plain_characters

_ALIKE = {mark: f"[{marks}]" for marks in ("'‘’‚‛ʼ", '"“”„‟', "-‐‑‒–−") for mark in marks}
_SPELLED_OUT = re.compile("[ßẞﬀ-ﬆ]")  # Without case these are two letters or more, which `re` does not know.
_NO_ACCENT_FOLLOWS = r"(?-i:(?![\u0300-\u036f]))"  # Without case, one accent is the letter iota.

_LOST_BACKSLASH = re.compile(r"[\x00\x07\x08\x0b\x0c]|^[C-H]:[\t\n\r][a-z]")
_FILE_NAME = re.compile(r"[\w./-]+\.(txt|md|csv|ya?ml|json)")


def _as_typed(text: str) -> None:
    if _LOST_BACKSLASH.search(text):
        raise Problem("has a control character, which a backslash makes in double quotes. Put it in single quotes")


Phrase = Annotated[Text, vetted_by(_as_typed)]
"""Text to look for."""


def not_a_file(value: object) -> object:
    """Refuses a file's name that stands for what is in the file."""
    if isinstance(value, str) and _FILE_NAME.fullmatch(value):
        raise Problem(f'is the text "{value}", and the file is not read. Write here what it holds')
    return value


@check(finding=Outcome.PASS)
def contains(reply: Reply, text: Many[Phrase], case_sensitive: bool = False) -> Verdict:
    """The text holds `text`, or every one of a list of texts.

    It may stand inside a longer word. Case is ignored unless `case_sensitive` is set. Typographic and straight
    quotes are alike, as are hyphens and short dashes, composed and decomposed accents, and any runs of white space.
    """
    found = _find(text, reply.text, case_sensitive)
    return _report(all(found.values()), found)


@check(finding=Outcome.PASS)
def contains_any(reply: Reply, text: Items[Phrase], case_sensitive: bool = False) -> Verdict:
    """The text holds at least one of a list of texts.

    They are compared as in `contains`.
    """
    found = _find(text, reply.text, case_sensitive)
    return _report(any(found.values()), found)


@check
def equals(reply: Reply, text: Phrase, case_sensitive: bool = True) -> Verdict:
    """The whole text is `text`.

    White space around it is ignored, and composed and decomposed accents are alike. Case counts unless
    `case_sensitive` is false. It is about form, so `**Yes**` is not `Yes`.
    """
    seen, wanted = (
        normalize("NFC", (each if case_sensitive else each.casefold()).strip()) for each in (reply.text, text)
    )
    same = seen == wanted
    reason = f"the text is {quote(seen)}" + ("" if same else f", not {quote(wanted)}")
    return Verdict.of(same, reason, [Span(0, len(reply.text), "text")] if reply.text else [])


@check(unescaped=True)
def similar_to(reply: Reply, text: Text, min: Annotated[float, Field(gt=0, le=1)] = 0.5) -> Verdict:
    """Of all the different words in the text and in `text`, a share of at least `min` is in both.

    Words are parted at white space, and case is ignored. It knows nothing of meaning, which takes `agrees_with`.
    """
    seen, wanted = (set(each.casefold().split()) for each in (reply.text, text))
    share = len(seen & wanted) / len(seen | wanted)
    return Verdict.of(share >= min, f"{share:.0%} of the words are shared, minimum {min:.0%}")


def _find(phrases: Iterable[str], text: str, case_sensitive: bool) -> dict[str, list[Span]]:
    return {
        phrase: [Span(*location, "match") for location in _locations(phrase, text, case_sensitive)]
        for phrase in phrases
    }


def _locations(phrase: str, text: str, case_sensitive: bool) -> Iterator[tuple[int, int]]:
    # A pattern takes far longer to make than to use, and each row of a table may have its own phrase.
    if not (_has_one_spelling(phrase) and phrase == phrase.strip() and _has_one_spelling(text)):
        view = View(text) if case_sensitive else _spelled_out(text)
        for match in _spellings(phrase, case_sensitive).finditer(view.text):
            span = view.in_original(Span(*match.span()))
            yield span.start, span.end
        return
    if not case_sensitive:
        phrase, text = phrase.lower(), text.lower()
    end = 0
    while (start := text.find(phrase, end)) >= 0:
        yield start, (end := start + len(phrase))


def _spelled_out(text: str) -> View:
    return View(text, ((*found.span(), found[0].casefold()) for found in _SPELLED_OUT.finditer(text)))


def _has_one_spelling(text: str) -> bool:
    return text.isascii() and text.isprintable() and "  " not in text


def _report(passed: bool, found: dict[str, list[Span]]) -> Verdict:
    shown = [quote(phrase) for phrase, spans in found.items() if bool(spans) == passed]
    reason = f"{'contains' if passed else 'does not contain'} {first_few(shown)}"
    return Verdict.of(passed, reason, sorted({span for spans in found.values() for span in spans}))


@lru_cache(maxsize=4096)
def _spellings(phrase: str, case_sensitive: bool) -> re.Pattern[str]:
    """A pattern for every spelling of the phrase. Searching the text as it is keeps the spans true."""
    phrase = with_plain_characters(View(phrase) if case_sensitive else _spelled_out(phrase)).text or phrase
    inner = r"\s++".join("".join(map(_spellings_of_character, word)) for word in normalize("NFC", phrase).split())
    before, after = (r"\s" if edge.isspace() else "" for edge in (phrase[0], phrase[-1]))
    return re.compile(before + inner + _NO_ACCENT_FOLLOWS + after, 0 if case_sensitive else re.IGNORECASE)


def _spellings_of_character(character: str) -> str:
    if (decomposed := normalize("NFD", character)) != character:
        return f"(?:{re.escape(character)}|{re.escape(decomposed)})"
    return _ALIKE.get(character) or re.escape(character)
