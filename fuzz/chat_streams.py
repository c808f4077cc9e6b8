"""The chat proxy's reading of an upstream's stream: whatever comes, no banned word reaches the client's text,
and no call that is denied reaches it at all."""

import json
import re
import sys
from collections import defaultdict
from functools import partial

import atheris

with atheris.instrument_imports(include=["handrail.gateways", "handrail.policy", "handrail.providers"]):
    from handrail.core.concurrency import finish
    from handrail.gateways.chat import anthropic, gemini, openai, responses
    from handrail.gateways.chat import relay as relaying
    from handrail.gateways.chat.answer import Answer
    from handrail.gateways.chat.errors import ProxyError, reading
    from handrail.policy.engine import Engine
    from handrail.policy.loader import build_policy
    from handrail.providers.events import Event

CALLS = {"calls": {"check": {"banned_words": "wipe"}, "stages": "tool_call"}}
WORDS = {"check": {"banned_words": "hell"}, "stages": ["output", "tool_call"]}
SHORT = {"check": {"max_length": 9}, "on_fail": "truncate"}
POLICIES = [{"words": WORDS}, {"words": WORDS | {"on_fail": "redact"}}, {"words": WORDS, "short": SHORT}, {}]
ENGINES = [Engine(build_policy({"guards": CALLS | guards})) for guards in POLICIES]
TEXTS = ["hel", "l", "hell", " ", "o ", "go to ", "", '{"a": "', '"}', None, 1, ["hell"], {"text": "hell"}]
CALL = {"index": 0, "id": "c", "function": {"name": "f"}}


def openai_event(pick):
    text = pick(TEXTS)
    calls = [{"tool_calls": [CALL]}, {"tool_calls": [{"index": pick([0, 1]), "function": {"arguments": text}}]}]
    delta = pick([{"content": text}, {"content": text}, {"refusal": text}, {"reasoning": text}, {}, *calls])
    return {"choices": [{"index": pick([0, 0, 1]), "delta": delta, "finish_reason": pick([None] * 5 + ["stop"])}]}


def anthropic_event(pick):
    text, index = pick(TEXTS), pick([0, 0, 1])
    kind, key = pick([("text", "text")] * 3 + [("thinking", "thinking"), ("input_json", "partial_json")])
    block = (
        {"type": "tool_use", "id": "c", "name": "f", "input": {}} if kind == "input_json" else {"type": kind, key: text}
    )
    return pick(
        [
            *[{"type": "content_block_delta", "index": index, "delta": {"type": f"{kind}_delta", key: text}}] * 3,
            {"type": "content_block_start", "index": index, "content_block": block},
            {"type": "content_block_stop", "index": index},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
        ]
    )


def responses_item(pick):
    text = pick(TEXTS)
    parts = [{"type": "output_text", "text": text}, {"type": "output_text", "text": pick(TEXTS)}]
    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": pick(["{}", '{"a": "wipe"}'])}
    return {"id": pick(["a", "b", None])} | pick(
        [
            *[{"type": "message", "role": "assistant", "content": parts[: pick([0, 1, 1, 2])]}] * 3,
            {"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": text}, parts[1]]},
            {"type": "message", "role": "assistant", "content": [call]},
            {"type": pick(["message", "output_text", "new"]), "text": text},
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": text}]},
            {"type": "web_search_call", "action": {"query": text}},
            {"type": "shell_call", "call_id": "c", "action": {"commands": ["wipe"]}},
            call,
        ]
    )


def responses_event(pick):
    kind = pick(["delta"] * 4 + ["item"] * 4 + ["response"])
    if kind == "response":
        name = pick(["created", "completed", "completed", "incomplete", "failed", "done"])
        output = [responses_item(pick) for _ in range(pick([0, 1, 2]))]
        return {"type": f"response.{name}", "response": {"id": "r", "output": output}}
    at = pick([{"output_index": 0}, {"output_index": 1}, {"output_index": 2}, {}])
    if kind == "item":
        return {"type": f"response.output_item.{pick(['added', 'done', 'done'])}", "item": responses_item(pick)} | at
    name = pick(["output_text"] * 4 + ["refusal", "reasoning_summary_text", "function_call_arguments"])
    return {"type": f"response.{name}.delta", "content_index": pick([0, 0, 0, 1]), "delta": pick(TEXTS)} | at


