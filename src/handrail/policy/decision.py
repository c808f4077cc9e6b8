"""What a guard decides, and the permissions' part in a decision on a tool call."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn

from handrail.core.caller import Caller
from handrail.core.conversation import GuardVerdict, Stage
from handrail.core.findings import Finding
from handrail.core.parts import Part
from handrail.core.receipt import Action, Cause, RuleKind
from handrail.core.redaction import redact
from handrail.policy.permissions import Ruling

DEFAULT_MESSAGES: Mapping[str, str] = {
    "input": "I can't help with that message.",
    "output": "I can't send that reply.",
    "tool_call": "The call was denied.",
    "tool_result": "The tool's result was withheld.",
}


@dataclass(frozen=True)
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
    """Under `mode: monitor`, the ruling was only recorded, and so was all else if there is a `would`."""
    receipt: int | None = None
    """The number of its receipt, where one was stored."""
    diff: str = ""
    """For the person who is asked: what would change, where only the gateway can tell."""
    cause: Cause | None = None
    """What kind of thing decided. None where no guard fired and no permission ruled."""
    parts: tuple[Part, ...] | None = None
    """Where a `Message` was rewritten and not replaced: what to deliver for each of its parts."""
    caller: Caller | None = None
    """Who was asking, where that was given."""
    conversation: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """Under `ask`: what binds an approval to its conversation."""
    tallied: int | None = field(default=None, repr=False, compare=False)
    """The call's number in its caller's tally, where a limit counts it."""
    waits_as: str = field(default="", repr=False, compare=False)
    """It is denied for now, and a person can yet approve it for a retry under this id."""
    would: "Decision | None" = field(default=None, repr=False, compare=False)
    """Under a policy's `mode: monitor`: what enforcing would have decided."""
    example: str | None = field(default=None, repr=False, compare=False)
    """There, the masked text for the receipt."""
    also_found: tuple[Finding, ...] = field(default=(), repr=False, compare=False)
    """What a call's receipt must not hold, beyond what its own verdicts found."""
    is_unread: bool = field(default=False, repr=False, compare=False)
    """A call was too long for its guards, so nobody knows what its arguments hold."""

    @property
    def found(self) -> list[Finding]:
        """What the guards found that no record may hold."""
        return [each for verdict in self.verdicts for each in verdict.found]

    @property
    def as_enforced(self) -> "Decision":
        """`would`, or else this one."""
        return self if self.would is None else self.would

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


def denial(stage: Stage, cause: Cause, rule: str, reason: str, tool: str | None = None) -> Decision:
    """A denial that no check gave. Its reason must hold nothing of the text, since the message repeats it."""
    message = f"{DEFAULT_MESSAGES.get(stage, DEFAULT_MESSAGES['output'])} {reason}"
    return Decision(Action.DENY, message, stage, rule=rule, reason=reason, message=message, tool=tool, cause=cause)


def changed_verdict(stage: Stage) -> Blocked:
    """For a stream whose whole, once decided, does not start with what has gone out."""
    return Blocked(denial(stage, Cause.ERROR, "error", "A check changed its verdict on text that it had cleared."))


def with_ruling(decision: Decision, ruling: Ruling, *, monitors: bool, defers: bool) -> Decision:
    """The stricter of what the guards and the permissions say."""
    # Even a policy on trial keeps its own file and its store safe.
    decision = replace(decision, ruling=ruling, monitored=monitors and ruling.kind is not RuleKind.PROTECTED)
    if decision.monitored:
        return decision
    reason, refused = ruling.reason, ruling.action is Action.DENY
    if ruling.action is Action.DEFER and not defers:
        reason, refused = (
            "The call is denied because no rule allows it, and there is no coding agent to defer to.",
            True,
        )
    ruled = partial(replace, decision, rule=ruling.rule, cause=ruling.cause, reason=reason)
    if refused:
        return ruled(action=Action.DENY, text=reason, message=reason)
    if decision.action is Action.DENY:
        return decision
    if ruling.action is Action.ASK:
        also = f" So does the guard {decision.rule}: {decision.reason}" if decision.action is Action.ASK else ""
        return ruled(action=Action.ASK, reason=reason + also, message=reason)
    return decision if decision.cause else ruled()


def with_masked_reasons(decision: Decision) -> Decision:
    """Why a call was stopped is told to the agent, and ends up in its logs and on the terminal."""
    from handrail.core.masker import Masker  # Most calls hold nothing, and a hook starts anew for each.

    masked = Masker(decision.found).reason
    text = masked(decision.text) if decision.action is Action.DENY else decision.text
    return replace(decision, text=text, reason=masked(decision.reason), message=masked(decision.message))


def rule_kind_of(decision: Decision) -> RuleKind | None:
    """Where the deciding rule comes from, if it is a permission's."""
    if decision.cause is Cause.INVALID_CALL:
        return RuleKind.INVALID_CALL
    return decision.ruling.kind if decision.ruling and decision.cause is Cause.PERMISSION else None
