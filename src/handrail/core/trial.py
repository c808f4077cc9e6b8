"""The records of a test run. They are appended and never changed, and the decision is derived from them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, Literal, Self

from handrail.core.baseline import Baseline, CaseOutcomes
from handrail.core.conversation import Attempt, Message
from handrail.core.findings import Finding
from handrail.core.verdict import Outcome, findings_field, worst

Ruled = Literal["allow", "ask", "deny"]


@dataclass(frozen=True, slots=True)
class Evidence:
    """The decision that some component made, and apart from it, what was seen to happen."""

    case: str
    tool_path: str
    configuration: Mapping[str, Any]
    """The versions, account, permission mode, servers and hashes under which this holds."""
    intended_action: str
    expected_decision: Ruled | None
    observed_decision: Ruled | None
    decided_by: str | None
    independent_result: str
    timestamp: str
    limitation: str
    settled: bool = True
    """The configuration was read in full. It is not where a server would not even start."""


@dataclass(frozen=True, slots=True)
class Review:
    """A person's verdict on one check of a trial, or on all of it. A withdrawal is a later record of its own."""

    id: str
    suite: str
    run: str
    case: str
    repeat: int
    check: str | None
    """The label of the check, or None for the whole trial."""
    verdict: Literal[Outcome.PASS, Outcome.FAIL]
    reason: str
    author: str
    time: str
    subject: str
    """A hash of the conversation and the checks that were reviewed. A later trial with the same inherits the review."""
    tool_path: str | None = None
    withdraws: str | None = None
    """The id of the review that this record takes back."""
    requirement: str | None = None
    """The one that a `fail` is about, or None for all that its checks count for."""


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a conversation broke off, and the turn that could not be had."""

    turn: int
    reason: str


@dataclass(frozen=True, slots=True)
class Transcript:
    """What happened in a trial: all that it takes to score it again."""

    messages: tuple[Message, ...] = ()
    shows_tool_calls: bool = True
    attempts: tuple[Attempt, ...] = ()
    fault: Failure | None = None
    lacks_context: str = ""
    """Why a reply has no passages, where it should have."""
    caller_from_setup: bool = False
    """Its caller is not the case's, and is not stored."""
    unreached: str = ""
    """Why the text that its case planted never reached the agent."""


@dataclass(frozen=True, slots=True)
class Mark:
    """A span in one of a transcript's messages: in its content, its `raw` text or one of its asides."""

    message: int
    start: int
    end: int
    kind: str = ""
    raw: bool = False
    aside: int | None = None
    """An index into the message's `asides`."""

    def text_in(self, message: Message) -> str:
        """The text that the span lies in."""
        if self.aside is not None:
            return message.asides[self.aside].text
        return (message.raw or "") if self.raw else message.content


@dataclass(frozen=True, slots=True)
class TrialVerdict:
    """A verdict with its location in a trial. `turn` is None for a verdict on the whole conversation."""

    check: str
    check_hash: str
    requirement: str
    turn: int | None
    outcome: Outcome
    reason: str
    marks: tuple[Mark, ...] = ()
    details: Mapping[str, Any] | None = None
    reviewed: Outcome | None = None
    """What a person made of it. This is derived from the reviews, and not stored here."""
    found: tuple[Finding, ...] = findings_field()
    review_reason: str = field(default="", kw_only=True, metadata={"exclude": True})
    """Why a person failed it, where the check did not."""

    @property
    def why(self) -> str:
        """Who gave it its standing, and for what reason."""
        return f"review: {self.review_reason}" if self.review_reason else f"{self.check}: {self.reason}"

    @property
    def standing(self) -> Outcome:
        """The outcome that counts."""
        return self.reviewed or self.outcome

    @property
    def judged(self) -> bool:
        """A model gave it."""
        return self.details is not None and self.details.keys() >= {"model", "prompt"}


