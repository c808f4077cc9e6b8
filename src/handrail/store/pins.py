"""The tool definitions of an MCP server, as they were first seen or last approved."""

import json
import os
import sqlite3
import time
from collections.abc import Iterable
from typing import Any

from handrail.store.database import SharedStore
from handrail.store.redactor import Redactor

Definition = dict[str, Any]


class Pins(SharedStore):
    """Those of one `server`. Only a keyed hash of its name is stored, since a command or a URL may hold a key."""

    def __init__(self, folder: str | os.PathLike[str], server: str) -> None:
        super().__init__(folder)
        self._server = server

    def has_seen_server(self) -> bool:
        with self._transaction(writes=False) as (db, redactor):
            query = "SELECT 1 FROM pinned_servers WHERE server = ?"
            return bool(db.execute(query, (redactor.digest(self._server),)).fetchone())

    def pin_first(self, definitions: Iterable[Definition]) -> None:
        """Pins all that the server offers, unless another process has seen it first."""
        with self._transaction() as (db, redactor):
            row = (redactor.digest(self._server), time.time())
            if db.execute("INSERT OR IGNORE INTO pinned_servers VALUES (?, ?)", row).rowcount:
                for definition in definitions:
                    self._add(db, redactor, definition)

    def pin(self, definition: Definition) -> None:
        with self._transaction() as (db, redactor):
            self._add(db, redactor, definition)

    def holds(self, definition: Definition) -> bool:
        """Whether this very definition is its tool's pin."""
        with self._transaction(writes=False) as (db, redactor):
            return self._latest(db, redactor, definition["name"])[0] == _digest(redactor, definition)

    def pinned(self, tool: str) -> Definition | None:
        """With any secret in it redacted."""
        with self._transaction(writes=False) as (db, redactor):
            definition: Definition | None = json.loads(self._latest(db, redactor, tool)[1])
        return definition

    def _latest(self, db: sqlite3.Connection, redactor: Redactor, tool: str) -> tuple[str, str]:
        query = "SELECT digest, definition FROM pins WHERE server = ? AND tool = ? ORDER BY number DESC LIMIT 1"
        return db.execute(query, (redactor.digest(self._server), tool)).fetchone() or ("", "null")

    def _add(self, db: sqlite3.Connection, redactor: Redactor, definition: Definition) -> None:
        pin = (definition["name"], _digest(redactor, definition), json.dumps(redactor.record(definition)))
        db.execute("INSERT INTO pins VALUES (NULL, ?, ?, ?, ?, ?)", (redactor.digest(self._server), *pin, time.time()))


def _digest(redactor: Redactor, definition: Definition) -> str:
    return redactor.digest(json.dumps(definition, sort_keys=True))
