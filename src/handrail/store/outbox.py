"""Where receipts wait on this host while PostgreSQL is down, so that they outlast their process."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from hashlib import sha256
from pathlib import Path

from handrail.core.store_names import DATABASE, DEFAULT_STORE
from handrail.store.chain import Entry
from handrail.store.database import Sqlite, make_folder

_BATCH = 100
_IN_PLACE_OF_A_URL = ("PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGSERVICE")


class Outbox:
    """It is inside the default store, which no tool may change. Processes with one working folder share it."""

    def __init__(self, store: str) -> None:
        whose = ascii([store, *map(os.environ.get, _IN_PLACE_OF_A_URL)])
        self._folder = Path(DEFAULT_STORE, "outbox", sha256(whose.encode()).hexdigest()[:16]).absolute()

    @property
    def exists(self) -> bool:
        return os.path.exists(self._folder / DATABASE)  # noqa: PTH110 - It raises nothing.

    def add(self, entries: Sequence[Entry]) -> None:
        make_folder(self._folder.parent.parent)
        with closing(Sqlite(self._folder)) as local, local.transaction(writes=True, slow=False) as db:
            for entry in entries:
                entry(db)

    @contextmanager
    def taking(self) -> Iterator[list[Entry]]:
        """The oldest. No other process gets them meanwhile, and they stay if an exception is raised."""
        with closing(Sqlite(self._folder)) as local, local.transaction(writes=True, slow=False) as db:
            rows = db.execute(f"SELECT number, kind, record FROM receipts ORDER BY number LIMIT {_BATCH}").fetchall()
            yield [Entry(kind, record) for _, kind, record in rows if kind != "pruning"]
            if rows:
                db.execute("PRAGMA secure_delete = ON")  # Pruning does not come here.
                with db.deleting("receipts"):
                    db.execute("DELETE FROM receipts WHERE number <= ?", (rows[-1][0],))
