"""The chat proxy's reading of a request: it is refused, or no banned word is left in what a user or a tool said."""

import json
import re
import sys

import atheris

with atheris.instrument_imports(include=["handrail.gateways", "handrail.guard", "handrail.core"]):
    from handrail.core.messages import read_messages
    from handrail.core.waiting import finish
    from handrail.gateways.chat.requests import RequestGuard
    from handrail.gateways.chat.wire import Fault, read_object, reading
    from handrail.guard import Blocked
    from handrail.guard.engine import Engine
    from handrail.guard.policy import build_policy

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
                finish(RequestGuard(ENGINE).clear(body := read_object(text)), waits=False)
        except (Fault, Blocked):
            continue
        said = [each.content for each in read_messages(body["messages"]) if each.role in ("user", "tool")]
        assert not any(re.search(r"\bhell\b", each) for each in said), (text, said)


atheris.Setup(sys.argv, one_input)
atheris.Fuzz()
