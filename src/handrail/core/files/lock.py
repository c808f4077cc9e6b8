"""A lock between processes. It is SQLite's, which works on every system and ends with a process that dies."""

import errno
import os
import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from handrail.core.errors import InputError
from handrail.core.files.text import writing

_A_WEEK = 7 * 24 * 3600
_TRIES = 25


@contextmanager
def locked(file: Path, refusal: str | None = None) -> Iterator[None]:
    """Holds the lock that `file` stands for. The file is there only meanwhile, or after its holder was killed.

    It waits for another holder. With a `refusal`, it raises that as an `InputError` instead.
    """
    with ExitStack() as after, ExitStack() as held:
        with writing(file.parent):
            while not _acquire(file, refusal, held):
                held.close()
        # Windows removes no file that anybody has open. So there it goes afterwards, and stays if another waits for it.
        (after if sys.platform == "win32" else held).callback(_remove, file)
        yield


def _remove(file: Path) -> None:
    with suppress(OSError):
        file.unlink()


def _open(file: Path) -> BinaryIO:
    """Windows refuses for the moment in which another process removes it."""
    for _ in range(_TRIES if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            return file.open("ab")
        time.sleep(0.02)
    return file.open("ab")


def _acquire(file: Path, refusal: str | None, held: ExitStack) -> bool:
    """False if the last holder removed the file in the meantime, since a lock on that one keeps nobody out."""
    opened = held.enter_context(_open(file))  # While it is open, no new file can have its number.
    try:
        connection = sqlite3.connect(file, timeout=0.1 if refusal else _A_WEEK, isolation_level=None)
        held.enter_context(closing(connection))
        connection.execute("PRAGMA journal_mode = MEMORY")
        connection.execute("BEGIN IMMEDIATE")
    except sqlite3.Error as error:
        if refusal and error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise InputError(refusal) from None
        raise OSError(errno.EIO, str(error)) from None
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(opened.fileno()), file.stat())
    return False
