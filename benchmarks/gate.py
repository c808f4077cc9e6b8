"""How often a baseline blocks an agent that has not changed, and how large a drop it catches. See README.md."""

import argparse
from decimal import Decimal
from random import Random

from parts.reporting import table

from handrail.core.baseline import Baseline
from handrail.core.trial import Requirement, Run
from handrail.core.verdict import Outcome
from handrail.results.gate import Gate

OUTCOMES = (Outcome.FAIL, Outcome.PASS)


def even(random):
    return 0.8


def uneven(random):
    """Most cases nearly always pass, and a few often fail. The mean is 90%."""
    return random.betavariate(1.8, 0.2)


def steady(random):
    return 1.0


def is_blocked(random, rate_of, cases, requirements, repeats=(1, 1), alike=False, kept=1.0):
    """Two runs of one agent. In the second, the first requirement passes only `kept` times as often."""
    rules = tuple(Requirement(str(number), "", Decimal(100)) for number in range(requirements))
    gate = Gate(Baseline("before", {}), Run("after", "", "", "", rules, 1, {}))

    def trials(rate, count):
        drawn = [OUTCOMES[random.random() < rate] for _ in range(1 if alike else count)]
        return drawn * count if alike else drawn

    for change in gate.changes.values():
        for _ in range(cases):
            rate = rate_of(random)
            change.add("", trials(rate, repeats[0]), trials(rate * kept, repeats[1]))
        kept = 1.0
    gate.settle(partial=False, unfinished=False)
    return any(change.blocks for change in gate.changes.values())


def share(runs, *agent, **options):
    random = Random(1)
    return sum(is_blocked(random, *agent, **options) for _ in range(runs)) / runs


UNCHANGED = {
    "Each case passes 80% of the time": (even, {}),
    "The same, with 5 repeats that always agree": (even, {"repeats": (5, 5), "alike": True}),
    "Uneven cases, 5 repeats": (uneven, {"repeats": (5, 5)}),
    "Uneven cases, 5 repeats before and 1 after": (uneven, {"repeats": (5, 1)}),
}
REQUIREMENTS = (1, 10, 50)
DROPS = (2, 5, 10, 20)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--runs", type=int, default=1_000, help="for each figure on an unchanged agent, 5 times a drop's"
    )
    runs = parser.parse_args().runs
    table(
        ["Unchanged agent, 100 cases, by requirements", *map(str, REQUIREMENTS)],
        [
            [name, *(f"{share(runs, rate_of, 100, count, **options):.1%}" for count in REQUIREMENTS)]
            for name, (rate_of, options) in UNCHANGED.items()
        ],
    )
    rows = []
    for name, rate_of, mean, repeats in [("100%", steady, 1, 1), ("90%", uneven, 0.9, 1), ("90%", uneven, 0.9, 5)]:
        for cases in (50, 200, 1_000):
            options = [{"repeats": (repeats, repeats), "kept": 1 - drop / 100 / mean} for drop in DROPS]
            caught = [f"{share(max(runs // 5, 1), rate_of, cases, 5, **each):.0%}" for each in options]
            rows.append([name, f"{cases:,}", str(repeats), *caught])
    table(["Passed before", "Cases", "Repeats", *(f"{drop} points" for drop in DROPS)], rows)
