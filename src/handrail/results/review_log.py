"""Giving a review, taking one back, and reviews as a file for git, with one JSON record on each line."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from handrail.core.errors import InputError, Problem, near
from handrail.core.files.document import read_json_lines
from handrail.core.files.environment import author_or_account
from handrail.core.files.lock import locked
from handrail.core.files.replacement import replace_file
from handrail.core.files.text import writing
from handrail.core.settings import first_problem
from handrail.core.trial import CaseTrials, Review, Run, Trial
from handrail.core.verdict import Outcome, worst
from handrail.results.runs import (
    Results,
    anywhere,
    as_seen_from,
    conversation_hash,
    counts_for,
    covered_by,
    in_force,
    subject_of,
)
from handrail.store import Store


@dataclass(frozen=True, slots=True)
class TrialSelection:
    """What a review is about. Without a `check`, whole trials."""

    run: Run
    case: str
    repeat: int | None = None
    check: str | None = None
    tool_path: str | None = None
    requirement: str | None = None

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
        if self.requirement not in (None, *(names := each.case.requirements)):
            wanted = str(self.requirement)
            raise InputError(f'Case "{self.case}" does not count for "{wanted}".{near(wanted, names)}')
        return replace(each, trials=trials)


def add_review(
    store: Store,
    selection: TrialSelection,
    verdict: Literal[Outcome.PASS, Outcome.FAIL],
    reason: str,
    author: str | None = None,
) -> list[Review]:
    """Stores a review for each trial that it covers: those that it overrules, or else those that it confirms."""
    each = selection.find(store)
    trials = each.trials
    if len({conversation_hash(each.case, trial) for trial in trials}) > 1:
        trials = tuple(trial for trial in trials if _standing(trial, selection) is not verdict) or trials
    if len({conversation_hash(each.case, trial) for trial in trials}) > 1:
        repeats = ", ".join(str(trial.repeat) for trial in trials)
        raise InputError(f'The repeats of case "{selection.case}" differ. Review each with --repeat: {repeats}.')
    if verdict is Outcome.PASS and (fault := trials[0].transcript.fault):
        raise InputError(f"That conversation broke off, so there is nothing to pass ({fault.reason}). Run it again.")
    if verdict is Outcome.PASS and selection.requirement:
        raise InputError("Only a failure is about one requirement. To pass a part of a trial, name its check.")
    choices = requirements_to_choose(trials[0], selection.check) if verdict is Outcome.FAIL else []
    if choices and not selection.requirement:
        raise InputError(f"Say which requirement it breaks, with --requirement: {', '.join(choices)}.")
    if not covered_by(trials[0].verdicts, selection.check, selection.requirement, verdict):
        raise InputError(f'The check "{selection.check}" does not count for "{selection.requirement}".')
    signed = _signed(reason, author)
    # A conversation that a person failed is no better under other checks, such as one that was meant to catch it.
    is_on_conversation = verdict is Outcome.FAIL and selection.check is None
    trials = tuple(map(anywhere, trials)) if verdict is Outcome.FAIL else trials
    # Without it, a later run would take the failure to confirm that of any check which was added since.
    is_new = is_on_conversation and all(it.outcome is not Outcome.FAIL for it in trials[0].verdicts)
    requirement = selection.requirement or (trials[0].verdicts[0].requirement if is_new else None)
    return store.add_reviews(
        Review(
            _new_id(),
            selection.run.suite,
            selection.run.id,
            each.case.id,
            trial.repeat,
            selection.check,
            verdict,
            *signed,
            conversation_hash(each.case, trial)
            if is_on_conversation
            else subject_of(each.case, trial, selection.check, verdict),
            each.case.tool_path,
            requirement=requirement,
        )
        for trial in trials
    )


def withdraw_reviews(
    store: Store, selection: TrialSelection, reason: str, author: str | None = None
) -> Sequence[Review]:
    """Takes back the reviews that count for the chosen trials, inherited ones too. Both records stay in the store."""
    each = selection.find(store)
    withdrawn = [
        review
        for review in in_force(store.reviews(up_to=selection.run))
        if (review.case, review.tool_path) == (each.case.id, each.case.tool_path)
        and selection.check in (None, review.check)
        and any(counts_for(as_seen_from(selection.run, review), each.case, trial) for trial in each.trials)
    ]
    if not withdrawn:
        raise InputError(f'Case "{selection.case}" has no such review to withdraw in run {selection.run.id}.')
    reason, author, time = _signed(reason, author)
    return store.add_reviews(
        replace(review, id=_new_id(), withdraws=review.id, reason=reason, author=author, time=time)
        for review in withdrawn
    )


def requirements_to_choose(trial: Trial, check: str | None) -> list[str]:
    """Those that a new failure could be about, where there is more than one."""
    covered = covered_by(trial.verdicts, check, None, Outcome.FAIL)
    names = list(dict.fromkeys(each.requirement for each in covered if each.outcome is not Outcome.FAIL))
    return names if check is None and names[1:] else []


def inherited_from(trials: Iterable[Trial], check: str | None) -> list[str]:
    """The other runs that a withdrawal would change too, since the reviews were given there."""
    reviews = ((review, trial) for trial in trials for review in trial.reviews if check in (None, review.check))
    return sorted({review.run for review, trial in reviews if review.run != trial.run})


def _standing(trial: Trial, selection: TrialSelection) -> Outcome:
    covered = covered_by(trial.verdicts, selection.check, selection.requirement, Outcome.PASS)
    return worst(verdict.standing for verdict in covered)


def _signed(reason: str, author: str | None) -> tuple[str, str, str]:
    if not reason.strip():
        raise InputError("A review needs a reason.")
    return reason.strip(), author_or_account(author), datetime.now(UTC).isoformat(timespec="microseconds")


def _new_id() -> str:
    return secrets.token_hex(8)


_REVIEW = TypeAdapter(Review)
_KEYS = [each.name for each in fields(Review)]


def import_reviews(store: Store, file: Path) -> list[Review]:
    """Adds the file's reviews that the store lacks, and gives all that the file has."""
    known, reviews = {each.id: each for each in store.reviews()}, []
    for line in read_json_lines(file):
        with line.locating("the review"):
            reviews.append(review := _review_in(line.data))
            # The store would pass over it, and go on counting what the line used to say.
            if replace(known.setdefault(review.id, review), reason=review.reason) != review:
                raise Problem(
                    "has the id of another that says something else. Undo the edit, and use `handrail review`"
                )
    return store.add_reviews(reviews)


def _review_in(data: Any) -> Review:
    try:
        review = _REVIEW.validate_python(data)
    except ValidationError as error:
        raise first_problem(error, data) from None
    if unknown := next((key for key in data if key not in _KEYS), None):
        raise Problem(f'has an unknown key "{unknown}".{near(unknown, _KEYS)}')
    if not review.reason.strip():
        raise Problem("needs a reason")
    try:
        datetime.fromisoformat(review.time)
    except ValueError:
        raise Problem("should be a time such as 2026-01-31T09:30:00+00:00", "time") from None
    return review


def export_reviews(store: Store, file: Path) -> int:
    """Writes every review and withdrawal. Those that the file has already are kept."""
    # Of two exports at once, the later would otherwise drop what the earlier added.
    with writing(file), locked(file.with_name(f".{file.name}.lock")):
        if file.exists():
            import_reviews(store, file)
        reviews = store.reviews()
        replace_file(file, b"".join(_REVIEW.dump_json(each, exclude_defaults=True) + b"\n" for each in reviews))
    return len(reviews)
