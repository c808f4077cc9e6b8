"""The few formulas behind a report."""

from collections.abc import Mapping
from math import comb, sqrt

_Z = 1.959963984540054  # 95%, two-sided


def wilson(rate: float, n: int) -> tuple[float, float]:
    """The 95% Wilson score interval for a rate that was seen in `n` independent cases."""
    if not n:
        return 0.0, 1.0
    weight = _Z**2 / n
    centre = rate + weight / 2
    reach = _Z * sqrt(rate * (1 - rate) / n + weight / (4 * n))
    return (centre - reach) / (1 + weight) if rate else 0.0, (centre + reach) / (1 + weight) if rate < 1 else 1.0


def pass_k(tallies: Mapping[tuple[int, int], int], most: int) -> tuple[float, ...]:
    """For k from 1 to `most`, the chance that k tries of a case all pass, averaged over the cases.

    `tallies` counts the cases by their passes and their repeats.
    """
    cases = sum(tallies.values()) or 1
    return tuple(
        sum(count * comb(passes, k) / comb(repeats, k) for (passes, repeats), count in tallies.items()) / cases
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
