"""Which trials a person should read, and in what order."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from heapq import nsmallest

from handrail.core.identity import fingerprint
from handrail.core.trial import CaseTrials, Run, Trial
from handrail.core.verdict import Outcome
from handrail.results.reports.html.transcript import identical_repeats
from handrail.results.runs import Results

SAMPLE = 20


class QueueReason(StrEnum):
    """Most urgent first."""

    ZERO_TOLERANCE = "zero-tolerance failure"
    FAILURE = "failure"
    JUDGE_ERROR = "judge's error"
    SAMPLED = "sampled pass"


@dataclass(frozen=True, slots=True)
class QueueEntry:
    """Identical repeats of the case at a position in the run."""

    why: QueueReason
    position: int
    case: str
    repeats: tuple[int, ...]


def queue_of(run: Run, cases: Iterable[CaseTrials]) -> list[QueueEntry]:
    """Takes the cases without their reviews, so that giving one moves nothing and draws no new sample."""
    strict = {requirement.id for requirement in run.requirements if not requirement.tolerance}
    entries: dict[QueueReason, list[QueueEntry]] = {why: [] for why in QueueReason}
    for position, each in enumerate(cases):
        for trials in identical_repeats(each):
            if why := _why(trials[0], strict):
                entries[why].append(QueueEntry(why, position, each.case.name, tuple(trial.repeat for trial in trials)))
    entries[QueueReason.SAMPLED] = nsmallest(
        SAMPLE, entries[QueueReason.SAMPLED], key=lambda entry: fingerprint([run.id, entry.case, entry.repeats[0]])
    )
    return [entry for same in entries.values() for entry in same]


def waiting(queue: Sequence[QueueEntry], results: Results) -> Iterator[tuple[int, QueueEntry]]:
    """The entries that still lack a review, each with its rank in the queue and only the repeats that lack one."""
    touched = list({review.case for review in results.store.reviews(up_to=results.run)})
    done = {
        (each.case.name, trial.repeat)
        for each in results.cases(only=touched)
        for trial in each.trials
        if is_reviewed(trial)
    }
    for rank, entry in enumerate(queue):
        if repeats := tuple(repeat for repeat in entry.repeats if (entry.case, repeat) not in done):
            yield rank, entry if repeats == entry.repeats else replace(entry, repeats=repeats)


def is_reviewed(trial: Trial) -> bool:
    """Whether a person has spoken on all of it, or on each check that failed or was a judge's error."""
    covered = {review.check for review in trial.reviews}
    open_checks = {each.check for each in trial.verdicts if each.outcome is Outcome.FAIL} | _judges_errors(trial)
    return bool(covered) and (None in covered or open_checks <= covered)


def _why(trial: Trial, strict: set[str]) -> QueueReason | None:
    if failed := {verdict.requirement for verdict in trial.verdicts if verdict.outcome is Outcome.FAIL}:
        return QueueReason.ZERO_TOLERANCE if failed & strict else QueueReason.FAILURE
    if _judges_errors(trial):
        return QueueReason.JUDGE_ERROR
    return QueueReason.SAMPLED if trial.outcome is Outcome.PASS else None


def _judges_errors(trial: Trial) -> set[str]:
    """A person can stand in for a judge that gave no verdict, but not for an agent that gave no reply."""
    return {each.check for each in trial.verdicts if each.outcome is Outcome.ERROR and "model" in (each.details or {})}
