"""Reading, comparing and printing JSON values."""

import json
import math
import re
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal

from handrail.core.json import decode_json

_FENCE = re.compile(r"(```++|~~~++)[ \t]*+(?:json[c5]?\b)?\s*+", re.IGNORECASE)
_OPENING = re.compile(r"[{\[]")
_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.([0-9]+))?")
_LONGEST_SHOWN = 80

Extract = Literal["fenced", "first"]


def parse(text: str, code_fence: bool, extract: Extract | None = None) -> Any:
    """The value of strict JSON. Raises `NotJson`, or another `Problem` for what a lenient parser would accept."""
    # Only the first bracket is tried, since a later one may open a sound part of broken JSON.
    first = opening.start() if extract and (opening := _OPENING.search(text)) else len(text)
    fence = _FENCE.search(text) if extract or code_fence else None
    if fence and not first < fence.start() < _end_of_value(text, first):  # A string may hold a fence.
        end = text.find(fence[1], _end_of_value(text, fence.end()))
        is_all = not text[: fence.start()].strip() and not text[end:].strip().strip(fence[1][0])
        if end >= 0 and (extract or is_all):
            text = text[fence.end() : end]
    if extract == "first" and (opening := _OPENING.search(text)):
        end = _end_of_value(text, opening.start())
        text = text[opening.start() : end if end > opening.start() else None]
    return decode_json(text, constants=False)


def _end_of_value(text: str, start: int) -> int:
    """Its start, if it is no JSON. Decoding it then says what is wrong."""
    with suppress(ValueError, RecursionError):
        return json.JSONDecoder().raw_decode(text, start)[1]
    return start


def is_number(value: object) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def members(value: object) -> Collection[Any]:
    return value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()


def keys_in(value: object) -> Iterator[str]:
    """At any depth."""
    yield from map(str, value) if isinstance(value, Mapping) else ()
    for member in members(value):
        yield from keys_in(member)


def agrees(value: object, expected: object, *, partly: bool = False) -> bool:
    """Equality as JSON has it, where true is not 1. With `partly`, objects may have more keys than expected."""
    if isinstance(value, Mapping) and isinstance(expected, Mapping):
        return (partly or len(value) == len(expected)) and all(
            key in value and agrees(value[key], each, partly=partly) for key, each in expected.items()
        )
    if isinstance(value, list | tuple) and isinstance(expected, list | tuple):
        pairs = zip(value, expected, strict=True)
        return len(value) == len(expected) and all(agrees(*pair, partly=partly) for pair in pairs)
    return isinstance(value, bool) == isinstance(expected, bool) and value == expected


def alike(value: object, typed: object) -> bool:
    """They agree, or one is text that spells the other. An id such as 104 is a number in YAML, and text to a model."""
    if isinstance(value, str) == isinstance(typed, str):
        return agrees(value, typed)
    text, other = (value, typed) if isinstance(value, str) else (typed, value)
    if isinstance(other, bool) or not isinstance(other, int | float):
        return str(text).lower() == json.dumps(other, ensure_ascii=False, default=str).lower()
    if not (number := _DECIMAL.fullmatch(str(text))) or Decimal(number[0]) != Decimal(str(other)):
        return False
    # "500.00" is the amount 500, but "1.1" is not the version 1.10.
    return other == int(other) or len(number[1] or "") >= len(str(other).partition(".")[2])


def holds(value: object, banned: object) -> bool:
    """Whether a value has what is banned, erring towards yes: as text or not, among other keys, or in a list."""
    if isinstance(value, Mapping) and isinstance(banned, Mapping):
        return all(key in value and holds(value[key], each) for key, each in banned.items())
    if isinstance(banned, list | tuple) and banned:
        return (all if isinstance(value, list | tuple) else any)(holds(value, each) for each in banned)
    return alike(value, banned) or (isinstance(value, list | tuple) and any(holds(each, banned) for each in value))


def hashable(value: object) -> Hashable:
    """A value that is equal to another's exactly if the two agree."""
    if isinstance(value, Mapping):
        return frozenset((key, hashable(each)) for key, each in value.items())
    if isinstance(value, list | tuple):
        return "list", *map(hashable, value)
    return isinstance(value, bool), value if isinstance(value, Hashable) else repr(value)


def shown(value: object) -> str:
    """The value as JSON, shortened to stand in a reason."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[: _LONGEST_SHOWN - 1]}…"