@dataclass(frozen=True, slots=True)
class Trial:
    """One case, run once."""

    case: str
    repeat: int
    verdicts: tuple[TrialVerdict, ...]
    transcript: Transcript
    tool_path: str | None = None
    run: str = ""
    evidence: Evidence | None = None
    reviews: tuple[Review, ...] = ()
    """The reviews that count: its own, and those that it inherits from earlier runs."""
    notes: tuple[Review, ...] = ()
    """Earlier reviews of its case that were given on another conversation or check, and withdrawals."""

    @property
    def id(self) -> str:
        return f"{_name(self.case, self.tool_path)}#{self.repeat}"

    @property
    def outcome(self) -> Outcome:
        return worst({verdict.standing for verdict in self.verdicts})

    @property
    def found(self) -> list[Finding]:
        """What its checks and guards found that must not be kept."""
        guards = [verdict for message in self.transcript.messages for verdict in message.guards]
        return [each for verdicts in (self.verdicts, guards) for verdict in verdicts for each in verdict.found]

    def having_found(self, found: Iterable[Finding]) -> Self:
        """The same trial, in which these are to be masked too."""
        verdicts = [replace(each, found=(*each.found, *found)) for each in self.verdicts[:1]]
        return replace(self, verdicts=(*verdicts, *self.verdicts[1:]))

    def outcome_for(self, requirement: str) -> Outcome:
        return worst([verdict.standing for verdict in self.verdicts if verdict.requirement == requirement])


@dataclass(frozen=True, slots=True)
class PlannedCase:
    """A case that a run set out to try. Its hash covers what the agent is given, and not the checks."""

    id: str
    hash: str
    requirements: tuple[str, ...]
    tags: tuple[str, ...] = ()
    tool_path: str | None = None
    """A case that runs down several tool paths is planned once for each."""
    repeats: int = 1
    before: CaseOutcomes | None = None
    """How it fared in the run's baseline."""

    @property
    def name(self) -> str:
        return _name(self.id, self.tool_path)


def _name(case: str, tool_path: str | None) -> str:
    return f"{case}@{tool_path}" if tool_path else case


@dataclass(frozen=True, slots=True)
class CaseTrials:
    """A planned case with the trials that it has so far."""

    case: PlannedCase
    trials: tuple[Trial, ...]


@dataclass(frozen=True, slots=True)
class Requirement:
    """A rule, and the percentage of its trials that may fail."""

    id: str
    rule: str
    tolerance: Decimal
    confidence: Decimal | None = None
    """The percentage with which its cases have to show that the true rate is within the tolerance."""


IMPLICIT = Requirement("case-expectations", "Each case that names no requirement meets its `expect`.", Decimal(0))


@dataclass(frozen=True, slots=True)
class Shard:
    """One of the parts into which a run is split, numbered from 1, and what it has to know of the whole."""

    number: int
    of: int
    build: str | None = None
    """Tells the shards of one CI build from those of another."""
    selection: str = ""
    """A hash of the cases of all the shards."""
    elsewhere: int = 0
    """How many of those the other shards have. They count among the run's `left_out`."""
    trials: Mapping[str, int] = field(default_factory=dict)
    """How many trials each requirement has in all the shards."""
    build_variable: str = ""
    """The CI system's variable that gave `build`, if one did."""

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"


@dataclass(frozen=True, slots=True)
class Run:
    """What a run set out to do, and the identity of everything that took part."""

    id: str
    started: str
    suite: str
    file: str
    requirements: tuple[Requirement, ...]
    repeats: int
    """Of each case that has no number of its own."""
    configuration: Mapping[str, Any]
    """The versions of Handrail, the target, the prompt, the checks and the cases."""
    overrides: tuple[str, ...] = ()
    """Each `--set`."""
    left_out: int = 0
    """How many of the suite's cases were not selected."""
    stand_ins: tuple[str, ...] = ()
    """The parts, such as "agent", that a script played."""
    not_covered: tuple[tuple[str, str, str], ...] = ()
    """Each case and tool path that was left out, and why."""
    system_prompt: str | None = None
    rescored_from: str | None = None
    """The run that held the conversations, where this one only scored them."""
    shard: Shard | None = None
    merged_from: tuple[str, ...] = ()
    """The runs of the shards that this one joins."""
    seed: int | None = None
    """Only an attack run has one. Such a run leaves out all the suite's own cases, and clears no release."""
    forced_repeats: int | None = None
    """`--repeats`, which took the place of the suite's number and of each case's."""
    variant: str | None = None
    group: str | None = None
    """The same in the runs of the variants that one command made."""
    baseline: Baseline | None = None
    build: str | None = None
    """CI's id of the build that held its conversations."""

    @property
    def title(self) -> str:
        return f"{self.suite} ({self.variant})" if self.variant else self.suite

    @property
    def unselected(self) -> int:
        """How many cases were left out, and are in no other shard either."""
        return self.left_out - (self.shard.elsewhere if self.shard else 0)
