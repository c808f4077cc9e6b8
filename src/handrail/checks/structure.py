"""Checks on JSON: a reply, or the arguments of the call that a guard is deciding."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import AfterValidator, NonNegativeInt

from handrail.checks.json_values import Extract, agrees, alike, is_number, keys_in, parse, shown
from handrail.checks.patterns import Pattern, linear
from handrail.checks.queries import Language, query_for
from handrail.checks.schemas import Schema
from handrail.core.check import check
from handrail.core.errors import Problem, quote
from handrail.core.json import NotJson, OutOfBounds
from handrail.core.names import resembles
from handrail.core.reply import Reply
from handrail.core.settings import Items, Text
from handrail.core.text import as_text, counted
from handrail.core.verdict import Verdict

_LONGEST_COMPLAINT = 200


class ToolOutput(Reply):
    """A result that a call depends on. What is missing from it proves nothing, so it does not pass under `not`."""


@check
def is_json(reply: Reply, code_fence: bool = False, extract: Extract | None = None) -> Verdict:
    """The whole text is one JSON value.

    It is strict: `NaN`, `Infinity`, comments, trailing commas and repeated keys fail. With `code_fence`, the value
    may stand in a Markdown code fence that has nothing around it. `extract: fenced` takes the first code fence out of
    any text, and `extract: first` also the object or list that starts at the first bracket.
    """
    try:
        parse(reply.text, code_fence, extract)
    except Problem as error:
        return _not_json(error)
    return Verdict.of(True, "valid JSON")


@check
def json_schema(reply: Reply, schema: Schema, code_fence: bool = False, extract: Extract | None = None) -> Verdict:
    """The text is JSON that fits `schema`.

    `schema` is written inline, or is the path of a JSON or YAML file. It is read as draft 2020-12 unless its
    `$schema` says otherwise. A `$ref` must point inside the schema, patterns are RE2's as in `matches`, and `format`
    is only an annotation. The text is read as in `is_json`, and fails if it is not JSON.
    """
    from jsonschema.exceptions import best_match

    try:
        value = parse(reply.text, code_fence, extract)
    except Problem as error:
        return _not_json(error)
    if (mismatch := best_match(schema.validator.iter_errors(value))) is None:
        return Verdict.of(True, "the JSON fits the schema")
    complaint = mismatch.message.replace(repr(mismatch.instance), shown(mismatch.instance), 1)
    return Verdict.of(False, f"{mismatch.json_path}: {complaint}"[:_LONGEST_COMPLAINT])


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
    for least, most in (("min", "max"), ("min_size", "max_size")):
        if given.get(least, -math.inf) > given.get(most, math.inf):
            raise Problem(f"has a {least} above its {most}")
    if language == "jmespath" and not given and _is_a_test(path):
        raise Problem("has a path that gives true or false, and either is a value. Add `equals: true`")


def _is_a_test(path: str) -> bool:
    import jmespath

    tree: Any = jmespath.compile(path).parsed
    while tree["type"] in ("and_expression", "or_expression", "pipe"):
        tree = tree["children"][-1]
    is_predicate = tree["type"] == "function_expression" and tree["value"] in ("contains", "starts_with", "ends_with")
    return is_predicate or tree["type"] in ("comparator", "not_expression")


@check(validate=_conditions_fit)
def json_path(
    reply: Reply,
    path: Text,
    equals: Value = None,
    one_of: Items[Any] | None = None,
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
    (`max: 200`). Under `not`, one value that meets the conditions fails. What a tool might read differently is an
    `error`, under `not` too: `NaN`, a repeated key, and anything but a number (such as `"500"`) under `min` or `max`.
    So is a pass that comes only of a misspelt key, or of `"7"` or `[7]` where 7 is banned.
    """
    is_wary = reply.negated and isinstance(reply, ToolOutput)
    try:
        data = parse(reply.text, code_fence, extract)
    except NotJson as error:
        return Verdict.error(_not_json(error).reason) if is_wary else _not_json(error)
    except Problem as error:
        return Verdict.error(f"the JSON has no sure reading: it {error.what}")
    found = query_for(path, language)(data)
    if is_wary and exists and (unfit := _unfit(found, [equals, matches, *(one_of or ())])):
        return Verdict.error(f"{unfit} at {path}")
    if not found:
        if exists == reply.negated and (why := _narrow_miss(path, language, data)):
            return Verdict.error(f"nothing at {path}, but {why}")
        return Verdict.of(not exists, f"nothing at {path}")

    def seen(where: str, value: Any) -> str:
        return f"{where if found[1:] else path} is {shown(value)}"

    if (min, max) != (None, None) and (odd := [(where, value) for where, value in found if not is_number(value)]):
        return Verdict.error(f"{seen(*odd[0])}, which is not a number")
    conditions = _Conditions(equals, one_of or (), contains, matches, min, max, min_size, max_size)
    unmet = [(where, value, next(conditions.mismatches(value), None)) for where, value in found]
    if reply.negated:
        for where, value, _ in (each for each in unmet if not each[2]):
            return Verdict.of(exists, seen(where, value))  # Nobody means that it may be there beside another.
        for where, value in (each for each in found if conditions.fit_another_type(each[1])):
            return Verdict.error(f"{seen(where, value)}, which differs from what is banned only in its type")
    for where, value, why in (each for each in unmet if each[2]):
        return Verdict.of(False, f"{seen(where, value)}, {why}")
    return Verdict.of(exists, f"{counted(len(found), 'value')} at {path}" if found[1:] else seen(*found[0]))


