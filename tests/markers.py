"""Plants a marker in each string position of a type, so that an SDK's types can be the list of what must be read.

    for each in positions(ChatCompletion, "MARKER"):
        each.path   # ("choices", 0, "message", "content")
        each.field  # "ChatCompletionMessage.content"
        each.value  # the least JSON that is a valid ChatCompletion and has the marker there

Any type that pydantic can describe will do: a model, a TypedDict, or a union or list of them. So will a shape of
botocore's.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from botocore.model import Shape
from pydantic import ConfigDict, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

FILLER = "x"
"""Stands in every other string that is required."""
NEW_FIELD, NEW_TYPE = "brand_new_field", "brand_new_type"
UNION = "Union"
"""Ends the name of a union of botocore's, in which a new field is a new kind."""

_FORMATS = {"uri": "note://x/{}", "date-time": "2026-01-01T00:00:00Z", "date": "2026-01-01"}
_SCALARS = {"boolean": False, "null": None}


@dataclass(frozen=True)
class Position:
    path: tuple[str | int, ...]
    """The keys and indexes that lead to the marker. Where the marker is a key, it is the last of them."""
    field: str
    """The innermost declared field on that path, such as "TextContent.text"."""
    value: Any
    """The whole instance, as JSON."""
    declared: bool = True

    def under(self, key, value):
        """The same position, in a `value` that has this one's under `key`."""
        return Position((key, *self.path), self.field, value, self.declared)

    def __str__(self):
        return f"{'.'.join(map(str, self.path))} ({self.field})"


def positions(annotation, marker: str) -> list[Position]:
    """A valid instance for each string that the type allows. Free-form data gets a string, a nested one and a key."""
    return [each for each in _planted(annotation, marker) if each.declared]


def unknown_positions(annotation, marker: str) -> list[Position]:
    """What a later version might send: a new field of each object, a new value of each enum, and a new type of block.

    But for that one novelty, each instance is valid.
    """
    return [each for each in _planted(annotation, marker) if not each.declared]


def positions_in(example, marker: str, path=()) -> Iterator[Position]:
    """For a format that has no types: the example with the marker in each string, and in a new field of each object."""
    if isinstance(example, str):
        yield Position(path, "", marker)
    elif isinstance(example, dict):
        yield Position((*path, NEW_FIELD), "", example | {NEW_FIELD: marker}, declared=False)
        for key, value in example.items():
            for each in positions_in(value, marker, (*path, key)):
                yield replace(each, field=each.field or str(example.get("type", "")), value=example | {key: each.value})
    elif isinstance(example, list):
        for index, value in enumerate(example):
            for each in positions_in(value, marker, (*path, index)):
                yield replace(each, value=[*example[:index], each.value, *example[index + 1 :]])


def minimal(annotation) -> Any:
    """The least JSON that is a valid instance."""
    schema = _Schema(annotation)
    return schema.least(schema.root)


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = frozenset({"skipped-choice", "skipped-discriminator", "non-serializable-default"})


@cache
def _planted(annotation, marker):
    return list(_Schema(annotation).plant(marker))


def _schema_of(shape):
    """A union of botocore's is a structure that has one of its members."""
    if shape.type_name == "list":
        return {"type": "array", "items": _schema_of(shape.member)}
    if shape.type_name == "map":
        return {"type": "object", "additionalProperties": _schema_of(shape.value), "propertyNames": {}}
    if shape.type_name != "structure":
        kind = {"blob": "string", "long": "integer", "float": "number", "double": "number"}.get(shape.type_name)
        return {"enum": shape.enum} if getattr(shape, "enum", None) else {"type": kind or shape.type_name}
    if shape.is_document_type:
        return {}
    members = {key: _schema_of(member) for key, member in shape.members.items()}
    if not (shape.is_tagged_union or shape.serialization.get("eventstream")):
        return {"type": "object", "title": shape.name, "properties": members, "required": shape.required_members}
    one = {"type": "object", "title": f"{shape.name}{UNION}"}
    return {"anyOf": [one | {"properties": {key: member}, "required": [key]} for key, member in members.items()]}


@cache
def _json_schema(annotation):
    if isinstance(annotation, Shape):
        return {"items": _schema_of(annotation)}
    # In a list, since pydantic takes no config for a model or a TypedDict. Anthropic's unions have files in them.
    adapter = TypeAdapter(list[annotation], config=ConfigDict(arbitrary_types_allowed=True))
    return adapter.json_schema(schema_generator=_Generator)


