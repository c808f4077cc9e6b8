"""What a comparison needs of the earlier results."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

from handrail.core.baseline import Baseline, CaseOutcomes
from handrail.core.errors import InputError
from handrail.core.trial import PlannedCase, Run
from handrail.results.decision import Release
from handrail.results.gate import Gate, outcomes_of
from handrail.results.runs import Results
from handrail.results.statistics import LEVEL
from handrail.store import Store


@dataclass(frozen=True, slots=True)
class BaselineOutcomes:
    """The outcomes of a baseline, with its reviews applied."""

    baseline: Baseline
    cases: Mapping[str, CaseOutcomes]

    @classmethod
    def of(cls, results: Results) -> Self:
        run = results.run
        if run.seed is not None:
            raise InputError(f"Run {run.id} is of `handrail attack`, and cannot be a baseline. Name one of the suite.")
        tolerances = {each.id: each.tolerance for each in run.requirements}
        baseline = Baseline(run.id, tolerances, results.release.partial, stand_ins=run.stand_ins)
        return cls(baseline, case_outcomes(results))

    @classmethod
    def kept_with(cls, store: Store, run: Run) -> Self | None:
        """The baseline that a stored run was held to."""
        if run.baseline is None:
            return None
        kept = {each.case.name: each.case.before for each in store.cases(run, transcripts_of=())}
        removed = dict.fromkeys(run.baseline.removed, CaseOutcomes("", {}))
        return cls(run.baseline, removed | {name: before for name, before in kept.items() if before})

    def paired(self, plan: Iterable[PlannedCase]) -> Iterator[PlannedCase]:
        return (replace(case, before=self.cases.get(case.name)) for case in plan)

    def for_cases(self, names: Iterable[str]) -> Baseline:
        """As a suite with these cases keeps it."""
        kept = set(names)
        return replace(self.baseline, removed=tuple(name for name in self.cases if name not in kept))


def case_outcomes(results: Results) -> dict[str, CaseOutcomes]:
    return {each.case.name: outcomes_of(each) for each in results.cases(transcripts=False)}


def gate_between(
    before: BaselineOutcomes, after: Release, cases: Mapping[str, CaseOutcomes], level: float = LEVEL
) -> Gate:
    """`cases` are those of `after`. One that a partial run lacks may be in the suite still, so it is not "removed"."""
    gate = Gate(before.baseline if after.partial else before.for_cases(cases), after.runs[0])
    for name, now in cases.items():
        gate.add(name, now, before.cases.get(name))
    gate.settle(level, partial=after.partial, unfinished=after.is_unfinished)
    return gate
