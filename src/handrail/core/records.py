"""Copying a frozen record, for the code that does so with every chunk and every decision."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dataclasses import replace as copy_with  # So that the names and types of the changes are checked.
else:

    def copy_with(record, /, **changes):
        """`dataclasses.replace` without the constructor, for a record that has no slots and caches nothing."""
        copy = object.__new__(type(record))
        object.__setattr__(copy, "__dict__", record.__dict__ | changes)
        return copy


__all__ = ["copy_with"]
