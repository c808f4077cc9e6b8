"""The calls that each caller has been let make, for limits that hold across conversations and restarts."""

from handrail.core.store_names import DEFAULT_STORE
from handrail.store.shared import Address, SharedStore

_LATEST = "SELECT coalesce(max(number), 0) FROM caller_calls WHERE caller = ?"
_STILL_COUNTED = """EXISTS (SELECT 1 FROM limit_windows AS limits
    WHERE limits.tool IN ('', caller_calls.tool) AND (seconds = 0 OR caller_calls.time + seconds > ?))"""
_BATCH = 5000


class StoredTally(SharedStore):
    """Any number of processes can share it. It has a keyed hash in place of each caller's id."""

    _TOPIC = "counts"

    def __init__(self, folder: Address = DEFAULT_STORE) -> None:
        super().__init__(folder)
        self._windows: set[tuple[str, float]] = set()

    def count(self, caller: str, tool: str | None, seconds: float | None, only_successes: bool) -> int:
        if (window := (tool or "", seconds or 0)) not in self._windows:  # Pruning is given no policy.
            with self._transaction() as db:
                db.execute("INSERT INTO limit_windows VALUES (?, ?) ON CONFLICT DO NOTHING", window)
            self._windows.add(window)
        with self._transaction(writes=False) as db:
            count: int = db.execute(
                """SELECT count(*) FROM caller_calls
                WHERE caller = ? AND time > ? AND tool = coalesce(?, tool) AND failed <= ?""",
                (db.redactor.digest(caller), db.now - seconds if seconds else 0, tool, not only_successes),
            ).fetchone()[0]
        return count

    def latest(self, caller: str) -> int:
        with self._transaction(writes=False) as db:
            latest: int = db.execute(_LATEST, (db.redactor.digest(caller),)).fetchone()[0]
        return latest

    def add(self, caller: str, tool: str, after: int) -> int | None:
        with self._transaction() as db:
            if db.execute(_LATEST, (name := db.redactor.digest(caller),)).fetchone()[0] != after:
                return None
            return db.insert("caller_calls", caller=name, tool=tool, time=db.now, failed=0)

    def mark_failed(self, number: int) -> None:
        self._backend.write_soon(lambda db: db.execute("UPDATE caller_calls SET failed = 1 WHERE number = ?", [number]))

    def withdraw(self, number: int) -> None:
        self._backend.write_soon(lambda db: db.execute("DELETE FROM caller_calls WHERE number = ?", [number]))

    def prune(self, seconds: float) -> tuple[int, int]:
        """Gives how many older calls were removed, and how many stay because a limit may still count them."""
        with self._transaction(writes=False, slow=True) as db:
            query = "SELECT count(*), min(number), max(number) FROM caller_calls WHERE time < ?"
            old, first, last = db.execute(query, (cutoff := db.now - seconds,)).fetchone()
        removed = 0
        for start in range(first, last + 1, _BATCH) if old else ():
            with self._transaction() as db:
                query = (
                    f"DELETE FROM caller_calls WHERE number >= ? AND number < ? AND time < ? AND NOT {_STILL_COUNTED}"
                )
                removed += db.execute(query, (start, start + _BATCH, cutoff, db.now)).rowcount
        return removed, old - removed
