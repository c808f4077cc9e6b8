"""A stored run with its reviews applied, which is what every report reads. A check's own verdict is kept too."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate

from handrail.core.conversation import Message
from handrail.core.errors import InputError
from handrail.core.identity import differences, fingerprint
from handrail.core.parts import Aside, Media
from handrail.core.trial import CaseTrials, PlannedCase, Review, Run, Trial, TrialVerdict
from handrail.core.verdict import Outcome
from handrail.results.attacks import attacks_of
from handrail.results.decision import Readiness, Release, decide_release
from handrail.results.matrix import Matrix, matrix_of
from handrail.results.summary import summarize
from handrail.results.usage import RunUsage, remarks_on, usage_of
from handrail.store import Store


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
    beside = [
        (index, each.unfinished, parts)
        for index, each in enumerate(trial.transcript.messages)
        if (parts := [_as_read(part) for part in each.parts if isinstance(part, Aside | Media)])
        or (each.unfinished and not trial.transcript.fault)
    ]
    return fingerprint([case.hash, said, secrets, bool(trial.transcript.fault), seen, *beside])


def _as_read(part: Aside | Media) -> tuple[object, ...]:
    return type(part).__name__, part.name, isinstance(part, Aside) and (part.text, part.withheld)


def subject_of(case: PlannedCase, trial: Trial, check: str | None, verdict: Outcome) -> str:
    covered = [each for each in trial.verdicts if check in (None, each.check)]
    subject = [conversation_hash(case, trial), sorted({each.check_hash for each in covered})]
    if verdict is Outcome.PASS:
        # Code that says something else of the same words has seen a new fact, such as a slow turn or a silent guard.
        by_code = (each for each in covered if not each.judged and each.outcome is not Outcome.PASS)
        subject.append(sorted({f"{each.check_hash} {each.turn} {each.outcome}" for each in by_code}))
    return fingerprint(subject)


def anywhere(trial: Trial) -> Trial:
    """Without its machine and versions, since what a person failed is no better in CI or after an upgrade."""
    return replace(trial, evidence=trial.evidence and replace(trial.evidence, configuration={}, limitation=""))


def counts_for(review: Review, case: PlannedCase, trial: Trial) -> bool:
    """Whether a review of the case was given on this trial, or on an earlier one with the same subject."""
    if review.run == trial.run:
        return review.repeat == trial.repeat
    forms = [trial, anywhere(trial), *_earlier_forms(trial)] if review.verdict is Outcome.FAIL else [trial]
    return any(
        review.subject in (conversation_hash(case, each), subject_of(case, each, review.check, review.verdict))
        for each in forms
    )


def _earlier_forms(trial: Trial) -> Iterator[Trial]:
    """As store format 1 had it. What a person failed is no better for being recorded in more detail."""
    plain = list(map(_without_asides, trial.transcript.messages))
    for messages in (plain, _with_calls_together(plain)):
        yield replace(trial, transcript=replace(trial.transcript, messages=tuple(messages)))


def _without_asides(message: Message) -> Message:
    thoughts = "".join(each.text for each in message.asides if each.name == "<think>")
    plain = replace(message, parts=tuple(part for part in message.parts if not isinstance(part, Aside)))
    return plain.with_content(thoughts + message.content)


def _with_calls_together(messages: Iterable[Message]) -> list[Message]:
    joined: list[Message] = []
    first = None
    for message in messages:
        if message.tool_calls and not message.content and first is not None:
            joined[first] = joined[first].with_calls((*joined[first].tool_calls, *message.tool_calls))
            continue
        if message.role != "tool":
            first = len(joined) if message.tool_calls else None
        joined.append(message)
    return joined


def reviewed(suite: str, case: PlannedCase, trial: Trial, reviews: Iterable[Review]) -> Trial:
    """The trial after the reviews of its case, oldest first. Those of another conversation or check become notes."""
    counting, notes = list[Review](), list[Review]()
    for review in reviews:
        if counts_for(review, case, trial):
            (notes if review.withdraws else counting).append(review)
        elif review.suite == suite and review.run != trial.run and not review.withdraws:
            notes.append(review)
    verdicts = trial.verdicts
    for review in counting:
        verdicts = _overruled(verdicts, review)
    return replace(trial, verdicts=verdicts, reviews=_distinct(counting), notes=_distinct(notes))


def _overruled(verdicts: tuple[TrialVerdict, ...], review: Review) -> tuple[TrialVerdict, ...]:
    # A failure of a requirement that has since been renamed is one of the trial.
    requirement = review.requirement if any(each.requirement == review.requirement for each in verdicts) else None
    covered = covered_by(verdicts, review.check, requirement, review.verdict)

    def overruled(verdict: TrialVerdict) -> TrialVerdict:
        is_new = review.verdict is Outcome.FAIL and verdict.outcome is not Outcome.FAIL
        return replace(verdict, reviewed=review.verdict, review_reason=review.reason if is_new else "")

    return tuple(overruled(verdict) if verdict in covered else verdict for verdict in verdicts)


def covered_by(
    verdicts: Iterable[TrialVerdict], check: str | None, requirement: str | None, verdict: Outcome
) -> list[TrialVerdict]:
    """Where checks failed, a person who says "fail" confirms those, and does not fail the others with them."""
    covered = [each for each in verdicts if check in (None, each.check) and requirement in (None, each.requirement)]
    return [each for each in covered if each.outcome is verdict is Outcome.FAIL] or covered


def _distinct(reviews: Iterable[Review]) -> tuple[Review, ...]:
    """One review of identical repeats is stored once for each of them."""
    return tuple({(it.run, it.time, it.check, it.verdict, it.reason): it for it in reviews}.values())


_LARGEST_KEPT = 10_000_000  # bytes in the store


@dataclass(slots=True)
class GuardActivity:
    """What one guard did in a run. `ran` and `fired` count trials."""

    on_fail: str
    ran: int = 0
    fired: int = 0
    cases: list[str] = field(default_factory=list)
    example: Message | None = None
    """The first message that it fired on."""


def guard_activity(cases: Iterable[CaseTrials]) -> dict[str, GuardActivity]:
    guards: dict[str, GuardActivity] = {}
    for trial in (trial for each in cases for trial in each.trials):
        seen = [(verdict, message) for message in trial.transcript.messages for verdict in message.guards]
        for name, on_fail in {verdict.guard: verdict.on_fail for verdict, _ in seen}.items():
            activity = guards.setdefault(name, GuardActivity(on_fail))
            activity.ran += 1
            if fired := [message for each, message in seen if (each.guard, each.outcome) == (name, Outcome.FAIL)]:
                activity.fired += 1
                activity.example = activity.example or fired[0]
                if activity.cases[-1:] != [trial.case]:
                    activity.cases.append(trial.case)
    return guards


class Results:
    """A stored run, or several of one configuration, with the decision that is derived from them and the reviews."""

    def __init__(self, store: Store, run: Run, *more: Run) -> None:
        self.store, self.run, self.runs = store, run, (run, *more)
        if more:
            _validate_pooling(store, self.runs)

    def cases(self, *, transcripts: bool = True, only: Sequence[str] | None = None) -> Iterator[CaseTrials]:
        """The cases in order, or `only` those named. A pooled run's repeats are numbered on from the one before."""
        if only is None and self._kept is not None:
            return iter(self._kept)
        return self._read(transcripts, only)

    @cached_property
    def _kept(self) -> list[CaseTrials] | None:
        """Each report reads every case, so a run that is small enough to hold is read only once."""
        return list(self._read(True, None)) if sum(map(self.store.size, self.runs)) <= _LARGEST_KEPT else None

    def _read(self, transcripts: bool, only: Sequence[str] | None) -> Iterator[CaseTrials]:
        each_run = [self._reviewed(run, transcripts, only) for run in self.runs]
        if len(each_run) == 1:
            yield from each_run[0]
            return
        for same in zip(*each_run, strict=True):
            offsets = list(accumulate((each.case.repeats for each in same), initial=0))
            trials = (
                replace(trial, repeat=trial.repeat + offset)
                for each, offset in zip(same, offsets, strict=False)
                for trial in each.trials
            )
            yield CaseTrials(replace(same[0].case, repeats=offsets[-1]), tuple(trials))

    @cached_property
    def release(self) -> Release:
        release = decide_release(self.runs, self.cases(transcripts=False))
        if self.run.seed is not None:
            attacks = attacks_of(self.run, self.store.conclusion_of(self.run), self.cases(transcripts=False))
            release = replace(release, attacks=attacks)
        return replace(release, remarks=tuple(remarks_on(self.store, self.runs)))

    @cached_property
    def usage(self) -> RunUsage:
        return usage_of(self.store, self.runs)

    @property
    def decision(self) -> Readiness:
        return self.release.decision

    def earlier_attempts(self) -> Iterator[tuple[PlannedCase, Trial]]:
        """The errors that retries have taken the place of."""
        return (each for run in self.runs for each in self.store.earlier_attempts(run))

    @cached_property
    def summary(self) -> str:
        return " ".join(summarize(self.release))

    @cached_property
    def guards(self) -> dict[str, GuardActivity]:
        return guard_activity(self.cases()) if self.run.configuration.get("policy") else {}

    @cached_property
    def matrix(self) -> Matrix | None:
        """The permission cases by tool paths, where there are any."""
        has_paths = self.run.configuration.get("tool_paths")
        return matrix_of(self.run, self.cases(transcripts=False)) if has_paths else None

    def _reviewed(self, run: Run, transcripts: bool, only: Sequence[str] | None) -> Iterator[CaseTrials]:
        reviews: dict[tuple[str, str | None], list[Review]] = {}
        records = self.store.reviews(up_to=run)
        for review in (*in_force(records), *(each for each in records if each.withdraws)):
            reviews.setdefault((review.case, review.tool_path), []).append(as_seen_from(run, review))
        whole = None if transcripts else [case for case, _ in reviews]
        for each in self.store.cases(run, transcripts_of=whole, only=only):
            if of_case := reviews.get((each.case.id, each.case.tool_path)):
                trials = (reviewed(run.suite, each.case, trial, of_case) for trial in each.trials)
                each = replace(each, trials=tuple(trials))
            yield each


def _validate_pooling(store: Store, runs: Sequence[Run]) -> None:
    if shard := next((run for run in runs if run.shard), None):
        raise InputError(f"Run {shard.id} is a shard, which cannot be pooled. Join shards with `handrail merge`.")
    if attack := next((run for run in runs if run.seed is not None), None):
        raise InputError(f"Run {attack.id} is of `handrail attack`, and cannot be pooled.")
    first = runs[0]
    origins = [origin for run in runs for origin in _origins(store, run)]
    for run in runs[1:]:
        changed = differences(first.configuration, run.configuration)
        if not changed and store.positions(run) != store.positions(first):
            changed = ["--case"]
        changed += ["--baseline"] * (run.baseline != first.baseline)
        if changed:
            raise InputError(
                f"Runs {first.id} and {run.id} cannot be pooled, because they differ in: {', '.join(changed)}."
                " Use `handrail compare` for different configurations."
            )
    if twice := next((origin for origin in origins if origins.count(origin) > 1), None):
        raise InputError(f"The trials of run {twice} would be counted twice.")


def _origins(store: Store, run: Run) -> Sequence[str]:
    """The runs in which its conversations were held."""
    held = store.run(run.rescored_from) if run.rescored_from else run
    return held.merged_from or [held.id]
