"""Opening the store's database."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from handrail.core.problems import InputError
from handrail.core.store_names import DATABASE
from handrail.store import schema

_PATIENCE = 30  # seconds to wait for another process's lock
_CANNOT_GROW = (sqlite3.SQLITE_IOERR_SHMSIZE, sqlite3.SQLITE_IOERR_WRITE)


def require_store(folder: Path) -> None:
    if not (folder / DATABASE).exists():
        raise InputError(
            f"{folder}: there is no store here. Nothing has been stored yet, or --store should name another."
        )


def connect(folder: Path, *, create: bool) -> sqlite3.Connection:
    """A connection to the current schema, in which each statement commits by itself."""
    if not create:
        require_store(folder)
    elif not (folder / DATABASE).exists():
        _make_folder(folder)
    with ExitStack() as on_fault:
        connection = sqlite3.connect(folder / DATABASE, _PATIENCE, isolation_level=None, check_same_thread=False)
        on_fault.enter_context(closing(connection))
        if (version := schema.version_of(connection)) > len(schema.MIGRATIONS):
            raise InputError(f"{folder}: a newer Handrail wrote this store (schema {version}). Upgrade to open it.")
        if version < len(schema.MIGRATIONS):
            _use_write_ahead_log(connection)
            schema.migrate(connection)
        # With the log, a killed process loses nothing, and a power cut at most the last moments.
        connection.execute("PRAGMA synchronous = NORMAL")
        on_fault.pop_all()
    return connection


@contextmanager
def faults_of(folder: Path) -> Iterator[None]:
    """Turns a fault of the database, such as a full disk, into an `InputError`."""
    try:
        yield
    except sqlite3.Error as error:
        # Where its shared memory or a file under a quota cannot grow, SQLite says only "disk I/O error".
        advice = " The disk may be full." if getattr(error, "sqlite_errorcode", None) in _CANNOT_GROW else ""
        raise InputError(f"{folder / DATABASE}: the store cannot be used: {error}.{advice}") from None


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        ignore = folder / ".gitignore"
        # A kill or a full disk may have left it empty.
        if all(each == ignore and not each.stat().st_size for each in folder.iterdir()):
            ignore.write_text("*\n")
    except OSError as error:
        raise InputError(f"{folder}: the store cannot be made: {error.strerror}.") from None


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    # SQLite does not wait for this statement's lock, and several processes may create one store at once.
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
