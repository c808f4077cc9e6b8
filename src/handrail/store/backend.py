"""What receipts, approvals, counts and pins need of a database. Their SQL is written once, for every backend."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from handrail.store.redactor import Redactor


class Rows(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...
    def __iter__(self) -> Iterator[Any]: ...


class Transaction(Protocol):
    redactor: Redactor
    now: float
    """By the store's clock, since those of its hosts may differ."""

    def execute(self, query: str, values: Sequence[object] = (), /) -> Rows:
        """Each ? in the query stands for a value."""

    def insert(self, table: str, **row: object) -> int:
        """Gives the number that the table chose for the row."""

    def last_receipt(self) -> int:
        """The highest number that was ever used, which gives away a removal from the end."""

    def deleting(self, *tables: str) -> AbstractContextManager[None]:
        """Inside it, rows can be deleted from tables that are otherwise only appended to."""


Write = Callable[[Transaction], object]


class Backend(Protocol):
    """One connection, which threads take turns on. Whatever goes wrong with it is an `InputError`."""

    name: str
    """For messages. It has no password."""

    def require_store(self) -> None: ...

    def transaction(self, *, writes: bool, slow: bool) -> AbstractContextManager[Transaction]:
        """One that `writes` excludes the others that do. One that is `slow` may read a whole table."""

    def write_soon(self, write: Write) -> None:
        """For a write whose result nobody needs. Over a network it is queued, and tried until it succeeds."""

    def compact(self) -> None:
        """Gives up the space, and the bytes, of deleted rows."""

    def close(self) -> None: ...


def marks(values: Collection[object]) -> str:
    """What follows IN, for these values."""
    return f"({', '.join('?' * len(values)) or 'NULL'})"
