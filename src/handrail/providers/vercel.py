"""The messages of Vercel's AI SDK, from version 4 on, as messages of typed blocks.

A ModelMessage is nearly one already. A UIMessage is a whole turn, in which each call holds its own result.
"""

from collections.abc import Iterator
from itertools import groupby

from handrail.core.text import as_text
from handrail.providers.draft import finish_reason_in
from handrail.providers.fields import Json, carries_nothing

_OWN_TYPES = ("tool-call", "tool-result", "tool-approval-request", "tool-approval-response", "redacted-reasoning")
_DATA = ("source", "source-url", "source-document", "step-start", "custom", "tool-approval-request")
_OF_A_UI_MESSAGE = ("parts", "toolInvocations", "experimental_attachments")
_ARRIVING = ("streaming", "input-streaming", "partial-call")
_UNANSWERED = ("call", "input-available", "approval-requested", "approval-responded", *_ARRIVING)
_OUTPUTS = ("output", "result", "errorText")
_RENAMED = {"content": "result_content", "source": "result_source"}
_STEP = {"type": "step-start"}


def is_message(message: Json) -> bool:
    return "role" in message and (_is_ui_message(message) or _has_part(message.get("content"), _OWN_TYPES))


def translate(message: Json) -> list[Json]:
    if _is_ui_message(message):
        return _ui_messages(message)
    blocks = list(map(_block, message["content"]))
    if message["role"] != "tool":
        return [message | {"content": blocks}]
    # Anything but a result would pass for the answer to a call, if it stayed in a tool's message.
    results = [each for each in blocks if each["type"] == "tool_result"]
    beside = [*(each for each in blocks if each["type"] != "tool_result"), _without(message, "content")]
    rest = [] if carries_nothing("rest", beside) else [{"type": "json", "source": beside}]
    return [*rest, *({"role": "tool", "content": [each]} for each in results)]


def _is_ui_message(message: Json) -> bool:
    parts = message.get("parts")
    is_typed = isinstance(parts, list) and any(isinstance(each, dict) and "type" in each for each in parts)
    return is_typed or any(isinstance(message.get(key), list) for key in _OF_A_UI_MESSAGE[1:])


def _has_part(content: object, kinds: tuple[str, ...]) -> bool:
    return isinstance(content, list) and any(isinstance(each, dict) and each.get("type") in kinds for each in content)


def _block(part: Json) -> Json:
    kind = part["type"]
    if kind == "tool-call":
        return part | {"type": "server_tool_use" if part.get("providerExecuted") else "tool_use"}
    if kind == "tool-result":
        return _result(part)
    if kind == "redacted-reasoning":
        return part | {"type": "redacted_thinking"}
    if kind.startswith("data-"):
        return _without(part, "data") | {"type": "json", "name": kind, "json": part.get("data")}
    if kind == "media" or kind.startswith(("image-", "file-")):
        return part | {"type": "image" if kind.startswith("image") else "file"}
    return part | {"type": "json"} if kind in _DATA else part


def _result(part: Json) -> Json:
    # Version 4 has a "content" beside the result, which some providers are sent in place of that.
    result = {_RENAMED.get(key, key): part[key] for key in part if key != "output"} | {"type": "tool_result"}
    match part.get("output", part.get("result")):
        case {"type": "content", "value": [*content], **rest} if "output" in part:
            return result | {"content": list(map(_block, content)), "source": rest}
        case {"type": "text" | "json" | "error-text" | "error-json" as kind, "value": value, **rest} if (
            "output" in part
        ):
            return result | {"content": as_text(value), "is_error": "error" in kind, "source": rest}
        case {"type": "execution-denied", **rest}:
            return result | {"content": rest.pop("reason", None), "is_error": True, "source": rest}
        case output:
            return _without(result, *() if "output" in part else ["result"]) | {"content": as_text(output)}


def _ui_messages(message: Json) -> list[Json]:
    """A message for each step, followed by the results of its calls."""
    role = message["role"]
    said, results = _steps(role, list(_parts(message)))
    said[-1] |= _without(message, "content", *_OF_A_UI_MESSAGE)
    if role == "assistant" and (reason := finish_reason_in(message.get("metadata"))):
        said[-1].setdefault("finish_reason", reason)
    return [each for step, answers in zip(said, results, strict=True) for each in (step, *answers)]


def _parts(message: Json) -> Iterator[Json]:
    """Version 4 also has the text and the calls beside the parts, or in place of them."""
    parts = message.get("parts") or []
    listed = [each.get("toolInvocation") for each in parts]
    others = [each for each in message.get("toolInvocations") or () if each not in listed]
    for _, calls in groupby(others, lambda call: call.get("step")):
        yield from ({"type": "tool-invocation", "toolInvocation": call} for call in calls)
        yield _STEP
    yield from parts
    texts = "".join("".join(each.get("text") or "" for each in parts if each["type"] == "text").split())
    if "".join((content := as_text(message.get("content") or "")).split()) not in texts:
        yield {"type": "text", "text": content}
    for each in message.get("experimental_attachments") or ():
        yield _without(each, "contentType") | {"type": "file", "mediaType": each.get("contentType")}


def _steps(role: str, parts: list[Json]) -> tuple[list[Json], list[list[Json]]]:
    said: list[Json] = [{"role": role, "content": []}]
    results: list[list[Json]] = [[]]
    has_ended = False
    for part in parts:
        has_ended |= bool(said[-1]["content"]) and part["type"] == "step-start"
        if part == _STEP:
            continue
        if has_ended or (results[-1] and part["type"] in ("text", "reasoning")):
            said.append({"role": role, "content": []})
            results.append([])
            has_ended = False
        if part["type"] == "tool-invocation":
            part = _without(part, "toolInvocation") | part["toolInvocation"]
        if part.get("state") in _ARRIVING:
            said[-1]["finish_reason"] = part["state"]
        if part["type"].startswith("tool-") or part["type"] == "dynamic-tool":
            call, *answer = _call_and_result(part)
            said[-1]["content"] += [call, *answer] if part.get("providerExecuted") else [call]
            results[-1] += [{"role": "tool", "content": answer}] * bool(answer and not part.get("providerExecuted"))
        else:
            said[-1]["content"].append(_block(_without(part, *["state"] * (part.get("state") == "done"))))
    return said, results


def _call_and_result(part: Json) -> list[Json]:
    """Only a state that is known to mean success does."""
    state, name = part.get("state"), part.get("toolName") or part["type"].removeprefix("tool-")
    named = {"toolCallId": part.get("toolCallId"), "toolName": name}
    if part.get("input") is None and isinstance(part.get("rawInput"), dict):  # It did not fit the tool's schema.
        part = _without(part, "rawInput") | {"input": part["rawInput"]}
    call = _block(_without(part, "state", *_OUTPUTS) | named | {"type": "tool-call"})
    outputs = [as_text(part[key]) for key in _OUTPUTS if part.get(key) is not None]
    if state in _UNANSWERED and not outputs:
        return [call]
    status = "ok" if state in ("result", "output-available") else state or "unknown"
    result = {"type": "tool_result", "content": "\n".join(outputs), "is_error": part.get("preliminary")}
    return [call, named | result | {"status": status}]


def _without(data: Json, *keys: str) -> Json:
    return {key: value for key, value in data.items() if key not in keys}
