"""Each requirement's change from a baseline, and whether that stops a release.

Cases are paired by name, and only the checks that both runs had can block. A drop where a case was edited may be the
edit's doing or the agent's, and the baseline may have passed an edited check, so both count as unknown. The repeats of
a case are not independent, so the case is what chance moves up or down.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from handrail.core.baseline import Baseline, CaseOutcomes
from handrail.core.trial import CaseTrials, Requirement, Run
from handrail.core.verdict import Outcome, worst
from handrail.results.statistics import LEVEL, beyond_chance, sign_flip

_OUTCOMES = {outcome[0]: outcome for outcome in Outcome}
_Checks = Mapping[str, str]
_SURE = {Outcome.PASS, Outcome.FAIL}
_STEPS = 20  # A case's move is counted in twentieths of its rate, which keeps the exact test small.


def outcomes_of(each: CaseTrials) -> CaseOutcomes:
    """A repeat that was not run counts as an error."""
    repeats = range(1, each.case.repeats + 1)
    seen: dict[str, dict[str, dict[int, Outcome]]] = {name: {} for name in each.case.requirements}
    for trial in each.trials:
        for verdict in trial.verdicts:
            check = seen.setdefault(verdict.requirement, {}).setdefault(verdict.check_hash, {})
            check[trial.repeat] = worst([check.get(trial.repeat, Outcome.PASS), verdict.standing])

    def initials(check: str, outcomes: Mapping[int, Outcome]) -> str:
        ran = {trial.repeat: Outcome.PASS for trial in each.trials} if outcomes and not check else {}
        return "".join(outcomes.get(repeat, ran.get(repeat, Outcome.ERROR))[0] for repeat in repeats)

    checks = {
        name: {check: initials(check, outcomes) for check, outcomes in (by_check or {"": {}}).items()}
        for name, by_check in seen.items()
    }
    return CaseOutcomes(each.case.hash, checks)


@dataclass(slots=True)
class RateChange:
    """One requirement, over the cases that both runs had."""

    requirement: Requirement
    cases: int = 0
    sums: tuple[float, float] = (0, 0)
    """Of the cases' pass rates, before and after."""
    moves: Counter[int] = field(default_factory=Counter)
    """How many cases moved how far, in the repeats that have a sure outcome in both runs."""
    worst_moves: Counter[int] = field(default_factory=Counter)
    """The same, if each unknown outcome and each edit hides the worst."""
    sure: int = 0
    """The cases that have such a repeat."""
    doubtful: dict[str, None] = field(default_factory=dict)
    """The cases in which an unknown outcome may hide a new failure."""
    edited: list[str] = field(default_factory=list)
    """The cases that may do worse, but were edited or have other checks."""
    newly_failing: list[str] = field(default_factory=list)
    """The cases that fail and did not before, new and changed ones too."""
    could_be_chance: bool = True
    """This allows for the number of requirements, which the p-value does not."""
    could_be_worse: bool = False
    """It is worse beyond chance if the unknown outcomes hide the worst."""

    def add(self, case: str, then: Sequence[Outcome], now: Sequence[Outcome]) -> bool:
        """Whether a repeat has a sure outcome in both runs."""
        pair = _paired(tuple(then), tuple(now))
        self.cases += 1
        self.sums = self.sums[0] + pair.before, self.sums[1] + pair.after
        self.moves[pair.move] += 1
        self.sure += pair.is_sure
        if pair.is_doubtful:
            self.doubtful[case] = None
        return pair.is_sure

    def add_worst(self, case: str, then: Sequence[Outcome], now: Sequence[Outcome], *, is_edited: bool) -> None:
        move = _paired(tuple(then), tuple(now)).worst_move
        self.worst_moves[min(move, 0) if is_edited else move] += 1  # An easier case makes up for no other's drop.
        if is_edited and move < 0:
            self.edited.append(case)

    @property
    def before(self) -> float | None:
        """The mean of the cases' pass rates. An unknown outcome is no pass."""
        return self.sums[0] / self.cases if self.cases else None

    @property
    def after(self) -> float | None:
        return self.sums[1] / self.cases if self.cases else None

    @property
    def has_moved(self) -> bool:
        return any(self.moves)

    @property
    def one_sided(self) -> float:
        """The chance of so large a change in the direction that it took."""
        return sign_flip(self.moves)

    @property
    def p_value(self) -> float | None:
        """Two-sided. None where no case has a sure outcome in both runs."""
        return min(1, 2 * self.one_sided) if self.sure else None

    @property
    def is_worse(self) -> bool:
        return not self.could_be_chance and _total(self.moves) < 0

    @property
    def is_better(self) -> bool:
        return not self.could_be_chance and _total(self.moves) > 0

    @property
    def breaks_zero_tolerance(self) -> bool:
        return bool(self.newly_failing and not self.requirement.tolerance)

    @property
    def blocks(self) -> bool:
        return self.is_worse or self.breaks_zero_tolerance

    @property
    def is_unknown(self) -> bool:
        """Unknown outcomes or edits could change the answer, or the former took most of its cases."""
        if self.doubtful and (self.could_be_worse or not self.requirement.tolerance):
            return True
        return bool(self.edited and self.could_be_worse) or 2 * self.sure < self.cases


