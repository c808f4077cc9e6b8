"""A suite file as pytest's tests, one for each case, and the release decision at the end of the session."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import dropwhile
from pathlib import Path
from typing import Any

import pytest

from handrail.core.crashes import explain_failure
from handrail.core.errors import InputError
from handrail.core.files.environment import UnsetVariable
from handrail.core.files.lock import locked
from handrail.core.identity import fingerprint
from handrail.core.text import counted, printable
from handrail.core.trial import Run, Trial
from handrail.core.verdict import Outcome
from handrail.evals.runner.request import RunRequest
from handrail.evals.runner.runs import open_runs
from handrail.evals.runner.trials import OnTrial, until_done
from handrail.evals.suite import Suite, load_suite
from handrail.evals.suite.overrides import VariantNeeded, choosing
from handrail.results.decision import Readiness
from handrail.results.reports.excerpts import explain_trials
from handrail.results.reports.formats import ReportFiles
from handrail.results.reports.terminal import COLOURS
from handrail.results.runs import Results
from handrail.results.summary import summarize
from handrail.store import Store

ERRORS = (Exception, SystemExit, BaseExceptionGroup)
"""All but Ctrl-C and pytest's own outcomes."""
_OF_VARIANT = "::"


@dataclass(frozen=True, slots=True)
class CaseFailure:
    """Why a case did not pass."""

    text: str
    tolerated: bool

    @property
    def headline(self) -> str:
        return self.text.partition("\n")[0]


class SuiteRun:
    """The run behind a suite's tests. The first test runs the selected cases together, and the others read theirs."""

    def __init__(self, file: Path, cases: Sequence[str], store: Path, overrides: Sequence[str], cache: bool) -> None:
        self._request = RunRequest(file, overrides, cases, cache=cache)
        self._name = fingerprint([bytes(file).hex(), overrides])
        self._store = store
        self.id: str | None = None
        self._error: BaseException | None = None
        """Kept, so that a suite that cannot start is not tried again for each case."""
        self._finished: set[str] = set()
        self._doubtful: dict[str, bool] = {}
        """Each case that did not pass, and whether that is tolerated."""

    def complete(self, case: str, shared: Path | None, most_failures: int | None) -> None:
        """Sees that the case has its trials. The cases after it get theirs too, until `most_failures` have failed."""
        if self._error:
            raise self._error
        if case in self._finished:
            return
        # Where the worker that starts the run leaves its id for the others.
        note = shared and shared / f"handrail-{self._name}"
        tally = _Tally(list(dropwhile(case.__ne__, self._request.only)), most_failures)

        def watch(store: Store, run: Run) -> AbstractContextManager[OnTrial]:
            self.id = run.id
            if note:
                note.write_text(run.id)
            tally.start(store, run)
            return nullcontext(tally.add)

        try:
            with locked(note.with_suffix(".lock")) if note else nullcontext():
                started = note.read_text() if note and note.exists() else self.id
                with open_runs(self._store, replace(self._request, started=started)) as runs:
                    with suppress(_Enough):
                        until_done(runs.complete(watch))
                    self._read(Results(runs.store, runs.store.run(str(self.id))))
        except ERRORS as error:
            self._error = error
            raise

    def failure(self, case: str) -> CaseFailure | None:
        """None if the case passed."""
        if case not in self._finished:
            raise InputError(f'{self._request.path}: the case "{case}" was not run.')
        if case not in self._doubtful:
            return None
        with Store.open(self._store) as store:
            found = Results(store, store.run(str(self.id))).cases(only=[case])
            trials = [trial for each in found for trial in each.trials]
        return CaseFailure(explain_trials(trials), self._doubtful[case])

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

    def __init__(self, cases: Sequence[str], most_failures: int | None) -> None:
        self._waiting, self._room = deque(cases), most_failures or len(cases) + 1
        self._lacking: Counter[str] = Counter()
        self._failed: set[str] = set()

    def start(self, store: Store, run: Run) -> None:
        """Counts the trials that the run has already."""
        self._tolerant = {each.id for each in run.requirements if each.tolerance and not run.left_out}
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


