"""The compiled permissions of one workspace."""

# ruff: noqa: PTH118

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from handrail.core.problems import explain
from handrail.permissions.calls import Call, MissingArgument
from handrail.permissions.decision import decide
from handrail.permissions.paths import fold
from handrail.permissions.rulebook import compile_rules
from handrail.permissions.ruling import INVALID_CALL, PROTECTED, Access, Action, InvalidCall, Ruling
from handrail.permissions.settings import Permissions
from handrail.permissions.survey import Survey
from handrail.permissions.tables import TABLES, Table, Tool, short_name, uses


class Boundary:
    """Decides calls. It never changes, so threads may share it, and no method raises: what goes wrong is denied.

    `root` overrides the policy's. No rule makes the `protected` files and folders writable. Where these are
    relative, they are relative to the working folder. The paths in a call are relative to `cwd`, or else to the root.
    """

    def __init__(
        self, permissions: Permissions, root: str | Path | None = None, protected: Iterable[str | Path] = ()
    ) -> None:
        spelled_root = os.fspath(Path(permissions.root if root is None else root).absolute())
        self._root = os.path.realpath(spelled_root)
        protected = [Path(each) for each in protected]
        self._rules = compile_rules(permissions, spelled_root, map(str, protected))
        self._monitors, self._protected_names = permissions.mode == "monitor", {each.name for each in protected}
        self._otherwise = Action(permissions.otherwise)
        self._own_tools = {name: [uses(**kinds)] if kinds else [] for name, kinds in permissions.arguments.items()}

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
    ) -> Ruling:
        """A tool call. `tables` are the built-in tools that it may be a call to."""
        return self._decide(lambda call: self._survey_tool(tool, tables, call), arguments, cwd)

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
        return self._decide(uses(command="commands"), {"command": text}, cwd)

    def _decide(self, tool: Tool, arguments: Mapping[str, Any], cwd: str | Path | None) -> Ruling:
        survey = Survey(self._rules, self._root)
        try:
            folder = os.path.join(self._root, cwd) if cwd else self._root
            tool(Call(survey, arguments, folder))
            return decide(self._rules, self._otherwise, tuple(dict.fromkeys(survey.accesses)), folder)
        except InvalidCall as error:
            why = str(error)
        except Exception as error:
            why = f"it could not be checked ({explain(error)})"
        accesses, reason = tuple(survey.accesses), f"The call is denied because {why}."
        if self._monitors and self._may_reach_protected(arguments, accesses):
            return Ruling(Action.DENY, PROTECTED, f"{reason} It might change the policy or its records.", accesses)
        return Ruling(Action.DENY, INVALID_CALL, reason, accesses)

    def _may_reach_protected(self, arguments: object, accesses: Sequence[Access]) -> bool:
        """Monitor mode lets an invalid call go ahead, though the survey stopped before its end."""
        try:
            spelled = fold(repr(arguments))
        except Exception:
            return True
        named = any(fold(name) in spelled for name in self._protected_names)
        return named or decide(self._rules, self._otherwise, accesses).rule == PROTECTED

    def _survey_tool(self, name: str, tables: Collection[Table], call: Call) -> None:
        if not isinstance(name, str) or not isinstance(call.arguments, Mapping):
            raise InvalidCall("it should have a tool's name and a mapping of arguments")
        short = short_name(name)
        if (meanings := self._own_tools.get(name, self._own_tools.get(short))) is None:
            known = [TABLES[table] for table in tables if short == name or table == "mcp"]
            meanings = list(dict.fromkeys(tools[short] for tools in known if short in tools))
        call.survey.accesses.append(Access("tool", name, needs_grant=not meanings, aliases=(short,)))
        _survey_each(meanings, call)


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
