"""Rulings for the calls that Handrail makes itself, whose meaning no table of arguments has to give."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from handrail.permissions import Access, Action, Boundary, Permissions, Ruling
from handrail.permissions.decision import decide, strongest
from handrail.permissions.rulebook import compile_rules

FETCH = "fetch"
"""The tool that guards, rules and receipts know a request by."""


def rule_on_url(boundary: Boundary, rules: Permissions, tool: str, arguments: Mapping[str, Any]) -> Ruling:
    return and_by_name(boundary.decide_url(arguments["url"]), boundary, rules, tool)


def and_by_name(ruling: Ruling, boundary: Boundary, rules: Permissions, tool: str) -> Ruling:
    """As for any tool whose arguments are known, its name needs no grant, but `tools.deny` and `tools.ask` apply."""
    by_name = decide_accesses(boundary, rules, [Access("tool", tool, needs_grant=False)])
    return strongest(ruling, replace(by_name, accesses=ruling.accesses))


def decide_accesses(boundary: Boundary, rules: Permissions, accesses: Sequence[Access]) -> Ruling:
    """The ruling on some of the commands and tools that a call touches."""
    by_name = Permissions(commands=rules.commands, tools=rules.tools)
    return decide(compile_rules(by_name, str(boundary.root), ()), Action(rules.otherwise), accesses)
