"""What a guard decides."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NoReturn

from handrail.core.conversation import GuardVerdict, Stage
from handrail.core.redaction import redact
from handrail.permissions import Ruling

DEFAULT_MESSAGES: Mapping[str, str] = {
    "input": "I can't help with that message.",
    "output": "I can't send that reply.",
    "tool_call": "The call was denied.",
    "tool_result": "The tool's result was withheld.",
}


class Action(StrEnum):
    ALLOW = "allow"
    REWRITE = "rewrite"
    ASK = "ask"
    DENY = "deny"


@dataclass(frozen=True, slots=True)
class Decision:
    """What to do with a text or a tool call."""

    action: Action
    text: str
    """What to deliver: the text, its rewrite, or for a denial the message. Under `ask`, what an approval delivers."""
    stage: Stage
    verdicts: tuple[GuardVerdict, ...] = ()
    """One for each guard that applied, whether it fired or not."""
    rule: str | None = None
    """The guard or permission that decided, where one did."""
    reason: str = ""
    """Why, for the developer. It may quote the text."""
    message: str = ""
    """What to say if the text or call does not go through."""
    replaced: bool = False
    """`text` is a guard's message, and nothing of the original."""
    tool: str | None = None
    arguments: Mapping[str, Any] | None = None
    """Of a tool call: the arguments to call it with."""
    ruling: Ruling | None = None
    """What the permissions alone said about a call."""
    monitored: bool = False
    """The ruling was only recorded, under `mode: monitor`."""
    receipt: int | None = None
    """The number of its receipt, where one was stored."""
    diff: str = ""
    """For the person who is asked: what would change, where only the front door can tell."""

    def __bool__(self) -> NoReturn:
        raise TypeError('A decision is neither true nor false. Write decision.action == "allow".')


class Blocked(Exception):
    """A guard stopped a text or a tool call. The message is fit to pass on to the user or the agent."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.decision = decision
        # The denial of a call may quote its arguments, and an exception ends up in logs.
        self.message = redact(decision.text) if decision.stage == "tool_call" else decision.text

    def __str__(self) -> str:
        return self.message

    def __repr__(self) -> str:
        return f"Blocked({self.message!r})"  # The decision's reasons may quote what was blocked.


def denial(stage: Stage, rule: str, reason: str, tool: str | None = None) -> Decision:
    """A denial that no check gave. Its reason must hold nothing of the text, since the message repeats it."""
    message = f"{DEFAULT_MESSAGES.get(stage, DEFAULT_MESSAGES['output'])} {reason}"
    return Decision(Action.DENY, message, stage, rule=rule, reason=reason, message=message, tool=tool)


def changed_verdict(stage: Stage) -> Blocked:
    """For a stream whose whole, once decided, does not start with what has gone out."""
    return Blocked(denial(stage, "error", "A check changed its verdict on text that it had cleared."))
