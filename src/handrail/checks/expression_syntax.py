"""Reading a condition. JMESPath accepts much that does not mean what it seems to, and that is refused here."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from handrail.checks.expressions import (
    CHAINS,
    NULL,
    PROJECTIONS,
    SIGNATURES,
    Node,
    UnknownValue,
    compare,
    moment,
    path_of,
    type_of,
)
from handrail.checks.json_values import shown
from handrail.core.errors import Problem, near, quote
from handrail.core.text import counted

ROOTS = ("arguments", "results", "caller")

_QUOTED = re.compile(r"""'(?>\\.|[^'\\])*+'|"(?>\\.|[^"\\])*+"|`(?>\\.|[^`\\])*+`""", re.DOTALL)
_ADVICE = {
    r"\$": "Start a path with arguments, results or caller, and no $",
    r"(?<![=!<>])=(?!=)|===|!==|<>": "Compare with == or !=",
    r"(?i)(?<![.\w])(?:and|or|not)\b": "Write &&, || and !",
    r"\sin\s": "For one of several values, write contains(['a', 'b'], VALUE)",
    r"[+/]|\s[-*]\s": "It has no arithmetic. Write sum([a, b]) or product([a, b])",
    r"[=<>,(]\s*-?\d": "Write a number between backticks, as in `200`",
    r"\w-\w": 'Write a name that has a hyphen in double quotes, as in results."get-order"',
}
_RETURNS = {
    "boolean": "contains starts_with ends_with",
    "number": "abs avg ceil floor length sum product to_number hours_between",
    "string": "join to_string type",
    "array": "keys values map sort sort_by to_array difference",
    "object": "merge",
}
_FUNCTION_TYPES = {name: kind for kind, names in _RETURNS.items() for name in names.split()}
_LOGIC = ("and_expression", "or_expression", "not_expression")
_TYPES = (
    dict.fromkeys((*_LOGIC, "comparator"), "boolean")
    | dict.fromkeys((*PROJECTIONS, "flatten", "slice", "multi_select_list"), "array")
    | {"multi_select_dict": "object", "expref": "expref"}
)


@dataclass(frozen=True, slots=True)
class Condition:
    tree: Node
    arguments: frozenset[str]
    """The names of the arguments that it reads."""
    tools: frozenset[str]
    """And of the tools whose results it reads."""


def read_condition(text: str) -> Condition:
    """Raises `Problem`, with how to write what was meant."""
    for quoted in _QUOTED.finditer(text):
        _vet_quotes(quoted[0], text[: quoted.start()].rstrip(), text[quoted.end() :].lstrip())
    try:
        tree = _with_wide_not(jmespath.compile(text).parsed)
    except (JMESPathError, ValueError, RecursionError) as error:
        bare = _QUOTED.sub("''", text)
        advice = next((f". {what}" for pattern, what in _ADVICE.items() if re.search(pattern, bare)), "")
        rest = text[getattr(error, "lex_position", 0) or 0 :]
        raise Problem(f"is not JMESPath {f'from {quote(rest, 30)}' if rest else 'at its end'}{advice}") from None
    paths = list(_paths(tree, at_root=True))
    if not paths:
        raise Problem("reads none of arguments, results and caller, so it always comes out the same")
    if ("results",) in paths:
        raise Problem("should name a tool after results, as in results.get_order.total")
    _vet_truth(tree, lists=False)
    _vet(tree)
    arguments, tools = (frozenset(path[1] for path in paths if path[0] == root and path[1:]) for root in ROOTS[:2])
    return Condition(tree, arguments, tools)


def _vet_quotes(quoted: str, before: str, after: str) -> None:
    inside = quoted[1:-1]
    if quoted[0] == "`":
        try:
            json.loads(inside.replace("\\`", "`"))
        except (ValueError, RecursionError):
            raise Problem(f"has {quoted}, which is not JSON. Write text as '{inside}', and `true` or `5`") from None
    elif quoted[0] == '"' and not before.endswith((".", "?", "&")) and not after.startswith((":", ".")):
        raise Problem(f"has {quoted}, which in double quotes is the name of a key. Write text as '{inside}'")


def _with_wide_not(node: Any) -> Any:
    """To JMESPath `!a.b` is `(!a).b`, which is always null. Here it is `!(a.b)`."""
    if not isinstance(node, dict):
        return node  # The bounds of a slice.
    children = list(map(_with_wide_not, node["children"]))
    if node["type"] in (*CHAINS[:2], *PROJECTIONS, "flatten") and children[0]["type"] == "not_expression":
        return children[0] | {"children": [node | {"children": [*children[0]["children"], *children[1:]]}]}
    return node | {"children": children}


def _steps(node: Node) -> list[Node]:
    return [step for child in node["children"] for step in _steps(child)] if node["type"] in CHAINS else [node]


def _paths(node: Node, at_root: bool) -> Iterator[tuple[str, ...]]:
    """The first two names of each path from the root."""
    first, *rest = _steps(node)
    if first["type"] == "field":
        _vet_start(first["value"], at_root, goes_on=bool(rest))
        if at_root:
            yield first["value"], *filter(None, map(_first_name, rest[:1]))
    elif first["type"] in ("current", "identity"):
        if at_root:
            raise Problem("should start each path with arguments, results or caller")
    elif first["type"] in PROJECTIONS:
        items, each, *tests = first["children"]
        yield from _paths(items, at_root)
        for test in tests:
            yield from _paths(test, at_root=False)
        rest += _steps(each)
    elif first["type"] != "slice":
        for child in first["children"]:
            yield from _paths(child, at_root and first["type"] != "expref")
    for step in rest:
        yield from () if step["type"] == "field" else _paths(step, at_root=False)


