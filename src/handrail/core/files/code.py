"""The setting that names a Python function, with the version of its code."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from secrets import token_hex
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema

from handrail.core.errors import Problem
from handrail.core.files.sources import hashes_of, imported_by
from handrail.core.files.text import folder_of
from handrail.core.identity import fingerprint
from handrail.core.imports import import_function, imported_anew

_loaded: dict[tuple[tuple[str, Path], ...], dict[str, str]] = {}
"""The files of each function that has been loaded, with the hashes that they had then."""


@dataclass(frozen=True, slots=True)
class LoadedFunction:
    reference: str
    value: Callable[..., Any]
    version: str
    """The hash of the file that defines it, and of the user's files that it imports."""
    folder: Path
    """What the reference is relative to."""
    imports: tuple[Path, ...] = ()

    def taking_messages(self, *optional: str) -> "LoadedFunction":
        """Raises `Problem` unless it can be called with messages, and with those `optional` keywords that it names."""
        try:
            signature = inspect.signature(self.value)
            signature.bind([], **dict.fromkeys(signature.parameters.keys() & optional))
        except (TypeError, ValueError) as error:
            others = "".join(f" or (messages, {name})" for name in optional)
            raise Problem(f"should take (messages){others}: {error}") from None
        return self


def load_function(reference: object, folder: Path) -> LoadedFunction:
    if callable(reference):
        return _given(reference, folder)
    value, module = import_function(reference, folder)
    if module.__name__ == "__main__" and not hasattr(module, "__file__"):  # A notebook's cell is in no file.
        return replace(_given(value, folder), reference=str(reference))
    if not (source := getattr(module, "__file__", None)):
        return LoadedFunction(str(reference), value, "", folder)
    text, imports = Path(source).read_text("latin-1"), imported_by(Path(source), module.__package__ or "")
    version = fingerprint([text, hashes_of(imports)] if imports else text)
    if module.__name__ != "__main__":
        files = {"": Path(source), **imports}
        _loaded.setdefault(tuple(files.items()), hashes_of(files))
    return LoadedFunction(str(reference), value, version, folder, tuple(imports.values()))


def forget_edited_code() -> None:
    """A process that lives on, such as a notebook's, would run the old code under the new file's version."""
    for files in [files for files, hashes in _loaded.items() if hashes_of(dict(files)) != hashes]:
        with imported_anew([file for _, file in files], list(sys.path)):
            del _loaded[files]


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
