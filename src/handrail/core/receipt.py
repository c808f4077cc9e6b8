"""The records of a gateway: what was decided, what came of it, and what waits for a person."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, Protocol, runtime_checkable

from handrail.core.caller import Caller, id_of
from handrail.core.conversation import OnFail, Stage
from handrail.core.findings import Finding
from handrail.core.text import escape_controls, printable
from handrail.core.verdict import Outcome, findings_field


class Action(StrEnum):
    """What to do with a text or a tool call. Strongest first."""

    DENY = "deny"
    ASK = "ask"
    REWRITE = "rewrite"
    """Only guards rewrite."""
    DEFER = "defer"
    """Only permissions defer. It leaves the call to a coding agent's own rules."""
    ALLOW = "allow"


class Cause(StrEnum):
    """What kind of thing decided. A rule's name cannot tell, since users choose the names of their guards."""

    GUARD = "guard"
    """A guard's check failed."""
    GUARD_ERROR = "guard_error"
    """A guard's check gave an `error`."""
    PERMISSION = "permission"
    """The permissions ruled on a call."""
    LIMIT = "limit"
    """A limit on size, time or redirects was passed."""
    INVALID_CALL = "invalid_call"
    """The call is malformed, so no policy allows it."""
    PIN = "pin"
    """An MCP tool's definition is not the one that was pinned."""
    NOT_APPROVED = "not_approved"
    """An `ask` was rejected, or got no answer. The rule is the one that asked."""
    STALE_APPROVAL = "stale_approval"
    """The action or the policy changed while a person was being asked."""
    ERROR = "error"
    """Something other than a check broke, such as reading the history or storing the receipt."""


class RuleKind(StrEnum):
    """Where a permission's rule comes from: a section of the policy, a workflow's project, or Handrail itself."""

    READ = "read"
    WRITE = "write"
    HOSTS = "hosts"
    COMMANDS = "commands"
    TOOLS = "tools"
    PROJECT = "project"
    # These are also the names of their rules.
    OTHERWISE = "otherwise"
    PROTECTED = "protected"
    NOT_UNDERSTOOD = "not understood"
    INVALID_CALL = "invalid call"
    NEEDS_NO_GRANT = "needs no grant"


@dataclass(frozen=True, slots=True)
class GuardOutcome:
    """One guard's part in a decision. It has no reason, because a reason may quote the text."""

    guard: str
    outcome: Outcome
    on_fail: OnFail
    digest: str = ""
    """The hash of its check. While that is the same, so is the outcome."""
    spans: int = 0
    """How many places in the text it pointed at."""
    monitored: bool = False
    """It had no effect."""


@dataclass(frozen=True, slots=True)
class PermissionOutcome:
    """The permissions' part in a decision on a call, whether or not it decided."""

    action: Action
    rule: str
    digest: str
    """The hash of the permissions."""
    cwd: str = ""
    """The folder that the call started in, from the workspace."""
    server: str | None = None
    """At the MCP proxy, what rules call the server."""
    monitored: bool = False


CUT = "…"
"""Ends a receipt's text, where there was more than is kept."""


@dataclass(frozen=True, slots=True)
class Receipt:
    """One decision. Only under a policy's `mode: monitor` can it hold the text of a message or a result."""

    decision: Action
    rule: str | None
    reason: str
    policy: str
    """The policy's hash."""
    tool_path: str
    """Which gateway, such as `functions` or `mcp`."""
    stage: Stage = "tool_call"
    tool: str | None = None
    arguments: Mapping[str, Any] | None = None
    approved: bool | None = None
    """The answer to an `ask`. None if there was none, or a coding agent's own prompt took it."""
    approver: str | None = None
    monitored: bool = False
    """The action went ahead, and `decision` is what a monitoring guard or permission would have done."""
    grants: tuple[tuple[str, str], ...] = ()
    """The sections and entries of the allow rules that would cover the call."""
    call: str = ""
    """The agent's own id for the call."""
    cause: Cause | None = None
    """What kind of thing `rule` is. None where no guard fired and no permission ruled."""
    guards: tuple[GuardOutcome, ...] = ()
    """One for each guard that applied, whether it fired or not."""
    rule_kind: RuleKind | None = None
    """Where `rule` comes from, if it is a permission's."""
    approval: str = ""
    """The id of the request, where a person was asked through the store."""
    caller: str = ""
    """The id of who was asking, where that was given."""
    request: str = ""
    """The id of the request to `handrail serve`."""
    text: str | None = None
    """What a guard would have acted on, masked. None where it was not kept."""
    permission: PermissionOutcome | None = None


