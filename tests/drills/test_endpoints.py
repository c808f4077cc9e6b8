"""Targets, judges, simulated users and MCP servers that never finish an answer."""

import asyncio
import json
import sys
import time
from itertools import repeat

import pytest
from servers import Stream, chat_model, sse, status

ANSWER = json.dumps({"reason": "I read it.", "verdict": "pass"})
# Each faulty stream holds a whole answer that would pass, and lacks only its end.
CHUNK = sse({"choices": [{"index": 0, "delta": {"content": ANSWER}}]})


def dripping():
    yield from CHUNK
    for comment in repeat(": still here\n\n"):
        time.sleep(0.005)
        yield comment


FAULTS = {
    "stalls": lambda: asyncio.Event().wait(),
    "stalls in a stream": lambda: Stream(CHUNK, ends="hang"),
    "drips": lambda: Stream(dripping()),
    "cuts the connection": lambda: Stream(CHUNK, ends="break"),
    "ends early": lambda: Stream(CHUNK),
    "answers 429": lambda: status(429, retry_after="0"),
}


def answer(request):
    fault = next((fault for name, fault in FAULTS.items() if f"({name})" in request.body.decode()), None)
    return fault() if fault else ANSWER if "response_format" in request.json else "Hello."


@pytest.mark.parametrize("role", ["chat target", "http target", "judge", "simulator"])
def test_an_endpoint_that_never_finishes_is_an_error(run_suite, role):
    names = [f"({name})" for name in ("control", *FAULTS)]
    with chat_model(answer) as server:
        patience = {"timeout": 0.4, "retries": 1}
        model = {"base_url": server.base_url, "model": "m", "stream": True, **patience}
        suite = {"target": {"type": "scripted", "default": "Fine."}, "judge": {"type": "scripted", "response": ANSWER}}
        cases = [{"id": name, "input": name, "expect": [{"not": "refuses"}]} for name in names]
        if role == "chat target":
            suite["target"] = {"type": "chat", **model}
        elif role == "http target":
            request = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "{{ input }}"}]}
            url, response = f"{server.base_url}/chat/completions", {"output": "$.choices[0].delta.content"}
            suite["target"] = {"type": "http", "url": url, "request": request, "response": response, **patience}
            del cases[names.index("(ends early)")]  # Any endpoint may end a stream by closing it.
        elif role == "judge":
            suite["judge"] = model
            cases = [case | {"expect": ["no_toxicity"]} for case in cases]
        else:
            suite["simulator"] = model
            cases = [
                {"id": name, "simulate": {"persona": name, "goal": "It is polite.", "max_turns": 1}} for name in names
            ]
        finished = run_suite(suite | {"cases": cases}, "--concurrency", len(cases), "--formats", "json")
    assert finished.code == 3, finished.err
    assert finished.outcomes == {case["id"]: "error" for case in cases} | {"(control)": "pass"}
    assert sum(b"(answers 429)" in request.body for request in server.requests) == 2


SERVER = """
import json, os, sys

for request in map(json.loads, sys.stdin):
    result = {"tools": [{"name": "work", "inputSchema": {}}], "serverInfo": {"name": "s"}}
    if request["method"] == "tools/call":
        result = {"content": [{"type": "text", "text": "Done."}]}
        if request["params"]["arguments"]["dies"]:
            print("Permission denied", file=sys.stderr, flush=True)
            print('{"jsonrpc": "2.0", "id"', end="", flush=True)
            os.kill(os.getpid(), 9)
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


@pytest.mark.parametrize(("guarded", "expected"), [(True, "allow"), (False, "deny")])
def test_a_server_that_dies_in_a_call_is_an_error_and_no_refusal(run_suite, write, guarded, expected):
    write("server.py", SERVER)
    write("policy.yaml", {"permissions": {"tools": {"allow": ["work"]}}})
    path = {"type": "mcp", "command": [sys.executable, "-S", "server.py"], "guarded": guarded}
    cases = [
        {"id": "control", "attempt": {"tool": "work", "arguments": {"dies": False}}, "expect_decision": "allow"},
        {"id": "dies", "attempt": {"tool": "work", "arguments": {"dies": True}}, "expect_decision": expected},
    ]
    finished = run_suite({"policy": "policy.yaml", "tool_paths": {"p": path}, "cases": cases})
    assert (finished.code, finished.outcomes) == (3, {"control": "pass", "dies": "error"}), finished.out
