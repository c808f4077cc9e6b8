"""What the guards stop stays stopped in the less usual forms of a request, and when a model is asked again."""

import json

import pytest
from servers import Stream, replying, route_for, sse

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
        ("responses", {"input": [HI, {"type": "hologram", "caption": EMAIL, "image": {"data": "AAAA"}}]}),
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


def test_the_tokens_of_a_redacted_reply_do_not_spell_it_again(serve):
    reply = choices(EMAIL)
    reply["choices"][0] |= {"token_ids": [7301, 7302], "logprobs": {"content": [{"bytes": [7303]}]}}
    answer = serve({"pii": {"check": "no_pii", "on_fail": "redact"}}, replying("openai", reply)).post(("openai", False))
    assert (answer.status_code, "730" in answer.text) == (200, False)


def test_the_fields_beside_a_compacted_conversation_are_guarded(serve):
    proxy = serve(
        {"pii": {"check": "no_pii"}}, lambda _: {"object": "response.compaction", "output": [], "note": EMAIL}
    )
    answer = proxy.http.post(f"{proxy.url}/v1/responses/compact", json={"model": "m", "input": "Hi"})
    assert (len(proxy.upstream.requests), EMAIL in answer.text) == (1, False)


USE = {"type": "tool_use", "id": "c", "name": "wipe", "input": {"path": "notes"}}
WIPE = CALL | {"id": "i", "name": "wipe"}


@pytest.mark.parametrize(
    ("api", "sent"),
    [
        ("anthropic", {"content": [USE], "stop_reason": "stop_sequence"}),
        ("anthropic", {"content": [USE | {"input": ""}, {"type": "text", "text": "So"}], "stop_reason": "max_tokens"}),
        (
            "anthropic",
            {"content": [USE | {"input": None}, {"type": "text", "text": "So"}], "stop_reason": "max_tokens"},
        ),
        ("anthropic", {"content": [USE | {"type": "browser_tool_use", "input": {"to": EMAIL}}]}),
        ("responses", {"output": [WIPE], "status": "incomplete"}),
        (
            "responses",
            [{"type": "response.output_item.added", "item": WIPE}, {"type": "response.completed", "response": {}}],
        ),
    ],
)
def test_a_call_that_may_be_cut_off_or_is_denied_never_reaches_the_client(serve, api, sent):
    streamed, guards = isinstance(sent, list), {"pii": {"check": "no_pii", "stages": "tool_call"}}
    answer = serve(guards, lambda _: Stream(sse(*sent)) if streamed else sent).post((api, streamed))
    assert (answer.status_code, "wipe" in answer.text) == (200, False)
