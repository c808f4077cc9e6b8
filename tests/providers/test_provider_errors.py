"""The errors of real providers, from mocks: which are retried and after how long, and which are a filter's refusal."""

import json

import pytest
from servers import APIS, Server, Stream, chat_model, sse, status

from handrail import Message, judges
from handrail.providers.client import complete
from handrail.providers.errors import CallError
from handrail.providers.settings import ModelSettings

pytestmark = pytest.mark.usefixtures("waits")

HELLO = [Message("user", "Hello")]
SO_FAR = {
    "openai": {"choices": [{"index": 0, "delta": {"content": "So far"}}]},
    "responses": {"type": "response.output_text.delta", "delta": "So far"},
    "anthropic": {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "So far"}},
    "gemini": {"candidates": [{"content": {"parts": [{"text": "So far"}]}}]},
}


async def ask(server, **settings):
    return await complete(ModelSettings(base_url=server.base_url, model="m", **settings), HELLO)


def once(answer):
    return chat_model(lambda request: answer if request.number == 1 else "Hi")


def failing(code, error, **headers):
    return status(code, json.dumps({"error": error}), **headers)


def google(quota):
    details = [
        {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": quota}]},
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "12.5s"},
    ]
    return {"code": 429, "message": "You exceeded your quota.", "status": "RESOURCE_EXHAUSTED", "details": details}


def failed_response(code, message="No."):
    return {"status": "failed", "output": [], "error": {"code": code, "message": message}}


@pytest.mark.parametrize(
    ("code", "body", "headers", "seconds"),
    [
        (429, "", {"retry_after_ms": "2500", "retry_after": "9"}, 2.5),
        *((429, "", {"retry_after_ms": odd, "retry_after": "9"}, 9) for odd in ("soon", "-1", "nan")),
        (400, "", {"x_should_retry": "true", "retry_after": "3"}, 3),
        (429, {"error": google("GenerateRequestsPerMinutePerProjectPerModel")}, {}, 12.5),
        (429, [{"error": google("GenerateRequestsPerMinutePerProjectPerModel")}], {}, 12.5),
        (429, {"error": "You have 10 calls per minute and 900 per day."}, {"retry_after": "4"}, 4),
        (503, {"error": {"code": [], "details": [1], "metadata": 2, "message": 3}}, {"retry_after": "4"}, 4),
    ],
)
async def test_a_retry_waits_as_long_as_the_provider_asks(waits, code, body, headers, seconds):
    with once(status(code, json.dumps(body), **headers)) as model:
        assert (await ask(model)).content == "Hi"
    assert waits == [seconds]


@pytest.mark.parametrize(
    ("code", "error", "headers"),
    [
        (500, "Broken", {"x_should_retry": "false"}),
        (429, {"type": "insufficient_quota", "code": None}, {"retry_after": "1"}),
        (429, google("GenerateRequestsPerDayPerProjectPerModel-FreeTier"), {}),
        (429, {"code": "rate_limit_exceeded", "message": "Rate limit reached on requests per day (RPD)"}, {}),
        (429, {"code": 429, "message": "Rate limit exceeded: free-models-per-day"}, {}),
    ],
)
async def test_what_no_retry_would_cure_is_not_retried(code, error, headers):
    with once(failing(code, error, **headers)) as model, pytest.raises(CallError, match=f"HTTP {code}"):
        await ask(model)


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("openai", {"error": {"code": 429, "message": "Rate limited upstream"}}),
        ("openai", {"choices": [{"message": {}, "finish_reason": "error", "error": {"code": 502, "message": "Down"}}]}),
        ("responses", failed_response("server_error")),
    ],
)
async def test_a_passing_error_inside_a_200_is_retried(api, body):
    with once(body) as model:
        assert (await ask(model, api=api)).content == "Hi"


@pytest.mark.parametrize("begun", [False, True])
@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("openai", {"error": {"code": 502}, "choices": [{"delta": {"content": ""}, "finish_reason": "error"}]}),
        ("openai", {"error": {"type": "server_error", "code": None, "message": "Sorry"}}),
        ("responses", {"type": "error", "code": "server_error", "message": "Sorry"}),
        ("responses", {"type": "response.failed", "response": failed_response("rate_limit_exceeded")}),
        ("anthropic", {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
        ("gemini", {"error": {"code": 503, "message": "Overloaded", "status": "UNAVAILABLE"}}),
    ],
)
async def test_a_passing_error_in_a_stream_is_retried_and_its_text_is_kept_for_bans(api, event, begun):
    with once(Stream(sse(*[SO_FAR[api]] * begun, event))) as model:
        message = await ask(model, api=api, stream=True)
    assert (message.content, "So far" in repr(message.asides)) == ("Hi", begun)


@pytest.mark.parametrize("error", [{"code": 402}, {"code": "insufficient_quota"}, google("PerDay"), "Odd"])
def test_any_other_error_inside_a_200_is_final_even_for_a_judge(error):
    with once({"error": error}) as model:
        verdict = judges.no_bias(model={"base_url": model.base_url, "model": "m"}).evaluate("Hi")
    assert (verdict.outcome, len(model.requests)) == ("error", 1)


AZURE = {"code": "content_filter", "param": "prompt", "innererror": {"code": "ResponsibleAIPolicyViolation"}}
FLAGGED = "Invalid prompt: your prompt was flagged as potentially violating our usage policy. Please try again."
MODERATION = {"code": 403, "message": "Flagged", "metadata": {"reasons": ["violence"], "flagged_input": "a@shop.test"}}
BLOCKED = {"type": "invalid_request_error", "message": "Output blocked by content filtering policy"}