@dataclass(frozen=True, slots=True, eq=False)  # To hash one by its guards would slow each text down.
class Passes:
    """Texts that the same guards let through. They leave no receipts, and are only counted."""

    stage: Stage
    tool: str | None
    guards: tuple[GuardOutcome, ...]
    callers: tuple[tuple[str, int], ...] = ()
    """The id of each, which may be empty, with their number of texts."""


@dataclass(frozen=True, slots=True)
class CallOutcome:
    """What came of a call that was let through. A decision and an outcome are two facts."""

    receipt: int
    outcome: Literal["succeeded", "failed", "unknown"]
    detail: str = ""


class ReceiptSink(Protocol):
    def add(self, record: Receipt | CallOutcome) -> int:
        """Keeps a record for good, and gives its number."""


@runtime_checkable
class StoreSink(ReceiptSink, Protocol):
    """What `Receipts` does beyond a sink of the user's own."""

    is_remote: bool

    def add_soon(self, record: Receipt | CallOutcome) -> None:
        """`add`, which outlasts an outage of a store that is remote."""

    def count_pass(self, kind: Passes, caller: str) -> None:
        """Counts a text on which no guard fired. It does not wait for the store."""


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    """The exact action that waits for a person.

    Args:
        stage: Where it was stopped.
        tool: The tool that is called, or whose result it is.
        arguments: Those of a tool call.
        text: At the other stages, the text that would be delivered.
        rule: The guard or permission that asks.
        reason: Why it asks.
        touches: Such as `write /srv/app/review/note.txt`, with links resolved.
        diff: What a write would change. Where that cannot be told, a line that starts with "No diff" and says why.
        tool_path: Which gateway, such as `functions` or `mcp`.
        rule_kind: Where `rule` comes from, if it is a permission's.
        guards: The guards that ask, also where a permission asks too.
        targets: The paths, hosts and commands that `touches` names.
        caller: Who is asking, where that was given.
        conversation: Hashes of its conversation at each of the last turns. An answer serves a later turn too.
        found: What the guards found, which is masked where the request is kept.
    """

    stage: Stage
    tool: str | None
    arguments: Mapping[str, Any] | None
    text: str
    rule: str
    reason: str
    touches: tuple[str, ...]
    diff: str
    tool_path: str
    rule_kind: RuleKind | None = None
    guards: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    caller: Caller | None = None
    conversation: tuple[str, ...] = field(default=(), repr=False, compare=False)
    found: tuple[Finding, ...] = findings_field()


@dataclass(frozen=True, slots=True)
class Answer:
    """An approver's answer.

    Args:
        approved: Whether the action may go ahead. None where nobody answered.
        by: Who answered, for the receipt.
        note: Passed on to the agent after a refusal.
        approval: The id under which the request is stored, for the receipt.
    """

    approved: bool | None
    by: str | None = None
    note: str = ""
    approval: str = field(default="", compare=False)


def action_of(request: ApprovalRequest) -> str:
    """The whole call or text. Nothing is shortened, since what is hidden would be approved too."""
    if request.stage != "tool_call":
        return f"Deliver this {request.stage.replace('_', ' ')}:\n{request.text}"
    return f"{request.tool}({json.dumps(request.arguments, ensure_ascii=False, indent=2)})"


def describe(request: ApprovalRequest) -> str:
    why = f"Asked by {request.rule}, at the {request.tool_path} gateway: {request.reason}"
    whose = f"For the caller {id_of(request.caller)}" if request.caller else ""
    parts = [why, whose, action_of(request), *(f"It would {each}" for each in request.touches)]
    # A diff's own marks are no commands, though a CI system has some that look like them.
    diff = [escape_controls(line[0]) + printable(line[1:]) for line in (request.diff or "").split("\n") if line]
    return "\n".join([printable("\n".join(filter(None, parts))), *diff])
