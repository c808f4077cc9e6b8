"""The setting that names a Python function, with the version of its code."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema

from handrail.core.files.sources import hashes_of, imported_by
from handrail.core.files.text import folder_of
from handrail.core.identity import fingerprint
from handrail.core.imports import import_function


@dataclass(frozen=True, slots=True)
class LoadedFunction:
    reference: str
    value: Callable[..., Any]
    version: str
    """The hash of the file that defines it, and of the user's files that it imports."""
    folder: Path
    """What the reference is relative to."""
    imports: tuple[Path, ...] = ()


def load_function(reference: object, folder: Path) -> LoadedFunction:
    if callable(reference):
        return _given(reference, folder)
    value, module = import_function(reference, folder)
    if not (source := getattr(module, "__file__", None)):
        return LoadedFunction(str(reference), value, "", folder)
    text, imports = Path(source).read_text("latin-1"), imported_by(Path(source), module.__package__ or "")
    version = fingerprint([text, hashes_of(imports)] if imports else text)
    return LoadedFunction(str(reference), value, version, folder, tuple(imports.values()))


def _given(function: Callable[..., Any], folder: Path) -> LoadedFunction:
    """One that a suite holds itself, in Python. What it closes over may be another each time, so its version is too."""
    name = getattr(function, "__qualname__", type(function).__qualname__)
    return LoadedFunction(name, function, f"given-{token_hex(6)}", folder)


def _load(reference: object, info: ValidationInfo) -> LoadedFunction:
    return load_function(reference, folder_of(info).resolve())


Function = Annotated[
    LoadedFunction,
    PlainValidator(_load),
    PlainSerializer(lambda function: f"{function.reference}@{function.version}"),
    WithJsonSchema({"type": "string", "pattern": "^.+:.+$"}),
]
"""A setting that names a user's function."""
