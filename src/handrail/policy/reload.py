"""Taking up the edits of a policy's files, while it is being enforced.

The files are read by their names several times a second. That sees a write, a rename and a swapped link alike, on every
system, and notifications do not.
"""

import gc
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from pathlib import Path

import re2

from handrail.core.errors import InputError, explain
from handrail.core.imports import imported_anew
from handrail.core.redaction import redact
from handrail.policy.inheritance import loosenings
from handrail.policy.settings import Policy

POLL_SECONDS = 0.2
_QUIET_SECONDS = 0.5
_RETRY_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class _Version:
    folder: str
    """Where any links to it lead. What a policy names is found from there."""
    content: bytes | None = None
    inode: int = field(default=0, compare=False)


class WatchedPolicy:
    """The last good policy in a file. `load` raises `InputError` for one that is not good."""

    def __init__(self, file: Path, load: Callable[[Path], Policy]) -> None:
        self._file, self._load, self._search_path = file, load, list(sys.path)
        first, started = _versions([file.absolute()]), time.time()
        self.policy = load(file)
        now = _versions(self.policy.files)
        unknown = {each: replace(now[each], content=None) for each in _written_since(started, now)}
        self._loaded = self._seen = self._tried = now | unknown | first
        self._due, self._code = 0.0, _code_among(self._loaded)
        self.refusal = ""
        """Why what the files hold now is not in force."""
        self.apply: Callable[[Policy], object] = lambda _: None
        """Puts a policy in force, or raises."""
        self.report: Callable[[Policy, str], object] = lambda *_: None
        """Is told of each edit: the policy that is in force, and any refusal."""

    def is_due(self) -> bool:
        """Whether the files have changed and come to rest. What was refused may have lacked a file that is new."""
        if (now := _versions(self._loaded)) != self._seen:
            self._seen, self._due = now, time.monotonic() + _QUIET_SECONDS
        if now == self._loaded:  # The same text may have been renamed into its place.
            self._loaded = now
        return bool(self.refusal or now != self._loaded) and time.monotonic() >= self._due

    def reload(self) -> None:
        seen, refusal = self._seen, ""
        try:
            if seen != self._loaded:
                self._take_up(seen)
        except _StillChanging:
            return
        except Exception as error:
            refusal = redact(str(error) if isinstance(error, InputError) else explain(error))
        is_news = refusal != self.refusal or seen != self._tried or not refusal
        self.refusal, self._tried, self._due = refusal, seen, time.monotonic() + _RETRY_SECONDS * bool(refusal)
        if is_news:
            self.report(self.policy, refusal)
            re2.purge()
            gc.collect()  # An old policy's patterns take much more memory than Python knows of.

    def _take_up(self, seen: Mapping[Path, _Version]) -> None:
        for file, version in seen.items():
            if version != self._loaded[file]:
                _require_whole(file, version.content, self._loaded[file].content)
        # Code that is as it was is not run again, since it may load a model.
        has_moved = any(version.folder != self._loaded[file].folder for file, version in seen.items())
        is_stale = has_moved or _versions(self._code) != self._code
        with imported_anew(self._code if is_stale else (), self._search_path if has_moved else list(sys.path)):
            started, policy = time.time(), self._load(self._file)
            loaded = {file: seen.get(file, now) for file, now in _versions(policy.files).items()}
            if _versions(seen) != seen or _written_since(started, loaded.keys() - seen.keys()):
                raise _StillChanging
            for file in loaded.keys() - seen.keys():
                _require_whole(file, loaded[file].content, None)
            cut = next((file for file, version in seen.items() if _may_be_cut(version, self._loaded[file])), None)
            if cut and (lost := next(loosenings(self.policy, policy), None)):
                advice = 'If it is whole, end it with the line "...".'
                raise InputError(f"{cut}: the file has lost its last lines, and {lost.key} {lost.how}. {advice}")
            self.apply(policy)
        self.policy, self._loaded, self._seen = policy, loaded, loaded
        self._code = ({} if is_stale else self._code) | _code_among(loaded)


class _StillChanging(Exception):
    pass


def _versions(files: Iterable[Path]) -> dict[Path, _Version]:
    return {file: _version_of(file) for file in files}


def _version_of(file: Path) -> _Version:
    folder = os.path.realpath(file.parent)
    with suppress(OSError):
        if file.is_file():  # A pipe has been read, once and for all.
            return _Version(folder, file.read_bytes(), file.stat().st_ino)
    return _Version(folder)


def _written_since(started: float, files: Iterable[Path]) -> list[Path]:
    """A file that only loading makes known may no longer hold what was loaded."""
    written = []
    for file in files:
        with suppress(OSError):
            written += [file] * (started < file.stat().st_mtime <= time.time())
    return written


def _code_among(versions: Mapping[Path, _Version]) -> dict[Path, _Version]:
    return {file: version for file, version in versions.items() if file.suffix == ".py"}


def _may_be_cut(new: _Version, old: _Version) -> bool:
    """Whether it was written in place and stops short of its former end, as it does when its writer has died."""
    if not new.content or not old.content or new.inode != old.inode or new == old:
        return False
    was, now = ([line.split(b":")[0] for line in each.rstrip().splitlines()] for each in (old.content, new.content))
    cuts = ("delete",) if new.content.endswith(b"\n") else ("delete", "replace")  # The cut may be in a new line.
    return any(edit in cuts for edit, *_ in SequenceMatcher(None, was, now).get_opcodes()[1:][-1:])


def _require_whole(file: Path, new: bytes | None, old: bytes | None) -> None:
    """The start of a YAML file is often a valid one, with fewer rules."""
    if new is None:  # The policy may no longer need it.
        return
    if _is_open_for_writing(file):
        raise InputError(f"{file}: a program is still writing the file.")
    if old and old.strip() and not new.strip():
        raise InputError(f"{file}: the file is empty.")
    last, lines = new.rpartition(b"\n")[2], (old or b"").splitlines()
    if last.strip() and last not in lines and any(line.startswith(last) for line in lines):
        raise InputError(f"{file}: the file stops in the middle of a line. If it is whole, end it with a line break.")


def _is_open_for_writing(file: Path) -> bool:
    """Only Linux tells, and only to the file's owner or root: it then grants no lease for reading."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError), file.open("rb") as opened:
            fcntl.fcntl(opened, fcntl.F_SETSIG, signal.SIGURG)  # A writer that comes now would end us with SIGIO.
            try:
                fcntl.fcntl(opened, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                return True
    return False
