"""A tool call's arguments, and results that are data, as the text that checks are shown."""

import json
import re
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from copy import copy
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

from pydantic import BaseModel

_SCALARS = (str, int, float, type(None))
_LAZY = (Iterator, AsyncIterator, Awaitable)
_PLACEHOLDER = re.compile(r"<\S+ .*>")


class Unreadable(Exception):
    """Names the type of an object whose text is not what it holds, such as a generator or an HTTP response."""


def as_json(data: object, other: Callable[[object], str] = str) -> str:
    """`other` gives the text of an object that is no data."""
    return json.dumps(_as_data(data, other), ensure_ascii=False)


def own_text(value: object) -> str:
    """Raises `Unreadable`."""
    if hasattr(value, "to_image_content") or hasattr(value, "to_audio_content"):  # An MCP server's media has no text.
        return type(value).__name__
    text = str(value)
    if isinstance(value, _LAZY) or (type(value).__str__ is object.__str__ and _PLACEHOLDER.fullmatch(text)):
        raise Unreadable(type(value).__name__)
    return text


def plain_data(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A copy that holds only JSON's types, which nobody can change between the decision and its record."""
    data: dict[str, Any] = json.loads(as_json(arguments))
    return data


def read_masked(text: str, original: Mapping[str, Any]) -> dict[str, Any] | None:
    """Redacted arguments as data again. None if a mask stands anywhere but inside their text values."""
    try:
        arguments = json.loads(text)
    except ValueError:
        return None
    return arguments if isinstance(arguments, dict) and arguments.keys() == original.keys() else None


def in_types_of(original: Any, masked: Any) -> Any:
    """A redacted argument as its function expects it: with the models, dataclasses and tuples that it had."""
    if _as_data(original) == masked:
        return original
    if isinstance(masked, list) and type(original) in (list, tuple):
        return type(original)(map(in_types_of, original, masked))
    if not isinstance(masked, dict):
        return masked
    if isinstance(original, Mapping):
        return {key: in_types_of(original.get(key), item) for key, item in masked.items()}
    twin = copy(original)
    for key, item in masked.items():
        with suppress(AttributeError):
            object.__setattr__(twin, key, in_types_of(getattr(original, key), item))
    return twin if _as_data(twin) == masked else masked  # A mask may cover a key, or a field that cannot be set.


def _as_key(key: object) -> object:
    return plain if isinstance(plain := _as_data(key), _SCALARS) else str(key)


def _as_data(value: object, other: Callable[[object], str] = str) -> object:
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, Enum):  # Rules name the value, which is what the model sent.
        return _as_data(value.value, other)
    if isinstance(value, Sequence) and hasattr(value, "keys"):  # A database's row.
        value = dict(zip(value.keys(), value, strict=False))
    if isinstance(value, Mapping):
        return {_as_key(key): _as_data(item, other) for key, item in value.items()}
    if isinstance(value, list | tuple | Set | deque | ValuesView):
        return [_as_data(item, other) for item in value]
    if isinstance(value, BaseModel):
        return _as_data(value.model_dump(), other)
    if is_dataclass(value) and not isinstance(value, type):
        declared = {each.name: getattr(value, each.name, None) for each in fields(value)}  # They may be in slots.
        return _as_data(declared | getattr(value, "__dict__", {}), other)
    return value.decode(errors="replace") if isinstance(value, bytes | bytearray) else other(value)