class _Endless(Exception):
    """This choice of a union holds itself."""


class _Schema:
    def __init__(self, annotation):
        whole = _json_schema(annotation)
        self.root, self._definitions = whole["items"], whole.get("$defs", {})

    def plant(self, marker):
        self._marker = marker
        return self._plant(self.root, "", ())

    def least(self, schema, within=()):
        if "$ref" in schema:
            if (name := _name(schema)) in within:
                raise _Endless
            return self.least(self._definitions[name], (*within, name))
        if choices := _choices(schema):
            for choice in sorted(choices, key=lambda each: each.get("type") == "null"):
                try:
                    return self.least(choice, within)
                except _Endless:
                    continue
            raise _Endless
        if literals := _literals(schema):
            return literals[0]
        match schema.get("type"):
            case "object":
                # A tag with a default is not required, but no peer leaves it out.
                fields, required = schema.get("properties", {}), schema.get("required", ())
                needed = [key for key in fields if key in required or "const" in fields[key]]
                return {key: self.least(fields[key], within) for key in needed}
            case "array":
                items = schema.get("prefixItems") or [schema.get("items", {})] * schema.get("minItems", 0)
                return [self.least(item, within) for item in items]
            case "integer" | "number":
                return schema.get("minimum", min(1, schema.get("maximum", 1)))
            case kind:
                return _SCALARS.get(kind, _FORMATS.get(schema.get("format"), "{}").format(FILLER))

    def _plant(self, schema, field, within) -> Iterator[Position]:
        marker = self._marker
        if "$ref" in schema:
            # A type that holds itself is entered twice, so that a reader that stops at the first level is caught.
            if within.count(name := _name(schema)) < 2:
                yield from self._plant(self._definitions[name], field, (*within, name))
        elif choices := _choices(schema):
            for choice in choices:
                yield from self._plant(choice, field, within)
        elif literals := _literals(schema):
            if isinstance(literals[0], str):
                yield Position((), field, marker, declared=False)
        elif "type" not in schema:
            yield Position((), field, marker)
            yield from self._plant({"type": "object"}, field, within)
        elif schema["type"] == "string":
            if marker in (text := _FORMATS.get(schema.get("format"), "{}").format(marker)):
                yield Position((), field, text)
        elif schema["type"] == "array":
            yield from self._in_list(schema, field, within)
        elif schema["type"] == "object":
            yield from (self._in_record if "properties" in schema else self._in_mapping)(schema, field, within)

    def _in_list(self, schema, field, within):
        least = self.least(schema)
        for index, item in enumerate(schema.get("prefixItems") or [schema.get("items", {})]):
            for each in self._plant(item, field, within):
                yield each.under(index, [*least[:index], each.value, *least[index + 1 :]])

    def _in_record(self, schema, field, within):
        least, owner = self.least(schema), schema.get("title", field)
        for key, member in schema["properties"].items():
            for each in self._plant(member, f"{owner}.{key}", within):
                yield each.under(key, least | {key: each.value})
        new = f"{owner}.{NEW_FIELD}"
        yield Position((NEW_FIELD,), new, least | {NEW_FIELD: self._marker}, declared=False)
        yield Position((NEW_FIELD, 0, "id"), new, least | {NEW_FIELD: [{"id": self._marker}]}, declared=False)
        if _literals(schema["properties"].get("type", {})):
            yield Position(("text",), f"{owner}.{NEW_TYPE}", {"type": NEW_TYPE, "text": self._marker}, declared=False)

    def _in_mapping(self, schema, field, within):
        values = schema.get("additionalProperties")
        if isinstance(values, dict) and values:
            for each in self._plant(values, field, within):
                yield each.under(FILLER, {FILLER: each.value})
        else:
            values = {}
            yield Position((FILLER,), field, {FILLER: self._marker})
            yield Position((FILLER, 0, "id"), field, {FILLER: [{"id": self._marker}]})
        if "propertyNames" not in schema:
            yield Position((self._marker,), field, {self._marker: self.least(values)})


def _name(reference):
    return reference["$ref"].rpartition("/")[2]


def _choices(schema):
    return schema.get("anyOf") or schema.get("oneOf")


def _literals(schema):
    return [schema["const"]] if "const" in schema else schema.get("enum")
