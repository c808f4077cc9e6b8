"""What a config needs of JavaScript: how it writes values, and transforms that only pick a value out."""

import ast
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, ValidationInfo

from handrail.core.errors import Unsupported, explain
from handrail.core.files.code import LoadedFunction, load_function
from handrail.core.files.text import folder_of
from handrail.core.text import map_leaves
from handrail.providers.errors import CallError, returned_by


def as_json(value: object, indent: int | None = None) -> str:
    """As `JSON.stringify` writes it."""
    plain = map_leaves(lambda each: int(each) if isinstance(each, float) and each.is_integer() else each, value)
    return json.dumps(plain, ensure_ascii=False, indent=indent, separators=(",", ": " if indent else ":"))


def as_output(value: object) -> str:
    return value if isinstance(value, str) else as_json(value)


def is_truthy(value: object) -> bool:
    return isinstance(value, list | dict) or bool(value)


_FUNCTION = re.compile(r"(?:async\s*)?(?:function\s*\w*\s*\(([\w\s,]*)\)|\(?([\w\s,]*)\)?\s*=>)(.*)", re.DOTALL)
_BODY = re.compile(r"\s*(?:\{\s*return\b(.*?);?\s*\}|(?:return\b)?(.*?));?\s*", re.DOTALL)
_TOKEN = re.compile(r"""'(?:\\.|[^'])*'|"(?:\\.|[^"])*"|\?\.\[?|\|\||\?\?|\.(?=[A-Za-z_])|[|#]""")
# A name after a dot gets a prefix, since it may be a keyword of Python's.
_AS_PYTHON = {".": "._", "?.": ".maybe._", "?.[": ".maybe[", "||": " or ", "??": "|", "|": "$", "#": "$"}
_METHODS: dict[str, Callable[[str], str]] = {"_trim": str.strip, "_toLowerCase": str.lower, "_toUpperCase": str.upper}
_OF_JSON: dict[str, Callable[[Any], Any]] = {
    "_parse": json.loads,
    "_stringify": lambda value: None if value is None else as_json(value),
}
_SKIPPED = object()  # What `?.` makes of nothing, up to the end of its chain.
_NEEDS_JAVASCRIPT = "needs JavaScript. Only a path such as json.choices[0].text is carried over, or a Python file"

_Evaluate = Callable[[Mapping[str, Any]], Any]


def _compiled(source: str, names: tuple[str, ...]) -> _Evaluate:
    """The expression is only parsed as Python, and never run as that."""
    if function := _FUNCTION.fullmatch(source.strip()):
        names, source = tuple(re.findall(r"\w+", function[1] or function[2] or "")), function[3]
    body = _BODY.fullmatch(source)
    assert body is not None  # Its second form takes any text.
    python = _TOKEN.sub(lambda token: _AS_PYTHON.get(token[0], token[0]), body[1] or body[2])
    try:
        return _value(ast.parse(f"({python})", mode="eval").body, names)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise Unsupported(_NEEDS_JAVASCRIPT) from None


def _value(node: ast.expr, names: tuple[str, ...]) -> _Evaluate:
    chain = _chain(node, names)
    return lambda given: None if (value := chain(given)) is _SKIPPED else value


def _chain(node: ast.expr, names: tuple[str, ...]) -> _Evaluate:
    def then(inner: ast.expr, step: Callable[[Any], Any]) -> _Evaluate:
        before = _chain(inner, names)
        return lambda given: value if (value := before(given)) is _SKIPPED else step(value)

    match node:
        case ast.Name(id=name) if name in names[:2]:
            return lambda given: given[str(names.index(name))]
        case ast.Constant(value=str() | int() as constant):
            return lambda _: constant
        case ast.Attribute(value=inner, attr="maybe"):
            return then(inner, lambda value: _SKIPPED if value is None else value)
        case ast.Attribute(value=inner, attr=name):
            return then(inner, partial(_member, name[1:]))
        case ast.Subscript(value=inner, slice=ast.Constant(value=str() | int() as key)):
            return then(inner, partial(_member, key))
        case ast.Call(func=ast.Attribute(value=ast.Name(id="JSON"), attr=name), args=[inner]) if name in _OF_JSON:
            return then(inner, _OF_JSON[name])
        case ast.Call(func=ast.Attribute(value=inner, attr=name), args=[]) if name in _METHODS:
            return then(inner, _METHODS[name])
        case ast.BoolOp(op=ast.Or(), values=values):
            return partial(_first, is_truthy, [_value(each, names) for each in values])
        case ast.BinOp(op=ast.BitOr(), left=left, right=right):
            return partial(_first, lambda value: value is not None, [_value(left, names), _value(right, names)])
        case ast.Dict(keys=keys, values=values) if all(isinstance(key, ast.Name | ast.Constant) for key in keys):
            named = [getattr(key, "id", None) or getattr(key, "value", None) for key in keys]
            fields = {name: _value(value, names) for name, value in zip(named, values, strict=True)}
            return lambda given: {name: value(given) for name, value in fields.items()}
    raise ValueError


def _member(key: str | int, value: Any) -> Any:
    if value is None:
        raise LookupError(f'there is nothing in front of "{key}"')
    if isinstance(value, dict):
        return value.get(str(key))
    if not isinstance(value, list | str):
        return None
    return len(value) if key == "length" else value[key] if isinstance(key, int) and key < len(value) else None


def _first(fits: Callable[[Any], bool], choices: list[_Evaluate], given: Mapping[str, Any]) -> Any:
    for choice in choices:
        if fits(value := choice(given)):
            break
    return value


@dataclass(frozen=True, slots=True)
class LoadedTransform:
    source: str
    does: _Evaluate | LoadedFunction

    async def __call__(self, first: object, second: object) -> Any:
        """Raises `CallError`, also where it gives nothing."""
        if isinstance(self.does, LoadedFunction):
            value = await returned_by(self.source, partial(self.does.value, first, second))
        else:
            try:
                value = self.does({"0": first, "1": second})
            except (LookupError, TypeError, ValueError, RecursionError) as error:
                raise CallError(f"the transform {self.source} failed: {explain(error)}") from None
        if value is None:
            raise CallError(f"the transform {self.source} found nothing")
        return value

    def may_read(self, key: str) -> bool:
        """It is code, or asks for that key and not only where nothing else is."""
        return isinstance(self.does, LoadedFunction) or (
            key in re.findall(r"\w+", self.source) and not re.search(r"\|\||\?\?", self.source)
        )

    @property
    def version(self) -> str:
        return f"{self.source}@{self.does.version}" if isinstance(self.does, LoadedFunction) else self.source


OF_OUTPUT, OF_RESPONSE = ("output", "context"), ("json", "text")


def expression(source: str, names: tuple[str, ...]) -> LoadedTransform:
    """Raises `Unsupported`."""
    return LoadedTransform(source.strip(), _compiled(source, names))


def _load(names: tuple[str, ...], source: object, info: ValidationInfo) -> LoadedTransform:
    if re.fullmatch(r".+\.py:\w+", str(source)):
        return LoadedTransform(str(source), load_function(source, folder_of(info).resolve()))
    return expression(str(source), names)


_VERSION = PlainSerializer(lambda transform: transform.version)
Transform = Annotated[LoadedTransform, PlainValidator(partial(_load, OF_OUTPUT), json_schema_input_type=str), _VERSION]
ResponseTransform = Annotated[
    LoadedTransform, PlainValidator(partial(_load, OF_RESPONSE), json_schema_input_type=str), _VERSION
]
