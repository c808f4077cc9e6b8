"""Applying today's checks to an earlier run's conversations, as a new run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from handrail.core.conversation import Message
from handrail.core.errors import InputError
from handrail.core.trial import PlannedCase, Run, Trial
from handrail.core.verdict import Outcome
from handrail.evals.runner.account import Account
from handrail.evals.runner.budget import Budget
from handrail.evals.runner.resume import carried_over
from handrail.evals.runner.runs import Watch, held_to, new_run, new_run_id
from handrail.evals.runner.trials import OnTrial, pace_of, score_again, work_through
from handrail.evals.suite import Case, Suite, load_suite
from handrail.evals.suite.overrides import chosen_in
from handrail.providers.settings import require_keys
from handrail.providers.transport import connections
from handrail.results.baseline import BaselineOutcomes
from handrail.results.review_log import import_reviews
from handrail.results.runs import Results
from handrail.results.variants import Variants, results_of
from handrail.store import Store
from handrail.store.runs import Ended

# What made the conversations, which scoring them again does not change.
_OF_THE_CONVERSATIONS = ("target", "system_prompt", "policy", "setup", "simulator", "agents")


@dataclass(frozen=True, slots=True)
class Rescoring:
    """The stored plans of the new runs, each with its suite and the run whose conversations it scores."""

    store: Store
    planned: Sequence[tuple[Suite, Run, Run]]
    budget: Budget

    async def complete(self, watch: Watch, cache: bool) -> None:
        for suite, run, old in self.planned:
            with watch(self.store, run) as on_trial:
                await _score_trials(Account(self.store, run, suite, self.budget, cache), old, on_trial)

    @property
    def results(self) -> Results | Variants:
        return results_of(self.store, [run for _, run, _ in self.planned])


@contextmanager
def open_rescoring(
    store: Store, reference: str, path: Path | None, overrides: Sequence[str], budget: Budget
) -> Iterator[Rescoring]:
    """A case that is new or changed has no conversation to score, and leaves its run incomplete."""
    olds, chosen = store.runs_named(reference), chosen_in(overrides)
    if chosen and not (olds := [old for old in olds if old.variant in (chosen, None)]):
        raise InputError(f'Run {reference} has no replies of the variant "{chosen}". Name a run that has.')
    group = None if olds[0].id == reference else olds[0].group and new_run_id()
    plans, planned = [_plan(store, old, path, overrides, budget) for old in olds], []
    with ExitStack() as opened:
        for old, (suite, run, cases) in zip(olds, plans, strict=True):
            store.hide(suite.hidden)
            if suite.reviews:
                import_reviews(store, suite.reviews)
            opened.enter_context(store.sole_writer(run))
            planned.append((suite, store.add_run(replace(run, group=group), cases), old))
        yield Rescoring(store, planned, budget)


def _plan(
    store: Store, old: Run, path: Path | None, overrides: Sequence[str], budget: Budget
) -> tuple[Suite, Run, Iterable[PlannedCase]]:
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
        build=old.build,
        rescored_from=old.rescored_from or old.id,
    )
    return suite, *held_to(BaselineOutcomes.kept_with(store, old), run, plan, suite)


async def _score_trials(account: Account, old: Run, on_trial: OnTrial) -> None:
    store, run, suite = account.store, account.run, account.suite

    async def scored(position: int, case: Case, trial: Trial) -> Ended:
        if not account.reuses:  # An earlier verdict of a judge would stand, unless it is an error.
            judges = {each.check.hash for each in suite.expectations(case) if each.check.waits}
            verdicts = (replace(it, outcome=Outcome.ERROR) if it.check_hash in judges else it for it in trial.verdicts)
            trial = replace(trial, verdicts=tuple(verdicts))
        return Ended(position, *await score_again(suite, case, trial))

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
