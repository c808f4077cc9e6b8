"""A framework's objects as the plain data that `providers.messages` reads and edits, and as objects again."""

import json
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel

from handrail.providers.draft import BadCall, read_call
from handrail.providers.fields import Json, carries_nothing

DENIED = "handrail_denied"
"""The only argument of a call whose own were withheld. It holds the message, and such a call is never made."""
UNREADABLE = "The call was denied. Its arguments are not a JSON object."


def dump(value: Any, inner: Callable[[Any], Any] | None = None) -> Any:
    """A copy in lists and dicts. `inner` dumps what is inside it."""
    inner = inner or dump
    if isinstance(value, BaseModel) or (is_dataclass(value) and not isinstance(value, type)):
        return Dump(value, inner=inner)
    if isinstance(value, Mapping):
        return {key: inner(each) for key, each in value.items()}
    return list(map(inner, value)) if isinstance(value, list | tuple) else value


class Dump(dict[str, Any]):
    """All the fields of an object, so that one that is new is read too.

    Args:
        origin: A pydantic model, a dataclass or a mapping. It is never changed.
        names: The reader's name for a field, where that differs. None leaves the field out.
        inner: Dumps each value.
        more: Keys that the reader needs, beside the fields or in their place.
    """

    def __init__(
        self,
        origin: Any,
        names: Mapping[str, str | None] | None = None,
        inner: Callable[[Any], Any] = dump,
        **more: Any,
    ) -> None:
        given = dict(_fields_of(origin))
        self.origin = origin
        self._keys = {name: key for name in given if (key := (names or {}).get(name, name.lstrip("_")))}
        self._given = {key: given[name] for name, key in self._keys.items()} | more
        super().__init__({key: inner(value) for key, value in self._given.items()})

    def restored(self) -> Any:
        """The object itself, or a copy with the edits. A field that was left out is empty."""
        changes = {}
        for name, key in self._keys.items():
            old = self._given[key]
            if (new := restored(self[key]) if key in self else _emptied(old)) is not old and new != old:
                changes[name] = new
        if not changes:
            return self.origin
        if isinstance(self.origin, BaseModel):
            return self.origin.model_copy(update=changes)
        if isinstance(self.origin, Mapping):
            return {**self.origin, **changes}
        vars(edited := copy(self.origin)).update(changes)
        return edited


def restored(data: Any) -> Any:
    if isinstance(data, Dump):
        return data.restored()
    if isinstance(data, dict):
        return {key: restored(each) for key, each in data.items()}
    return list(map(restored, data)) if isinstance(data, list) else data


def labels(**fields: Any) -> Json:
    """Those of the fields that can go out before any guard has seen them."""
    return {key: value for key, value in fields.items() if value and carries_nothing(key, value)}


def arguments_in(given: object) -> Mapping[str, Any]:
    try:
        return read_call("tool", given).arguments
    except BadCall:
        return {DENIED: UNREADABLE}


def withhold_unreadable(call: Json, key: str) -> None:
    """The reader refuses a whole reply for such a call, where an agent can tell its model and go on."""
    if DENIED in (arguments := arguments_in(call.get(key))):
        call[key] = json.dumps(arguments)


def _fields_of(origin: Any) -> Iterable[tuple[str, Any]]:
    if isinstance(origin, BaseModel):
        return origin
    if isinstance(origin, Mapping):
        return origin.items()
    return [(each.name, getattr(origin, each.name)) for each in fields(origin)]


def _emptied(value: object) -> object:
    return next((kind() for kind in (str, bytes, list, dict) if isinstance(value, kind)), None)
