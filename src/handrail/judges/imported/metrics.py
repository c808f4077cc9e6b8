"""How alike two texts are, by the measures that promptfoo has and with its ways of parting words."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, combinations, pairwise, product
from unicodedata import category

_Sentences = tuple[tuple[str, ...], ...]
_ORDERS = (1, 2, 3, 4)
_FLOOR = 1e-7  # of BLEU's precisions
# The Penn Treebank's conventions, by which only a text's last stop is a token of its own.
_APART = re.compile(
    r"""\.\.\.|--|[:,](?!\d)|[;@#$%&?!\[\](){}<>]|(?<=[^.])(?<!(?a:\b)[a-z]\.[a-z])\.(?=[\])}>'\s]*$)"""
)
_CLITICS = (r"(?<=[^'])'(?= )", r"'[smd](?= )", r"(?:'ll|'re|'ve|n't)(?= )")
_FUSED = re.compile(r"(?<!\w)(can(?=not\b)|(?:gim|lem)(?=me\b)|gon(?=na\b)|got(?=ta\b)|wan(?=na )|'t(?=(?:is|was)\b))")
# A sentence may end at a line's end, after a stop and what closes around it, and before a list's mark.
_MAY_END = re.compile(r"""\n|(?<![.!?])[.!?]++(?>["'”’)\]*]++)?+(?!\d)|(?<=\S)(?= +(?:\d{1,2}[.)]|[•*]) )""")
# A line's end counts only where no stop follows before the next numbered item.
_UNSTOPPED = re.compile(r"(?ms)(?:(?![.!?](?:\s|\Z)).)*?(?:^\s*\d+\.\s|\Z)")
_STAYS_OPEN = re.compile(r"(?:\b(?:mrs?|ms|dr|prof|st|vs|etc|e\.g|i\.e)|\.\.)\.$")
_SHORTENED = re.compile(
    r"(?:\b(?:[a-z]|\d\d?|[js]r|inc|ltd|co|corp|dept|al|ave|rd|no|jan|feb|mar|apr|ju[nl]|aug|sept?|oct|nov|dec)|\.\w+)\.$"
)


def levenshtein(text: str, other: str) -> int:
    row = list(range(len(other) + 1))
    for number, letter in enumerate(text, 1):
        above, row = row, [number]
        for index, against in enumerate(other):
            row.append(min(row[-1] + 1, above[index + 1] + 1, above[index] + (letter != against)))
    return row[-1]


def bleu(text: str, references: Sequence[str]) -> float:
    words, others = text.lower().split(), [each.lower().split() for each in references if each.strip()]
    if not (words and others):
        return 0
    logs = []
    for order in _ORDERS[: len(words)]:
        grams = _grams(words, order)
        shared = max((grams & _grams(other, order)).total() for other in others)
        logs.append(math.log(shared / grams.total() or _FLOOR))
    nearest = min(map(len, others), key=lambda length: (abs(length - len(words)), length))
    return math.exp(min(0, 1 - nearest / len(words)) + sum(logs) / len(logs))


def gleu(text: str, references: Sequence[str]) -> float:
    def grams_of(text: str) -> Counter[tuple[str, ...]]:
        words = [word.rstrip(".") for word in text.lower().split()]
        return sum((_grams(words, order) for order in _ORDERS if any(words)), Counter())

    own = grams_of(text)
    return max((own & other).total() / (max(own.total(), other.total()) or 1) for other in map(grams_of, references))


def rouge_n(text: str, reference: str) -> list[float]:
    own, other = Counter(_tokens(text)), Counter(_tokens(reference))
    return [_rouge((own & other).total(), own.total(), other.total())]


def rouge_s(text: str, reference: str) -> list[float]:
    """A score for each way to part the texts into sentences, the likeliest first."""
    return [_skip_bigrams([*chain(*own)], [*chain(*other)]) for own, other in _readings(text, reference)]


