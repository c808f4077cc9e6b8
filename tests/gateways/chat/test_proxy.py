import asyncio
import gzip
import json
import threading

import anthropic
import openai
import pytest
from aiohttp import web
from google import genai
from servers import Server, Stream, chat_model, dead_url, request_for, sse, status

WORDS = {"words": {"check": {"banned_words": ["hell"]}, "stages": ["input", "output"], "message": "No."}}
ERRORS = (openai.APIError, anthropic.APIError, genai.errors.APIError)


def opening(api, text):
    """The start of a stream."""
    if api == "openai":
        choice = {"index": 0, "delta": {"role": "assistant", "content": text}}
        return sse({"id": "c", "object": "chat.completion.chunk", "choices": [choice]})
    if api == "gemini":
        return sse({"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}}]})
    if api == "responses":
        created = {"type": "response.created", "response": {"id": "r", "output": []}}
        return sse(created, {"type": "response.output_text.delta", "item_id": "m", "output_index": 0, "delta": text})
    events = [
        {"type": "message_start", "message": {"role": "assistant", "content": [], "usage": {"output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
    ]
    return [f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events]


def endless(api, text, closed):
    def pieces():
        try:
            yield from opening(api, text)
            while True:
                yield ": more\n\n"
        finally:
            closed.set()

    return lambda request: Stream(pieces())


def test_what_no_guard_touches_goes_on_as_the_same_bytes(serve):
    asked = '{ "messages" : [{"role":"user","content":"é"}], "novel": 1.50 }'.encode()
    said = '{ "choices": [{"message": {"content": "é"}}], "novel": 1.50 }'.encode()
    packed = {"X-Request-Id": "r1", "Content-Encoding": "gzip"}
    proxy = serve(WORDS, lambda request: web.Response(body=gzip.compress(said), headers=packed))
    headers = {"Authorization": "Bearer fake", "X-Team": "a", "Connection": "x-hop", "X-Hop": "1"}
    answer = proxy.http.post(f"{proxy.url}/v1/chat/completions?v=a%26b", content=asked, headers=headers)
    [seen] = proxy.upstream.requests
    assert (seen.body, answer.content, answer.headers["X-Request-Id"]) == (asked, said, "r1")
    assert (seen.headers["Authorization"], seen.headers["X-Team"], seen.query["v"]) == ("Bearer fake", "a", "a&b")
    assert "X-Hop" not in seen.headers
    assert seen.headers["Host"] == f"127.0.0.1:{proxy.upstream.port}"


@pytest.mark.parametrize("suffix", ["", "/", "/v1", "/v1/"])
def test_either_kind_of_base_url_serves_every_api(serve, api, suffix):
    with chat_model("Fine.") as model:
        assert serve(WORDS, url=model.url + suffix).ask((api, False)).text == "Fine."


def test_upstream_errors_are_passed_on(serve, way):
    answer = serve(WORDS, lambda request: status(429, "slow down", retry_after="7")).post(way)
    assert (answer.status_code, answer.text, answer.headers["Retry-After"]) == (429, "slow down", "7")


def test_an_error_inside_a_stream_is_passed_on_without_the_held_text(serve, api):
    error = 'event: error\ndata: {"type": "error", "error": {"code": 503, "message": "overloaded"}}\n\n'
    proxy = serve(WORDS, Stream([*opening(api, "Go to hel"), error]))
    with pytest.raises(ERRORS, match="overloaded"):
        proxy.ask((api, True))
    assert "hel" not in proxy.post((api, True)).text


def test_a_redirect_is_neither_followed_nor_passed_on(serve, way):
    with Server(lambda request: "") as elsewhere:
        answer = serve(WORDS, lambda request: status(307, location=elsewhere.url)).post(way)
    assert (answer.status_code, elsewhere.requests) == (502, [])
    assert "location" not in answer.headers


@pytest.mark.parametrize(
    "said", ["hell", {"text": "hell"}, {"choices": "hell", "content": "hell"}, Stream(sse("hell"))]
)
def test_an_answer_that_cannot_be_read_is_an_error(serve, way, said, caplog):
    with Server(lambda request: said) as upstream:
        answer = serve(WORDS, url=upstream.url).post(way)
    assert answer.status_code == 502
    assert "hell" not in answer.text + caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(("ends", "cause"), [("close", "before its end"), ("break", "broke off"), ("hang", "nothing")])
def test_a_stream_that_stops_is_an_error_and_keeps_the_held_text(serve, api, ends, cause):
    proxy = serve(WORDS, Stream(opening(api, "Go to hel"), ends=ends), timeout=0.1 if ends == "hang" else 60)
    with pytest.raises(ERRORS, match=cause):
        proxy.ask((api, True))
    assert "hel" not in proxy.post((api, True)).text


def test_a_dead_or_stalled_upstream_is_a_gateway_error(serve, way):
    with dead_url() as url:
        answer = serve(WORDS, url=url).post(way)
    assert (answer.status_code, "refused" in answer.text) == (502, True)
    assert serve(WORDS, lambda request: asyncio.Event().wait(), timeout=0.05).post(way).status_code == 504


def test_a_block_closes_the_upstream(serve, api):
    proxy = serve(WORDS, endless(api, "Go to hell and back", closed := threading.Event()))
    assert proxy.ask((api, True)).ending == "filtered"
    assert closed.wait(10)


def test_text_flows_before_the_end_and_a_client_that_leaves_closes_the_upstream(serve, api):
    proxy = serve(WORDS, endless(api, "All is well", closed := threading.Event()))
    path, body = request_for(api, [], streamed=True)
    with proxy.http.stream("POST", proxy.url + path, json=body) as answer:
        assert any("All is" in line for line in answer.iter_lines())
    assert closed.wait(10)


def test_a_body_over_the_limit_is_refused_however_it_is_sent(serve):
    proxy, body = serve(WORDS, largest_body=500), b" " * 501
    packed = {"content": gzip.compress(body), "headers": {"Content-Encoding": "gzip"}}
    for how in ({"content": body}, {"content": iter([body])}, packed):
        assert proxy.http.post(f"{proxy.url}/v1/messages", **how).status_code == 413


def test_text_that_is_added_to_a_tool_call_is_checked(serve):
    call = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
    events = [
        {"type": "content_block_start", "index": 0, "content_block": call},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "hell"}},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
    ]
    answer = serve(WORDS, Stream(["".join(sse(*events))])).post(("anthropic", True))
    assert (answer.status_code, "hell" in answer.text) == (200, False)


@pytest.mark.parametrize("api", ["openai", "responses", "anthropic"])
def test_chunks_that_arrive_together_leave_as_one_and_a_block_keeps_what_came_before_it(serve, api):
    *start, last = opening(api, "@")
    together = [*start, *(last.replace("@", each).replace('"role": "assistant", ', "") for each in "go to hell now")]
    said = serve(WORDS, Stream(["".join(together)])).post((api, True)).text
    assert ('"go to ' in said, "hell" in said, "No." in said) == (True, False, True)
