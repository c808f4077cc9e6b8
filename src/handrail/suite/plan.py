"""The cases that a suite calls for, kept on disk so that memory does not grow with them."""

import pickle
import sqlite3
import weakref
from collections.abc import Iterable, Iterator
from hashlib import sha256

from handrail.core.problems import InputError
from handrail.core.trial import PlannedCase


class Plan:
    """Planned cases in order, and what is known of them all without reading them again."""

    def __init__(self, cases: Iterable[PlannedCase] = ()) -> None:
        # With no name, SQLite holds a database in its cache, and moves what outgrows that to a temporary file.
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.executescript("CREATE TABLE cases (id, rest); CREATE INDEX by_id ON cases (id)")
        self._count, self._digest = 0, sha256()
        self.requirements: set[str] = set()
        self.uses_fixtures = False
        for case in cases:
            self.add(case)

    def add(self, case: PlannedCase) -> None:
        rest = pickle.dumps((case.hash, case.requirements, case.tags, case.tool_path, case.repeats))
        try:
            self._db.execute("INSERT INTO cases VALUES (?, ?)", (case.id, rest))
        except sqlite3.OperationalError as error:
            raise InputError(
                f"The cases cannot be listed in the temporary folder, whose disk may be full: {error}."
            ) from None
        self._count += 1
        self._digest.update(f"{case.name!r}{case.hash}".encode())
        self.requirements.update(case.requirements)
        self.uses_fixtures |= bool(case.tool_path)

    @property
    def hash(self) -> str:
        return self._digest.hexdigest()[:16]

    def has(self, case_id: str) -> bool:
        return self._db.execute("SELECT 1 FROM cases WHERE id = ?", (case_id,)).fetchone() is not None

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[PlannedCase]:
        for case_id, rest in self._db.execute("SELECT id, rest FROM cases ORDER BY rowid"):
            yield PlannedCase(case_id, *pickle.loads(rest))
