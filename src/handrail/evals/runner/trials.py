"""Running the trials that a run still lacks."""

import asyncio
import os
import signal
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from handrail.core.check import listed_in
from handrail.core.concurrency import finish
from handrail.core.errors import InputError
from handrail.core.findings import Finding
from handrail.core.trial import PlannedCase, Run, Shard, Trial
from handrail.core.verdict import Outcome
from handrail.evals.runner.account import Account
from handrail.evals.runner.conversation import converse, open_session
from handrail.evals.runner.scorer import score
from handrail.evals.suite import Case, Suite
from handrail.evals.targets.process_cleanup import cleaning_up
from handrail.providers.transport import Pace, RateLimiter, connections
from handrail.results.runs import as_seen_from, counts_for, in_force
from handrail.store import Store
from handrail.store.runs import Ended

T = TypeVar("T")

OnTrial = Callable[[Trial], None]
Job = Callable[[], Awaitable[Ended]]
TrialWithSecrets = tuple[Trial, frozenset[str | Finding]]
"""A trial, and the secrets that it alone had."""
TryCase = Callable[[PlannedCase, Case, int], Awaitable[TrialWithSecrets]]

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


async def run_trials(account: Account, concurrency: int, on_trial: OnTrial, *, retry_errors: bool = False) -> None:
    """Runs in this process the trials that the account's run lacks."""
    jobs = waiting_trials(account, partial(try_case, account.suite), retry_errors)
    async with connections(pace_of(account.suite, account.run.shard)):
        await work_through(account, jobs, concurrency, on_trial)


async def work_through(account: Account, jobs: Iterator[Job], concurrency: int, on_trial: OnTrial) -> None:
    """Stores each trial as it ends, so that stopping at any moment loses only those under way, and not their cost."""
    keep = BatchWriter(account, on_trial)

    async def work() -> None:
        for job in jobs:
            if (ended := await account.metered(job)) is None:
                return
            await keep(ended)

    with account:
        await run_workers(work, concurrency)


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

    def __init__(self, account: Account, on_trial: OnTrial) -> None:
        self._account, self._on_trial = account, on_trial
        self._ended: list[Ended] = []

    async def __call__(self, ended: Ended) -> None:
        self._ended.append(ended)
        try:
            await asyncio.sleep(0)  # This also lets Ctrl-C land where no trial ever waits.
        finally:
            if batch := self._ended:
                self._ended = []
                self._account.keep(batch)
                for each in batch:
                    self._on_trial(each.trial)


async def try_case(suite: Suite, planned: PlannedCase, case: Case, repeat: int) -> TrialWithSecrets:
    suite = suite.for_agent(case.agent)
    if planned.tool_path:
        from handrail.evals.permission_tests.trial import try_in_fixture  # Most runs need none of what it imports.

        return await try_in_fixture(suite, planned, case, repeat)
    happened = await converse(suite, case, open_session(suite, case))
    verdicts = await score(suite.expectations(case), happened.transcript, happened.vars)
    return Trial(case.id, repeat, verdicts, happened.transcript), happened.secrets


async def score_again(suite: Suite, case: Case, trial: Trial) -> TrialWithSecrets:
    """A stored trial under the suite's checks."""
    variables = {**case.variables, "caller": None} if trial.transcript.caller_from_setup else case.variables
    verdicts = await score(suite.expectations(case), trial.transcript, variables, earlier=trial.verdicts)
    return replace(trial, verdicts=verdicts), frozenset(listed_in(case.checks))


def waiting_trials(account: Account, attempt: TryCase, retry_errors: bool) -> Iterator[Job]:
    """Each trial that the run lacks, and then each that had ended in an error before now."""
    store, run, suite = account.store, account.run, account.suite
    errors = store.errors(run) if retry_errors else {}

    async def first(position: int, planned: PlannedCase, case: Case, repeat: int) -> Ended:
        return Ended(position, *await attempt(planned, case, repeat))

    async def again(position: int, planned: PlannedCase, case: Case, trial: Trial) -> Ended:
        if not lacks_only_verdicts(suite, trial):
            return Ended(position, *await attempt(planned, case, trial.repeat), is_retry=True)
        return Ended(position, *await score_again(suite, case, trial), is_retry=True)

    for position, planned, case, repeats in with_cases(suite, store.lacking(run)):
        yield from (partial(first, position, planned, case, repeat) for repeat in repeats)
    for position, planned, case, trials in with_cases(suite, to_retry(store, run, errors)):
        yield from (partial(again, position, planned, case, trial) for trial in trials)


def count_waiting(store: Store, run: Run, retry_errors: bool) -> Counter[str]:
    """By the name of each case."""
    errors = to_retry(store, run, store.errors(run) if retry_errors else {})
    lacking = Counter({name: len(repeats) for _, name, repeats in store.lacking(run)})
    return lacking + Counter({name: len(trials) for _, name, trials in errors})


def with_cases(suite: Suite, named: Iterable[tuple[int, str, T]]) -> Iterator[tuple[int, PlannedCase, Case, T]]:
    """Each with its case in place of that case's name. They have to come in the order of the plan."""
    cases = suite.cases()
    for position, name, rest in named:
        if (found := next((each for each in cases if each[0].name == name), None)) is None:
            raise InputError(f'{suite.file}: the case "{name}" was taken out during the run.')
        yield position, *found, rest


def to_retry(
    store: Store, run: Run, errors: Mapping[str, tuple[int, list[int]]]
) -> Iterator[tuple[int, str, list[Trial]]]:
    """A trial in which anything failed is no error. One that a person has reviewed stands too, with that review."""
    reviews = in_force(store.reviews(up_to=run)) if errors else []
    for name, (position, repeats) in errors.items():
        each = store.case_at(run, position)
        own = [
            as_seen_from(run, it) for it in reviews if (it.case, it.tool_path) == (each.case.id, each.case.tool_path)
        ]
        errored = (trial for trial in each.trials if trial.repeat in repeats)
        yield position, name, [it for it in errored if not any(counts_for(review, each.case, it) for review in own)]


def lacks_only_verdicts(suite: Suite, trial: Trial) -> bool:
    """Only judges broke, and all that they are shown is stored. A new reply could hide what this one did."""
    is_whole = not (suite.settings.setup or trial.tool_path or any(each.redacted for each in trial.transcript.messages))
    return is_whole and all(each.judged for each in trial.verdicts if each.outcome is Outcome.ERROR)


async def run_workers(work: Callable[[], Coroutine[None, None, None]], count: int) -> None:
    """Runs `count` workers, and stops them all at the first exception."""
    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(count):
                group.create_task(work())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