def gemini_part(pick):
    text, call = {"text": pick(TEXTS)}, {"name": "f", "args": {"a": pick(["wipe", "x"])}}
    beside = [{"thought": True}, {"thoughtSignature": "c2ln"}, {"partMetadata": {"a": 1}}, {"functionCall": call}]
    others = [{"function_call": call}, {"executableCode": {"code": text["text"]}}, {"new": text["text"]}, {}]
    return pick([text] * 6 + [text | each for each in beside] + others)


def gemini_event(pick):
    content = {"parts": [gemini_part(pick) for _ in range(pick([0, 1, 1, 2]))]}
    ending = pick([None, None, "STOP", "STOP", "MAX_TOKENS"])
    return {"candidates": [{"index": pick([0, 0, 0, 1]), "content": content, "finishReason": ending}]}


def chat_pieces(data):
    for part in data.get("choices", [data]):
        said = part.get("content_block", {}) | part.get("delta", {})
        said.setdefault(
            "partial_json", " ".join(str(each["function"].get("arguments")) for each in said.get("tool_calls", ()))
        )
        for key in said.keys() & {"content", "refusal", "reasoning", "text", "thinking", "partial_json"}:
            yield (part.get("index"), key), said[key]


def responses_pieces(data):
    """Clients join the texts of all messages."""
    if "delta" in data:
        yield (data["type"], None if "output_text" in data["type"] else data["output_index"]), data["delta"]
    for item in data.get("response", {}).get("output", ()):
        yield from (("whole", part.get("text")) for part in item.get("content", ()))
        yield object(), json.dumps(item) if item.get("type") != "message" else item.get("text")


def gemini_pieces(data):
    for candidate in data.get("candidates", ()):
        for part in candidate["content"]["parts"]:
            yield object() if part.get("thought") else candidate["index"], part.get("text")
            yield object(), json.dumps({key: part[key] for key in part if key != "text"})


APIS = [
    (partial(openai.Relay, {}), openai_event, chat_pieces),
    (partial(anthropic.Relay, {}), anthropic_event, chat_pieces),
    (partial(responses.Relay, on_reply=lambda *_: None), responses_event, responses_pieces),
    (partial(gemini.Relay, {}), gemini_event, gemini_pieces),
]


def readings(sent, pieces):
    """The texts that a client would put together."""
    texts = defaultdict(str)
    for data in map(json.loads, re.findall(rb"^data: (\{.*)", sent, re.MULTILINE)):
        for key, piece in pieces(data):
            texts[key] += str(piece or "").replace("[REDACTED]", "REDACTED")  # It may have stood inside a word.
    return texts.values()


def one_input(data):
    source, sent, came = atheris.FuzzedDataProvider(data), b"", []
    pick = source.PickValueInList
    (new_relay, new_event, pieces), engine, may_call = pick(APIS), pick(ENGINES), source.ConsumeBool()
    relay = new_relay(lambda: Answer(engine, (), may_call=may_call))
    try:
        with reading("The answer", 502):
            while source.remaining_bytes() and not relay.done:
                came += (together := [new_event(pick) for _ in range(source.ConsumeIntInRange(1, 4))])
                for event in relaying._joined([Event(json.dumps(each).encode()) for each in together], relay):
                    sent += b"" if relay.done else finish(relay.take(event), waits=False)
            sent += b"" if relay.done else finish(relay.end(), waits=False)
    except ProxyError as error:
        assert "hell" not in str(error)
    assert b"wipe" not in sent, (came, sent)
    if engine.enforces("output"):
        assert not any(re.search(r"\bhell\b", text) for text in readings(sent, pieces)), (came, sent)


atheris.Setup(sys.argv, one_input)
atheris.Fuzz()
