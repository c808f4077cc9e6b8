"""Reading and writing users' text files, and numbers that stay as they were typed in them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

from pydantic import ValidationInfo

from handrail.core.errors import InputError
from handrail.core.limits import LARGEST_FILE, LONGEST_LINE, MB

_STANDARD_INPUT = Path("-")
_OPEN_ALREADY = ("/dev/stdin", "/dev/fd/", "/proc/self/fd/")  # as for a shell's <(command)


def read_text(path: Path, newline: str | None = None) -> str:
    with _opened(path, newline) as file:
        # In pieces, since one read would reserve the whole limit for the smallest file.
        text = "".join(islice(iter(partial(file.read, MB), ""), LARGEST_FILE // MB + 1))
    if len(text) > LARGEST_FILE:
        raise InputError(
            f"{path}: the file is larger than {LARGEST_FILE // MB} MB. "
            "Split it. Cases can go in a .jsonl or .csv file, which may have any size."
        )
    return text


def read_lines(path: Path) -> Iterator[str]:
    """Each line with its end. There may be any number of them."""
    with _opened(path) as file:
        for number, line in enumerate(iter(partial(file.readline, LONGEST_LINE + 1), ""), 1):
            if len(line) > LONGEST_LINE:
                raise InputError(
                    f"{path}:{number}: the line is longer than {LONGEST_LINE // MB} MB. "
                    "Put each case or conversation on a line of its own, or take this one out."
                )
            yield line


@contextmanager
def _opened(path: Path, newline: str | None = None) -> Iterator[TextIO]:
    """The file as UTF-8, with any byte order mark dropped and any line end read as a newline."""
    borrowed = path == _STANDARD_INPUT
    try:
        if path.is_fifo() and not str(path).startswith(_OPEN_ALREADY):
            raise InputError(f"{path}: a named pipe may never be written to. Give a file, or - for standard input.")
        with open(0 if borrowed else path, encoding="utf-8-sig", newline=newline, closefd=not borrowed) as file:
            yield file
    except UnicodeDecodeError:
        raise InputError(f"{path}: the file is not UTF-8. Save it again with that encoding.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns the system's refusal to write a file or a folder into an `InputError`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}.") from None


def folder_of(info: ValidationInfo) -> Path:
    """The folder that paths are relative to: that of the file being validated, or else the working folder."""
    folder: Path = (info.context or {}).get("folder", Path())
    return folder


class _Decimal(float):
    """A number such as 1.10, which keeps its digits for the settings that want text."""

    text: str

    def __str__(self) -> str:
        return self.text

    __repr__ = __str__


_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,999}")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)?(\.[0-9]+)?(?<=[0-9])([eE][-+]?[0-9]{1,2})?")


def number(text: str) -> int | float | str:
    """The number, or the text itself where reading it as a number would lose something, as with 007 or +4420."""
    if _WHOLE.fullmatch(text):
        return int(text)
    if not _DECIMAL.fullmatch(text):
        return text
    value = _Decimal(text)
    value.text = text
    return value
