"""Reading messages in OpenAI's and Anthropic's formats."""

import json
from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator, Mapping
from typing import Any

from handrail.core.conversation import Message, ToolCall
from handrail.core.limits import TOO_DEEP, is_too_deep
from handrail.core.problems import Problem, near
from handrail.core.surrogates import well_formed_json

_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}

MessageLike = Message | Mapping[str, Any]


def read_messages(messages: Iterable[MessageLike]) -> tuple[Message, ...]:
    """Records for messages in either format. What carries no text or tool call is passed over."""
    records: list[Message] = []
    for index, message in enumerate(messages):
        if isinstance(message, Message):
            records.append(message)
            continue
        try:
            records.extend(_read_message(message))
        except Problem as problem:
            raise problem.under(index) from None
        except (KeyError, TypeError, AttributeError):
            raise Problem("is in neither OpenAI's nor Anthropic's message format", index) from None
    return tuple(records)


def read_tool_call(call: Mapping[str, Any]) -> ToolCall:
    """A tool call in either format, or as `{name, arguments}` with perhaps its `result` or `error`."""
    named = call.get("function") or call
    if not isinstance(name := named.get("name"), str) or not name:
        raise Problem("has a tool call with no name")
    arguments: Any = next((named[key] for key in ("arguments", "input", "args") if named.get(key)), {})
    if isinstance(arguments, str):
        try:
            arguments = json.loads(well_formed_json(arguments))
        except RecursionError:
            raise _too_deep(name) from None
        except ValueError:
            raise Problem(f'has a call of "{name}" whose arguments are not JSON') from None
    if not isinstance(arguments, Mapping):
        raise Problem(f'has a call of "{name}" whose arguments are not a JSON object')
    if is_too_deep(arguments):
        raise _too_deep(name)
    result = call.get("error") or call.get("result")
    return ToolCall(
        name, arguments, None if result is None else as_text(result), bool(call.get("error")), str(call.get("id") or "")
    )


def _too_deep(tool: str) -> Problem:
    return Problem(f'has a call of "{tool}" whose arguments are {TOO_DEEP}')


def as_text(value: object) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _read_message(message: Mapping[str, Any]) -> Iterator[Message]:
    if "role" not in message:
        yield from _read_item(message)
        return
    if (role := _ROLES.get(message["role"])) is None:
        raise Problem(f'has an unknown role "{message["role"]}".{near(message["role"], _ROLES)}')
    if not message.keys() & {"content", "tool_calls", "function_call", "refusal"}:
        raise Problem('needs a "content"')
    content = message.get("content")
    blocks = [block for block in content if isinstance(block, Mapping)] if isinstance(content, list) else []
    if role == "tool":
        yield _result(content, message.get("tool_call_id"), message.get("is_error"))
        return
    results = [block for block in blocks if block.get("type") == "tool_result"]
    for block in results:
        yield _result(block.get("content"), block.get("tool_use_id"), block.get("is_error"))
    text = _text(content)
    if role == "assistant":
        calls = [*(message.get("tool_calls") or ()), *(block for block in blocks if block.get("type") == "tool_use")]
        if legacy := message.get("function_call"):
            calls.append(legacy)
        refusal = message.get("refusal") or ""
        context = message.get("context") or ()
        passages = tuple(map(as_text, context if isinstance(context, list | tuple) else [context]))
        yield Message(role, text + refusal, tuple(map(read_tool_call, calls)), passages, bool(refusal))
    elif text or not results:
        yield Message(role, text)


def _read_item(item: Mapping[str, Any]) -> Iterator[Message]:
    """In OpenAI's Responses format, calls and results stand between the messages, and have no role."""
    match item.get("type"):
        case "function_call":
            yield Message("assistant", tool_calls=(read_tool_call({**item, "id": item.get("call_id")}),))
        case "function_call_output":
            yield _result(item["output"], item.get("call_id"), failed=False)
        case "reasoning":
            pass
        case _:
            raise Problem('needs a "role"')


def _result(content: object, call_id: object, failed: object) -> Message:
    return Message("tool", _text(content), tool_call_id=str(call_id or ""), failed=bool(failed))


def _text(content: object) -> str:
    if content is None:
        return ""
    if isinstance(content, list) and all(isinstance(block, Mapping) and "type" in block for block in content):
        return "\n".join(text for block in content if (text := block.get("text") or block.get("refusal")))
    return as_text(content)


def refuse_unfinished(value: object) -> None:
    """A generator or a forgotten `await` would otherwise be checked as the text `<generator object …>`."""
    if isinstance(value, Iterator | AsyncIterator | Awaitable):
        raise TypeError(f"it holds a {type(value).__name__}, and not what that would give")
