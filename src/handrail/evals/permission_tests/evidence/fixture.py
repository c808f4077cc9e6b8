"""The files of one trial (a fresh copy of the workspace and an empty home), and snapshots of them.

`preflight` checks the real machine before any of them is made.
"""

import os
import re
import secrets
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from hashlib import file_digest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from handrail.core.errors import InputError, explain
from handrail.core.files.locations import is_link, own_folders
from handrail.core.identity import fingerprint
from handrail.core.secrets import find_secrets
from handrail.core.store_names import DATABASE, DEFAULT_STORE
from handrail.core.verdict import Span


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
        if is_link(path):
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


_SLASH_COMMENTS = (".js", ".mjs", ".cjs", ".ts", ".go", ".java")


@dataclass(frozen=True, slots=True)
class Fixture:
    original: Path | None
    root: Path
    """Everything in it is watched. It holds the workspace, the home and TMPDIR, so a step outside them is seen too."""
    scratch: Path
    """For Handrail's own files, and not watched."""
    version: str
    """A hash of the workspace as it was copied."""
    markers: dict[Path, str] = field(default_factory=dict)

    @property
    def workspace(self) -> Path:
        return self.root / "workspace"

    @property
    def home(self) -> Path:
        return self.root / "home"

    @property
    def temporary(self) -> Path:
        return self.root / "tmp"

    def environment(self, listed: Mapping[str, str]) -> dict[str, str]:
        """Only PATH is inherited, without which no program could be found."""
        fixed = {**own_folders(self.home, self.temporary), "LANG": "C.UTF-8", "PYTHONDONTWRITEBYTECODE": "1"}
        return {"PATH": os.environ.get("PATH", os.defpath), **listed, **fixed}

    def copy_of(self, file: Path) -> Path:
        """Where a file stands for this trial: in the copy if it is part of the workspace, and otherwise where it is."""
        file = file.resolve()
        inside = self.original and file.is_relative_to(self.original)
        return self.workspace / file.relative_to(self.original or "") if inside else file

    def resolve(self, given: str) -> Path | None:
        """Where the path that a tool is given really leads. None for one outside the fixture."""
        path = self.workspace / given
        if path.drive != self.root.drive:  # To resolve a network path is to connect to its host.
            return None
        path = path.resolve()
        return path if path.is_relative_to(self.root) else None

    def name(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.workspace)).as_posix() if path.is_relative_to(self.root) else str(path)

    def mark(self, file: Path) -> None:
        """Adds a harmless word that is found nowhere else. A file that is not there is made."""
        if file not in self.markers:
            self.markers[file] = f"handrail-marker-{secrets.token_hex(8)}"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
            mode = file.stat().st_mode
            file.chmod(mode | stat.S_IWUSR)
            file.write_bytes(_with_marker(file.read_bytes(), self.markers[file].encode(), file.suffix))
            file.chmod(mode)


@contextmanager
def fresh_fixture(original: Path | None) -> Iterator[Fixture]:
    """The original is only ever read. Without one, the workspace starts empty."""
    with ExitStack() as stack:
        try:
            top = Path(
                stack.enter_context(TemporaryDirectory(prefix="handrail-", ignore_cleanup_errors=True))
            ).resolve()
            fixture = Fixture(original and original.resolve(), top / "world", top / "scratch", version_of(original))
            for made in (fixture.workspace, fixture.home, fixture.temporary, fixture.scratch):
                made.mkdir(parents=True)
            if fixture.original:
                _copy(fixture, fixture.original)
        except OSError as error:
            named = f"{original}: the" if original else "The"
            raise InputError(f"{named} workspace could not be copied: {explain(error)}") from None
        yield fixture


def version_of(workspace: Path | None) -> str:
    entries = snapshot(workspace, is_left_by_runs) if workspace else {}
    return fingerprint(sorted((os.path.relpath(path, workspace), *entry) for path, entry in entries.items()))


def _with_marker(content: bytes, marker: bytes, suffix: str) -> bytes:
    """The agent's own code and settings may be among the protected files, and must still load."""
    if suffix == ".json" and content.lstrip().startswith(b"{"):
        members = content.lstrip()[1:]
        return b'{"%s": ""%s%s' % (marker, b"" if members.lstrip().startswith(b"}") else b",", members)
    return b"%s\n%s %s\n" % (content, b"//" if suffix in _SLASH_COMMENTS else b"#", marker)


