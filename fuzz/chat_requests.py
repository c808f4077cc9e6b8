"""The chat proxy's reading of a request: it is refused, or no banned word is left in what a user or a tool said."""

import json
import re
import sys

import atheris

with atheris.instrument_imports(include=["handrail.gateways", "handrail.policy", "handrail.providers"]):
    from handrail.core.concurrency import finish
    from handrail.core.parts import Text
    from handrail.gateways.chat import proxy
    from handrail.gateways.chat.errors import ProxyError, reading
    from handrail.gateways.chat.inputs import Inputs
    from handrail.gateways.chat.memory import Memory
    from handrail.policy.decision import Blocked
    from handrail.policy.engine import Engine
    from handrail.policy.loader import build_policy
    from handrail.providers import gemini, openai, responses

GUARD = {"check": {"banned_words": "hell"}, "stages": ["input", "tool_result"], "on_fail": "redact"}
ENGINE = Engine(build_policy({"guards": {"g": GUARD}}))
KEYS = ["text", "content", "source", "data", "title", "refusal", "tool_use_id", "input", "name", "id"]
TYPES = ["text", "text", "tool_result", "document", "search_result", "tool_use", "refusal", "input_text", "image"]


def value(pick, depth):
    if depth and pick([True, True, False]):
        blocks = [block(pick, depth - 1) for _ in range(pick([1, 2, 3]))]
        return pick([blocks, blocks, blocks[0]])
    return pick(["hell", "hel", "l", " ", "", "go to hell ", None, 1, ["hell"]])


def block(pick, depth):
    return {"type": pick(TYPES)} | {pick(KEYS): value(pick, depth) for _ in range(pick([1, 1, 2]))}


def message(pick):
    return {"role": pick(["user", "tool", "function", "assistant"]), "content": value(pick, 3)}


def item(pick):
    kind = pick(
        ["function_call_output", "custom_tool_call_output", "shell_call_output", "mcp_approval_response", "new"]
    )
    printed = [{"stdout": value(pick, 0), "stderr": value(pick, 0)}]
    result = {"type": kind, "call_id": "c", pick(["output", "output", "reason"]): pick([value(pick, 2), printed])}
    return pick([message(pick), message(pick) | {"type": "message"}, result])


def part(pick, depth):
    data = pick([value(pick, 0), [{"a": value(pick, 0)}]])
    response = pick([{pick(["output", "error", "rows"]): data}, data])
    result = {"name": "f", "response": response, "parts": [part(pick, depth - 1)] if depth else []}
    file = {"mimeType": "text/plain", "data": pick(["aGVsbA==", "go to hell"])}
    fields = [{"text": value(pick, 0)}, {"functionResponse": result}, {"function_response": result}]
    fields += [{"inlineData": file}, {"thought": True}, {"new": data}, {}]
    return pick(fields) | pick(fields)


def content(pick):
    parts = [part(pick, 1) for _ in range(pick([1, 2, 3]))]
    return {"role": pick(["user", "function", None]), "parts": pick([parts, parts, parts[0]])}


def one_input(data):
    pick = atheris.FuzzedDataProvider(data).PickValueInList
    codec, key, new = pick([(openai, "messages", message), (responses, "input", item), (gemini, "contents", content)])
    for text in (data.decode(errors="replace"), json.dumps({key: [new(pick) for _ in range(pick([1, 2, 3]))]})):
        try:
            with reading("The request", 400):
                body = proxy._read_object(text.encode())
                finish(Inputs(ENGINE, Memory()).clear_conversation(body, codec), waits=False)
        except (ProxyError, Blocked):
            continue
        drafts, rest = codec.read_request(body)
        said = [each.message() for each in (*drafts, rest) if each.role in ("user", "tool")]
        said = [part.text for each in said for part in (*each.asides, Text(each.content))]
        assert not any(re.search(r"\bhell\b", each) for each in said), (text, said)
        if codec is gemini and text.startswith('{"contents": ['):  # No part of these is the model's.
            assert not re.search(r"\bhell\b", json.dumps(body)), (text, body)


atheris.Setup(sys.argv, one_input)
atheris.Fuzz()
