"""Finding checks by name."""

from functools import cache, lru_cache
from importlib import import_module

from handrail.core.check import CheckKind

# Each lists its checks in `FAMILIES`. They are named and not imported, so that a guard with only code checks never
# loads the judges' HTTP client.
_PACKAGES = ("handrail.checks", "handrail.judges")


@lru_cache(maxsize=1024)
def find_kind(name: str) -> CheckKind | None:
    return next((kinds[name] for kinds in map(_kinds_in, _PACKAGES) if name in kinds), None)


def all_kinds() -> dict[str, CheckKind]:
    return {name: kind for package in _PACKAGES for name, kind in _kinds_in(package).items()}


def families() -> dict[str, tuple[CheckKind, ...]]:
    return {name: kinds for package in _PACKAGES for name, kinds in import_module(package).FAMILIES.items()}


@cache
def _kinds_in(package: str) -> dict[str, CheckKind]:
    return {kind.name: kind for kinds in import_module(package).FAMILIES.values() for kind in kinds}
