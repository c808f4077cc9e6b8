"""How often each judge is wrong, going by the reviews."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from handrail.core.trial import CaseTrials, Review, Run, Trial, TrialVerdict
from handrail.core.verdict import Outcome, worst
from handrail.results.runs import Results, conversation_hash
from handrail.results.statistics import wilson
from handrail.store import Store


@dataclass(frozen=True, slots=True)
class ReviewedVerdict:
    """A judge's verdict, and a reviewer's on the same conversation."""

    trial: Trial
    verdict: TrialVerdict
    review: Review


@dataclass(frozen=True, slots=True)
class Rate:
    count: int
    of: int

    @property
    def interval(self) -> tuple[float, float]:
        return wilson(self.count / self.of if self.of else 0, self.of)


@dataclass(slots=True)
class JudgeAgreement:
    """One version of a judge: one prompt, and one model. A conversation counts once, however often it recurs."""

    label: str
    model: str
    prompt: str
    stand_in: bool
    labelled: dict[str, ReviewedVerdict] = field(default_factory=dict)
    """By the hash of each conversation that was reviewed."""

    @property
    def confusion(self) -> Counter[tuple[Outcome, Outcome]]:
        """Counts by the judge's outcome and the reviewer's."""
        return Counter((each.verdict.outcome, each.review.verdict) for each in self.labelled.values())

    @property
    def missed_failures(self) -> Rate:
        return self._rate(Outcome.PASS, Outcome.FAIL)

    @property
    def false_alarms(self) -> Rate:
        return self._rate(Outcome.FAIL, Outcome.PASS)

    @property
    def disagreements(self) -> list[ReviewedVerdict]:
        return [each for each in self.labelled.values() if each.verdict.outcome is not each.review.verdict]

    def _rate(self, judged: Outcome, reviewed: Outcome) -> Rate:
        confusion = self.confusion
        return Rate(confusion[judged, reviewed], sum(n for (_, person), n in confusion.items() if person is reviewed))


@dataclass(slots=True)
class Agreement:
    judges: dict[tuple[str, str], JudgeAgreement] = field(default_factory=dict)
    unattributed: set[str] = field(default_factory=set)
    """The reviews that fail a whole trial which several judges passed, so that nobody knows which one missed it."""
    ever_failed: dict[tuple[str, str, str], bool] = field(default_factory=dict)
    """By suite, requirement and check."""
    has_code_check: dict[tuple[str, str], bool] = field(default_factory=dict)
    """By suite and requirement, as of the latest run that checked it."""

    def add(self, run: Run, cases: Iterable[CaseTrials]) -> None:
        """Takes the runs oldest first. Trials that have reviews must have their transcripts."""
        by_code: dict[tuple[str, str], bool] = {}
        for each, trial in ((one, trial) for one in cases for trial in one.trials):
            for verdict in trial.verdicts:
                if verdict.outcome in (Outcome.PASS, Outcome.FAIL) or verdict.judged:
                    key = (run.suite, verdict.requirement)
                    by_code[key] = by_code.get(key, False) or not verdict.judged
                    failed = self.ever_failed.get((*key, verdict.check), False)
                    self.ever_failed[*key, verdict.check] = failed or verdict.outcome is Outcome.FAIL
            self._add_judges(trial, conversation_hash(each.case, trial) if trial.reviews else "")
        self.has_code_check |= by_code

    def _add_judges(self, trial: Trial, conversation: str) -> None:
        by_judge: dict[tuple[str, str], list[TrialVerdict]] = {}
        for verdict in (each for each in trial.verdicts if each.judged):
            details = verdict.details or {}
            version = (verdict.check, verdict.check_hash)
            first = JudgeAgreement(verdict.check, details["model"], details["prompt"], bool(details.get("stand_in")))
            self.judges.setdefault(version, first)
            by_judge.setdefault(version, []).append(verdict)
        for version, verdicts in by_judge.items():
            outcome = worst(verdict.outcome for verdict in verdicts)
            verdict = next(verdict for verdict in verdicts if verdict.outcome is outcome)
            if review := self._review_of(verdict, trial):
                self.judges[version].labelled[conversation] = ReviewedVerdict(trial, verdict, review)

    def _review_of(self, verdict: TrialVerdict, trial: Trial) -> Review | None:
        """The last review that says something about this judge."""
        anything_failed = any(each.outcome is Outcome.FAIL for each in trial.verdicts)
        for review in reversed(trial.reviews):
            about = [each for each in trial.verdicts if each.judged and review.requirement in (None, each.requirement)]
            judges = {(each.check, each.check_hash) for each in about}
            if (verdict.check, verdict.check_hash) not in judges:
                continue
            if review.check == verdict.check:
                return review
            if review.check is None:
                if review.verdict is Outcome.PASS or verdict.outcome is Outcome.FAIL:
                    return review
                if not anything_failed and len(judges) == 1:
                    return review
                if not anything_failed:
                    self.unattributed.add(review.time)  # Identical repeats share one.
        return None

    @property
    def never_failed(self) -> Sequence[tuple[str, str, str]]:
        return [key for key, failed in self.ever_failed.items() if not failed]

    @property
    def model_alone(self) -> Sequence[tuple[str, str]]:
        return [key for key, has_code in self.has_code_check.items() if not has_code]


def agreement_of(store: Store, runs: Sequence[Run]) -> Agreement:
    agreement = Agreement()
    for run in sorted(runs, key=store.runs().index, reverse=True):
        agreement.add(run, Results(store, run).cases(transcripts=False))
    return agreement
