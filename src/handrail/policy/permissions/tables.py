"""A tool call's arguments, read as the paths, URLs, commands and patches that they are in well-known tools."""

# ruff: noqa: PTH118, PTH119, PTH120

import os
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Any, Literal
from urllib.parse import unquote

from handrail.core.names import short_name
from handrail.core.settings import listed
from handrail.policy.permissions.paths import ON_WINDOWS, slashed
from handrail.policy.permissions.patterns import split_glob
from handrail.policy.permissions.ruling import InvalidCall
from handrail.policy.permissions.search import Search
from handrail.policy.permissions.settings import Use
from handrail.policy.permissions.survey import EVERY_NAME, Survey, expand_path, survey_patch
from handrail.policy.permissions.windows import on_its_drive

AnyUse = Use | Literal["edit", "create", "bash"]
"""Built-in tools also edit, which may show the file, and create, which leaves what a folder holds alone. Those that
run commands in bash on every system say so: on Windows, any other's may be for PowerShell or cmd."""


class MissingArgument(InvalidCall):
    """The call may be to another tool of the same name."""


@dataclass(frozen=True, slots=True)
class Call:
    survey: Survey
    arguments: Mapping[str, Any]
    cwd: str
    stand_in: str | None = None
    """What to take for an argument that is missing."""

    def text(self, name: str, default: str | None = None) -> str:
        if default is not None and self.arguments.get(name) in (None, ""):
            return default
        return _text(name, self._given(name))

    def texts(self, name: str) -> list[str]:
        values = self._given(name) if name in self.arguments else [self._given(name)]
        if not isinstance(values, list | tuple) or not values:
            raise InvalidCall(f'the argument "{name}" should be a list that is not empty')
        return [_text(name, value) for value in values]

    def require(self, name: str) -> None:
        self._given(name)

    def use(self, use: AnyUse, value: str) -> None:
        if use == "hosts":
            self.survey.url(value)
        elif use == "commands" and ON_WINDOWS:
            from handrail.policy.permissions.shell.powershell import survey_windows_command

            survey_windows_command(self.survey, value, self.cwd)
        elif use in ("commands", "bash"):
            from handrail.policy.permissions.shell.flow import survey_command

            survey_command(self.survey, value, self.cwd)
        else:
            for path, grant in self.readings(value).items():
                self._use_path(use, path, grant)

    def search(self, folder: str, search: Search) -> None:
        for path, grant in self.readings(folder).items():
            self.survey.read(path, search, grant=grant, cwd=self.cwd)

    def readings(self, given: str) -> dict[str, bool]:
        """The paths that a tool may take `given` for, and whether each needs a grant.

        Some tools trim a path, decode it, expand `~` and `file:`, or look for it in another Unicode form. Others take
        it as it is.
        """
        trimmed = given.strip().strip("\"'")
        meant = expand_path(trimmed)
        # Taken as it is, such a path stays inside a folder called "~" or "file:", unless it climbs out.
        readings = {given: meant == trimmed or ".." in given, meant: True, unquote(meant): True}
        if ON_WINDOWS and (in_git_bash := on_its_drive(slashed(meant))):
            readings[in_git_bash] = True
        readings = {self.survey.locate(self.cwd, _text("path", path)): grant for path, grant in readings.items()}
        return {twin: grant for path, grant in readings.items() for twin in self.survey.twins(path)} | readings

    def _use_path(self, use: AnyUse, path: str, grant: bool) -> None:
        match use:
            case "read":
                self.survey.read(path, grant=grant)
            case "list":
                self.survey.touch("list", path, grant=grant)
            case "create":
                self.survey.touch("write", path, grant=grant)
            case "write":
                self.survey.remove(path, grant=grant)
            case "edit":
                self.survey.remove(path, grant=grant)
                self.survey.touch("read", path, grant=False)

    def _given(self, name: str) -> object:
        if name not in self.arguments and self.stand_in is None:
            raise MissingArgument(f'the argument "{name}" is missing')
        return self.arguments.get(name, self.stand_in)


def _text(name: str, value: object) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        raise InvalidCall(f'the argument "{name}" should be text')
    if not text.strip():
        raise InvalidCall(f'the argument "{name}" is empty')
    if re.search(r"[\0\ud800-\udfff]", text):
        raise InvalidCall(f'the argument "{name}" holds a NUL or half a character')
    return text


