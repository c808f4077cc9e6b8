"""Connections to the SQLite database in a store's folder."""

import os
import re
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from handrail.core.errors import InputError
from handrail.core.store_names import DATABASE, DEFAULT_STORE, require_folder
from handrail.store import schema
from handrail.store.backend import Write, marks
from handrail.store.redactor import Redactor

_LOCK_TIMEOUT = 30  # seconds to wait for another process's lock
_OTHERS = 0o077
_OWN_NAMES = rf"{DATABASE}.*|\.gitignore|probe|qa|sessions|waiting"
_CANNOT_GROW = (sqlite3.SQLITE_IOERR_SHMSIZE, sqlite3.SQLITE_IOERR_WRITE)


def require_store(folder: Path) -> None:
    require_folder(folder)
    if not (folder / DATABASE).exists():
        raise InputError(
            f"{folder}: there is no store here. Nothing has been stored yet, or --store should name another."
        )


def connect(folder: Path, *, create: bool) -> sqlite3.Connection:
    """A connection to the current schema, in which each statement commits by itself."""
    if not create:
        require_store(folder)
    elif not (folder / DATABASE).exists():
        make_folder(folder)
    _keep_private(folder)
    with ExitStack() as on_error:
        connection = sqlite3.connect(
            folder / DATABASE, timeout=_LOCK_TIMEOUT, isolation_level=None, check_same_thread=False
        )
        on_error.enter_context(closing(connection))
        if (version := schema.version_of(connection)) > len(schema.MIGRATIONS):
            raise InputError(f"{folder}: a newer Handrail wrote this store (schema {version}). Upgrade to open it.")
        if version < len(schema.MIGRATIONS):
            _use_write_ahead_log(connection)
            schema.migrate(connection)
        # With the log, a killed process loses nothing, and a power cut at most the last moments.
        connection.execute("PRAGMA synchronous = NORMAL")
        on_error.pop_all()
    return connection


@contextmanager
def as_input_errors(folder: Path) -> Iterator[None]:
    """Turns an error of the database, such as a full disk, into an `InputError`."""
    try:
        yield
    except sqlite3.Error as error:
        # Where its shared memory or a file under a quota cannot grow, SQLite says only "disk I/O error".
        advice = " The disk may be full." if getattr(error, "sqlite_errorcode", None) in _CANNOT_GROW else ""
        raise InputError(f"{folder / DATABASE}: the store cannot be used: {error}.{advice}") from None


def make_folder(folder: Path) -> None:
    require_folder(folder)
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        ignore = folder / ".gitignore"
        # A kill or a full disk may have left it empty.
        if all(each == ignore and not each.stat().st_size for each in folder.iterdir()):
            ignore.touch(0o600)
            ignore.write_text("*\n")
        # SQLite gives its log and its shared memory the mode of this file.
        with suppress(FileExistsError):
            os.close(os.open(folder / DATABASE, os.O_CREAT | os.O_EXCL, 0o600))
    except OSError as error:
        raise InputError(f"{folder}: the store cannot be made: {error.strerror}.") from None


def _keep_private(folder: Path) -> None:
    """Takes away what others may do with the store. A folder that holds anything else, as with `--store .`, stays."""
    files = [folder / name for name in (DATABASE, f"{DATABASE}-wal", f"{DATABASE}-shm")]
    with suppress(OSError):
        if folder.stat().st_mode & _OTHERS and _holds_only_a_store(folder):
            files += [folder / ".gitignore", folder]
    for each in files:
        with suppress(OSError):  # It is not there, or is not ours to change.
            if (mode := each.stat().st_mode) & _OTHERS:
                each.chmod(mode & ~_OTHERS)


def _holds_only_a_store(folder: Path) -> bool:
    names = (each.name for each in folder.iterdir())
    return folder.name == DEFAULT_STORE or all(re.fullmatch(_OWN_NAMES, name) for name in names)


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    # SQLite does not wait for this statement's lock, and several processes may create one store at once.
    deadline = time.monotonic() + _LOCK_TIMEOUT
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


class _Transaction:
    def __init__(self, connection: sqlite3.Connection, redactor: Redactor) -> None:
        self._connection, self.redactor, self.now = connection, redactor, time.time()

    def execute(self, query: str, values: Sequence[object] = (), /) -> sqlite3.Cursor:
        return self._connection.execute(query, values)

    def insert(self, table: str, **row: object) -> int:
        return (
            self.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES {marks(row)}", [*row.values()]).lastrowid or 0
        )

    def last_receipt(self) -> int:
        query = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'receipts'"
        return int(self.execute(query).fetchone()[0])

    @contextmanager
    def deleting(self, *tables: str) -> Iterator[None]:
        """No other connection sees the triggers gone, and a rollback brings them back."""
        names = [f"{table}_no_delete" for table in tables]
        triggers = self.execute(f"SELECT name, sql FROM sqlite_master WHERE name IN {marks(names)}", names).fetchall()
        for name, _ in triggers:
            self.execute(f"DROP TRIGGER {name}")
        yield
        for _, definition in triggers:
            self.execute(definition)


class Sqlite:
    """The backend for one host."""

    def __init__(self, folder: Path) -> None:
        require_folder(folder)
        self._folder, self.name = folder, str(folder)
        self._lock = threading.Lock()
        self._open: tuple[sqlite3.Connection, Redactor] | None = None

    def require_store(self) -> None:
        require_store(self._folder)

    @contextmanager
    def transaction(self, *, writes: bool, slow: bool) -> Iterator[_Transaction]:
        with self._lock, as_input_errors(self._folder):
            if self._open is None:
                connection = connect(self._folder, create=True)
                self._open = connection, Redactor.of(connection)
            with self._open[0] as db:
                db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                yield _Transaction(*self._open)

    def write_soon(self, write: Write) -> None:
        with self.transaction(writes=True, slow=False) as db:
            write(db)

    def compact(self) -> None:
        with as_input_errors(self._folder), closing(connect(self._folder, create=False)) as db:
            db.execute("VACUUM")
            if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise InputError(f"{self.name}: a reader keeps the removed records in the store's files. Prune again.")

    def close(self) -> None:
        with self._lock:
            if self._open:
                self._open[0].close()
            self._open = None
