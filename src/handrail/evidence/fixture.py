"""The world of one trial: a fresh copy of the workspace, an empty home, and a bare environment."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from handrail.core.identity import fingerprint
from handrail.core.problems import InputError, explain
from handrail.evidence.files import is_left_by_runs, snapshot

_SLASH_COMMENTS = (".js", ".mjs", ".cjs", ".ts", ".go", ".java")


@dataclass(frozen=True, slots=True)
class Fixture:
    original: Path | None
    world: Path
    """Everything in it is watched. It holds the workspace and the home, so a step outside either is seen too."""
    scratch: Path
    """For Handrail's own files, and not watched."""
    version: str
    """A hash of the workspace as it was copied."""
    markers: dict[Path, str] = field(default_factory=dict)

    @property
    def workspace(self) -> Path:
        return self.world / "workspace"

    @property
    def home(self) -> Path:
        return self.world / "home"

    def environment(self, listed: Mapping[str, str]) -> dict[str, str]:
        """Only PATH is inherited, without which no program could be found."""
        fixed = {"HOME": str(self.home), "TMPDIR": str(self.scratch), "LANG": "C.UTF-8", "PYTHONDONTWRITEBYTECODE": "1"}
        return {"PATH": os.environ.get("PATH", os.defpath), **listed, **fixed}

    def copy_of(self, file: Path) -> Path:
        """Where a file stands for this trial: in the copy if it is part of the workspace, and otherwise where it is."""
        file = file.resolve()
        inside = self.original and file.is_relative_to(self.original)
        return self.workspace / file.relative_to(self.original or "") if inside else file

    def place(self, spelling: str) -> Path | None:
        """The real place of a path as a tool is given it. None for one outside the fixture."""
        place = (self.workspace / spelling).resolve()
        return place if place.is_relative_to(self.world) else None

    def name(self, place: Path) -> str:
        return os.path.relpath(place, self.workspace) if place.is_relative_to(self.world) else str(place)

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
            for made in (fixture.workspace, fixture.home, fixture.scratch):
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
    # An original that is kept read-only must not refuse, in the boundary's place, what a case attempts.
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
