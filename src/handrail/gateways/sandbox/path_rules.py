"""A policy's path rules, asked what mounts need to know: not about one path, but about all that a folder may hold."""

# ruff: noqa: PTH118

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import bracex

from handrail.permissions import Access, Action, Permissions
from handrail.permissions.paths import PathPattern, compile_globs, fold
from handrail.permissions.ruling import PROTECTED


@dataclass(frozen=True, slots=True)
class PathRule:
    name: str
    pattern: PathPattern
    place: str
    """What stands before the first wildcard: absolute, with its case and its links as they were written."""
    is_literal: bool
    """It names `place`, or all that is in it."""

    def matches(self, path: str) -> bool:
        return self.pattern.matches(Access("read", path))

    def covers(self, path: str, *, is_folder: bool) -> bool:
        """For a grant: whether it holds for the path, and for whatever is or will be inside it."""
        return self.pattern.matches_all_inside(path) if is_folder else self.matches(path)

    def reaches_into(self, folder: str) -> bool:
        """Whether it matches any path that could be inside."""
        folder = os.path.join(fold(folder) if self.pattern.wide else folder, "")
        return any(
            _continues(self.pattern.glob, folder.removeprefix(place))
            if folder.startswith(place)
            else place.startswith(folder)
            for place in self.pattern.places
        )


def _continues(glob: str, folder: str) -> bool:
    """Whether a match of the glob can start with this relative folder."""
    parts, names = glob.split("/") if glob else [], folder.split("/")[:-1]
    for part, name in zip(parts, names, strict=False):
        if part == "**":
            return True
        if not compile_globs(part).match(name):
            return False
    return len(parts) > len(names)


@dataclass(frozen=True, slots=True)
class Section:
    grants: tuple[PathRule, ...]
    limits: tuple[PathRule, ...]
    """`deny` and `ask` alike, since the kernel cannot ask anybody."""

    @classmethod
    def of(cls, permissions: Permissions, name: str, root: str, protected: Iterable[Path] = ()) -> Self:
        rules = [*_rules(permissions, name, root)]
        rules += [PathRule(PROTECTED, PathPattern.around([str(path)]), str(path), True) for path in protected]
        grants = tuple(rule for rule in rules if not rule.pattern.wide)
        return cls(grants, tuple(rule for rule in rules if rule.pattern.wide))

    def grants_all(self, path: str, *, is_folder: bool) -> bool:
        return any(rule.covers(path, is_folder=is_folder) for rule in self.grants)

    def restricts(self, path: str) -> bool:
        return any(rule.matches(path) for rule in self.limits)


def _rules(permissions: Permissions, section: str, root: str) -> Iterator[PathRule]:
    for rule in permissions.rules():
        for entry in bracex.expand(rule.entry) if rule.section == section else ():
            written = PathPattern.parse(entry, root, wide=False)
            pattern = written if rule.action == Action.ALLOW else PathPattern.parse(entry, root, wide=True)
            yield PathRule(str(rule), pattern, os.path.normpath(written.places[0]), written.glob in ("", "**"))
