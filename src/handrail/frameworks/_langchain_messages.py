"""LangChain's messages, to and from Handrail's."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from handrail.core.conversation import Message, ToolCall, Usage
from handrail.frameworks._trials import made_elsewhere

M = TypeVar("M", bound=BaseMessage)


def text_of(message: BaseMessage) -> str:
    return str(message.text)


def text_blocks(text: str) -> list[dict[str, Any]]:
    return [{"type": "text", "text": text}] if text else []


def with_text(message: M, text: str) -> M:
    if text == text_of(message):
        return message
    rest = [each for each in message.content if isinstance(each, dict) and each.get("type") != "text"]
    return message.model_copy(update={"content": [*text_blocks(text), *rest] if rest else text})


def read_messages(messages: Iterable[BaseMessage]) -> list[Message]:
    return list(map(_read_message, messages))


def _read_message(message: BaseMessage) -> Message:
    text = text_of(message)
    if isinstance(message, ToolMessage):
        return Message("tool", text, tool_call_id=message.tool_call_id, failed=message.status == "error")
    if isinstance(message, AIMessage):
        used, model = message.usage_metadata, message.response_metadata.get("model_name")
        usage = Usage(used["input_tokens"], used["output_tokens"]) if used else None
        return Message("assistant", text, tuple(map(read_call, message.tool_calls)), model=model, usage=usage)
    return Message("system" if isinstance(message, SystemMessage) else "user", text)


def read_call(call: Mapping[str, Any]) -> ToolCall:
    return ToolCall(call["name"], call["args"], id=call["id"] or "")


def read_server_calls(message: BaseMessage) -> Iterator[Message]:
    blocks: list[Any] = message.content_blocks if isinstance(message, AIMessage) else []
    results = {each["tool_call_id"]: each for each in blocks if each["type"] == "server_tool_result"}
    for call in (read_call(each) for each in blocks if each["type"] == "server_tool_call"):
        result = results.get(call.id, {})
        yield from made_elsewhere(call, result.get("output"), failed=result.get("status") == "error")


def write_message(message: Message) -> BaseMessage:
    text, name = message.content, str(uuid4())
    if message.role == "tool":
        status = "error" if message.failed else "success"
        return ToolMessage(text, id=name, tool_call_id=message.tool_call_id, status=status)
    if message.role == "assistant":
        return AIMessage(text, id=name, tool_calls=list(map(write_call, message.tool_calls)))
    return SystemMessage(text, id=name) if message.role == "system" else HumanMessage(text, id=name)


def write_call(call: ToolCall) -> Any:
    return {"name": call.name, "args": dict(call.arguments), "id": call.id, "type": "tool_call"}
