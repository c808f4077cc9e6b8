"""What a call touches, and what was decided about it."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from handrail.core.hosts import Origin

Kind = Literal["read", "write", "list", "search", "host", "command", "tool", "unknown"]

PROTECTED, INVALID_CALL, NEEDS_NO_GRANT = "protected", "invalid call", "needs no grant"
"""The built-in rules that a front door acts on."""


class Action(StrEnum):
    """Strongest first. `defer` leaves the call to a coding agent's own rules."""

    DENY = "deny"
    ASK = "ask"
    DEFER = "defer"
    ALLOW = "allow"


@dataclass(frozen=True, slots=True)
class Access:
    """One thing that a call touches."""

    kind: Kind
    target: str
    """An absolute path with its links resolved, a host, a command, a tool's name, or what was not understood."""
    needs_grant: bool = True
    """False where only `deny` and `ask` rules apply, as to the arguments of a command."""
    doubt: str = ""
    """Why this could be a way round a rule, in words that follow the target. Such an access is never deferred."""
    aliases: tuple[str, ...] = field(default=(), repr=False)
    """Other names for the target, which `deny` and `ask` rules also match."""
    words: tuple[str, ...] = field(default=(), repr=False)
    origin: Origin | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Ruling:
    """The decision on one call."""

    action: Action
    rule: str
    """The deciding rule as it stands in the policy, such as `read.deny: protected/**` or `otherwise`. The built-in
    ones are `protected`, `not understood`, `invalid call` and `needs no grant`."""
    reason: str
    """One sentence for the agent."""
    accesses: tuple[Access, ...] = ()
    cwd: str = field(default="", repr=False)
    """The folder that the call starts in."""


class InvalidCall(ValueError):
    """A call that no policy allows. The message completes "The call is denied because"."""
