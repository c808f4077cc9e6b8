"""Pydantic AI's messages, to and from Handrail's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pydantic_ai import messages as ai

from handrail.core.conversation import Message, ToolCall, Usage
from handrail.frameworks._arguments import arguments_in
from handrail.frameworks._trials import made_elsewhere


def with_prompts(message: ai.ModelMessage, texts: Iterator[str]) -> ai.ModelMessage:
    if not isinstance(message, ai.ModelRequest):
        return message
    parts = [_with_text(part, next(texts)) if isinstance(part, ai.UserPromptPart) else part for part in message.parts]
    return message if parts == list(message.parts) else replace(message, parts=parts)


def _with_text(part: ai.UserPromptPart, text: str) -> ai.UserPromptPart:
    if text == _text_of(part):
        return part
    files = [each for each in part.content if not isinstance(each, str | ai.TextContent)]
    return replace(part, content=[text, *files] if files else text)


def _text_of(part: ai.UserPromptPart) -> str:
    items = [part.content] if isinstance(part.content, str) else part.content
    return "\n".join(e if isinstance(e, str) else e.content for e in items if isinstance(e, str | ai.TextContent))


def read_messages(messages: Sequence[ai.ModelMessage]) -> list[Message]:
    instructions = [each.instructions for each in messages if isinstance(each, ai.ModelRequest) and each.instructions]
    records = [Message("system", text) for text in instructions[-1:]]
    for message in messages:
        if isinstance(message, ai.ModelResponse):
            records.append(read_response(message))
            continue
        for part in message.parts:
            if isinstance(part, ai.SystemPromptPart):
                records.append(Message("system", part.content))
            elif isinstance(part, ai.UserPromptPart):
                records.append(Message("user", _text_of(part)))
            elif isinstance(part, ai.ToolReturnPart):
                text = part.model_response_str(wrap_if_error=False)
                records.append(Message("tool", text, tool_call_id=part.tool_call_id, failed=part.outcome != "success"))
    return records


def read_response(response: ai.ModelResponse) -> Message:
    text = "".join(part.content for part in response.parts if isinstance(part, ai.TextPart))
    calls = tuple(ToolCall(c.tool_name, arguments_in(c.args), id=c.tool_call_id) for c in response.tool_calls)
    used = response.usage
    usage = Usage(used.input_tokens, used.output_tokens) if used.total_tokens else None
    return Message("assistant", text, calls, model=response.model_name, usage=usage)


def read_native_calls(response: ai.ModelResponse) -> Iterator[Message]:
    results = {part.tool_call_id: part for part in response.parts if isinstance(part, ai.NativeToolReturnPart)}
    for part in response.parts:
        if isinstance(part, ai.NativeToolCallPart):
            call = ToolCall(part.tool_name, arguments_in(part.args), id=part.tool_call_id)
            result = results.get(call.id)
            yield from made_elsewhere(
                call, result and result.content, failed=bool(result and result.outcome != "success")
            )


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
