"""From trials to ship, block or inconclusive."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from enum import StrEnum
from typing import Any

from handrail.core.identity import differences
from handrail.core.text import counted
from handrail.core.trial import CaseTrials, PlannedCase, Requirement, Run, Trial
from handrail.core.verdict import Outcome, worst
from handrail.results.attacks import Attacks
from handrail.results.gate import Gate, RateChange, outcomes_of
from handrail.results.statistics import USUAL_CONFIDENCE, Counts, cases_to_show, pass_k, wilson

_IN_PLACE_OF_ZERO = Decimal(5)
"""No number of cases shows that something never happens, so zero tolerance is held to this percentage."""


class Readiness(StrEnum):
    """A release decision, worst first."""

    BLOCK = "block"
    INCONCLUSIVE = "inconclusive"
    SHIP = "ship"


@dataclass(frozen=True, slots=True)
class Proof:
    """Whether a requirement's cases show that its true rate of failure is under `rate`."""

    shown: bool
    rate: float
    cases_needed: int | None
    required: bool
    text: str


@dataclass(frozen=True, slots=True)
class Recorded:
    """What a `results.json` says of its run. The file lacks some of what it takes to derive that."""

    decision: Readiness
    partial: bool
    summary: str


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
    change: RateChange | None = None
    """From the baseline."""
    recorded: Readiness | None = None
    """Its decision, where it was read from a file."""
    recorded_proof: Proof | None = None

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
    def proof(self) -> Proof | None:
        """None where not all of its cases have been run."""
        if self.partial or not self.cases or self.recorded_proof:
            return self.recorded_proof
        tolerance, confidence = self.requirement.tolerance, self.requirement.confidence
        limit = (tolerance or _IN_PLACE_OF_ZERO).normalize()
        needed = cases_to_show(rate := float(limit / 100), 1 - self.rate, confidence or USUAL_CONFIDENCE)
        clean = sum(cases for (passes, repeats), cases in self.tallies.items() if passes == repeats)
        seen, claim = f"{clean:,} of {self.cases:,}", f"a rate under {limit:f}%"
        if shown := needed is not None and self.cases >= needed:
            text = f"{seen} shows {claim}" + ("" if tolerance else ", and no number shows zero")
        else:
            remedy = f"that takes {counted(needed, 'case')}" if needed else "no number of cases can"
            text = f"{seen} cannot show {claim}; {'at this rate ' * (clean < self.cases)}{remedy}"
            text += ", and repeats add none" * bool(needed and self.repeats > 1)
        return Proof(shown, rate, needed, confidence is not None, text)

    @property
    def is_unproven(self) -> bool:
        """It asks for a confidence that its cases do not give."""
        return self.requirement.confidence is not None and (proof := self.proof) is not None and not proof.shown

    @property
    def decision(self) -> Readiness:
        if self.change is None:
            return self.recorded or self.by_tolerance
        return worst_decision([self.by_tolerance, _change_decision(self.change)])

    @property
    def by_tolerance(self) -> Readiness:
        """Its decision if there were no baseline."""
        # Against the planned trials, so that an unfinished run or a shard blocks only if the whole run would.
        tolerated = self.requirement.tolerance * (self.planned_in_all_shards or self.planned) / 100
        if self.counts.failed > tolerated:
            return Readiness.BLOCK
        if self.partial or not self.planned or self.counts.failed + self.counts.unknown > tolerated:
            return Readiness.INCONCLUSIVE
        return Readiness.INCONCLUSIVE if self.is_unproven else Readiness.SHIP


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
    recorded: Recorded | None = None
    gate: Gate | None = None
    """The comparison with its baseline."""
    attacks: Attacks | None = None
    """What came of an attack run, which can block a release and never clear one."""
    remarks: Sequence[str] = ()
    """Sentences on how its trials came about: a stop, reused verdicts and retries."""

    @property
    def partial(self) -> bool:
        """It is incomplete, left cases out, or is of two configurations."""
        if self.recorded:
            return self.recorded.partial
        return bool(self.missing or self.drifted or any(run.left_out or run.shard for run in self.runs))

    @property
    def is_unfinished(self) -> bool:
        """More of its trials are to come, here or in other shards."""
        return bool(self.missing or self.runs[0].shard)

    @property
    def missing(self) -> int:
        """The trials that have not been run."""
        return self.planned - self.counts.total()

    @property
    def decision(self) -> Readiness:
        if self.recorded:
            return self.recorded.decision
        if self.attacks:
            return Readiness.BLOCK if self.attacks.outcome == "broken" else Readiness.INCONCLUSIVE
        decisions = [result.decision for result in self.requirements]
        return worst_decision([*decisions, gate_decision(self.gate)] if self.gate else decisions)


def worst_decision(decisions: Sequence[Readiness]) -> Readiness:
    """Of none, it is inconclusive."""
    return next((each for each in Readiness if each in decisions), Readiness.INCONCLUSIVE)


def _change_decision(change: RateChange) -> Readiness:
    return Readiness.BLOCK if change.blocks else Readiness.INCONCLUSIVE if change.is_unknown else Readiness.SHIP


def gate_decision(gate: Gate) -> Readiness:
    """What the comparison alone says."""
    whole = Readiness.INCONCLUSIVE if gate.doubt else Readiness.SHIP
    return worst_decision([whole, *map(_change_decision, gate.changes.values())])


def decide_release(runs: Sequence[Run], cases: Iterable[CaseTrials]) -> Release:
    """Reads the cases once, and keeps only counts and the names of those that failed."""
    whole = runs[0].shard.trials if runs[0].shard else {}
    results = {each.id: RequirementResult(each, whole.get(each.id)) for each in runs[0].requirements}
    counts, planned, overruled = Counts(), 0, 0
    configurations: dict[str, Mapping[str, Any]] = {}
    drifted: dict[str, Sequence[str]] = {}
    tags: dict[str, Counts] = defaultdict(Counts)
    gate = Gate(runs[0].baseline, runs[0]) if runs[0].baseline else None
    for each in cases:
        if gate:
            gate.add(each.case.name, outcomes_of(each), each.case.before)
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
    release = Release(runs, list(results.values()), counts, planned, overruled, drifted, worst_first, gate=gate)
    if gate:
        gate.settle(partial=release.partial, unfinished=release.is_unfinished)
    for name, result in results.items():
        result.partial, result.change = release.partial, gate.changes[name] if gate else None
    return release
