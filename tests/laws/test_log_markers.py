"""Law 2 for the formats that only logs have. Converse's positions are botocore's shapes, and the rest are written here.

The SDK of Gemini is in both places: the wire's spelling is in test_markers.py, and that of `model_dump` is here.
"""

import json
import random
from dataclasses import replace
from functools import cache

import botocore.session
import pytest
from laws.test_markers import PLACEHOLDER, SAMPLE, Planted, assert_lawful_in_logs, replies
from laws.test_markers import _no_log as _no_log
from laws.test_markers import whole as whole
from markers import NEW_FIELD, NEW_TYPE, UNION, positions, positions_in, unknown_positions
from pydantic.alias_generators import to_snake

from handrail.providers import bedrock
from handrail.providers.fields import SETTINGS

HI, FINE = {"role": "user", "content": [{"text": "Hi"}]}, {"role": "assistant", "content": [{"text": "Fine."}]}
OPTIONS = {"providerOptions": {"maker": {"note": "x"}}}
FIND = {"toolCallId": "c", "toolName": "find"}
FILE = {"type": "file", "mediaType": "image/png", "filename": "x"}
CALLED = {"toolCallId": "c", "input": {"q": "x"}, "title": "x", "callProviderMetadata": {"maker": {"note": "x"}}}
OUTPUTS = [
    *({"type": kind, "value": "x"} | OPTIONS for kind in ("text", "error-text")),
    *({"type": kind, "value": {"q": ["x"]}} for kind in ("json", "error-json")),
    {"type": "execution-denied", "reason": "x"},
    {"type": "content", "value": [{"type": "text", "text": "x"}, FILE | {"type": "file-data", "data": "AAAA"}]},
]
MODEL_PARTS = {
    "user": [{"type": "text", "text": "x"} | OPTIONS, {"type": "image", "image": "AAAA"}, FILE | {"data": "AAAA"}],
    "assistant": [
        {"type": "reasoning", "text": "x", "signature": "x"} | OPTIONS,
        {"type": "redacted-reasoning", "data": "AAAA"},
        *(FIND | {"type": "tool-call", key: {"q": "x"}} | OPTIONS for key in ("input", "args")),
        FIND | {"type": "tool-call", "input": {"q": "x"}, "providerExecuted": True},
        FIND | {"type": "tool-result", "output": OUTPUTS[0]},
        {"type": "tool-approval-request", "approvalId": "a", "toolCallId": "c", "inputSchemaInput": {"q": "x"}},
    ],
    "tool": [
        *(FIND | {"type": "tool-result", "output": each} | OPTIONS for each in OUTPUTS),
        FIND | {"type": "tool-result", "result": {"q": "x"}, "experimental_content": [{"type": "text", "text": "x"}]},
        {"type": "tool-approval-response", "approvalId": "a", "approved": False, "reason": "x"},
    ],
}
INVOKED = FIND | {"state": "result", "step": 0, "args": {"q": "x"}, "result": {"q": "x"}}
UI_PARTS = {
    "user": [{"type": "text", "text": "x"}, FILE | {"url": "x"}, {"type": "data-form", "id": "d", "data": {"id": "x"}}],
    "assistant": [
        {"type": "text", "text": "x", "state": "done", "providerMetadata": {"maker": {"note": "x"}}},
        {"type": "reasoning", "text": "x", "state": "done"},
        {"type": "reasoning", "reasoning": "x", "details": [{"type": "text", "text": "x", "signature": "x"}]},
        {"type": "step-start"},
        {"type": "source-url", "sourceId": "s", "url": "x", "title": "x"},
        {"type": "source-document", "sourceId": "s", "mediaType": "text/plain", "title": "x", "filename": "x"},
        {"type": "source", "source": {"sourceType": "url", "id": "s", "url": "x", "title": "x"}},
        {"type": "data-weather", "data": {"status": "x"}},
        FILE | {"url": "x"},
        CALLED | {"type": "tool-find", "state": "input-available"},
        CALLED | {"type": "tool-find", "state": "output-available", "output": {"q": "x"}},
        CALLED | {"type": "tool-find", "state": "output-available", "output": "x", "providerExecuted": True},
        CALLED | {"type": "tool-find", "state": "output-error", "errorText": "x", "rawInput": "x"},
        CALLED | {"type": "tool-find", "state": "output-denied", "approval": {"id": "a", "reason": "x"}},
        CALLED | FIND | {"type": "dynamic-tool", "state": "output-available", "output": "x"},
        {"type": "tool-invocation", "toolInvocation": INVOKED},
    ],
}
UI_MESSAGES = [
    {"role": "user", "content": "x", "experimental_attachments": [{"name": "x", "contentType": "a/b", "url": "x"}]},
    {"role": "assistant", "content": "x", "reasoning": "x", "annotations": [{"q": "x"}], "toolInvocations": [INVOKED]},
    {"role": "assistant", "id": "a", "content": "x", "metadata": {"q": "x"}, "parts": [{"type": "text", "text": "x"}]},
]
SPAN_PARTS = {
    "user": [
        {"type": "text", "content": "x"},
        {"type": "blob", "modality": "image", "mime_type": "image/png", "content": "AAAA"},
        {"type": "file", "modality": "document", "file_id": "x"},
        {"type": "uri", "modality": "video", "uri": "x"},
        {"type": "tool_call_response", "id": "c", "name": "find", "result": {"q": "x"}},
    ],
    "tool": [{"type": "tool_call_response", "id": "c", "response": "x"}],
    "assistant": [
        *({"type": kind, "content": "x"} for kind in ("text", "reasoning", "thinking", "compaction", "refusal")),
        {"type": "tool_call", "id": "c", "name": "find", "arguments": {"q": "x"}},
        {"type": "tool_call", "id": "c", "name": "shell", "arguments": "x"},
        {"type": "server_tool_call", "id": "c", "name": "search", "server_tool_call": {"type": "x", "q": "x"}},
        {"type": "server_tool_call_response", "id": "c", "server_tool_call_response": {"type": "x", "q": "x"}},
    ],
}


