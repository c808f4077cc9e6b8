"""Finding whole words and phrases, in any script."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from handrail.checks.text import Phrase, not_a_file
from handrail.core.check import check
from handrail.core.errors import Problem, quote, refuse_mistakes
from handrail.core.normalization import Folded, fold, without_underscores
from handrail.core.reply import Reply
from handrail.core.scanner import Cutter, Sieve, either, is_break, literal
from handrail.core.settings import Items
from handrail.core.text import counted, first_few
from handrail.core.verdict import Span, Verdict

_CLEAN = Verdict.of(True, "no banned words")
_GAP = r"[\t-\r\x1c-\x20]+"

# No space marks the end of a word in these scripts. Korean has spaces, but joins particles to the word before.
_UNSPACED = re.compile(
    """[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff]  # Thai, Lao, Tibetan, Burmese, Khmer
     | [\u1100-\u11ff]                            # Korean, once it is folded
     | [\u3005-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]  # Japanese, Chinese""",
    re.VERBOSE,
)


def _completes(character: str) -> bool:
    """It is part of the character before it, as an accent is, or the rest of a Korean syllable."""
    return unicodedata.category(character).startswith("M") or "\u1161" <= character <= "\u11ff"


def _joins(character: str) -> bool:
    return (character.isalpha() or character.isdecimal() or _completes(character)) and not _UNSPACED.match(character)


def _inside_word(data: bytes, at: int) -> bool:
    """Whether a word goes on across this position. Between ASCII characters, the pattern has already seen to that."""
    if at in (0, len(data)) or data[at - 1] | data[at] < 0x80:
        return False
    before = data[max(0, at - 4) : at].decode(errors="replace")[-1]
    after = data[at : at + 4].decode(errors="replace")[0]
    return not is_break(before) and (_completes(after) or (_joins(before) and _joins(after)))


class _Matcher:
    """One list of words, compiled."""

    def __init__(self, words: Sequence[str], *, case_sensitive: bool) -> None:
        self._case_sensitive = case_sensitive
        whole, unfinished = set(), set()
        for word in words:
            visible = " ".join("".join(filter(fold, word)).replace("_", "-").split())
            folded = "".join(map(fold, visible))
            pattern = self._edge(folded[0])
            for character in visible:
                pattern += self._spellings(character)
                if is_break(character):
                    unfinished.add(pattern)
            whole.add(pattern + self._edge(folded[-1]))
        self.cues = [either(*sorted(whole))]  # RE2 shares the beginnings of neighbours.
        self._sieve = Sieve(self.cues)
        self._cutter = Cutter(sorted(unfinished))

    @staticmethod
    def _edge(character: str) -> str:
        return r"\b" if character.isascii() and character.isalnum() else ""

    def _spellings(self, character: str) -> str:
        if character == " ":
            return _GAP
        cases = {character}
        if not self._case_sensitive:
            # Each case is folded apart, since they can look like different letters: Greek Ν and ν, like N and v.
            plain = unicodedata.normalize("NFKC", character) if character.isalpha() else fold(character)
            cases |= {plain.lower(), plain.upper(), plain.title()}
        return either(*sorted({literal("".join(map(fold, case))) for case in cases}))

    def find(self, text: str) -> list[Span]:
        folded = Folded(text)
        data = without_underscores(folded.data)
        for _, pattern in self._sieve.sift(data):  # On a clean text, a sieve is quicker than a search.
            return [folded.span(start, end, "word") for start, end in self._locations(pattern, data)]
        return []

    def settled(self, text: str) -> int:
        folded = Folded(text)
        return folded.length(self._cutter.in_bytes(without_underscores(folded.data)))

    @staticmethod
    def _locations(pattern: re.Pattern[bytes], data: bytes) -> Iterator[tuple[int, int]]:
        """The longest entry at each start, unless it lies within another. Phrases may overlap."""
        position = covered = 0
        while match := pattern.search(data, position):
            start, end = match.span()
            position = start + 1
            if _inside_word(data, start):
                continue
            while end and _inside_word(data, end):
                shorter = pattern.match(data, start, end - 1)
                end = shorter.end() if shorter else 0
            if end > covered:
                covered = end
                yield start, end


class _WordList(tuple[str, ...]):
    """It keeps its compiled forms, which a cache would have to look up by hashing every word on every call."""

    @cached_property
    def exact(self) -> _Matcher:
        return _Matcher(self, case_sensitive=True)

    @cached_property
    def any_case(self) -> _Matcher:
        return _Matcher(self, case_sensitive=False)


_MISTAKES = {
    r"\\[bsw]|\.[*+]|^\(\?i\)|^/.+/i$|^\(?\w+(\|\w+)+\)?$": (
        "is a pattern, and words are taken as they stand. List them, or write `not: {matches: ...}`"
    ),
    r"^\w{1,4}(?:[，、] ?\w{1,4})+\Z": (
        "looks like several words, since YAML parts a list only at a plain comma. Use that"
    ),
    r"^(?:\*?\w{3,}\*|\*\w{3,})\Z": (
        "has a *, which stands only for itself. List each form, or write `not: {contains: ...}`"
    ),
}


def _findable(word: str) -> str:
    refuse_mistakes(word, _MISTAKES)
    if not "".join(map(fold, word)).strip():
        raise Problem("has only invisible characters")
    return word


Words = Annotated[
    Items[Annotated[Phrase, AfterValidator(_findable)]], BeforeValidator(not_a_file), AfterValidator(_WordList)
]


def _matcher(words: Words, case_sensitive: bool) -> _Matcher:
    assert isinstance(words, _WordList)
    return words.exact if case_sensitive else words.any_case


def _settled(text: str, words: Words, case_sensitive: bool) -> int:
    return _matcher(words, case_sensitive).settled(text)


@check(settled=_settled, cues=lambda words, case_sensitive: _matcher(words, case_sensitive).cues)
def banned_words(reply: Reply, words: Words, case_sensitive: bool = False) -> Verdict:
    """None of the words or phrases is present.

    Only whole words count, so a ban on "hell" allows "hello"; list each form that you mean. A phrase matches across
    any white space. Full-width, invisible and look-alike characters do not hide a word, but an accent makes another
    one. In Chinese, Japanese, Korean, Thai and other scripts where no space ends a word, it is found anywhere.
    """
    spans = _matcher(words, case_sensitive).find(reply.text)
    if not spans:
        return _CLEAN
    found = dict.fromkeys(reply.text[span.start : span.end] for span in spans)
    return Verdict.of(False, f"{counted(len(spans), 'banned word')}: {first_few([*map(quote, found)])}", spans)
