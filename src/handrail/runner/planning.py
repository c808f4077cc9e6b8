"""Starting a run, or finding the one to resume."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from handrail.core.identity import differences
from handrail.core.problems import InputError, near
from handrail.core.secrets import MASK
from handrail.core.trial import Run, Shard
from handrail.evidence import preflight
from handrail.results import import_reviews
from handrail.runner.sharding import split
from handrail.store import Store
from handrail.suite import Suite, load_suite, suite_file
from handrail.suite.plan import Plan


@dataclass(frozen=True, slots=True)
class RunRequest:
    path: Path
    overrides: Sequence[str] = ()
    only: Sequence[str] = ()
    """The ids of the cases to run, where not all."""
    repeats: int | None = None
    resume: bool = False
    reviews: Path | None = None
    """A file of reviews to read, in place of the suite's."""
    tags: Sequence[str] = ()
    """The cases with any of these are run too, and no others."""
    shard: Shard | None = None
    """The part of those cases to run."""

    @property
    def selects(self) -> bool:
        return bool(self.only or self.tags)


@contextmanager
def open_run(folder: Path, request: RunRequest) -> Iterator[tuple[Store, Suite, Run]]:
    """Loads the suite, and stores the run's plan before any trial, so that what is missing later can be seen."""
    last = _last_run(folder, request) if request.resume else None
    overrides = carried_over(last, request.overrides) if last else request.overrides
    suite = load_suite(request.path, overrides)
    if last and not _can_resume(folder, last, suite, request):
        # The last run is finished, and a new one must not take on its --set.
        last, overrides = None, request.overrides
        suite = load_suite(request.path, overrides)
    if suite.uses_fixtures:
        preflight(suite.workspace, suite.environment)
    plan = _selected(suite, request)
    if request.repeats:
        plan = Plan(replace(case, repeats=request.repeats) for case in plan)
    with Store.open(folder, create=True) as store:
        store.hide(suite.secrets)
        if file := request.reviews or suite.reviews:
            import_reviews(store, file)
        if last:
            yield store, suite, last
        else:
            shard, plan, positions = split(plan, request.shard) if request.shard else (None, plan, None)
            run = replace(new_run(store, suite, len(plan), request.repeats, overrides), shard=shard)
            yield store, suite, store.add_run(run, plan, positions)


def new_run(store: Store, suite: Suite, cases: int, repeats: int | None, overrides: Sequence[str]) -> Run:
    now = datetime.now(UTC)
    return Run(
        id=f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}",
        started=now.isoformat(timespec="seconds"),
        suite=suite.name,
        file=store.relative(suite.file),
        requirements=suite.requirements,
        repeats=repeats or suite.settings.repeats,
        configuration=suite.configuration,
        overrides=tuple(overrides),
        left_out=len(suite.plan) - cases + suite.left_out,
        stand_ins=suite.stand_ins,
        not_covered=suite.not_covered,
        system_prompt=suite.settings.system_prompt,
        forced_repeats=repeats,
    )


def carried_over(run: Run, given: Sequence[str], unused: tuple[str, ...] = ()) -> list[str]:
    """An earlier run's `--set`, and then those given now. Keys that start with one of `unused` do not matter."""
    keys = {each.partition("=")[0] for each in given}
    kept = [each for each in run.overrides if each.partition("=")[0] not in keys and not each.startswith(unused)]
    if lost := next((each.partition("=")[0] for each in kept if MASK in each), None):
        raise InputError(f"Run {run.id} had a secret in --set {lost}, which was not stored. Give it again.")
    return [*kept, *given]


def _selected(suite: Suite, request: RunRequest) -> Plan:
    if not request.selects:
        return suite.plan
    ids = dict.fromkeys(case.id for case in suite.plan)
    for name in request.only:
        if name not in ids:
            raise InputError(f'--case: {suite.file} has no case "{name}".{near(name, ids)}')
    tags = dict.fromkeys(tag for case in suite.plan for tag in case.tags)
    for tag in request.tags:
        if tag not in tags:
            raise InputError(f'--tag: {suite.file} has no case with the tag "{tag}".{near(tag, tags)}')
    only, wanted = set(request.only), set(request.tags)
    return Plan(case for case in suite.plan if case.id in only or wanted.intersection(case.tags))


def _last_run(folder: Path, request: RunRequest) -> Run | None:
    """The suite's latest run, passing over finished tries of single cases."""
    with Store.open(folder, create=True) as store:
        file = store.relative(suite_file(request.path))
        runs = (run for run in store.runs() if run.file == file)
        return next((run for run in runs if _is_meant(run, request, store.is_complete(run))), None)


def _is_meant(run: Run, request: RunRequest, finished: bool) -> bool:
    if asked := request.shard:
        if not run.shard or (str(run.shard), run.shard.build) != (str(asked), asked.build):
            return False
    elif run.shard:
        return not finished
    return request.selects or not run.unselected or not finished


def _can_resume(folder: Path, run: Run, suite: Suite, request: RunRequest) -> bool:
    """Whether the run is of this same configuration. Raises `InputError` if it is unfinished and of another."""
    with Store.open(folder) as store:
        store.hide(suite.secrets)
        changed = differences(run.configuration, store.kept(suite.configuration))
        cases, finished = store.case_ids(run), store.is_complete(run)
        if _repeats_differ(store, run, suite, request.repeats or run.forced_repeats):
            changed.append("--repeats" if request.repeats else "repeats")
    if request.selects and not _has_selected(run, cases, _selected(suite, request)):
        changed.append("--case" if request.only else "--tag")
    if changed and not finished:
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
