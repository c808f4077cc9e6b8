"""The files that Handrail writes for a user: JSON Schemas and examples."""

import json
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import create_model

import handrail
from handrail.core.errors import InputError, near
from handrail.core.files.replacement import replace_file
from handrail.core.files.text import writing
from handrail.core.schema import schema_of
from handrail.core.store_names import DEFAULT_STORE
from handrail.evals.suite.case import Case
from handrail.evals.suite.case_files import CaseFile
from handrail.evals.suite.settings import SuiteSettings
from handrail.policy.settings import Policy


def suite_schema() -> dict[str, Any]:
    cases = (list[Case | CaseFile], SuiteSettings.model_fields["cases"])
    return schema_of(create_model("Suite", __base__=SuiteSettings, __doc__=SuiteSettings.__doc__, cases=cases))


Kind = Literal["suite", "policy"]

# Not the store's folder, which git ignores: the line has to resolve in a colleague's clone too.
_FOLDER = Path(".handrail-schemas")


@cache
def schema_text(kind: Kind) -> str:
    return json.dumps(suite_schema() if kind == "suite" else schema_of(Policy), indent=2) + "\n"


def link_schema(kind: Kind, folder: Path) -> str:
    """Writes this version's schema under `folder`. Gives the first line, with its line end, for a file in `folder`."""
    file = _FOLDER / f"{kind}.json"
    with writing(folder):
        (folder / _FOLDER).mkdir(parents=True, exist_ok=True)
        replace_file(folder / file, schema_text(kind).encode())
    return f"# yaml-language-server: $schema={file.as_posix()}\n"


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
            with writing(file):
                replace_file(file, line.encode() + content)
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be written: {error.strerror}.") from None
    return list(contents)


_PACKAGE = Path(handrail.__file__).parent
_IN_WHEEL, _IN_CHECKOUT = _PACKAGE / "_examples", _PACKAGE.parents[1] / "examples"
_HOME = _IN_WHEEL if _IN_WHEEL.is_dir() else _IN_CHECKOUT
_LEFT_BY_RUNS = {"__pycache__", DEFAULT_STORE, "out"}


def example_names() -> list[str]:
    return sorted(each.name for each in _HOME.iterdir() if each.is_dir() and each.name not in _LEFT_BY_RUNS)


def copy_example(name: str, folder: Path) -> list[Path]:
    if name not in (names := example_names()):
        raise InputError(f'--example: there is no example "{name}".{near(name, names)}')
    files = sorted(each.relative_to(_HOME / name) for each in (_HOME / name).rglob("*") if each.is_file())
    wanted = [file for file in files if _LEFT_BY_RUNS.isdisjoint(file.parts)]
    return write_new({folder / file: (_HOME / name / file).read_bytes() for file in wanted})
