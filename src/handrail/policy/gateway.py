"""What differs from one gateway to another, and how the permissions rule on a call there."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, get_args

from handrail.policy.permissions import Boundary, Permissions, Ruling, Table

RuleOn = Callable[[Boundary, Permissions, str, Mapping[str, Any]], Ruling]


@dataclass(frozen=True, slots=True)
class Gateway:
    name: str = "functions"
    tables: Collection[Table] = get_args(Table)
    """The built-in tools that a call may be to."""
    defers: bool = False
    """A coding agent's own rules stand behind it. Anywhere else, `otherwise: defer` denies."""
    rule_on: RuleOn | None = None
    """Gives the permissions' ruling on a call, where the gateway knows better than any table what it touches."""
    guards_calls: bool = True
    server: str = ""
    """Whose tools these are. An approval for one server does not hold for another."""
    server_name: str | None = None
    """At the MCP proxy, what rules call that server, as in `mcp__name__tool`. Empty if it was given no name."""

    def ruling(
        self, boundary: Boundary, rules: Permissions, tool: str, arguments: Mapping[str, Any], cwd: str | None
    ) -> Ruling:
        if self.rule_on:
            return self.rule_on(boundary, rules, tool, arguments)
        return boundary.decide(tool, arguments, cwd=cwd, tables=self.tables, server=self.server_name)
