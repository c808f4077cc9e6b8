"""A tool's result as the one text that guards are shown, and the result again from what they leave of it."""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from handrail.core.secrets import MASK
from handrail.gateways.mcp.wire import INTERNAL_ERROR, RESERVED, Message, error_response, object_at, text_response
from handrail.guard import Decision
from handrail.guard.arguments import as_prose
from handrail.guard.deciding import spans_to

_BETWEEN = "\n\N{PARAGRAPH SEPARATOR}\n"
_LABELS = ("type", "mimeType", "resultType", "cacheScope", "audience", "lastModified")
_MEDIA = ("image", "audio", "blob")
_WRAPPERS = (["content"], ["result"])  # How the official SDKs repeat a text as structured content.
_LONG_ENOUGH = 8  # A shorter value may stand inside a harmless word.

Change = Callable[[str], str]


class ToolResult:
    """A response, whether it holds a result or an error. A text that stands in several places is shown once."""

    def __init__(self, response: Message) -> None:
        self._response = response
        self.failed = "error" in response or bool(object_at(response, "result").get("isError"))
        self._pieces: dict[str, None] = {}
        self._changed(lambda piece: self._pieces.setdefault(piece) or piece)
        self._pieces.pop("", None)
        self.text = _BETWEEN.join(self._pieces)

    def rewritten(self, decision: Decision) -> Message:
        """The response with the decision's text. It keeps its shape if each piece can still be told apart."""
        cleared = decision.text
        if len(self._pieces) > 1:
            cleared = _without(cleared, _removed(self.text, decision))
        if not decision.replaced:
            with suppress(ValueError):  # A piece is gone, or is JSON no longer.
                changes = dict(zip(self._pieces, cleared.split(_BETWEEN), strict=True))
                return self._changed(lambda piece: piece and changes[piece])
        text = cleared.replace(_BETWEEN, "\n")
        result = object_at(self._response, "result")
        if "content" not in result:
            return error_response(object_at(self._response, "error").get("code", INTERNAL_ERROR), text)
        # Clients refuse a success that lacks the structured content that its tool declares.
        return text_response(text, failed=self.failed or decision.replaced or "structuredContent" in result)

    def _changed(self, change: Change) -> Message:
        key = "error" if "error" in self._response else "result"
        body = self._response[key]
        data = "data" if key == "error" else "structuredContent"
        if not isinstance(body, dict) or body.get(data) is None:
            return self._response | {key: _walk(body, change)}
        rest = _walk(body | {data: None}, change)
        return self._response | {key: rest | {data: _data(body[data], body, change)}}


def _walk(value: Any, change: Change, key: str = "") -> Any:
    if key.startswith(RESERVED) or key in _LABELS:
        return value
    if isinstance(value, dict):
        is_media = "uri" in value or value.get("type") in _MEDIA
        return {
            name: _encoded(item, change, is_media) if _may_be_base64(name, item) else _walk(item, change, name)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_walk(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _may_be_base64(key: str, value: object) -> bool:
    return key in ("blob", "data") and isinstance(value, str)


def _encoded(value: str, change: Change, is_media: bool) -> str:
    """The filesystem server gives any file in base64, if it is asked for it as media."""
    try:
        text = b64decode(value, validate=True).decode()
    except UnicodeDecodeError:  # A card's number is valid base64 too.
        return value if is_media else change(value)
    except ValueError:
        return change(value)
    return b64encode(change(text).encode()).decode()


def _texts(body: dict[str, Any]) -> list[str]:
    blocks = body["content"] if isinstance(body.get("content"), list) else []
    return [block["text"] for block in blocks if isinstance(object_at(block).get("text"), str)]


def _data(value: Any, body: dict[str, Any], change: Change) -> Any:
    """Structured content is shown as JSON, since a key may say what its value is, unless it repeats the content."""
    if isinstance(value, dict) and list(value) in _WRAPPERS:
        ((name, inner),) = value.items()
        return {name: change(inner) if isinstance(inner, str) else _data(inner, body, change)}
    if value == body.get("content"):
        return _walk(value, change)
    text = next((text for text in _texts(body) if _spells(text, value)), None) or as_prose(value)
    return json.loads(change(text), strict=False)


def _spells(text: str, value: Any) -> bool:
    try:
        return "\\" not in text and json.loads(text) == value  # An escape would hide a word from the checks.
    except ValueError:
        return False


def _removed(text: str, decision: Decision) -> set[str]:
    """What was redacted, as it is spelled in text and inside JSON."""
    values = {text[span.start : span.end] for span in spans_to("redact", decision.verdicts)}
    for value in list(values):
        values |= {as_prose(value)[1:-1], json.dumps(value)[1:-1]}
        with suppress(ValueError):
            values.add(json.loads(f'"{value}"', strict=False))
    return values


def _without(text: str, values: Collection[str]) -> str:
    """A check may know a secret by a label that stands beside only one of its copies."""
    for value in sorted((each for each in values if each.strip() and each not in MASK), key=len, reverse=True):
        if len(value) >= _LONG_ENOUGH:
            text = text.replace(value, MASK)
        else:
            text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", MASK, text)
    return text
