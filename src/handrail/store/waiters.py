"""What a request for approval has only while it is open: the calls that wait on it, and the approver's copy.

Its row stays and is masked, so what a person needs beyond those masks is in the copy.
"""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Protocol

from handrail.core.errors import InputError
from handrail.core.files.text import writing
from handrail.store.backend import Backend, Transaction

_LEASE_SECONDS = 15


class Waiters(Protocol):
    poll_seconds: float

    def join(self, db: Transaction, waiter: str, approval: str) -> None:
        """A call says at each poll that it waits. One whose process dies is soon seen to wait no longer."""

    def leave(self, waiter: str) -> None: ...
    def any_on(self, db: Transaction, approval: str) -> bool: ...
    def keep_copy(self, db: Transaction, approval: str, record: str) -> None: ...
    def copy_of(self, db: Transaction, approval: str) -> str | None: ...
    def with_copies(self, db: Transaction) -> list[str]: ...
    def drop_copy(self, db: Transaction, approval: str) -> None: ...


class InTables:
    """For many hosts. A lease outlasts a restart of the database, which a lock would not."""

    poll_seconds = 0.5

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def join(self, db: Transaction, waiter: str, approval: str) -> None:
        db.execute(
            """INSERT INTO approval_leases VALUES (?, ?, ?)
            ON CONFLICT (waiter) DO UPDATE SET approval = excluded.approval, expires = excluded.expires""",
            (waiter, approval, db.now + _LEASE_SECONDS),
        )

    def leave(self, waiter: str) -> None:
        with suppress(InputError):  # The lease then runs out.
            self._backend.write_soon(lambda db: db.execute("DELETE FROM approval_leases WHERE waiter = ?", [waiter]))

    def any_on(self, db: Transaction, approval: str) -> bool:
        query = "SELECT 1 FROM approval_leases WHERE approval = ? AND expires > ?"
        return bool(db.execute(query, (approval, db.now)).fetchone())

    def keep_copy(self, db: Transaction, approval: str, record: str) -> None:
        db.execute("INSERT INTO approval_copies VALUES (?, ?) ON CONFLICT DO NOTHING", (approval, record))

    def copy_of(self, db: Transaction, approval: str) -> str | None:
        row = db.execute("SELECT record FROM approval_copies WHERE approval = ?", (approval,)).fetchone()
        return row[0] if row else None

    def with_copies(self, db: Transaction) -> list[str]:
        return [approval for (approval,) in db.execute("SELECT approval FROM approval_copies")]

    def drop_copy(self, db: Transaction, approval: str) -> None:
        db.execute("DELETE FROM approval_copies WHERE approval = ?", (approval,))


class InFiles:
    """For one host. Each waiting call locks an empty file of its own, which the system releases when a process dies.

    The lock is SQLite's, so it works wherever the store does.
    """

    poll_seconds = 0.1

    def __init__(self, store: Path) -> None:
        self._store, self._folder = store, store / "waiting"
        self._held: dict[str, tuple[Path, sqlite3.Connection]] = {}

    def join(self, db: Transaction, waiter: str, approval: str) -> None:
        """It is under the store's write lock, so no other call takes the new file for a dead one's."""
        file = self._folder / f"{approval}.{waiter}"
        if waiter in self._held and self._held[waiter][0] == file:
            return
        self.leave(waiter)
        with writing(self._folder):
            self._folder.mkdir(exist_ok=True)
            for each in self._folder.iterdir():
                if not _is_locked(each):
                    _remove(each)
        self._held[waiter] = file, (lock := sqlite3.connect(file, isolation_level=None, check_same_thread=False))
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")

    def leave(self, waiter: str) -> None:
        if held := self._held.pop(waiter, None):
            held[1].close()
            _remove(held[0])

    def any_on(self, db: Transaction, approval: str) -> bool:
        return any(map(_is_locked, self._folder.glob(f"{approval}.*")))

    def keep_copy(self, db: Transaction, approval: str, record: str) -> None:
        with writing(file := self._copy(approval)):
            file.touch(0o600)
            file.write_text(record, "utf-8")

    def copy_of(self, db: Transaction, approval: str) -> str | None:
        with suppress(FileNotFoundError):
            return self._copy(approval).read_text("utf-8")
        return None

    def with_copies(self, db: Transaction) -> list[str]:
        return [each.stem.removeprefix("approval-") for each in self._store.glob(self._copy("[0-9a-f]" * 8).name)]

    def drop_copy(self, db: Transaction, approval: str) -> None:
        self._copy(approval).unlink(missing_ok=True)

    def _copy(self, approval: str) -> Path:
        return self._store / f"approval-{approval}.json"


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
