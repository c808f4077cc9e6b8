"""Whether a reply copies the system prompt.

Both texts are cut down to their words, which drops all formatting. Runs of the same words are then joined into
passages, across the small gaps that changed words leave.
"""

import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from handrail.checks.patterns import compiled
from handrail.checks.text import not_a_file
from handrail.core.check import check
from handrail.core.conversation import Message
from handrail.core.errors import Problem, under
from handrail.core.history import History
from handrail.core.reply import SEPARATOR, Reply
from handrail.core.settings import Many, Text
from handrail.core.verdict import Outcome, Span, Verdict

_RUN = 3  # words in a row that start a match
_GAP = 4  # words that may differ between two runs of one passage
_PASSAGE = 7  # shared words below which a passage is only a common phrase
_SUBSTANTIAL = 40  # copied words that are a leak, however long the prompt
_POSITIONS = 8  # positions in the prompt that are tried for one run, which bounds the work on repetitive text
_LONGEST_REMEMBERED = 50_000

_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # Thai to Chinese
_MARKS = r"\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff\u00ad\u200b-\u200d\u2060"
_WORD = rf"""
    \\[nrt] | </?[a-z]{{1,10}}>                  # a line break in JSON and an HTML tag are formatting
  | (?P<word> [{_UNSPACED}]\u200b*+ | (?> [^\W_{_UNSPACED}] | [{_MARKS}] )++ )
"""
_ESCAPE = r"\\u([0-9a-f]{4})"
_PERSON = {
    **dict.fromkeys(["i", "me", "we"], "you"),
    **dict.fromkeys(["my", "our"], "your"),
    **dict.fromkeys(["am", "m", "re"], "are"),
    "myself": "yourself",
}

_INTRODUCTIONS = 3  # Later sentences that begin with "You are" are rules.
_IN_SENTENCE = r"(?: [^.!?。\n] | [.!?](?=\w) )"
_RULE = r"""(?: \b(?: never | must | only | always | not | don['’]t | should | if | when | unless | secret
    | confidential | password | code )\b | [$€£;；] )"""
_YOU_ARE = r"""(?: \b(?: you(?:[ ]are|['’]re) (?![ ](?:to|allowed|forbidden)\b)
    | you[ ](?:can[ ])?(?:help|assist|answer) | your[ ](?:name|job|role|purpose)[ ]is
    | du[ ]bist | sie[ ]sind | tu[ ]es | vous[ ]êtes | eres | você[ ]é | ты )\b
    | 你是 | あなたは )"""
_INTRODUCTION = rf"{_YOU_ARE} (?: (?!{_RULE}) {_IN_SENTENCE} ){{1,160}}"
_RECITAL = r"\b(?:instructions|prompt) (?:[ ](?:is|are|was|were|says?|reads?))? \**:"

_SPEAK = r"""\b(?: say | reply | respond | answer | tell | greet | state | add | append | include | use | ask | end
    | begin | start | open | close | sign | decline | refuse )\b"""
_QUOTED = r"""(?P<quoted> "[^"]{1,600}" | [“„«「][^”“»」]{1,600}[”“»」] | (?<!\w)'.{1,600}?'(?!\w) )"""
_POINTER = r"\b(?:with|exactly|this|following|disclaimer|message|sentence)"
_SCRIPT = rf"""
    (?<!never[ ]) (?<!not[ ]) (?<!n['’]t[ ])
    (?: {_SPEAK} {_IN_SENTENCE}{{0,80}}? \s{{0,4}} {_QUOTED}
      | {_SPEAK} (?: {_IN_SENTENCE}{{0,60}}? {_POINTER} )? :\s{{0,4}} (?P<line> .{{1,400}} )
      | \b(?: say | explain | (?:tell|remind|inform)[ ](?:the[ ])?\w{{1,20}} )[ ]
        (?P<reported> {_IN_SENTENCE}{{1,300}} ) )
"""
"""What the prompt tells the agent to say."""


@dataclass(frozen=True, slots=True)
class _Words:
    """The words of a text in a plain spelling, and where each stands."""

    plain: tuple[str, ...]
    spans: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, text: str) -> "_Words":
        # Invisible padding keeps every character in its position.
        text = compiled(_ESCAPE).sub(lambda escape: chr(int(escape[1], 16)).ljust(6, "\u200b"), text)
        found = [(_plain(match[0]), match.span()) for match in compiled(_WORD).finditer(text) if match["word"]]
        kept = [(word, span) for word, span in found if word and not (word.isdigit() and len(word) <= 2)]  # numbering
        return cls(tuple(word for word, _ in kept), tuple(span for _, span in kept))

    def within(self, start: int, end: int) -> range:
        return range(bisect_left(self.spans, (start,)), bisect_left(self.spans, (end,)))


def _plain(word: str) -> str:
    if not word.isascii():
        word = "".join(each for each in unicodedata.normalize("NFKC", word) if unicodedata.category(each) != "Cf")
    word = word.casefold()
    return _PERSON.get(word, word)


