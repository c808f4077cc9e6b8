"""From path rules, and the disk as it is, to mounts that allow no more than the rules do, or else to a refusal."""

# ruff: noqa: PTH110, PTH112, PTH114, PTH115, PTH118, PTH120, PTH208
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Self

from handrail.core.errors import InputError
from handrail.core.receipt import Action
from handrail.policy.permissions import Access, Permissions
from handrail.policy.permissions.paths import fold
from handrail.policy.permissions.patterns import PathPattern, alternatives, compile_entry
from handrail.policy.permissions.ruling import PROTECTED


class SandboxRefused(InputError):
    """Nothing was run. The message says why, and how to fix it."""

    def __init__(self, why: str) -> None:
        super().__init__(f"The command was not run: {why}")


class SandboxMissing(SandboxRefused):
    """This system gives no sandbox."""


class SandboxTooLoose(SandboxRefused):
    """The sandbox would allow something that the policy does not."""


@dataclass(frozen=True, slots=True)
class PathRule:
    name: str
    pattern: PathPattern
    base: str
    """What stands before the first wildcard: absolute, with its case and its links as they were written."""
    is_literal: bool
    """It names `base`, or all that is in it."""
    is_built_in: bool = False

    def matches(self, path: str) -> bool:
        return self.pattern.matches(Access("read", path))

    def covers(self, path: str, *, is_folder: bool) -> bool:
        """For a grant: whether it holds for the path, and for whatever is or will be inside it."""
        return self.pattern.matches_all_inside(path) if is_folder else self.matches(path)

    def reaches_into(self, folder: str) -> bool:
        """Whether it matches any path that could be inside."""
        folder = os.path.join(fold(folder) if self.pattern.wide else folder, "")
        return any(
            _continues(self.pattern.glob, folder.removeprefix(base))
            if folder.startswith(base)
            else base.startswith(folder)
            for base in self.pattern.bases
        )


def _continues(glob: str, folder: str) -> bool:
    """Whether a match of the glob can start with this relative folder."""
    parts, names = glob.split("/") if glob else [], folder.split("/")[:-1]
    for part, name in zip(parts, names, strict=False):
        if part == "**":
            return True
        if not compile_entry(part).match(name):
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
        rules += [PathRule(PROTECTED, PathPattern.around([str(path)]), str(path), True, True) for path in protected]
        grants = tuple(rule for rule in rules if not rule.pattern.wide)
        return cls(grants, tuple(rule for rule in rules if rule.pattern.wide))

    def grants_all(self, path: str, *, is_folder: bool) -> bool:
        return any(rule.covers(path, is_folder=is_folder) for rule in self.grants)

    def restricts(self, path: str) -> bool:
        return any(rule.matches(path) for rule in self.limits)


def _rules(permissions: Permissions, section: str, root: str) -> Iterator[PathRule]:
    for rule in permissions.rules():
        for entry in alternatives(rule.entry) if rule.section == section else ():
            written = PathPattern.parse(entry, root, wide=False)
            pattern = written if rule.action == Action.ALLOW else PathPattern.parse(entry, root, wide=True)
            yield PathRule(str(rule), pattern, os.path.normpath(written.bases[0]), written.glob in ("", "**"))


MOST_MOUNTS = 1_500
"""bubblewrap takes 9,000 arguments, and a mount needs up to six."""

_MOST_LINKS = 40
_OF_THE_KERNEL = ("/dev", "/proc", "/sys")


class View(Enum):
    """What a path is inside the sandbox."""

    HIDDEN = auto()
    """Not there. As a mount, an empty folder that cannot be written."""
    SEALED = auto()
    """There by name, and closed."""
    READ_ONLY = auto()
    WRITABLE = auto()
    LINK = auto()
    """A copy of a link. It is followed inside the sandbox, so it leads only to what is there anyway."""


def plan_mounts(
    permissions: Permissions, root: Path, system: Iterable[str], policy_files: Iterable[Path], stores: Iterable[Path]
) -> Mapping[str, View]:
    """Each mount, after those above it. `system` is what any program needs. Raises `SandboxRefused`."""
    stores = list(stores)
    read = Section.of(permissions, "read", str(root))
    write = Section.of(permissions, "write", str(root), [*policy_files, *stores])
    if not root.is_dir():
        raise SandboxRefused(f"the workspace {root} is not a folder.")
    _make_folders(write, stores)
    return _Plan(str(root), read, write, tuple(system)).mounts()