@dataclass(frozen=True, slots=True)
class _Conditions:
    equals: object
    one_of: tuple[object, ...]
    part: object
    pattern: str | None
    least: float | None
    most: float | None
    min_size: int | None
    max_size: int | None

    def mismatches(self, value: Any) -> Iterator[str]:
        if self.equals is not None and not agrees(value, self.equals):
            yield f"not {shown(self.equals)}"
        if self.one_of and not any(agrees(value, each) for each in self.one_of):
            yield f"not one of {shown(self.one_of)}"
        if self.part is not None and not _holds(value, self.part):
            yield f"without {shown(self.part)}"
        if self.pattern and not (isinstance(value, str) and linear(self.pattern).search(value)):
            yield f"which does not match {quote(self.pattern)}"
        if self.least is not None and value < self.least:
            yield f"below {self.least:.15g}"
        if self.most is not None and value > self.most:
            yield f"above {self.most:.15g}"
        if not isinstance(value, list | dict | str):
            yield from ["which has no size"] if (self.min_size, self.max_size) != (None, None) else []
        elif self.min_size is not None and len(value) < self.min_size:
            yield f"whose size is {len(value)}, below {self.min_size}"
        elif self.max_size is not None and len(value) > self.max_size:
            yield f"whose size is {len(value)}, above {self.max_size}"

    def fit_another_type(self, value: object) -> bool:
        """Whether they hold of what a tool might take the value for: 7 for "7", or for a list one of its items."""
        named = [*([] if self.equals is None else [self.equals]), *self.one_of]
        if any(alike(value, each) and not agrees(value, each) for each in named):
            return True
        if isinstance(value, list) and (named or self.pattern or self.part is not None):
            return any(not any(self.mismatches(each)) or self.fit_another_type(each) for each in value)
        in_digits = replace(self, least=None, most=None).mismatches(as_text(value))
        return is_number(value) and bool(self.pattern or self.part) and not any(in_digits)


def _unfit(found: list[tuple[str, Any]], banned: list[object]) -> str | None:
    """What stands at a path, if it differs from what is banned only because the path does not lead to such a value."""
    types = {type(each) for each in banned if each is not None}
    odd = (value for _, value in found if value is None or (types and type(value) in {list, dict} - types))
    return next(map(shown, odd), None) if found else "nothing"


def _narrow_miss(path: str, language: Language, data: object) -> str | None:
    """Why a path that found nothing was probably meant to find something."""
    if path.startswith("$[?") and isinstance(data, dict) and query_for(path, language)([data]):
        return "its filter fits the object itself, and a filter tests only members. Write $.NAME with a condition"
    if path.endswith("[*]") and language == "jsonpath" and not path.endswith(".[*]"):
        for where, value in query_for(path.removesuffix("[*]"), language)(data):
            if value not in (None, "", [], {}):
                return f"{where} is one value, and no list"
    keys = dict.fromkeys(keys_in(data))
    names = [name for name in re.findall(r"[^\W\d][\w-]*", path) if name not in keys]
    key = next((key for name in names for key in keys if resembles(name, key, plurals=False)), None)
    return key and f"there is a key {quote(key)}. Correct the spelling"


def _holds(value: object, part: object) -> bool:
    if isinstance(value, list):
        return any(agrees(item, part) for item in value)
    return isinstance(value, str) and str(part) in value


def _not_json(error: Problem) -> Verdict:
    if isinstance(error, OutOfBounds):
        return Verdict.error(error.sentence("the JSON"))
    return Verdict.of(False, f"not JSON: {error.syntax if isinstance(error, NotJson) else f'it {error.what}'}")
