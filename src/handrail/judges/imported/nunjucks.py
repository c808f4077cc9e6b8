"""Nunjucks templates in Jinja's sandbox. What the two would render differently is made alike, or refused."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from jinja2 import ChainableUndefined, Template, TemplateSyntaxError, Undefined, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from handrail.core.errors import Unsupported, explain
from handrail.core.text import map_leaves
from handrail.judges.imported.javascript import as_json, as_output

_SAME_FILTERS = "abs capitalize d default first float int last length list lower replace sort sum title trim upper"
# promptfoo sends a text as it is if a line of it leaves a tag open.
_OPEN_TAG = re.compile(r"\{%[^%\n]*$|\{\{[^}\n]*$|\{#[^#\n]*$", re.MULTILINE)


def as_string(value: object) -> str:
    """As Nunjucks prints it, but for a mapping, which is JSON in place of `[object Object]`."""
    if value is None or isinstance(value, Undefined):
        return ""
    return ",".join(map(as_string, value)) if isinstance(value, list) else as_output(value)


class _Sandbox(ImmutableSandboxedEnvironment):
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
    "dump": lambda value, indent=None: "" if isinstance(value, Undefined) else as_json(value, indent),
    "in_json": lambda value: as_json(as_string(value))[1:-1],
    "join": lambda items, gap="": gap.join(map(as_string, items)),
    "load": lambda text: _truthy(json.loads(text)),
    "pairs": lambda value: value.items() if isinstance(value, Mapping) else value,
    "reverse": lambda value: value[::-1],
    "safe": lambda value: value,
    "string": as_string,
    "urlencode": lambda value: quote(as_string(value), safe="!'()*"),
}
_JINJA.filters = {name: _JINJA.filters[name] for name in _SAME_FILTERS.split()} | _OWN_FILTERS


@lru_cache(maxsize=1024)
def _compiled(source: str, into: str = "text") -> tuple[Template | None, frozenset[str]]:
    if "{" not in source or (_OPEN_TAG.search(source) and "endraw" not in source):
        return None, frozenset()
    try:
        tree = _JINJA.parse(re.sub(r"(\{%-?\s*)elseif\b", r"\1elif", source))
    except TemplateSyntaxError as error:
        raise Unsupported(f"is a template that Jinja cannot read: {error.message}") from None
    for node in tree.find_all((nodes.Filter, nodes.Call, nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)):
        if isinstance(node, nodes.Filter):
            if node.name not in _JINJA.filters:
                raise Unsupported(f'has the filter "{node.name}", which Handrail does not support')
        elif not isinstance(node, nodes.Call):
            raise Unsupported("loads another template, which Handrail does not support")
        elif not isinstance(node.node, nodes.Name):
            raise Unsupported("calls a method of JavaScript's. Use a filter")
    for loop in tree.find_all(nodes.For):
        if isinstance(loop.target, nodes.Tuple):
            loop.iter = nodes.Filter(loop.iter, "pairs", [], [], None, None, lineno=loop.lineno)
    for output in tree.find_all(nodes.Output) if into != "text" else ():
        output.nodes = [_escaped(each, into) for each in output.nodes]
    tree.set_environment(_JINJA)
    try:
        return _JINJA.from_string(tree), frozenset(meta.find_undeclared_variables(tree))
    except TemplateSyntaxError as error:
        raise Unsupported(f"is a template that Jinja cannot read: {error.message}") from None


def _escaped(node: nodes.Expr, into: str) -> nodes.Expr:
    if isinstance(node, nodes.TemplateData) or getattr(node, "name", None) in ("dump", "safe", "urlencode"):
        return node
    return nodes.Filter(node, "urlencode" if into == "url" else "in_json", [], [], None, None, lineno=node.lineno)


def names_in(data: object) -> set[str]:
    """The vars that the texts in some data read. Raises `Unsupported`."""
    names: set[str] = set()
    map_leaves(lambda each: names.update(_compiled(each)[1] if isinstance(each, str) else ()), data)
    return names


def render(data: Any, variables: Mapping[str, Any], into: str = "text") -> Any:
    """The data with each of its texts rendered, with values escaped for a `url` or for `json`. Raises `Problem`."""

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
