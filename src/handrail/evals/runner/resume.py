"""Finding the run that `--resume` means, and whether it can go on."""

from collections.abc import Sequence
from pathlib import Path

from handrail.core.errors import InputError
from handrail.core.identity import differences
from handrail.core.secrets import MASK
from handrail.core.trial import Run
from handrail.evals.runner.request import RunRequest, ci_build
from handrail.evals.suite import Suite, suite_file
from handrail.evals.suite.suite import Plan
from handrail.store import Store


def carried_over(run: Run, given: Sequence[str], unused: tuple[str, ...] = ()) -> list[str]:
    """An earlier run's `--set`, and then those given now. Keys that start with one of `unused` do not matter."""
    keys = {each.partition("=")[0] for each in given}
    kept = [each for each in run.overrides if each.partition("=")[0] not in keys and not each.startswith(unused)]
    if lost := next((each.partition("=")[0] for each in kept if MASK in each), None):
        raise InputError(f"Run {run.id} had a secret in --set {lost}, which was not stored. Give it again.")
    return [*kept, *given]


def last_run(folder: Path, request: RunRequest, variant: str | None) -> Run | None:
    """The suite's latest run, passing over finished tries of single cases."""
    with Store.open(folder, create=True) as store:
        file = store.relative(suite_file(request.path))
        runs = (run for run in store.runs() if (run.file, run.variant, run.seed) == (file, variant, None))
        return next((run for run in runs if _is_meant(run, request, store.is_complete(run))), None)


def _is_meant(run: Run, request: RunRequest, finished: bool) -> bool:
    if asked := request.shard:
        if not run.shard or (str(run.shard), run.shard.build) != (str(asked), asked.build):
            return False
    elif ci_build() not in (None, run.build):
        return False  # CI's cache has kept it, and an agent behind a URL may have changed since.
    elif run.shard:
        return not finished
    return request.selects or not run.unselected or not finished


def can_resume(folder: Path, run: Run, suite: Suite, request: RunRequest) -> bool:
    """Whether the run is of this same configuration. Raises `InputError` if it is unfinished and of another."""
    with Store.open(folder) as store:
        store.hide(suite.hidden)
        changed = differences(run.configuration, store.kept(suite.configuration))
        cases, finished = store.case_ids(run), store.is_complete(run)
        if _repeats_differ(store, run, suite, request.repeats or run.forced_repeats):
            changed.append("--repeats" if request.repeats else "repeats")
    if request.selects and not _has_selected(run, cases, request.selected(suite)):
        changed.append("--case" if request.only else "--tag")
    if (before := request.baseline_for(suite)) and before.baseline.run != (run.baseline and run.baseline.run):
        changed.append("--baseline")
    if changed and (request.retry_errors or not finished):
        raise InputError(
            f"Run {run.id} cannot be resumed, because this changed since it started: {', '.join(changed)}."
            " Undo that, or start a new run without --resume."
        )
    return not changed


def _repeats_differ(store: Store, run: Run, suite: Suite, forced: int | None) -> bool:
    """They are no part of the configuration, so that runs of different lengths can be pooled."""
    had = {each.case.name: each.case.repeats for each in store.cases(run, transcripts_of=())}
    return any(had[case.name] != (forced or case.repeats) for case in suite.plan if case.name in had)


def _has_selected(run: Run, cases: Sequence[str], selected: Plan) -> bool:
    return run.shard.selection == selected.hash if run.shard else {case.id for case in selected} == set(cases)
