"""The many ways to write one path on Windows. This is all text, so it runs on any system."""

import ntpath
import posixpath
import re

from handrail.core.errors import quote
from handrail.policy.permissions.ruling import InvalidCall

_PREFIX = re.compile(r"\A(?://[?.]|/\?\?)/+(?:(?P<share>UNC/+)|(?=[A-Z]:/))|\A/(?=[A-Z]:/)", re.IGNORECASE)
_NAMESPACE = re.compile(r"(?://+[?.]|/\?\?)/")
_SHARE = re.compile(r"//+[^/\s][^/]*/+[^/]+")
_DRIVE = re.compile(r"[A-Za-z]:")
_BASH_DRIVE = re.compile(r"(?:/proc)?(?:/cygdrive)?/(?P<letter>[A-Za-z])(?:/|\Z)")
_DEVICE = re.compile(r"/(?:con|prn|aux|nul|(?:com|lpt)[1-9¹²³]|con(?:in|out)\$) *(?:[./:]|\Z)", re.IGNORECASE)


def slashed(path: str) -> str:
    r"""With / between names, a capital for the drive, and no `\\?\` in front, or the / of a URL's path."""
    path = _PREFIX.sub(lambda found: "//" if found["share"] else "", path.replace("\\", "/"))
    return path[0].upper() + path[1:] if _DRIVE.match(path) else path


def share_of(path: str) -> str | None:
    """The `//server/share` that a path is on, in lower case."""
    return found[0].lower() if (found := _SHARE.match(path)) else None


def join(folder: str, name: str) -> str:
    """Where a program of Windows' own finds a name. One such as `D:x`, which depends on the process, stays as it is."""
    name = slashed(name)
    if _NAMESPACE.match(name):
        raise InvalidCall(f"{quote(name)} names a device or a volume, and no file on a drive")
    if name.startswith("//") and not share_of(name):
        name = f"/{name.lstrip('/')}"
    return slashed(ntpath.join(folder, name))


def join_in_bash(folder: str, name: str, temporary: str) -> str:
    """The same for Git Bash. A path in its own installation, such as /etc/hosts, is given with no drive."""
    name, temporary = slashed(name), slashed(temporary)
    if not is_anchored(folder) and not name.startswith("/") and not _DRIVE.match(name):
        name = f"{folder}/{name}"
    if name.startswith("/") and not (share_of(name) or _NAMESPACE.match(name)):
        name = posixpath.normpath(f"/{name.lstrip('/')}") + "/" * name.endswith("/")
        if name.startswith("/tmp/") or name == "/tmp":
            return temporary + name.removeprefix("/tmp")
        return on_its_drive(name) or name
    path = join(folder, name)
    # To Git Bash, the drives and /tmp are folders side by side. To the programs that it starts, they are not.
    for top in (ntpath.splitdrive(path)[0], temporary):
        inside = path.lower().startswith(f"{top.lower()}/")
        if inside and posixpath.normpath(path[len(top) :].lstrip("/")).partition("/")[0] == "..":
            raise InvalidCall(f"{quote(name)} climbs out of {top}, where programs differ on what lies above")
    return path


def on_its_drive(path: str) -> str | None:
    """`C:/work` for Git Bash's `/c/work`."""
    return f"{found['letter'].upper()}:/{path[found.end() :]}" if (found := _BASH_DRIVE.match(path)) else None


def is_anchored(path: str) -> bool:
    return path[1:3] == ":/" or share_of(path) is not None


def plainly(path: str, root: str) -> tuple[str, str]:
    """The file that a path most likely opens, and why it may be another, if it may."""
    doubt = ""
    if not is_anchored(path := slashed(path)):
        drive, rest = (path[:2], path[2:]) if _DRIVE.match(path) else ("", path)
        doubt = "does not say where on which drive it is"
        path = slashed(ntpath.join(root, drive + rest if drive in ("", root[:2]) else f"{drive}/{rest}"))
    drive, rest = ntpath.splitdrive(path)
    names = [name if name in (".", "..") else _opened_as(name) for name in rest.split("/")]
    if re.search(":(?!//)", rest):
        doubt = doubt or "names an alternate data stream"
    elif any(name.endswith((".", " ")) and name not in (".", "..") for name in rest.split("/")):
        doubt = doubt or "has a name that ends in a dot or a space, which only some programs drop"
    elif _DEVICE.search(rest):
        doubt = doubt or "has the name of a device"
    return drive + re.sub("/+", "/", "/".join(names) or "/"), doubt


def _opened_as(name: str) -> str:
    name = name.partition(":")[0]
    return ".." if name.rstrip(" ") == ".." else name.rstrip(". ")


def split_at_device(path: str) -> tuple[str, str]:
    """To resolve a name such as CON or COM1 would be to open that device."""
    found = _DEVICE.search(path, len(ntpath.splitdrive(path)[0]))
    return (path[: found.start() + 1], path[found.start() :]) if found else (path, "")
