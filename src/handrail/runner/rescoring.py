"""Applying a suite's present checks to the conversations of an earlier run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from handrail.core.problems import InputError
from handrail.core.trial import Run, Trial
from handrail.models import connections
from handrail.runner.planning import carried_over, new_run
from handrail.runner.running import Keeper, pace_of, together
from handrail.runner.scoring import score
from handrail.store import Store
from handrail.store.runs import Ended
from handrail.suite import Case, Suite, load_suite

# What made the conversations, which scoring them again does not change.
_OF_THE_CONVERSATIONS = ("target", "system_prompt", "policy", "setup", "simulator", "agents")


def start_rescore(store: Store, old: Run, path: Path | None, overrides: Sequence[str]) -> tuple[Suite, Run]:
    """The new run. A case that is new or changed has no conversation to score, and leaves it incomplete."""
    if old.shard:
        raise InputError(f"Run {old.id} is a shard. Join the shards with `handrail merge`, and rescore that run.")
    if old.configuration.get("tool_paths"):
        raise InputError(f"Run {old.id} has permission cases, whose evidence cannot be made again. Run the suite.")
    overrides = carried_over(old, overrides, unused=("target", "simulator"))
    suite = load_suite(path or store.suite_of(old), overrides, calls_agent=False)
    store.hide(suite.secrets)
    had = {each.case.name: each.case.repeats for each in store.cases(old, transcripts_of=())}
    plan = [
        replace(case, repeats=had.get(case.name, old.forced_repeats or case.repeats))
        for case in suite.plan
        if case.name in had or not old.left_out
    ]
    if not any(case.name in had for case in plan):
        raise InputError(f"{suite.file}: the suite has none of the cases of run {old.id}.")
    run = new_run(store, suite, len(plan), old.forced_repeats, overrides)
    return suite, store.add_run(
        replace(
            run,
            configuration={**run.configuration, **{key: old.configuration.get(key) for key in _OF_THE_CONVERSATIONS}},
            repeats=old.repeats,
            system_prompt=old.system_prompt,
            stand_ins=tuple(sorted({*old.stand_ins} - {"judge"} | {*run.stand_ins})),
            rescored_from=old.rescored_from or old.id,
        ),
        plan,
    )


async def rescore_trials(store: Store, old: Run, run: Run, suite: Suite, on_trial: Callable[[Trial], None]) -> None:
    waiting, keep = _stored(store, old, run, suite), Keeper(store, run, on_trial)

    async def work() -> None:
        for position, case, trial in waiting:
            verdicts = await score(suite.expectations(case), trial.transcript, case.vars, earlier=trial.verdicts)
            await keep(Ended(position, replace(trial, verdicts=verdicts)))

    async with connections(pace_of(suite, run)):
        await together(work, suite.settings.concurrency)


def _stored(store: Store, old: Run, run: Run, suite: Suite) -> Iterator[tuple[int, Case, Trial]]:
    had, positions = store.positions(old), store.positions(run)
    for planned, case in suite.cases():
        if planned.name in had and (each := store.case_at(old, had[planned.name])).case.hash == planned.hash:
            yield from ((positions[planned.name], case, trial) for trial in each.trials)
