"""From JMESPath to JSONPath, for the expressions that both can say."""

import json
import re
from dataclasses import dataclass

from handrail.core.problems import Problem

_NAME = r'[A-Za-z_]\w*|"[^"\\]*"'
_LITERAL = r"`[^`]*`|'[^'\\]*'"
_STEP = re.compile(
    rf"""
    \.? (?P<name> {_NAME} )
    | \[ (?P<index> -?\d+ ) \]
    | (?P<each> \[\*?\] | \.?\* | \[ -?\d* : -?\d* \] )
    | \[\? (?P<filter> (?: {_LITERAL} | \[-?\d+\] | [^][`'] )+ ) \]
    """,
    re.VERBOSE,
)
_IN_FILTER = re.compile(
    rf"(?P<literal>{_LITERAL})|(?P<field>(?:{_NAME})(?:\.(?:{_NAME})|\[-?\d+\])*(?!\w*\s*\())|(?P<sign>[=!<>]=|&&|\|\||[<>()!@\s])"
)
_LENGTH = re.compile(r"length\((.*)\)|(.*?)\|\s*length\(@\)", re.DOTALL)
_OPERAND_BEFORE, _OPERAND_AFTER = re.compile(r"[=<>]\s*\Z"), re.compile(r"\s*([=!]=|[<>])")


@dataclass(frozen=True, slots=True)
class Query:
    path: str
    collects: bool
    """Its value is the list of all that the path finds."""
    measures: bool
    """Its value is the length of that."""


def query_for(expression: str) -> Query:
    """Raises `Problem` for an expression that has no JSONPath."""
    length = _LENGTH.fullmatch(expression.strip())
    text = ((length[1] or length[2] or "") if length else expression).strip().removeprefix("$").removeprefix("@")
    steps = _matches(_STEP, text)
    spreads = [index for index, step in enumerate(steps) if step.lastgroup in ("each", "filter")]
    nested = [index for index in spreads[1:] if steps[index][0] != "[]"]
    if not nested:
        return Query(f"${_path(steps)}", bool(spreads), bool(length))
    # A projection inside another makes a list of lists, with one for each outer item that has the inner list.
    if not length or len(spreads) > 2 or steps[spreads[0]][0] != "[*]":
        raise _unsupported()
    outer, inner = spreads
    return Query(f"${_path(steps[:outer])}[?@{_path(steps[outer + 1 : inner])}]", True, True)


def _matches(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    found = list(pattern.finditer(text))
    if "".join(each[0] for each in found) != text:
        raise _unsupported()
    return found


def _path(steps: list[re.Match[str]]) -> str:
    return "".join(map(_selector, steps))


def _selector(step: re.Match[str]) -> str:
    if name := step["name"]:
        return f"[{name}]" if name.startswith('"') else f".{name}"
    if step["filter"]:
        return f"[?{''.join(map(_in_filter, _matches(_IN_FILTER, step['filter'])))}]"
    return step[0] if step["index"] or ":" in step[0] else "[*]"


def _in_filter(token: re.Match[str]) -> str:
    if token["field"]:
        field = f"@{_path(_matches(_STEP, token[0]))}"
        if _OPERAND_BEFORE.search(token.string, 0, token.start()) or _OPERAND_AFTER.match(token.string, token.end()):
            return field
        # Alone, a field means "is there" in JSONPath, and "is true" in JMESPath.
        return f'({field} && {field} != false && {field} != null && {field} != "")'
    if token[0].startswith("'"):
        return json.dumps(token[0][1:-1])
    return token[0].strip("`")


def _unsupported() -> Problem:
    return Problem(
        "has JMESPath that Handrail does not support. It reads fields, indexes, projections, filters and length()"
    )
