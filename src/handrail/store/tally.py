"""The calls that each caller has been let make, for limits that hold across conversations and restarts."""

import time

from handrail.store.database import SharedStore


class StoredTally(SharedStore):
    """Any number of processes can share it. It has a keyed hash in place of each caller's id."""

    def count(self, caller: str, tool: str | None, seconds: float | None, only_successes: bool) -> int:
        with self._transaction(writes=False) as (db, redactor):
            count: int = db.execute(
                """SELECT count(*) FROM caller_calls
                WHERE caller = ? AND time > ? AND tool = coalesce(?, tool) AND NOT (failed AND ?)""",
                (redactor.digest(caller), time.time() - seconds if seconds else 0, tool, only_successes),
            ).fetchone()[0]
        return count

    def latest(self, caller: str) -> int:
        with self._transaction(writes=False) as (db, redactor):
            latest: int = db.execute(_LATEST, (redactor.digest(caller),)).fetchone()[0]
        return latest

    def add(self, caller: str, tool: str, after: int) -> int | None:
        with self._transaction() as (db, redactor):
            if db.execute(_LATEST, (name := redactor.digest(caller),)).fetchone()[0] != after:
                return None
            return db.execute("INSERT INTO caller_calls VALUES (NULL, ?, ?, ?, 0)", (name, tool, time.time())).lastrowid

    def mark_failed(self, number: int) -> None:
        with self._transaction() as (db, _):
            db.execute("UPDATE caller_calls SET failed = 1 WHERE number = ?", (number,))

    def withdraw(self, number: int) -> None:
        with self._transaction() as (db, _):
            db.execute("DELETE FROM caller_calls WHERE number = ?", (number,))


_LATEST = "SELECT coalesce(max(number), 0) FROM caller_calls WHERE caller = ?"
