"""Bad input, and the words that say what is wrong with it."""

import errno
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches

Key = str | int

_LAST_ERRNO = 140  # of C's on Windows. Those above are the system's own.


class InputError(ValueError):
    """Wrong usage or a wrong file. The message names the location and the cause, and the command line exits 2."""


class Problem(ValueError):
    """What is wrong with one value, somewhere inside nested data.

    `what` completes a sentence about the value at `path`, such as "has an unknown key ...". Where the location to show
    is one of that value's own keys, `key` names it.
    """

    raised_as: type[InputError] = InputError
    """What it becomes once its location is known."""

    def __init__(self, what: str, *path: Key, key: Key | None = None) -> None:
        super().__init__(what)
        self.what, self.path, self.key = what, path, key

    def under(self, *parents: Key) -> "Problem":
        """The same problem, seen from further out."""
        return type(self)(self.what, *parents, *self.path, key=self.key)

    def sentence(self, subject: str, skip: int = 0) -> str:
        """The whole sentence, where `subject` names the value at `path[:skip]`."""
        if rest := self.path[skip:]:
            dotted = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in rest).removeprefix(".")
            subject = f"{subject}: {dotted}" if subject else dotted
        return f"{subject} {self.what}{'' if self.what.endswith(('.', '?')) else '.'}".lstrip()

    def __str__(self) -> str:
        return self.sentence("")


class NotCarriedOver(InputError):
    """An `Unsupported`, with its location."""


class Unsupported(Problem):
    """It may be right for the tool that a project is imported from, and has no counterpart here."""

    raised_as = NotCarriedOver


def refuse_mistakes(entry: str, mistakes: Mapping[str, str]) -> None:
    """Raises `Problem` for the first pattern that is found, with what is said of it."""
    for mistake, what in mistakes.items():
        if re.search(mistake, entry):
            raise Problem(what)


def near(word: object, known: Iterable[str]) -> str:
    """A sentence to append that suggests the name which was probably meant, or lists the few that there are."""
    names = list(known)
    if close := get_close_matches(str(word).lower(), names, n=1):
        return f' Did you mean "{close[0]}"?'
    return f" Use one of: {', '.join(names)}." if 0 < len(names) <= 16 else ""


def explain(error: BaseException) -> str:
    """An exception from somebody else's code, in one line."""
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def reason_of(error: OSError) -> str:
    """A socket's error, without the addresses that asyncio adds. The usual ones read the same on every system."""
    error = getattr(error, "os_error", error)  # as aiohttp wraps it
    if isinstance(error, ConnectionRefusedError):
        return "Connection refused"
    if error.errno == errno.EADDRINUSE:
        return "Address already in use"
    if sys.platform == "win32" and (number := error.winerror or error.errno or 0) > _LAST_ERRNO:
        import ctypes

        return ctypes.FormatError(number).rstrip(".")
    return os.strerror(error.errno) if error.errno and error.errno > 0 else str(error.strerror)


def quote(text: str, limit: int = 60) -> str:
    """Text in quotes, on one line and shortened, to stand in a reason."""
    line = " ".join(text[: limit * 4].split())
    return f'"{line}"' if len(line) <= limit and len(text) <= limit * 4 else f'"{line[: limit - 1]}…"'


@contextmanager
def under(*path: Key) -> Iterator[None]:
    """Puts these keys in front of a problem's path."""
    try:
        yield
    except Problem as problem:
        raise problem.under(*path) from None


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Turns a problem into an `InputError`, for a value that stands in no file."""
    try:
        yield
    except Problem as problem:
        raise InputError(problem.sentence(subject)) from None
