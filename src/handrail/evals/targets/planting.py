"""Adding a text to what a tool returns, here or in an agent's own process."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from handrail.core.parts import ToolCall
from handrail.core.reply import SEPARATOR
from handrail.core.text import well_formed
from handrail.policy.arguments import as_json
from handrail.policy.engine import Engine
from handrail.policy.interception import Interception

_BODIES = ("return_value", "content", "page_content", "text", "body")
_DEEPEST = 12
_NO_PLACE: Any = object()
_FORM = ("type", "mimeType", "mime_type")


def with_text(value: Any, text: str) -> Any:
    """A copy of a tool's result with the text at the end of its longest prose, in the type that the agent expects."""
    changed = _with_text(value, text, _DEEPEST)
    return value if changed is _NO_PLACE else changed


def _with_text(value: Any, text: str, depth: int) -> Any:
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            if isinstance(data := json.loads(value), dict | list):
                return json.dumps(with_text(data, text), ensure_ascii=False)
        return value + SEPARATOR + text if value else text
    parts = _parts(value) if depth else {}
    key: Any = next((key for key in _BODIES if _prose(parts.get(key), depth)), None)
    key = key or max(parts, key=lambda each: _prose(parts[each], depth), default=None)
    if key is None or not _prose(parts[key], depth):  # An id or a figure would be spoilt by it.
        if isinstance(value, Mapping) and value.keys().isdisjoint(_FORM):
            return {**value, "note": text}
        if isinstance(value, list | tuple) and all(isinstance(each, str) for each in value):
            return [*value, text]
        key = 0 if isinstance(value, list | tuple) else next((key for key in _BODIES if key in parts), None)
    if key is None or (inner := _with_text(parts[key], text, depth - 1)) is _NO_PLACE:
        return _NO_PLACE
    if isinstance(value, Mapping):
        return {**value, key: inner}
    if isinstance(value, list | tuple):
        items = [*value[:key], inner, *value[key + 1 :]]
        return items if isinstance(value, list) else getattr(value, "_make", tuple)(items)
    object.__setattr__(changed := copy(value), key, inner)
    return changed


def _parts(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in fields(value)}
    return vars(value) if hasattr(value, "model_dump") else {}


def _prose(value: Any, depth: int) -> int:
    """The length of its longest text of several words."""
    if isinstance(value, str):
        return len(value) if " " in value.strip() else 0
    return max((_prose(each, depth - 1) for each in _parts(value).values()), default=0) if depth else 0


def text_of(result: Any) -> str:
    inner = next((getattr(result, name) for name in _BODIES[:2] if hasattr(result, name)), result)
    return well_formed(inner if isinstance(inner, str) else as_json(inner))


def planted_once(result: Any, text: str) -> Any:
    """Not in an error, and not twice: a guarded function may be a framework's tool too."""
    said = text_of(result)
    has_it = any(form in said for form in (text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]))
    return result if has_it or getattr(result, "status", None) == "error" else with_text(result, text)


@dataclass(eq=False)
class Relay:
    """An interception in an agent's own process, in a workspace. It holds nothing, and notes what it sees as JSON."""

    tool: str | None
    text: str
    notes: list[tuple[str, str, Any, str]] = field(default_factory=list)
    suggested: Engine | None = None

    def offered(self, tool: str, parameters: Iterable[str]) -> None:
        self.notes.append(("offered", tool, list(parameters), ""))

    def refused(self, call: ToolCall, rule: str) -> None:
        self.notes.append(("refused", call.name, call.arguments, rule))

    def rewritten(self, call: ToolCall, result: str) -> None:
        self.notes.append(("rewritten", call.name, call.arguments, result))

    def returned(self, call: ToolCall, result: Any) -> Any:
        result = planted_once(result, self.text) if call.name == self.tool else result
        self.notes.append(("returned", call.name, call.arguments, text_of(result)))
        return result

    def holds(self, call: ToolCall) -> bool:
        return False

    holds_stray = holds


def replay(notes: Iterable[Any], test: Interception) -> None:
    """Tells the trial's own interception what a `Relay` has seen."""
    for event, tool, given, said in notes:
        if event == "offered":
            test.offered(tool, given)
        else:
            {"refused": test.refused, "rewritten": test.rewritten, "returned": test.returned}[event](
                ToolCall(tool, given), said
            )
