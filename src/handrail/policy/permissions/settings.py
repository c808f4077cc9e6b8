"""The `permissions` section of a policy."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, ValidationInfo, field_validator

from handrail.core.errors import Problem, near
from handrail.core.files.text import folder_of
from handrail.core.hosts import HostRule
from handrail.core.names import own_names
from handrail.core.receipt import Action
from handrail.core.settings import Settings, Text
from handrail.policy.permissions.commands import check_command_entry
from handrail.policy.permissions.names import check_tool_entry, check_tool_name
from handrail.policy.permissions.patterns import check_path_entry

Section = Literal["read", "write", "hosts", "commands", "tools"]
Use = Literal["read", "write", "list", "hosts", "commands"]

_PathEntry = Annotated[Text, AfterValidator(check_path_entry)]
_CommandEntry = Annotated[Text, AfterValidator(check_command_entry)]
_ToolEntry = Annotated[Text, AfterValidator(check_tool_entry)]
_ToolName = Annotated[Text, AfterValidator(check_tool_name)]


def _check_use(given: object) -> object:
    use = given[0] if isinstance(given, list | tuple) and len(given) == 1 else given
    if use not in get_args(Use):
        raise Problem(f'has an unknown kind "{use}".{near(use, get_args(Use))}')
    return given


_Argument = Annotated[Use | tuple[Use], BeforeValidator(_check_use)]


class _Rules(Settings):
    _only_tightening: frozenset[str] = PrivateAttr(frozenset())

    @property
    def only_tightening(self) -> frozenset[str]:
        """The `ask` entries that were added to a base's. What would be denied without them stays denied."""
        return self._only_tightening

    def tightened_by(self, entries: frozenset[str]) -> Self:
        rules = self.model_copy()
        rules._only_tightening = entries
        return rules


class PathRules(_Rules):
    """Globs, anchored at the root. Those that start with / or ~/ name locations outside it."""

    allow: tuple[_PathEntry, ...] = ()
    """Paths that are allowed, such as input/**."""
    ask: tuple[_PathEntry, ...] = ()
    """Paths that need a person's approval, even if they are allowed."""
    deny: tuple[_PathEntry, ...] = ()
    """Paths that are denied, whatever else matches."""


class HostRules(_Rules):
    """Hosts such as docs.shop.test, 127.0.0.1:4321 or *.shop.test. No port: the default one in allow, else any."""

    allow: tuple[HostRule, ...] = ()
    """Hosts that are allowed."""
    ask: tuple[HostRule, ...] = ()
    """Hosts that need a person's approval, even if they are allowed."""
    deny: tuple[HostRule, ...] = ()
    """Hosts that are denied, whatever else matches."""


class CommandRules(_Rules):
    """Prefixes of whole words, such as git status. Words after … or ... may stand anywhere."""

    allow: tuple[_CommandEntry, ...] = ()
    """Commands that are allowed."""
    ask: tuple[_CommandEntry, ...] = ()
    """Commands that need a person's approval, even if they are allowed."""
    deny: tuple[_CommandEntry, ...] = ()
    """Commands that are denied, whatever else matches."""


class ToolRules(_Rules):
    """Names of tools, or globs such as mcp__docs__*."""

    allow: tuple[_ToolEntry, ...] = ()
    """Tools that are allowed. A tool whose arguments are known is decided by what it touches instead."""
    ask: tuple[_ToolEntry, ...] = ()
    """Tools that need a person's approval, even if they are allowed."""
    deny: tuple[_ToolEntry, ...] = ()
    """Tools that are denied, whatever else matches."""


@dataclass(frozen=True, slots=True)
class Rule:
    """One entry of a policy. As text, it is the `rule` of the rulings that it decides."""

    section: Section
    action: Action
    entry: str

    def __str__(self) -> str:
        return f"{self.section}.{self.action}: {self.entry}"


class Permissions(Settings):
    """What tools may touch. Deny beats ask, ask beats allow, and the order of the rules does not matter."""

    root: Path = Field(default=Path(), validate_default=True)
    """The workspace, relative to this file. Path rules are anchored there."""
    read: PathRules = Field(default_factory=PathRules)
    """The paths that tools may read, list and search."""
    write: PathRules = Field(default_factory=PathRules)
    """The paths that tools may create, change, move and remove."""
    hosts: HostRules = Field(default_factory=HostRules)
    """The hosts that tools may reach, over http and https."""
    commands: CommandRules = Field(default_factory=CommandRules)
    """The shell commands that tools may run."""
    tools: ToolRules = Field(default_factory=ToolRules)
    """The tools that may be called, by name."""
    arguments: dict[_ToolName, dict[Text, _Argument]] = Field(default_factory=dict)
    """For each of your own tools, which arguments are paths, URLs or commands. [read] is a list of paths to read."""
    otherwise: Literal["deny", "ask", "defer"] = "deny"
    """What happens where no rule matches. defer leaves the call to a coding agent's own rules."""
    mode: Literal["enforce", "monitor"] = "enforce"
    """monitor does for the permissions alone what the policy's own `mode` does, while the guards go on enforcing."""

    @field_validator("root")
    @classmethod
    def _anchor(cls, root: Path, info: ValidationInfo) -> Path:
        return (folder_of(info) / root.expanduser()).absolute()

    def described(self, tool: str, server: str | None = None) -> Mapping[str, Use | tuple[Use]] | None:
        """What `arguments` says of a tool. At the MCP proxy, `server` is as in `Access`."""
        if not self.arguments:
            return None
        names = [tool, *own_names(tool)]
        if server is not None:
            names += [f"mcp__{server}__{tool}"] if server else [key for key in self.arguments if tool in own_names(key)]
        return next((self.arguments[name] for name in names if name in self.arguments), None)

    def rules(self) -> tuple[Rule, ...]:
        """Every rule, once."""
        listed = (
            Rule(section, action, str(entry))
            for section in get_args(Section)
            for action in (Action.ALLOW, Action.ASK, Action.DENY)
            for entry in getattr(getattr(self, section), action)
        )
        return tuple(dict.fromkeys(listed))

    def without(self, rule: Rule) -> Self:
        """The same permissions, less one rule."""
        section = getattr(self, rule.section)
        kept = tuple(entry for entry in getattr(section, rule.action) if str(entry) != rule.entry)
        return self.model_copy(update={rule.section: section.model_copy(update={rule.action.value: kept})})
