"""Importing a user's function by its reference.

A permission test starts a process for each call of such a function, so this module loads no third-party library.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from hashlib import sha256
from importlib import import_module, invalidate_caches
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from typing import Any

from handrail.core.errors import Problem, explain, near


def import_function(reference: object, folder: Path) -> tuple[Callable[..., Any], ModuleType]:
    """The function that `FILE.py:NAME` or `package.module:NAME` names from `folder`, and its module."""
    origin, _, name = str(reference).rpartition(":")
    if not origin or not name.isidentifier():
        raise Problem(f"should be FILE.py:NAME or package.module:NAME, not {reference!r}")
    file = folder / origin if origin.endswith(".py") else None
    if file and not file.is_file():
        raise Problem(f'names the file "{origin}", which is not in {folder}')
    # As for a script, the code can import its neighbours.
    if (home := str(file.parent if file else folder)) not in sys.path:
        sys.path.append(home)
    try:
        module = _run(file, file.read_bytes()) if file else import_module(origin)
    except (Exception, SystemExit) as error:
        raise Problem(f'cannot load "{origin}": {explain(error)}') from None
    if not callable(value := getattr(module, name, None)):
        defined = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise Problem(f'names "{name}", which is no function in {origin}.{near(name, defined)}')
    return value, module


@contextmanager
def imported_anew(files: Iterable[Path], search_path: list[str]) -> Iterator[None]:
    """Inside, these files are run again when they are imported, with `sys.path` as it was before the first time.

    If that fails, the old modules are put back, since the old code may still import them.
    """
    sources = {str(file) for file in files if file.suffix == ".py"}

    def modules(is_meant: Callable[[str], bool]) -> dict[str, ModuleType]:
        known = ((name, each) for name, each in list(sys.modules.items()) if type(each) is ModuleType)
        return {name: each for name, each in known if is_meant(vars(each).get("__file__") or "")}

    old, old_path = modules(sources.__contains__), list(sys.path)
    for name in old:
        del sys.modules[name]
    for source in sources:
        with suppress(OSError):  # Python trusts it if the file has the same size and was written in the same second.
            Path(cache_from_source(source)).unlink()
    _run.cache_clear()
    invalidate_caches()
    sys.path[:] = search_path
    try:
        yield
    except BaseException:
        # What was imported for the first time may be corrected before the next attempt.
        added = tuple(f"{each}{os.sep}" for each in sys.path if each not in search_path)
        for name in modules(lambda file: file.startswith(added) and "site-packages" not in file):
            del sys.modules[name]
        sys.modules.update(old)
        sys.path[:] = old_path
        raise


@cache
def _run(file: Path, source: bytes) -> ModuleType:
    """Runs a file once, so that a target, its setup and checks from one file share that file's state."""
    known = sys.modules.get(file.stem)
    if known and getattr(known, "__file__", None) == str(file) and not hasattr(known, "__handrail__"):
        return known  # A neighbour has imported it.
    module = ModuleType(f"{file.stem}_{sha256(bytes(file) + source).hexdigest()[:16]}" if known else file.stem)
    vars(module).update(__file__=str(file), __handrail__=True)
    sys.modules[module.__name__] = module
    exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    return module
