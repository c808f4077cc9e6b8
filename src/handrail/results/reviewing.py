"""Giving a review, and taking one back."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal

from handrail.core.problems import InputError, near
from handrail.core.review import Review
from handrail.core.trial import CaseTrials, Run, Trial
from handrail.core.verdict import Outcome, worst
from handrail.files.account import author_or_account
from handrail.release.reviews import as_seen_from, conversation_hash, counts_for, in_force, subject_of
from handrail.results.reading import Results
from handrail.store import Store


@dataclass(frozen=True, slots=True)
class Chosen:
    """What a review is about. Without a `check`, whole trials."""

    run: Run
    case: str
    repeat: int | None = None
    check: str | None = None
    tool_path: str | None = None

    def find(self, store: Store) -> CaseTrials:
        """The case with the chosen trials, or raises `InputError`."""
        paths = {each.case.tool_path: each for each in Results(store, self.run).cases(only=[self.case])}
        if not paths:
            raise InputError(f'Run {self.run.id} has no case "{self.case}".{near(self.case, store.case_ids(self.run))}')
        if self.tool_path not in paths and (self.tool_path or len(paths) > 1):
            raise InputError(f'Name a tool path of case "{self.case}" with --tool-path.{near("", filter(None, paths))}')
        each = paths.get(self.tool_path) or paths.popitem()[1]
        trials = tuple(trial for trial in each.trials if self.repeat in (None, trial.repeat))
        if not trials:
            raise InputError(f'Run {self.run.id} has no such trial of case "{self.case}".')
        labels = dict.fromkeys(verdict.check for trial in trials for verdict in trial.verdicts)
        if self.check is not None and self.check not in labels:
            raise InputError(f'Case "{self.case}" has no check "{self.check}".{near(self.check, labels)}')
        return replace(each, trials=trials)


def add_review(
    store: Store, chosen: Chosen, verdict: Literal[Outcome.PASS, Outcome.FAIL], reason: str, author: str | None = None
) -> list[Review]:
    """Stores a review for each trial that it covers: those that it overrules, or else those that it confirms."""
    each = chosen.find(store)
    trials = each.trials
    if len({conversation_hash(each.case, trial) for trial in trials}) > 1:
        trials = tuple(trial for trial in trials if _standing(trial, chosen.check) is not verdict) or trials
    if len({conversation_hash(each.case, trial) for trial in trials}) > 1:
        repeats = ", ".join(str(trial.repeat) for trial in trials)
        raise InputError(f'The repeats of case "{chosen.case}" differ. Review each with --repeat: {repeats}.')
    if verdict is Outcome.PASS and (fault := trials[0].transcript.fault):
        raise InputError(f"That conversation broke off, so there is nothing to pass ({fault.reason}). Run it again.")
    signed = _signed(reason, author)
    return store.add_reviews(
        Review(
            _new_id(),
            chosen.run.suite,
            chosen.run.id,
            each.case.id,
            trial.repeat,
            chosen.check,
            verdict,
            *signed,
            subject_of(each.case, trial, chosen.check, verdict),
            each.case.tool_path,
        )
        for trial in trials
    )


def withdraw_reviews(store: Store, chosen: Chosen, reason: str, author: str | None = None) -> Sequence[Review]:
    """Takes back the reviews that count for the chosen trials, inherited ones too. Both records stay in the store."""
    each = chosen.find(store)
    withdrawn = [
        review
        for review in in_force(store.reviews(up_to=chosen.run))
        if (review.case, review.tool_path) == (each.case.id, each.case.tool_path)
        and chosen.check in (None, review.check)
        and any(counts_for(as_seen_from(chosen.run, review), each.case, trial) for trial in each.trials)
    ]
    if not withdrawn:
        raise InputError(f'Case "{chosen.case}" has no such review to withdraw in run {chosen.run.id}.')
    reason, author, time = _signed(reason, author)
    return store.add_reviews(
        replace(review, id=_new_id(), withdraws=review.id, reason=reason, author=author, time=time)
        for review in withdrawn
    )


def _standing(trial: Trial, check: str | None) -> Outcome:
    return worst(verdict.standing for verdict in trial.verdicts if check in (None, verdict.check))


def _signed(reason: str, author: str | None) -> tuple[str, str, str]:
    if not reason.strip():
        raise InputError("A review needs a reason.")
    return reason.strip(), author_or_account(author), datetime.now(UTC).isoformat(timespec="microseconds")


def _new_id() -> str:
    return secrets.token_hex(8)
