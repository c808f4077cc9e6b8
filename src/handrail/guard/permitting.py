"""The permissions' part in a decision on a tool call."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from handrail import permissions
from handrail.guard.decision import Action, Decision
from handrail.permissions import Ruling
from handrail.permissions.ruling import PROTECTED

_SECTIONS = {"read": "read", "list": "read", "search": "read", "write": "write"}


def with_ruling(decision: Decision, ruling: Ruling, *, monitors: bool, defers: bool) -> Decision:
    """The stricter of what the guards and the permissions say."""
    # Even a policy on trial keeps its own file and its store safe.
    decision = replace(decision, ruling=ruling, monitored=monitors and ruling.rule != PROTECTED)
    if decision.monitored:
        return decision
    reason, refused = ruling.reason, ruling.action is permissions.Action.DENY
    if ruling.action is permissions.Action.DEFER and not defers:
        reason, refused = (
            "The call is denied because no rule allows it, and there is no coding agent to defer to.",
            True,
        )
    if refused:
        return replace(decision, action=Action.DENY, text=reason, rule=ruling.rule, reason=reason, message=reason)
    if decision.action is Action.DENY:
        return decision
    if ruling.action is permissions.Action.ASK:
        also = f" So does the guard {decision.rule}: {decision.reason}" if decision.action is Action.ASK else ""
        return replace(decision, action=Action.ASK, rule=ruling.rule, reason=reason + also, message=reason)
    return decision if decision.rule else replace(decision, rule=ruling.rule, reason=reason)


def grants_for(ruling: Ruling, root: Path) -> Iterator[tuple[str, str]]:
    """The narrowest allow rules that cover a call: each section, with an entry."""
    for access in ruling.accesses:
        if not access.needs_grant or access.doubt:
            continue
        if access.kind in _SECTIONS:
            path = Path(access.target)
            yield _SECTIONS[access.kind], (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
        elif access.kind == "command":
            yield "commands", access.target
        elif access.kind in ("host", "tool"):
            yield f"{access.kind}s", access.target