def _first_name(step: Node) -> str | None:
    """The library makes `b[*].c` one step of `a.b[*].c`."""
    while step["type"] in (*CHAINS, *PROJECTIONS, "flatten"):
        step = step["children"][0]
    return step["value"] if step["type"] == "field" else None


def _vet_start(name: str, at_root: bool, goes_on: bool) -> None:
    if name.lower() in ("true", "false", "null") and not goes_on:
        raise Problem(f"has {name}, which is the name of a key. Write it between backticks: `{name.lower()}`")
    if at_root and name not in ROOTS:
        advice = near(name, ROOTS) if goes_on else f" Write arguments.{name} for an argument, or '{name}' for text."
        raise Problem(f'starts a path with "{name}", which is not arguments, results or caller.{advice}')
    if not at_root and name in ROOTS and goes_on:
        raise Problem(
            f"has {name} in a filter or after a pipe, where a path starts at the item. "
            f"Use contains() or difference(), or write @.{name} for an item's own key"
        )


def _type(node: Node) -> str | None:
    """The type of its value, where that does not depend on the data."""
    last = _steps(node)[-1]
    if last["type"] == "literal":
        return type_of(last["value"])
    return _FUNCTION_TYPES.get(last["value"]) if last["type"] == "function_expression" else _TYPES.get(last["type"])


def _vet_truth(node: Node, lists: bool = True) -> None:
    if node["type"] == "literal":
        raise Problem(f"has {shown(node['value'])} in place of a test. Write each in full: a == 'x' || a == 'y'")
    if (kind := _type(node)) not in (None, "boolean", "array" if lists else None):
        example = "length(...) > `0`" if kind == "array" else "... == VALUE"
        raise Problem(f"has a value of type {kind} in place of a test, and only true passes. Write {example}")


def _vet(node: Node) -> None:
    kind, children = node["type"], node["children"]
    if kind == "slice":
        if children[2] == 0:
            raise Problem("has a slice whose step is 0")
        return
    for child in children:
        _vet(child)
    for test in children if kind in _LOGIC else children[2:] if kind == "filter_projection" else ():
        _vet_truth(test)
    if kind == "comparator":
        _vet_comparison(node["value"], *children)
    elif kind == "function_expression":
        _vet_call(node["value"], children)
    elif kind in _LOGIC[:2]:
        _vet_together(node)


def _vet_comparison(how: str, left: Node, right: Node) -> None:
    if left == right:
        raise Problem("compares a value with itself")
    known = [kind for kind in map(_type, (left, right)) if kind]
    if how not in ("eq", "ne"):
        if odd := next((kind for kind in known if kind not in ("number", "string")), None):
            advice = "Write a < b && b < c" if odd == "boolean" else "Use length(), max() or min()"
            raise Problem(f"puts a value of type {odd} in order, which only numbers and dates have. {advice}")
        for text in (side["value"] for side in (left, right) if side["type"] == "literal" and _type(side) == "string"):
            try:
                moment(text)
            except UnknownValue as why:
                reason = why.reason(quotes=True)
                raise Problem(f"cannot put text in order: {reason}. Write a number between backticks: `200`") from None
    if len(set(known)) > 1 and NULL not in (left, right):
        advice = "Use contains() or a filter" if "array" in known else "Write a number as `200`, and text as 'text'"
        raise Problem(f"compares the types {known[0]} and {known[1]}, which is never true. {advice}")


def _vet_call(name: str, arguments: list[Node]) -> None:
    if name == "not_null":
        raise Problem("has not_null(), which would hide a misspelt path. Write !contains(keys(arguments), 'a') || ...")
    if name not in SIGNATURES:
        raise Problem(f"has an unknown function {name}().{near(name, SIGNATURES)}")
    wanted = SIGNATURES[name]
    if len(arguments) < len(wanted) or (len(arguments) > len(wanted) and not wanted[-1].get("variadic")):
        raise Problem(f"gives {name}() {counted(len(arguments), 'value')}, and it takes {len(wanted)}")
    for argument, parameter in zip(arguments, wanted, strict=False):
        types = {each.partition("-")[0] for each in parameter["types"]}
        if types and (kind := _type(argument)) and kind not in types:
            raise Problem(f"gives {name}() a value of type {kind}, where it takes {' or '.join(sorted(types))}")


def _vet_together(node: Node) -> None:
    """Refuses tests of one path against fixed values that no value meets, or that every value does."""
    tests: dict[str, list[tuple[str, Any]]] = {}
    for test in _operands(node, node["type"]):
        if test["type"] == "comparator" and (right := test["children"][1])["type"] == "literal":
            tests.setdefault(path_of(test["children"][0]), []).append((test["value"], right["value"]))
    needs_all = node["type"] == "and_expression"
    for path, each in tests.items():
        with suppress(UnknownValue):  # Dates, and values of several types.
            samples = _samples([value for _, value in each]) if path else []
            met = [(all if needs_all else any)(compare(how, one, value) for how, value in each) for one in samples]
            if met and needs_all and not any(met):
                raise Problem(f"can never be true, since no {path} meets all of its tests. Did you mean || for &&?")
            if met and not needs_all and all(met):
                raise Problem(f"is true of any {path}. Did you mean && for ||?")


def _operands(node: Node, kind: str) -> list[Node]:
    return [each for child in node["children"] for each in _operands(child, kind)] if node["type"] == kind else [node]


def _samples(values: list[Any]) -> list[Any]:
    """These values, and one from each stretch around them."""
    if all(type_of(each) == "number" for each in values):
        edges = [min(values) - 2, *sorted(values), max(values) + 2]
        return [*values, *((low + high) / 2 for low, high in pairwise(edges))]
    return [*values, "".join(values) + "?"] if all(isinstance(each, str) for each in values) else []
