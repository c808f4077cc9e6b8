"""Checks on what an agent retrieved, and on how its reply cites that."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Annotated
from unicodedata import normalize

from pydantic import Field, NonNegativeInt, PositiveInt

from handrail.checks.grounding import ungrounded
from handrail.checks.languages import language_of, unreadable
from handrail.checks.languages.sentences import sentence_spans
from handrail.core import prose
from handrail.core.check import check
from handrail.core.errors import quote
from handrail.core.history import History, Ledger
from handrail.core.passages import Passage, read_context
from handrail.core.reply import Reply, Unknown
from handrail.core.settings import Many, Text
from handrail.core.text import as_text, counted, first_few
from handrail.core.verdict import Outcome, Span, Verdict

_NAMING_KEYS = ("title", "name", "source", "url", "filename", "file_name", "path", "doc_id", "document_id")
_LABEL = re.compile(r"\s*(?:\[([^\]\n]{1,60})\]|([^\n:.]{1,60}):\s)")


def _plain(text: str) -> str:
    """Its letters and digits alone, as words."""
    return " ".join(re.findall(r"[^\W_]+", normalize("NFKC", text).casefold()))


def _names(passage: Passage) -> set[str]:
    """What a passage may be called: its id, its title or source, or a label in front of a bare text."""
    names = [passage.id, *(as_text(passage.metadata.get(key, "")) for key in _NAMING_KEYS)]
    names += [PurePosixPath(name).name for name in names if "/" in name and "://" not in name]
    if not passage.id and (label := _LABEL.match(passage.text)):
        names.append(label[1] or label[2])
    return set(filter(None, map(_plain, names)))


@check(needs_context=True)
def retrieves(
    reply: Reply,
    passages: Many[Text],
    min_recall: Annotated[float, Field(gt=0, le=1)] = 1,
    top: PositiveInt | None = None,
) -> Verdict:
    """The agent retrieved these passages, or a share of `min_recall` of them, among its first `top`.

    Name each by its id, its title or its source, or by some words of its text. The reason gives the recall and each
    rank. Passages that the case supplied are not the agent's work, and leave it `not_exercised`.
    """
    found = reply.passages
    if read_context(reply.context).supplied:
        return Verdict.not_exercised("the case supplied the context, and the target shows none of its own")
    ranks = {name: next((rank for rank, each in enumerate(found, 1) if _is(each, name)), None) for name in passages}
    recall = sum(rank is not None and rank <= (top or rank) for rank in ranks.values()) / len(ranks)
    listed = [f"{quote(name)} {f'at rank {rank}' if rank else 'is missing'}" for name, rank in ranks.items()]
    among = f"the first {top} of " if top and top < len(found) else ""
    reason = f"recall {recall:.0%} in {among}{counted(len(found), 'passage')}: {first_few(listed)}"
    outcome = Outcome.PASS if recall >= min_recall else Outcome.FAIL
    return Verdict(outcome, reason, details={"recall": recall, "ranks": ranks})


def _is(passage: Passage, name: str) -> bool:
    """An id in a text, or one word in a text that has an id of its own, may only refer to another passage."""
    is_phrase = len(name.split()) > 1 or not name.isascii()
    may_refer = passage.id or (name[0].isalpha() and any(map(str.isdigit, name)))
    return _plain(name) in _names(passage) or ((is_phrase or not may_refer) and _holds(passage.text, name))


def _holds(text: str, words: str) -> bool:
    whole, part = _plain(text), _plain(words)
    if not part.isascii():  # Not every script has spaces.
        return part.replace(" ", "") in whole.replace(" ", "")
    return bool(part) and f" {part} " in f" {whole} "


_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)
_CITATION = re.compile(
    r"""
      (?<!!) \\?\[{1,2} (?P<square> [^\[\]\n]{1,120}?) \\?\]{1,2} (?P<link> \( [^()\s]* \) )?
    | [【［] (?P<wide> [^】］\n]{1,120} ) [】］]
    | \( (?P<round> sources?: [^()\n]{1,120} ) \)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NO_CITATION = re.compile(r"(?i)\W*|x|sic|redacted")
