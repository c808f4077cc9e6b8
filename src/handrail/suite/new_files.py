"""Writing files for a user, with no harm to those that are there."""

from collections.abc import Collection, Mapping
from pathlib import Path

from handrail.core.problems import InputError
from handrail.suite.schema_line import Kind, link_schema

_KINDS: dict[str, Kind] = {"suite.yaml": "suite", "policy*.yaml": "policy"}


def refuse_to_overwrite(files: Collection[Path]) -> None:
    if taken := next((file for file in files if file.is_symlink() or file.exists()), None):
        raise InputError(f"{taken} exists already, so nothing was written. Name another folder.")


def write_new(contents: Mapping[Path, bytes]) -> list[Path]:
    """Writes every file, or none if one would be overwritten. Suites and policies get their schema line."""
    try:
        refuse_to_overwrite(contents)
        for file, content in contents.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            line = "".join(link_schema(kind, file.parent) for glob, kind in _KINDS.items() if file.match(glob))
            file.write_bytes(line.encode() + content)
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be written: {error.strerror}.") from None
    return list(contents)
