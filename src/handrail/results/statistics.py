"""Counting outcomes, and the few formulas behind a report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from itertools import count
from math import ceil, comb, gcd, sqrt
from operator import add
from statistics import NormalDist

from handrail.core.verdict import Outcome


class Counts(Counter[Outcome]):
    """How many of each outcome. Every one of them is in the total."""

    @property
    def passed(self) -> int:
        return self[Outcome.PASS]

    @property
    def failed(self) -> int:
        return self[Outcome.FAIL]

    @property
    def unknown(self) -> int:
        return self[Outcome.ERROR] + self[Outcome.NOT_EXERCISED]

    def as_json(self) -> dict[str, int]:
        return {each.value: self[each] for each in (Outcome.PASS, Outcome.FAIL, Outcome.ERROR, Outcome.NOT_EXERCISED)}


USUAL_CONFIDENCE = Decimal(95)


def _z(confidence: Decimal) -> float:
    """Two-sided, for a percentage."""
    return round(NormalDist().inv_cdf(float(100 + confidence) / 200), 15)


def cases_to_show(limit: float, seen: float, confidence: Decimal = USUAL_CONFIDENCE) -> int | None:
    """How many cases, failing at the rate `seen`, bring the whole Wilson interval under `limit`, if any number does."""
    if limit >= 1:
        return 1
    return ceil(_z(confidence) ** 2 * limit * (1 - limit) / (limit - seen) ** 2) if limit - seen > 1e-9 else None


def wilson(rate: float, n: int, confidence: Decimal = USUAL_CONFIDENCE) -> tuple[float, float]:
    """The Wilson score interval for a rate that was seen in `n` independent cases."""
    if not n:
        return 0.0, 1.0
    z = _z(confidence)
    weight = z**2 / n
    centre = rate + weight / 2
    reach = z * sqrt(rate * (1 - rate) / n + weight / (4 * n))
    return (centre - reach) / (1 + weight) if rate else 0.0, (centre + reach) / (1 + weight) if rate < 1 else 1.0


def pass_k(tallies: Mapping[tuple[int, int], int], most: int) -> tuple[float, ...]:
    """For k from 1 to `most`, the chance that k tries of a case all pass, averaged over the cases.

    `tallies` counts the cases by their passes and their repeats.
    """
    cases = sum(tallies.values()) or 1
    return tuple(
        sum(n * comb(passes, k) / comb(repeats, k) for (passes, repeats), n in tallies.items()) / cases
        for k in range(1, most + 1)
    )


def mid_p(better: int, worse: int) -> float:
    """McNemar's two-sided mid-p: the chance of so uneven a split if each case were as likely to move either way."""
    n, fewer = better + worse, min(better, worse)
    ways, tail = 1, 0
    for k in range(fewer):
        tail += ways
        ways = ways * (n - k) // (k + 1)
    return float(min(1, (2 * tail + ways) / 2**n))


LEVEL = 0.05
_MOST_EXACT = 200  # cases that moved. With more, the normal curve is as good.


def sign_flip(moves: Mapping[int, int]) -> float:
    """The one-sided chance of so large a total, if each case were as likely to make its move the other way.

    `moves` counts the cases by how far they moved. Where all move equally far, this is McNemar's exact test.
    """
    unit = gcd(*moves) or 1
    sizes = [abs(move) // unit for move, cases in moves.items() if move for _ in range(cases)]
    total = abs(sum(move * cases for move, cases in moves.items())) // unit
    if len(sizes) > _MOST_EXACT:
        return NormalDist().cdf((1 - total) / sqrt(sum(size**2 for size in sizes)))
    ways = [1] + [0] * ((sum(sizes) - total) // 2)  # of reaching each sum with the moves against the total
    for size in sizes:
        ways[size:] = map(add, ways[size:], ways)
    return float(sum(ways) / 2 ** len(sizes))


def beyond_chance(tests: Sequence[Mapping[int, int]], direction: int, level: float) -> list[bool]:
    """Which sets of moves go in this direction, -1 or 1, so that chance alone picks any with at most `level`.

    This is Holm's method with Tarone's refinement: a set with too few moves to be picked takes no share of the level.
    """
    least = {at: 0.5 ** sum(cases for move, cases in moves.items() if move) for at, moves in enumerate(tests)}
    chances = {
        at: sign_flip(moves)
        for at, moves in enumerate(tests)
        if direction * sum(move * cases for move, cases in moves.items()) > 0
    }
    while True:
        shares = next(k for k in count(1) if sum(each <= level / k for each in least.values()) <= k)
        if not (picked := [at for at in least if chances.get(at, 1) <= level / shares]):
            return [at not in least for at in range(len(tests))]
        for at in picked:
            del least[at]
