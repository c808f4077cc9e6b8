"""Bedrock's Converse API, which Handrail only reads: its blocks as the typed ones of other APIs, and its stream."""

from typing import Any

from handrail.core.text import as_text
from handrail.providers.events import OTHER_EVENTS
from handrail.providers.fields import Json, gather, whole

SETTINGS = frozenset(
    {
        *("inferenceConfig", "guardrailConfig", "performanceConfig", "outputConfig", "requestMetadata"),
        *("additionalModelRequestFields", "additionalModelResponseFieldPaths", "projectIdentifier"),
        *("anthropic_version", "anthropic_beta"),
    }
)
"""The keys of a request in which the application speaks, besides those that other APIs have too."""
EVENTS = ("messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop")

_TYPES = {
    **{kind: kind for kind in ("text", "image", "video", "audio", "document", "cachePoint", "guardContent")},
    **dict.fromkeys(["json", "citationsContent", "toolAddition", "toolRemoval"], "json"),
    "reasoningContent": "reasoning",
    "searchResult": "search_result",
    "toolUse": "tool_use",
    "toolResult": "tool_result",
}
_TEXT_FORMATS = ("txt", "md", "csv", "html")


def is_message(message: Json) -> bool:
    """Its blocks have no type, and are named by their only key. A tool may answer with records that look the same."""
    content, role = message.get("content"), message.get("role")
    if not isinstance(content, list) or role not in ("system", "user", "assistant"):
        return False
    named = [next(iter(block.items())) for block in content if isinstance(block, dict) and len(block) == 1]
    return any(key in _TYPES or (role == "assistant" and isinstance(value, dict)) for key, value in named)


def translate(message: Json) -> list[Json]:
    return [message | {"content": _blocks(message["content"])}]


def _blocks(content: list[Any]) -> list[Any]:
    return [each for block in content for each in _typed(block)]


def _typed(block: Any) -> list[Any]:
    if not isinstance(block, dict) or "type" in block or len(block) != 1:
        return [block]
    [(key, value)] = block.items()
    match key, value:
        case "json", _:
            return [{"type": "text", "text": as_text(value)}]
        case "guardContent", {"text": {"text": _} as text, **rest}:
            return [text | {"type": "text"}, _data(rest)]
        case "citationsContent", {"content": [*said], **rest}:
            return [*_blocks(said), _data(rest)]
        case "reasoningContent", {"redactedContent": data, **rest}:
            return [rest | {"type": "redacted_thinking", "data": data}]
        case "toolUse", {"type": "server_tool_use"}:
            return [value]
        case "toolUse", dict():
            return [{"type": "tool_use"} | value]
        case (("toolResult" | "searchResult"), {"content": [*content]}):
            return [value | {"type": _TYPES[key], "content": _blocks(content)}, _data({"type": value.get("type")})]
        case "document", {"source": dict(source), **rest}:
            named = {"title" if each == "name" else each: rest[each] for each in rest}
            return [named | {"type": key, "source": _source(source, rest.get("format"))}]
    return [{"type": _TYPES.get(key, key), key: value}]


def _data(fields: object) -> Json:
    return {"type": "json", "source": fields}


def _source(source: Json, file_format: object) -> Json:
    match source:
        case {"text": text, **rest}:
            return rest | {"type": "text", "data": text}
        case {"content": [*content]}:
            return source | {"type": "content", "content": _blocks(content)}
    return source | {"media_type": "text/plain"} if file_format in _TEXT_FORMATS else source


class Stream:
    """Gathers the events of ConverseStream into the response that Converse would have given."""

    def __init__(self) -> None:
        self.ended = False
        self._envelope: Json = {}
        self._blocks: dict[tuple[object, str], Json] = {}

    @property
    def may_end(self) -> bool:
        return self.ended

    def add(self, event: Json) -> None:
        for kind, body in event.items():
            if kind in ("contentBlockStart", "contentBlockDelta"):
                body = dict(body)
                for key, value in (body.pop("start", None) or body.pop("delta", None) or {}).items():
                    self._add_to_block(body.get("contentBlockIndex"), key, value)
            if kind.endswith("Exception"):
                self._envelope["error"] = {kind: body}
            elif kind in ("messageStop", "metadata"):
                self.ended |= kind == "messageStop"
                gather(self._envelope, body, repeats=True)
            else:
                # The wire pads each event with letters, under "p".
                rest = {key: value for key, value in body.items() if key != "p"} if kind in EVENTS else body
                self._envelope.setdefault(OTHER_EVENTS, []).append(rest)

    def reply(self) -> Json:
        content = [whole(block) for block in self._blocks.values()]
        reply: Json = whole(self._envelope)
        reply.pop("p", None)
        return reply | {"output": {"message": {"role": "assistant", "content": content}}}

    def _add_to_block(self, index: object, key: str, value: Any) -> None:
        if key == "citation":
            key, value = "citationsContent", {"citations": [value]}
        elif key == "toolResult" and isinstance(value, list):
            value = {"content": value}
        gather(self._blocks.setdefault((index, key), {}), {key: value})
