"""A tool call's arguments, and results that are data, as the text that checks are shown."""

import json
from collections import deque
from collections.abc import Mapping, Set, ValuesView
from contextlib import suppress
from copy import copy
from dataclasses import asdict, is_dataclass
from enum import Enum
from typing import Any

from pydantic import BaseModel

_SCALARS = (str, int, float, type(None))


def as_json(data: object) -> str:
    return json.dumps(_as_data(data), ensure_ascii=False)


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


def _as_data(value: object) -> object:
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, Enum):  # Rules name the value, which is what the model sent.
        return _as_data(value.value)
    if isinstance(value, Mapping):
        return {_as_key(key): _as_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple | Set | deque | ValuesView):
        return [_as_data(item) for item in value]
    if isinstance(value, BaseModel):
        return _as_data(value.model_dump())
    if is_dataclass(value) and not isinstance(value, type):
        return _as_data(vars(value) if hasattr(value, "__dict__") else asdict(value))
    return value.decode(errors="replace") if isinstance(value, bytes | bytearray) else str(value)
