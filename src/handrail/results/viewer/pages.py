"""The pages: all runs, one run, a comparison, the review queue, and one trial with its review form."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

from aiohttp import web

from handrail.core.errors import InputError
from handrail.core.identity import differences
from handrail.core.trial import CaseTrials, Run, Trial
from handrail.core.verdict import Outcome, worst
from handrail.results.comparison import chance, comparison_of, prompt_diff
from handrail.results.decision import Release
from handrail.results.reports.html.page import run_page
from handrail.results.reports.html.renderer import Axis
from handrail.results.reports.html.side_by_side import variants_page, worst_first
from handrail.results.reports.html.transcript import TrialView, identical_repeats
from handrail.results.review_log import (
    TrialSelection,
    add_review,
    inherited_from,
    requirements_to_choose,
    withdraw_reviews,
)
from handrail.results.runs import Results
from handrail.results.summary import gate_sentences
from handrail.results.variants import Variants, results_of
from handrail.results.viewer.queue import SAMPLE, QueueEntry, is_reviewed, queue_of, waiting
from handrail.results.viewer.renderer import Fields, html, page, redirect, respond, templates
from handrail.store import Store

routes = web.RouteTableDef()

_LATEST = 20
_LISTED = 200
_reviewing = threading.Lock()
"""Held while a form is compared with the reviews and stored, so that one which is sent twice counts once."""


@dataclass(frozen=True, slots=True)
class _Row:
    run: Run
    release: Release
    previous: Run | None

    @property
    def rate(self) -> float:
        return self.release.counts.passed / (self.release.planned or 1)

    @property
    def changed(self) -> list[str]:
        return differences(self.run.configuration, self.previous.configuration) if self.previous else []


@dataclass(frozen=True, slots=True)
class _SuiteRuns:
    """Newest first."""

    suite: str
    runs: list[Run]
    rows: list[_Row]

    @property
    def comparable(self) -> list[Run]:
        return [run for run in self.runs if run.seed is None]

    @property
    def trend(self) -> list[_Row]:
        """Oldest first. The rate of a few selected cases, or of half a run, would look like a leap or a fall."""
        return [row for row in reversed(self.rows) if not row.run.left_out and not row.release.missing]

    @property
    def axis(self) -> Axis:
        return Axis.holding(row.rate for row in self.trend)


@routes.get("/")
@page
def runs_page(store: Store, fields: Fields) -> web.Response:
    by_suite: dict[str, list[Run]] = {}
    for run in store.runs():
        by_suite.setdefault(run.title, []).append(run)
    histories = []
    for suite, its in by_suite.items():
        shown = its if "all" in fields else its[:_LATEST]
        rows = [_Row(run, _release_of(store, run), _last_whole(its[n:])) for n, run in enumerate(shown, 1)]
        histories.append(_SuiteRuns(suite, its, rows))
    return respond("runs.html", histories=histories)


def _last_whole(earlier: list[Run]) -> Run | None:
    return next((run for run in earlier if not run.left_out), None)


@routes.get("/runs/{run}/")
@page
def report_page(store: Store, fields: Fields) -> web.Response:
    with store.snapshot():
        results = Results(store, store.run(fields["run"]))
        return html(run_page(templates(), "layout.html", results, results.cases()))


@routes.get("/runs/{run}/variants")
@page
def side_by_side_page(store: Store, fields: Fields) -> web.Response:
    with store.snapshot():
        runs = store.with_variants(store.runs_named(fields["run"])[0])
        if not isinstance(variants := results_of(store, runs), Variants):
            raise InputError(f"Run {variants.run.id} was not made together with variants.")
        return html(variants_page(templates(), "layout.html", variants, fields.get("case", "")))


@routes.get("/compare")
@page
def compare_page(store: Store, fields: Fields) -> web.Response:
    before, after = store.run(fields.get("before", "previous")), store.run(fields.get("after", "latest"))
    if before.id == after.id:
        raise InputError("Choose two different runs to compare.")
    with store.snapshot():
        comparison = comparison_of(Results(store, before), Results(store, after))
    return respond(
        "comparison.html",
        comparison=comparison,
        before=_release_of(store, before),
        after=_release_of(store, after),
        chance=chance(comparison),
        sentences=gate_sentences(comparison.gate),
        prompt_diff=prompt_diff(comparison),
    )


@dataclass(frozen=True, slots=True)
class _Side:
    """One case in one run: its distinct trials, worst first."""

    run: Run
    position: int
    views: list[TrialView]


@routes.get("/compare/case")
@page
def two_trials_page(store: Store, fields: Fields) -> web.Response:
    case, sides = fields.get("case", ""), []
    for run in (store.run(fields.get("before", "previous")), store.run(fields.get("after", "latest"))):
        found = [each for each in Results(store, run).cases(only=[case]) if each.case.name == case]
        views = [view for each in found for view in worst_first(run, each)]
        sides.append(_Side(run, _case_names(store, run).index(case) if found else 0, views))
    return respond("two_trials.html", case=case, sides=sides)


def _case_names(store: Store, run: Run) -> list[str]:
    """An address counts the run's own cases, and a shard's positions have gaps."""
    positions = store.positions(run)
    return sorted(positions, key=positions.__getitem__)


@routes.get("/runs/{run}/queue")
@page
def queue_page(store: Store, fields: Fields) -> web.Response:
    run = store.run(fields["run"])
    entries = _queue_of(store, run)
    left = dict(waiting(entries, Results(store, run)))
    return respond(
        "queue.html",
        run=run,
        release=_release_of(store, run),
        waiting=list(left.values()),
        reviewed=[entry for rank, entry in enumerate(entries) if rank not in left],
        sample=SAMPLE,
        most=None if "all" in fields else _LISTED,
    )


_PATH = "/runs/{run}/trials/{position:[0-9]{1,9}}/{repeat:[0-9]{1,9}}"


@routes.get(_PATH)
@page
def trial_page(store: Store, fields: Fields) -> web.Response:
    return _TrialPage(store, fields).respond(reason=fields.get("reason", ""))


@routes.post(_PATH)
@page
def review_trial(store: Store, fields: Fields) -> web.Response:
    with _reviewing:
        shown = _TrialPage(store, fields)
        try:
            shown.review(fields.get("verdict"), fields.get("reason", ""), fields.get("requirement") or None)
        except InputError as error:
            return shown.respond(problem=str(error), reason=fields.get("reason", ""))
    now = _TrialPage(store, fields)
    # After a withdrawal, or with other checks still to review, the person stays with this trial.
    return redirect(now.onward if fields["verdict"] != "withdraw" and is_reviewed(now.trials[0]) else now.path)


class _TrialPage:
    """The trial that an address names, with its identical repeats, and the check that is chosen, if any."""

    def __init__(self, store: Store, fields: Fields) -> None:
        self._results = Results(store, store.run(fields["run"]))
        self._store, self._run = store, self._results.run
        self._position, self._repeat = int(fields["position"]), int(fields["repeat"])
        self._check = fields.get("check") or None
        self._each, self.trials = self._find()
        self._queue = _queue_of(store, self._run)
        of_case = ((rank, entry) for rank, entry in enumerate(self._queue) if entry.position == self._position)
        self._rank = next((rank for rank, entry in of_case if self._repeat in entry.repeats), None)

    @cached_property
    def _waiting(self) -> list[tuple[int, QueueEntry]]:
        return list(waiting(self._queue, self._results))

    @property
    def path(self) -> str:
        return self._path_of(self._position, self._repeat)

    @property
    def onward(self) -> str:
        """The next trial that waits, or else the queue, which lists those that were skipped."""
        later = (entry for rank, entry in self._waiting if self._rank is None or rank > self._rank)
        entry = next(later, None)
        return self._path_of(entry.position, entry.repeats[0]) if entry else f"/runs/{self._run.id}/queue"

    def respond(self, problem: str = "", reason: str = "") -> web.Response:
        trial, outcomes = self.trials[0], _outcomes(self.trials[0])
        if self._check not in outcomes:
            raise InputError(f'Trial {trial.id} has no check "{self._check}".')
        return respond(
            "trial_page.html",
            status=400 if problem else 200,
            run=self._run,
            release=_release_of(self._store, self._run),
            view=TrialView(self._each.case, self.trials, self._run.system_prompt),
            why=None if self._rank is None else self._queue[self._rank].why,
            left=len(self._waiting),
            path=self.path,
            onward=self.onward,
            outcomes=outcomes,
            check=self._check,
            can_withdraw=any(self._check in (None, review.check) for review in trial.reviews),
            inherited=inherited_from(self.trials, self._check),
            choices=requirements_to_choose(trial, self._check),
            problem=problem,
            reason=reason,
        )

    def review(self, verdict: str | None, reason: str, requirement: str | None) -> None:
        case, trial, requirement = self._each.case, self.trials[0], requirement if verdict == "fail" else None
        if verdict == "fail" and requirement is None and requirements_to_choose(trial, self._check):
            raise InputError("Choose the requirement that it breaks.")
        last = [(it.run, it.check, requirement and it.requirement, it.verdict, it.reason) for it in trial.reviews[-1:]]
        if last == [(self._run.id, self._check, requirement, verdict, self._store.kept_reason(reason.strip()))]:
            return
        whole = TrialSelection(self._run, case.id, None, self._check, case.tool_path, requirement)
        all_alike = len(self.trials) == len(self._each.trials)
        first, *others = [whole] if all_alike else [replace(whole, repeat=trial.repeat) for trial in self.trials]
        if verdict == "withdraw":
            withdraw_reviews(self._store, first, reason)
            for selection in others:
                with suppress(InputError):  # An inherited review is one record for all of them, and is gone already.
                    withdraw_reviews(self._store, selection, reason)
        elif verdict in ("pass", "fail"):
            for selection in (first, *others):
                add_review(self._store, selection, Outcome.PASS if verdict == "pass" else Outcome.FAIL, reason)
        else:
            raise InputError("Choose a verdict.")

    def _find(self) -> tuple[CaseTrials, Sequence[Trial]]:
        names = _case_names(self._store, self._run)[self._position : self._position + 1]
        for each in self._results.cases(only=names):
            for trials in identical_repeats(each):
                if each.case.name in names and any(trial.repeat == self._repeat for trial in trials):
                    return each, trials
        raise InputError(f"Run {self._run.id} has no such trial.")

    def _path_of(self, position: int, repeat: int) -> str:
        return f"/runs/{self._run.id}/trials/{position}/{repeat}"


def _outcomes(trial: Trial) -> dict[str | None, Outcome]:
    """What the checks themselves said: of the whole trial, under None, then of each check, worst first."""
    by_check: dict[str | None, Outcome] = {None: worst(verdict.outcome for verdict in trial.verdicts)}
    for verdict in sorted(trial.verdicts, key=lambda verdict: list(Outcome).index(verdict.outcome)):
        by_check.setdefault(verdict.check, verdict.outcome)
    return by_check


def _release_of(store: Store, run: Run) -> Release:
    """Kept until the store has more to say. Records are only ever appended, so their number tells."""
    return _cached_release(store.folder, run.id, store.count_records(run), len(store.reviews(up_to=run)))


def _queue_of(store: Store, run: Run) -> list[QueueEntry]:
    return _cached_queue(store.folder, run.id, store.count_records(run))


@lru_cache(maxsize=1024)
def _cached_release(folder: Path, run: str, *_counts: object) -> Release:
    with Store.open(folder) as store, store.snapshot():
        return Results(store, store.run(run)).release


@lru_cache(maxsize=8)
def _cached_queue(folder: Path, name: str, *_counts: object) -> list[QueueEntry]:
    with Store.open(folder) as store:
        run = store.run(name)
        return queue_of(run, store.cases(run))
