"""A store that a gateway keeps open: a folder with SQLite in it, or PostgreSQL for replicas on many hosts."""

import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import ClassVar, Self

from handrail.core.errors import InputError
from handrail.core.store_names import DEFAULT_STORE, Store, is_url
from handrail.store.backend import Backend, Transaction
from handrail.store.database import Sqlite

Address = str | os.PathLike[str]
"""A folder, or a PostgreSQL URL."""


class SharedStore(Store):
    """One connection that a gateway's threads and tasks share for a long time.

    It opens the store when it is first used, and makes it if it is not there.
    """

    _TOPIC: ClassVar[str]
    """Writers of different topics need not wait for each other."""

    def __init__(self, folder: Address = DEFAULT_STORE) -> None:
        self.is_remote = is_url(folder)
        self._backend: Backend
        if self.is_remote:
            self.address, self._backend = folder, _postgres(str(folder), self._TOPIC)
        else:
            self.folder = Path(folder).absolute()
            self.address, self._backend = self.folder, Sqlite(self.folder)
        self.name = self._backend.name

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
            self._backend.require_store()
        with self._transaction(writes=False):
            pass

    def close(self) -> None:
        """Closes the connection. The next use opens it again."""
        self._backend.close()

    def _transaction(self, *, writes: bool = True, slow: bool = False) -> AbstractContextManager[Transaction]:
        return self._backend.transaction(writes=writes, slow=slow)


def _postgres(url: str, topic: str) -> Backend:
    if not url.startswith(("postgresql://", "postgres://")):
        raise InputError("A store is a folder, or a URL that starts with postgresql://.")
    try:
        from handrail.store.postgres import backend_for
    except ImportError:
        raise InputError("A store in PostgreSQL needs Handrail's `postgres` extra, which is not installed.") from None
    return backend_for(url, topic)
