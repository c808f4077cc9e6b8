"""A tool's result as data. Only a real parser reads it, so that the text in one field cannot pass for another field."""

import ast
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from handrail.core.errors import InputError, Problem
from handrail.core.json import NotJson, decode_json
from handrail.core.text import as_text

_LONGEST_PARSED = 200_000  # The parsers of Python and YAML take a second for as much.
_BETWEEN_BLOCKS = re.compile(r"(?<=[}\]])\s*\n(?=[{\[])")
_PYTHON = re.compile(r"\s*(?:[\[{(]|[A-Z]\w*\(\w+=)")
_FIELDS = re.compile(r"[a-z]\w*=.*$")  # How pydantic prints a model: `id=7 name='Kim'`.
_STRING = r"""('(?>[^'\\]|\\.)*+'|"(?>[^"\\]|\\.)*+")"""
# What `repr` writes that is no expression: an enum's member, and objects that show no text which could forge a field.
_IN_ANGLES = re.compile(_STRING + r"|<[\w.]+: ('[\w -]*'|-?\d+)>|(<[\w.]+ (?:object at 0x\w+|\[[\w ]+\])>)")
_BETWEEN_FIELDS = re.compile(_STRING + r"|(?<!,) (?=\w+=)")
_YAML = re.compile(r"(?:---\n)?(?:- |[\w-]+:\s)")
_NO_VALUE = re.compile(r"(?<!\S)[#&!]")


class Blocks(list[Any]):
    """JSON values on lines of their own. An MCP server sends a list so, and then again as structured content."""

    def as_list(self) -> list[Any]:
        """With each item once."""
        *items, last = self
        return items if last in (items, {"result": items}) else [*self]


def read_data(text: str) -> Any:
    """The value of JSON, whole or in blocks, or of a Python `repr`. Any other text stands for itself."""
    try:
        return decode_json(text)
    except NotJson:
        pass
    except Problem:
        return text
    with suppress(Problem):
        return Blocks(map(decode_json, _BETWEEN_BLOCKS.split(text)))
    lines, _, last = text.rpartition("\n\n")
    with suppress(Problem):  # An MCP server's list of texts or numbers: a block for each, and then the list.
        if lines and isinstance(items := decode_json(last), list) and "\n".join(map(as_text, items)) == lines:
            return items
    if len(text) <= _LONGEST_PARSED and (_PYTHON.match(text) or _FIELDS.match(text)):
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            return _value_of(ast.parse(_as_expression(text.strip()), mode="eval").body)
    return text


def read_result(text: str) -> Any:
    """The same, or the value of YAML in block style, which plain lines such as `Name: Kim` also are."""
    if len(text) > _LONGEST_PARSED or not _YAML.match(text):
        return read_data(text)
    from handrail.core.files.yaml import parse_yaml

    try:
        return parse_yaml(text, Path())[0]
    except InputError:
        return text


def lost_lines(text: str) -> list[str]:
    """Those of which `read_result` may drop a part: to YAML, the number in `Badge: #88231` is a comment."""
    return list(filter(_NO_VALUE.search, text.splitlines())) if _YAML.match(text) else []


def _as_expression(text: str) -> str:
    if any(escaped not in "\\'\"nrtxuU" for escaped in re.findall(r"\\(.)", text, re.DOTALL)):
        raise ValueError  # `repr` writes no other escapes, and the parser would warn of them.
    if _FIELDS.match(text):
        text = f"Model({_BETWEEN_FIELDS.sub(lambda found: found[1] or ', ', text)})"
    return _IN_ANGLES.sub(lambda found: found[1] or found[2] or repr(found[3]), text)


def _value_of(node: ast.expr) -> Any:
    """Nothing is run. An object, as in `Contact(email='…')`, is read as its fields."""
    match node:
        case ast.Constant(value=str() | int() | float() | None as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            return list(map(_value_of, items))
        case ast.Dict(keys=keys, values=values):
            return _mapping([key and _value_of(key) for key in keys], values)
        case ast.Call(args=[], keywords=[_, *_] as fields):
            return _mapping([each.arg for each in fields], [each.value for each in fields])
        case ast.Call(args=[only], keywords=[]):  # Decimal('1.5'), UUID('…')
            return _value_of(only)
        case ast.Call() | ast.Constant(value=bytes()) | ast.Name(id="nan" | "inf"):
            return ast.unparse(node)
    raise ValueError


def _mapping(keys: list[Any], values: list[ast.expr]) -> dict[str, Any]:
    data = {str(key): _value_of(value) for key, value in zip(keys, values, strict=True)}
    if len(data) < len(keys):
        raise ValueError
    return data
