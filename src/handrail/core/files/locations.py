"""Where files and programs are, on systems that differ in how they say it."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path


def relative_to(path: Path, folder: Path) -> Path:
    """The way from a folder to a path. There is none to another drive, so there it is the absolute path."""
    try:
        return Path(os.path.relpath(path, folder))
    except ValueError:
        return path.absolute()


def as_typed(path: Path) -> str:
    """As a person would type it in a command. On Windows, that is in cmd, PowerShell and Git Bash alike."""
    text = path.as_posix()
    if sys.platform == "win32" and not re.search(r"[$`%!]", text):
        return text if re.fullmatch(r"[\w./:~-]+", text) else f'"{text}"'
    return shlex.quote(text)


def find_program(name: str, folder: Path, search_path: str | None = None) -> str | None:
    """The file that a command's first word starts: a path from `folder`, or a name on the PATH."""
    is_path = Path(name).name != name
    if sys.platform == "win32":
        # `shutil.which` tries the working folder first, and in some versions takes npm's shell script for npx.
        listed = (os.environ.get("PATH", "") if search_path is None else search_path).split(os.pathsep)
        folders = [folder] if is_path else [folder / each.strip('"') for each in listed if each]
        endings = (".com", ".exe", ".bat", ".cmd")
        names = [name] if name.lower().endswith(endings) else [name + ending for ending in endings]
        files = (each / file for each in folders for file in names)
        return next((str(file.absolute()) for file in files if os.path.isfile(file)), None)  # noqa: PTH113
    return shutil.which(folder.absolute() / name) if is_path else shutil.which(name, path=search_path)


def own_folders(home: Path, temporary: Path) -> dict[str, str]:
    """The variables that give a program this home and this folder for temporary files, and not the user's."""
    folders = {"HOME": home, "TMPDIR": temporary}
    if sys.platform == "win32":
        folders |= dict.fromkeys(("USERPROFILE", "APPDATA", "LOCALAPPDATA"), home)
        folders |= dict.fromkeys(("TEMP", "TMP"), temporary)
    return {name: str(folder) for name, folder in folders.items()}


if sys.platform == "win32":
    from stat import IO_REPARSE_TAG_MOUNT_POINT, IO_REPARSE_TAG_SYMLINK

    def is_link(path: "str | Path | os.DirEntry[str]") -> bool:
        """A junction is one too, though Python takes it for a folder."""
        try:
            found = path.stat(follow_symlinks=False) if isinstance(path, os.DirEntry) else os.lstat(path)
        except (OSError, ValueError):
            return False
        return found.st_reparse_tag in (IO_REPARSE_TAG_SYMLINK, IO_REPARSE_TAG_MOUNT_POINT)

    def make_link(link: Path, target: str) -> bool:
        """False where this account may make none, as it is on Windows outside Developer Mode."""
        try:
            link.symlink_to(Path(target))
        except OSError:
            return False
        return is_link(link)  # Wine says that it has made one.
else:

    def is_link(path: "str | Path | os.DirEntry[str]") -> bool:
        return path.is_symlink() if isinstance(path, os.DirEntry) else os.path.islink(path)  # noqa: PTH114

    def make_link(link: Path, target: str) -> bool:
        link.symlink_to(target)
        return True
