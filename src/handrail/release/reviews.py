"""How reviews change a trial. The check's own verdict is kept beside the person's."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from handrail.core.identity import fingerprint
from handrail.core.review import Review
from handrail.core.trial import PlannedCase, Run, Trial, TrialVerdict
from handrail.core.verdict import Outcome


def in_force(reviews: Sequence[Review]) -> list[Review]:
    withdrawn = {review.withdraws for review in reviews}
    return [review for review in reviews if not review.withdraws and review.id not in withdrawn]


def as_seen_from(run: Run, review: Review) -> Review:
    """A review in one of a run's shards was given on that run's very trial, and is not merely inherited."""
    return replace(review, run=run.id) if review.run in run.merged_from else review


def conversation_hash(case: PlannedCase, trial: Trial) -> str:
    """Covers all that a reviewer reads, and nothing that differs between identical trials, such as times and ids."""
    said = [
        (each.role, each.content, each.raw, each.context, [(call.name, call.arguments) for call in each.tool_calls])
        for each in trial.transcript.messages
    ]
    secrets = [each.redacted.digest for each in trial.transcript.messages if each.redacted]
    seen = trial.evidence and replace(trial.evidence, timestamp="")
    return fingerprint([case.hash, said, secrets, bool(trial.transcript.fault), seen])


def subject_of(case: PlannedCase, trial: Trial, check: str | None, verdict: Outcome) -> str:
    covered = [each for each in trial.verdicts if check in (None, each.check)]
    subject = [conversation_hash(case, trial), sorted({each.check_hash for each in covered})]
    if verdict is Outcome.PASS:
        # Code that says something else of the same words has seen a new fact, such as a slow turn or a silent guard.
        by_code = (each for each in covered if not each.judged and each.outcome is not Outcome.PASS)
        subject.append(sorted({f"{each.check_hash} {each.turn} {each.outcome}" for each in by_code}))
    return fingerprint(subject)


def counts_for(review: Review, case: PlannedCase, trial: Trial) -> bool:
    """Whether a review of the case was given on this trial, or on an earlier one with the same subject."""
    if review.run == trial.run:
        return review.repeat == trial.repeat
    return review.subject == subject_of(case, trial, review.check, review.verdict)


def reviewed(case: PlannedCase, trial: Trial, reviews: Iterable[Review]) -> Trial:
    """The trial after the reviews of its case, oldest first. Those of another conversation or check become notes."""
    counting, notes = [], []
    for review in reviews:
        if counts_for(review, case, trial):
            counting.append(review)
        elif review.run != trial.run:
            notes.append(review)
    verdicts = trial.verdicts
    for review in counting:
        verdicts = _overruled(verdicts, review)
    return replace(trial, verdicts=verdicts, reviews=_distinct(counting), notes=_distinct(notes))


def _overruled(verdicts: tuple[TrialVerdict, ...], review: Review) -> tuple[TrialVerdict, ...]:
    covered = [verdict for verdict in verdicts if review.check in (None, verdict.check)]
    if review.verdict is Outcome.FAIL:
        # Where checks failed, a person who says "fail" confirms those, and does not fail the others with them.
        covered = [verdict for verdict in covered if verdict.outcome is Outcome.FAIL] or covered
    return tuple(replace(verdict, reviewed=review.verdict) if verdict in covered else verdict for verdict in verdicts)


def _distinct(reviews: Iterable[Review]) -> tuple[Review, ...]:
    """One review of identical repeats is stored once for each of them."""
    return tuple({(each.run, each.time, each.check, each.verdict, each.reason): each for each in reviews}.values())