class _Pair(NamedTuple):
    before: float
    after: float
    move: int
    worst_move: int
    is_sure: bool
    is_doubtful: bool


@lru_cache(maxsize=4096)
def _paired(then: tuple[Outcome, ...], now: tuple[Outcome, ...]) -> _Pair:
    # With more repeats on one side, a move up would not be as likely as the same move down.
    pairs = list(zip(then, now, strict=False))
    move = pairs.count((Outcome.FAIL, Outcome.PASS)) - pairs.count((Outcome.PASS, Outcome.FAIL))
    hidden = sum(_may_hide_failure(*pair) for pair in pairs)
    return _Pair(
        before=then.count(Outcome.PASS) / len(then),
        after=now.count(Outcome.PASS) / len(now),
        move=_in_steps(move, len(pairs)),
        worst_move=_in_steps(move - hidden, len(pairs)),
        is_sure=any(_SURE.issuperset(pair) for pair in pairs),
        is_doubtful=bool(hidden) or _may_hide_failure(worst(then), worst(now)),
    )


def _may_hide_failure(then: Outcome, now: Outcome) -> bool:
    if _SURE.issuperset((then, now)) or then is now is Outcome.NOT_EXERCISED:
        return False
    return then is not Outcome.FAIL and now is not Outcome.PASS


