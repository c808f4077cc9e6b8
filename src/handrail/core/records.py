"""Copying a frozen record, for the code that does so with every chunk and every decision."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dataclasses import replace as copy_with  # So that the names and types of the changes are checked.
else:
    _new, _set = object.__new__, object.__setattr__

    def copy_with(record, /, **changes):
        """`dataclasses.replace` without the constructor, for a record that has no slots and caches nothing."""
        copy = _new(type(record))
        _set(copy, "__dict__", record.__dict__ | changes)
        return copy


__all__ = ["copy_with"]
