"""Running the trials that a run still lacks."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress

from handrail.core.concurrency import finish
from handrail.core.errors import InputError
from handrail.core.findings import Finding
from handrail.core.trial import PlannedCase, Run, Shard, Trial
from handrail.evals.runner.conversation import converse, open_session
from handrail.evals.runner.scorer import score
from handrail.evals.suite import Case, Suite
from handrail.evals.targets.process_cleanup import cleaning_up
from handrail.providers.transport import Pace, RateLimiter, connections
from handrail.store import Store
from handrail.store.runs import Ended

OnTrial = Callable[[Trial], None]

if sys.platform == "win32":
    _TERMINATE = signal.SIGBREAK  # No SIGTERM ever comes from outside there.
else:
    _TERMINATE = signal.SIGTERM


def until_done(trials: Coroutine[None, None, None]) -> None:
    """Leaves the caller's signals and event loop as they are, whether that loop is only set or is running."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return finish(trials, waits=True)
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(trials)


def until_stopped(trials: Coroutine[None, None, None]) -> None:
    """Returns when the trials are done, or after Ctrl-C or SIGTERM once those under way have cleaned up."""
    # A shell starts a background job with SIGINT ignored, and SIGTERM would then be ignored with it.
    on_interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)
    on_terminate = signal.signal(_TERMINATE, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        with suppress(KeyboardInterrupt), _leaving_no_process():
            asyncio.run(trials)
    finally:
        signal.signal(signal.SIGINT, on_interrupt)
        signal.signal(_TERMINATE, on_terminate)


@contextmanager
def _leaving_no_process() -> Iterator[None]:
    """Covers what a suite's own Python code starts, which inherits this process's environment."""
    with cleaning_up() as marks:
        os.environ.update(marks)
        try:
            yield
        finally:
            for name in marks:
                os.environ.pop(name, None)


async def run_trials(store: Store, run: Run, suite: Suite, concurrency: int, on_trial: OnTrial) -> None:
    """Stores each trial as it ends, so that stopping at any moment loses only those under way."""
    waiting, keep = waiting_trials(store, run, suite), BatchWriter(store, run, on_trial)

    async def work() -> None:
        for position, planned, case, repeat in waiting:
            await keep(Ended(position, *await try_case(suite, planned, case, repeat)))

    async with connections(pace_of(suite, run.shard)):
        await together(work, concurrency)


def pace_of(suite: Suite, shard: Shard | None) -> Pace | None:
    per_minute = share_of(suite.settings.requests_per_minute, shard)
    return RateLimiter(per_minute).wait if per_minute else None


def share_of(per_minute: int | None, shard: Shard | None) -> int | None:
    """The shard's requests a minute. They are whole numbers, or the shards together could pass the limit."""
    if per_minute is None or shard is None:
        return per_minute
    if per_minute < shard.of:
        raise InputError(f"requests_per_minute is {per_minute}, which is less than one for each of {shard.of} shards.")
    return per_minute // shard.of + (shard.number <= per_minute % shard.of)


class BatchWriter:
    """Trials that end in one pass of the event loop share a commit. Each waits for it before its worker goes on."""

    def __init__(self, store: Store, run: Run, on_trial: OnTrial) -> None:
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


async def try_case(
    suite: Suite, planned: PlannedCase, case: Case, repeat: int
) -> tuple[Trial, frozenset[str | Finding]]:
    """One trial, and the credentials that it alone used."""
    suite = suite.for_agent(case.agent)
    if planned.tool_path:
        from handrail.evals.permission_tests.trial import try_in_fixture  # Most runs need none of what it imports.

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
