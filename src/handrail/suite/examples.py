"""The examples that `handrail init` copies."""

from pathlib import Path

import handrail
from handrail.core.problems import InputError, near
from handrail.core.store_names import DEFAULT_STORE
from handrail.suite.new_files import write_new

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
