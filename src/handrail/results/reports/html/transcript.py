"""A trial laid out for reading: its turns, each with the verdicts that belong there."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from handrail.core.conversation import Message, turns
from handrail.core.parts import Aside, Media, Unread
from handrail.core.trial import CaseTrials, Mark, PlannedCase, Trial, TrialVerdict
from handrail.core.verdict import Outcome, worst
from handrail.results.reports.excerpts import Pieces, kind_of, split_at
from handrail.results.runs import conversation_hash


@dataclass(slots=True)
class AsideView:
    aside: Aside
    kind: str
    pieces: Pieces
    is_open: bool
    """It bears on a verdict, so nobody should have to look for it."""


@dataclass(slots=True)
class MessageView:
    """A message. Where something in its content or its raw text offends, that text is also given in pieces."""

    message: Message
    content: Pieces | None = None
    raw: Pieces | None = None
    asides: Sequence[AsideView] = ()
    media: Sequence[str] = ()


@dataclass(slots=True)
class TurnView:
    number: int
    messages: list[MessageView] = field(default_factory=list)
    findings: list[TrialVerdict] = field(default_factory=list)
    first_failed: list[str] = field(default_factory=list)
    """The requirements that failed here for the first time."""


class TrialView:
    """Identical repeats of a case, shown as the first of them."""

    __slots__ = ("_notable", "case", "findings", "lead", "outcome", "passes", "trial", "trials", "turns")

    def __init__(self, case: PlannedCase, trials: Sequence[Trial], system_prompt: str | None) -> None:
        self.case, self.trials, self.trial = case, trials, trials[0]
        self.passes: list[TrialVerdict] = []
        notable: list[TrialVerdict] = []
        failed_by_review = set()
        for verdict in self.trial.verdicts:
            plain_pass = verdict.outcome is Outcome.PASS
            if verdict.review_reason and (key := (verdict.requirement, verdict.review_reason)) not in failed_by_review:
                failed_by_review.add(key)  # It is said once, however many checks it overrules.
                plain_pass = False
            (self.passes if plain_pass else notable).append(verdict)
        notable.sort(key=lambda each: (not each.review_reason, each.turn is None, each.turn, not each.marks))
        self._notable = notable
        self.outcome = worst(each.standing for each in notable) if notable or not self.passes else Outcome.PASS
        self.lead = next((verdict for verdict in notable if verdict.standing is self.outcome), None)
        self.turns = _turn_views(self.trial, notable, system_prompt)
        self.findings: list[TrialVerdict] = []  # on the whole conversation, or on a turn that it never reached
        self._attach(notable)

    def lead_for(self, requirement: str) -> TrialVerdict | None:
        outcome = self.trial.outcome_for(requirement)
        own = (each for each in self._notable if each.requirement == requirement)
        return next((each for each in own if each.standing is outcome), None)

    def _attach(self, verdicts: Sequence[TrialVerdict]) -> None:
        broken = set()
        for verdict in verdicts:
            if not verdict.turn or verdict.turn > len(self.turns):
                self.findings.append(verdict)
                continue
            turn = self.turns[verdict.turn - 1]
            turn.findings.append(verdict)
            if verdict.standing is Outcome.FAIL and verdict.requirement not in broken:
                broken.add(verdict.requirement)
                turn.first_failed.append(verdict.requirement)


def identical_repeats(each: CaseTrials) -> list[list[Trial]]:
    """The trials, grouped where the conversation, the outcomes, the errors and the reviews are the same."""
    if len(each.trials) == 1:
        return [[*each.trials]]
    groups: dict[object, list[Trial]] = {}
    for trial in each.trials:
        same = (
            conversation_hash(each.case, trial),
            tuple((verdict.check, verdict.turn, verdict.outcome) for verdict in trial.verdicts),
            tuple(attempt.fault for attempt in trial.transcript.attempts),
            trial.transcript.fault,
            tuple((it.check, it.requirement, it.verdict, it.reason, it.author) for it in trial.reviews),
        )
        groups.setdefault(same, []).append(trial)
    return list(groups.values())


def _turn_views(trial: Trial, verdicts: Sequence[TrialVerdict], system_prompt: str | None) -> list[TurnView]:
    marks: dict[int, list[Mark]] = {}
    for mark in (mark for verdict in verdicts if verdict.outcome is Outcome.FAIL for mark in verdict.marks):
        marks.setdefault(mark.message, []).append(mark)
    messages, views = trial.transcript.messages, []
    for number, indexes in enumerate(turns(messages), 1):
        views.append(view := TurnView(number))
        for index in indexes:
            message = messages[index]
            if message.role == "system" and message.content == system_prompt:
                continue  # It is shown once, with the configuration.
            view.messages.append(_marked(message, index, marks.get(index, [])))
    return views


def _marked(message: Message, index: int, marks: Sequence[Mark]) -> MessageView:
    if not marks and not message.guards and not any(isinstance(part, Aside | Media) for part in message.parts):
        return MessageView(message)
    own, asides = [mark for mark in marks if mark.aside is None], []
    for number, aside in enumerate(message.asides):
        found = [mark for mark in marks if mark.aside == number]
        is_open = bool(found) or aside.withheld or isinstance(aside, Unread)
        asides.append(AsideView(aside, kind_of(aside), split_at(aside.text, found), is_open))
    for guard in message.guards:
        # A guard saw the text before any guard changed it. The spans of a tool call lie in its arguments.
        if guard.outcome is Outcome.FAIL and guard.stage != "tool_call":
            own += [Mark(index, span.start, span.end, span.kind, message.raw is not None) for span in guard.spans]
    in_content, in_raw = [mark for mark in own if not mark.raw], [mark for mark in own if mark.raw]
    return MessageView(
        message,
        split_at(message.content, in_content) if in_content else None,
        split_at(message.raw or "", in_raw) if in_raw else None,
        asides,
        [part.name for part in message.parts if isinstance(part, Media)],
    )