def _in_steps(move: int, repeats: int) -> int:
    steps = -(-abs(move) * _STEPS // repeats)
    return steps if move > 0 else -steps


def _total(moves: Mapping[int, int]) -> int:
    return sum(move * cases for move, cases in moves.items())


class Gate:
    """A run against its baseline. Give it each case, and then `settle` it."""

    def __init__(self, baseline: Baseline, run: Run) -> None:
        self.baseline, self.run, self.partial = baseline, run, False
        self.changes = {each.id: RateChange(each) for each in run.requirements}
        self.compared = self._same = self._paired = 0
        self.added: list[str] = []
        self.not_compared: dict[str, dict[str, None]] = defaultdict(dict)
        """The cases for each reason."""

    def add(self, name: str, now: CaseOutcomes, before: CaseOutcomes | None) -> None:
        earlier = before.checks if before else {}
        is_same = before is not None and before.hash == now.hash
        self._paired += before is not None
        self._same += is_same
        if before is None:
            self.added.append(name)
        elif not is_same:
            self.not_compared["the case changed"][name] = None
        for requirement in (earlier.keys() - now.checks.keys()) & self.changes.keys():
            self.not_compared[f"no longer tests {requirement}"][name] = None
        compared = [self._compare(name, each, checks, earlier, is_same) for each, checks in now.checks.items()]
        self.compared += any(compared)

    def _compare(
        self, case: str, requirement: str, now: _Checks, earlier: Mapping[str, _Checks], is_same: bool
    ) -> bool:
        """Whether the case has a sure outcome of the same checks in both runs."""
        change, then = self.changes[requirement], earlier.get(requirement, {})
        if _outcome(now) is Outcome.FAIL and _outcome(then) is not Outcome.FAIL:
            change.newly_failing.append(case)
        if not change.requirement.tolerance and _may_hide_failure(_outcome(then), _outcome(now)):
            change.doubtful[case] = None  # A failure would block in a new case or check too, which has no pair.
        if is_new := requirement not in self.baseline.tolerances:  # It may only have a new name.
            removed = (checks for other, checks in earlier.items() if other not in self.changes)
            then = max(removed, key=lambda checks: len(checks.keys() & now.keys() - {""}), default={})
        old, new = then.keys() - {""}, now.keys() - {""}
        # A trial that died has no verdict of any check, and says nothing about which checks there were.
        shared = old & new if old and new else old | new
        if old - new and new - old:  # The new checks may be looser, so what the old ones failed excuses nothing.
            at_best = by_repeat(then, shared) or [Outcome.PASS] * len(by_repeat(then, old))
            change.add_worst(case, at_best, by_repeat(now, new), is_edited=True)
        elif then:
            change.add_worst(case, by_repeat(then, shared), by_repeat(now, shared), is_edited=is_new or not is_same)
        if is_new or not is_same:
            return False
        if not then:
            self.not_compared[f"did not test {requirement} before"][case] = None
        elif old and new and old != new:
            self.not_compared[f"{'some of ' * bool(shared)}its checks changed"][case] = None
        if not then or (old and not shared):
            return False
        if not (is_sure := change.add(case, by_repeat(then, shared), by_repeat(now, shared))):
            self.not_compared["an outcome is unknown"][case] = None
        return is_sure

    def settle(self, level: float = LEVEL, *, partial: bool, unfinished: bool) -> None:
        """`level` is the chance, in each direction, that any requirement of an unchanged agent counts as moved.

        An `unfinished` run is not tested, since every further look would add to that chance.
        """
        self.partial = partial
        changes = list(self.changes.values())
        moved = zip(*(beyond_chance([each.moves for each in changes], way, level) for way in (-1, 1)), strict=True)
        at_worst = beyond_chance([each.worst_moves for each in changes], -1, level)
        for change, ways, could_be_worse in zip(changes, moved, at_worst, strict=True):
            change.could_be_chance, change.could_be_worse = unfinished or not any(ways), could_be_worse

    @property
    def left_out(self) -> dict[str, Collection[str]]:
        """The cases that were not compared, or not in full, for each reason."""
        return {"removed": self.baseline.removed, "new": self.added, **self.not_compared}

    @property
    def removed_requirements(self) -> list[str]:
        return [name for name in self.baseline.tolerances if name not in self.changes]

    @property
    def doubt(self) -> str | None:
        """Why it cannot clear a release, whatever the requirements did."""
        if self.partial:
            return "this run is not whole"
        if not self.compared:
            return "no case has the same input, the same checks and a sure outcome in both runs"
        if self.baseline.partial and self.added:
            return "the baseline is not whole, and lacks some of the cases"
        if 2 * self._same < self._paired + min(len(self.added), len(self.baseline.removed)):
            return "most cases of each run are not in the other, as if the baseline were old or of another suite"
        return None


def _outcome(checks: _Checks) -> Outcome:
    """The worst of all checks and repeats. What was not tested had nothing against it."""
    return worst([Outcome.PASS, *map(_OUTCOMES.__getitem__, set("".join(checks.values())))])


def by_repeat(checks: _Checks, shared: set[str]) -> list[Outcome]:
    """Each repeat's worst outcome of these checks, or of the trial itself."""
    columns = [initials for check, initials in checks.items() if check in shared or not check]
    return [worst(map(_OUTCOMES.__getitem__, repeat)) for repeat in zip(*columns, strict=True)]
