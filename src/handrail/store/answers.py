"""The answers that judges have given, by the hash of their question.

An answer may quote what a check goes on to find and mask. So it is sealed with its question's hash, which is not
stored: only someone who has every word that the judge was shown can read it.
"""

import secrets
import threading
import time
from hashlib import shake_256
from pathlib import Path

from handrail.store.database import connect
from handrail.store.redactor import Redactor

_NONCE = 16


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
            query = "SELECT sealed FROM judge_answers WHERE question = ?"
            row = self._db.execute(query, (self._redactor.digest(question.hex()),)).fetchone()
        return row and _enciphered(row[0][_NONCE:], row[0][:_NONCE] + question).decode(errors="replace")

    def put(self, question: bytes, answer: str) -> None:
        nonce = secrets.token_bytes(_NONCE)
        row = self._redactor.digest(question.hex()), nonce + _enciphered(answer.encode(), nonce + question), time.time()
        with self._lock:
            self._db.execute("INSERT OR REPLACE INTO judge_answers VALUES (?, ?, ?)", row)


def _enciphered(data: bytes, key: bytes) -> bytes:
    """SHAKE as a stream cipher, which is its own inverse."""
    return (int.from_bytes(data) ^ int.from_bytes(shake_256(key).digest(len(data)))).to_bytes(len(data))
