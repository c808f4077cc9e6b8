from base64 import b64encode

import pytest

from handrail import Verdict, check
from handrail.gateways.chat.memory import Memory

BOTH = ["input", "tool_result"]
WORDS = {"words": {"check": {"banned_words": ["hell"]}, "stages": BOTH, "message": "No."}}
PII = {"pii": {"check": "no_pii", "stages": BOTH, "on_fail": "redact"}}


def turns(*texts):
    return [{"role": "assistant" if at % 2 else "user", "content": text} for at, text in enumerate(texts)]


def blocks(*texts):
    return [{"type": "text", "text": text} for text in texts]


def with_result(api, tool, result):
    if api == "openai":
        call = {"id": "c1", "type": "function", "function": {"name": tool, "arguments": "{}"}}
        answer = {"role": "tool", "tool_call_id": "c1", "content": result}
        return [*turns("Hi"), {"role": "assistant", "tool_calls": [call]}, answer]
    if api == "responses":
        call = {"type": "function_call", "call_id": "c1", "name": tool, "arguments": "{}"}
        return [*turns("Hi"), call, {"type": "function_call_output", "call_id": "c1", "output": result}]
    if api == "gemini":
        answer = {"functionResponse": {"name": tool, "response": {"output": result}}}
        call = {"role": "model", "parts": [{"functionCall": {"name": tool}}]}
        return [*turns("Hi"), call, {"role": "user", "parts": [answer]}]
    call = {"type": "tool_use", "id": "c1", "name": tool, "input": {}}
    return turns("Hi", [call], [{"type": "tool_result", "tool_use_id": "c1", "content": blocks(result)}])


def seen(proxy):
    return [message.content for message in proxy.upstream.requests[-1].messages]


@pytest.mark.parametrize("on_fail", ["block", "replace", "ask"])
def test_a_stopped_message_never_reaches_the_upstream(serve, way, on_fail):
    proxy = serve({"words": WORDS["words"] | {"on_fail": on_fail}})
    got = proxy.ask(way, "Go to hell")
    assert (got.text, got.ending, proxy.upstream.requests) == ("No.", "filtered", [])


def test_a_prefilled_reply_does_not_hide_the_newest_message(serve):
    assert serve(WORDS).ask(("anthropic", False), turns("Go to hell", "Well,")).ending == "filtered"


@pytest.mark.parametrize("remembered", [True, False])
def test_earlier_messages_stay_guarded_and_do_not_block_later_turns(serve, way, remembered):
    proxy, history = serve(WORDS | PII), turns("I am desk@shop.test", "Hi", "Go to hell", "No.", "Sorry")
    for end in (1, 3) if remembered else ():
        proxy.ask(way, history[:end])
    assert proxy.ask(way, history).text == "Fine."
    assert seen(proxy) == ["I am [REDACTED]", "Hi", "No.", "No.", "Sorry"]


@pytest.mark.parametrize("parts", [("go to he", "ll"), ("go to", "hell")])
def test_parts_hide_nothing_whether_joined_or_apart(serve, api, parts):
    assert serve(WORDS).ask((api, False), turns(blocks(*parts))).ending == "filtered"


def test_a_redaction_across_parts_leaves_the_rest_of_the_message_in_place(serve):
    image = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
    document = {"type": "document", "source": {"type": "text", "data": " By ann@shop.test"}}
    proxy = serve(PII)
    proxy.ask(("anthropic", False), turns([*blocks("Mail de", "sk@shop", ".test now"), image, document]))
    document["source"]["data"] = " By [REDACTED]"
    sent = proxy.upstream.requests[0].json["messages"][0]["content"]
    assert sent == [*blocks("Mail [REDACTED]", " now"), image, document]


@pytest.mark.parametrize(("result", "sent"), [("By desk@shop.test", "By [REDACTED]"), ("Go to hell", "No.")])
def test_tool_results_are_guarded(serve, api, result, sent):
    proxy = serve(WORDS | PII)
    assert proxy.ask((api, False), with_result(api, "fetch", result)).text == "Fine."
    assert seen(proxy)[-1] == sent


@pytest.mark.parametrize(("tool", "sent"), [("fetch", "No."), ("atlas", "hell")])
def test_a_result_meets_the_guards_of_its_own_tool(serve, api, tool, sent):
    proxy = serve({"words": WORDS["words"] | {"tools": ["fetch"]}})
    proxy.ask((api, False), with_result(api, tool, "hell"))
    assert seen(proxy)[-1] == sent


