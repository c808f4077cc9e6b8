"""What it takes to find one kind of personal data."""

import re
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

Kind = Literal["email", "phone", "card", "iban", "ssn", "ip"]

_JOINED_BEFORE = re.compile(rb"(?:[0-9][.-]|[0-9a-f]{4}-)\Z")
_JOINED_AFTER = re.compile(rb"(?!-[0-9]{2}/[0-9]{2})[.-][0-9]")  # What follows a card may be its expiry date.


class Rule(NamedTuple):
    kind: Kind
    shape: str
    """For RE2."""
    read: Callable[[bytes, int, int], int | None]
    """Given the text and the ends of a match, the end of the finding, which may come sooner. None if there is none."""
    retry: bool = False
    """A finding may start inside a match that was none. Only for short shapes, to keep the time linear."""


def stands_alone(data: bytes, start: int, end: int) -> bool:
    """The number is no part of a decimal, a version or a UUID."""
    return not (_JOINED_BEFORE.search(data, max(0, start - 5), start) or _JOINED_AFTER.match(data, end))


def shortenings(data: bytes, start: int, end: int) -> Iterator[int]:
    """The end, and then the end of each earlier group: what follows a number can look like more of it."""
    while end > start:
        yield end
        end = data.rfind(b" ", start, end)
