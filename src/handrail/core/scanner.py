"""What the detectors share: RE2 over bytes, and the positions where a stream may be cut.

A *break* is white space or the punctuation of a CJK sentence. A detector treats the position after a break as it treats
the start of the text, and lists what it reads across a break as `unfinished` patterns. So a text can be cut after any
break at which none of those patterns ends, and the pieces checked alone.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from re import Pattern
from typing import Any, cast

import re2

STOPS = "。、！？，；"
SPACES = r"\t-\r\x1c-\x20\x85\p{Z}"
"""The inside of an RE2 class for what `str.isspace` accepts."""

NOT_BREAK = f"[^{SPACES}{STOPS}]"

_MEMORY = 64 << 20  # A ceiling. Under RE2's default, a list of thousands of words falls back to a far slower engine.


def is_break(character: str) -> bool:
    return character.isspace() or character in STOPS


def to_bytes(text: str) -> bytes:
    """UTF-8, in which a lone surrogate is a character like any other."""
    return text.encode("utf-8", "surrogatepass")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def literal(text: str) -> str:
    """An RE2 pattern for exactly this text."""
    return "".join(each if each.isascii() and each.isalnum() else rf"\x{{{ord(each):x}}}" for each in text)


def either(*patterns: str) -> str:
    return f"(?:{'|'.join(patterns)})"


def compile_longest(pattern: str) -> Pattern[bytes]:
    """An RE2 pattern that prefers the longest match. Give it bytes: with `str`, every call encodes the whole text."""
    return cast(Pattern[bytes], re2.compile(pattern, _options()))


def _options() -> Any:
    options = re2.Options()
    options.longest_match, options.max_mem, options.log_errors = True, _MEMORY, False
    return options


class Sieve:
    """Says in one pass which of several patterns occur at all. Each is compiled alone once it is needed."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._compiled: dict[int, Pattern[bytes]] = {}

    @cached_property
    def _together(self) -> Any:
        together = re2.Set.SearchSet(_options())
        for pattern in self._patterns:
            together.Add(pattern)
        together.Compile()
        return together

    def sift(self, data: bytes) -> Sequence[tuple[int, Pattern[bytes]]]:
        """The index and the compiled form of each pattern that occurs, in their order."""
        present = self._together.Match(data)
        return [(index, self._alone(index)) for index in sorted(present)] if present else ()

    def found_in(self, data: bytes) -> list[int]:
        """Only their indexes, in any order."""
        return self._together.Match(data) or []

    def _alone(self, index: int) -> Pattern[bytes]:
        if index not in self._compiled:
            self._compiled[index] = compile_longest(self._patterns[index])
        return self._compiled[index]


class Cutter:
    """Finds the last position where a text may be cut."""

    def __init__(self, unfinished: Iterable[str]) -> None:
        self._pattern = rf"{either(NOT_BREAK, *unfinished)}*\z"

    @cached_property
    def _held(self) -> Pattern[bytes]:
        return compile_longest(self._pattern)  # RE2 runs a pattern that ends in \z backwards, from the end.

    def in_bytes(self, data: bytes) -> int:
        held = self._held.search(data)
        return held.start() if held else 0

    def in_text(self, text: str) -> int:
        if text.isascii():
            return self.in_bytes(text.encode())
        data = to_bytes(text)
        return len(to_text(data[: self.in_bytes(data)]))
