"""The permissions of one workspace, compiled into patterns."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from handrail.core.errors import explain
from handrail.core.hosts import HostRule
from handrail.core.names import short_name
from handrail.core.receipt import Action, RuleKind
from handrail.policy.permissions.commands import CommandPattern, PersonsCommands
from handrail.policy.permissions.names import HostPattern, ToolPattern
from handrail.policy.permissions.paths import fold, real
from handrail.policy.permissions.patterns import PathPattern
from handrail.policy.permissions.ruling import (
    PROTECTED,
    Access,
    CompiledRule,
    InvalidCall,
    Kind,
    Pattern,
    Rulebook,
    Ruling,
    decide,
    strongest,
)
from handrail.policy.permissions.settings import Permissions, Rule, Section
from handrail.policy.permissions.survey import Survey
from handrail.policy.permissions.tables import TABLES, Call, MissingArgument, Table, Tool, survey_namesake, uses

_KINDS: Mapping[Section, tuple[Kind, ...]] = {
    "read": ("read", "list", "search"),
    "write": ("write",),
    "hosts": ("host",),
    "commands": ("command",),
    "tools": ("tool",),
}


def compile_rules(permissions: Permissions, root: str, protected: Collection[str]) -> Rulebook:
    rules: dict[Kind, list[CompiledRule]] = {kind: [] for kinds in _KINDS.values() for kind in kinds}
    if protected:
        rules["write"].append(CompiledRule(PROTECTED, Action.DENY, PathPattern.around(protected), RuleKind.PROTECTED))
        rules["command"].append(CompiledRule(PROTECTED, Action.DENY, PersonsCommands(), RuleKind.PROTECTED))
    for rule in permissions.rules():
        tightens = rule.action is Action.ASK and rule.entry in getattr(permissions, rule.section).only_tightening
        compiled = [
            CompiledRule(str(rule), rule.action, each, RuleKind(rule.section), tightens)
            for each in _patterns(rule, root)
        ]
        for kind in _KINDS[rule.section]:
            rules[kind] += compiled
    return rules


def _patterns(rule: Rule, root: str) -> Sequence[Pattern]:
    # In doubt, a rule that restricts matches and a rule that grants does not.
    wide = rule.action != Action.ALLOW
    match rule.section:
        case "read" | "write":
            return PathPattern.each_of(rule.entry, root, wide=wide)
        case "commands":
            return [CommandPattern.parse(rule.entry, wide=wide)]
        case "hosts":
            return [HostPattern(HostRule.parse(rule.entry), wide)]
        case "tools":
            return [ToolPattern(rule.entry, wide)]


class Boundary:
    """Decides calls. It never changes, so threads may share it, and no method raises: what goes wrong is denied.

    `root` overrides the policy's. No rule makes the `protected` files and folders writable. Where these are
    relative, they are relative to the working folder. The paths in a call are relative to `cwd`, or else to the root.
    """

    def __init__(
        self, permissions: Permissions, root: str | Path | None = None, protected: Iterable[str | Path] = ()
    ) -> None:
        given_root = os.fspath(Path(permissions.root if root is None else root).absolute())
        self._root = real(given_root)
        protected = [Path(each) for each in protected]
        self._rules = compile_rules(permissions, given_root, list(map(str, protected)))
        self._monitors, self._protected_names = permissions.mode == "monitor", {each.name for each in protected}
        self._otherwise = Action(permissions.otherwise)
        self._permissions = permissions

    @property
    def root(self) -> Path:
        """The workspace, with its links resolved."""
        return Path(self._root)

    def decide(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        *,
        cwd: str | Path | None = None,
        tables: Collection[Table] = tuple(TABLES),
        server: str | None = None,
    ) -> Ruling:
        """A tool call. `tables` are the built-in tools that it may be a call to, and `server` is as in `Access`."""
        return self._decide(lambda call: self._survey_tool(tool, tables, server, call), arguments, cwd)

    def decide_read(self, path: str | Path, *, cwd: str | Path | None = None) -> Ruling:
        """Reading a file, or everything in a folder."""
        return self._decide(uses(path="read"), {"path": path}, cwd)

    def decide_write(self, path: str | Path, *, cwd: str | Path | None = None) -> Ruling:
        """Creating, changing or removing a file, or a folder with everything in it."""
        return self._decide(uses(path="write"), {"path": path}, cwd)

    def decide_url(self, url: str) -> Ruling:
        """One request. A redirect is another."""
        return self._decide(uses(url="hosts"), {"url": url}, None)

    def decide_command(self, text: str, *, cwd: str | Path | None = None) -> Ruling:
        """A line, or a script, for bash."""
        return self._decide(uses(command="bash"), {"command": text}, cwd)

    def _decide(self, tool: Tool, arguments: Mapping[str, Any], cwd: str | Path | None) -> Ruling:
        survey = Survey(self._rules, self._root)
        try:
            folder = survey.locate(self._root, os.fspath(cwd)) if cwd else self._root
            tool(Call(survey, arguments, folder))
            ruling = decide(self._rules, self._otherwise, tuple(dict.fromkeys(survey.accesses)), folder)
            if not survey.changes_unseen:
                return ruling
        except Exception as error:
            why = str(error) if isinstance(error, InvalidCall) else f"it could not be checked ({explain(error)})"
            reason = f"The call is denied because {why}."
            ruling = Ruling.built_in(Action.DENY, RuleKind.INVALID_CALL, reason, survey.accesses)
        # Monitor mode lets such a call go ahead, though not all that it changes is known.
        if self._monitors and ruling.kind is not RuleKind.PROTECTED and self._may_reach_protected(arguments, survey):
            reason = "The call is denied because it might change the policy or its records. Name each file plainly."
            return Ruling.built_in(Action.DENY, RuleKind.PROTECTED, reason, ruling.accesses, ruling.cwd)
        return ruling

    def _may_reach_protected(self, arguments: object, survey: Survey) -> bool:
        """Whether the call names a protected file in any way, or lists a folder that holds one."""
        try:
            text = fold(repr(arguments))
            changes = [*survey.accesses, *survey.as_changes()]
        except Exception:
            return True
        named = any(fold(name) in text for name in self._protected_names)
        return named or decide(self._rules, self._otherwise, changes).kind is RuleKind.PROTECTED

    def _survey_tool(self, name: str, tables: Collection[Table], server: str | None, call: Call) -> None:
        if not isinstance(name, str) or not isinstance(call.arguments, Mapping):
            raise InvalidCall("it should have a tool's name and a mapping of arguments")
        short, accesses = short_name(name), call.survey.accesses
        if (described := self._permissions.described(name, server)) is not None:
            meanings, is_certain = [uses(**described)] if described else [], True
        else:
            known = [table for table in tables if short in TABLES[table] and (short == name or table == "mcp")]
            if short == "Bash":  # Codex's tool has that name only at a hook, where its table is the only one.
                known = sorted(known)[:1]
            meanings = list(dict.fromkeys(TABLES[table][short] for table in known))
            # A coding agent's names are its own. An application or a server may use any name for anything.
            is_certain = "functions" not in tables and any(table != "mcp" for table in known)
        accesses.append(Access("tool", name, needs_grant=not meanings, server=server))
        try:
            _survey_each(meanings, call)
        except MissingArgument:
            if is_certain:
                raise
            survey_namesake(meanings, call)
            accesses[:] = [replace(each, needs_grant=each.kind == "tool") for each in accesses]


def _survey_each(meanings: Collection[Tool], call: Call) -> None:
    """Where tables share a name, every meaning that the arguments fit must be allowed."""
    misfits = []
    for meaning in meanings:
        try:
            meaning(call)
        except MissingArgument as error:
            misfits.append(error)
    if misfits and len(misfits) == len(meanings):
        raise misfits[0]


# Rulings for the calls that Handrail makes itself, whose meaning no table of arguments has to give.

FETCH = "fetch"
"""The tool that guards, rules and receipts know a request by."""


def rule_on_url(boundary: Boundary, rules: Permissions, tool: str, arguments: Mapping[str, Any]) -> Ruling:
    url = arguments["url"].replace("\\", "/")  # Handrail's own requests go where a browser's would.
    return and_by_name(boundary.decide_url(url), boundary, rules, tool)


def and_by_name(ruling: Ruling, boundary: Boundary, rules: Permissions, tool: str) -> Ruling:
    """As for any tool whose arguments are known, its name needs no grant, but `tools.deny` and `tools.ask` apply."""
    by_name = decide_accesses(boundary, rules, [Access("tool", tool, needs_grant=False)])
    return strongest(ruling, replace(by_name, accesses=ruling.accesses))


def decide_accesses(boundary: Boundary, rules: Permissions, accesses: Sequence[Access]) -> Ruling:
    """The ruling on some of the commands and tools that a call touches."""
    by_name = Permissions(commands=rules.commands, tools=rules.tools)
    return decide(compile_rules(by_name, str(boundary.root), ()), Action(rules.otherwise), accesses)
