"""A connection for the front doors, whose threads and tasks write through one object for a long time."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from handrail.core.store_names import DEFAULT_STORE
from handrail.store.database import connect, faults_of, require_store
from handrail.store.redacting import Redactor


class SharedStore:
    """It opens the store in `folder` when it is first used, and makes it if it is not there."""

    def __init__(self, folder: str | os.PathLike[str] = DEFAULT_STORE) -> None:
        self.folder = Path(folder).absolute()
        self._lock = threading.Lock()
        self._open: tuple[sqlite3.Connection, Redactor] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def open(self, *, create: bool = True) -> None:
        """Opens the store now, or raises `InputError`."""
        if not create:
            require_store(self.folder)
        with self._transaction(writes=False):
            pass

    def close(self) -> None:
        with self._lock:
            if self._open:
                self._open[0].close()
            self._open = None

    @contextmanager
    def _transaction(self, *, writes: bool = True) -> Iterator[tuple[sqlite3.Connection, Redactor]]:
        with self._lock, faults_of(self.folder):
            if self._open is None:
                connection = connect(self.folder, create=True)
                self._open = connection, Redactor.of(connection)
            with self._open[0] as db:
                db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                yield self._open
