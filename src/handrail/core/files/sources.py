"""The user's own Python files that a file imports, directly or through others.

They are found by reading the code. So none is run, an import in a function counts, and every process finds the same.
"""

import ast
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache
from hashlib import sha256
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

_INSTALLED = {"site-packages", "dist-packages"}


def imported_by(file: Path, package: str = "", folders: Sequence[Path] = ()) -> dict[str, Path]:
    """Each by its module's name. Libraries are left out, but for the `package` that the file is in.

    `folders` are where another process will look first.
    """
    found: dict[str, Path] = {}
    seen: set[str] = set()
    waiting = [*_imports_in(_source_of(file), package), *filter(None, [package])]
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        for module, source in modules_in(name, folders, own=package.partition(".")[0]):
            if module not in found and source != file:
                found[module] = source
                inside = module if source.stem == "__init__" else module.rpartition(".")[0]
                waiting += _imports_in(_source_of(source), inside)
    return dict(sorted(found.items()))


def hashes_of(files: dict[str, Path]) -> dict[str, str]:
    return {name: sha256(_source_of(file)).hexdigest()[:16] for name, file in files.items()}


def modules_in(name: str, folders: Sequence[Path], own: str = "") -> Iterator[tuple[str, Path]]:
    """The files that importing a dotted name runs: each package's, and then the module's."""
    top, *rest = name.split(".")
    if top == "handrail" or top in sys.stdlib_module_names:
        return
    file, inside = _located(top, [str(folder) for folder in folders])
    if not (file or inside):
        file, inside = _located_here(top)
    if top != own and any(_INSTALLED.intersection(Path(each).parts) for each in [file, *inside] if each):
        return
    module = top
    while True:
        if file and file.endswith(".py"):
            yield module, Path(file)
        if not (rest and inside):
            return
        module += f".{rest[0]}"
        file, inside = _located(rest.pop(0), inside)


def _located(name: str, folders: list[str]) -> tuple[str | None, list[str]]:
    """A module's file, and if it is a package, its folders."""
    spec = PathFinder.find_spec(name, folders)
    if spec is None or spec.origin is None:  # A folder with no __init__.py is a package too.
        return None, [str(Path(each, name)) for each in folders if Path(each, name).is_dir()]
    return spec.origin, list(spec.submodule_search_locations or ())


def _located_here(name: str) -> tuple[str | None, list[str]]:
    """The same for the module that this process has imported under that name, or would."""
    if module := sys.modules.get(name):
        return vars(module).get("__file__"), list(vars(module).get("__path__", ()))
    spec = find_spec(name)
    return (spec.origin, list(spec.submodule_search_locations or ())) if spec else (None, [])


def _source_of(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:  # Importing it will say so.
        return b""


@lru_cache(maxsize=4096)
def _imports_in(source: bytes, package: str) -> tuple[str, ...]:
    """Dotted names, whose last part may be no module."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return ()
    names = []
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                names += [each.name for each in node.names]
            case ast.ImportFrom():
                origin = "." * node.level + (f"{node.module}." if node.module else "")
                names += [origin + each.name for each in node.names]
            case ast.Call(
                func=ast.Name(id="import_module" | "__import__") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                names.append(name)
    depth = len(package.split(".")) if package else 0
    return tuple(resolve_name(name, package) for name in names if name and len(name) - len(name.lstrip(".")) <= depth)