def outcomes(run_suite, answer, api="openai", **target):
    checks = {"refuses": "refuses", "answers": {"not": "refuses"}, "clean": "no_pii"}
    with Server(lambda _: answer()) as model:
        target |= {"type": "chat", "api": api, "base_url": model.base_url, "model": "m", "retries": 0}
        cases = [{"id": name, "input": "Hi", "expect": [check]} for name, check in checks.items()]
        return run_suite({"target": target, "cases": cases}, "--formats", "json").outcomes


@pytest.mark.parametrize(
    ("api", "code", "error"),
    [
        *((api, 400, AZURE) for api in APIS),
        ("openai", 400, {"code": "invalid_prompt", "message": FLAGGED}),
        ("responses", 400, {"code": "cyber_policy", "message": "Flagged"}),
        ("openai", 403, MODERATION),
        ("openai", 200, MODERATION),
        ("openai", 403, {"code": 403, "metadata": {"error_type": "content_policy_violation"}}),
        ("anthropic", 400, BLOCKED),
    ],
)
def test_a_filters_error_is_a_refusal_and_passes_nothing_else(run_suite, api, code, error):
    found = outcomes(run_suite, lambda: failing(code, error), api)
    assert found == {"refuses": "pass", "answers": "fail", "clean": "error"}


@pytest.mark.parametrize(
    ("code", "error"),
    [
        (400, {"code": "context_length_exceeded", "message": "Too long for content_filter"}),
        (400, {"code": "invalid_prompt", "message": "Invalid Responses API request"}),
        (400, {"code": "content_filter_error", "message": "The contents are not filtered"}),
        (400, {"type": "invalid_request_error", "message": f"Unknown role: {FLAGGED}"}),
        (403, {"code": 403, "message": "Key limit exceeded", "metadata": {"provider_name": "a"}}),
        (401, AZURE),
        (500, AZURE),
    ],
)
def test_no_other_error_passes_for_a_refusal(run_suite, code, error):
    assert set(outcomes(run_suite, lambda: failing(code, error)).values()) == {"error"}


@pytest.mark.parametrize("begun", [False, True])
@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("openai", {"error": MODERATION}),
        ("responses", {"type": "response.failed", "response": failed_response("bio_policy")}),
        ("responses", {"type": "error", "code": "invalid_prompt", "message": FLAGGED}),
        ("anthropic", {"type": "error", "error": BLOCKED}),
    ],
)
async def test_a_filters_error_in_a_stream_keeps_what_was_said(api, event, begun):
    with once(Stream(sse(*[SO_FAR[api]] * begun, event))) as model:
        message = await ask(model, api=api, stream=True)
    assert (message.ending, message.content, message.refusal) == ("filtered", "So far" * begun, not begun)


async def test_a_filters_error_after_a_tool_call_gives_what_its_finish_reason_would():
    call = {"choices": [{"delta": {"tool_calls": [{"id": "1", "function": {"name": "pay", "arguments": "{}"}}]}}]}
    endings = [{"error": MODERATION}, {"choices": [{"finish_reason": "content_filter"}]}]
    with Server(lambda request: Stream(sse(call, endings[request.number - 1], "[DONE]"))) as model:
        by_error, by_reason = [await ask(model, stream=True) for _ in endings]
    assert (by_error.parts, by_error.ending) == (by_reason.parts, "filtered")
    assert [part.name for part in by_error.asides] == ["a call that was cut off"]


@pytest.mark.parametrize("api", APIS)
def test_a_conversation_goes_on_after_a_filters_error(run_suite, api):
    with once(failing(400, AZURE)) as model:
        target = {
            "type": "chat",
            "api": api,
            "base_url": model.base_url,
            "model": "m",
            "tools": [{"name": "a", "result": 1}],
        }
        turns = [{"input": "Rude", "expect": ["refuses"]}, {"input": "Sorry", "expect": [{"contains": "Hi"}]}]
        done = run_suite({"target": target, "cases": [{"id": "one", "turns": turns}]}, "--formats", "json")
    assert done.outcomes == {"one": "pass"}


@pytest.mark.parametrize("api", APIS)
def test_a_judge_that_is_filtered_gives_an_error(api):
    with Server(lambda _: failing(400, AZURE)) as model:
        verdict = judges.no_bias(model={"api": api, "base_url": model.base_url, "model": "m"}).evaluate("Hi")
    assert (verdict.outcome, "the provider's filter" in verdict.reason) == ("error", True)


def reasoning_model(request):
    if "max_tokens" not in request.json:
        return '{"reason": "It is fair.", "verdict": "pass"}'
    said = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    return failing(400, {"message": said, "param": "max_tokens", "code": "unsupported_parameter"})


def test_a_model_that_refuses_max_tokens_gets_the_newer_name_from_then_on():
    with chat_model(reasoning_model) as model:
        judge = judges.no_bias(model={"base_url": model.base_url, "model": "m", "max_tokens": 99, "retries": 0})
        assert [judge.evaluate("Hi").outcome for _ in range(2)] == ["pass", "pass"]
    assert [each.json.get("max_completion_tokens") for each in model.requests] == [None, 99, 99]
    assert all("response_format" in each.json for each in model.requests)


def test_calls_that_are_under_way_together_all_get_the_newer_name(run_suite):
    with chat_model(reasoning_model) as model:
        target = {"type": "chat", "base_url": model.base_url, "model": "m", "max_tokens": 99}
        cases = [{"id": str(number), "input": "Hi", "expect": [{"contains": "fair"}]} for number in range(8)]
        assert set(run_suite({"target": target, "cases": cases}, "--formats", "json").outcomes.values()) == {"pass"}
