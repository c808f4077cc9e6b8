"""JMESPath in which a missing value is unknown. The library's own evaluation makes it null, so `typo != 'x'` is true.

Whatever is worked out from an unknown is unknown, but for `true || unknown` and `false && unknown`.
"""

import math
import operator
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from fractions import Fraction
from typing import Any

from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions, signature

from handrail.checks.json_values import agrees, alike, hashable, shown
from handrail.checks.provenance.tokens import has_token
from handrail.core.errors import near
from handrail.core.reply import Unchecked

Node = dict[str, Any]
"""Of the library's syntax tree: a `type`, `children` and perhaps a `value`."""

CHAINS = ("subexpression", "index_expression", "pipe")
PROJECTIONS = ("projection", "value_projection", "filter_projection")
NULL: Node = {"type": "literal", "value": None, "children": []}

_ORDER = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_LIST_OF_WORDS = re.compile(r"[\w\n-]+", re.ASCII)
_WHOLE_RESULT = re.compile(r"results\.[^.\[]+")
_NAME = re.compile(r"[^\W\d_]+(?:[ &.'-]+[^\W\d_]+)*")


class UnknownValue(Exception):
    """A value is missing, or is not of a type that fits. Each `{}` of `why` stands for one of the `values`."""

    def __init__(self, why: str, *values: object) -> None:
        self._why, self._values = why, values

    def reason(self, *, quotes: bool) -> str:
        """Unless it `quotes` the values, it gives only their types."""
        said = (shown(each) if quotes or each is None else f"a value of type {type_of(each)}" for each in self._values)
        return re.sub(r"\{\}", lambda slot: next(said, slot[0]), self._why)


class Lazy(dict[str, Any]):
    """An object whose members are looked up only when an expression reads them."""

    def __init__(self, look_up: Callable[[str], Any]) -> None:
        self._look_up = look_up

    def __missing__(self, name: str) -> Any:
        self[name] = value = self._look_up(name)
        return value


def type_of(value: object) -> str:
    return "null" if value is None else _TYPES.get(type(value), "object")


def moment(value: object) -> datetime:
    try:
        if isinstance(value, str) and _DATE.match(value):
            return datetime.fromisoformat(value)
    except ValueError:
        pass
    raise UnknownValue("{} is neither a number nor a date such as 2030-01-31", value)


def _moments(*values: object) -> list[datetime]:
    moments = list(map(moment, values))
    if len({each.tzinfo is None for each in moments}) > 1:
        raise UnknownValue("only one of {} and {} has a time zone", *values)
    return moments


def _exact(combine: Callable[[Any], Any], numbers: list[float]) -> float:
    """As floats, 0.1 and 0.2 add up to more than 0.3."""
    if all(type(each) is int for each in numbers):
        return int(combine(numbers))
    total = combine(Fraction(str(each)) for each in numbers)
    return int(total) if total.denominator == 1 else float(total)


def _has(items: list[Any], wanted: object) -> bool:
    if any(agrees(each, wanted) for each in items):
        return True
    if any(alike(each, wanted) for each in items):
        raise UnknownValue("{} differs from an item of {} only in its type", wanted, items)
    return False


def _refuse_fragment(subject: Node, search: Node, result: object, wanted: object) -> None:
    """A list of texts may arrive as one text, in which `ob@x.test` would pass for `bob@x.test`."""
    if not (isinstance(result, str) and isinstance(wanted, str) and wanted in result):
        return
    if search["type"] == "literal":
        is_a_list = bool(_WHOLE_RESULT.fullmatch(path_of(subject)) and _LIST_OF_WORDS.fullmatch(result))
    else:
        is_a_list = path_of(subject).startswith(("results.", "caller."))
    if is_a_list and not _stands_whole(result, wanted):
        raise UnknownValue("{} is only a part of a longer text. Give a list to choose from", wanted)


def _stands_whole(text: str, value: str) -> bool:
    """A name goes on with any word in an item of a list, and with a capitalised one in a sentence."""
    if not (value and has_token(text, value)):
        return False
    if not _NAME.fullmatch(value) or ("." in value and " " not in value):
        return True
    name, is_prose = re.escape(value), text.rstrip().endswith((".", "!", "?")) and "\n" not in text.strip()
    alone = rf"\b{name}\b(?! [A-ZÀ-Þ&])" if is_prose else rf"(?<![^\W\d] )\b{name}\b(?! (?:[^\W\d]|&))"
    return re.search(alone, text) is not None


class _Functions(Functions):
    @signature({"types": ["array", "string"]}, {"types": []})
    def _func_contains(self, subject: Any, search: Any) -> bool:
        return _has(subject, search) if isinstance(subject, list) else search in subject

    @signature({"types": ["array-number"]})
    def _func_sum(self, numbers: list[float]) -> float:
        return _exact(sum, numbers)

    @signature({"types": ["array-number"]})
    def _func_product(self, numbers: list[float]) -> float:
        return _exact(math.prod, numbers)

    @signature({"types": ["array"]}, {"types": ["array"]})
    def _func_difference(self, items: list[Any], others: list[Any]) -> list[Any]:
        known = set(map(hashable, others))
        return [each for each in items if hashable(each) not in known and not _has(others, each)]

    @signature({"types": ["string"]}, {"types": ["string"]})
    def _func_hours_between(self, first: str, second: str) -> float:
        start, end = _moments(first, second)
        return (end - start).total_seconds() / 3600


