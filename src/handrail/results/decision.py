"""From trials to ship, block or inconclusive, and that decision in a few plain sentences."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from enum import StrEnum
from typing import Any

from handrail.core.identity import differences
from handrail.core.text import counted, listing
from handrail.core.trial import IMPLICIT, CaseTrials, PlannedCase, Requirement, Run, Trial
from handrail.core.verdict import Outcome, worst
from handrail.results.attacks import Attacks
from handrail.results.gate import Gate, RateChange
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
            gate.add(each, each.case.before)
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


def summarize(release: Release) -> list[str]:
    """Sentences that say what blocks, what is tolerated and what is still unknown."""
    if release.recorded:
        return re.split(r"(?<=passed\.) ", release.recorded.summary, maxsplit=1)
    if release.attacks:
        return [*release.attacks.sentences(), *release.remarks]
    changes = gate_sentences(release.gate) if release.gate else ()
    rest = [*_tolerated(release), *_unknown(release), *_unproven(release)]
    return [*_headline(release), *_blocking(release), *changes, *rest]


def shown_name(requirement: str) -> str:
    """A requirement's id, or plain words for the one that the user did not write and so would not know."""
    return "the cases' own checks" if requirement == IMPLICIT.id else requirement


def tolerance_of(result: RequirementResult) -> str:
    tolerance: Decimal = result.requirement.tolerance
    return f"{tolerance.normalize():f}%" if tolerance else "zero"


def _headline(release: Release) -> Iterator[str]:
    run = release.runs[0]
    passed = f"{release.counts.passed:,} of {counted(release.counts.total(), 'trial')} passed"
    yield {
        Readiness.SHIP: f"Ship: every requirement holds, and {passed}.",
        Readiness.BLOCK: f"Do not ship: {passed}.",
        Readiness.INCONCLUSIVE: f"Not ready to decide: {passed}.",
    }[release.decision]
    yield from release.remarks
    yield from _lacking(release)
    for path, parts in release.drifted.items():
        yield f"These results are of two configurations: on the path {path}, {listing(parts)} changed in mid-run."
    if run.not_covered:
        yield f"Not covered: {listing([f'{case}@{path}' for case, path, _ in run.not_covered])}."
    if len(release.runs) > 1:
        yield f"This pools {len(release.runs)} runs of one configuration."
    if run.rescored_from:
        yield f"This scores the replies of run {run.rescored_from} again, and tests no later change to the agent."
    if release.overruled:
        yield f"A review overruled the checks in {counted(release.overruled, 'trial')}."
    if len(run.stand_ins) == 1:
        yield f"A stand-in played the {run.stand_ins[0]}, so this says nothing about a real one."
    elif run.stand_ins:
        yield f"Stand-ins played the {listing(run.stand_ins)}, so this says nothing about real ones."


def _lacking(release: Release) -> Iterator[str]:
    run = release.runs[0]
    if run.shard:
        yield (
            f"This is shard {run.shard}, which cannot clear a release, and each tolerance is a share of all the shards."
            " Join them with `handrail merge`."
        )
    if release.missing:
        yield (
            f"The run is incomplete, so it cannot clear a release: {release.missing:,} of"
            f" {counted(release.planned, 'trial')} did not run. Finish it with `handrail run {_to_resume(run)}`."
        )
    if run.unselected:
        yield f"The run is partial, so it cannot clear a release: it left out {counted(run.unselected, 'case')}."


def _to_resume(run: Run) -> str:
    if run.shard is None:
        return "--resume"
    build = f" --build {shlex.quote(run.shard.build)}" if run.shard.build else ""
    return f"--shard {run.shard}{build} --resume"


def _blocking(release: Release) -> Iterator[str]:
    for result in release.requirements:
        if result.by_tolerance is Readiness.BLOCK:
            yield f"{_blocks(result.requirement.id)} {_failures(result)}, in {listing(result.failing)}."


def _blocks(name: str) -> str:
    return f"{shown_name(name).capitalize()} block: they" if name == IMPLICIT.id else f"{name} blocks: it"


def _tolerated(release: Release) -> Iterator[str]:
    results = [each for each in release.requirements if each.counts.failed and each.decision is not Readiness.BLOCK]
    if results:
        heading = "Tolerated so far" if release.runs[0].shard else "Tolerated"
        yield f"{heading}: {'; '.join(f'{each.requirement.id} {_failures(each)}' for each in results)}."


