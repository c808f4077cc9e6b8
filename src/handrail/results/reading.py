"""What every renderer reads."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate

from handrail.core.identity import differences
from handrail.core.problems import InputError
from handrail.core.review import Review
from handrail.core.trial import CaseTrials, Run
from handrail.release import Release, decide_release, summarize
from handrail.release.agreement import Agreement
from handrail.release.comparison import Comparison, compare_runs
from handrail.release.guards import GuardActivity, guard_activity
from handrail.release.matrix import Matrix, matrix_of
from handrail.release.reviews import as_seen_from, in_force, reviewed
from handrail.store import Store

_LARGEST_KEPT = 10_000_000  # bytes in the store


class Results:
    """A stored run, or several of one configuration, with the decision that is derived from them and the reviews."""

    def __init__(self, store: Store, run: Run, *more: Run) -> None:
        self.store, self.run, self.runs = store, run, (run, *more)
        if more:
            _vet_pooling(store, self.runs)

    def cases(self, *, transcripts: bool = True, only: Sequence[str] | None = None) -> Iterator[CaseTrials]:
        """The cases in order, or `only` those named. A pooled run's repeats are numbered on from the one before."""
        if only is None and self._kept is not None:
            return iter(self._kept)
        return self._read(transcripts, only)

    @cached_property
    def _kept(self) -> list[CaseTrials] | None:
        """Each report reads every case, so a run that is small enough to hold is read only once."""
        return list(self._read(True, None)) if sum(map(self.store.size, self.runs)) <= _LARGEST_KEPT else None

    def _read(self, transcripts: bool, only: Sequence[str] | None) -> Iterator[CaseTrials]:
        each_run = [self._reviewed(run, transcripts, only) for run in self.runs]
        if len(each_run) == 1:
            yield from each_run[0]
            return
        for same in zip(*each_run, strict=True):
            offsets = list(accumulate((each.case.repeats for each in same), initial=0))
            trials = (
                replace(trial, repeat=trial.repeat + offset)
                for each, offset in zip(same, offsets, strict=False)
                for trial in each.trials
            )
            yield CaseTrials(replace(same[0].case, repeats=offsets[-1]), tuple(trials))

    @cached_property
    def release(self) -> Release:
        return decide_release(self.runs, self.cases(transcripts=False))

    @cached_property
    def summary(self) -> str:
        return " ".join(summarize(self.release))

    @cached_property
    def guards(self) -> dict[str, GuardActivity]:
        return guard_activity(self.cases()) if self.run.configuration.get("policy") else {}

    @cached_property
    def matrix(self) -> Matrix | None:
        """The permission cases by tool paths, where there are any."""
        has_paths = self.run.configuration.get("tool_paths")
        return matrix_of(self.run, self.cases(transcripts=False)) if has_paths else None

    def _reviewed(self, run: Run, transcripts: bool, only: Sequence[str] | None) -> Iterator[CaseTrials]:
        reviews: dict[tuple[str, str | None], list[Review]] = {}
        for review in in_force(self.store.reviews(up_to=run)):
            reviews.setdefault((review.case, review.tool_path), []).append(as_seen_from(run, review))
        whole = None if transcripts else [case for case, _ in reviews]
        for each in self.store.cases(run, transcripts_of=whole, only=only):
            if of_case := reviews.get((each.case.id, each.case.tool_path)):
                each = replace(each, trials=tuple(reviewed(each.case, trial, of_case) for trial in each.trials))
            yield each


def comparison_of(before: Results, after: Results) -> Comparison:
    if before.run.id == after.run.id:
        raise InputError(f"Both names mean the run {before.run.id}. Try: handrail compare previous latest")
    return compare_runs(before.run, before.cases(transcripts=False), after.run, after.cases(transcripts=False))


def agreement_of(store: Store, runs: Sequence[Run]) -> Agreement:
    agreement = Agreement()
    for run in sorted(runs, key=store.runs().index, reverse=True):
        agreement.add(run, Results(store, run).cases(transcripts=False))
    return agreement


def _vet_pooling(store: Store, runs: Sequence[Run]) -> None:
    if shard := next((run for run in runs if run.shard), None):
        raise InputError(f"Run {shard.id} is a shard, which cannot be pooled. Join shards with `handrail merge`.")
    first = runs[0]
    origins = [origin for run in runs for origin in _origins(store, run)]
    for run in runs[1:]:
        changed = differences(first.configuration, run.configuration)
        if not changed and store.positions(run) != store.positions(first):
            changed = ["--case"]
        if changed:
            raise InputError(
                f"Runs {first.id} and {run.id} cannot be pooled, because they differ in: {', '.join(changed)}."
                " Use `handrail compare` for different configurations."
            )
    if twice := next((origin for origin in origins if origins.count(origin) > 1), None):
        raise InputError(f"The trials of run {twice} would be counted twice.")


def _origins(store: Store, run: Run) -> Sequence[str]:
    """The runs in which its conversations were held."""
    held = store.run(run.rescored_from) if run.rescored_from else run
    return held.merged_from or [held.id]