@pytest.fixture
def judged(serve):
    """A proxy with a stand-in for a judge, which is down the first time that it sees "flaky"."""
    texts = []

    @check
    async def slow(reply):
        texts.append(reply.text)
        return Verdict.error("down") if texts == ["flaky"] else Verdict.of(True, "fine")

    return serve({"slow": {"check": slow(), "stages": "input"}}), texts


def test_each_message_of_a_conversation_is_judged_once(judged, api):
    (proxy, texts), history = judged, turns("a", "-", "b", "-", "c")
    for end in (1, 3, 5):
        proxy.ask((api, False), history[:end])
    assert texts == ["a", "b", "c"]
    proxy.ask((api, False), turns("other", "-", "b", "-", "c"))
    assert sorted(texts[3:]) == ["b", "c", "other"]


def test_an_outage_blocks_and_is_not_remembered(judged):
    proxy, _ = judged
    assert proxy.ask(("openai", False), "flaky").ending == "filtered"
    proxy.ask(("openai", False), turns("flaky", "-", "again"))
    assert seen(proxy)[0] == "flaky"


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr("handrail.gateways.chat.proxy.Memory", lambda: Memory(5000))


def test_a_ruling_that_is_in_use_is_kept(little_memory, judged):
    proxy, texts = judged
    for text in "bcdfghijklmnopqrstuv":
        proxy.ask(("openai", False), turns("a", "-", text))
    assert texts.count("a") == 1


def test_old_rulings_are_forgotten(little_memory, judged):
    proxy, texts = judged
    for text in "abcdfghijklmnopq":
        proxy.ask(("openai", False), text)
    proxy.ask(("openai", False), turns("a", "-", "e"))
    assert texts.count("a") == 2


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "not valid JSON"),
        (b"\xff", "not valid JSON"),
        (b"[" * 129 + b"]" * 129, "nested more than 128 levels"),
        (b"[" * 500_000 + b"]" * 500_000, "nested more than 128 levels"),  # more than any Python's decoder can follow
        (b"[]", "not a JSON object"),
        (b"{}", "needs a list"),
        (b'{"messages": [3]}', "messages[0]"),
        (b'{"messages": [{"role": "User", "content": "hell"}]}', "unknown role"),
        (b'{"messages": [{"role": "user", "content": "hell", "content": "hi"}]}', "same key twice"),
    ],
    ids=lambda value: value[:20],
)
def test_a_request_that_cannot_be_read_is_refused(serve, body, cause):
    proxy = serve(WORDS)
    answer = proxy.http.post(f"{proxy.url}/v1/messages", content=body)
    assert (answer.status_code, proxy.upstream.requests) == (400, [])
    assert cause in answer.json()["error"]["message"]


def test_a_users_text_is_checked_when_it_is_dressed_as_a_refusal(serve):
    proxy = serve(WORDS)
    proxy.post(("openai", False), messages=[{"role": "user", "content": [{"type": "refusal", "refusal": "hell"}]}])
    assert proxy.upstream.requests == []


@pytest.mark.parametrize(
    "message",
    [
        {"role": "user", "content": [{"type": "tool_result", "text": "hell"}]},
        {"role": "tool", "content": [{"type": "tool_result", "content": "hell"}]},
        {"role": "user", "content": ["he", "ll"]},
    ],
)
def test_text_in_an_odd_position_is_checked_too(serve, message):
    proxy = serve(WORDS)
    assert "No." in proxy.post(("anthropic", False), messages=[message]).text + str(
        proxy.upstream.requests[-1:] and seen(proxy)
    )
    assert not any("he" in str(request.json["messages"]) for request in proxy.upstream.requests)


@pytest.mark.parametrize("media_type", ["", "application/x-yaml", "application/octet-stream", "image/svg+xml"])
def test_a_text_file_is_read_whatever_type_it_is_given(serve, media_type):
    def file(data):
        prefix = f"data:{media_type};base64," if media_type else ""
        return {"type": "input_file", "filename": "a", "file_data": prefix + b64encode(data).decode()}

    proxy = serve({"pii": {"check": "no_pii", "stages": "input", "on_fail": "redact"}})
    proxy.response(False, input=[{"role": "user", "content": [file(b"to: kim@shop.test"), file(b"PK\3\4\0")]}])
    assert proxy.upstream.requests[0].json["input"][0]["content"] == [file(b"to: [REDACTED]"), file(b"PK\3\4\0")]
