"""One run of a suite behind its tests. The first test runs the selected cases together, and the others read theirs."""

import asyncio
import sqlite3
from collections import Counter, deque
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

from handrail.core.identity import fingerprint
from handrail.core.problems import InputError
from handrail.core.trial import Run, Trial
from handrail.core.verdict import Outcome
from handrail.core.waiting import finish
from handrail.release import Readiness
from handrail.results import Results
from handrail.runner import RunRequest, open_run, run_trials
from handrail.store import Store
from handrail.suite import Suite, load_suite
from handrail.testing.explaining import explain_trials

_A_WEEK = 7 * 24 * 3600


@dataclass(frozen=True, slots=True)
class Finding:
    """Why a case did not pass."""

    text: str
    tolerated: bool

    @property
    def headline(self) -> str:
        return self.text.partition("\n")[0]


class SuiteRun:
    def __init__(self, file: Path, cases: Sequence[str], store: Path, overrides: Sequence[str]) -> None:
        self._request = RunRequest(file, overrides, cases)
        self._store = store
        self.id: str | None = None
        self._fault: InputError | None = None
        """Kept, so that a suite that cannot start is not tried again for each case."""
        self._finished: set[str] = set()
        self._doubtful: dict[str, bool] = {}
        """Each case that did not pass, and whether that is tolerated."""

    def complete(self, case: str, shared: Path | None, most_failures: int | None) -> None:
        """Sees that the case has its trials. The cases after it get theirs too, until `most_failures` have failed."""
        if self._fault:
            raise self._fault.with_traceback(None)
        if case in self._finished:
            return
        note = shared and shared / f"handrail-{fingerprint(str(self._request.path))}"
        try:
            with _alone(note), self._open(note) as (store, suite, run):
                waiting = list(dropwhile(case.__ne__, self._request.only))
                with suppress(_Enough):
                    tally = _Tally(store, run, waiting, most_failures)
                    _wait_for(run_trials(store, run, suite, suite.settings.concurrency, tally.add))
                self._read(Results(store, run))
        except InputError as error:
            self._fault = error
            raise

    def finding(self, case: str) -> Finding | None:
        """None if the case passed."""
        if case not in self._finished:
            raise InputError(f'{self._request.path}: the case "{case}" was not run.')
        if case not in self._doubtful:
            return None
        with Store.open(self._store) as store:
            found = Results(store, store.run(str(self.id))).cases(only=[case])
            trials = [trial for each in found for trial in each.trials]
        return Finding(explain_trials(trials), self._doubtful[case])

    @contextmanager
    def _open(self, note: Path | None) -> Iterator[tuple[Store, Suite, Run]]:
        """`note` is where the worker that starts the run leaves its id."""
        if note and note.exists():
            self.id = note.read_text()
        if self.id:
            suite = load_suite(self._request.path, self._request.overrides)
            with Store.open(self._store) as store:
                store.hide(suite.secrets)
                yield store, suite, store.run(self.id)
            return
        with open_run(self._store, self._request) as (store, suite, run):
            self.id = run.id
            if note:
                note.write_text(run.id)
            yield store, suite, run

    def _read(self, results: Results) -> None:
        run = results.run
        # A tolerance is a share of the whole suite, so it excuses nothing in a part of it.
        tolerant = {
            each.requirement.id
            for each in results.release.requirements
            if each.decision is not Readiness.BLOCK and not run.left_out
        }
        unfinished, self._doubtful = set(), {}
        for each in results.cases(transcripts=False):
            if len(each.trials) < each.case.repeats:
                unfinished.add(each.case.id)
            for trial in each.trials:
                if trial.outcome is not Outcome.PASS:
                    earlier = self._doubtful.get(trial.case, True)
                    self._doubtful[trial.case] = earlier and _is_excused(trial, tolerant)
        self._finished = set(results.store.case_ids(run)) - unfinished


def _is_excused(trial: Trial, tolerant: set[str]) -> bool:
    """Whatever did not pass is a failure of one of these requirements. What is unknown is never excused."""
    doubts = [verdict for verdict in trial.verdicts if verdict.standing is not Outcome.PASS]
    return bool(doubts) and all(each.standing is Outcome.FAIL and each.requirement in tolerant for each in doubts)


class _Enough(Exception):
    """pytest will stop before it comes to any case that is still to be run."""


class _Tally:
    """Counts the cases that are sure to fail their tests, in the order in which pytest will report them."""

    def __init__(self, store: Store, run: Run, cases: Sequence[str], most_failures: int | None) -> None:
        self._waiting, self._room = deque(cases), most_failures or len(cases) + 1
        self._tolerant = {each.id for each in run.requirements if each.tolerance and not run.left_out}
        self._lacking: Counter[str] = Counter()
        self._failed: set[str] = set()
        for each in store.cases(run, transcripts_of=()):
            self._lacking[each.case.id] += each.case.repeats
            for trial in each.trials:
                self._count(trial)
        self._advance()

    def add(self, trial: Trial) -> None:
        self._count(trial)
        self._advance()

    def _count(self, trial: Trial) -> None:
        self._lacking[trial.case] -= 1
        if trial.outcome is not Outcome.PASS and not _is_excused(trial, self._tolerant):
            self._failed.add(trial.case)

    def _advance(self) -> None:
        while self._waiting and not self._lacking[self._waiting[0]]:
            self._room -= self._waiting.popleft() in self._failed
        if self._room <= 0:
            raise _Enough


@contextmanager
def _alone(note: Path | None) -> Iterator[None]:
    """Keeps the other workers waiting. SQLite's lock works on every system, and ends with a process that dies."""
    if note is None:
        yield
        return
    with closing(sqlite3.connect(note.with_suffix(".lock"), timeout=_A_WEEK)) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        yield


def _wait_for(trials: Coroutine[None, None, None]) -> None:
    """Leaves other plugins' event loops as they are: pytest-asyncio's is set, and pytest-playwright's is running."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return finish(trials, waits=True)
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(trials)
