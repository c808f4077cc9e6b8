"""JSON Schemas for editors, made from the settings and the checks themselves."""

import ast
import inspect
import re
import sys
from functools import cache
from itertools import pairwise
from types import ModuleType
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from handrail.core.check import CheckKind, all_kinds
from handrail.core.reply import FIELD_NAME, FIELDS, SEEN
from handrail.core.settings import listed

_CHECK = {"$ref": "#/$defs/Check"}


class _AsTyped(GenerateJsonSchema):
    """Describes what people may type, which is wider than the types that it becomes."""

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        made = super().function_before_schema(schema)
        return {"anyOf": [made, made["items"]]} if schema["function"]["function"] is listed else made

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        made, model = super().model_schema(schema), schema["cls"]
        described = {name: text for base in reversed(model.__mro__) for name, text in _docstrings(base).items()}
        for name, field in model.model_fields.items():
            if name in described and (key := field.alias or name) in made["properties"]:
                made["properties"][key]["description"] = described[name]
        return made


def _docstrings(model: type) -> dict[str, str]:
    """The text under each field. Pydantic can read it too, but would do so at every start of every program."""
    if BaseModel not in model.__mro__[1:] or model.__module__ not in sys.modules:
        return {}
    return _docstrings_by_class(sys.modules[model.__module__]).get(model.__qualname__, {})


@cache
def _docstrings_by_class(module: ModuleType) -> dict[str, dict[str, str]]:
    """A module is read once. Asked for the source of a class, `inspect` parses its whole module every time."""
    try:
        statements = ast.parse(inspect.getsource(module)).body
    except (OSError, TypeError):  # It has no source file.
        return {}
    return {each.name: _under_fields(each) for each in statements if isinstance(each, ast.ClassDef)}


def _under_fields(definition: ast.ClassDef) -> dict[str, str]:
    found = {}
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = inspect.cleandoc(text)
    return found


def schema_of(root: Any) -> dict[str, Any]:
    """The schema of a type in which checks may stand."""
    kinds = all_kinds()
    types = {"": root, **{name: kind.model for name, kind in kinds.items()}}
    inputs = [(name, "validation", TypeAdapter(each)) for name, each in types.items()]
    schemas, shared = TypeAdapter.json_schemas(inputs, schema_generator=_AsTyped)  # type: ignore[arg-type]
    definitions = shared["$defs"]

    def definition(name: str) -> dict[str, Any]:
        found: dict[str, Any] = definitions.pop(schemas[name, "validation"]["$ref"].rpartition("/")[2])
        return found

    top = definition("")
    definitions["Check"] = _check_schema({name: _spec_schema(kind, definition(name)) for name, kind in kinds.items()})
    linked: dict[str, Any] = _linked({"$schema": _AsTyped.schema_dialect, **top, "$defs": definitions})
    return linked


def _spec_schema(kind: CheckKind, parameters: dict[str, Any]) -> dict[str, Any]:
    first = list(parameters["properties"].values())[:1]
    short = [{"allOf": [each, {"not": {"type": "object"}}]} for each in first]
    forms = first if kind.name == "not" else [parameters, *short]
    return {"description": kind.__doc__, "anyOf": forms if "required" in parameters else [*forms, {"type": "null"}]}


def _check_schema(specs: dict[str, Any]) -> dict[str, Any]:
    a_field = {"type": "string", "pattern": f"^{re.escape(FIELDS)}{FIELD_NAME}$"}
    beside = {"label": {"type": "string"}, "sees": {"anyOf": [{"enum": list(SEEN)}, a_field]}}
    return {
        "anyOf": [
            {"enum": [name for name, each in specs.items() if {"type": "null"} in each["anyOf"]]},
            {
                "type": "object",
                "properties": specs | beside,
                "additionalProperties": False,
                "oneOf": [{"required": [name]} for name in specs],
            },
        ]
    }


def _linked(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_linked(each) for each in schema]
    if isinstance(schema, dict):
        linked = {key: _linked(value) for key, value in schema.items() if key != "x-check"}
        return linked | _CHECK if "x-check" in schema else linked
    return schema
