"""JSON as plain data, with lines."""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from handrail.core.limits import DEEPEST, TOO_DEEP, is_too_deep
from handrail.core.problems import InputError, Key, Problem
from handrail.core.surrogates import well_formed_json
from handrail.files.scalars import number

_BETWEEN_VALUES = re.compile(r"[\s,:]*")


def _no_repeats(pairs: list[tuple[str, Any]]) -> Mapping[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise Problem(f'has the key "{key}" twice')
    return mapping


_DECODER = json.JSONDecoder(object_pairs_hook=_no_repeats, parse_float=number)


def parse_json(text: str, file: Path, line: int) -> Any:
    """The data in a text that starts on this line of the file."""
    try:
        data = _DECODER.decode(well_formed_json(text))
        if text.count("[") + text.count("{") <= DEEPEST or not is_too_deep(data):
            return data
    except json.JSONDecodeError as error:
        where = f"{file}:{line + error.lineno - 1}"
        raise InputError(f"{where}: not valid JSON at column {error.colno}: {error.msg}.{_advice(error)}") from None
    except Problem as problem:
        raise InputError(f"{file}:{line}: {problem.sentence('an object')}") from None
    except ValueError:
        most = sys.get_int_max_str_digits()
        raise InputError(f"{file}:{line}: a number has more than {most:,} digits. Put quotes around it.") from None
    except RecursionError:
        pass
    raise InputError(f"{file}:{line}: the JSON is {TOO_DEEP}. Flatten it, or give that part as text.")


def _advice(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].strip()
    if before == "[" and not after:
        return " A list that spans lines belongs in a .json file; JSON lines have one object on each line."
    if after.startswith(("//", "/*", "#", "```")):
        return " JSON can hold no comment or code fence."
    if re.match(r".?,\s*[]}]", before[-1:] + after):
        return " Remove the comma before the closing bracket."
    return ""


def line_in_json(text: str, path: Sequence[Key]) -> int:
    """The line of the value at a path in valid JSON, or of its nearest parent that is there."""
    marked = start = _next_value(text, 0)
    for step in path:
        marked, start = next((at for key, at in _members(text, start) if key == step), (marked, start))
    return text.count("\n", 0, marked) + 1


def _members(text: str, start: int) -> Iterator[tuple[Key, tuple[int, int]]]:
    """Each key or index of the value at `start`, with where that member and its own value begin."""
    if text[start] not in "[{":
        return
    end = start + 1
    for index in count():
        member = value = _next_value(text, end)
        if text[member] in "]}":
            return
        key = index
        if text[start] == "{":
            key, end = _DECODER.raw_decode(text, member)
            value = _next_value(text, end)
        yield key, (member, value)
        _, end = _DECODER.raw_decode(text, value)


def _next_value(text: str, position: int) -> int:
    gap = _BETWEEN_VALUES.match(text, position)
    return gap.end() if gap else position
