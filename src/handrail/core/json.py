"""The decoder for JSON that comes from outside. It imports little, because a hook loads it for every tool call."""

import json
import re
import sys
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn

from handrail.core.errors import Problem
from handrail.core.limits import is_too_deep

MOST_VALUES = 1_000_000  # `[{},{},…]` takes thirty times its size in memory.
DEEPEST = 128  # What is nested more deeply breaks whatever walks or writes it next.

_STRING = re.compile(r'"(?>[^"\\]++|\\.)*+"?', re.DOTALL)


class NotJson(Problem):
    """A syntax error."""

    syntax: json.JSONDecodeError
    """Says where it is."""


class OutOfBounds(Problem):
    """The text may well be JSON, but it has too many values or is nested too deeply."""


class RepeatedKey(Problem):
    """Parsers disagree on which of two equal keys wins, so a check could pass one value and a tool act on the other."""

    repeated: str


def decode_json(
    text: str,
    *,
    repeats: bool = False,
    constants: bool = True,
    parse_float: Callable[[str], object] | None = None,
    deepest: int = DEEPEST,
    most_values: int = MOST_VALUES,
) -> Any:
    """The value of a JSON text. Raises a `Problem`, whose message never quotes the text.

    Args:
        text: One JSON value.
        repeats: Accept a repeated key, and keep its last value. This is faster, and is safe only where the value is
            encoded again before anything else reads it.
        constants: Accept `NaN` and `Infinity`, which Python writes although JSON has neither.
        parse_float: Makes the value of a number that has a fraction or an exponent.
        deepest: How many levels of nesting to accept.
        most_values: How many values to accept.
    """
    if len(text) > most_values and _count_values(text, most_values) > most_values:
        raise OutOfBounds(f"has more than {most_values:,} values")
    try:
        data = _decoder(repeats, constants, parse_float).decode(text)
        is_shallow = len(text) <= 2 * deepest or text.count("[") + text.count("{") <= deepest
        if is_shallow or not is_too_deep(data, deepest):
            return data
    except json.JSONDecodeError as error:
        problem = NotJson("is not valid JSON")
        problem.syntax = error
        raise problem from None
    except Problem:
        raise
    except ValueError:
        raise Problem(f"has a number with more than {sys.get_int_max_str_digits():,} digits") from None
    except RecursionError:
        pass
    raise OutOfBounds(f"is nested more than {deepest} levels deep")


@cache
def _decoder(repeats: bool, constants: bool, parse_float: Callable[[str], object] | None) -> json.JSONDecoder:
    return json.JSONDecoder(
        object_pairs_hook=None if repeats else _without_repeats,
        parse_constant=None if constants else _refuse_constant,
        parse_float=parse_float,
    )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(data := dict(pairs)) < len(pairs):
        problem = RepeatedKey("has the same key twice in one object")
        [(problem.repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise problem
    return data


def _refuse_constant(name: str) -> NoReturn:
    raise Problem(f"has {name}, which is not a JSON value")


def _count_values(text: str, most: int) -> int:
    """Each value follows a comma or an opening bracket that is not in a string. The count is exact up to `most`."""
    bare = _STRING.sub("", text, count=2 * most)  # A value may be a string, and have another as its key.
    return bare.count(",") + bare.count("[") + bare.count("{")
