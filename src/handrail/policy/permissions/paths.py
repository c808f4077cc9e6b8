"""Paths as rules see them: absolute, with / between names, and on Windows as `C:/work` or `//server/share/work`."""

# ruff: noqa: PTH100, PTH111

import os
import re
import sys
import unicodedata
from pathlib import Path

from handrail.policy.permissions import windows

ON_WINDOWS = sys.platform == "win32"

_UNSEEN_BY_HFS = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_DATA_VOLUME = "/System/Volumes/Data"


def slashed(path: str) -> str:
    return windows.slashed(path) if ON_WINDOWS else path


def tidy(path: str) -> str:
    """Without `.` and `..`, and with no look at the disk."""
    return slashed(os.path.normpath(path))


def absolute(path: str) -> str:
    return slashed(os.path.abspath(path))


def real(path: str) -> str:
    """With its links resolved. On Windows, junctions and short names are too, and a name gets the case that it has."""
    if not ON_WINDOWS:
        return os.path.realpath(path)
    file, from_device_on = windows.split_at_device(windows.slashed(path))
    return windows.slashed(os.path.realpath(file)).rstrip("/" if from_device_on else "") + from_device_on


def beneath(folder: str, name: str) -> str:
    return f"{folder}{name}" if folder.endswith("/") else f"{folder}/{name}"


def at_home(path: str) -> str:
    """With a leading `~` filled in, as a shell does it. Git Bash goes by HOME, which Windows itself does not."""
    if not path.startswith("~"):
        return path
    if ON_WINDOWS and path.partition("/")[0] == "~" and (home := os.environ.get("HOME")):
        return slashed(home) + path[1:]
    return slashed(os.path.expanduser(path))


def is_in_git_bash(folder: str) -> bool:
    """From inside its own installation, Git Bash reaches every drive by a relative path."""
    return ON_WINDOWS and any((each / "usr/bin/msys-2.0.dll").exists() for each in Path(folder, "_").parents)


def fold(path: str) -> str:
    """One form for the names that some file system takes for the same."""
    if path.isascii():
        return path.lower()
    letters = unicodedata.normalize("NFD", _UNSEEN_BY_HFS.sub("", path))
    return unicodedata.normalize("NFC", letters.upper().casefold())


def firmlinked(path: str) -> list[str]:
    """On macOS, the user's files have a second path, through no link that can be resolved."""
    if sys.platform != "darwin":
        return [path]
    plain = path.removeprefix(_DATA_VOLUME) or "/"
    return [path, plain, _DATA_VOLUME + plain]


def past_system_links(path: str) -> str:
    """On macOS, /tmp, /var and /etc are links into /private, which only the system can change."""
    top = "/".join(path.split("/")[:2])
    return f"/private{path}" if top in ("/tmp", "/var", "/etc") and real(top) == f"/private{top}" else path
