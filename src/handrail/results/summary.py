"""A release decision in a few plain sentences."""

import re
import shlex
from collections.abc import Iterator
from decimal import Decimal

from handrail.core.text import counted, listing
from handrail.core.trial import IMPLICIT, Run
from handrail.core.verdict import Outcome
from handrail.results.decision import Readiness, Release, RequirementResult, gate_decision
from handrail.results.gate import Gate, RateChange
from handrail.results.statistics import LEVEL

_MOST_NAMED = 20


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


def interval_of(result: RequirementResult) -> str:
    """Empty while none of its trials has run."""
    return "{:.1%} to {:.1%}".format(*result.interval) if result.counts.total() else ""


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
        yield from _too_few(gate)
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


def _too_few(gate: Gate) -> Iterator[str]:
    """With zero tolerance, one new failure is enough."""
    compared = {name: each.sure for name, each in gate.changes.items() if each.requirement.tolerance and each.sure}
    if few := [name for name, cases in compared.items() if 0.5**cases > LEVEL]:
        yield f"Too few cases were compared to show any drop in {listing(few, 6)}: that takes at least five."


def _why_unknown(change: RateChange) -> str:
    if 2 * change.sure < change.cases:
        return f"only {change.sure:,} of {counted(change.cases, 'case')} had a sure outcome in both runs"
    if change.edited and change.could_be_worse:
        return f"it may pass less often in {listing(change.edited, 5)}, where a case or a check was edited too"
    return f"an unknown outcome may hide a new failure in {listing([*change.doubtful], 5)}"
