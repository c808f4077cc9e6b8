"""What the arguments of well-known tools mean."""

# ruff: noqa: PTH118, PTH119, PTH120

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Literal

from handrail.permissions.calls import AnyUse, Call
from handrail.permissions.patches import survey_patch
from handrail.permissions.paths import split_glob
from handrail.permissions.ruling import InvalidCall
from handrail.permissions.searching import Search
from handrail.permissions.survey import EVERY_NAME

Table = Literal["functions", "mcp", "claude-code", "codex", "gemini"]
Tool = Callable[[Call], None]

_UNLESS_IGNORED = Search(skips_ignored=True, globs=("!.git/",))
_MCP_PREFIX = re.compile(r"\Amcp__.+__(?=.)")


def short_name(tool: str) -> str:
    """Coding agents call a server's tool `mcp__server__tool`. Rules and tables know it by its last part too."""
    return _MCP_PREFIX.sub("", tool)


# Tables that agree on a tool then hold the same function, which is run once.
@cache
def uses(**arguments: AnyUse | tuple[AnyUse]) -> Tool:
    """A tool whose arguments are each one thing or, for a use in a tuple, a list of them."""

    def tool(call: Call) -> None:
        for name, use in arguments.items():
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
            call.survey.mention(os.path.join(folder, call.text(argument).rpartition(":")[2]))

    return tool


def _git_diff(call: Call) -> None:
    call.search(call.text("repo_path"), _UNLESS_IGNORED)


def _git_add(call: Call) -> None:
    repository = call.text("repo_path")
    call.use("create", repository)
    for file in call.texts("files"):
        start, glob = split_glob(file)
        # Some versions of the server add a named folder's ignored files too.
        search = _UNLESS_IGNORED if file == "." else Search(globs=(os.path.basename(glob),) if glob else ())
        call.search(os.path.join(repository, start), search)


def _finds_names(folder: str) -> Tool:
    def tool(call: Call) -> None:
        start, _ = split_glob(call.text("pattern"))
        call.use("list", os.path.join(call.text(folder, "."), os.path.dirname(start)))

    return tool


def _runs(command: str, folder: str) -> Tool:
    def tool(call: Call) -> None:
        for cwd in call.readings(call.text(folder, ".")):
            call.survey.mention(cwd)
            replace(call, cwd=cwd).use("commands", call.text(command))

    return tool


def _runs_another_language(call: Call) -> None:
    call.survey.unknown(call.text("command"), "is not in the language of bash")


def _claude_grep(call: Call) -> None:
    words = call.text("glob", "").split()
    globs = [glob for word in words for glob in ([word] if "{" in word else word.split(",")) if glob]
    types = call.text("type", "").split()
    search = replace(_UNLESS_IGNORED, globs=(*_UNLESS_IGNORED.globs, *globs), types=tuple(types))
    call.search(call.text("path", "."), search)


def _codex_patch(call: Call) -> None:
    survey_patch(call.survey, call.text("command"), call.cwd)


def _gemini_grep(call: Call) -> None:
    glob = call.text("include_pattern", "")
    search = Search() if call.arguments.get("no_ignore") else _UNLESS_IGNORED
    call.search(call.text("dir_path", "."), replace(search, globs=(glob, *search.globs)) if glob else search)


def _gemini_read_many(call: Call) -> None:
    for pattern in call.texts("include"):
        start, glob = split_glob(pattern)
        if re.search(r"\.\.|[(\\]|[{,]/", glob) or "(" in start:
            call.survey.unknown(pattern, "may match files anywhere")
        call.search(start or ".", Search(follows_links=True, globs=(glob,) if glob else ()))


def _gemini_fetch(call: Call) -> None:
    urls = [word for name in ("url", "prompt") for word in call.text(name, "").split() if "://" in word]
    if not urls:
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
        **dict.fromkeys(("Bash", "Monitor"), uses(command="commands")),
        "PowerShell": _runs_another_language,
        "Read": uses(file_path="read"),
        "Write": uses(file_path="write"),
        **dict.fromkeys(("Edit", "MultiEdit"), uses(file_path="edit")),
        "NotebookEdit": uses(notebook_path="edit"),
        "Glob": _finds_names("path"),
        "Grep": _claude_grep,
        "WebFetch": uses(url="hosts"),
    },
    "codex": {
        "Bash": uses(command="commands"),
        "exec_command": _runs("cmd", "workdir"),
        "shell_command": _runs("command", "workdir"),
        "apply_patch": _codex_patch,
        "view_image": uses(path="read"),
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
    },
}
