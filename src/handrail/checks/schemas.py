"""A user's JSON Schema, loaded so that its errors show at once, and so that it needs no network and no backtracking."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema

from handrail.checks.json_values import is_number
from handrail.checks.patterns import linear
from handrail.core.errors import InputError, Problem
from handrail.core.files.document import read_json, read_yaml
from handrail.core.files.text import folder_of


@dataclass(frozen=True, slots=True)
class LoadedSchema:
    source: str
    """The schema as JSON, so that a change to its file changes the check's identity."""
    validator: Any
    file: Path | None = None


def _load(given: object, info: ValidationInfo) -> LoadedSchema:
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry

    file = (folder_of(info) / given).absolute() if isinstance(given, str | Path) else None
    source = json.dumps(_read(folder_of(info) / str(given)) if file else given, default=str)
    schema = json.loads(source)
    if not isinstance(schema, dict) or not schema:
        raise Problem("should be a JSON Schema with at least one keyword, or the path of a file that holds one")
    draft: Any = Draft202012Validator
    if "$schema" in schema:
        draft = validators.validator_for({"$schema": str(schema["$schema"])}, default=None)  # type: ignore[arg-type]
    if draft is None:
        raise Problem(f'has an unknown $schema, "{schema["$schema"]}"')
    try:
        draft.check_schema(schema, format_checker=None)
    except SchemaError as error:
        raise Problem(f"is not a valid JSON Schema at {error.json_path}: {error.message}") from None
    _prepare(_subschemas(schema, draft), draft)
    if schema.keys().isdisjoint(draft.VALIDATORS.keys() - {"format"}):
        raise Problem('has no keyword that checks anything. The names of fields belong under "properties"')
    return LoadedSchema(source, _with_re2(draft)(schema, registry=Registry()), file)


def _read(file: Path) -> object:
    try:
        return (read_json if file.suffix == ".json" else read_yaml)(file).data
    except InputError as error:
        raise Problem(f"cannot be loaded: {error}") from None


def _subschemas(schema: dict[str, Any], draft: Any) -> list[dict[str, Any]]:
    """Every schema that validation can reach."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import specification_with

    specification = specification_with(draft.ID_OF(draft.META_SCHEMA))
    found: dict[int, dict[str, Any]] = {}
    waiting: list[tuple[Any, Any]] = [(schema, Registry().resolver_with_root(specification.create_resource(schema)))]
    while waiting:
        part, resolver = waiting.pop()
        if not isinstance(part, dict) or id(part) in found:
            continue
        found[id(part)] = part
        for inner in specification.subresources_of(part):
            if isinstance(inner, dict):
                waiting.append((inner, resolver.in_subresource(specification.create_resource(inner))))
        if "$ref" in part:
            try:
                target = resolver.lookup(part["$ref"])
            except Unresolvable:
                raise Problem(f'has the $ref "{part["$ref"]}", which is not inside it. Nothing is fetched.') from None
            waiting.append((target.contents, target.resolver))
    return list(found.values())


_SHORTENED = {"min": "minimum", "max": "maximum", "regex": "pattern", "matches": "pattern", "equals": "const"}


def _prepare(parts: list[dict[str, Any]], draft: Any) -> None:
    for part in parts:
        part.pop("$schema", None)  # On meeting it, jsonschema would go back to its own keywords, and to Python's `re`.
        for pattern in filter(None, [part.get("pattern"), *part.get("patternProperties", ())]):
            try:
                linear(pattern)
            except Problem as problem:
                raise Problem(f'has "{pattern}", which {problem.what}') from None
        for key in part.keys() - draft.VALIDATORS.keys():
            # An unknown keyword is legal and ignored, so a misspelt one would pass everything.
            close = get_close_matches(_SHORTENED.get(key, key), draft.VALIDATORS, 1, cutoff=0.85)
            if close and not key.startswith("x-"):
                raise Problem(f'has an unknown keyword "{key}". Did you mean "{close[0]}"?')
    if {"unevaluatedProperties", "patternProperties"} <= {key for part in parts for key in part}:
        raise Problem("has both unevaluatedProperties and patternProperties. Use additionalProperties instead.")


@cache
def _with_re2(draft: Any) -> Any:
    """The draft's validator, with every keyword that runs a pattern running it in RE2."""
    from jsonschema import ValidationError, validators

    def pattern(validator: Any, pattern: str, value: object, schema: object) -> Iterator[Exception]:
        if isinstance(value, str) and not linear(pattern).search(value):
            yield ValidationError(f"{value!r} does not match {pattern!r}")

    def by_pattern(validator: Any, schemas: Mapping[str, Any], value: object, schema: object) -> Iterator[Exception]:
        for pattern, inner in schemas.items():
            for key in _keys_matching(pattern, value):
                yield from validator.descend(value[key], inner, path=key, schema_path=pattern)  # type: ignore[index]

    def additional(validator: Any, inner: object, value: object, schema: Mapping[str, Any]) -> Iterator[Exception]:
        matched = [key for pattern in schema.get("patternProperties", ()) for key in _keys_matching(pattern, value)]
        named = {"properties": {*schema.get("properties", ()), *matched}}
        yield from draft.VALIDATORS["additionalProperties"](validator, inner, value, named)

    def multiple(validator: Any, step: float, value: object, schema: object) -> Iterator[Exception]:
        if is_number(value) and Fraction(str(value)) % Fraction(str(step)):  # As floats, 19.99 is none of 0.01.
            yield ValidationError(f"{value!r} is not a multiple of {step}")

    keywords = {"pattern": pattern, "patternProperties": by_pattern, "additionalProperties": additional}
    return validators.extend(draft, keywords | {"multipleOf": multiple})  # type: ignore[no-untyped-call]


def _keys_matching(pattern: str, value: object) -> list[str]:
    return list(filter(linear(pattern).search, value)) if isinstance(value, dict) else []


Schema = Annotated[
    LoadedSchema,
    PlainValidator(_load),
    PlainSerializer(lambda schema: schema.source),
    WithJsonSchema({"type": ["object", "string"]}),
]
"""A setting that holds a JSON Schema, or names a JSON or YAML file with one."""
