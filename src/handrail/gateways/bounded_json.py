"""JSON from outside, within bounds that its size alone does not give.

`[{},{},…]` takes thirty times its size in memory, and what is nested deeply breaks whatever walks or writes it next.
"""

import json
import re
from typing import Any

from handrail.core.limits import is_too_deep
from handrail.core.problems import Problem

MOST_VALUES = 1_000_000
DEEPEST = 128

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


class OutOfBounds(Problem):
    """It may well be JSON, but it is not read."""


def read_json(text: str, decoder: json.JSONDecoder) -> Any:
    """Raises `OutOfBounds`, or another `ValueError` for what is not JSON."""
    if len(text) > MOST_VALUES and _count_values(text) > MOST_VALUES:
        raise OutOfBounds(f"has more than {MOST_VALUES:,} values")
    try:
        data = decoder.decode(text)
        if text.count("[") + text.count("{") <= DEEPEST or not is_too_deep(data, DEEPEST):
            return data
    except RecursionError:
        pass
    raise OutOfBounds(f"is nested more than {DEEPEST} levels deep")


def _count_values(text: str) -> int:
    """Each one follows a comma or an opening bracket that is not in a string. The count is exact up to the limit."""
    bare = _STRING.sub("", text, count=2 * MOST_VALUES)  # A value may be a string, and have another as its key.
    return bare.count(",") + bare.count("[") + bare.count("{")
