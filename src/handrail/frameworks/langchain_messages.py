"""LangChain's messages, read as drafts and written from a conversation."""

import json
from collections.abc import Iterable
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from handrail.core.conversation import Message, Usage
from handrail.core.parts import Media
from handrail.frameworks.dumps import Dump, arguments_in, dump
from handrail.providers.draft import Draft
from handrail.providers.fields import FRAMEWORK_FIELDS, Json, is_one_word
from handrail.providers.messages import drafts_of, read_message

_NAMES = dict.fromkeys(FRAMEWORK_FIELDS)
_ROLES = {"ai": "assistant", "assistant": "assistant", "system": "system", "developer": "system", "function": "tool"}
_FINISH_REASONS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
CALLS = ("tool_use", "tool_call", "invalid_tool_call", "function_call", "custom_tool_call", "tool_call_chunk")
_ARGUMENTS = ("arguments", "args", "input", "partial_json")
_SIGNATURES = "__gemini_function_call_thought_signatures__"


def dump_message(message: BaseMessage) -> Dump:
    kinds = {AIMessage: "ai", SystemMessage: "system", ToolMessage: "function"}
    kind = next((kinds[each] for each in kinds if isinstance(message, each)), getattr(message, "role", message.type))
    return Dump(message, _NAMES, _dump_value if kind == "ai" else dump, role=_ROLES.get(kind, "user"))


def _dump_value(value: Any) -> Any:
    """The blocks for code that Gemini ran get the types by which the reader knows a provider's own tool."""
    match value:
        case {"type": "executable_code"}:
            return Dump(value, {"executable_code": "code"}, type="server_tool_use", name="code_execution")
        case {"type": "code_execution_result"}:
            return Dump(value, {"code_execution_result": "output"}, type="code_execution_tool_result")
    return dump(value, _dump_value if isinstance(value, list) else None)


def read_dump(data: Dump) -> list[Draft]:
    """LangChain keeps the fields of a provider's reply in several places, and some of them twice."""
    if not isinstance(message := data.origin, AIMessage):
        return drafts_of(data)
    used, copies = message.usage_metadata, _copies_of_calls(data)
    draft = Draft("assistant", model=message.response_metadata.get("model_name"))
    draft.usage = Usage(used["input_tokens"], used["output_tokens"]) if used else None
    data["tool_call_chunks"] = []
    apart = {key: data.pop(key) for key in ("additional_kwargs", "response_metadata", "invalid_tool_calls")}
    extra, details, invalid = apart.values()
    if message.tool_calls or invalid:
        extra.pop("tool_calls", None)
        extra.pop("function_call", None)
    are_signatures = all(is_one_word(str(each)) for each in (extra.get(_SIGNATURES) or {}).values())
    unread = {key: extra.pop(key) for key in ("parsed", *[_SIGNATURES] * are_signatures) if key in extra}
    if isinstance(extra.get("audio"), bytes):
        unread["audio"] = extra.pop("audio")
        draft.add(Media("audio clip", draft.source))
    read_message(data, draft, skips=copies)
    read_message(extra, draft, delivered=True)
    draft.add_rest(details)
    for call in invalid:
        call.update(args="", error=None)
    for call in (*copies, *invalid):
        draft.add_rest(call, _ARGUMENTS)
    for key in _FINISH_REASONS:
        draft.ends(details.get(key))
    draft.refusal |= details.get("stop_reason") == "refusal" and not message.text
    data.update(apart)
    extra.update(unread)
    return [draft]


def _copies_of_calls(data: Dump) -> list[Json]:
    """The blocks of a reply's content that its `tool_calls` were made from."""
    ids = {call["id"] for call in (*data["tool_calls"], *data["invalid_tool_calls"])}
    blocks = [each for each in data["content"] if isinstance(each, dict)] if isinstance(data["content"], list) else []
    return [each for each in blocks if each.get("type") in CALLS and (each.get("call_id") or each.get("id")) in ids]


def update_copies(data: Dump) -> None:
    """They go back to the provider with their ids, so they have to say what the calls now say."""
    calls = {call["id"]: call["args"] for call in data["tool_calls"]}
    for block in _copies_of_calls(data):
        arguments = calls.get(block.get("call_id") or block.get("id"), {})
        block.pop("partial_json", None)
        for key in block.keys() & _ARGUMENTS:
            if block["type"] == "custom_tool_call":
                block[key] = arguments.get("__arg1", json.dumps(arguments))
            elif arguments_in(block[key]) != arguments:
                block[key] = json.dumps(arguments) if isinstance(block[key], str) else arguments


def history_of(messages: Iterable[BaseMessage]) -> list[Message]:
    return [draft.message() for message in messages for draft in read_dump(dump_message(message))]


def write_message(message: Message) -> BaseMessage:
    text, name = message.content, str(uuid4())
    if message.role == "tool":
        status = "error" if message.failed else "success"
        return ToolMessage(text, id=name, tool_call_id=message.tool_call_id, status=status)
    if message.role == "assistant":
        calls = [{"name": call.name, "args": dict(call.arguments), "id": call.id} for call in message.tool_calls]
        return AIMessage(text, id=name, tool_calls=calls)
    return SystemMessage(text, id=name) if message.role == "system" else HumanMessage(text, id=name)