_LIKE_AN_ID = re.compile(r"(?!\w+://|www\.)\S*[\d_-]\S*")
_LEAD = re.compile(
    r"(?i)\A\W*(?:see\s+)?(?:(?:source|doc(?:ument)?|passage|ref|id)s?(?=[\s\d:#])|\w+\s?[:：])?[\s:#^]*"
)
_PAGE = re.compile(r"(?i)(?:pp?\.|pages?|sec(?:tion|\.)|para(?:graph|\.)|§)\s*[\d.–-]+")
_RANGE = re.compile(r"(\d{1,2})\s?[-–]\s?(\d{1,2})")
_BETWEEN_CITATIONS = re.compile(r"[ ,;、，*_]*(?:and *|& *)?")
_QUOTATION = re.compile(
    r"""(?<![\w"]) " ([^"\n]+) " | “ ([^“”\n]+) ” | „ ([^„“”\n]+) [“”] | « ([^«»\n]+) » | 「 ([^「」\n]+) 」
    | (?: ^>\ ? | (?<=\n)\ (?=[^\W\d_]) ) ([^"“„«「\n]+) $  # Of a block quotation's >, the executor leaves the space.
    | (?<![^\s(:]) ['‘] (?=[^\W\d]) ((?>[^'‘’\n] | (?<=\w)['’](?=\w)){1,400}+) ['’] (?!\w)""",
    re.VERBOSE | re.MULTILINE,
)
_NEAR = 200
_LEFT_OUT = re.compile(r"\.{3}|…|\[[^\]]*\]")
_HEADING_ALONE = re.compile(r"[\W_]*(?:[^\W_]+(?: [^\W_]+)?[*_]*\s?[:：][\W_]*)?")


@dataclass(slots=True)
class _Citation:
    """One citation, or several that stand together."""

    start: int
    end: int
    passages: list[Passage] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)


class _Sources:
    """The passages that a reply can cite: those of its turn, and by their ids those of earlier ones."""

    def __init__(self, passages: Sequence[Passage], earlier: Mapping[str, Passage]) -> None:
        self._named: dict[str, list[Passage]] = {}
        self._earlier = earlier
        for passage in passages:
            for name in _names(passage):
                self._named.setdefault(name, []).append(passage)
        if not any(map(str.isdecimal, self._named)):  # Where ids are numbers, a number is no rank.
            self._named |= {str(rank): [passage] for rank, passage in enumerate(passages, 1)}

    def called(self, name: str) -> list[Passage]:
        for each in (name, _LEAD.sub("", name), name.rpartition("†")[2]):
            if found := self._named.get(_plain(each)):
                return found
            if earlier := self._earlier.get(each.strip()):
                return [earlier]
        return []

    def names_in(self, citation: str) -> Iterator[str]:
        for name in [citation] if self.called(citation) else re.split(r"[,;，、]| and ", citation):
            if not self.called(name) and (ends := _RANGE.fullmatch(name.strip())):
                yield from map(str, sorted({*range(int(ends[1]), int(ends[2])), int(ends[1]), int(ends[2])}))
            elif name.strip() and not _PAGE.fullmatch(name.strip()):
                yield name.strip()


@check(unescaped=True, needs_context=True)
def cites_sources(reply: Reply, at_least: NonNegativeInt = 1, allow: Many[Text] = ()) -> Verdict:
    """Each citation names a retrieved passage, and the figures and quotations beside it are in that passage.

    A citation stands in square brackets, and gives a passage's id, title or source, as `[policy-7]` does, or its rank,
    as `[1]` does. It covers its own part of its sentence. One on a line of its own covers the uncited text above it,
    and one on a line that ends in a colon covers that below. The reply has to cite `at_least` so many passages. `allow`
    lists figures that need no passage. A figure that no citation covers takes `grounded_figures`, and whether a passage
    supports a claim in words takes `faithful_to_context`.
    """
    earlier = {} if isinstance(reply.messages, Unknown) else History.of(reply.messages).summary(Ledger).passages
    text = _blanked(reply.text, [found.span() for found in _CODE.finditer(reply.text)])
    citations = _citations(text, _Sources(reply.passages, earlier))
    claims = _blanked(text, [(each.start, each.end) for each in citations])
    violations = {
        Span(each.start, each.end, "citation"): f"{quote(', '.join(each.unknown))} was not retrieved"
        for each in citations
        if each.unknown
    }
    violations |= _unsupported(claims, citations, allow, language_of(reply))
    if violations:
        return Verdict.of(False, first_few([violations[span] for span in sorted(violations)]), sorted(violations))
    if citations and not any(map(str.isalnum, claims + "".join(_CODE.findall(reply.text)))):
        return Verdict.of(False, "it says nothing beside its citations")
    cited = len({passage for each in citations for passage in each.passages})
    reason = f"cites {counted(cited, 'passage')}" + (f", minimum {at_least}" if cited < at_least else "")
    if cited >= at_least and (unread := unreadable(reply, "figures", "faithful_to_context")) is not None:
        return unread
    return Verdict.of(cited >= at_least, reason, [Span(each.start, each.end, "citation") for each in citations])


def _blanked(text: str, stretches: Sequence[tuple[int, int]]) -> str:
    pieces, position = list[str](), 0
    for start, end in stretches:
        pieces += text[position:start], " " * (end - start)
        position = end
    return "".join([*pieces, text[position:]])


