"""From trials to ship, block or inconclusive."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from handrail.core.identity import differences
from handrail.core.trial import CaseTrials, PlannedCase, Requirement, Run, Trial
from handrail.core.verdict import Outcome, worst
from handrail.release.counts import Counts
from handrail.release.statistics import pass_k, wilson


class Readiness(StrEnum):
    """A release decision, worst first."""

    BLOCK = "block"
    INCONCLUSIVE = "inconclusive"
    SHIP = "ship"


@dataclass(slots=True)
class RequirementResult:
    """How one requirement fared."""

    requirement: Requirement
    planned_in_all_shards: int | None = None
    """Where the run is only one of them."""
    partial: bool = False
    """The run is incomplete, left cases out, or is of two configurations."""
    counts: Counts = field(default_factory=Counts)
    checks: dict[str, Counts] = field(default_factory=lambda: defaultdict(Counts))
    """The trials' outcomes for each check alone, by its label."""
    always_failing: list[str] = field(default_factory=list)
    """The cases that failed, and never passed."""
    flaky: list[str] = field(default_factory=list)
    """The cases that both failed and passed."""
    tallies: Counter[tuple[int, int]] = field(default_factory=Counter)
    """How many cases had each number of passes and of planned repeats."""

    def add(self, case: PlannedCase, trials: Sequence[Trial]) -> None:
        outcomes = []
        for trial in trials:
            by_check = defaultdict(list)
            for verdict in trial.verdicts:
                if verdict.requirement == self.requirement.id:
                    by_check[verdict.check].append(verdict.standing)
            for label, seen in by_check.items():
                self.checks[label][worst(seen)] += 1
            outcomes.append(outcome := trial.outcome_for(self.requirement.id))
            self.counts[outcome] += 1
        self.tallies[outcomes.count(Outcome.PASS), case.repeats] += 1
        if Outcome.FAIL in outcomes:
            (self.flaky if Outcome.PASS in outcomes else self.always_failing).append(case.name)

    @property
    def failing(self) -> list[str]:
        return [*self.always_failing, *self.flaky]

    @property
    def cases(self) -> int:
        return self.tallies.total()

    @property
    def repeats(self) -> int:
        """The number that each of its cases has, at least."""
        return min((repeats for _, repeats in self.tallies), default=1)

    @property
    def planned(self) -> int:
        return sum(repeats * cases for (_, repeats), cases in self.tallies.items())

    @property
    def rate(self) -> float:
        """The mean of the cases' own pass rates."""
        return pass_k(self.tallies, 1)[0]

    @property
    def interval(self) -> tuple[float, float]:
        # Repeats of a case are not independent, so they do not narrow the interval.
        return wilson(self.rate, self.cases)

    @property
    def pass_k(self) -> tuple[float, ...]:
        return pass_k(self.tallies, self.repeats)

    @property
    def decision(self) -> Readiness:
        # Against the planned trials, so that an unfinished run or a shard blocks only if the whole run would.
        tolerated = self.requirement.tolerance * (self.planned_in_all_shards or self.planned) / 100
        if self.counts.failed > tolerated:
            return Readiness.BLOCK
        if self.partial or not self.planned or self.counts.failed + self.counts.unknown > tolerated:
            return Readiness.INCONCLUSIVE
        return Readiness.SHIP


@dataclass(frozen=True, slots=True)
class Release:
    """The decision on one run, or on several runs of one configuration."""

    runs: Sequence[Run]
    requirements: Sequence[RequirementResult]
    counts: Counts
    planned: int
    overruled: int = 0
    """The trials in which a review changed a verdict."""
    drifted: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each tool path whose configuration changed during the run, the parts that did."""
    tags: Mapping[str, Counts] = field(default_factory=dict)
    """The trials' outcomes for each tag, the lowest pass rate first."""

    @property
    def partial(self) -> bool:
        """It is incomplete, left cases out, or is of two configurations."""
        return bool(self.missing or self.drifted or any(run.left_out or run.shard for run in self.runs))

    @property
    def missing(self) -> int:
        """The trials that have not been run."""
        return self.planned - self.counts.total()

    @property
    def decision(self) -> Readiness:
        decisions = {result.decision for result in self.requirements}
        return next((each for each in Readiness if each in decisions), Readiness.INCONCLUSIVE)


def decide_release(runs: Sequence[Run], cases: Iterable[CaseTrials]) -> Release:
    """Reads the cases once, and keeps only counts and the names of those that failed."""
    whole = runs[0].shard.trials if runs[0].shard else {}
    results = {each.id: RequirementResult(each, whole.get(each.id)) for each in runs[0].requirements}
    counts, planned, overruled = Counts(), 0, 0
    configurations: dict[str, Mapping[str, Any]] = {}
    drifted: dict[str, Sequence[str]] = {}
    tags: dict[str, Counts] = defaultdict(Counts)
    for each in cases:
        planned += each.case.repeats
        for trial in each.trials:
            counts[outcome := trial.outcome] += 1
            for tag in set(each.case.tags):
                tags[tag][outcome] += 1
            if (evidence := trial.evidence) and evidence.settled:
                first = configurations.setdefault(evidence.tool_path, evidence.configuration)
                if changed := differences(first, evidence.configuration):
                    drifted[evidence.tool_path] = changed
            if trial.reviews:
                overruled += any(verdict.standing is not verdict.outcome for verdict in trial.verdicts)
        for requirement in each.case.requirements:
            results[requirement].add(each.case, each.trials)
    worst_first = dict(sorted(tags.items(), key=lambda pair: (pair[1].passed / pair[1].total(), pair[0])))
    release = Release(runs, list(results.values()), counts, planned, overruled, drifted, worst_first)
    for result in results.values():
        result.partial = release.partial
    return release
