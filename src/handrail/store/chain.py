"""The chain of hashes that links each receipt to the one before.

Pruning removes its start. It appends a record of where it cut, which is linked like any other.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

from handrail.store.backend import Transaction

_PAGE = 2000


@dataclass(frozen=True, slots=True)
class Chain:
    """What verifying found. Keep `head` elsewhere, and a chain that was rewritten whole can be told too."""

    length: int
    head: str
    faults: tuple[str, ...]
    pruned: int = 0
    """How many records pruning has removed. `length` leaves them out."""
    pruned_before: str = ""
    """The time that all of those were older than."""


@dataclass(frozen=True, slots=True)
class _Cut:
    """The last record that pruning removed, and all the damage that it ever found, which it must not cover up."""

    number: int = 0
    hash: str = ""
    before: str = ""
    faults: list[str] = field(default_factory=list)


class _Walk:
    """Checks the links from a cut onwards."""

    def __init__(self, cut: _Cut) -> None:
        self.number, self.hash, self.faults = cut.number, cut.hash, list[str]()

    def step(self, *row: Any) -> None:
        if row[0] <= self.number:
            self.faults.append(f"Record {row[0]} was put in among those that were pruned.")
            return
        if row[0] > self.number + 1:
            self.faults.append(_removed(self.number + 1, row[0] - 1))
        elif row[-1] != _link(self.hash, row[:-1]):
            self.faults.append(f"Record {row[0]} was edited.")
        self.number, self.hash = row[0], row[-1]


@dataclass(frozen=True, slots=True)
class Entry:
    """A record for the chain. Calling it appends it, and gives its number."""

    kind: str
    record: str

    def __call__(self, db: Transaction) -> int:
        (previous,) = db.execute("SELECT hash FROM receipts ORDER BY number DESC LIMIT 1").fetchone() or [""]
        row = (number := db.last_receipt() + 1, stamp(db.now), self.kind, self.record)
        db.execute("INSERT INTO receipts VALUES (?, ?, ?, ?, ?)", (*row, _link(previous, row)))
        return number


def verify(db: Transaction, head: str | None) -> Chain:
    cuts = _cuts(db)
    walk, has_head = _Walk(cut := cuts[-1]), not head or head == cuts[-1].hash
    for row in _rows(db):
        walk.step(*row)
        has_head |= row[-1] == head
    faults = [*dict.fromkeys(fault for each in cuts for fault in each.faults), *walk.faults]
    if (last := db.last_receipt()) > walk.number:
        faults.append(_removed(walk.number + 1, last))
    if not has_head:
        pruned = f", or that head is from before {cut.before} and was pruned" if cut.number else ""
        faults.append(f"No record has the hash {head}, so the chain was cut or rewritten{pruned}.")
    return Chain(walk.number - cut.number, walk.hash, tuple(faults), cut.number, cut.before)


class Pruner:
    """Removes the records before the first that is young enough. Each step is short, and leaves a whole chain."""

    def __init__(self, db: Transaction, seconds: float) -> None:
        self._before, self._cut, self._seen = stamp(db.now - seconds), _cuts(db)[-1], db.last_receipt()
        self.removed, self.has_more = 0, True

    def remove_some(self, db: Transaction) -> None:
        self._cut, self._seen = _cuts(db, self._seen, self._cut)[-1], db.last_receipt()  # Another may be pruning too.
        rows = db.execute(f"SELECT * FROM receipts ORDER BY number LIMIT {_PAGE}").fetchall()
        old = next((n for n, row in enumerate(rows) if str(row[1]) >= self._before), len(rows))
        self.removed, self.has_more = self.removed + old, old == _PAGE
        if old:
            walk = _Walk(self._cut)
            for row in rows[:old]:
                walk.step(*row)
            cut = _Cut(walk.number, walk.hash, max(self._before, self._cut.before), self._cut.faults + walk.faults)
            Entry("pruning", json.dumps(asdict(cut)))(db)
            with db.deleting("receipts"):
                db.execute("DELETE FROM receipts WHERE number <= ?", (rows[old - 1][0],))


def stamp(seconds: float) -> str:
    """Texts in this form sort by time."""
    return datetime.fromtimestamp(max(seconds, 0), UTC).isoformat(timespec="milliseconds")


def _cuts(db: Transaction, after: int = 0, known: _Cut | None = None) -> list[_Cut]:
    """One that cannot be read was edited, which the walk then finds."""
    cuts = [known or _Cut()]
    for (record,) in db.execute(
        "SELECT record FROM receipts WHERE kind = 'pruning' AND number > ? ORDER BY number", [after]
    ):
        with suppress(ValueError, TypeError):
            cut = _Cut(**json.loads(record))
            cuts.append(_Cut(int(cut.number), str(cut.hash), str(cut.before), list(map(str, cut.faults))))
    return cuts


def _rows(db: Transaction) -> Iterator[Any]:
    rows = db.execute(f"SELECT * FROM receipts ORDER BY number LIMIT {_PAGE}").fetchall()
    while rows:
        yield from rows
        query = f"SELECT * FROM receipts WHERE number > ? ORDER BY number LIMIT {_PAGE}"
        rows = db.execute(query, (rows[-1][0],)).fetchall()


def _link(previous: str, row: Any) -> str:
    return sha256(json.dumps([previous, *row], default=repr).encode()).hexdigest()


def _removed(first: int, last: int) -> str:
    return f"Record {first} was removed." if first == last else f"Records {first} to {last} were removed."
