"""Hashes that say which case, check, prompt or configuration made a result."""

import json
from collections.abc import Iterator, Mapping
from hashlib import sha256

from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from handrail.core.errors import Problem


def fingerprint(value: object) -> str:
    """A short hash of anything that can be written as JSON. Raises `Problem` for anything else.

    An object's `repr` would not do: it may hold an address that differs in each run, or stay the same as it changes.
    """
    unwritable: list[object] = []
    try:
        try:
            written = to_json(value, bytes_mode="hex", fallback=unwritable.append)
        except PydanticSerializationError:  # A file name that is not UTF-8 can be written only with escapes.
            written = json.dumps(to_jsonable_python(value, bytes_mode="hex", fallback=unwritable.append)).encode()
    except ValueError as error:
        raise Problem(f"has a value that cannot be written as JSON: {error}") from None
    if unwritable:
        raise Problem(
            f"has a value of type {type(unwritable[0]).__name__}, which cannot be written as JSON, so a change to it"
            " would go unnoticed. Use text, numbers, lists, mappings, dataclasses or pydantic models"
        )
    return sha256(written).hexdigest()[:16]


def repeatable(parameters: object) -> object:
    """A check's parameters in the form that is hashed, which is the same in every process."""
    if isinstance(parameters, str):
        return parameters
    if isinstance(parameters, dict):
        return {key: repeatable(value) for key, value in parameters.items()}
    if isinstance(parameters, list | tuple):
        return [repeatable(each) for each in parameters]
    if isinstance(parameters, Iterator):
        raise Problem("has an iterator, which would be empty after it was read once. Give it a list")
    # Each process orders a set of texts in its own way. Numbers have one order, which stored hashes rely on.
    if isinstance(parameters, set | frozenset) and not all(isinstance(each, int | float) for each in parameters):
        return sorted(map(repeatable, parameters), key=fingerprint)
    return parameters


def differences(one: Mapping[str, object], other: Mapping[str, object]) -> list[str]:
    """The parts in which two configurations differ."""
    return [key for key in {**one, **other} if one.get(key) != other.get(key)]
