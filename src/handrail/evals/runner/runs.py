"""Assembling a run: a new one, one to resume, or one that applies today's checks to an earlier run's conversations."""

import os
import re
import secrets
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from handrail.core.conversation import Message
from handrail.core.errors import InputError, near, quote
from handrail.core.identity import differences
from handrail.core.limits import MOST_AT_ONCE, MOST_REPEATS
from handrail.core.secrets import MASK
from handrail.core.text import well_formed
from handrail.core.trial import PlannedCase, Run, Shard, Trial
from handrail.evals.permission_tests.evidence.fixture import preflight
from handrail.evals.runner.account import Account
from handrail.evals.runner.budget import Budget
from handrail.evals.runner.cluster.connection import on_cluster
from handrail.evals.runner.estimate import Estimate
from handrail.evals.runner.scorer import score
from handrail.evals.runner.trials import OnTrial, count_waiting, pace_of, run_trials, work_through
from handrail.evals.suite import Case, Suite, load_suite, suite_file
from handrail.evals.suite.loader import SuiteSource
from handrail.evals.suite.overrides import VariantNeeded, choosing, chosen_in
from handrail.evals.suite.suite import Plan
from handrail.providers.settings import require_keys
from handrail.providers.transport import connections
from handrail.results.baseline import Earlier
from handrail.results.lookup import counterpart
from handrail.results.review_log import import_reviews
from handrail.results.runs import Results
from handrail.store import Store
from handrail.store.runs import Ended

MOST_SHARDS = 256  # Merging holds three files open for each, and many systems allow 1,024.

# Of GitHub Actions, GitLab, Azure Pipelines, Buildkite and CircleCI. Each is the same in all jobs of one build.
_BUILD_VARIABLES = (
    "GITHUB_RUN_ID",
    "CI_PIPELINE_ID",
    "BUILD_BUILDID",
    "BUILDKITE_BUILD_ID",
    "CIRCLE_WORKFLOW_WORKSPACE_ID",
)


def read_shard(typed: str | None, build: str | None) -> Shard | None:
    """What `--shard` and `--build` ask for."""
    if typed is None:
        if build is not None:
            raise InputError("--build tells sets of shards apart, so it needs --shard.")
        return None
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", typed.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= MOST_SHARDS:
        raise InputError(
            f"--shard takes I/N, such as 1/4, with I from 1 to N and N up to {MOST_SHARDS:,}, not {quote(typed)}."
        )
    if build is not None and not build.strip():
        raise InputError("--build is empty. Is the variable that should give it set?")
    build = build or next(filter(None, map(os.environ.get, _BUILD_VARIABLES)), None)
    return Shard(int(found[1]), int(found[2]), build)


def split(whole: Plan, asked: Shard) -> tuple[Shard, Plan, list[int]]:
    """The shard, its cases and their positions in the whole.

    Cases are dealt out like cards, each with all its tool paths, so that a stretch of slow ones is spread too.
    """
    own, positions, trials = Plan(), [], Counter[str]()
    for dealt, (_, paths) in enumerate(groupby(enumerate(whole), lambda pair: pair[1].id)):
        for position, case in paths:
            trials.update(dict.fromkeys(case.requirements, case.repeats))
            if dealt % asked.of == asked.number - 1:
                own.add(case)
                positions.append(position)
    shard = replace(asked, selection=whole.hash, elsewhere=len(whole) - len(own), trials=dict(trials))
    return shard, own, positions