def _line(position, line, is_new=False):
    last = position.path[-1]
    is_new |= last in ("type", "role", "state", "stopReason") or NEW_TYPE in position.field
    is_new |= position.field.endswith(f"{UNION}.{NEW_FIELD}") and "contentBlockDelta" not in position.path
    return Planted("log", line, position.path, str(position), is_new)


def _shape(name):
    shape = botocore.session.get_session().get_service_model("bedrock-runtime").shape_for(name)
    return [*positions(shape, PLACEHOLDER), *unknown_positions(shape, PLACEHOLDER)]


def converse():
    for each in _shape("ContentBlock"):
        if isinstance(given := each.value.get("toolUse", {}).get("input"), str):  # Its shape allows any JSON.
            each = replace(each, value=each.value | {"toolUse": each.value["toolUse"] | {"input": {"q": given}}})
        for role, foreign in (("user", "toolUse"), ("assistant", "toolResult")):
            if foreign not in each.path:
                message = {"role": role, "content": [each.value, {"text": " Fine."}]}
                yield _line(each, {"messages": [HI, message, FINE]})
    for each in _shape("ConverseRequest"):
        if each.path[0] not in ("messages", *SETTINGS, *bedrock.SETTINGS):
            request = {"inputBodyJson": each.value | {"messages": [HI]}}
            yield _line(each, {"input": request, "output": {"outputBodyJson": {"output": {"message": FINE}}}})
    for each in _shape("ConverseResponse"):
        if "content" not in each.path:
            message = each.value["output"]["message"] | {"content": FINE["content"]}
            message["role"] = PLACEHOLDER if each.path[-1] == "role" else "assistant"
            response = each.value | {"output": each.value["output"] | {"message": message}}
            yield _line(each, {"messages": [HI], "response": response})
    said = {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "Fine. "}}}
    for each in _shape("ConverseStreamOutput"):
        event, kind = json.loads(json.dumps(each.value)), next(iter(each.value))
        events = [said, event, *[{"messageStop": {"stopReason": "end_turn"}}] * (kind != "messageStop")]
        if call := event.get("contentBlockDelta", {}).get("delta", {}).get("toolUse"):
            call["input"] = json.dumps({"q": call["input"]})
            start = {"contentBlockIndex": 1, "start": {"toolUse": {"toolUseId": "c", "name": "find"}}}
            events.insert(1, {"contentBlockStart": start})
        is_new = kind.endswith("Exception") or (each.path[1:3] == ("delta", NEW_FIELD)) or each.path[0] == NEW_FIELD
        yield _line(each, {"messages": [HI], "response": events}, is_new)


def vercel():
    call = {"role": "assistant", "content": [FIND | {"type": "tool-call", "input": {}}]}
    messages = [
        *({"role": role, "content": [part]} for role, parts in MODEL_PARTS.items() for part in parts),
        *({"role": role, "parts": [part]} for role, parts in UI_PARTS.items() for part in parts),
        *UI_MESSAGES,
    ]
    for each in (each for message in messages for each in positions_in(message, PLACEHOLDER)):
        yield _line(each, {"messages": [HI, call, each.value, FINE]})


def spans():
    hi, fine = ({"role": role, "parts": [{"type": "text", "content": "Hi"}]} for role in ("user", "assistant"))
    for role, part in ((role, part) for role, parts in SPAN_PARTS.items() for part in parts):
        for each in positions_in({"role": role, "parts": [part], "name": "x"}, PLACEHOLDER):
            sides = [([hi, each.value], [fine]), *[([hi], [each.value, fine])] * (role == "assistant")]
            for asked, said in sides:
                attributes = {"gen_ai.input.messages": json.dumps(asked), "gen_ai.output.messages": said}
                yield _line(each, {"context": {"trace_id": "", "span_id": ""}, "attributes": attributes})


def _dumped(data):
    if not isinstance(data, dict):
        return list(map(_dumped, data)) if isinstance(data, list) else data
    return {to_snake(key): _dumped(value) for key, value in data.items()} | {"not_set": None}


def gemini_dumps():
    for each in replies(True):
        if each.api == "gemini":
            yield Planted(
                "log", {"contents": "Hi", "response": _dumped(each.body)}, each.path, each.name, each.is_new_kind
            )


@cache
def _lines(source):
    return list(source())


@pytest.mark.parametrize("source", [converse, vercel, spans, gemini_dumps])
async def test_a_replay(write, whole, source):
    lines = _lines(source)
    await assert_lawful_in_logs(write, lines if whole else random.Random(13).sample(lines, SAMPLE))
