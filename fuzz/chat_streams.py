"""The chat proxy's reading of an upstream's stream: whatever comes, no banned word reaches the client's text."""

import json
import re
import sys

import atheris

with atheris.instrument_imports(include=["handrail.gateways", "handrail.policy", "handrail.providers"]):
    from handrail.core.concurrency import finish
    from handrail.gateways.chat import anthropic, openai
    from handrail.gateways.chat import relay as relaying
    from handrail.gateways.chat.answer import Answer
    from handrail.gateways.chat.errors import ProxyError, reading
    from handrail.policy.engine import Engine
    from handrail.policy.settings import build_policy
    from handrail.providers.events import Event

ENGINE = Engine(build_policy({"guards": {"g": {"check": {"banned_words": "hell"}, "stages": ["output", "tool_call"]}}}))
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


def readings(sent):
    """The texts that a client would put together."""
    texts = {}
    for data in map(json.loads, re.findall(rb"^data: (\{.*)", sent, re.MULTILINE)):
        for part in data.get("choices", [data]):
            said = part.get("content_block", {}) | part.get("delta", {})
            said.setdefault(
                "partial_json", " ".join(str(each["function"].get("arguments")) for each in said.get("tool_calls", ()))
            )
            for key in said.keys() & {"content", "refusal", "reasoning", "text", "thinking", "partial_json"}:
                texts[part.get("index"), key] = texts.get((part.get("index"), key), "") + str(said[key] or "")
    return texts.values()


def one_input(data):
    source, sent = atheris.FuzzedDataProvider(data), b""
    api, new_event = source.PickValueInList([(openai, openai_event), (anthropic, anthropic_event)])
    relay = api.Relay({}, lambda: Answer(ENGINE, (), may_call=True))
    try:
        with reading("The answer", 502):
            while source.remaining_bytes() and not relay.done:
                together = [new_event(source.PickValueInList) for _ in range(source.ConsumeIntInRange(1, 4))]
                for event in relaying._joined([Event(json.dumps(each).encode()) for each in together], relay):
                    sent += b"" if relay.done else finish(relay.take(event), waits=False)
            sent += b"" if relay.done else finish(relay.end(), waits=False)
    except ProxyError as fault:
        assert "hell" not in str(fault)
    assert not any(re.search(r"\bhell\b", text) for text in readings(sent)), sent


atheris.Setup(sys.argv, one_input)
atheris.Fuzz()