_FUNCTIONS: Any = _Functions()
SIGNATURES: Mapping[str, Any] = {name: each["signature"] for name, each in _FUNCTIONS.FUNCTION_TABLE.items()}


class _Reference:
    """`&expression`, as the library's functions take it."""

    def __init__(self, expression: Node) -> None:
        self.expression, self.visit = expression, _value


_Reference.__name__ = "_Expression"  # The library tells an argument's type by the name of its class.


def is_true(node: Node, data: object) -> bool:
    """Raises `UnknownValue`. A list is true if it has items. Text is neither, since "no" would be true."""
    value = _value(node, data)
    if not isinstance(value, bool | list):
        named = f"{path}, which is {{}}," if (path := path_of(node)) else "{}"
        raise UnknownValue(f"{named} is neither true nor false. Compare it with something", value)
    return bool(value)


def compare(how: str, left: object, right: object) -> bool:
    if type_of(left) != type_of(right):
        raise UnknownValue("{} and {} differ in type. Use to_number() or to_string()", left, right)
    if how not in _ORDER:
        return agrees(left, right) == (how == "eq")
    return bool(_ORDER[how](*((left, right) if type_of(left) == "number" else _moments(left, right))))


def path_of(node: Node) -> str:
    """A path of names and indexes as it is written, or else nothing."""
    if node["type"] in ("field", "index"):
        return node["value"] if node["type"] == "field" else f"[{node['value']}]"
    steps = list(map(path_of, node["children"])) if node["type"] in CHAINS else []
    return ".".join(steps).replace(".[", "[") if all(steps) else ""


def _value(node: Node, data: object) -> Any:
    value = _visit(node, data)
    if value is None or (type(value) is float and not math.isfinite(value)):
        subject = f"the result of {node['value']}()" if node["type"] == "function_expression" else path_of(node)
        raise UnknownValue(f"{subject or 'a value'} is {shown(value)}")
    return value


def _visit(node: Node, data: Any) -> Any:
    children = node["children"]
    match kind := node["type"]:
        case "field":
            return _member(data, node["value"])
        case "subexpression" | "index_expression" | "pipe":
            for child in children:
                data = _visit(child, data)
            return data
        case "literal":
            return node["value"]
        case "comparator":
            left, right = children
            if NULL in children:
                return (_visit(right if left == NULL else left, data) is None) == (node["value"] == "eq")
            return compare(node["value"], _value(left, data), _value(right, data))
        case "and_expression" | "or_expression":
            return _either(children, data, deciding=kind == "or_expression")
        case "not_expression":
            return not is_true(children[0], data)
        case "function_expression":
            arguments = [_value(child, data) for child in children]
            if node["value"] == "contains":
                _refuse_fragment(*children, *arguments)
            return _call(node["value"], arguments)
        case "expref":
            return _Reference(children[0])
    return _select(node, data)


def _select(node: Node, data: Any) -> Any:
    children = node["children"]
    match node["type"]:
        case "projection" | "filter_projection":
            items = _of_type("array", _value(children[0], data))
            return [_value(children[1], each) for each in items if not children[2:] or is_true(children[2], each)]
        case "value_projection":
            return [_value(children[1], each) for each in _of_type("object", _value(children[0], data)).values()]
        case "flatten":
            items = _of_type("array", _value(children[0], data))
            return [each for item in items for each in (item if isinstance(item, list) else [item])]
        case "index":
            if not -len(_of_type("array", data)) <= node["value"] < len(data):
                raise UnknownValue(f"{{}} has no item {node['value']}", data)
            return data[node["value"]]
        case "slice":
            return _of_type("array", data)[slice(*children)]
        case "multi_select_list":
            return [_value(child, data) for child in children]
        case "multi_select_dict":
            return {child["value"]: _value(child["children"][0], data) for child in children}
    return data  # `@`, and the end of a projection.


def _member(data: Any, name: str) -> Any:
    if not isinstance(data, dict):
        raise UnknownValue(f'there is no "{name}" in a value of type {type_of(data)}')
    try:
        return data[name]
    except KeyError:
        raise UnknownValue(f'there is no "{name}".{near(name, map(str, data))}'.removesuffix(".")) from None


def _of_type(wanted: str, value: Any) -> Any:
    if type_of(value) != wanted:
        raise UnknownValue(f"an {wanted} is needed in place of a value of type {type_of(value)}")
    return value


def _either(sides: list[Node], data: object, deciding: bool) -> bool:
    """One side that is `deciding` settles it, whichever comes first."""
    unknown: Exception | None = None
    for side in sides:
        try:
            if is_true(side, data) is deciding:
                return deciding
        except (UnknownValue, Unchecked) as error:
            unknown = unknown if isinstance(unknown, Unchecked) else error
    if unknown:
        raise unknown
    return not deciding


def _call(name: str, arguments: list[Any]) -> Any:
    try:
        return _FUNCTIONS.call_function(name, arguments)
    except (JMESPathError, TypeError, ValueError, OverflowError):
        given = [each for each in arguments if not isinstance(each, _Reference)]
        raise UnknownValue(f"{name}() cannot take {', '.join(['{}'] * len(given))}", *given) from None
