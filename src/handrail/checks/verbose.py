"""The project's own regular expressions, which are verbose, ignore case and are compiled on first use."""

import re
from functools import cache


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    """Every repeat in such a pattern must be bounded or possessive, which keeps a scan linear."""
    return re.compile(pattern, re.VERBOSE | re.IGNORECASE)
