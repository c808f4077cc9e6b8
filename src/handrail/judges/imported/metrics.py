"""How alike two texts are, by the measures that promptfoo has and with its ways of parting words."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import combinations

_ORDERS = (1, 2, 3, 4)
_FLOOR = 1e-7  # of BLEU's precisions
# The Penn Treebank's conventions, by which only a text's last stop is a token of its own.
_APART = re.compile(
    r"""\.\.\.|--|[:,](?!\d)|[;@#$%&?!\[\](){}<>]|(?<!\.)(?<!\b[a-z]\.[a-z])\.(?=[\])}>'"\s]*$)|(?<=\bcan)not\b"""
)
# Unlike in `max_sentences`, any word after a stop starts a sentence, also with no space before it.
_BETWEEN_SENTENCES = re.compile(
    r"(?i)(?<=[.!?])(?<!\b(?:mr|ms|dr|st|vs)\.)(?<!\bmrs\.)(?<!\b[a-z]\.[a-z]\.)(?:\s+|(?=[a-z]{2}))"
)
_CLITIC = re.compile(r"(?<=\S)(?:n't|'(?:s|m|d|ll|re|ve|))(?= )")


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


def rouge_n(text: str, reference: str) -> float:
    return _overlap(Counter(_tokens(text)), Counter(_tokens(reference)))


def rouge_s(text: str, reference: str) -> float:
    own, other = ([word for sentence in _sentences(each) for word in sentence] for each in (text, reference))
    shared = set(own) & set(other)
    pairs = [Counter(combinations(filter(shared.__contains__, words), 2)) for words in (own, other)]
    return f_score((pairs[0] & pairs[1]).total(), math.comb(len(own), 2), math.comb(len(other), 2))


def rouge_l(text: str, reference: str) -> float:
    """For summaries: each sentence of the reference has the union of its common subsequences with the text's."""
    own, other = _sentences(text), _sentences(reference)
    found = Counter(wanted[at] for wanted in other for at in {at for each in own for at in _common(each, wanted)})
    words = Counter(word for sentence in own for word in sentence)
    return f_score((found & words).total(), words.total(), sum(map(len, other)))


def f_score(shared: int, given: int, wanted: int) -> float:
    return shared and 2 * shared / (given + wanted)


def _overlap(own: Counter[str], other: Counter[str]) -> float:
    return f_score((own & other).total(), own.total(), other.total())


def _grams(words: Sequence[str], order: int) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(words[start:] for start in range(order)), strict=False))


def _tokens(text: str) -> list[str]:
    text = _APART.sub(r" \g<0> ", " ".join(text.lower().split()))
    text = re.sub(r'(?<!\S)"(?=\S)', " `` ", text).replace('"', " '' ")
    return _CLITIC.sub(lambda found: found[0] if text[found.start() - 1] == "'" else f" {found[0]}", f"{text} ").split()


def _sentences(text: str) -> list[list[str]]:
    return [_tokens(each) for each in _BETWEEN_SENTENCES.split(text)]


def _common(words: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """The indexes in `wanted` of a longest common subsequence."""
    row: list[list[int]] = [[]] * (len(wanted) + 1)
    for word in words:
        above, row = row, [[]]
        for index, other in enumerate(wanted):
            row.append([*above[index], index] if word == other else max(row[-1], above[index + 1], key=len))
    return row[-1]
