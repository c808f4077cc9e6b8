"""What a hook remembers of each session, from one process to the next. It is working state, and no record.

Each session has a small database of its own, whose locks and rollback work wherever the store does.
"""

import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from handrail.core.errors import InputError
from handrail.core.files.text import writing
from handrail.store.database import connect

KEPT_SECONDS = 7 * 86_400
_FOLDER = "sessions"


class SessionFile:
    """`names` tell it from any other. It waits up to `seconds` for another process that has it."""

    def __init__(self, store: Path, names: object, seconds: float) -> None:
        self._store, self._seconds = store, seconds
        self._file = store / _FOLDER / sha256(json.dumps(names).encode()).hexdigest()[:32]

    @contextmanager
    def changing(self) -> Iterator[dict[str, Any]]:
        """Its JSON data, which no other process has meanwhile. All changes to that are kept, or none."""
        self._remove_unused()
        self._create()
        try:
            with closing(sqlite3.connect(self._file, timeout=self._seconds, isolation_level=None)) as db:
                db.execute("PRAGMA synchronous = OFF")  # A power cut ends the session too.
                db.execute("PRAGMA secure_delete = ON")
                db.execute("BEGIN IMMEDIATE")
                db.execute("CREATE TABLE IF NOT EXISTS state (json TEXT)")
                state = json.loads((db.execute("SELECT json FROM state").fetchone() or ["{}"])[0])
                yield state
                db.execute("DELETE FROM state")
                db.execute("INSERT INTO state VALUES (?)", (json.dumps(state, separators=(",", ":")),))
                db.execute("COMMIT")
        except sqlite3.Error as error:
            raise InputError(f"{self._file}: this session's history cannot be used: {error}.") from None

    def remove(self) -> None:
        if self._file.parent.exists():
            with writing(self._file):
                self._file.unlink(missing_ok=True)
            self._remove_unused()

    def _create(self) -> None:
        if not self._file.parent.exists():
            connect(self._store, create=True).close()  # It makes the folder private, and keeps it out of git.
        with writing(self._file):
            self._file.parent.mkdir(0o700, exist_ok=True)
            self._file.touch(0o600)

    def _remove_unused(self) -> None:
        with suppress(FileNotFoundError), os.scandir(self._file.parent) as files:
            for each in files:
                with suppress(OSError):  # Another hook has removed it, or has it open on Windows.
                    if each.stat().st_mtime < time.time() - KEPT_SECONDS:
                        Path(each).unlink()
