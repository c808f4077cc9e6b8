"""The chat proxy's reading of a request: it is refused, or no banned word is left in what a user or a tool said."""

import json
import re
import sys

import atheris

with atheris.instrument_imports(include=["handrail.gateways", "handrail.policy", "handrail.core"]):
    from handrail.core.concurrency import finish
    from handrail.core.parts import Text
    from handrail.gateways.chat import proxy
    from handrail.gateways.chat.errors import ProxyError, reading
    from handrail.gateways.chat.inputs import Inputs
    from handrail.policy.decision import Blocked
    from handrail.policy.engine import Engine
    from handrail.policy.settings import build_policy
    from handrail.providers import openai
    from handrail.providers.messages import read_messages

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


def one_input(data):
    pick = atheris.FuzzedDataProvider(data).PickValueInList
    roles = ["user", "tool", "function", "assistant"]
    messages = [{"role": pick(roles), "content": value(pick, 3)} for _ in range(pick([1, 2, 3]))]
    for text in (data.decode(errors="replace"), json.dumps({"messages": messages})):
        try:
            with reading("The request", 400):
                body = proxy._read_object(text.encode())
                finish(Inputs(ENGINE).clear_conversation(body, openai), waits=False)
        except (ProxyError, Blocked):
            continue
        said = [each for each in read_messages(body["messages"]) if each.role in ("user", "tool")]
        said = [part.text for each in said for part in (*each.asides, Text(each.content))]
        assert not any(re.search(r"\bhell\b", each) for each in said), (text, said)


atheris.Setup(sys.argv, one_input)
atheris.Fuzz()
