"""Translated data that remembers where it came from, so that a fault in it is shown in the user's own file."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from handrail.core.problems import Key, Problem
from handrail.files import Document


class Placed(dict[str, Any]):
    """A mapping that was made from what stands at `place`."""

    def __init__(self, data: Mapping[str, Any], place: str) -> None:
        super().__init__(data)
        self.place = place


def given(**keys: Any) -> dict[str, Any]:
    """The keys that have something to say."""
    return {key: value for key, value in keys.items() if value not in (None, "", (), [], {})}


@contextmanager
def under(*path: Key) -> Iterator[None]:
    """Puts these keys in front of a problem's path."""
    try:
        yield
    except Problem as problem:
        raise problem.under(*path) from None


def document_of(data: Placed, file: Path) -> Document:
    places = dict(_places(data, ()))

    def place_of(path: Sequence[Key]) -> str:
        return next(places[start] for end in range(len(path), -1, -1) if (start := tuple(path[:end])) in places)

    return Document(file, data, place_of)


def _places(data: object, path: tuple[Key, ...]) -> Iterator[tuple[tuple[Key, ...], str]]:
    if isinstance(data, Placed):
        yield path, data.place
    for key, value in data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ():
        yield from _places(value, (*path, key))