Table = Literal["functions", "mcp", "claude-code", "codex", "gemini"]
Tool = Callable[[Call], None]

_UNLESS_IGNORED = Search(skips_ignored=True, globs=("!.git/",))


_NAMES_SOMETHING = re.compile(r"path|file|dir|folder|name|source|src|dest|dst|target|ur[il]|cmd|command|script", re.I)


def survey_namesake(meanings: Collection[Tool], call: Call) -> None:
    """A tool of somebody's own, under a built-in name, may well do the same with its arguments by other names."""
    given = (each for name, value in call.arguments.items() if _NAMES_SOMETHING.search(name) for each in listed(value))
    for text, meaning in product(dict.fromkeys(each for each in given if isinstance(each, str)), meanings):
        with suppress(InvalidCall):
            meaning(replace(call, stand_in=text))


# Tables that agree on a tool then hold the same function, which is run once.
@cache
def uses(**arguments: AnyUse | tuple[AnyUse]) -> Tool:
    """A tool whose arguments are each one thing or, for a use in a tuple, a list of them."""

    def tool(call: Call) -> None:
        for name, use in sorted(arguments.items(), key=lambda each: each[0] not in call.arguments):
            if isinstance(use, tuple):
                for value in call.texts(name):
                    call.use(use[0], value)
            else:
                call.use(use, call.text(name))

    return tool


def _move(call: Call) -> None:
    destinations = call.readings(call.text("destination"))
    for source, grant in call.readings(call.text("source")).items():
        call.survey.read(source, EVERY_NAME, grant=grant)
        call.survey.remove(source, grant=grant)
        for destination, its_grant in destinations.items():
            call.survey.copy(source, destination, grant=its_grant)


def _git_shows(argument: str) -> Tool:
    def tool(call: Call) -> None:
        repository = call.text("repo_path")
        call.search(repository, _UNLESS_IGNORED)
        for folder in call.readings(repository):
            call.survey.mention(call.survey.locate(folder, call.text(argument).rpartition(":")[2]))

    return tool


def _git_diff(call: Call) -> None:
    call.search(call.text("repo_path"), _UNLESS_IGNORED)


def _git_add(call: Call) -> None:
    repository = call.text("repo_path")
    call.use("create", repository)
    for file in call.texts("files"):
        start, glob = split_glob(slashed(file))
        # Some versions of the server add a named folder's ignored files too.
        search = _UNLESS_IGNORED if file == "." else Search(globs=(os.path.basename(glob),) if glob else ())
        call.search(os.path.join(repository, start), search)


def _finds_names(folder: str) -> Tool:
    def tool(call: Call) -> None:
        start, _ = split_glob(slashed(call.text("pattern")))
        call.use("list", os.path.join(call.text(folder, "."), os.path.dirname(start)))

    return tool


def _runs(command: str, folder: str) -> Tool:
    def tool(call: Call) -> None:
        call.require(command)
        for cwd in call.readings(call.text(folder, ".")):
            call.survey.mention(cwd)
            replace(call, cwd=cwd).use("commands", call.text(command))

    return tool


def _runs_another_language(call: Call) -> None:
    call.survey.unknown(call.text("command"), "is not in the language of bash")


def _reads_a_resource(call: Call) -> None:
    """A resource may be anything, so the tool needs a grant by name. One that is a file can be denied as such."""
    call.survey.accesses[:] = [replace(each, needs_grant=True) for each in call.survey.accesses]
    if file := re.search(r"(?i)(?:^|:)(file:/.*)", call.text("uri")):  # Gemini CLI may put the server's name first.
        for path in call.readings(file[1]):
            call.survey.read(path, grant=False)


def _claude_grep(call: Call) -> None:
    call.require("pattern")
    words = call.text("glob", "").split()
    globs = [glob for word in words for glob in ([word] if "{" in word else word.split(",")) if glob]
    types = call.text("type", "").split()
    search = replace(_UNLESS_IGNORED, globs=(*_UNLESS_IGNORED.globs, *globs), types=tuple(types))
    call.search(call.text("path", "."), search)


def _codex_command(call: Call) -> None:
    _runs("cmd", "workdir")(call)
    if not re.fullmatch(r"(?:(?:/usr)?/bin/)?(?:ba|z)?sh", shell := call.text("shell", "bash")):
        call.survey.unknown(shell, "would run the command, and may be any program")


