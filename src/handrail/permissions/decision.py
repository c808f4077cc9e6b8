"""The decision: a pure function of the rules and of what a call touches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from handrail.core.problems import quote
from handrail.permissions.ruling import NEEDS_NO_GRANT, PROTECTED, Access, Action, Kind, Ruling

_STRENGTH = {action: rank for rank, action in enumerate(Action)}

_DOING: Mapping[Kind, str] = {
    "read": "Reading",
    "write": "Changing",
    "list": "Listing",
    "search": "Searching",
    "host": "Reaching",
    "command": "Running",
    "tool": "Calling",
}

_BY_RULE = {
    Action.DENY: "is denied by the rule",
    Action.ASK: "needs a person's approval under the rule",
    Action.ALLOW: "is allowed by the rule",
}

_WITHOUT_RULE = {
    Action.DENY: "so it is denied",
    Action.ASK: "so it needs a person's approval",
    Action.DEFER: "so it is left to the agent's own rules",
}


class Pattern(Protocol):
    def matches(self, access: Access) -> bool: ...


@dataclass(frozen=True, slots=True)
class CompiledRule:
    name: str
    action: Action
    pattern: Pattern


Rulebook = Mapping[Kind, Sequence[CompiledRule]]
"""The rules that apply to each kind of access."""


def decide(rules: Rulebook, otherwise: Action, accesses: Sequence[Access], cwd: str = "") -> Ruling:
    """Each access gets its strongest matching rule, or `otherwise`. The call gets the strongest of those."""
    findings = [finding for access in accesses if (finding := _finding(rules, otherwise, access))]
    if not findings:
        reason = "The call touches nothing that needs a grant."
        return Ruling(Action.ALLOW, NEEDS_NO_GRANT, reason, tuple(accesses), cwd)
    # Among equals, protection comes first, since monitor mode enforces nothing else. Then a rule that somebody wrote
    # explains more than the lack of one.
    deciding = min(findings, key=lambda each: (_STRENGTH[each.action], each.rule != PROTECTED, not each.matched))
    return Ruling(deciding.action, deciding.rule, _reason(deciding), tuple(accesses), cwd)


def strongest(*rulings: Ruling) -> Ruling:
    """Of equals, the first."""
    return min(rulings, key=lambda each: _STRENGTH[each.action])


def strongest_rule(rules: Rulebook, access: Access) -> CompiledRule | None:
    """Names settle a tie, so that the order of the rules does not even change which one is reported."""
    matching = [rule for rule in rules.get(access.kind, ()) if rule.pattern.matches(access)]
    return min(matching, key=lambda rule: (_STRENGTH[rule.action], rule.name != PROTECTED, rule.name), default=None)


@dataclass(slots=True)
class _Finding:
    access: Access
    action: Action
    rule: str
    matched: bool = False


def _finding(rules: Rulebook, otherwise: Action, access: Access) -> _Finding | None:
    rule = strongest_rule(rules, access)
    if rule and (access.needs_grant or rule.action != Action.ALLOW):
        return _Finding(access, rule.action, rule.name, matched=True)
    if access.doubt:
        # The agent's own rules know nothing of ours, so deferring would be a way round every `deny`.
        return _Finding(access, Action.ASK if otherwise == Action.DEFER else otherwise, "not understood")
    return _Finding(access, otherwise, "otherwise") if access.needs_grant else None


def _reason(finding: _Finding) -> str:
    access, target = finding.access, quote(finding.access.target, 200)
    if access.doubt and not finding.matched:
        return f"{target} {access.doubt}, {_WITHOUT_RULE[finding.action]}."
    doing = f"{_DOING[access.kind]} {target}"
    if finding.rule == PROTECTED:
        return f"{doing} is denied, because no tool may change the policy or its records."
    if finding.matched:
        return f'{doing} {_BY_RULE[finding.action]} "{finding.rule}".'
    return f"{doing} matches no rule, {_WITHOUT_RULE[finding.action]}."
