"""What the guards stop stays stopped in the less usual forms of a request, and when a model is asked again."""

import json

import pytest
from servers import replying, route_for

from handrail import Outcome, Verdict, check

EMAIL = "jane.doe@shop.test"
HI = {"role": "user", "content": "Hi"}
CONTENTS = {"contents": [{"parts": [{"text": "Hi"}]}]}
CALL = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
APPROVAL = {"type": "mcp_approval_response", "approval_request_id": "a", "approve": False}


def response(**fields):
    return {"contents": [{"parts": [{"functionResponse": {"name": "f", **fields}}]}]}


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("responses", {"input": EMAIL}),
        ("responses", {"input": "Hi", "prompt": {"variables": {"to": EMAIL}}}),
        ("responses", {"input": [HI, APPROVAL, APPROVAL | {"reason": EMAIL}]}),
        ("responses", {"input": [HI, CALL, {"type": "function_call_output", "call_id": "c", "output": {"a": EMAIL}}]}),
        ("openai", {"messages": [HI | {"notes": ["Well.", EMAIL]}]}),
        ("gemini", {"generateContentRequest": CONTENTS, "contents": [{"parts": [{"text": EMAIL}]}]}),
        ("gemini", response(response={"a": "b", "to": EMAIL})),
    ],
)
@pytest.mark.parametrize("on_fail", ["block", "replace", "redact"])
def test_what_a_guard_found_never_reaches_the_model(serve, api, body, on_fail):
    proxy = serve({"pii": {"check": "no_pii", "stages": ["input", "tool_result"], "on_fail": on_fail}})
    proxy.http.post(proxy.url + route_for(api), json={"model": "m"} | body)
    assert not any(EMAIL.encode() in each.body for each in proxy.upstream.requests)
    assert proxy.upstream.requests or on_fail != "redact"


@pytest.mark.parametrize(
    ("call", "answer"),
    [
        ({"type": "mcp_approval_request", "name": "run", "arguments": '{"a": "wipe"}'}, {"approve": False}),
        ({"type": "apply_patch_call", "operation": {"path": "wipe"}}, {"status": "failed"}),
        ({"type": "function_call", "name": "run", "arguments": '{"a": "wipe"}'}, {"status": "incomplete"}),
        (
            {"type": "shell_call", "action": {"commands": ["wipe"]}},
            {"output": [{"stdout": "", "stderr": "No.", "outcome": {"type": "exit", "exit_code": 1}}]},
        ),
    ],
)
def test_a_denial_is_never_sent_back_as_an_approval_or_a_success(serve, call, answer):
    first = replying("responses", {"id": "r", "status": "completed", "output": [{"id": "i", "call_id": "c"} | call]})
    guards = {"words": {"check": {"banned_words": "wipe"}, "stages": "tool_call", "message": "No."}}
    proxy = serve(guards, lambda request: first(request) if request.number == 1 else "Fine.", retries=1)
    proxy.post(("responses", False))
    assert proxy.upstream.requests[1].json["input"][-1].items() >= answer.items()


def choices(*texts):
    return {
        "choices": [{"index": at, "message": {"role": "assistant", "content": each}} for at, each in enumerate(texts)]
    }


@pytest.mark.parametrize(
    ("api", "reply"),
    [
        ("openai", choices("Hi.", "Hello.") | {"note": EMAIL}),
        ("openai", choices([{"type": "text", "text": EMAIL, "refusal": EMAIL}])),
        ("anthropic", {"content": [{"type": "thinking", "thinking": EMAIL}] * 2 + [{"type": "text", "text": EMAIL}]}),
        ("gemini", {"candidates": [{"content": {"parts": [{"text": EMAIL, "thought": True}, {"text": EMAIL}]}}]}),
    ],
)
@pytest.mark.parametrize("on_fail", ["block", "redact"])
def test_what_a_guard_found_never_reaches_the_client(serve, api, reply, on_fail):
    proxy = serve({"pii": {"check": "no_pii", "on_fail": on_fail}}, replying(api, reply))
    answer = proxy.post((api, False))
    assert (answer.status_code, EMAIL in json.dumps(answer.json())) == (200, False)


@pytest.mark.parametrize(
    "rule",
    [
        "no_pii",
        {"not": {"contains": EMAIL}},
        {"any_of": [{"contains": "approved"}, "no_pii"]},
        check(finding=Outcome.FAIL)(lambda reply: Verdict.of(EMAIL not in reply.text))(),
    ],
)
@pytest.mark.parametrize("on_fail", ["block", "redact"])
def test_every_kind_of_ban_keeps_reasoning_from_the_client(serve, rule, on_fail):
    thought = {"type": "thinking", "thinking": f"It is {EMAIL}, yes, {EMAIL}."}
    reply = {"content": [thought, {"type": "text", "text": "Hi."}]}
    answer = serve({"ban": {"check": rule, "on_fail": on_fail}}, replying("anthropic", reply)).post(
        ("anthropic", False)
    )
    assert (answer.status_code, EMAIL in answer.text) == (200, False)
