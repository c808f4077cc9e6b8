"""What a comparison needs of the earlier results."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

from handrail.core.baseline import Baseline, CaseOutcomes
from handrail.core.errors import InputError
from handrail.core.trial import PlannedCase, Run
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
        return cls(baseline, {each.case.name: outcomes_of(each) for each in results.cases(transcripts=False)})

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


def gate_between(before: Results, after: Results, level: float = LEVEL) -> Gate:
    earlier, release = BaselineOutcomes.of(before), after.release
    gate, names = Gate(earlier.baseline, after.run), []
    for each in after.cases(transcripts=False):
        gate.add(each, earlier.cases.get(each.case.name))
        names.append(each.case.name)
    if not release.partial:  # Otherwise a case that it lacks may be in the suite still.
        gate.baseline = earlier.for_cases(names)
    gate.settle(level, partial=release.partial, unfinished=release.is_unfinished)
    return gate
