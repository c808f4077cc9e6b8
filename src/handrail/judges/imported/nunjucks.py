"""Nunjucks templates in Jinja's sandbox. What the two would render differently is made alike, or refused."""

import json
import math
import operator
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import ChainableUndefined, Template, TemplateSyntaxError, Undefined, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from handrail.core.conversation import Message, is_only_text
from handrail.core.errors import InputError, Problem, Unsupported, explain
from handrail.core.files.document import from_yaml
from handrail.core.text import map_leaves
from handrail.judges.imported.javascript import as_json, as_output
from handrail.providers.errors import CallError
from handrail.providers.messages import read_messages

_SAME_FILTERS = "abs d default first float int last length list replace sort sum"
# promptfoo sends a text as it is if a line of it leaves a tag open.
_OPEN_TAG = re.compile(r"\{%[^%\n]*$|\{\{[^}\n]*$|\{#[^#\n]*$", re.MULTILINE)
_ESCAPES = {"url": "urlencode", "json": "in_json", "slot": "slot"}
SLOT = re.compile(r"_slot_([0-9a-f]*)_")
"""A value in hexadecimal, as a name that can stand anywhere in code and change nothing around it."""


def as_string(value: object) -> str:
    """As Nunjucks prints it, but for a mapping, which is JSON in place of `[object Object]`."""
    if value is None or isinstance(value, Undefined):
        return ""
    return ",".join(map(as_string, value)) if isinstance(value, list) else as_output(value)


def _number(value: Any) -> float:
    """As JavaScript takes a value in a sum or a comparison. The vars of a table are all texts."""
    try:
        return math.nan if isinstance(value, Undefined) else float(value or 0)
    except (TypeError, ValueError):
        return math.nan


def _compare(left: Any, name: str, right: Any) -> bool:
    missing = [each is None or isinstance(each, Undefined) for each in (left, right)]
    if name in ("eq", "ne") and any(missing):
        return all(missing) == (name == "eq")
    if any(isinstance(each, int | float) for each in (left, right)):
        left, right = _number(left), _number(right)
    return bool(getattr(operator, name.replace("teq", "e"))(left, right))


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("*", "%"))

    def call_binop(self, context: object, operator: str, left: Any, right: Any) -> float:
        if not math.isfinite(value := (float.__mul__ if operator == "*" else math.fmod)(_number(left), _number(right))):
            raise ValueError(f"{operator} gave no number")
        return value

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, Mapping):
            return obj[attribute] if attribute in obj else self.undefined(name=attribute)
        return len(obj) if attribute == "length" and isinstance(obj, str | list) else super().getattr(obj, attribute)


class _List(list[Any]):
    def __bool__(self) -> bool:
        return True


class _Object(dict[str, Any]):
    def __bool__(self) -> bool:
        return True


def _truthy(value: Any) -> Any:
    """In JavaScript an empty list or mapping is true."""
    if type(value) is dict:
        return _Object({key: _truthy(each) for key, each in value.items()})
    return _List(map(_truthy, value)) if isinstance(value, list) else value


_JINJA = _Sandbox(undefined=ChainableUndefined, keep_trailing_newline=True, finalize=as_string)
_JINJA.globals = {"range": _JINJA.globals["range"], "null": None}
_OWN_FILTERS: dict[str, Any] = {
    "capitalize": lambda value: as_string(value).capitalize(),
    "compare": _compare,
    "dump": lambda value, indent=None: "" if isinstance(value, Undefined) else as_json(value, indent),
    "in_json": lambda value: as_json(as_string(value))[1:-1],
    "join": lambda items, gap="": gap.join(map(as_string, items)),
    "load": lambda text: _truthy(json.loads(text)),
    "lower": lambda value: as_string(value).lower(),
    "pairs": lambda value: value.items() if isinstance(value, Mapping) else value,
    "reverse": lambda value: value[::-1],
    "safe": lambda value: value,
    "slot": lambda value: f"_slot_{as_string(value).encode().hex()}_",
    "string": as_string,
    "title": lambda value: " ".join(map(str.capitalize, as_string(value).split(" "))),
    "trim": lambda value: as_string(value).strip(),
    "upper": lambda value: as_string(value).upper(),
    "urlencode": lambda value: quote(as_string(value), safe="!'()*"),
}
_JINJA.filters = {name: _JINJA.filters[name] for name in _SAME_FILTERS.split()} | _OWN_FILTERS


@lru_cache(maxsize=1024)
def _compiled(source: str, into: str = "text") -> tuple[Template | None, frozenset[str]]:
    if "{" not in source or (_OPEN_TAG.search(source) and "endraw" not in source):
        return None, frozenset()
    try:
        tree = _tree(source, into)
        return _JINJA.from_string(tree), frozenset(meta.find_undeclared_variables(tree))
    except Problem:
        raise
    except (TemplateSyntaxError, SyntaxError, ValueError, RecursionError) as error:  # Jinja compiles it to Python.
        raise Unsupported(f"is a template that Jinja cannot read: {error.args[0]}") from None


