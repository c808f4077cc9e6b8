"""The limits on what users bring, which are meant to be above any real need. docs/security.md lists them."""

from typing import Any

MB = 2**20

LARGEST_FILE = 64 * MB
LARGEST_YAML = 8 * MB  # Some of it needs a parser that is written in Python, and takes seconds for each.
LONGEST_LINE = 32 * MB
LARGEST_WORKBOOK = 128 * MB  # unpacked

MOST_VALUES = 5_000_000
MOST_COLUMNS = 16_384  # as in a spreadsheet
DEEPEST = 64  # Validating, hashing and storing all recurse, and some of them give up at 200 levels.

MOST_TURNS = 1_000
MOST_LOGGED = 100_000  # messages in one conversation of a log
MOST_STEPS = 1_000
MOST_CALLS = 1_000
MOST_CHOICES = 128
MOST_REPEATS = 10_000
MOST_AT_ONCE = 10_000

TOO_DEEP = f"nested more than {DEEPEST} levels deep"


def is_too_deep(data: object, deepest: int = DEEPEST) -> bool:
    level: list[Any] = [data]
    for _ in range(deepest + 1):
        # By identity, since data from a user's code may hold itself.
        holders = {id(each): each for each in level if isinstance(each, (dict, list))}.values()
        if not holders:
            return False
        level = [item for each in holders for item in (each.values() if isinstance(each, dict) else each)]
    return True
