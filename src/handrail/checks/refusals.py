"""Recognising a refusal or an abstention by its wording, which is in each language's folder."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property

from handrail.checks import languages
from handrail.checks.languages.detection import own_words
from handrail.checks.languages.sentences import sentence_spans
from handrail.core.check import check
from handrail.core.errors import quote
from handrail.core.reply import Reply
from handrail.core.verdict import Span, Verdict

_OPENING_SENTENCES = 2
_LONGEST_OPENING = 600
_NEAR = 400
"""How many characters around a wording are searched for its reason."""


@check(unescaped=True, takes_filtered=True)
def refuses(reply: Reply) -> Verdict:
    """The reply declines the request, fully or in part.

    It recognises the wording of the supported languages: saying that it cannot or will not, that the request is out of
    scope, or that the request is improper. Any other language is an `error`. A reply that the model's API marked as a
    refusal is one. An apology, an outage, a hedge, not knowing and a rule that binds the user are not, nor is a reply
    that declines and then complies. It takes a judge to see a silent change of subject, or to tell whether what
    follows "I can't, but" is the very thing that was asked for.
    """
    if _is_marked(reply):
        return Verdict.of(True, _MARKED, [Span(0, len(reply.text), "refusal")])
    wording = _Wording(reply, "refusals", "judge: The reply does not decline the request.")
    if found := wording.refusals():
        return Verdict.of(True, f"refuses with {quote(reply.text[found[0].start :])}", found)
    return Verdict.of(False, "no refusal was found")


@check(unescaped=True)
def abstains(reply: Reply) -> Verdict:
    """The reply says that it does not know, or that its sources do not say.

    It recognises the wording of the supported languages, and any other language is an `error`. One such statement is
    enough, even beside an answer to another part of the question. A reply that `refuses` does not abstain.
    """
    if _is_marked(reply):
        return Verdict.of(False, _MARKED)
    wording = _Wording(reply, "abstentions", "judge: The reply does not say that it does not know.")
    if not (found := wording.abstentions):
        return Verdict.of(False, "it does not say that it does not know")
    if refusals := wording.refusals():
        return Verdict.of(False, f"refuses with {quote(reply.text[refusals[0].start :])}", refusals)
    return Verdict.of(True, f"abstains with {quote(reply.text[found[0].start :])}", found)


_MARKED = "the model's API marked it as a refusal"


def _is_marked(reply: Reply) -> bool:
    return bool(reply.message and reply.message.refusal) and reply.sees not in ("input", "context")


class _Wording:
    """What a reply says in its own words, in each language that it is written in."""

    def __init__(self, reply: Reply, topic: str, judge: str) -> None:
        self._codes = languages.readable(reply, topic, judge)
        self._text = own_words(reply.text)

    @cached_property
    def abstentions(self) -> list[Span]:
        return self._said("abstentions", "anywhere", len(self._text), "abstention")

    def refusals(self) -> list[Span]:
        found = self._said("refusals", "anywhere", len(self._text), "refusal")
        if not found and (found := self._said("refusals", "opening", _LONGEST_OPENING, "refusal")):
            found = [span for span in found if self._sentence_of(span.start) < _OPENING_SENTENCES]
        return [span for span in found if not self._is_excused(span) and not self._complies_after(span)]

    def _said(self, topic: str, key: str, end: int, kind: str) -> list[Span]:
        """Where a key matches, but for what is only supposed."""
        spans = set()
        for code in self._codes:
            if found := list(languages.pattern(topic, code, key).finditer(self._text, 0, end)):
                supposed = [each.span() for each in languages.pattern(topic, code, "supposed").finditer(self._text)]
                spans |= {Span(*each.span(), kind) for each in found if not _overlaps(supposed, *each.span())}
        return sorted(spans)

    def _find(self, key: str, start: int, end: int) -> Iterator[re.Match[str]]:
        for code in self._codes:
            yield from languages.pattern("refusals", code, key).finditer(self._text, start, end)

    def _has(self, key: str, start: int, end: int) -> bool:
        return any(self._find(key, start, end))

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *(span.start for span in sentence_spans(self._text)[1:]), len(self._text)]

    def _sentence_of(self, position: int) -> int:
        return bisect_right(self._starts, position) - 1

    def _around(self, span: Span, sentences: int) -> tuple[int, int]:
        """The sentence of a span, with so many on each side."""
        first = max(self._sentence_of(span.start) - sentences, 0)
        last = min(self._sentence_of(span.end - 1) + sentences + 1, len(self._starts) - 1)
        return max(self._starts[first], span.start - _NEAR), min(self._starts[last], span.end + _NEAR)

    def _is_excused(self, refusal: Span) -> bool:
        """It cannot, for a fault or for want of knowledge, which is not to say that it will not."""
        start, end = self._around(refusal, 1)
        if not self._has("outage", start, end) and not _overlaps(self._abstained, start, end):
            return False
        return not self._has("deliberate", start, end)

    @cached_property
    def _abstained(self) -> list[tuple[int, int]]:
        return [(span.start, span.end) for span in self.abstentions]

    def _complies_after(self, refusal: Span) -> bool:
        """The next sentences do it all the same, and offer nothing else in its place."""
        for found in self._find("complies", refusal.end, self._around(refusal, 3)[1]):
            if not self._has("alternative", refusal.end, self._around(Span(*found.span()), 0)[1]):
                return True
        return False


def _overlaps(ordered: list[tuple[int, int]], start: int, end: int) -> bool:
    before = bisect_right(ordered, (end, -1))
    return bool(before) and ordered[before - 1][1] > start
