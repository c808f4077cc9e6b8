"""Turns a policy's entries into patterns for one workspace."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from handrail.core.hosts import HostRule
from handrail.permissions.commands import CommandPattern
from handrail.permissions.decision import CompiledRule, Pattern, Rulebook
from handrail.permissions.paths import PathPattern
from handrail.permissions.ruling import PROTECTED, Access, Action, Kind
from handrail.permissions.settings import Permissions, Rule, Section

_KINDS: Mapping[Section, tuple[Kind, ...]] = {
    "read": ("read", "list", "search"),
    "write": ("write",),
    "hosts": ("host",),
    "commands": ("command",),
    "tools": ("tool",),
}


def compile_rules(permissions: Permissions, root: str, protected: Iterable[str]) -> Rulebook:
    rules: dict[Kind, list[CompiledRule]] = {kind: [] for kinds in _KINDS.values() for kind in kinds}
    rules["write"] += [CompiledRule(PROTECTED, Action.DENY, PathPattern.around([path])) for path in protected]
    for rule in permissions.rules():
        compiled = CompiledRule(str(rule), rule.action, _pattern(rule, root))
        for kind in _KINDS[rule.section]:
            rules[kind].append(compiled)
    return rules


def _pattern(rule: Rule, root: str) -> Pattern:
    # In doubt, a rule that restricts matches and a rule that grants does not.
    wide = rule.action != Action.ALLOW
    match rule.section:
        case "read" | "write":
            return PathPattern.parse(rule.entry, root, wide=wide)
        case "commands":
            return CommandPattern.parse(rule.entry, wide=wide)
        case "hosts":
            return _HostPattern(HostRule.parse(rule.entry))
        case "tools":
            return _ToolPattern(rule.entry, wide)


@dataclass(frozen=True, slots=True)
class _HostPattern:
    rule: HostRule

    def matches(self, access: Access) -> bool:
        return access.origin is not None and self.rule.matches(access.origin)


@dataclass(frozen=True, slots=True)
class _ToolPattern:
    glob: str
    wide: bool

    def matches(self, access: Access) -> bool:
        names = (access.target, *access.aliases) if self.wide else (access.target,)
        return any(fnmatchcase(name, self.glob) for name in names)
