"""The answers that judges have given, by the hash of their question."""

import threading
import time
from collections.abc import Mapping
from pathlib import Path

from handrail.store.database import connect
from handrail.store.redactor import Redactor


class Answers:
    """It has a connection of its own, since a judge may be asked in any thread."""

    def __init__(self, folder: Path) -> None:
        self._db, self._lock = connect(folder, create=False), threading.Lock()
        self._redactor = Redactor.of(self._db)

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def get(self, question: bytes) -> str | None:
        with self._lock:
            query = "SELECT answer FROM judge_answers WHERE question = ?"
            row = self._db.execute(query, (self._redactor.digest(question.hex()),)).fetchone()
        return row[0] if row else None

    def put(self, answers: Mapping[bytes, str | None]) -> None:
        """None takes the place of an earlier answer, where the latest must not be stored."""
        rows = [(self._redactor.digest(question.hex()), answer, time.time()) for question, answer in answers.items()]
        with self._lock, self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._db.executemany("INSERT OR REPLACE INTO judge_answers VALUES (?, ?, ?)", rows)
