"""Running the trials that a run still lacks."""

import asyncio
import signal
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress

from handrail.core.trial import PlannedCase, Run, Trial
from handrail.models import connections
from handrail.runner.conversing import converse, open_session
from handrail.runner.scoring import score
from handrail.store import Store
from handrail.suite import Case, Suite


def until_stopped(trials: Coroutine[None, None, None]) -> None:
    """Returns when the trials are done, or after Ctrl-C or SIGTERM once those under way have cleaned up."""
    # A shell starts a background job with SIGINT ignored, and SIGTERM would then be ignored with it.
    on_interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)
    on_terminate = signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        with suppress(KeyboardInterrupt):
            asyncio.run(trials)
    finally:
        signal.signal(signal.SIGINT, on_interrupt)
        signal.signal(signal.SIGTERM, on_terminate)


async def run_trials(store: Store, run: Run, suite: Suite, concurrency: int, on_trial: Callable[[Trial], None]) -> None:
    """Stores each trial as it ends, so that stopping at any moment loses only those under way."""
    waiting = _waiting(store, run, suite)

    async def work() -> None:
        for position, planned, case, repeat in waiting:
            trial, secrets = await try_case(suite, planned, case, repeat)
            store.add_trial(run, position, trial, secrets)
            on_trial(trial)
            await asyncio.sleep(0)  # A trial may never have waited, and Ctrl-C needs a moment to land.

    async with connections():
        await together(work, concurrency)


async def try_case(suite: Suite, planned: PlannedCase, case: Case, repeat: int) -> tuple[Trial, frozenset[str]]:
    """One trial, and the credentials that it alone used."""
    suite = suite.for_agent(case.agent)
    if planned.tool_path:
        from handrail.runner.boundary.trial import try_in_fixture  # Most runs need none of what it imports.

        return await try_in_fixture(suite, planned, case, repeat)
    happened = await converse(suite, case, open_session(suite, case))
    verdicts = await score(suite.expectations(case), happened.transcript, happened.vars)
    return Trial(case.id, repeat, verdicts, happened.transcript), happened.secrets


def _waiting(store: Store, run: Run, suite: Suite) -> Iterator[tuple[int, PlannedCase, Case, int]]:
    positions, finished = store.positions(run), store.finished(run)
    for planned, case in suite.cases():
        if (position := positions.get(planned.name)) is not None:
            for repeat in range(1, run.repeats + 1):
                if (position, repeat) not in finished:
                    yield position, planned, case, repeat


async def together(work: Callable[[], Coroutine[None, None, None]], count: int) -> None:
    """Runs `count` workers, and stops them all at the first exception."""
    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(count):
                group.create_task(work())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
