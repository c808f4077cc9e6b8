"""Handing a run's trials to workers, and replacing those that die."""

import asyncio
import sys
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from handrail.core.conversation import Attempt
from handrail.core.identity import differences
from handrail.core.problems import InputError
from handrail.core.trial import Fault, PlannedCase, Run, Transcript, Trial, TrialVerdict
from handrail.core.verdict import Outcome
from handrail.models.pacing import Metronome
from handrail.runner.cluster.parcel import identity_of, pack
from handrail.runner.cluster.worker import RESULT, Worker
from handrail.runner.planning import carried_over
from handrail.runner.running import Keeper, together, waiting_trials
from handrail.runner.sharding import share_of
from handrail.store import Store
from handrail.store.runs import Ended
from handrail.suite import Case, Suite

MOST_DEATHS = 3

_SECONDS_TO_CLEAN_UP = 30
_SECONDS_BEFORE_A_WORD = 20
_Actor = Any


async def run_on_cluster(
    store: Store, run: Run, suite: Suite, concurrency: int, on_trial: Callable[[Trial], None], *, given: Sequence[str]
) -> None:
    """As `run_trials`, with a worker for each trial that runs at once. `given` is each `--set`, secrets and all."""
    done, planned = store.progress(run)
    if not (size := min(concurrency, planned - done)):
        return
    waiting, keep = waiting_trials(store, run, suite), Keeper(store, run, on_trial)
    crew = Crew(suite, carried_over(run, given), share_of(suite.settings.requests_per_minute, run.shard))

    async def work() -> None:
        for position, each, case, repeat in waiting:
            await keep(Ended(position, *await crew.try_case(each, case, repeat)))

    await crew.during(size, together(work, size))


class Crew:
    """A trial takes whichever worker is ready, so none waits on one that the cluster has no room for."""

    def __init__(self, suite: Suite, overrides: Sequence[str], per_minute: int | None) -> None:
        parcel, self._variables = pack(suite, overrides)
        # Not as a runtime environment, which Ray writes to its logs and keeps on the nodes.
        self._parcel = ray.put(parcel)
        self._suite, self._identity = suite, identity_of(suite)
        self._metronome = per_minute and _METRONOME.remote(per_minute)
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

    async def try_case(self, planned: PlannedCase, case: Case, repeat: int) -> tuple[Trial, frozenset[str]]:
        deaths: list[Attempt] = []
        while len(deaths) < MOST_DEATHS:
            worker, start = await self._next_worker(), perf_counter()
            try:
                trial, secrets = RESULT.validate_json(await _result(worker.run.remote(planned.name, repeat)))
            except RayError as error:
                deaths.append(Attempt(perf_counter() - start, f"its Ray worker died ({type(error).__name__})"))
                self._replace(worker)
                continue
            self._idle.put_nowait(worker)
            attempts = (*deaths, *trial.transcript.attempts)
            return replace(trial, transcript=replace(trial.transcript, attempts=attempts)), secrets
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
            worker = _WORKER.remote(self._metronome)
            try:
                await worker.answer.remote()
                self._word.cancel()
                self._placed.add(worker)
                identity = await _result(worker.load.remote(self._parcel, self._variables))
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
_METRONOME: Any = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(Metronome)


def _explain_the_wait() -> None:
    print("Waiting for a free CPU on the cluster.", file=sys.stderr)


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
    transcript = Transcript(attempts=tuple(deaths), fault=Fault(1, reason))
    return Trial(case.id, repeat, verdicts, transcript, planned.tool_path)
