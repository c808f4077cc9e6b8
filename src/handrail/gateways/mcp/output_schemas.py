"""Output schemas that still hold for a result that a guard has edited.

A client raises when structured content does not fit its tool's `outputSchema`, or is missing from a success. To call
such a result an error would have the model repeat a call that worked, so the schema gives way instead.
"""

import re
from typing import Any

from handrail.core.secrets import MASK
from handrail.gateways.mcp.wire import object_at

_NOTES = ("$schema", "title", "description")
_DEFINITIONS = ("$defs", "definitions")
_PLAIN_NAME = re.compile(r"[\w.-]+", re.ASCII)


def relaxed(schema: dict[str, Any]) -> dict[str, Any]:
    """Only the fields' names, types and descriptions. No field is required, and any may be a string.

    Whatever fits the schema fits this one, and so does what `keeps_shape` of it, and `as_structured`.
    """
    groups = {key: object_at(schema, key) for key in _DEFINITIONS if key in schema}
    targets = [f"#/{key}/{name}" for key, group in groups.items() for name in group if _PLAIN_NAME.fullmatch(name)]
    whole = _relaxed(schema, targets) | {key: _each_relaxed(group, targets) for key, group in groups.items()}
    # Before 2026-07-28, clients refuse a list of tools that has any other type here.
    return whole | {"type": "object"} if schema.get("type") == "object" else whole


def keeps_shape(before: Any, after: Any) -> bool:
    """Whether an edit has only put strings in place of values, and masks in keys."""
    if isinstance(before, dict) and isinstance(after, dict):
        return len(before) == len(after) and all(
            MASK in key or (key in before and keeps_shape(before[key], value)) for key, value in after.items()
        )
    if isinstance(before, list) and isinstance(after, list):
        return len(before) == len(after) and all(map(keeps_shape, before, after))
    return isinstance(after, str) or bool(before == after)


def as_structured(text: str, before: Any) -> Any:
    """What stands in for structured content that has lost its shape. The Python SDK wraps a tool's text this way."""
    if before is None:
        return None
    return {"result": text} if isinstance(before, dict) else text


def _relaxed(schema: object, targets: list[str]) -> dict[str, Any]:
    part = object_at(schema)
    kept = {key: value for key, value in part.items() if key in _NOTES or key.startswith("x-")}
    if MASK in str(kept.get("$schema")):
        del kept["$schema"]
    if isinstance(types := part.get("type"), str | list):
        others = ["string", "null"] if part.get("nullable") else ["string"]  # Ajv reads this keyword of OpenAPI's.
        types = [types] if isinstance(types, str) else types
        types = [*types, *(each for each in others if each not in types)]
        kept["type"] = types if types[1:] else "string"
    if part.get("$ref") in targets:
        kept["$ref"] = part["$ref"]
    if "properties" in part:
        kept["properties"] = _each_relaxed(object_at(part, "properties"), targets)
    if isinstance(part.get("items"), dict) and "prefixItems" not in part:
        kept["items"] = _inner(part["items"], targets)
    for key, loose in (("allOf", "allOf"), ("oneOf", "anyOf"), ("anyOf", "anyOf")):
        if isinstance(part.get(key), list):
            kept[loose] = [_inner(each, targets) for each in part[key]]
    return kept


def _inner(schema: object, targets: list[str]) -> dict[str, Any]:
    """Under an `$id` of its own, a reference does not start from the root."""
    return _relaxed(schema, [] if "$id" in object_at(schema) else targets)


def _each_relaxed(schemas: dict[str, Any], targets: list[str]) -> dict[str, Any]:
    return {name: _inner(each, targets) for name, each in schemas.items() if MASK not in name}