def _unknown(release: Release) -> Iterator[str]:
    by_cause: dict[str, list[str]] = {}
    for result in release.requirements:
        errors, idle = result.counts[Outcome.ERROR], result.counts[Outcome.NOT_EXERCISED]
        causes = [f"could not be checked in {counted(errors, 'trial')}"] * bool(errors)
        causes += [f"had nothing to check in {counted(idle, 'trial')}"] * bool(idle)
        if causes:
            within = ", within tolerance" if result.decision is Readiness.SHIP else ""
            by_cause.setdefault(" and ".join(causes) + within, []).append(shown_name(result.requirement.id))
    if by_cause:
        yield f"Still unknown: {'; '.join(f'{listing(names, 6)} {cause}' for cause, names in by_cause.items())}."
    if not release.partial and (untested := [each.requirement.id for each in release.requirements if not each.planned]):
        yield f"No case tests {listing(untested, 6)}."


def _unproven(release: Release) -> Iterator[str]:
    """What holds a release back is said of each requirement. Of a run that ships, only the weakest proof is."""
    by_proof: dict[tuple[Decimal | None, str], list[str]] = {}
    for result in sorted(release.requirements, key=lambda each: each.cases):
        matters = release.decision is Readiness.SHIP or (result.is_unproven and result.decision is not Readiness.BLOCK)
        if matters and (proof := result.proof) and not proof.shown:
            key = result.requirement.confidence, proof.text
            by_proof.setdefault(key, []).append(shown_name(result.requirement.id))
    for (confidence, text), names in by_proof.items():
        if confidence is None:
            others = sum(map(len, by_proof.values())) - len(names)
            also = f" The same holds for {counted(others, 'other requirement')}." * bool(others)
            yield f"This proves little about {listing(names, 3)}: {text}.{also}"
            return
        yield f"Not proven at {confidence.normalize():f}% confidence, for {listing(names, 6)}: {text}."


def _failures(result: RequirementResult) -> str:
    trials = counted(result.counts.total(), "trial")
    whole = f" of {result.planned_in_all_shards:,}" if result.planned_in_all_shards else ""
    return f"failed {result.counts.failed:,} of {trials} (tolerance {tolerance_of(result)}{whole})"


def p_text(p: float) -> str:
    return f"{p:.2f}" if p >= 0.1 else f"{p:.3f}" if p >= 0.001 else "below 0.001"


_MOST_NAMED = 20


def gate_sentences(gate: Gate) -> Iterator[str]:
    """What got worse or may have, and then all that the comparison leaves out."""
    baseline = f"the baseline, run {gate.baseline.run}"
    for name, each in gate.changes.items():
        if each.is_worse:
            cases = f", newly failing in {listing(each.newly_failing)}" if each.newly_failing else ""
            yield (
                f"{_blocks(name)} passed {each.before:.1%} in the baseline and {each.after:.1%} now, which is worse"
                f" beyond chance (p-value {p_text(each.one_sided)}){cases}."
            )
        elif each.is_unknown and not each.blocks and not gate.doubt:
            yield f"Whether {shown_name(name)} got worse is not known: {_why_unknown(each)}."
    if broken := {name: each.newly_failing for name, each in gate.changes.items() if each.breaks_zero_tolerance}:
        said = "; ".join(f"{shown_name(name)} in {listing(cases)}" for name, cases in broken.items())
        yield f"Newly failing since the baseline, with zero tolerance: {said}."
    if gate.doubt:
        yield f"Whether it is worse than {baseline}, is not known: {gate.doubt}."
    elif gate_decision(gate) is Readiness.SHIP:
        yield f"In the {counted(gate.compared, 'case')} compared with {baseline}, nothing is worse beyond chance."
    tolerances = gate.baseline.tolerances
    loosened = [name for name, each in gate.changes.items() if each.requirement.tolerance > tolerances.get(name, 100)]
    for heading, names in {
        "Requirements that were removed": gate.removed_requirements,
        "Requirements that now tolerate more": loosened,
        "Requirements with no case to compare": [name for name, each in gate.changes.items() if not each.cases],
    }.items():
        if names:
            yield f"{heading}: {listing([*map(shown_name, names)], _MOST_NAMED)}."
    for why, left_out in gate.left_out.items():
        if left_out:
            yield f"Not compared ({why}): {listing([*left_out], _MOST_NAMED)}."
    if others := [part for part in gate.baseline.stand_ins if part not in gate.run.stand_ins]:
        yield f"In the baseline, a stand-in played the {listing(others)}."


def _why_unknown(change: RateChange) -> str:
    if 2 * change.sure < change.cases:
        return f"only {change.sure:,} of {counted(change.cases, 'case')} had a sure outcome in both runs"
    if change.edited and change.could_be_worse:
        return f"it passes less often in {listing(change.edited, 5)}, where the case or the requirement was edited too"
    return f"an unknown outcome may hide a new failure in {listing(change.doubtful, 5)}"
