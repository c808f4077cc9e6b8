"""One trial, and the form that reviews it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from aiohttp import web

from handrail.core.problems import InputError
from handrail.core.trial import CaseTrials, Trial
from handrail.core.verdict import Outcome, worst
from handrail.report.html.transcript import Reading, identical_repeats
from handrail.results import Chosen, Results, add_review, withdraw_reviews
from handrail.store import Store
from handrail.web import remembered
from handrail.web.queue import Entry, is_reviewed, waiting
from handrail.web.rendering import Fields, page, redirect, respond

routes = web.RouteTableDef()

_PATH = "/runs/{run}/trials/{position:[0-9]{1,9}}/{repeat:[0-9]{1,9}}"


@routes.get(_PATH)
@page
def show(store: Store, fields: Fields) -> web.Response:
    return _Shown(store, fields).respond()


@routes.post(_PATH)
@page
def review(store: Store, fields: Fields) -> web.Response:
    shown = _Shown(store, fields)
    try:
        shown.review(fields.get("verdict"), fields.get("reason", ""))
    except InputError as error:
        return shown.respond(problem=str(error), reason=fields.get("reason", ""))
    now = _Shown(store, fields)
    # After a withdrawal, or with other checks still to review, the person stays with this trial.
    return redirect(now.onward if fields["verdict"] != "withdraw" and is_reviewed(now.trials[0]) else now.path)


class _Shown:
    """The trial that an address names, with its identical repeats, and the check that is chosen, if any."""

    def __init__(self, store: Store, fields: Fields) -> None:
        self._results = Results(store, store.run(fields["run"]))
        self._store, self._run = store, self._results.run
        self._position, self._repeat = int(fields["position"]), int(fields["repeat"])
        self._check = fields.get("check") or None
        self._each, self.trials = self._find()
        self._queue = remembered.queue(store, self._run)
        of_case = ((place, entry) for place, entry in enumerate(self._queue) if entry.position == self._position)
        self._place = next((place for place, entry in of_case if self._repeat in entry.repeats), None)

    @cached_property
    def _waiting(self) -> list[tuple[int, Entry]]:
        return list(waiting(self._queue, self._results))

    @property
    def path(self) -> str:
        return self._path_of(self._position, self._repeat)

    @property
    def onward(self) -> str:
        """The next trial that waits, or else the queue, which lists those that were skipped."""
        later = (entry for place, entry in self._waiting if self._place is None or place > self._place)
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
            release=remembered.release(self._store, self._run),
            reading=Reading(self._each.case, self.trials, self._run.system_prompt),
            why=None if self._place is None else self._queue[self._place].why,
            left=len(self._waiting),
            path=self.path,
            onward=self.onward,
            outcomes=outcomes,
            check=self._check,
            can_withdraw=any(self._check in (None, review.check) for review in trial.reviews),
            problem=problem,
            reason=reason,
        )

    def review(self, verdict: str | None, reason: str) -> None:
        case = self._each.case
        whole = Chosen(self._run, case.id, None, self._check, case.tool_path)
        all_alike = len(self.trials) == len(self._each.trials)
        first, *others = [whole] if all_alike else [replace(whole, repeat=trial.repeat) for trial in self.trials]
        if verdict == "withdraw":
            withdraw_reviews(self._store, first, reason)
            for chosen in others:
                with suppress(InputError):  # An inherited review is one record for all of them, and is gone already.
                    withdraw_reviews(self._store, chosen, reason)
        elif verdict in ("pass", "fail"):
            for chosen in (first, *others):
                add_review(self._store, chosen, Outcome.PASS if verdict == "pass" else Outcome.FAIL, reason)
        else:
            raise InputError("Choose a verdict.")

    def _find(self) -> tuple[CaseTrials, Sequence[Trial]]:
        # An address counts the run's own cases, and a shard's positions have gaps.
        positions = self._store.positions(self._run)
        names = sorted(positions, key=positions.__getitem__)[self._position : self._position + 1]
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
