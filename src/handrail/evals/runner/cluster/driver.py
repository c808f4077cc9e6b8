"""Handing a run's trials to workers, and replacing those that die."""

import asyncio
import sys
from collections.abc import Awaitable, Coroutine, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from handrail.core.conversation import Attempt
from handrail.core.errors import InputError
from handrail.core.identity import differences
from handrail.core.trial import Failure, PlannedCase, Transcript, Trial, TrialVerdict
from handrail.core.verdict import Outcome
from handrail.evals.runner.account import Account
from handrail.evals.runner.cluster.worker import RESULT, Worker, identity_of, pace_by, pack
from handrail.evals.runner.trials import (
    OnTrial,
    TrialWithSecrets,
    count_waiting,
    share_of,
    waiting_trials,
    work_through,
)
from handrail.evals.suite import Case, Suite
from handrail.providers.meter import current_meter
from handrail.providers.transport import RateLimiter, connections

MOST_DEATHS = 3

_SECONDS_TO_CLEAN_UP = 30
_SECONDS_BEFORE_A_WORD = 20
_Actor = Any


async def run_on_cluster(
    account: Account, concurrency: int, on_trial: OnTrial, *, retry_errors: bool = False, overrides: Sequence[str]
) -> None:
    """As `run_trials`, with a worker for each trial that runs at once. `overrides` are each `--set`, unmasked."""
    store, run, suite = account.store, account.run, account.suite
    if not (size := min(concurrency, count_waiting(store, run, retry_errors).total())):
        return
    pool = WorkerPool(suite, overrides, share_of(suite.settings.requests_per_minute, run.shard))
    jobs = waiting_trials(account, pool.try_case, retry_errors)
    async with connections(pool.pace):  # For the judges that are tried again, which need no worker.
        await pool.during(size, work_through(account, jobs, size, on_trial))


class WorkerPool:
    """A trial takes whichever worker is ready, so none waits on one that the cluster has no room for."""

    def __init__(self, suite: Suite, overrides: Sequence[str], per_minute: int | None) -> None:
        bundle, self._variables = pack(suite, overrides)
        # Not as a runtime environment, which Ray writes to its logs and keeps on the nodes.
        self._bundle = ray.put(bundle)
        self._suite, self._identity = suite, identity_of(suite)
        self._limiter = per_minute and _LIMITER.remote(per_minute)
        self.pace = pace_by(self._limiter)
        self._idle: asyncio.Queue[_Actor] = asyncio.Queue()
        self._placed: set[_Actor] = set()
        self._tasks = asyncio.TaskGroup()
        self._hiring: list[asyncio.Task[None]] = []
        self._word = asyncio.get_running_loop().call_later(_SECONDS_BEFORE_A_WORD, _explain_the_wait)

    async def during(self, size: int, work: Coroutine[None, None, None]) -> None:
        """Keeps up `size` workers until the work is done. One that cannot load the suite stops it."""
        try:
            async with self._tasks:
                self._hire(size)
                await work
                for task in self._hiring:
                    task.cancel()
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        finally:
            self._word.cancel()
            await self._dismiss()

    async def try_case(self, planned: PlannedCase, case: Case, repeat: int) -> TrialWithSecrets:
        deaths: list[Attempt] = []
        while len(deaths) < MOST_DEATHS:
            worker, start = await self._next_worker(), perf_counter()
            try:
                trial, secrets, found = RESULT.validate_json(await _run_on(worker, planned.name, repeat))
            except RayError as error:
                deaths.append(Attempt(perf_counter() - start, f"its Ray worker died ({type(error).__name__})"))
                self._replace(worker)
                continue
            self._idle.put_nowait(worker)
            attempts = (*deaths, *trial.transcript.attempts)
            return replace(trial, transcript=replace(trial.transcript, attempts=attempts)).having_found(found), secrets
        return _lost(self._suite, planned, case, repeat, deaths), frozenset()

    async def _next_worker(self) -> _Actor:
        """A worker that died while it was idle is not held against a trial."""
        while True:
            worker = await self._idle.get()
            try:
                await worker.answer.remote()
                return worker
            except RayError:
                self._replace(worker)

    def _replace(self, worker: _Actor) -> None:
        self._placed.discard(worker)
        ray.kill(worker)
        self._hire(1)

    def _hire(self, count: int) -> None:
        self._hiring += [self._tasks.create_task(self._start_worker()) for _ in range(count)]

    async def _start_worker(self) -> None:
        for _ in range(MOST_DEATHS):
            worker = _WORKER.remote(self._limiter)
            try:
                await worker.answer.remote()
                self._word.cancel()
                self._placed.add(worker)
                identity = await _result(worker.load.remote(self._bundle, self._variables))
            except RayError as error:
                cause = str(error).strip().rpartition("\n")[2]
                self._placed.discard(worker)
                ray.kill(worker)
                continue
            if changed := differences(self._identity, identity):
                raise InputError(
                    f"--ray: a worker's suite differs from this one in: {', '.join(changed)}."
                    " Every node needs the same Handrail, and the same programs and packages that the suite uses."
                )
            self._idle.put_nowait(worker)
            return
        raise InputError(f"--ray: workers die as they start. Is Handrail installed on every node? Ray says: {cause}")

    async def _dismiss(self) -> None:
        if stopping := [asyncio.wrap_future(worker.stop.remote().future()) for worker in self._placed]:
            await asyncio.wait([asyncio.gather(*stopping, return_exceptions=True)], timeout=_SECONDS_TO_CLEAN_UP)


_WORKER: Any = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(Worker)
_LIMITER: Any = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(RateLimiter)


def _explain_the_wait() -> None:
    print("Waiting for a free CPU on the cluster.", file=sys.stderr)


async def _run_on(worker: _Actor, name: str, repeat: int) -> Any:
    """The trial's meter stays here, with the budget and the store, and answers the worker's requests."""
    meter, running = current_meter.get(), worker.run.remote(name, repeat)

    async def answer(number: int, answering: Awaitable[object]) -> None:
        await worker.reply.remote(number, await answering)

    try:
        async with asyncio.TaskGroup() as tasks:
            while request := await worker.next_request.remote():
                number, method, arguments = request
                answering = getattr(meter, method)(*arguments)
                if number is not None:
                    tasks.create_task(answer(number, answering))
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return await _result(running)


async def _result(call: Any) -> Any:
    try:
        return await call
    except RayTaskError as error:
        if isinstance(error.cause, InputError):
            raise InputError(f"--ray: on a worker, {error.cause}") from None
        raise


def _lost(suite: Suite, planned: PlannedCase, case: Case, repeat: int, deaths: list[Attempt]) -> Trial:
    """An error for every check. None is run here, since a check may be what kills."""
    reason = f"its Ray worker died each of the {len(deaths)} times that it was tried"
    checks = [
        (each.check.label, each.check.hash, name) for each in suite.expectations(case) for name in each.requirements
    ]
    checked = {name for _, _, name in checks}
    checks += [("trial", "", name) for name in planned.requirements if name not in checked]
    verdicts = tuple(TrialVerdict(*check, None, Outcome.ERROR, reason) for check in checks)
    transcript = Transcript(attempts=tuple(deaths), fault=Failure(1, reason))
    return Trial(case.id, repeat, verdicts, transcript, planned.tool_path)
