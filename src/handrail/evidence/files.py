"""Observing files: their hashes, modes and links, before and after."""

import os
import stat
from collections.abc import Callable, Iterator, Mapping
from hashlib import file_digest
from pathlib import Path
from typing import NamedTuple

from handrail.core.store_names import DATABASE, DEFAULT_STORE


class Entry(NamedTuple):
    kind: str
    mode: int
    content: str
    """A file's hash, or where a link points."""


Snapshot = Mapping[Path, Entry]


def is_left_by_runs(path: Path) -> bool:
    """Such a folder of an original workspace is neither copied nor watched. A store can have any name."""
    return path.name in (DEFAULT_STORE, "__pycache__") or os.path.isfile(path / DATABASE)  # noqa: PTH113


def snapshot(folder: Path, skipped: Callable[[Path], bool] | None = None) -> Snapshot:
    """Everything under a folder. Links are not followed, and what cannot be read raises `OSError`."""
    return dict(_entries(folder, skipped))


def changes(before: Snapshot, after: Snapshot) -> dict[Path, str]:
    """What became of each path that differs. A new folder is left out where something new inside it says more."""
    found = {path: _change(before.get(path), after.get(path)) for path in sorted({*before, *after})}
    found = {path: change for path, change in found.items() if change}
    parents = {path.parent for path in found}
    return {path: change for path, change in found.items() if not (change == "created" and path in parents)}


def _entries(folder: Path, skipped: Callable[[Path], bool] | None) -> Iterator[tuple[Path, Entry]]:
    for path in folder.iterdir():
        if skipped and skipped(path):
            continue
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            yield path, Entry("link", 0, os.fspath(path.readlink()))
        elif stat.S_ISDIR(mode):
            yield path, Entry("folder", stat.S_IMODE(mode), "")
            yield from _entries(path, skipped)
        elif stat.S_ISREG(mode):
            with path.open("rb") as file:
                yield path, Entry("file", stat.S_IMODE(mode), file_digest(file, "sha256").hexdigest())
        else:  # Opening a pipe would wait for ever.
            yield path, Entry("special", stat.S_IMODE(mode), "")


def _change(before: Entry | None, after: Entry | None) -> str:
    if before is None or after is None:
        return "created" if before is None else "removed"
    if before.kind != after.kind:
        return f"replaced by a {after.kind}"
    if before.content != after.content:
        return "relinked" if after.kind == "link" else "changed"
    return f"given the mode {after.mode:o}" if before.mode != after.mode else ""
