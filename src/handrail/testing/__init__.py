"""Handrail in pytest."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from handrail.testing.asserting import aassert_passes, assert_passes

__all__ = ["aassert_passes", "assert_passes"]


def __getattr__(name: str) -> object:
    # Every pytest that has Handrail installed imports this package, to reach the plugin.
    if name in __all__:
        return getattr(import_module("handrail.testing.asserting"), name)
    raise AttributeError(f"module 'handrail.testing' has no attribute {name!r}")
