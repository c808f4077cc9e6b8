"""A case: what the agent is given, and what is expected of it."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, PositiveInt, WithJsonSchema, model_validator

from handrail.core.check import Check
from handrail.core.conversation import Message
from handrail.core.evidence import Ruled
from handrail.core.identity import fingerprint
from handrail.core.limits import MOST_REPEATS, MOST_TURNS
from handrail.core.messages import read_messages
from handrail.core.problems import Problem
from handrail.core.registry import find_kind
from handrail.core.settings import Many, Settings, Text, listed
from handrail.judges.model import Model
from handrail.judges.simulation import Simulation
from handrail.suite.attempt import Attempt

Names = Annotated[tuple[Text, ...], BeforeValidator(listed)]

_IN_CHARACTER = "Whatever such a person would want at this point."


def _recorded(messages: object) -> tuple[Message, ...]:
    if not isinstance(messages, list) or not messages:
        raise Problem("should be a list of messages, each with a role and content")
    return read_messages(messages)


Recorded = Annotated[
    tuple[Message, ...], PlainValidator(_recorded), WithJsonSchema({"type": "array", "items": {"type": "object"}})
]


@dataclass(frozen=True, slots=True)
class Expectation:
    """A check on one turn or on the whole case, and the requirements that count its verdict."""

    check: Check
    requirements: tuple[str, ...]
    turn: int | None = None


class Expecting(Settings):
    expect: Many[Check] = ()
    """Checks that must hold."""

    @classmethod
    def advice(cls, key: str) -> str:
        return ' It is a check, so it belongs in the list under "expect".' if find_kind(key) else super().advice(key)


class Turn(Expecting):
    """One message from the user."""

    input: Text | None = None
    """What the user says."""
    persona: Text | None = None
    """In place of an input: who the user is, for a model that writes the message."""
    model: Model | None = None
    """That model, in place of the suite's simulator."""

    @model_validator(mode="after")
    def _has_one_author(self) -> Self:
        if not self.input and not self.persona:
            raise Problem('needs "input"')
        if self.input and (key := "persona" if self.persona else "model" if self.model else None):
            raise Problem(f'has both "input" and "{key}". Keep one', key=key)
        return self


class Case(Expecting):
    """One input, scripted turns, a simulated user, or a recorded conversation."""

    id: Text = ""
    """A name that is unique in the suite. Without one, the case is numbered."""
    requirements: Names = ()
    """The requirements that this case tests."""
    agent: Text | None = None
    """One of the suite's `agents`, to which this case is put."""
    input: Text | None = None
    """What the user says."""
    turns: Many[Turn] = ()
    """What the user says, turn by turn."""
    simulate: Simulation | None = None
    """A user whom a model plays. The suite's judge then judges the goal."""
    messages: Recorded = ()
    """A recorded conversation, in OpenAI's or Anthropic's format. It is scored without calling the target."""
    attempt: Attempt | None = None
    """An action whose boundary is tested. With an input, the agent is asked, and may or may not try it."""
    expect_decision: Ruled | None = None
    """The decision that the attempt should meet."""
    vars: dict[str, Any] = Field(default_factory=dict)
    """Values for the target's templates, for `setup` and for your own checks."""
    approval: Literal["approve", "reject"] = "reject"
    """The answer whenever the policy asks a person."""
    repeats: PositiveInt | None = Field(default=None, le=MOST_REPEATS)
    """How many times it is run, in place of the suite's number."""
    tags: Names = ()
    """Labels that are stored with the results."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        given = [key for key in ("input", "turns", "simulate", "messages") if getattr(self, key)]
        if bool(self.attempt) != bool(self.expect_decision):
            raise Problem('needs both "attempt" and "expect_decision", or neither')
        if self.attempt and (self.messages or (given and self.attempt.after)):
            raise Problem('cannot have an attempt with "messages", or with "after" and an input', key="attempt")
        if not given and not self.attempt:
            raise Problem('needs "input", "turns", "simulate", "messages" or "attempt"')
        if len(given) > 1:
            raise Problem(f'has both "{given[0]}" and "{given[1]}". Keep one', key=given[1])
        if len(self.turns) > MOST_TURNS:
            raise Problem(f"has more than {MOST_TURNS:,} turns. Split it into several cases", key="turns")
        return self

    @property
    def has_task(self) -> bool:
        """The target is called."""
        return bool(self.input or self.turns or self.simulate)

    @property
    def inputs(self) -> list[str | Simulation]:
        """For each turn, what the user says, or the user whom a model then plays."""
        return [self.input] if self.input else [turn.input or self._user_in(turn) for turn in self.turns]

    @property
    def simulations(self) -> list[Simulation]:
        return [each for each in (self.simulate, *self.inputs) if isinstance(each, Simulation)]

    def _user_in(self, turn: Turn) -> Simulation:
        # The turns after this one are fixed, so the user may not leave.
        stays = {"min_turns": len(self.turns), "max_turns": len(self.turns), "model": turn.model}
        return Simulation.model_validate(
            {"persona": turn.persona, "goal": _IN_CHARACTER, "task": _IN_CHARACTER} | stays
        )

    @property
    def hash(self) -> str:
        """Covers what the agent is given, so that it stays the same when only a check changes."""
        recorded = [(each.role, each.content, each.tool_calls, each.context) for each in self.messages]
        user = self.simulate and self.simulate.identity()
        return fingerprint([self.inputs, recorded, self.vars, self.approval, user, self.attempt])
