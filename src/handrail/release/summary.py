"""The decision in a few plain sentences."""

import shlex
from collections.abc import Iterator
from decimal import Decimal

from handrail.core.trial import Run
from handrail.core.verdict import Outcome
from handrail.core.wording import counted, listing
from handrail.release.decision import Readiness, Release, RequirementResult


def summarize(release: Release) -> list[str]:
    """Sentences that say what blocks, what is tolerated and what is still unknown."""
    return [*_headline(release), *_blocking(release), *_tolerated(release), *_unknown(release)]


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
        if result.decision is Readiness.BLOCK:
            yield f"{result.requirement.id} blocks: it {_failures(result)}, in {listing(result.failing)}."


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
        causes += [f"went unexercised in {counted(idle, 'trial')}"] * bool(idle)
        if causes:
            within = ", within tolerance" if result.decision is Readiness.SHIP else ""
            by_cause.setdefault(" and ".join(causes) + within, []).append(result.requirement.id)
    if by_cause:
        yield f"Still unknown: {'; '.join(f'{listing(names, 6)} {cause}' for cause, names in by_cause.items())}."


def _failures(result: RequirementResult) -> str:
    trials = counted(result.counts.total(), "trial")
    whole = f" of {result.planned_in_all_shards:,}" if result.planned_in_all_shards else ""
    return f"failed {result.counts.failed:,} of {trials} (tolerance {tolerance_of(result)}{whole})"
