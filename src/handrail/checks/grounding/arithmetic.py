"""Which figures follow from given ones by simple arithmetic.

Among a hundred given prices nearly any amount is the sum of two. So the operands are only the few figures in play:
those that the reply shows, and those that were mentioned last.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import accumulate, chain, combinations, islice

from handrail.checks.grounding.figure import Fact, Figure
from handrail.checks.grounding.reader import read_figures
from handrail.checks.grounding.sources import figures_in_source
from handrail.core.conversation import Message

_MESSAGES = 12  # how far back the conversation is followed
_RECENT = 6  # operands taken from it; a source with more amounts than this is a table, and offers none
_OPERANDS = 8  # in all, the nearest in the reply first
_MOST_FIGURES = 200  # of one reply, which bounds the time; any further ones have to be given
_COUNTS = frozenset(range(2, 13))  # multipliers, where somebody mentioned them
_ALWAYS = (Decimal(2), Decimal(12))  # there and back, and months in a year
_HALF_CENT = Decimal("0.005")


class Working:
    """Follows a conversation, and keeps the figures in play and the results so far."""

    def __init__(self, facts: Container[Fact], language: str) -> None:
        self._facts, self._language = facts, language
        self._recent: list[Figure] = []
        self._results: set[tuple[str | None, Decimal | None]] = set()

    def follow(self, messages: Sequence[Message], context: Iterable[str]) -> None:
        spoken = islice((message for message in reversed(messages) if message.content), _MESSAGES)
        for message in reversed(list(spoken)):
            for passage in message.context:
                self._note_source(passage, retrieved=True)
            if message.role == "assistant":
                self.derive(read_figures(message.content, self._language))
            else:
                self._note_source(message.content)
        for passage in context:
            self._note_source(passage, retrieved=True)

    def derive(self, figures: Sequence[Figure]) -> set[int]:
        """Where those of the figures start that are given or follow from given ones."""
        numbers = [figure for figure in figures if figure.value is not None][:_MOST_FIGURES]
        sound = {each.start for each in numbers if not each.kind or self._is_known(each)}
        for _ in range(2):  # A total may stand before the subtotals that it is made of.
            for figure in numbers:
                if figure.start in sound:
                    continue
                if self._follows(figure, [each for each in numbers if each.start in sound]):
                    sound.add(figure.start)
                    self._results.add((figure.kind, figure.value))
        self._note([each for each in numbers if each.start in sound])
        return sound

    def _is_known(self, figure: Figure) -> bool:
        return figure.rests_on(self._facts) or (figure.kind, figure.value) in self._results

    def _note_source(self, text: str, *, retrieved: bool = False) -> None:
        figures = [figure for figure in figures_in_source(text, self._language, retrieved) if figure.value is not None]
        if len(_values(figures, "amount")) <= _RECENT:
            self._note(figures)

    def _note(self, figures: list[Figure]) -> None:
        self._recent = [*self._recent, *figures][-_MOST_FIGURES:]

    def _follows(self, figure: Figure, shown: list[Figure]) -> bool:
        nearest = sorted(shown, key=lambda each: abs(each.start - figure.start))

        def operands(kind: str) -> list[Decimal]:
            values = [*_values(nearest, kind), *_values(reversed(self._recent), kind)[:_RECENT]]
            return [*dict.fromkeys(values)][:_OPERANDS]

        if figure.kind == "percentage":
            return figure.value in set(_pairs([*operands("percentage"), Decimal(100)]))
        if figure.kind != "amount" or figure.value is None:
            return False
        amounts = operands("amount")
        results = chain(
            _pairs(amounts),
            _runs([each.value for each in shown if each.kind == "amount" and each.value]),
            _runs(_values(reversed(self._recent), "amount")[:_RECENT]),
            _multiples(amounts, operands("count")),
            _shares(amounts, operands("percentage")),
        )
        return any(abs(figure.value - each) <= _HALF_CENT for each in results)


def _values(figures: Iterable[Figure], kind: str) -> list[Decimal]:
    def fits(figure: Figure) -> bool:
        if kind == "count":
            return figure.kind in (None, "period") and figure.value in _COUNTS
        return figure.kind == kind or (kind == "amount" and not figure.kind and not figure.unit)

    return [*dict.fromkeys(figure.value for figure in figures if figure.value and fits(figure))]


def _pairs(values: list[Decimal]) -> Iterator[Decimal]:
    for a, b in combinations(values, 2):
        yield from (a + b, abs(a - b))


def _runs(column: list[Decimal]) -> Iterator[Decimal]:
    """The sums of amounts that stand next to each other, as on a bill."""
    for start in range(len(column)):
        yield from accumulate(column[start : start + _OPERANDS])


def _multiples(amounts: list[Decimal], counts: list[Decimal]) -> Iterator[Decimal]:
    for amount in amounts:
        for count in {*_ALWAYS, *counts}:
            yield from (amount * count, amount / count)


def _shares(amounts: list[Decimal], percentages: list[Decimal]) -> Iterator[Decimal]:
    for amount in amounts:
        for share in (amount * percentage / 100 for percentage in percentages):
            yield from (share, amount + share, amount - share)
