"""Reading, comparing and showing JSON values."""

import json
import re
from collections.abc import Mapping
from typing import Any, Literal, NoReturn

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_FIRST_FENCE = re.compile(r"```(?:json)?(.*?)```", re.DOTALL | re.IGNORECASE)
_OPENING = re.compile(r"[{\[]")
_LONGEST_SHOWN = 80

Extract = Literal["fenced", "first"]


def parse(text: str, code_fence: bool, extract: Extract | None = None) -> Any:
    """The value of strict JSON. Raises `JSONDecodeError`, or `ValueError` for what a lenient parser would accept."""
    if extract and (fenced := _FIRST_FENCE.search(text)):
        text = fenced[1]
    # Only the first bracket is tried, since a later one may open a sound part of broken JSON.
    if extract == "first" and (opening := _OPENING.search(text)):
        text = text[opening.start() : json.JSONDecoder().raw_decode(text, opening.start())[1]]
    if code_fence and (fenced := _FENCED.fullmatch(text.strip())):
        text = fenced[1]
    return json.loads(text, parse_constant=_no_constant, object_pairs_hook=_no_repeats)


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Parsers disagree on which of two equal keys wins, so a check could pass one value while a tool acts on the other.
    if len(value := dict(pairs)) < len(pairs):
        raise ValueError("an object repeats a key")
    return value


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


def shown(value: object) -> str:
    """The value as JSON, shortened to stand in a reason."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[: _LONGEST_SHOWN - 1]}…"
