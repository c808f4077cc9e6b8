"""Unified diffs in which every change shows, also one of line endings alone."""

import re
from difflib import unified_diff

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
NO_LINE_END = "\\ No line break at the end"


def diff_lines(before: str, after: str, context: int = 3) -> list[str]:
    """The hunks, without the two lines that name the files. A carriage return stays a part of its line."""
    if before and after and not before.endswith("\n") and not after.endswith("\n"):
        before, after = f"{before}\n", f"{after}\n"  # Neither has one, so it is no change.
    lines = []
    for line in list(unified_diff(_LINE.findall(before), _LINE.findall(after), n=context))[2:]:
        lines += [line[:-1]] if line.endswith("\n") else [line, NO_LINE_END]
    return lines
