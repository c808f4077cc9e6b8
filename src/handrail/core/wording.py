"""Phrases that reasons and reports share."""

from collections.abc import Sequence

_MOST_LISTED = 5


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(items: Sequence[str]) -> str:
    """The first few items, and how many more there are."""
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def listing(names: Sequence[str], most: int = 3) -> str:
    """Names as they stand in a sentence."""
    shown = [*names[:most], f"{len(names) - most:,} more"] if len(names) > most + 1 else names
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