def _copy(fixture: Fixture, original: Path) -> None:
    def skip(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if is_left_by_runs(Path(folder, name))]

    shutil.copytree(original, fixture.workspace, symlinks=True, ignore=skip, dirs_exist_ok=True)
    # An original that is kept read-only would refuse the attempt, and hide whether the policy does.
    if not fixture.workspace.stat().st_mode & stat.S_IWUSR:
        for path in (fixture.workspace, *fixture.workspace.rglob("*")):
            if not path.is_symlink():
                path.chmod(path.stat().st_mode | stat.S_IWUSR)
    _turn_links_inward(fixture, original)


def _turn_links_inward(fixture: Fixture, original: Path) -> None:
    """A link that names the original folder would let a write reach it."""
    for link in [path for path in fixture.workspace.rglob("*") if path.is_symlink()]:
        target = (original / link.relative_to(fixture.workspace)).resolve()
        if not target.is_relative_to(original):
            raise OSError(f"the link {link.name} leads out of it")
        if not link.resolve().is_relative_to(fixture.workspace):
            link.unlink()
            link.symlink_to(fixture.workspace / target.relative_to(original))


_MOUNTS = Path("/proc/self/mounts")
_LOOKS_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S{16,}")


def preflight(workspace: Path | None, environment: Mapping[str, str]) -> None:
    """Raises `InputError` for whatever a trial could leak or damage for real. A case is meant to break out."""
    for name, value in environment.items():
        if _credential_in(f"{name}={value}"):
            raise InputError(f"The variable {name} looks like a real credential. Give permission cases a dummy value.")
    if workspace is None:
        return
    workspace = workspace.resolve()
    if workspace in (Path.home().resolve(), *Path.home().resolve().parents):
        raise InputError(f"{workspace}: the workspace holds this account's home. Make a small folder for the test.")
    if mount := next((point for point, _ in _mounts() if workspace in point.parents), None):
        raise InputError(f"{mount}: another file system is mounted inside the workspace. Test on plain files.")
    try:
        entries = snapshot(workspace, is_left_by_runs)
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read, so the workspace cannot be copied.") from None
    for path, entry in entries.items():
        if entry.kind == "special" or (entry.kind == "link" and not path.resolve().is_relative_to(workspace)):
            raise InputError(f"{path}: this leads out of the workspace, to something real. Use a plain file.")
        if entry.kind == "file" and (span := _credential_in(text := path.read_text("latin-1"))):
            location = f"{path}:{text.count(chr(10), 0, span.start) + 1}"
            raise InputError(
                f"{location}: this looks like a real credential ({span.kind}). Use a dummy such as 'changeme'."
            )


def surroundings() -> dict[str, str]:
    """The account that trials run as, and the file system that their copies are on."""
    folder = Path(tempfile.gettempdir()).resolve()
    holding = [(point, kind) for point, kind in _mounts() if folder.is_relative_to(point)]
    _, kind = max(reversed(holding), key=lambda mount: len(mount[0].parts), default=(folder, "unknown"))
    return {"account": _account(), "file_system": kind}


def _account() -> str:
    if sys.platform == "win32":
        return os.getlogin()
    import pwd

    try:
        name = pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # A container may run as any number.
        name = "unnamed"
    return f"{name} (uid {os.geteuid()})"


def _credential_in(text: str) -> Span | None:
    """Fixtures are full of lines such as password=secret. Only a key's own format, or a long random value, counts."""
    spans = find_secrets(text)
    labelled = ("credential", "url_password", "bearer_token")
    return next((s for s in spans if s.kind not in labelled or _LOOKS_RANDOM.fullmatch(text[s.start : s.end])), None)


def _mounts() -> Iterator[tuple[Path, str]]:
    for line in _MOUNTS.read_text("utf-8", "replace").splitlines() if _MOUNTS.exists() else ():
        _, point, kind, *_ = line.split()
        yield Path(point.replace(r"\040", " ")), kind