@dataclass(frozen=True, slots=True)
class RunRequest:
    """What to run, and how."""

    path: SuiteSource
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
    concurrency: int | None = None
    cluster: str | None = None
    """The address of the Ray cluster that runs the trials."""
    started: str | None = None
    """The id of a run that this same request has started, to go on with."""
    variants: Sequence[str] = ()
    """The variants to run, where not all."""
    baselines: Mapping[str | None, Earlier] | None = None
    """The results that the run has to be no worse than, by variant."""
    budget: Budget = field(default_factory=Budget)
    """All of its runs draw on it."""
    cache: bool = True
    """Whether judges' verdicts are reused."""
    retry_errors: bool = False
    """A run that is resumed also tries its errors again."""

    def __post_init__(self) -> None:
        for name, most in (("repeats", MOST_REPEATS), ("concurrency", MOST_AT_ONCE)):
            if (value := getattr(self, name)) is not None and not (isinstance(value, int) and 1 <= value <= most):
                raise InputError(f"{name} should be a whole number from 1 to {most:,}, not {value!r}.")

    def baseline_for(self, suite: Suite) -> Earlier | None:
        return counterpart(self.baselines, suite.settings.variant) if self.baselines else None

    @property
    def selects(self) -> bool:
        return bool(self.only or self.tags)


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
    def results(self) -> list[Results]:
        return [Results(self.store, run) for _, run in self.planned]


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
        store, group = opened.enter_context(Store.open(folder, create=True)), new_run_id()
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
    return [_load(folder, one) for one in each]


def _load(folder: Path, request: RunRequest) -> _Loaded:
    try:
        suite = load_suite(request.path, request.overrides)
    except InputError as error:
        if not request.resume or isinstance(error, VariantNeeded):
            raise
        suite = None  # It may need the --set of the run to resume.
    variant = suite.settings.variant if suite else chosen_in(request.overrides)
    overrides, last = request.overrides, _last_run(folder, request, variant) if request.resume else None
    if last:
        earlier = load_suite(request.path, carried := carried_over(last, overrides))
        if _can_resume(folder, last, earlier, request):
            suite, overrides = earlier, carried
        else:
            last = None  # It is finished, and a new run must not take on its --set.
    suite = suite or load_suite(request.path, overrides)
    request.baseline_for(suite)  # One that is missing is an error before any plan is stored.
    plan = _selected(suite, request)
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
            yield store.add_run(*_held_to(request.baseline_for(suite), run, plan, suite), positions)


def _held_to(
    earlier: Earlier | None, run: Run, plan: Iterable[PlannedCase], suite: Suite
) -> tuple[Run, Iterable[PlannedCase]]:
    if earlier is None:
        return run, plan
    return replace(run, baseline=earlier.for_cases(case.name for case in suite.plan)), earlier.paired(plan)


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
    only, wanted = ({*map(suite.source.shown_name, names)} for names in (request.only, request.tags))
    for name in sorted(only):
        if name not in ids:
            raise InputError(f'--case: {suite.file} has no case "{name}".{near(name, ids)}')
    tags = dict.fromkeys(tag for case in suite.plan for tag in case.tags)
    for tag in sorted(wanted):
        if tag not in tags:
            raise InputError(f'--tag: {suite.file} has no case with the tag "{tag}".{near(tag, tags)}')
    return Plan(case for case in suite.plan if case.id in only or wanted.intersection(case.tags))


def _last_run(folder: Path, request: RunRequest, variant: str | None) -> Run | None:
    """The suite's latest run, passing over finished tries of single cases."""
    with Store.open(folder, create=True) as store:
        file = store.relative(suite_file(request.path))
        runs = (run for run in store.runs() if (run.file, run.variant, run.seed) == (file, variant, None))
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
        store.hide(suite.hidden)
        changed = differences(run.configuration, store.kept(suite.configuration))
        cases, finished = store.case_ids(run), store.is_complete(run)
        if _repeats_differ(store, run, suite, request.repeats or run.forced_repeats):
            changed.append("--repeats" if request.repeats else "repeats")
    if request.selects and not _has_selected(run, cases, _selected(suite, request)):
        changed.append("--case" if request.only else "--tag")
    if (earlier := request.baseline_for(suite)) and earlier.baseline.run != (run.baseline and run.baseline.run):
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


# What made the conversations, which scoring them again does not change.
_OF_THE_CONVERSATIONS = ("target", "system_prompt", "policy", "setup", "simulator", "agents")


