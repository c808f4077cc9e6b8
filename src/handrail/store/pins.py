"""The tool definitions of an MCP server, as they were first seen or last approved."""

import json
from collections.abc import Iterable
from typing import Any

from handrail.store.backend import Transaction
from handrail.store.redactor import Redactor
from handrail.store.shared import Address, SharedStore

Definition = dict[str, Any]


class Pins(SharedStore):
    """Those of one `server`. Only a keyed hash of its name is stored, since a command or a URL may hold a key."""

    _TOPIC = "pins"

    def __init__(self, folder: Address, server: str) -> None:
        super().__init__(folder)
        self._server = server

    def has_seen_server(self) -> bool:
        with self._transaction(writes=False) as db:
            query = "SELECT 1 FROM pinned_servers WHERE server = ?"
            return bool(db.execute(query, (db.redactor.digest(self._server),)).fetchone())

    def pin_first(self, definitions: Iterable[Definition]) -> None:
        """Pins all that the server offers, unless another process has seen it first."""
        with self._transaction() as db:
            row = (db.redactor.digest(self._server), db.now)
            if db.execute("INSERT INTO pinned_servers VALUES (?, ?) ON CONFLICT DO NOTHING", row).rowcount:
                for definition in definitions:
                    self._add(db, definition)

    def pin(self, definition: Definition) -> None:
        with self._transaction() as db:
            self._add(db, definition)

    def holds(self, definition: Definition) -> bool:
        """Whether this very definition is its tool's pin."""
        with self._transaction(writes=False) as db:
            return self._latest(db, definition["name"])[0] == _digest(db.redactor, definition)

    def pinned(self, tool: str) -> Definition | None:
        """With any secret in it redacted."""
        with self._transaction(writes=False) as db:
            definition: Definition | None = json.loads(self._latest(db, tool)[1])
        return definition

    def _latest(self, db: Transaction, tool: str) -> tuple[str, str]:
        query = "SELECT digest, definition FROM pins WHERE server = ? AND tool = ? ORDER BY number DESC LIMIT 1"
        return db.execute(query, (db.redactor.digest(self._server), tool)).fetchone() or ("", "null")

    def _add(self, db: Transaction, definition: Definition) -> None:
        server, digest = db.redactor.digest(self._server), _digest(db.redactor, definition)
        masked = json.dumps(db.redactor.record(definition))
        db.insert("pins", server=server, tool=definition["name"], digest=digest, definition=masked, time=db.now)


def _digest(redactor: Redactor, definition: Definition) -> str:
    return redactor.digest(json.dumps(definition, sort_keys=True))
