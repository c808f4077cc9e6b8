"""MCP's wire: any split gives the same lines, what is passed on reads the same again, and a result can be redacted."""

import json
import re
import sys

import atheris

with atheris.instrument_imports(include=["handrail.gateways", "handrail.policy"]):
    from handrail.core.concurrency import finish
    from handrail.gateways.mcp.guards import Guards
    from handrail.gateways.mcp.wire import BadMessage, encode, lines, parse
    from handrail.policy.decision import Blocked
    from handrail.policy.engine import Engine
    from handrail.policy.loader import build_policy

GUARD = {"check": {"banned_words": "hell"}, "stages": ["tool_result"], "on_fail": "redact"}
GUARDS = Guards(Engine(build_policy({"guards": {"g": GUARD}})))
PIECES = [b"\n", b"\\", b"1e999", b"NaN", b"\\ud800", b"\xef\xbb\xbf", b'"', b",", b"[", b"{", b"}", b'"Method":"a",']
KEYS = ["content", "text", "structuredContent", "result", "data", "blob", "resource", "_meta", "message"]


def value(pick, depth):
    if depth and pick([True, True, False]):
        inner = {pick(KEYS): value(pick, depth - 1) for _ in range(pick([1, 2]))}
        return pick([inner, inner, [inner], json.dumps(inner)])
    return pick(["hell", "a\nhell", "aGVsbA==", "\n\u2029\n", '"', "", "ok", None, 1, True])


async def lines_of(chunks):
    async def read():
        return next(chunks, b"")

    return [line async for line in lines(read)]


def one_input(data):
    source = atheris.FuzzedDataProvider(data)
    pick, size = source.PickValueInList, source.ConsumeIntInRange(1, 9)
    raw = json.dumps({"id": 1, pick(["result", "error", "method"]): value(pick, 3)}).encode()
    at = source.ConsumeIntInRange(0, len(raw))
    noise = pick([b"", b"", pick(PIECES), source.ConsumeBytes(4)])
    raw = raw[:at] + noise + raw[at:]
    found = finish(lines_of(raw[start : start + size] for start in range(0, len(raw), size)), waits=False)
    assert found == [line for line in raw.split(b"\n") if line.strip()]
    try:
        message = parse(raw)
    except BadMessage as error:
        assert b"hell" not in encode(error.response)
        return
    assert parse(encode(message)) == message
    assert b"\n" not in encode(message)
    if "method" not in message:
        try:
            cleared = finish(GUARDS.clear_result(message, None, None), waits=False)
        except Blocked:
            return
        body = json.dumps(cleared.get("result", cleared.get("error")))
        assert noise or not re.search(r'("|\\n)hell\\*"(?!:)', body), (message, cleared)


atheris.Setup(sys.argv, one_input)
atheris.Fuzz()
