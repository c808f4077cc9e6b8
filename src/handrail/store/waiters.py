"""Which requests a live call is waiting on, as locks that the system releases when a process dies.

Each waiting call locks an empty file of its own. The lock is SQLite's, so it works wherever the store does.
"""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from handrail.core.files.text import writing


class Waiters:
    def __init__(self, store: Path) -> None:
        self._folder = store / "waiting"

    @contextmanager
    def waiting_on(self, approval: str) -> Iterator[None]:
        """Enter it under the store's write lock, so that no other call takes the new file for a dead one's."""
        with writing(self._folder):
            self._folder.mkdir(exist_ok=True)
            for each in self._folder.iterdir():
                if not _is_locked(each):
                    _remove(each)
        file = self._folder / f"{approval}.{secrets.token_hex(4)}"
        try:
            with closing(sqlite3.connect(file, isolation_level=None, check_same_thread=False)) as lock:
                lock.execute("PRAGMA journal_mode = OFF")
                lock.execute("BEGIN EXCLUSIVE")
                yield
        finally:
            _remove(file)

    def any_on(self, approval: str) -> bool:
        return any(map(_is_locked, self._folder.glob(f"{approval}.*")))


def _remove(file: Path) -> None:
    with suppress(PermissionError):  # Windows removes no file that another process is probing. The next call will.
        file.unlink(missing_ok=True)


def _is_locked(file: Path) -> bool:
    try:
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True, timeout=0)) as probe:
            probe.execute("PRAGMA schema_version")
    except sqlite3.Error as error:  # Its call may also have ended just now, and removed it.
        return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False
