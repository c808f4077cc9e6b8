"""The words that say what a value is, such as "password" or "Telefon", as patterns that RE2 and `re` both read.

All languages are read at once: a label is often in another language than its text, and a line is too short to tell.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from unicodedata import normalize

from handrail.core.vocabulary import supported, words

_JOINTS = {" ": "[_. -]?", "-": "[_. -]?", "'": "['’]"}
_NOTHING = r"[^\s\S]"
_FIRST_UNSPACED = "\u1100"


@cache
def labels(*lists: str) -> tuple[str, ...]:
    """The entries of these lists in each language's `labels.toml`, the longest first."""
    entries = {entry for code in supported("labels") for name in lists for entry in words("labels", code).get(name, ())}
    return tuple(sorted(entries, key=lambda entry: (-len(entry), entry)))


def any_of(entries: Iterable[str]) -> str:
    """A pattern for any of the entries, with or without its accents, composed or not. It leaves case to the caller."""
    return f"(?:{'|'.join(map(_pattern, entries)) or _NOTHING})"


def spaced(entries: Iterable[str]) -> list[str]:
    """Those in a script that sets spaces around its words."""
    return [entry for entry in entries if entry[-1] < _FIRST_UNSPACED]


def unspaced(entries: Iterable[str]) -> list[str]:
    return [entry for entry in entries if entry[-1] >= _FIRST_UNSPACED]


def beginnings(entries: Iterable[str]) -> Iterator[str]:
    """The first words of each entry that has several. A stream has to wait after them."""
    return iter(sorted({entry[:at] for entry in entries for at, each in enumerate(entry) if each in " -"}))


def _pattern(entry: str) -> str:
    if entry.isascii() and entry.isalpha():
        return entry
    return "".join(_JOINTS.get(each) or _spellings(each, is_short=len(entry) < 3) for each in entry)


def _spellings(character: str, *, is_short: bool) -> str:
    """Without its accent, a short word is another one: "é" is "is", and "e" is "and"."""
    if character == "ß":
        return "(?:ß|ss)"
    if (apart := normalize("NFD", character)) == character:
        return re.escape(character) if character.isascii() else character
    return f"(?:{character}|{apart}{'?' if apart[0].isascii() and not is_short else ''})"
