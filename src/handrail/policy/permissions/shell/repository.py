"""What git would say of a repository, read from its files. Git itself is not run, since its settings can run code."""

import re
from pathlib import Path

from handrail.policy.permissions.paths import real

_ENTRY_HEAD = 62  # The bytes before an entry's name, with SHA-1.
_EXTENDED, _NAME_LENGTH = 0x4000, 0xFFF

Stamp = tuple[int, int]
"""The second in which a file was last changed, and its size."""


def top_of(folder: str) -> str | None:
    start = Path(real(folder))
    return next((each.as_posix() for each in (start, *start.parents) if (each / ".git").exists()), None)


def _read(top: str, name: str) -> bytes:
    folder = Path(top, ".git")
    if folder.is_file():  # A worktree or a submodule.
        folder = Path(top, folder.read_text(encoding="utf-8", errors="replace").removeprefix("gitdir:").strip())
    return (folder / name).read_bytes() if (folder / name).is_file() else b""


def is_plain(top: str) -> bool:
    """Whether git takes this folder for the top, and no setting puts the working tree elsewhere."""
    settings = _read(top, "config") + _read(top, "config.worktree")
    return bool(_read(top, "HEAD")) and not re.search(rb"(?im)^\s*(?:worktree\s*=|bare\s*=\s*true)", settings)


def branch_of(top: str) -> str | None:
    found = re.fullmatch(rb"ref: refs/heads/([!-~]+)\n", _read(top, "HEAD"))
    return found[1].decode() if found and found[1] != b".invalid" else None  # which is how a reftable hides it


def tracked_in(top: str) -> dict[str, Stamp] | None:
    """The absolute paths in the index. None for a form of it that does not spell out each one."""
    index = _read(top, "index")
    if not index:
        return {}
    if index[:8] not in (b"DIRC\0\0\0\2", b"DIRC\0\0\0\3"):
        return None
    paths, start = {}, 12
    for _ in range(int.from_bytes(index[8:12])):
        flags = int.from_bytes(index[start + _ENTRY_HEAD - 2 : start + _ENTRY_HEAD])
        name_start = start + _ENTRY_HEAD + (2 if flags & _EXTENDED else 0)
        name = index[name_start : index.find(b"\0", name_start)]
        if not name or len(name) != flags & _NAME_LENGTH or name.endswith(b"/"):
            return None
        stamp = int.from_bytes(index[start + 8 : start + 12]), int.from_bytes(index[start + 36 : start + 40])
        paths[f"{top.rstrip('/')}/{name.decode(errors='surrogateescape')}"] = stamp
        start += (name_start - start + len(name) + 8) // 8 * 8
    return None if index[start : start + 4] == b"link" else paths
