"""Pydantic AI's messages, read as drafts and written from a conversation."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai import messages as ai

from handrail.core.conversation import Message, Usage
from handrail.frameworks.dumps import Dump, dump, withhold_unreadable
from handrail.providers.draft import Draft
from handrail.providers.fields import FRAMEWORK_FIELDS
from handrail.providers.messages import drafts_of, read_message

_NAMES = dict.fromkeys(FRAMEWORK_FIELDS) | {"tool_name": "name", "outcome": "status", "parts": "content"}
_BLOCKS: dict[Any, str] = {
    ai.TextPart | ai.TextContent: "text",
    ai.ThinkingPart: "thinking",
    ai.CompactionPart: "compaction",
    ai.ToolCallPart: "tool_call",
    ai.NativeToolCallPart: "server_tool_use",
    ai.NativeToolReturnPart: "tool_result",
    ai.CachePoint: "cachePoint",
    ai.ImageUrl | ai.BinaryImage: "image",
    ai.AudioUrl | ai.BinaryAudio | ai.SpeechPart: "audio",
    ai.FilePart | ai.FileUrl | ai.BinaryContent | ai.UploadedFile: "file",
}
"""The type by which the reader knows each of these."""


def dump_part(value: Any) -> Any:
    if isinstance(value, str) or (not type(value).__module__.startswith("pydantic_ai.") and not _kind(value)):
        return dump(value, dump_part)
    kind = _kind(value) or getattr(value, "part_kind", type(value).__name__)
    data = Dump(value, _NAMES | ({"content": "text"} if kind == "text" else {}), dump_part, type=kind)
    if kind == "tool_call":
        withhold_unreadable(data, "args")
    return data


def _kind(value: object) -> str | None:
    return next((kind for types, kind in _BLOCKS.items() if isinstance(value, types)), None)


def read_response(response: ai.ModelResponse) -> tuple[Dump, Draft]:
    data, used = Dump(response, _NAMES | {"finish_reason": None}, dump_part), response.usage
    draft = Draft("assistant", model=response.model_name)
    draft.usage = Usage(used.input_tokens, used.output_tokens) if used.total_tokens else None
    details = data.pop("provider_details")
    read_message(data, draft)
    data["provider_details"], details = details, details or {}
    draft.refusal = bool(details.get("refusal")) and not response.text
    if draft.refusal:
        draft.add_text(details, "refusal")
    draft.add_rest(details, ["refusal"] * draft.refusal)
    # Pydantic AI has no word for a finish reason that it does not know, and calls a refusal filtered.
    draft.ends((None if draft.refusal else response.finish_reason) or details.get("finish_reason"))
    draft.ends(response.state)
    return data, draft


def read_conversation(messages: Iterable[ai.ModelMessage]) -> tuple[list[Draft], list[Dump]]:
    """The conversation, and the parts of its requests that editing those drafts changes."""
    drafts, dumps, instructions = list[Draft](), list[Dump](), ""
    for message in messages:
        if isinstance(message, ai.ModelResponse):
            drafts.append(read_response(message)[1])
            continue
        instructions = message.instructions or instructions
        for data in filter(None, map(_dump_request_part, message.parts)):
            drafts += drafts_of(data)
            dumps.append(data)
    return (drafts_of({"role": "system", "content": instructions}) if instructions else []) + drafts, dumps


def _dump_request_part(part: ai.ModelRequestPart) -> Dump | None:
    """None where the framework or the application speaks, and neither a user nor a tool."""
    if isinstance(part, ai.ToolReturnPart):
        return dump_result(part)
    if isinstance(part, ai.RetryPromptPart) and part.tool_name:
        return Dump(part, _NAMES, dump_part, role="tool", is_error=True)
    if isinstance(part, ai.SpeechPart):
        return Dump(part, _NAMES | {"transcript": "content", "speaker": "role"}, dump_part)
    if isinstance(part, ai.SystemPromptPart | ai.UserPromptPart):
        return Dump(part, _NAMES, dump_part, role="user" if isinstance(part, ai.UserPromptPart) else "system")
    return None


def dump_result(part: ai.ToolReturnPart, more: Sequence[Any] = ()) -> Dump:
    """`more` is the content that a tool adds to what it returns."""
    text, blocks = part.model_response_str(wrap_if_error=False), [*part.files, *more]
    return Dump(part, _NAMES, dump_part, role="tool", content=[*filter(None, [text]), *blocks] if blocks else text)


def history_of(messages: Iterable[ai.ModelMessage]) -> list[Message]:
    return [draft.message() for draft in read_conversation(messages)[0]]


def write_messages(messages: Sequence[Message]) -> Iterator[ai.ModelMessage]:
    tools = {call.id: call.name for message in messages for call in message.tool_calls}
    for each in messages:
        if each.role == "user":
            yield ai.ModelRequest([ai.UserPromptPart(each.content)])
        elif each.role == "tool":
            result = ai.ToolReturnPart(tools[each.tool_call_id], each.content, each.tool_call_id)
            yield ai.ModelRequest([replace(result, outcome="failed") if each.failed else result])
        elif each.role == "assistant":
            calls = [ai.ToolCallPart(call.name, dict(call.arguments), call.id) for call in each.tool_calls]
            yield ai.ModelResponse([ai.TextPart(each.content), *calls] if each.content else calls)
