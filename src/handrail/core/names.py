"""The names of tools and arguments in rules. A ban on a misspelt name would never fire."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import zip_longest
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo

from handrail.core.errors import Problem, near
from handrail.core.settings import Text

_SHORTEST_MISSPELT = 5
_NOT_IN_A_NAME = re.compile(r"[*?,;|()^$\n]")
_NAMESPACE = re.compile(r"^(?:functions|default_api)[.:](?=\w)")  # as GPT and Gemini are shown all their tools
_NO_WILDCARD = re.compile(r"[,;|()^$\\]|[_-]\.[*+]|^\.[*+]")

BY_PATTERN = "`call_count: {like: {tool_matches: PATTERN}, max: 0}`"


def own_names(tool: str) -> list[str]:
    """What `mcp__server__tool` may be called at its server, longest first. Both names may hold `__` themselves."""
    tool = _NAMESPACE.sub("", tool)
    starts = range(len("mcp__x__"), len(tool)) if tool.startswith("mcp__") else ()
    return [tool[start:] for start in starts if tool.endswith("__", 0, start)] or [tool]


def short_name(tool: str) -> str:
    """The last part of a name, by which the tables know a tool."""
    return own_names(tool)[-1]


@lru_cache(maxsize=4096)
def resembles(typed: str, real: str, plurals: bool = True) -> bool:
    """Whether two different names are the same but for case, punctuation, a server's prefix or one slip of the hand.

    Another first letter or digit is no slip: `get_user` is not `set_user`, nor `send_v1` `send_v2`.
    """
    one, other = (re.sub(r"[\W_]", "", name.casefold()) for name in (typed, own_names(real)[0]))
    if typed == real or one == other:
        return typed != real
    same = next((at for at, pair in enumerate(zip_longest(one, other)) if pair[0] != pair[1]))
    if not same or max(len(one), len(other)) < _SHORTEST_MISSPELT:
        return False
    one, other = one[same:], other[same:]
    if one[:1].isdigit() or other[:1].isdigit() or (not plurals and one + other == "s"):
        return False
    swapped = one[1::-1] + one[2:]
    return other in (one[1:], swapped) or other[1:] in (one, one[1:])


class Offered(str):
    """The name of a tool that the agent is known to have, so it is no misspelling of another."""


def _tool_name(name: str, info: ValidationInfo) -> str:
    if found := _NOT_IN_A_NAME.search(name):
        raise Problem(f"has {found[0]!r}, so it is no tool's name. Name each tool by itself, or write {BY_PATTERN}")
    # A policy is written for production, where there may be more tools than a suite offers.
    context = info.context or {}
    if name in (offered := context.get("tools") or ()):
        return Offered(name)
    if offered and (context.get("has_all_tools") or any(resembles(name, each) for each in offered)):
        raise Problem(
            f'names "{name}", which is none of the target\'s tools.{near(name, offered)} '
            f"To ban a tool that is not offered, write {BY_PATTERN}"
        )
    return name


ToolName = Annotated[Text, AfterValidator(_tool_name)]


def _tool_pattern(pattern: str, info: ValidationInfo) -> str:
    if _NO_WILDCARD.search(pattern):
        raise Problem("would match no tool. Write * for any text, as in delete_*, and give each name a list item")
    offered = (info.context or {}).get("tools") or ()
    if "*" in pattern or pattern in offered:
        return pattern
    if meant := next((each for each in offered if resembles(pattern, each)), None):
        raise Problem(f'names "{pattern}", which is none of the target\'s tools. Did you mean "{meant}"?')
    return pattern


ToolPattern = Annotated[Text, AfterValidator(_tool_pattern)]
"""A name in which `*` stands for any text."""


@lru_cache(maxsize=4096)
def is_among(tool: str, patterns: tuple[str, ...], plurals: bool = False) -> bool:
    """A name that is misspelt counts too: a guard that applies to nothing would go unnoticed."""
    if any(fnmatchcase(name, each) for name in (tool, *own_names(tool)) for each in patterns):
        return True
    return any(resembles(each, tool, plurals) for each in patterns if set(each).isdisjoint("*?["))
