"""Which files a search of a folder opens. It follows ripgrep, and in doubt it counts a file as opened."""

# ruff: noqa: PTH110, PTH113, PTH119, PTH120

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from handrail.policy.permissions.paths import real
from handrail.policy.permissions.patterns import compile_globs, needle_of

# Strongest first.
_IGNORE_FILES = (".rgignore", ".ignore")
_GIT_IGNORE_FILES = (".gitignore", ".git/info/exclude")

# Each holds at least what ripgrep's type of that name holds. Any other type may hold any file.
_TYPES = {
    "css": "*.{css,scss}",
    "go": "*.go",
    "html": "*.{htm,html,ejs}",
    "java": "*.{java,jsp,jspx,properties}",
    "js": "*.{js,jsx,cjs,mjs,vue}",
    "json": "{*.json,*.sarif,composer.lock}",
    "md": "*.{md,mdx,mdown,mdwn,mkd,mkdn,markdown}",
    "py": "*.{py,pyi}",
    "rust": "*.rs",
    "ts": "*.{ts,tsx,cts,mts}",
    "yaml": "*.{yaml,yml}",
}


@dataclass(frozen=True, slots=True)
class Search:
    """How a tool goes through a folder."""

    skips_hidden: bool = False
    skips_ignored: bool = False
    follows_links: bool = False
    globs: tuple[str, ...] = ()
    """As for `rg --glob`: the last match wins, `!` leaves out, and a match beats hidden and ignored."""
    types: tuple[str, ...] = ()
    by_git: bool = False
    """Git knows only its own ignore files."""


AS_GIT_DOES = Search(skips_ignored=True, globs=("!.git/",), by_git=True)


class FileFilter:
    """One search of one folder."""

    def __init__(self, search: Search, folder: str, cwd: str) -> None:
        self._search, self._folder = search, folder
        self._starts_at_cwd = folder == real(cwd)
        self._lines: dict[str, list[str]] = {}
        self._files_of: dict[str, list[tuple[str, str]]] = {}

    def skips(self, path: str, *, is_folder: bool = False) -> bool:
        search, name = self._search, os.path.basename(path)
        chosen = self._by_globs(path, is_folder)
        if chosen is not None:
            return not chosen
        kept = self._by_ignore_files(path, is_folder) if search.skips_ignored else None
        if kept is False:
            return True
        if search.types and not is_folder:
            return not compile_globs(*(_TYPES.get(kind, "*") for kind in search.types)).match(name)
        return search.skips_hidden and name.startswith(".") and not kept

    def _by_globs(self, path: str, is_folder: bool) -> bool | None:
        relative = path[len(self._folder) :].lstrip("/")
        limited = False
        for glob in reversed(self._search.globs):
            if glob.startswith("!"):
                applies = self._starts_at_cwd or not _is_anchored(glob[1:])
                if applies and _line_matches(glob[1:], relative, is_folder, braces=True):
                    return False
                continue
            # Tools differ on case and on where a glob is anchored, so any reading of it brings a file in.
            anywhere = f"**/{glob.removeprefix('./').lstrip('/').lower()}"
            if _line_matches(anywhere, path.lstrip("/").lower(), is_folder, braces=True):
                return True
            limited = limited or not glob.endswith("/")
        return False if limited and not is_folder else None

    def _by_ignore_files(self, path: str, is_folder: bool) -> bool | None:
        parent = os.path.dirname(path)
        if parent not in self._files_of:
            self._files_of[parent] = [(folder, file) for folder, file in self._ignore_files(path) if self._read(file)]
        for folder, file in self._files_of[parent]:
            above = len(folder) < len(self._folder)
            relative = path[len(folder) :].lstrip("/")
            for line in reversed(self._read(file)):
                if line.startswith("!"):
                    if _line_matches(line[1:], relative, is_folder, braces=True):
                        return True
                # Some versions of ripgrep misplace the anchored lines of a file above the folder that is searched.
                elif not (above and _is_anchored(line)) and _line_matches(line, relative, is_folder, braces=False):
                    return False
        return None

    def _ignore_files(self, path: str) -> Iterator[tuple[str, str]]:
        folders = [parent.as_posix() for parent in Path(path).parents]
        if not self._search.by_git:
            yield from ((folder, f"{folder}/{name}") for name in _IGNORE_FILES for folder in folders)
        # Git's files count only inside a repository, and only up to its top.
        top = next((index for index, folder in enumerate(folders) if os.path.exists(f"{folder}/.git")), -1)
        yield from ((folder, f"{folder}/{name}") for name in _GIT_IGNORE_FILES for folder in folders[: top + 1])

    def _read(self, file: str) -> list[str]:
        if file not in self._lines:
            text = Path(file).read_text(encoding="utf-8", errors="replace") if os.path.isfile(file) else ""
            self._lines[file] = [line for line in map(str.rstrip, text.split("\n")) if line and line[0] != "#"]
        return self._lines[file]


def _is_anchored(line: str) -> bool:
    return "/" in line.rstrip("/") and not line.startswith("**/")


def _line_matches(line: str, relative: str, is_folder: bool, *, braces: bool) -> bool:
    """Whether a line in the syntax of .gitignore matches a path beneath its folder."""
    if needle_of(line) not in relative or (line.endswith("/") and not is_folder):
        return False
    if "/" not in line.rstrip("/"):
        relative = relative.rpartition("/")[2]
    return compile_globs(line.strip("/"), braces=braces).match(relative) is not None