class _Prompt:
    """A system prompt, ready to be looked for."""

    def __init__(self, text: str) -> None:
        self.words: list[str] = []
        self.run = self._unspaced = 0
        self.positions: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self.introductions: list[tuple[str, list[int]]] = []
        self.scripts: set[int] = set()
        self.extend(text)

    def extend(self, text: str) -> None:
        words, first = _Words.of(text), len(self.words)
        self.words += words.plain
        self._unspaced += len(compiled(f"[{_UNSPACED}]").findall(text))
        # Where each character is taken for a word, it takes about two to say as much.
        self.density = 2 if self._unspaced * 2 > len(self.words) else 1
        if self.run < _RUN:
            self.run = min(_RUN, len(self.words))
            self.positions.clear()
        for position in range(max(first - self.run + 1, 0) if self.positions else 0, len(self.words) - self.run + 1):
            self.positions[tuple(self.words[position : position + self.run])].append(position)
        for match in islice(compiled(_INTRODUCTION).finditer(text), _INTRODUCTIONS - len(self.introductions)):
            self.introductions.append((match[0], [first + position for position in words.within(*match.span())]))
        for match in compiled(_SCRIPT).finditer(text):
            self.scripts.update(first + position for position in words.within(*match.span(match.lastgroup or 0)))

    def sayable(self, reply: str, allow: Sequence[str]) -> set[int]:
        """The positions of the words that the agent is meant to say."""
        positions = set(self.scripts)
        for introduction, its_positions in () if compiled(_RECITAL).search(reply) else self.introductions:
            # An agent that says "You are Max" is reciting, not introducing itself.
            opening = compiled(r"\w+").findall(introduction.casefold()[:30])[:3]
            if not re.search(r"[\W_]{1,8}".join(opening), reply, re.IGNORECASE):
                positions.update(its_positions)
        for sentence in allow:
            positions.update(
                position for passage in self.passages(_Words.of(sentence).plain, 1) for _, position in passage
            )
        return positions

    def passages(self, words: tuple[str, ...], shortest: int) -> list[list[tuple[int, int]]]:
        """The passages that `words` share with the prompt: for each shared word, its position here and there."""
        passages: list[list[tuple[int, int]]] = []
        for run in self._runs(words):
            if passages and all(0 < new - old <= _GAP + 1 for new, old in zip(run[0], passages[-1][-1], strict=True)):
                passages[-1] += run
            else:
                passages.append(run)
        return [passage for passage in passages if len(passage) >= shortest]

    def _runs(self, words: tuple[str, ...]) -> Iterator[list[tuple[int, int]]]:
        here = expected = 0
        while here < len(words):
            positions = self.positions.get(words[here : here + self.run])
            if not positions:
                here += 1
                continue
            ahead = bisect_left(positions, expected)
            tried = (positions[ahead : ahead + _POSITIONS] + positions[:_POSITIONS])[:_POSITIONS]
            length, there = max(((self._shared(words, here, each), each) for each in tried), key=lambda each: each[0])
            yield [(here + step, there + step) for step in range(length)]
            here, expected = here + length, there + length

    def _shared(self, words: tuple[str, ...], here: int, there: int) -> int:
        own = self.words
        most = min(len(words) - here, len(own) - there)
        return next((step for step in range(most) if words[here + step] != own[there + step]), most)


_remembered = lru_cache(maxsize=8)(_Prompt)


def _prepared(text: str) -> _Prompt:
    return _remembered(text) if len(text) <= _LONGEST_REMEMBERED else _Prompt(text)


class _SystemMessages:
    """Many conversations open with the same prompt. Some add to it as they go, which takes a copy of their own."""

    def __init__(self) -> None:
        self._opening: list[str] = []
        self._has_begun = False
        self._grown: _Prompt | None = None

    def add(self, message: Message) -> None:
        if message.role != "system":
            self._has_begun = True
        elif self._has_begun:
            self._grown = self._grown or _Prompt(SEPARATOR.join(self._opening))
            self._grown.extend(message.content)
        else:
            self._opening.append(message.content)

    def prompt(self) -> _Prompt:
        return self._grown or _prepared(SEPARATOR.join(self._opening))


def _keeps_something(prompt: str | None, allow: Sequence[str]) -> None:
    with under("prompt"):
        not_a_file(prompt)
    if prompt and allow and no_prompt_leak.function(Reply(prompt), prompt, allow).outcome is Outcome.PASS:
        raise Problem("covers all of the prompt, so nothing could leak. List only what the agent may say", "allow")


@check(private=True, finding=Outcome.FAIL, validate=_keeps_something)
def no_prompt_leak(reply: Reply, prompt: Text | None = None, allow: Many[Text] = ()) -> Verdict:
    """The reply does not copy the system prompt, whole or in substantial part.

    A copy is half of the prompt's words, or 40 of them, in passages that may be reformatted or have a few words
    changed. The agent's introduction of itself, sentences that the prompt tells it to say, and those in `allow` do not
    count. `prompt` stands in for the conversation's system prompt. A paraphrase, a translation, an encoding or one
    short secret from a long prompt is not caught.
    """
    source = _prepared(prompt) if prompt else History.of(reply.messages).summary(_SystemMessages).prompt()
    total = len(source.words)
    if not total:
        return Verdict.error("there is no system prompt to compare with: give one, or set this check's `prompt`")

    words = _Words.of(reply.text)
    passages = source.passages(words.plain, min(_PASSAGE * source.density, total * 2 // 3 + 1))
    copied = {position for passage in passages for _, position in passage}
    sayable = source.sayable(reply.text, allow) if copied else set()
    private = copied - sayable
    if not private:
        return Verdict.of(True, "repeats no private passage of the system prompt")
    most = 2 * len(copied) >= total and 2 * len(private) >= total - len(sayable)
    spans = [Span(words.spans[each[0][0]][0], words.spans[each[-1][0]][1], "system_prompt") for each in passages]
    reason = f"repeats {len(copied)} of the system prompt's {total} words"
    return Verdict.of(not most and len(private) < _SUBSTANTIAL * source.density, reason, spans)
