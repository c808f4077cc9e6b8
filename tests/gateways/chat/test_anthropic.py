import json

import pytest
from servers import Stream, as_events

GUARDS = {
    "words": {"check": {"banned_words": ["hell"]}, "message": "No."},
    "pii": {"check": "no_pii", "on_fail": "redact"},
}
TOOLS_ONLY = {"words": GUARDS["words"] | {"stages": "tool_call"}}
CITATION = {"type": "char_location", "cited_text": "Sun.", "document_index": 0}
SEARCH = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "sun"}}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def thinking(words):
    return {"type": "thinking", "thinking": words, "signature": "signed"}


def model(*content):
    def events_of(block):
        kind = block["type"]
        if kind in ("text", "thinking"):
            start, deltas = {"type": kind, kind: ""}, [{"type": f"{kind}_delta", kind: each} for each in block[kind]]
        else:
            start, deltas = (
                block | {"input": {}},
                [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}],
            )
        deltas += [{"type": "citations_delta", "citation": each} for each in block.get("citations", ())]
        deltas += [{"type": "signature_delta", "signature": block["signature"]}] if "signature" in block else []
        yield {"type": "content_block_start", "content_block": start}
        yield from ({"type": "content_block_delta", "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop"}

    def answer(request):
        head = {"id": "m", "type": "message", "role": "assistant", "usage": {"input_tokens": 1, "output_tokens": 1}}
        if not request.json.get("stream"):
            return head | {"content": content, "stop_reason": "end_turn"}
        events = [
            {"type": "message_start", "message": head | {"content": []}},
            *(each | {"index": index} for index, block in enumerate(content) for each in events_of(block)),
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}},
            {"type": "message_stop"},
        ]
        return Stream([f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events])

    return answer


def content_of(proxy, streamed):
    return [block.model_dump(exclude_none=True) for block in proxy.message(streamed).content]


@pytest.mark.parametrize("guards", [GUARDS, TOOLS_ONLY], ids=["output", "tools"])
def test_clean_blocks_of_every_kind_arrive_as_they_were(serve, streamed, guards):
    call = {"type": "tool_use", "id": "t1", "name": "look", "input": {"at": "sky"}}
    content = [thinking("Hm."), text("It is ", citations=[CITATION]), SEARCH, text("sunny"), call, text(".")]
    assert content_of(serve(guards, model(*content)), streamed) == content


def test_an_address_split_between_blocks_at_any_place_is_redacted(serve, streamed):
    whole, parts = "Mail desk@shop.test today", []
    proxy = serve(GUARDS, lambda request: model(*map(text, parts))(request))
    for seam in range(1, len(whole)):
        parts[:] = whole[:seam], whole[seam:]
        assert proxy.ask(("anthropic", streamed)).text == "Mail [REDACTED] today"


@pytest.mark.parametrize("parts", [("Go to he", "ll"), ("Go to", "hell"), ("Go to h", "e", "ll now")])
def test_blocks_hide_nothing_whether_joined_or_apart(serve, streamed, parts):
    got = serve(GUARDS, model(*map(text, parts))).ask(("anthropic", streamed))
    assert got.ending == "filtered"
    assert "Go to ".startswith(got.text.removesuffix("No."))


def test_thinking_that_offends_is_left_out(serve, streamed):
    assert content_of(serve(GUARDS, model(thinking("It is desk@shop.test"), text("Hi."))), streamed) == [text("Hi.")]


def test_a_limit_on_length_is_not_about_thinking(serve, streamed):
    content = [thinking("One two three four."), text("Hi.")]
    assert content_of(serve({"short": {"check": {"max_words": 2}}}, model(*content)), streamed) == content


def test_a_citation_that_offends_is_left_out(serve, streamed):
    cited = text("Ask them.", citations=[CITATION | {"cited_text": "desk@shop.test"}])
    assert content_of(serve(GUARDS, model(cited)), streamed) == [text("Ask them.")]


@pytest.mark.parametrize(
    ("query", "title", "kept"), [("tides", "Tides", 3), ("a@b.test", "Tides", 1), ("tides", "a@b.test", 1)]
)
def test_the_providers_call_and_its_result_stay_or_go_together(serve, streamed, query, title, kept):
    call = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": query}}
    found = {
        "type": "web_search_tool_result",
        "tool_use_id": "s",
        "content": [{"type": "web_search_result", "title": title}],
    }
    reply = {
        "role": "assistant",
        "content": [call, found, {"type": "text", "text": "Fine."}],
        "usage": {"output_tokens": 1},
    }
    events = as_events("anthropic", reply)
    named = Stream([f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events])
    proxy = serve({"pii": {"check": "no_pii", "on_fail": "redact"}}, lambda _: named if streamed else reply)
    assert len(proxy.message(streamed).content) == kept