@contextmanager
def open_rescore(
    store: Store, old: Run, path: Path | None, overrides: Sequence[str], budget: Budget
) -> Iterator[tuple[Suite, Run]]:
    """The new run. A case that is new or changed has no conversation to score, and leaves it incomplete."""
    if old.shard:
        raise InputError(f"Run {old.id} is a shard. Join the shards with `handrail merge`, and rescore that run.")
    if old.seed is not None:
        raise InputError(f"Run {old.id} is of `handrail attack`, whose cases are in no suite. Attack again.")
    if old.configuration.get("story"):
        raise InputError(f"Run {old.id} is of `handrail qa`, and has no replies to score. Run the story again.")
    if old.configuration.get("tool_paths"):
        raise InputError(f"Run {old.id} has permission cases, whose evidence cannot be made again. Run the suite.")
    overrides = carried_over(old, overrides, unused=("target", "simulator"))
    suite = load_suite(path or store.suite_of(old), overrides, calls_agent=False)
    require_keys(suite.called, suite.file)
    budget.require_prices(suite)
    store.hide(suite.hidden)
    had = {each.case.name: each.case.repeats for each in store.cases(old, transcripts_of=())}
    plan = [
        replace(case, repeats=had.get(case.name, old.forced_repeats or case.repeats))
        for case in suite.plan
        if case.name in had or not old.left_out
    ]
    if not any(case.name in had for case in plan):
        raise InputError(f"{suite.file}: the suite has none of the cases of run {old.id}.")
    run = new_run(store, suite, len(plan), old.forced_repeats, overrides)
    run = replace(
        run,
        configuration={**run.configuration, **{key: old.configuration.get(key) for key in _OF_THE_CONVERSATIONS}},
        repeats=old.repeats,
        system_prompt=old.system_prompt,
        stand_ins=tuple(sorted({*old.stand_ins} - {"judge"} | {*run.stand_ins})),
        rescored_from=old.rescored_from or old.id,
    )
    with store.sole_writer(run):
        yield suite, store.add_run(*_held_to(Earlier.kept_with(store, old), run, plan, suite))


async def rescore_trials(account: Account, old: Run, on_trial: OnTrial) -> None:
    store, run, suite = account.store, account.run, account.suite

    async def scored(position: int, case: Case, trial: Trial) -> Ended:
        variables = {**case.variables, "caller": None} if trial.transcript.caller_from_setup else case.variables
        verdicts = await score(suite.expectations(case), trial.transcript, variables, earlier=trial.verdicts)
        return Ended(position, replace(trial, verdicts=verdicts))

    jobs = (partial(scored, *each) for each in _stored(store, old, run, suite))
    async with connections(pace_of(suite, run.shard)):
        await work_through(account, jobs, suite.settings.concurrency, on_trial)


def _stored(store: Store, old: Run, run: Run, suite: Suite) -> Iterator[tuple[int, Case, Trial]]:
    had, positions = store.positions(old), store.positions(run)
    has_same_prompts = _prompts_in(old.configuration) == _prompts_in(suite.configuration)
    for planned, case in suite.cases():
        if planned.name in had and (each := store.case_at(old, had[planned.name])).case.hash == planned.hash:
            prompt = suite.for_agent(case.agent).prompt_for(case) if has_same_prompts else None
            yield from ((positions[planned.name], case, _with_prompt(trial, prompt)) for trial in each.trials)


def _prompts_in(configuration: Mapping[str, Any]) -> dict[str | None, object]:
    agents = {None: configuration, **(configuration.get("agents") or {})}
    return {name: agent.get("system_prompt") for name, agent in agents.items()}


def _with_prompt(trial: Trial, prompt: str | None) -> Trial:
    """A private system prompt was stored masked, and checks may have to read it."""
    first, *rest = trial.transcript.messages or [Message("user")]
    if not (prompt and first.role == "system" and first.redacted):
        return trial
    return replace(trial, transcript=replace(trial.transcript, messages=(Message("system", prompt), *rest)))
