"""Running the trials that a run still lacks."""

import asyncio
import os
import signal
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress

from handrail.core.problems import InputError
from handrail.core.trial import PlannedCase, Run, Trial
from handrail.models import connections
from handrail.models.pacing import Metronome, Pace
from handrail.runner.conversing import converse, open_session
from handrail.runner.scoring import score
from handrail.runner.sharding import share_of
from handrail.store import Store
from handrail.store.runs import Ended
from handrail.suite import Case, Suite
from handrail.targets.sweeping import sweeping


def until_stopped(trials: Coroutine[None, None, None]) -> None:
    """Returns when the trials are done, or after Ctrl-C or SIGTERM once those under way have cleaned up."""
    # A shell starts a background job with SIGINT ignored, and SIGTERM would then be ignored with it.
    on_interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)
    on_terminate = signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        with suppress(KeyboardInterrupt), _leaving_no_process():
            asyncio.run(trials)
    except SystemExit:  # asyncio lets one out from any task, and its code would pass for a decision.
        raise InputError("The suite's own code exited in a task of its own, which ended the run.") from None
    finally:
        signal.signal(signal.SIGINT, on_interrupt)
        signal.signal(signal.SIGTERM, on_terminate)


@contextmanager
def _leaving_no_process() -> Iterator[None]:
    """Covers what a suite's own Python code starts, which inherits this process's environment."""
    with sweeping() as marks:
        os.environ.update(marks)
        try:
            yield
        finally:
            for name in marks:
                os.environ.pop(name, None)


async def run_trials(store: Store, run: Run, suite: Suite, concurrency: int, on_trial: Callable[[Trial], None]) -> None:
    """Stores each trial as it ends, so that stopping at any moment loses only those under way."""
    waiting, keep = waiting_trials(store, run, suite), Keeper(store, run, on_trial)

    async def work() -> None:
        for position, planned, case, repeat in waiting:
            await keep(Ended(position, *await try_case(suite, planned, case, repeat)))

    async with connections(pace_of(suite, run)):
        await together(work, concurrency)


def pace_of(suite: Suite, run: Run) -> Pace | None:
    per_minute = share_of(suite.settings.requests_per_minute, run.shard)
    return Metronome(per_minute).wait if per_minute else None


class Keeper:
    """Trials that end in one pass of the event loop share a commit. Each waits for it before its worker goes on."""

    def __init__(self, store: Store, run: Run, on_trial: Callable[[Trial], None]) -> None:
        self._store, self._run, self._on_trial = store, run, on_trial
        self._ended: list[Ended] = []

    async def __call__(self, ended: Ended) -> None:
        self._ended.append(ended)
        try:
            await asyncio.sleep(0)  # This also lets Ctrl-C land where no trial ever waits.
        finally:
            if batch := self._ended:
                self._ended = []
                self._store.add_trials(self._run, batch)
                for each in batch:
                    self._on_trial(each.trial)


async def try_case(suite: Suite, planned: PlannedCase, case: Case, repeat: int) -> tuple[Trial, frozenset[str]]:
    """One trial, and the credentials that it alone used."""
    suite = suite.for_agent(case.agent)
    if planned.tool_path:
        from handrail.runner.boundary.trial import try_in_fixture  # Most runs need none of what it imports.

        return await try_in_fixture(suite, planned, case, repeat)
    happened = await converse(suite, case, open_session(suite, case))
    verdicts = await score(suite.expectations(case), happened.transcript, happened.vars)
    return Trial(case.id, repeat, verdicts, happened.transcript), happened.secrets


def waiting_trials(store: Store, run: Run, suite: Suite) -> Iterator[tuple[int, PlannedCase, Case, int]]:
    """The position, case and repeat of each trial that the run lacks."""
    cases = suite.cases()
    for position, name, repeats in store.lacking(run):
        if (found := next((each for each in cases if each[0].name == name), None)) is None:
            raise InputError(f'{suite.file}: the case "{name}" was taken out during the run.')
        yield from ((position, *found, repeat) for repeat in repeats)


async def together(work: Callable[[], Coroutine[None, None, None]], count: int) -> None:
    """Runs `count` workers, and stops them all at the first exception."""
    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(count):
                group.create_task(work())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
