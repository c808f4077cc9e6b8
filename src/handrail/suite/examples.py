"""The files that `handrail init` writes."""

from collections.abc import Collection, Mapping
from pathlib import Path

import handrail
from handrail.core.problems import InputError, near
from handrail.suite.schema_line import Kind, link_schema

_PACKAGE = Path(handrail.__file__).parent
_IN_WHEEL, _IN_CHECKOUT = _PACKAGE / "_examples", _PACKAGE.parents[1] / "examples"
_HOME = _IN_WHEEL if _IN_WHEEL.is_dir() else _IN_CHECKOUT
_LEFT_BY_RUNS = {"__pycache__", ".handrail", "out"}
_KINDS: dict[str, Kind] = {"suite.yaml": "suite", "policy.yaml": "policy"}


def example_names() -> list[str]:
    return sorted(each.name for each in _HOME.iterdir() if each.is_dir() and each.name not in _LEFT_BY_RUNS)


def copy_example(name: str, folder: Path) -> list[Path]:
    if name not in (names := example_names()):
        raise InputError(f'--example: there is no example "{name}".{near(name, names)}')
    files = sorted(each.relative_to(_HOME / name) for each in (_HOME / name).rglob("*") if each.is_file())
    wanted = [file for file in files if _LEFT_BY_RUNS.isdisjoint(file.parts)]
    return write_new({folder / file: (_HOME / name / file).read_bytes() for file in wanted})


def refuse_to_overwrite(files: Collection[Path]) -> None:
    if taken := next((file for file in files if file.is_symlink() or file.exists()), None):
        raise InputError(f"{taken} exists already, so nothing was written. Name another folder.")


def write_new(contents: Mapping[Path, bytes]) -> list[Path]:
    """Writes every file, or none if one would be overwritten. Suites and policies get their schema line."""
    try:
        refuse_to_overwrite(contents)
        for file, content in contents.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            line = link_schema(_KINDS[file.name], file.parent) if file.name in _KINDS else ""
            file.write_bytes(line.encode() + content)
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be written: {error.strerror}.") from None
    return list(contents)
