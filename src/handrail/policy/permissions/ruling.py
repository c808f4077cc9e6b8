"""What a call touches, and the ruling on it: a pure function of those accesses and the rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, Self

from handrail.core.errors import quote
from handrail.core.hosts import Origin
from handrail.core.receipt import Action, Cause, RuleKind

Kind = Literal["read", "write", "list", "search", "host", "command", "tool", "unknown"]

PROTECTED, INVALID_CALL = RuleKind.PROTECTED.value, RuleKind.INVALID_CALL.value
"""The names of the built-in rules by which a gateway denies a call itself."""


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
    server: str | None = field(default=None, repr=False)
    """For a tool at the MCP proxy, the name of its server. It is empty if none was given, and then it may be any."""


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
    kind: RuleKind = field(kw_only=True)

    @classmethod
    def built_in(
        cls, action: Action, kind: RuleKind, reason: str, accesses: Sequence[Access] = (), cwd: str = ""
    ) -> Self:
        return cls(action, kind.value, reason, tuple(accesses), cwd, kind=kind)

    @property
    def cause(self) -> Cause:
        return Cause.INVALID_CALL if self.kind is RuleKind.INVALID_CALL else Cause.PERMISSION


class InvalidCall(ValueError):
    """A call that no policy allows. The message completes "The call is denied because"."""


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
    kind: RuleKind
    only_tightens: bool = False


Rulebook = Mapping[Kind, Sequence[CompiledRule]]
"""The rules that apply to each kind of access."""


def decide(rules: Rulebook, otherwise: Action, accesses: Sequence[Access], cwd: str = "") -> Ruling:
    """Each access gets its strongest matching rule, or `otherwise`. The call gets the strongest of those."""
    findings = [finding for access in accesses if (finding := _finding(rules, otherwise, access))]
    if not findings:
        reason = "The call touches nothing that needs a grant."
        return Ruling.built_in(Action.ALLOW, RuleKind.NEEDS_NO_GRANT, reason, accesses, cwd)
    # Among equals, a rule that somebody wrote explains more than the lack of one.
    deciding = min(findings, key=lambda each: (*_precedence(each), not each.rule))
    name = deciding.rule or deciding.kind.value
    return Ruling(deciding.action, name, _reason(deciding), tuple(accesses), cwd, kind=deciding.kind)


def strongest(*rulings: Ruling) -> Ruling:
    """Of equals, the first."""
    return min(rulings, key=lambda each: _STRENGTH[each.action])


def strongest_rule(rules: Rulebook, access: Access) -> CompiledRule | None:
    """Names settle a tie, so that the order of the rules does not even change which one is reported."""
    matching = [rule for rule in rules.get(access.kind, ()) if rule.pattern.matches(access)]
    return min(matching, key=lambda rule: (*_precedence(rule), rule.name), default=None)


@dataclass(slots=True)
class _Finding:
    access: Access
    action: Action
    kind: RuleKind
    rule: str = ""
    """The name of the rule that matched, if one did."""


def _precedence(each: CompiledRule | _Finding) -> tuple[int, bool]:
    """Among equals, protection comes first, since monitor mode enforces nothing else."""
    return _STRENGTH[each.action], each.kind is not RuleKind.PROTECTED


def _finding(rules: Rulebook, otherwise: Action, access: Access) -> _Finding | None:
    rule = strongest_rule(rules, access)
    if rule and rule.only_tightens:
        others = {access.kind: [each for each in rules[access.kind] if not each.only_tightens]}
        if (without := _finding(others, otherwise, access)) and without.action is Action.DENY:
            return without
    if rule and (access.needs_grant or rule.action != Action.ALLOW):
        return _Finding(access, rule.action, rule.kind, rule.name)
    if access.doubt:
        # The agent's own rules know nothing of ours, so deferring would be a way round every `deny`.
        return _Finding(access, Action.ASK if otherwise == Action.DEFER else otherwise, RuleKind.NOT_UNDERSTOOD)
    return _Finding(access, otherwise, RuleKind.OTHERWISE) if access.needs_grant else None


def _reason(finding: _Finding) -> str:
    access, target = finding.access, quote(finding.access.target, 200)
    if access.doubt and not finding.rule:
        return f"{target} {access.doubt}, {_WITHOUT_RULE[finding.action]}."
    doing = f"{_DOING[access.kind]} {target}"
    if finding.kind is RuleKind.PROTECTED and access.kind == "command":
        return f"{doing} is denied, because only a person may answer approvals, review trials or replace a hook."
    if finding.kind is RuleKind.PROTECTED:
        return f"{doing} is denied, because no tool may change the policy or its records."
    if finding.rule:
        return f'{doing} {_BY_RULE[finding.action]} "{finding.rule}".'
    return f"{doing} matches no rule, {_WITHOUT_RULE[finding.action]}."
