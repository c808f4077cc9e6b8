"""Storing the plan of a request, as one run or one for each variant, and completing it."""

import secrets
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from handrail.core.errors import InputError
from handrail.core.text import listing, well_formed
from handrail.core.trial import PlannedCase, Run
from handrail.evals.permission_tests.evidence.fixture import preflight
from handrail.evals.runner.account import Account
from handrail.evals.runner.cluster.connection import on_cluster
from handrail.evals.runner.estimate import Estimate
from handrail.evals.runner.request import RunRequest, ci_build, split
from handrail.evals.runner.resume import can_resume, carried_over, last_run
from handrail.evals.runner.trials import OnTrial, count_waiting, run_trials
from handrail.evals.suite import Suite, load_suite
from handrail.evals.suite.overrides import VariantNeeded, choosing, chosen_in
from handrail.evals.suite.suite import Plan
from handrail.providers.settings import require_keys
from handrail.results.baseline import BaselineOutcomes
from handrail.results.review_log import import_reviews
from handrail.results.runs import Results
from handrail.results.variants import Variants, results_of
from handrail.store import Store

Watch = Callable[[Store, Run], AbstractContextManager[OnTrial]]
"""It is entered once the run is stored, and yields the function to call as each trial ends."""


def _unwatched(store: Store, run: Run) -> AbstractContextManager[OnTrial]:
    return nullcontext(lambda trial: None)


@dataclass(frozen=True, slots=True)
class Runs:
    """The stored plans of a request: one run, or one for each variant."""

    store: Store
    request: RunRequest
    planned: Sequence[tuple[Suite, Run]]
    on_ray: Callable[..., Coroutine[None, None, None]] | None = None

    async def complete(self, watch: Watch = _unwatched) -> None:
        """Runs the trials that they lack. Variants take turns, so that none slows another's replies."""
        request = self.request
        for suite, run in self.planned:
            trials = run_trials
            if self.on_ray:
                trials = partial(self.on_ray, overrides=carried_over(run, choosing(run.variant, request.overrides)))
            with watch(self.store, run) as on_trial:
                account = Account(self.store, run, suite, request.budget, request.cache)
                concurrency = request.concurrency or suite.settings.concurrency
                await trials(account, concurrency, on_trial, retry_errors=request.retry_errors)

    @property
    def results(self) -> Results | Variants:
        return results_of(self.store, [run for _, run in self.planned])


@contextmanager
def open_runs(folder: Path, request: RunRequest) -> Iterator[Runs]:
    """Loads every variant, and stores each plan before any trial, so that what is missing later can be seen."""
    with ExitStack() as opened:
        on_ray = None if request.cluster is None else opened.enter_context(on_cluster(request.cluster))
        loaded = _load_variants(folder, request)
        for each in loaded:
            require_keys(each.suite.called, each.suite.file)
            request.budget.require_prices(each.suite)
            if each.suite.plan.uses_fixtures:
                preflight(each.suite.workspace, each.suite.environment)
        store = opened.enter_context(Store.open(folder, create=True))
        # A variant that starts anew beside one that is resumed must not be `latest` alone.
        group = next((each.resumes.group for each in loaded if each.resumes), None) or new_run_id()
        planned = [(each.suite, opened.enter_context(_stored_plan(store, each, request, group))) for each in loaded]
        yield Runs(store, request, planned, on_ray)


def dry_run(folder: Path, request: RunRequest) -> Estimate:
    """Counts the calls of the trials that the request would run."""
    estimate = Estimate()
    for each in _load_variants(folder, request):
        if each.resumes:
            with Store.open(folder) as store:
                counts = count_waiting(store, each.resumes, request.retry_errors)
        else:
            plan = split(each.plan, request.shard)[1] if request.shard else each.plan
            counts = Counter({case.name: case.repeats for case in plan})
        estimate.add(each.suite, counts)
    return estimate


@dataclass(frozen=True, slots=True)
class _Loaded:
    suite: Suite
    plan: Plan
    overrides: Sequence[str]
    resumes: Run | None


def _load_variants(folder: Path, request: RunRequest) -> list[_Loaded]:
    if not (names := request.variants):
        try:
            return [_load(folder, request)]
        except VariantNeeded as needed:
            names = needed.names
    each = (replace(request, overrides=choosing(name, request.overrides)) for name in dict.fromkeys(names))
    loaded = [_load(folder, one) for one in each]
    anew = [str(one.suite.settings.variant) for one in loaded if not one.resumes]
    gated = next((one.resumes for one in loaded if one.resumes and one.resumes.baseline), None)
    if anew and gated and not request.baselines:
        raise InputError(
            f"Run {gated.id} is held to a baseline, but {listing(anew)} would start anew beside it with none."
            " Give --baseline again, or resume only some variants with --variant."
        )
    return loaded


def _load(folder: Path, request: RunRequest) -> _Loaded:
    try:
        suite = load_suite(request.path, request.overrides)
    except InputError as error:
        if not request.resumes or isinstance(error, VariantNeeded):
            raise
        suite = None  # It may need the --set of the run to resume.
    variant = suite.settings.variant if suite else chosen_in(request.overrides)
    overrides, last = request.overrides, last_run(folder, request, variant) if request.resumes else None
    if last:
        earlier = load_suite(request.path, carried := carried_over(last, overrides))
        if can_resume(folder, last, earlier, request):
            suite, overrides = earlier, carried
        else:
            last = None  # It is finished, and a new run must not take on its --set.
    suite = suite or load_suite(request.path, overrides)
    request.baseline_for(suite)  # One that is missing is an error before any plan is stored.
    plan = request.selected(suite)
    if request.repeats:
        plan = Plan(replace(case, repeats=request.repeats) for case in plan)
    return _Loaded(suite, plan, overrides, last)


@contextmanager
def _stored_plan(store: Store, loaded: _Loaded, request: RunRequest, group: str) -> Iterator[Run]:
    suite, plan = loaded.suite, loaded.plan
    store.hide(suite.hidden)
    if file := request.reviews or suite.reviews:
        import_reviews(store, file)
    if earlier := store.run(request.started) if request.started else loaded.resumes:
        with store.sole_writer(earlier):
            yield earlier
    else:
        shard, plan, positions = split(plan, request.shard) if request.shard else (None, plan, None)
        run = new_run(store, suite, len(plan), request.repeats, loaded.overrides)
        run = replace(run, shard=shard, group=run.variant and group)
        with store.sole_writer(run):
            yield store.add_run(*held_to(request.baseline_for(suite), run, plan, suite), positions)


def held_to(
    before: BaselineOutcomes | None, run: Run, plan: Iterable[PlannedCase], suite: Suite
) -> tuple[Run, Iterable[PlannedCase]]:
    """The run and its plan, with what they keep of a baseline."""
    if before is None:
        return run, plan
    return replace(run, baseline=before.for_cases(case.name for case in suite.plan)), before.paired(plan)


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def new_run(store: Store, suite: Suite, cases: int, repeats: int | None, overrides: Sequence[str]) -> Run:
    return Run(
        id=new_run_id(),
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        suite=well_formed(suite.name),
        file=store.relative(suite.file),
        requirements=suite.requirements,
        repeats=repeats or suite.settings.repeats,
        configuration=suite.configuration,
        overrides=tuple(map(well_formed, overrides)),
        left_out=len(suite.plan) - cases + suite.left_out,
        stand_ins=suite.stand_ins,
        not_covered=suite.not_covered,
        system_prompt=suite.settings.system_prompt and str(suite.settings.system_prompt),
        forced_repeats=repeats,
        variant=suite.settings.variant,
        build=ci_build(),
    )
