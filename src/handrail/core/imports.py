"""Importing a user's function by its reference.

A permission test starts a process for each call of such a function, so this module loads no third-party library.
"""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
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
def imported_anew(files: Collection[Path], search_path: Sequence[str]) -> Iterator[None]:
    """Inside, these files are run again when they are imported, and `sys.path` starts as `search_path`.

    If that fails, the old modules are put back, since the old code may still import them.
    """
    sources = set(map(str, files))
    old, old_path = _users_modules(sources), list(sys.path)
    _forget({name: file for name, (_, file) in old.items() if file in sources})
    sys.path[:] = search_path
    invalidate_caches()
    try:
        yield
    except BaseException:
        # What has been imported meanwhile may be corrected before the next attempt.
        _forget({name: new[1] for name, new in _users_modules(sources).items() if new != old.get(name)})
        sys.modules.update({name: module for name, (module, _) in old.items()})
        sys.path[:] = old_path
        raise


def _users_modules(sources: Collection[str]) -> dict[str, tuple[ModuleType, str]]:
    """Each with its file. A library may not bear being run twice."""
    found = {}
    for name, module in list(sys.modules.items()):
        file = type(module) is ModuleType and vars(module).get("__file__")
        is_ours = name.partition(".")[0] in sys.stdlib_module_names or name.startswith("handrail.")
        if isinstance(file, str) and file.endswith(".py") and (file in sources or not (is_ours or "-packages" in file)):
            found[name] = module, file
    return found


def _forget(modules: Mapping[str, str]) -> None:
    for name, file in modules.items():
        del sys.modules[name]
        _run.cache_clear()
        with suppress(OSError):  # Python trusts it if the file has the same size and was written in the same second.
            Path(cache_from_source(file)).unlink()


@cache
def _run(file: Path, source: bytes) -> ModuleType:
    """Runs a file once, so that a target, its setup and checks from one file share that file's state."""
    known = sys.modules.get(file.stem)
    if known and getattr(known, "__file__", None) == str(file) and not hasattr(known, "__handrail__"):
        return known  # A neighbour has imported it.
    is_taken = known or file.stem in sys.stdlib_module_names  # A library may yet import `calendar` or `email`.
    module = ModuleType(f"{file.stem}_{sha256(bytes(file) + source).hexdigest()[:16]}" if is_taken else file.stem)
    vars(module).update(__file__=str(file), __handrail__=True)
    sys.modules[module.__name__] = module
    exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    return module
