"""The Agents SDK's items and events, to and from Handrail's messages."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from openai.types import responses
from pydantic import BaseModel

from handrail.core.conversation import Message, ToolCall
from handrail.core.messages import as_text
from handrail.frameworks._arguments import arguments_in
from handrail.frameworks._trials import made_elsewhere

FAILED = "Tool error: "
"""The SDK's history cannot say that a call failed, which a guard on the history has to know. So the text says it."""


def _text_of(content: Any) -> str:
    blocks = [content] if isinstance(content, dict) else content
    if isinstance(blocks, list) and all(isinstance(each, dict) and "type" in each for each in blocks):
        return "".join(each.get("text") or each.get("refusal") or "" for each in blocks)
    return as_text(content.model_dump() if isinstance(content, BaseModel) else content)


def with_text(item: Any, text: str) -> Any:
    if text == _text_of(item["content"]):
        return item
    files = [each for each in item["content"] if isinstance(each, dict) and "text" not in each]
    return {**item, "content": [{"type": "input_text", "text": text}, *files] if files else text}


def read_items(items: Iterable[Any]) -> Iterator[Message]:
    for item in items:
        if role := item.get("role"):
            yield Message("system" if role == "developer" else role, _text_of(item["content"]))
        elif item.get("type") == "function_call":
            call = ToolCall(item["name"], arguments_in(item["arguments"]), id=item["call_id"])
            yield Message("assistant", tool_calls=(call,))
        elif item.get("type") == "function_call_output":
            yield read_result(item["call_id"], item["output"])


def read_result(call_id: str, output: object) -> Message:
    text = _text_of(output)
    return Message("tool", text.removeprefix(FAILED), tool_call_id=call_id, failed=text.startswith(FAILED))


def read_output(output: Sequence[Any]) -> Message:
    said = list(read_items(item.model_dump() for item in output))
    calls = tuple(call for each in said for call in each.tool_calls)
    return Message("assistant", "".join(each.content for each in said), calls)


def read_other_calls(output: Sequence[Any]) -> Iterator[Message]:
    """The calls of tools that are no functions. Each kind has its own fields."""
    for item in output:
        if item.type.endswith("_call") and item.type != "function_call":
            fields = item.model_dump(mode="json", exclude_none=True, warnings=False)
            arguments = fields.get("action") or fields.get("operation") or arguments_in(fields.get("arguments"))
            arguments |= {key: fields[key] for key in ("queries", "code", "input") if key in fields}
            name = fields.get("name") or item.type.removesuffix("_call")
            call = ToolCall(name, arguments, id=fields.get("call_id") or item.id)
            failed = fields.get("status") == "failed" or "error" in fields
            yield from made_elsewhere(call, fields.get("output") or fields.get("results"), failed=failed)


def write_items(messages: Sequence[Message]) -> Iterator[Any]:
    for each in messages:
        if each.role == "tool":
            output = FAILED + each.content if each.failed else each.content
            yield {"type": "function_call_output", "call_id": each.tool_call_id, "output": output}
        elif each.content or each.role == "user":
            yield {"role": each.role, "content": each.content}
        for call in each.tool_calls:
            yield {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": as_text(call.arguments)}


def rewritten(output: Sequence[Any], cleared: Message, said: Message) -> Iterator[Any]:
    calls, texts = iter(cleared.tool_calls), [cleared.content]
    for item in output:
        if item.type == "function_call":
            yield item.model_copy(update={"arguments": json.dumps(next(calls).arguments)})
        elif item.type != "message" or cleared.content == said.content:
            yield item
        elif texts:
            part = responses.ResponseOutputText(type="output_text", text=texts.pop(), annotations=[])
            yield item.model_copy(update={"content": [part]})


def events_for(completed: responses.ResponseCompletedEvent) -> Iterator[Any]:
    """A stream of a response that is not the one that the model sent."""
    for index, item in enumerate(completed.response.output):
        at: dict[str, Any] = {"output_index": index, "sequence_number": completed.sequence_number}
        start = item.model_copy(update={"content": []}) if item.type == "message" else item
        yield responses.ResponseOutputItemAddedEvent(type="response.output_item.added", item=start, **at)
        if item.type == "message":
            text = _text_of(item.model_dump()["content"])
            yield responses.ResponseTextDeltaEvent(
                type="response.output_text.delta", item_id=item.id, content_index=0, delta=text, logprobs=[], **at
            )
        yield responses.ResponseOutputItemDoneEvent(type="response.output_item.done", item=item, **at)
    yield completed