class SuiteFile(pytest.File):
    """A suite, or one of its variants."""

    def __init__(self, *, record: dict[str, dict[str, str]], variant: str | None = None, **node: Any) -> None:
        super().__init__(**node)
        self._record, self._variant = record, variant
        self._overrides = choosing(variant, self.config.getoption("handrail_set"))
        self.key = f"{self.path}{_OF_VARIANT}{variant}" if variant else str(self.path)
        self.runs, self._crashes = record["runs"], record["crashes"]

    def explain(self, error: BaseException) -> str:
        """Also remembers an error of Handrail's own, so that the session does not end as a mere failure."""
        said = explain_failure(error)
        if not isinstance(error, InputError):
            self._crashes[self.key] = said
        return said

    def collect(self) -> Iterator["CaseTest | SuiteFile"]:
        try:
            files = report_files(self.config, self.key)
            if not self.config.getoption("collectonly") and not self._variant:
                files.clear()
            suite = self._load()
        except VariantNeeded as needed:
            for name in needed.names:
                node: dict[str, Any] = {"path": self.path, "name": name, "nodeid": f"{self.nodeid}::{name}"}
                yield SuiteFile.from_parent(self, record=self._record, variant=name, **node)
            return
        except ERRORS as error:
            raise self.CollectError(self.explain(error)) from None
        except pytest.skip.Exception as skip:
            raise self.CollectError(printable(f"{self.path}: a suite's own code cannot skip it: {skip}")) from None
        self.add_marker("handrail")
        for case, tags in {each.id: each.tags for each in suite.plan}.items():
            test = CaseTest.from_parent(self, name=case, callobj=lambda: None)
            test.extra_keyword_matches.update(tags)
            yield test

    def _load(self) -> Suite:
        try:
            return load_suite(self.path, self._overrides)
        except UnsetVariable:
            # A fixture may yet set it, and a missing key should not stop the project's other tests.
            return load_suite(self.path, self._overrides, calls_agent=False)

    @cached_property
    def run(self) -> SuiteRun:
        """Only by the time that a test runs is it known which were selected."""
        selected = [each for each in self.session.items if each.parent is self]
        cases = [each.name for each in selected if not each.get_closest_marker("skip")]
        cache = not self.config.getoption("handrail_no_cache")
        return SuiteRun(self.path, cases, store_folder(self.config), self._overrides, cache)


class CaseTest(pytest.Function):
    """A `Function`, so that the project's autouse fixtures apply, such as one that starts the agent."""

    parent: SuiteFile

    @property
    def handrail_suite(self) -> str:
        """The plugin asks this of every test, and must not load this module to do so."""
        return self.parent.key

    def runtest(self) -> None:
        run, most = self.parent.run, self.config.getoption("maxfail")
        try:
            run.complete(self.name, self._shared_folder(), max(most - self.session.testsfailed, 1) if most else None)
            failure = run.failure(self.name)
        except ERRORS as error:
            raise pytest.fail.Exception(self.parent.explain(error), pytrace=False) from None
        finally:
            self.parent.runs[self.parent.key] = run.id or ""
        if failure and failure.tolerated:
            pytest.xfail(f"tolerated: {failure.headline}")
        if failure:
            pytest.fail(failure.text, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

    def _shared_folder(self) -> Path | None:
        """Under pytest-xdist, one that all the workers of this session see."""
        if not hasattr(self.config, "workerinput"):
            return None
        folders: pytest.TempPathFactory = self._request.getfixturevalue("tmp_path_factory")
        return folders.getbasetemp().parent


def conclude(
    session: pytest.Session, runs: Mapping[str, str], crashes: Mapping[str, str], skipped: Mapping[str, str]
) -> list[tuple[str, str]]:
    """Writes the reports, and sets the session's exit code. Gives the lines to show, each with any colour."""
    config, holds, crashed = session.config, True, bool(crashes)
    lines = [(f"NO DECISION  {printable(file)}: {said}", "red") for file, said in sorted(crashes.items())]
    skips = Counter(skipped.values())
    for file in sorted({*runs, *skips} - crashes.keys()):
        skip = [(f"  pytest skipped {counted(skips[file], 'case')}, and a skip is no pass.", "red")] * (file in skips)
        if not (run := runs.get(file)):
            lines += [(f"NOT RUN  {printable(file)}", "red"), *skip]
            holds = False
            continue
        try:
            with Store.open(store_folder(config)) as store, store.snapshot():
                results = Results(store, store.run(run))
                decision = results.release.decision
                lines.append((f"{decision.upper()}  {printable(results.run.title)}  run {run}", COLOURS[decision]))
                lines += [(f"  {printable(sentence)}", "") for sentence in summarize(results.release)]
                if decision is not Readiness.SHIP:  # If it ships, the skipped cases were run with the others.
                    lines += skip
                    holds &= not skip and _is_passing_selection(results)
                if written := report_files(config, file).write(results):
                    names = ", ".join(each.name for each in written)
                    lines.append((printable(f"  Wrote {names} in {written[0].parent}"), ""))
        except ERRORS as error:
            lines.append((explain_failure(error), "red"))
            holds, crashed = False, crashed or not isinstance(error, InputError)
    if crashed:
        session.exitstatus = pytest.ExitCode.INTERNAL_ERROR
    elif not holds and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
    return lines


def _is_passing_selection(results: Results) -> bool:
    """Whoever selects some cases asks about those alone. Of a whole suite, only `ship` will do."""
    return results.release.decision is Readiness.INCONCLUSIVE and bool(results.run.left_out)


def store_folder(config: pytest.Config) -> Path:
    return config.invocation_params.dir / str(config.getoption("handrail_store"))


def report_files(config: pytest.Config, key: str) -> ReportFiles:
    """A suite's folder is named after its file, so it is the same whichever other suites are run."""
    out, formats = config.getoption("handrail_out"), config.getoption("handrail_formats")
    if not (out or formats):
        return ReportFiles(None, None)
    file, _, variant = key.partition(_OF_VARIANT)
    suite = Path(file)
    relative = suite.relative_to(config.rootpath if suite.is_relative_to(config.rootpath) else suite.anchor)
    name = relative.name.removesuffix(".yaml").removesuffix(".suite")
    files = ReportFiles(config.invocation_params.dir / (out or "out") / relative.with_name(name), formats and [formats])
    return files.of_variant(variant) if variant else files
