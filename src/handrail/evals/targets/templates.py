"""The templates of a request. They are written by the suite's author; what fills them is only ever data."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlsplit

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, meta, nodes
from jinja2.filters import do_urlencode
from jinja2.sandbox import ImmutableSandboxedEnvironment

from handrail.core.errors import Key, Problem
from handrail.core.text import as_text

Values = Mapping[str, Any]
_Fill = Callable[[Values], Any]

_LEFT_OUT = object()
_MAY_BE_MISSING = ("conversation_id", "system_prompt")
_ONE_EXPRESSION = re.compile(r"\{\{[-+]?((?:(?!\}\}).)+?)-?\}\}", re.DOTALL)


class _Sandbox(ImmutableSandboxedEnvironment):
    def __init__(self, finalize: Callable[[Any], str]) -> None:
        super().__init__(undefined=StrictUndefined, keep_trailing_newline=True, finalize=finalize)
        self.globals.clear()  # They would stand in for a missing var called range or namespace.

    def getattr(self, obj: Any, attribute: str) -> Any:
        # vars.items is the case's var, where it has one, and not the method of a dict.
        return obj[attribute] if isinstance(obj, Mapping) and attribute in obj else super().getattr(obj, attribute)


class _Encoded(str):
    """Text that is fit for a URL already."""


_TEXT = _Sandbox(as_text)
_URL = _Sandbox(lambda value: value if isinstance(value, _Encoded) else quote(as_text(value), safe=""))
_URL.filters["urlencode"] = lambda value: _Encoded(do_urlencode(value))


class Template:
    """JSON data in which every string is a template. One that is a single `{{ ... }}` keeps its value's type."""

    def __init__(self, data: object, *path: Key, url: bool = False) -> None:
        """Raises `Problem` at `path`. In a `url`, each value is percent-encoded."""
        if url and "{" in urlsplit(str(data)).netloc:
            raise Problem("cannot have a template in its host: no case may choose where requests go", *path)
        self.names: set[str] = set()
        """Every bare name that it reads."""
        self.needed: set[str] = set()
        """The names that have no default, as `NAME` or `vars.NAME`."""
        self._jinja = _URL if url else _TEXT
        self._fill = self._compile(data, path)

    def fill(self, values: Values) -> Any:
        """The data, without the keys that wait for a conversation id or a system prompt."""
        filled = self._fill(values)
        return None if filled is _LEFT_OUT else filled

    def _compile(self, data: object, path: tuple[Key, ...]) -> _Fill:
        if isinstance(data, Mapping):
            fields = [(key, self._compile(value, (*path, key))) for key, value in data.items()]
            return lambda values: {key: value for key, fill in fields if (value := fill(values)) is not _LEFT_OUT}
        if isinstance(data, list):
            items = [self._compile(item, (*path, index)) for index, item in enumerate(data)]
            return lambda values: [item for fill in items if (item := fill(values)) is not _LEFT_OUT]
        if not isinstance(data, str) or not is_template(data):
            return lambda _: data
        try:
            return self._compile_text(data)
        except TemplateSyntaxError as error:
            raise Problem(f"is not a valid template: {error.message}", *path) from None

    def _compile_text(self, source: str) -> _Fill:
        tree = self._jinja.parse(source)
        names = meta.find_undeclared_variables(tree)
        self.names |= names
        self.needed |= {*names, *_dotted_vars(tree)} - set(_optional(tree))
        if not (whole := _ONE_EXPRESSION.fullmatch(source)):
            return self._jinja.from_string(source).render
        if (name := whole[1].strip()) in _MAY_BE_MISSING:
            return lambda values: values.get(name, _LEFT_OUT)
        evaluate = self._jinja.compile_expression(whole[1], undefined_to_none=False)
        return lambda values: values[name] if name in values else _defined(evaluate(values))


def is_template(text: str) -> bool:
    return "{{" in text or "{%" in text


def _defined(value: object) -> object:
    """A strict undefined value complains once it is read."""
    return str(value) if isinstance(value, Undefined) else value


def _dotted_name(node: nodes.Node | None) -> str | None:
    match node:
        case nodes.Name(name=name):
            return name
        case nodes.Getattr(node=nodes.Name(name="vars"), attr=name):
            return f"vars.{name}"
        case nodes.Getitem(node=nodes.Name(name="vars"), arg=nodes.Const(value=key)):
            return f"vars.{key}"
    return None


def _dotted_vars(tree: nodes.Template) -> Iterator[str]:
    return filter(None, map(_dotted_name, tree.find_all((nodes.Getattr, nodes.Getitem))))


def _optional(tree: nodes.Template) -> Iterator[str | None]:
    """What the template can do without: names that it tests or gives a default, and methods such as vars.get."""
    for node in tree.find_all((nodes.Filter, nodes.Test)):
        if node.name in ("default", "d", "defined", "undefined"):
            yield _dotted_name(node.node)
    for call in tree.find_all(nodes.Call):
        yield _dotted_name(call.node)