def rouge_l(text: str, reference: str) -> list[float]:
    """A score for each way to part the texts into sentences, the likeliest first."""
    return [_subsequences(own, other) for own, other in _readings(text, reference)]


def _skip_bigrams(own: Sequence[str], other: Sequence[str]) -> float:
    shared = set(own) & set(other)
    pairs = [Counter(combinations(filter(shared.__contains__, words), 2)) for words in (own, other)]
    return _rouge((pairs[0] & pairs[1]).total(), math.comb(len(own), 2), math.comb(len(other), 2))


def _subsequences(own: _Sentences, other: _Sentences) -> float:
    """Each sentence of the reference has the union of its common subsequences with the text's."""
    found = Counter(wanted[at] for wanted in other for at in {at for each in own for at in _common(each, wanted)})
    words = Counter(chain(*own))
    return _rouge((found & words).total(), words.total(), sum(map(len, other)))


def f_score(shared: int, given: int, wanted: int) -> float:
    return shared and 2 * shared / (given + wanted)


def _rouge(shared: int, given: int, wanted: int) -> float:
    """The F-score, rounded as promptfoo's is, which decides a score that stands right at its threshold."""
    low, high = sorted((shared / given, shared / wanted)) if shared else (0, 1)
    return min(high, low * (2 / (1 + low / high)))


def _grams(words: Sequence[str], order: int) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(words[start:] for start in range(order)), strict=False))


def _tokens(text: str) -> list[str]:
    text, is_open = " ".join(text.lower().split()), False

    def quote(mark: re.Match[str]) -> str:
        nonlocal is_open
        before, is_last = text[mark.start() - 1] if mark.start() else " ", mark.end() == len(text)
        may_open = before in " <([{" or (category(before)[0] == "P" and before not in ".!?" and not is_last)
        is_open = mark[0] == "``" or (mark[0] == '"' and may_open and not is_open)
        return " `` " if is_open else " '' "

    words = " " + _APART.sub(r" \g<0> ", re.sub("``|''|\"", quote, text)) + " "
    for clitic in _CLITICS:
        words = re.sub(clitic, r" \g<0>", words)
    return _FUSED.sub(r" \1 ", words).split()


def _readings(text: str, reference: str) -> Iterator[tuple[_Sentences, _Sentences]]:
    own, other = _partings(text.lower()), _partings(reference.lower())
    return zip(own, other, strict=True) if own == other else product(own, other)


def _partings(text: str) -> list[_Sentences]:
    """At the likely ends of sentences, at only the sure ones, and at all that are possible.

    promptfoo's library has thousands of lines of rules for this, so where they could matter is all that is known here.
    """
    likely, sure, possible, start = [0], [0], [0], 0
    for mark in _MAY_END.finditer(text):
        end, line = mark.end(), text[text.rfind("\n", 0, mark.start()) + 1 : mark.end()]
        is_quoted = bool(line.count('"') % 2) or line.count("“") > line.count("”")
        is_bare = mark[0] in (".", "!", "?") and text[end : end + 1].isspace()
        if re.fullmatch(r"\s*\d+\.", line):
            continue
        possible.append(end)
        if (mark[0] == "\n" and _UNSTOPPED.match(text, end)) or (
            is_bare and not is_quoted and not _STAYS_OPEN.search(text[start:end])
        ):
            likely.append(start := end)
            if is_bare and not (_SHORTENED.search(line[-20:]) or line.count("(") > line.count(")")):
                sure.append(end)
    parted = (
        tuple(filter(None, (tuple(_tokens(text[start:end])) for start, end in pairwise([*ends, len(text)]))))
        for ends in (likely, sure, possible)
    )
    return list(dict.fromkeys(parted))


def _common(words: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """The indexes in `wanted` of a longest common subsequence."""
    row: list[list[int]] = [[]] * (len(wanted) + 1)
    for word in words:
        above, row = row, [[]]
        for index, other in enumerate(wanted):
            row.append([*above[index], index] if word == other else max(row[-1], above[index + 1], key=len))
    return row[-1]
