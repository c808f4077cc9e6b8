"""The records of a test run. They are appended and never changed, and the decision is derived from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from handrail.core.conversation import Attempt, Message
from handrail.core.evidence import Evidence
from handrail.core.review import Review
from handrail.core.verdict import Outcome, worst


@dataclass(frozen=True, slots=True)
class Fault:
    """Why a conversation broke off, and the turn that could not be had."""

    turn: int
    reason: str


@dataclass(frozen=True, slots=True)
class Transcript:
    """What happened in a trial: all that it takes to score it again."""

    messages: tuple[Message, ...] = ()
    shows_tool_calls: bool = True
    attempts: tuple[Attempt, ...] = ()
    fault: Fault | None = None


@dataclass(frozen=True, slots=True)
class Mark:
    """A span in one of a transcript's messages: in its `raw` text, or else in its content."""

    message: int
    start: int
    end: int
    kind: str = ""
    raw: bool = False


@dataclass(frozen=True, slots=True)
class TrialVerdict:
    """A verdict with its place in a trial. `turn` is None for a verdict on the whole conversation."""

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
    """Earlier reviews of its case, given on another conversation or check."""

    @property
    def id(self) -> str:
        return f"{_name(self.case, self.tool_path)}#{self.repeat}"

    @property
    def outcome(self) -> Outcome:
        return worst([verdict.standing for verdict in self.verdicts])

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
    forced_repeats: int | None = None
    """`--repeats`, which took the place of the suite's number and of each case's."""

    @property
    def unselected(self) -> int:
        """How many cases were left out, and are in no other shard either."""
        return self.left_out - (self.shard.elsewhere if self.shard else 0)