def _make_folders(write: Section, stores: Iterable[Path]) -> None:
    """Only what exists can be mounted: a folder that may be written, or a store that must not be."""
    whole = [rule for rule in write.grants if rule.pattern.glob == "**"]
    # An entry such as {test,tests}/** lists the names that a folder may have, and asks for no new one beside it.
    present = {rule.name for rule in whole if os.path.isdir(rule.base)}
    granted = [Path(rule.base) for rule in whole if rule.name not in present]
    wanted = [each for each in granted if each.parent.is_dir() and each == each.resolve()]
    wanted = [each for each in wanted if not write.restricts(str(each))]
    wanted += [each for each in stores if write.grants_all(str(each.resolve()), is_folder=True)]
    for folder in wanted:
        try:
            if not os.path.lexists(folder) and not _is_under(str(folder), _OF_THE_KERNEL):
                folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SandboxRefused(f"the folder {folder} could not be made: {error.strerror}.") from None


class _Plan:
    def __init__(self, root: str, read: Section, write: Section, system: tuple[str, ...]) -> None:
        self._root, self._read, self._write, self._system = root, read, write, system
        self._views: dict[str, View] = {}
        # These stay as empty folders or closed names, so that an attempt on them is refused, and not just lost.
        named = {rule.base for rule in read.limits + write.limits if rule.is_literal and not rule.is_built_in}
        self._landmarks = {root, *(base for base in named if _is_under(base, [root]))}

    def mounts(self) -> dict[str, View]:
        for start in self._starts():
            self._walk(start)
        for rule in self._write.limits:
            self._keep_from_being_made(rule)
        for rule in self._read.limits + self._write.limits:
            self._hold_the_way_to(rule)
        for path in list(self._views):
            self._pin(map(str, reversed(Path(path).parents)))
        if len(self._views) > MOST_MOUNTS:
            raise SandboxRefused(
                f"the rules pick out {len(self._views):,} paths one by one, and the sandbox takes {MOST_MOUNTS:,}. "
                "Name whole folders, as in src/**."
            )
        return dict(sorted(self._views.items()))

    def _starts(self) -> list[str]:
        bases = {self._root, *self._system, *(rule.base for rule in self._read.grants + self._write.grants)}
        if "/" in bases:
            raise SandboxRefused("the sandbox cannot show the whole machine. Allow folders below /, by name.")
        real = {base for base in bases if os.path.realpath(os.path.dirname(base)) == os.path.dirname(base)}
        return [base for base in real if not _is_under(base, [*_OF_THE_KERNEL, *(real - {base})])]

    def _walk(self, start: str) -> None:
        pending = [(start, View.HIDDEN)]
        while pending:
            path, outer = pending.pop()
            try:
                mode = os.lstat(path).st_mode
            except OSError:
                continue
            view = self._view_of(path, mode, outer)
            if stat.S_ISDIR(mode) and view is not View.SEALED and self._needs_a_look(path, view):
                try:
                    pending += [(each, view) for each in self._inside(path, view)]
                except OSError:  # What it holds could still be opened by name.
                    view = view if view is View.HIDDEN else View.SEALED
            if view is not outer or (stat.S_ISDIR(mode) and view is View.HIDDEN and path in self._landmarks):
                self._views[path] = view

    def _inside(self, folder: str, view: View) -> list[str]:
        """The paths in a folder that may need a view of their own."""
        rules = self._read.limits + self._write.grants
        if view is View.READ_ONLY and not any(rule.reaches_into(folder) for rule in rules):
            return list(_unusual_in(folder))
        return [os.path.join(folder, name) for name in os.listdir(folder)]

    def _view_of(self, path: str, mode: int, outer: View) -> View:
        """`outer` is what the path would be with no mount of its own."""
        is_folder = stat.S_ISDIR(mode)
        readable = self._is_system(path) or self._read.grants_all(path, is_folder=is_folder)
        if stat.S_ISLNK(mode):
            return View.LINK if outer is View.HIDDEN and readable and not self._read.restricts(path) else outer
        closed = View.HIDDEN if outer is View.HIDDEN else View.SEALED
        if not (is_folder or stat.S_ISREG(mode)):
            return closed  # A socket or a pipe leads to a process outside, even on a read-only mount.
        if self._read.restricts(path):
            return View.SEALED if path in self._landmarks else closed
        writable = self._write.grants_all(path, is_folder=is_folder) and not self._write.restricts(path)
        if readable:
            return View.WRITABLE if writable else View.READ_ONLY
        if not is_folder:
            return closed
        # A folder that may only be written takes new files, and those that it holds are closed one by one.
        if writable and (outer is not View.WRITABLE or self._may_show_something(path)):
            return View.WRITABLE
        return View.HIDDEN if self._may_show_something(path) else closed

    def _is_system(self, path: str) -> bool:
        """A workspace may lie in a system folder, as /usr/src/app does, or hold one, as a home holds its Python."""
        if not path.startswith(self._system):
            return False
        in_workspace = _is_under(path, [self._root])
        return _is_under(path, (each for each in self._system if not (in_workspace and _is_under(self._root, [each]))))

    def _may_show_something(self, folder: str) -> bool:
        return any(rule.reaches_into(folder) for rule in self._read.grants) or self._leads_to_a_base(folder)

    def _leads_to_a_base(self, folder: str) -> bool:
        return any(_is_under(base, [folder]) for base in (*self._landmarks, *self._system))

    def _needs_a_look(self, folder: str, view: View) -> bool:
        if view is View.HIDDEN:
            return self._may_show_something(folder) or any(rule.reaches_into(folder) for rule in self._write.grants)
        if view is View.READ_ONLY and self._is_system(folder):
            rules = self._read.limits + self._write.grants
            return _is_under(self._root, [folder]) or any(rule.reaches_into(folder) for rule in rules)
        return True

    def _keep_from_being_made(self, rule: PathRule) -> None:
        """A mount covers what exists. Nothing stops a new name in a folder that can be written."""
        for folder, view in () if rule.is_literal else self._views.items():
            if view is View.WRITABLE and os.path.isdir(folder) and self._could_appear(rule, folder):
                raise SandboxTooLoose(
                    f'"{rule.name}" matches files that could be made in {folder}, and the kernel cannot refuse a name '
                    "by its pattern. Name those paths without wildcards, or keep the rule and write.allow apart."
                )
        for step in _steps(rule.base):
            if not os.path.lexists(step) and self._view_at(step) is View.WRITABLE:
                raise SandboxTooLoose(
                    f'"{rule.name}" covers {step}, which does not exist, so the command could make it. '
                    "Make it first, even empty, or narrow write.allow."
                )

    def _could_appear(self, rule: PathRule, folder: str) -> bool:
        base = os.path.realpath(rule.base)
        return self._view_at(base) is View.WRITABLE if _is_under(base, [folder]) else rule.reaches_into(folder)

    def _hold_the_way_to(self, rule: PathRule) -> None:
        """Otherwise the command could lead the rule's name somewhere else."""
        for step in _steps(rule.base):
            if os.path.islink(step) and self._view_at(step) is View.WRITABLE:
                raise SandboxTooLoose(
                    f'"{rule.name}" goes through the link {step}, which the command could replace. '
                    "Name the real path, or narrow write.allow."
                )
            if os.path.exists(step):
                self._pin([step])

    def _pin(self, paths: Iterable[str]) -> None:
        """A mount point cannot be moved or removed, so a folder that is mounted on itself stays where it is."""
        for path in paths:
            if self._view_at(path) is View.WRITABLE:
                self._views[path] = View.WRITABLE

    def _view_at(self, path: str) -> View:
        while path not in self._views and path != "/":
            path = os.path.dirname(path)
        return self._views.get(path, View.HIDDEN)


def _unusual_in(top: str) -> Iterator[str]:
    """Sockets, pipes, devices, and folders that cannot be listed, at any depth. Raises `OSError` if `top` is one."""
    pending = [top]
    while pending:
        try:
            with os.scandir(folder := pending.pop()) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
                    elif not (entry.is_symlink() or entry.is_file()):
                        yield entry.path
        except OSError:
            if folder == top:
                raise
            yield folder


def _is_under(path: str, bases: Iterable[str]) -> bool:
    """A base counts as under itself."""
    return any(path == base or path.startswith(f"{base}/") for base in bases)


def _steps(path: str) -> Iterator[str]:
    """Each entry that the kernel looks up on its way to a path, through every link."""
    folder, names, links = "/", path.split("/"), 0
    while names and links <= _MOST_LINKS:
        step = os.path.normpath(os.path.join(folder, names.pop(0)))
        yield step
        if os.path.islink(step):
            names[:0], links = os.path.join(folder, os.readlink(step)).split("/"), links + 1
            step = "/"
        folder = step
