"""The cases that a suite calls for, kept on disk so that memory does not grow with them."""

import pickle
import sqlite3
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from itertools import chain, starmap
from typing import Any

from handrail.core.problems import InputError
from handrail.core.trial import PlannedCase

_PAGE = 1000


class Plan:
    """Planned cases in order, and what is known of them all without reading them again."""

    def __init__(self, cases: Iterable[PlannedCase] = ()) -> None:
        # With no name, SQLite holds a database in its cache, and moves what outgrows that to a temporary file.
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.executescript("CREATE TABLE pages (cases); CREATE TABLE ids (id)")
        self._page: list[tuple[Any, ...]] = []
        self._ids: list[tuple[str]] = []
        self._count, self._digest = 0, sha256()
        self.requirements: set[str] = set()
        self.uses_fixtures = False
        for case in cases:
            self.add(case)

    def add(self, *paths: PlannedCase) -> None:
        """One case, as it is planned for each of its tool paths."""
        self._ids.append((paths[0].id,))
        for case in paths:
            self._page.append((case.id, case.hash, case.requirements, case.tags, case.tool_path, case.repeats))
            self._digest.update(f"{case.name!r}{case.hash}".encode())
            self.requirements.update(case.requirements)
            self.uses_fixtures |= bool(case.tool_path)
        self._count += len(paths)
        if len(self._page) >= _PAGE:
            self._turn_page()

    @property
    def hash(self) -> str:
        return self._digest.hexdigest()[:16]

    def repeated_id(self) -> str | None:
        """The first id that two cases have."""
        self._turn_page()
        with _on_disk():
            found = self._db.execute("SELECT id FROM ids GROUP BY id HAVING count(*) > 1 ORDER BY min(rowid) LIMIT 1")
            return next((name for (name,) in found), None)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[PlannedCase]:
        pages = (pickle.loads(page) for (page,) in self._db.execute("SELECT cases FROM pages ORDER BY rowid"))
        return starmap(PlannedCase, chain(chain.from_iterable(pages), self._page))

    def _turn_page(self) -> None:
        with _on_disk():
            self._db.execute("INSERT INTO pages VALUES (?)", (pickle.dumps(self._page),))
            self._db.executemany("INSERT INTO ids VALUES (?)", self._ids)
        self._page, self._ids = [], []


@contextmanager
def _on_disk() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise InputError(
            f"The cases cannot be listed in the temporary folder, whose disk may be full: {error}."
        ) from None