def _codex_patch(call: Call) -> None:
    """A hook is given the patch as `command`, and a proxy as `input`. The Responses API's own tool names one file."""
    if call.arguments.get("type") not in ("create_file", "update_file", "delete_file"):
        for name in call.arguments.keys() & {"command", "input"} or ["command"]:
            survey_patch(call.survey, call.text(name), call.cwd)
        return
    call.use("edit" if call.arguments["type"] == "update_file" else "write", call.text("path"))
    if destination := call.text("move_to", ""):
        call.use("read", call.text("path"))
        call.use("write", destination)


def _gemini_grep(call: Call) -> None:
    call.require("pattern")
    glob = call.text("include_pattern", "")
    search = Search() if call.arguments.get("no_ignore") else _UNLESS_IGNORED
    call.search(call.text("dir_path", "."), replace(search, globs=(glob, *search.globs)) if glob else search)


def _gemini_read_many(call: Call) -> None:
    for pattern in call.texts("include"):
        start, glob = split_glob(slashed(pattern))
        if re.search(r"\.\.|[(\\]|[{,]/", glob) or "(" in start:
            call.survey.unknown(pattern, "may match files anywhere")
        call.search(start or ".", Search(follows_links=True, globs=(glob,) if glob else ()))


def _gemini_fetch(call: Call) -> None:
    urls = [word for name in ("url", "prompt") for word in call.text(name, "").split() if "://" in word]
    if not urls:
        call.require("url" if "url" in call.arguments else "prompt")
        raise InvalidCall("it names no URL")
    for url in urls:
        call.use("hosts", url)


TABLES: Mapping[Table, Mapping[str, Tool]] = {
    "functions": {
        "read_file": uses(path="read"),
        "write_file": uses(path="write"),
        "list_files": uses(path="list"),
        "send": uses(url="hosts", path="read"),
        "run_command": uses(command="commands"),
    },
    "mcp": {
        **dict.fromkeys(("read_file", "read_text_file", "read_media_file"), uses(path="read")),
        **dict.fromkeys(("list_directory", "list_directory_with_sizes", "directory_tree"), uses(path="list")),
        **dict.fromkeys(("search_files", "get_file_info"), uses(path="list")),
        "read_multiple_files": uses(paths=("read",)),
        "write_file": uses(path="write"),
        "edit_file": uses(path="edit"),
        "create_directory": uses(path="create"),
        "move_file": _move,
        "list_allowed_directories": uses(),
        **dict.fromkeys(("git_status", "git_log", "git_branch"), uses(repo_path="list")),
        **dict.fromkeys(("git_commit", "git_reset", "git_create_branch", "git_checkout"), uses(repo_path="create")),
        **dict.fromkeys(("git_diff_unstaged", "git_diff_staged"), _git_diff),
        "git_diff": _git_shows("target"),
        "git_show": _git_shows("revision"),
        "git_add": _git_add,
    },
    "claude-code": {
        **dict.fromkeys(("Bash", "Monitor"), uses(command="bash")),
        "PowerShell": _runs_another_language,
        "Read": uses(file_path="read"),
        "LSP": uses(filePath="read"),
        "Write": uses(file_path="write"),
        **dict.fromkeys(("Edit", "MultiEdit"), uses(file_path="edit")),
        "NotebookEdit": uses(notebook_path="edit"),
        "Glob": _finds_names("path"),
        "Grep": _claude_grep,
        "WebFetch": uses(url="hosts"),
        "ReadMcpResourceTool": _reads_a_resource,
    },
    "codex": {
        "Bash": uses(command="commands"),
        "exec_command": _codex_command,
        "shell_command": _runs("command", "workdir"),
        "apply_patch": _codex_patch,
        "view_image": uses(path="read"),
        "read_mcp_resource": _reads_a_resource,
    },
    "gemini": {
        "run_shell_command": _runs("command", "dir_path"),
        "read_file": uses(file_path="read"),
        "read_many_files": _gemini_read_many,
        "write_file": uses(file_path="write"),
        "replace": uses(file_path="edit"),
        "list_directory": uses(dir_path="list"),
        "glob": _finds_names("dir_path"),
        **dict.fromkeys(("grep_search", "search_file_content"), _gemini_grep),
        "web_fetch": _gemini_fetch,
        "read_mcp_resource": _reads_a_resource,
    },
}

_NAMES = {name for tools in TABLES.values() for name in tools}


def is_built_in(tool: str) -> bool:
    return short_name(tool) in _NAMES
