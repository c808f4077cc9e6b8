"""Connections to the store's database."""

import os
import re
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Self

from handrail.core.errors import InputError
from handrail.core.store_names import DATABASE, DEFAULT_STORE
from handrail.store import schema
from handrail.store.redactor import Redactor

_LOCK_TIMEOUT = 30  # seconds to wait for another process's lock
_OTHERS = 0o077
_OWN_NAMES = rf"{DATABASE}.*|\.gitignore|probe|qa|sessions|waiting"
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


def _make_folder(folder: Path) -> None:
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


class SharedStore:
    """One connection that a gateway's threads and tasks share for a long time.

    It opens the store in `folder` when it is first used, and makes it if it is not there.
    """

    def __init__(self, folder: str | os.PathLike[str] = DEFAULT_STORE) -> None:
        self.folder = Path(folder).absolute()
        self._lock = threading.Lock()
        self._open: tuple[sqlite3.Connection, Redactor] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def open(self, *, create: bool = True) -> None:
        """Opens the store now, or raises `InputError`.

        Args:
            create: Whether to make a store that is not there.
        """
        if not create:
            require_store(self.folder)
        with self._transaction(writes=False):
            pass

    def close(self) -> None:
        """Closes the connection. The next use opens it again."""
        with self._lock:
            if self._open:
                self._open[0].close()
            self._open = None

    @contextmanager
    def _transaction(self, *, writes: bool = True) -> Iterator[tuple[sqlite3.Connection, Redactor]]:
        with self._lock, as_input_errors(self.folder):
            if self._open is None:
                connection = connect(self.folder, create=True)
                self._open = connection, Redactor.of(connection)
            with self._open[0] as db:
                db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                yield self._open
