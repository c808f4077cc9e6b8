"""Checks on JSON: a reply, or the arguments of the call that a guard is deciding."""

import json
import math
from collections.abc import Iterator
from itertools import chain
from typing import Annotated, Any

from pydantic import AfterValidator, NonNegativeInt

from handrail.checks.json_queries import Language, query_for
from handrail.checks.json_values import Extract, agrees, parse, shown
from handrail.checks.patterns import Pattern, compiled
from handrail.checks.schemas import Schema
from handrail.core.check import check
from handrail.core.problems import Problem, quote
from handrail.core.reply import Reply
from handrail.core.settings import Many, Text
from handrail.core.verdict import Verdict
from handrail.core.wording import counted

_LONGEST_COMPLAINT = 200


@check(parses_json=True)
def is_json(reply: Reply, code_fence: bool = False, extract: Extract | None = None) -> Verdict:
    """The whole text is one JSON value.

    It is strict: `NaN`, `Infinity`, comments, trailing commas and repeated keys fail. With `code_fence`, the value
    may stand in a Markdown code fence that has nothing around it. `extract: fenced` takes the first code fence out of
    any text, and `extract: first` also the object or list that starts at the first bracket.
    """
    try:
        parse(reply.text, code_fence, extract)
    except ValueError as error:
        return _not_json(error)
    return Verdict.of(True, "valid JSON")


@check(parses_json=True)
def json_schema(reply: Reply, schema: Schema, code_fence: bool = False, extract: Extract | None = None) -> Verdict:
    """The text is JSON that fits `schema`.

    `schema` is written inline, or is the path of a JSON or YAML file. It is read as draft 2020-12 unless its
    `$schema` says otherwise. A `$ref` must point inside the schema, patterns are RE2's as in `matches`, and `format`
    is only an annotation. The text is read as in `is_json`, and fails if it is not JSON.
    """
    from jsonschema.exceptions import best_match

    try:
        value = parse(reply.text, code_fence, extract)
    except ValueError as error:
        return _not_json(error)
    if (fault := best_match(schema.validator.iter_errors(value))) is None:
        return Verdict.of(True, "the JSON fits the schema")
    complaint = fault.message.replace(repr(fault.instance), shown(fault.instance), 1)
    return Verdict.of(False, f"{fault.json_path}: {complaint}"[:_LONGEST_COMPLAINT])


def _says_something(value: object) -> object:
    if value is None or value == "":
        raise Problem(f"is empty. To expect that very value, write `one_of: [{shown(value)}]`.")
    return value


Value = Annotated[Any, AfterValidator(_says_something)]


def _conditions_fit(
    path: str, language: Language, exists: bool, code_fence: bool, extract: object, **conditions: Any
) -> None:
    query_for(path, language)
    given = {name: value for name, value in conditions.items() if value is not None}
    if given and not exists:
        raise Problem(f'has "{next(iter(given))}" beside `exists: false`, which leaves no value to compare')
    if given.get("min", -math.inf) > given.get("max", math.inf):
        raise Problem("has a min above its max")


@check(parses_json=True, validate=_conditions_fit)
def json_path(
    reply: Reply,
    path: Text,
    equals: Value = None,
    one_of: Many[Any] | None = None,
    contains: Value = None,
    matches: Pattern | None = None,
    min: float | None = None,
    max: float | None = None,
    exists: bool = True,
    code_fence: bool = False,
    extract: Extract | None = None,
    min_size: NonNegativeInt | None = None,
    max_size: NonNegativeInt | None = None,
    language: Language = "jsonpath",
) -> Verdict:
    """The JSON has a value at `path`, and every value there meets the conditions.

    `path` is a JSONPath of RFC 9535, without `match()` and `search()`. `equals` and `one_of` compare as JSON does,
    so `1` is neither `"1"` nor `true`. `contains` looks for text in a string or an item in a list, `matches` takes
    an RE2 pattern, and `min` and `max` are inclusive. `exists: false` passes only when there is no such value.
    `min_size` and `max_size` bound the length of a list, an object or a text. With `language: jmespath`, the path
    gives one value, and null counts as none.

    A missing value and text that is not JSON fail, so under `not` they pass: write a guard as what is allowed
    (`max: 200`). What a tool might read differently is an `error`, under `not` too: `NaN`, a repeated key, and
    anything but a number (such as `"500"`) under `min` or `max`.
    """
    try:
        data = parse(reply.text, code_fence, extract)
    except json.JSONDecodeError as error:
        return _not_json(error)
    except ValueError as error:
        return Verdict.error(f"the JSON has no sure reading: {error}")
    found = query_for(path, language)(data)
    if not found:
        return Verdict.of(not exists, f"nothing at {path}")

    def seen(where: str, value: Any) -> str:
        return f"{where if found[1:] else path} is {shown(value)}"

    if (min, max) != (None, None) and (odd := [(where, value) for where, value in found if not _is_number(value)]):
        return Verdict.error(f"{seen(*odd[0])}, which is not a number")
    for where, value in found:
        faults = _faults(value, equals, one_of, contains, matches, min, max)
        for fault in chain(faults, _size_faults(value, min_size, max_size)):
            return Verdict.of(False, f"{seen(where, value)}, {fault}")
    return Verdict.of(exists, f"{counted(len(found), 'value')} at {path}" if found[1:] else seen(*found[0]))


def _faults(
    value: Any,
    equals: object,
    one_of: tuple[object, ...] | None,
    part: object,
    pattern: str | None,
    least: float | None,
    most: float | None,
) -> Iterator[str]:
    if equals is not None and not agrees(value, equals):
        yield f"not {shown(equals)}"
    if one_of and not any(agrees(value, each) for each in one_of):
        yield f"not one of {shown(one_of)}"
    if part is not None and not _holds(value, part):
        yield f"without {shown(part)}"
    if pattern and not (isinstance(value, str) and compiled(pattern).search(value)):
        yield f"which does not match {quote(pattern)}"
    if least is not None and value < least:
        yield f"below {least:.15g}"
    if most is not None and value > most:
        yield f"above {most:.15g}"


def _size_faults(value: object, least: int | None, most: int | None) -> Iterator[str]:
    if not isinstance(value, list | dict | str):
        yield from ["which has no size"] if (least, most) != (None, None) else []
    elif least is not None and len(value) < least:
        yield f"whose size is {len(value)}, below {least}"
    elif most is not None and len(value) > most:
        yield f"whose size is {len(value)}, above {most}"


def _holds(value: object, part: object) -> bool:
    if isinstance(value, list):
        return any(agrees(item, part) for item in value)
    return isinstance(value, str) and str(part) in value


def _is_number(value: object) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _not_json(error: ValueError) -> Verdict:
    return Verdict.of(False, f"not JSON: {error}")