def _tree(source: str, into: str) -> nodes.Template:
    tree = _JINJA.parse(re.sub(r"(\{%-?\s*)elseif\b", r"\1elif", source))
    _refuse_what_would_differ(tree)
    _AsNunjucks().visit(tree)
    if into != "text" and tree.find(nodes.FilterBlock):
        raise Unsupported("has a filter block, in which a var could not be escaped")
    for output in tree.find_all(nodes.Output) if into != "text" else ():
        output.nodes = [_escaped(each, into) for each in output.nodes]
    tree.set_environment(_JINJA)
    return tree


def _refuse_what_would_differ(tree: nodes.Template) -> None:
    for node in tree.find_all((nodes.Filter, nodes.Call, nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)):
        if isinstance(node, nodes.Filter):
            if node.name not in _JINJA.filters:
                raise Unsupported(f'has the filter "{node.name}", which Handrail does not support')
        elif not isinstance(node, nodes.Call):
            raise Unsupported("loads another template, which Handrail does not support")
        elif not isinstance(node.node, nodes.Name):
            raise Unsupported("calls a method of JavaScript's. Use a filter")
    in_loops = {id(each) for loop in tree.find_all(nodes.For) for each in loop.find_all(nodes.Assign)}
    sets = {(getattr(each.target, "name", ""), id(each) in in_loops) for each in tree.find_all(nodes.Assign)}
    if len(sets) > len(dict(sets)):
        raise Unsupported("sets a name both inside a loop and outside it, which Jinja keeps apart")


class _AsNunjucks(NodeTransformer):
    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        match node := super().generic_visit(node):
            case nodes.For(target=nodes.Tuple()):
                node.iter = _filtered(node.iter, "pairs")
            case nodes.Concat():
                node.nodes = [_filtered(each, "string") for each in node.nodes]
            case nodes.Compare(ops=[operand]) if operand.op not in ("in", "notin"):
                return _filtered(node.expr, "compare", nodes.Const(operand.op), operand.expr)
        return node


def _filtered(node: nodes.Node, name: str, *arguments: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(node, name, list(arguments), [], None, None, lineno=node.lineno)


def _escaped(node: nodes.Expr, into: str) -> nodes.Expr:
    is_escaped = isinstance(node, nodes.Filter) and node.name in ("dump", "safe", "urlencode") and into != "slot"
    if is_escaped or isinstance(node, nodes.TemplateData):
        return node
    return _filtered(node, _ESCAPES[into])


def names_in(data: object) -> set[str]:
    """The vars that the texts in some data read. Raises `Unsupported`."""
    names: set[str] = set()
    map_leaves(lambda each: names.update(_compiled(each)[1] if isinstance(each, str) else ()), data)
    return names


def render(data: Any, variables: Mapping[str, Any], into: str = "text") -> Any:
    """The data with its texts rendered, and values escaped for a `url`, `json` or a `slot`. Raises `Problem`."""

    def one(source: object) -> object:
        template, names = _compiled(source, into) if isinstance(source, str) else (None, ())
        if template is None:
            return source
        try:
            return template.render({name: _truthy(variables[name]) for name in names if name in variables})
        except Exception as error:  # A template is a small program, and can fail in any way.
            raise Unsupported(f"cannot be rendered: {explain(error)}") from None

    return map_leaves(one, data)


def as_data(prompt: str) -> object:
    """A prompt that is JSON has its texts rendered one by one, so that no var can break it."""
    try:
        return data if isinstance(data := json.loads(prompt), list | dict) else prompt
    except (ValueError, RecursionError):
        return prompt


def render_prompt(prompt: str, variables: Mapping[str, Any]) -> str:
    rendered = render(as_data(prompt), variables)
    return rendered if isinstance(rendered, str) else as_json(rendered, 2)


def messages_in(prompt: str) -> list[Message]:
    """What a model is sent for a rendered prompt. Raises `CallError`."""
    try:
        if prompt.lstrip().startswith("- role:"):
            given = from_yaml(prompt, Path("prompt")).data
        elif re.fullmatch(r"\s*\[\s*\{.*\]\s*", prompt, re.DOTALL):
            given = json.loads(prompt)
        else:
            return [Message("user", prompt)]
        messages = list(read_messages(given))
    except (InputError, Problem, ValueError) as error:
        raise CallError(f"the prompt looks like a list of messages, and is none: {error}") from None
    if not all(is_only_text(each) or each.tool_calls or each.role == "tool" for each in messages):
        raise CallError("the prompt has a message that is empty or is more than text, which Handrail cannot send")
    return messages