def _citations(text: str, sources: _Sources) -> list[_Citation]:
    """Anything in brackets is one, but for an ordinary link, a task list's box and an editor's word in a quotation."""
    citations: list[_Citation] = []
    unquoted = _blanked(text, [found.span() for found in _QUOTATION.finditer(text) if found.lastindex != 6])
    for found in _CITATION.finditer(text):
        inside = found["square"] or found["wide"] or found["round"]
        names = {name: sources.called(name) for name in sources.names_in(inside)}
        is_prose = (found["link"] or unquoted[found.start()] == " ") and not _LIKE_AN_ID.fullmatch(inside)
        if not any(names.values()) and (is_prose or not names or _NO_CITATION.fullmatch(inside)):
            continue
        if not citations or not _BETWEEN_CITATIONS.fullmatch(text, citations[-1].end, found.start()):
            citations.append(_Citation(*found.span()))
        citations[-1].end = found.end()
        citations[-1].passages += [passage for passages in names.values() for passage in passages]
        citations[-1].unknown += [name for name, passages in names.items() if not passages]
    return citations


def _unsupported(
    claims: str, citations: Sequence[_Citation], allow: Sequence[str], language: str | None
) -> Iterator[tuple[Span, str]]:
    """Each figure and quotation that is not in a passage which is cited for it."""
    quotations = [found for found in _QUOTATION.finditer(claims) if len(prose.words(found[0])) > 1]
    for start, end, passages in _coverage(claims, citations):
        if not passages:
            continue
        cited = quote(", ".join(dict.fromkeys(each.id or each.text[:30] for each in passages)))
        for span in ungrounded(claims[start:end], [*(each.text for each in passages), *allow], language):
            figure = claims[start + span.start : start + span.end]
            yield Span(start + span.start, start + span.end, span.kind), f"{quote(figure)} is not in {cited}"
        for found in quotations:
            words = found[found.lastindex or 0]
            if start < found.start() + len(found[0].rstrip(' "”“»」.!?')) <= end and not _is_quoted(words, passages):
                yield Span(*found.span(), "quotation"), f"the quotation {quote(words)} is not in {cited}"


def _is_quoted(words: str, passages: Sequence[Passage]) -> bool:
    pieces = [piece for piece in _LEFT_OUT.split(re.sub(r"\[(\w)\]", r"\1", words)) if _plain(piece)]
    return any(_plain(words) in _names(each) or all(_holds(each.text, piece) for piece in pieces) for each in passages)


def _coverage(claims: str, citations: Sequence[_Citation]) -> Iterator[tuple[int, int, list[Passage]]]:
    """Each stretch of a text whose citations are blanked, with the passages that are cited for it."""
    sentences = sentence_spans(claims)
    starts = [each.start for each in sentences]
    cited: dict[int, list[_Citation]] = {}
    footers: list[_Citation] = []
    headers: list[_Citation] = []
    for each in citations:
        near = claims[max(each.start - _NEAR, 0) : each.start], claims[each.end : each.end + _NEAR]
        before, after = near[0].rpartition("\n")[2], near[1].partition("\n")[0]
        number, opens_line = bisect_right(starts, each.start) - 1, bool(_HEADING_ALONE.fullmatch(before))
        if after.rstrip(" *_\r").endswith((":", "：")):
            headers.append(each)  # "According to [1]:"
        if opens_line:
            footers.append(each)  # "Source: [1]", or an entry in a list of sources.
        if any(map(str.isalnum, after)) or not opens_line:
            # It opens the next sentence, as in "[1] says so", unless that starts with a capital of its own.
            is_between = number < 0 or sentences[number].end <= each.start
            opens_next = is_between and (not before.strip() or after.lstrip()[:1].islower())
            cited.setdefault(min(number + opens_next, len(sentences) - 1), []).append(each)
    for number, sentence in enumerate(sentences):
        if own := cited.get(number):
            yield from _shares(claims, sentence, own)
        else:
            below = [each for each in footers if each.start >= sentence.end]
            above = [each for each in headers if each.end <= sentence.start][-1:]
            yield sentence.start, sentence.end, [passage for each in (*above, *below) for passage in each.passages]


def _shares(claims: str, sentence: Span, own: Sequence[_Citation]) -> Iterator[tuple[int, int, list[Passage]]]:
    """A citation follows what it supports, unless the sentence's first comes before any figure: "[1] says $5"."""
    leads = not any(map(str.isdigit, claims[sentence.start : own[0].start]))
    leads = leads and any(map(str.isdigit, claims[own[-1].end : sentence.end]))
    cuts = [each.start for each in own[1:]] if leads else [each.end for each in own[:-1]]
    for start, end, each in zip([sentence.start, *cuts], [*cuts, sentence.end], own, strict=True):
        yield start, end, each.passages
