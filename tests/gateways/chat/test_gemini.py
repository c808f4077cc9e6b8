"""What only Gemini's API has. The models are mocks."""

from base64 import urlsafe_b64decode, urlsafe_b64encode

import pytest
from servers import Stream, replying, sse

EMAIL = "desk@shop.test"
PII = {"pii": {"check": "no_pii", "stages": ["input", "output", "tool_result"], "on_fail": "redact"}}
CALLS = {"calls": {"check": {"banned_words": "wipe"}, "stages": "tool_call", "message": "No."}}
PATH = "/v1beta/models/m:generateContent"


def model(*parts, **beside):
    return replying("gemini", {"candidates": [{"content": {"parts": list(parts)}, "finishReason": "STOP", **beside}]})


@pytest.mark.parametrize("guards", [PII, CALLS], ids=["watched", "unwatched"])
def test_thoughts_code_and_signatures_keep_their_order(serve, streamed, guards):
    code = [{"executableCode": {"language": "PYTHON", "code": "1+1"}}, {"codeExecutionResult": {"output": "2"}}]
    said = {"text": "It is two.", "thoughtSignature": "c2ln"}
    parts, reason = serve(guards, model({"text": "Let me add.", "thought": True}, *code, said)).parts(streamed)
    shown = [
        each.text or (each.executable_code and "<code>") or (each.code_execution_result and "<2>") for each in parts
    ]
    assert ("".join(filter(None, shown)), reason) == ("Let me add.<code><2>It is two.", "STOP")
    assert [each.thought_signature for each in parts if each.thought_signature] == [b"sig"]


def test_grounding_that_quotes_a_redacted_reply_is_left_out(serve, streamed):
    supports = {"groundingSupports": [{"segment": {"text": f"Mail {EMAIL} now."}}]}
    answer = serve(PII, model({"text": f"Mail {EMAIL} now."}, groundingMetadata=supports)).post(("gemini", streamed))
    assert ("desk" in answer.text, "[REDACTED]" in answer.text) == (False, True)


def test_a_blocked_prompt_is_passed_on(serve, streamed):
    answer = serve(PII, replying("gemini", {"promptFeedback": {"blockReason": "SAFETY"}})).post(("gemini", streamed))
    assert (answer.status_code, "SAFETY" in answer.text, "candidates" in answer.text) == (200, True, False)


def test_each_candidate_is_guarded_and_counts_may_follow_the_ending(serve):
    def chunk(index, text, **more):
        return {"candidates": [{"index": index, "content": {"parts": [{"text": text}]}, **more}]}

    ends = [chunk(1, "shop.test", finishReason="STOP"), chunk(0, "ne.", finishReason="STOP")]
    events = [chunk(0, "Fi"), chunk(1, "desk@"), *ends, {"usageMetadata": {"totalTokenCount": 9}}]
    proxy = serve(PII, Stream(sse(*events)))
    [last] = proxy.gemini.models.generate_content_stream(model="m", contents="Hi", config={"candidate_count": 2})
    assert [each.content.parts[0].text for each in last.candidates] == ["Fine.", "[REDACTED]"]
    assert last.usage_metadata.total_token_count == 9


@pytest.mark.parametrize(
    "contents",
    [
        {"parts": {"text": EMAIL}},
        [{"role": "model", "parts": [{"functionResponse": {"name": "f", "response": {"result": EMAIL}}}]}],
        [{"parts": [{"function_response": {"name": "f", "response": {"rows": [{"mail": EMAIL}]}}}]}],
        [{"role": "function", "parts": [{"functionResponse": {"name": "f", "response": {"result": [EMAIL]}}}]}],
        [{"parts": [{"text": "Hi", "functionResponse": {"name": "f", "response": {"a": 1, "b": EMAIL}}}]}],
    ],
)
def test_each_way_to_write_a_request_is_redacted_and_keeps_its_form(serve, contents):
    proxy = serve(PII)
    assert proxy.http.post(proxy.url + PATH, json={"contents": contents}).status_code == 200
    [seen] = proxy.upstream.requests
    assert (b"desk" in seen.body, b"[REDACTED]" in seen.body) == (False, True)
    results = [each for part in seen.json["contents"][0]["parts"] for each in part.values() if isinstance(each, dict)]
    assert all(isinstance(each["response"], dict) for each in results)


def test_a_text_file_is_read_in_the_base64_of_googles_client(serve):
    data = f"??? ~~~ {EMAIL}".encode()
    assert "_" in urlsafe_b64encode(data).decode()
    proxy = serve(PII)
    proxy.parts(False, [{"parts": [{"inline_data": {"mime_type": "text/plain", "data": data}}]}])
    sent = proxy.upstream.requests[0].json["contents"][0]["parts"][0]["inlineData"]["data"]
    assert urlsafe_b64decode(sent) == b"??? ~~~ [REDACTED]"


def test_cached_content_is_a_history_that_guards_do_not_have(serve):
    once = {"once": {"check": {"max_tool_calls": 1}, "stages": "tool_call"}}
    proxy = serve(once, model({"functionCall": {"name": "refund"}}))
    assert [proxy.ask(("gemini", False), **more).ending for more in ({}, {"cached_content": "c"})] == [
        "calls",
        "filtered",
    ]


def test_candidates_keep_their_places_in_a_chunk(serve):
    def chunk(*texts, **more):
        said = ({"index": index, "content": {"parts": [{"text": text}]}, **more} for index, text in texts)
        return {"candidates": list(said)}

    events = [chunk((0, "Hi"), (1, "This one is long. " * 40)), chunk((0, "."), (1, "."), finishReason="STOP")]
    models = serve(PII, Stream(sse(*events))).gemini.models
    chunks = models.generate_content_stream(model="m", contents="Hi", config={"candidate_count": 2})
    assert "".join(each.text or "" for each in chunks) == "Hi."


def test_a_call_with_no_ending_is_not_made_whole_by_a_blocked_prompt(serve):
    chunk = {"candidates": [{"content": {"parts": [{"functionCall": {"name": "run"}}]}}]}
    proxy = serve(CALLS, Stream(sse(chunk | {"promptFeedback": {"blockReason": "OTHER"}})))
    assert proxy.post(("gemini", True)).status_code == 502
