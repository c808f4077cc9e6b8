"""Replies and streams in the less usual forms of each API. Every `zq` word must reach a check. The models are mocks."""

import json
import re

import pytest
from servers import APIS, Server, Stream, chat_model, sse

import handrail
from handrail import Outcome, Verdict, check

CHAT_END, ANTHROPIC_END = "[DONE]", {"type": "message_stop"}
TEXT = {"type": "text", "text": "Hi."}
SAID = {"id": "m", "type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi."}]}
CALL = {"id": "f", "type": "function_call", "call_id": "c", "name": "wipe", "arguments": "{}"}
GEMINI_CALL = {"functionCall": {"name": "wipe", "args": {}}}


def completion(message=(), **choice):
    return {"choices": [{"message": {"role": "assistant", "content": "Hi.", **dict(message)}, **choice}]}


def deltas(*pieces):
    return [*({"choices": [{"delta": each}]} for each in pieces), CHAT_END]


def called(arguments, name=None, **more):
    return {"function": {"name": name, "arguments": arguments}, **more}


def blocks(*events, message=()):
    opening = [{"type": "message_start", "message": dict(message)}, block_start(0, TEXT)]
    return [*opening, *events, ANTHROPIC_END]


def block_start(index, block):
    return {"type": "content_block_start", "index": index, "content_block": block}


def candidate(*parts, content=(), **more):
    return {"candidates": [{"content": {"parts": list(parts), **dict(content)}, **more}]}


def event(kind, **fields):
    return {"type": f"response.{kind}", **fields}


def ended(*output, kind="completed", **more):
    return event(kind, response={"output": list(output), **more})


@pytest.fixture(scope="module")
def server():
    with Server(lambda _: Stream(sse(*model.sends)) if isinstance(model.sends, list) else model.sends) as model:
        yield model


@pytest.fixture
def ask(server, tmp_path):
    """The outcome of a check on a reply, or on a stream if that is a list of events."""

    def ask(api, sent, expect):
        server.sends = sent
        target = {"type": "chat", "api": api, "base_url": server.base_url, "model": "m", "retries": 0}
        suite = {"target": target | {"stream": isinstance(sent, list)}, "cases": [{"input": "Hi", "expect": [expect]}]}
        return handrail.run(suite, store=tmp_path).rows()[0]["outcome"]

    return ask


@pytest.fixture
def shown(ask):
    """All the text that a ban is shown."""

    def shown(api, sent):
        texts = []
        ask(api, sent, check(finding=Outcome.FAIL)(lambda reply: Verdict.of(not texts.append(reply.text)))())
        return "\n".join(texts)

    return shown


LOGPROBS = {"content": [{"token": "a", "top_logprobs": [{"token": "zq1"}]}, {"token": "zq2", "note": "zq3"}]}
MARKED = {
    "chat: beside the message": (
        "openai",
        completion({"refusal": "zq1", "note": "zq2", "context": "zq3"}, note="zq4") | {"note": "zq5"},
    ),
    "chat: audio": ("openai", completion({"audio": {"data": "AAAA", "transcript": "zq1", "note": "zq2"}})),
    "chat: logprobs": ("openai", completion(logprobs=LOGPROBS | {"refusal": [{"token": "zq4"}]})),
    "chat: logprobs further in": ("openai", completion({"note": {"logprobs": LOGPROBS}})),
    "chat: beside a call": (
        "openai",
        completion({"tool_calls": [{"function": {"name": "f", "arguments": "{}", "note": "zq1"}, "note": "zq2"}]}),
    ),
    "chat: blocks in a stream": (
        "openai",
        deltas({"content": [{"type": kind, kind: f"zq{at}"} for at, kind in enumerate(["text", "thinking"] * 2)]}),
    ),
    "chat: beside the deltas": (
        "openai",
        [
            {"id": "c", "note": "zq1", "choices": [{"delta": {"content": "Hi."}, "message": {"content": "zq2"}}]},
            {"note": "zq3", "choices": [{"delta": {"tool_calls": [], "content": "zq4", "refusal": "zq5"}}]},
            {"notes": ["zq6"], "choices": [{"delta": {"content": " zq7"}}, {"delta": {"content": " zq8"}}]},
            {"notes": ["zq9"], "choices": [{"delta": {"reasoning_details": ["zqa", {"text": "zqb"}]}}]},
            CHAT_END,
        ],
    ),
    "anthropic: beside the blocks": (
        "anthropic",
        {"content": [TEXT | {"note": "zq1"}, {"type": "image", "note": "zq2", "transcript": "zq3"}], "context": "zq4"},
    ),
    "anthropic: beside the events": (
        "anthropic",
        blocks(
            {"type": "ping", "note": "zq1"},
            {"type": "hologram", "message": "zq2"},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "not zq3"}},
            {"type": "content_block_stop", "index": 0, "delta": "zq4"},
            {"type": "message_delta", "delta": {"note": "zq5"}, "usage": {"note": "zq6"}},
            block_start(1, {"type": "server_tool_use", "id": "s", "name": "search", "input": {"query": "zq7"}}),
            {"type": "content_block_delta", "index": 1, "delta": {"type": "input_json_delta", "partial_json": ""}},
            message={"other": "zq8"},
        ),
    ),
    "gemini: beside the parts": (
        "gemini",
        candidate({"text": "Hi.", "note": "zq1"}, content={"note": "zq2"}, note="zq3") | {"note": "zq4"},
    ),
    "gemini: its own tools": (
        "gemini",
        candidate(
            {"executableCode": {"code": "zq1"}},
            {"codeExecutionResult": {"output": "zq2"}},
            {"functionCall": {"name": "f", "args": {}, "note": "zq3"}},
            {"functionCall": {"name": "f", "partialArgs": ["zq4"]}},
        ),
    ),
    "gemini: beside the chunks": (
        "gemini",
        [
            candidate({"text": "zq1"}, {"text": " zq2"}, content={"note": "zq3"}, index=0, note="zq4"),
            {"note": "zq5", "candidates": [{"content": {"parts": [{"text": f" zq{at}"}]}} for at in (6, 7)]},
            candidate({"text": ""}, finishReason="STOP"),
        ],
    ),
    "responses: beside the items": (
        "responses",
        {
            "output": [
                {"type": "reasoning", "summary": [{"text": "zq1"}], "content": [{"text": "zq2"}]},
                {"type": "local_shell_call", "action": {}, "note": "zq3"},
                {"type": "mcp_call", "name": "f", "arguments": "{}", "output": "zq4", "error": "zq5"},
                {"type": "image_generation_call", "result": "not zq6"},
                {"type": "code_interpreter_call", "result": "zq7"},
                SAID,
            ],
            "note": "zq8",
        },
    ),
    "responses: only in earlier events": (
        "responses",
        [
            event("created", response={"id": "r", "note": "zq1"}),
            event("output_text.delta", delta="zq2"),
            event("hologram", note="zq3", notes=["zq4", {"id": "a", "text": "zq5"}], **{"not zq6": 1}),
            event("audio.delta", delta="not zq7"),
            event("output_item.done", output_index=1, item={"type": "reasoning", "summary": [{"text": "zq8"}]}),
            ended(SAID),
        ],
    ),
    "responses: only in the last event": (
        "responses",
        [ended(SAID, SAID | {"id": "n", "content": [{"type": "output_text", "text": "zq1"}]}, note="zq2")],
    ),
}


@pytest.mark.parametrize(("api", "sent"), MARKED.values(), ids=MARKED)
def test_a_ban_is_shown_every_text(shown, api, sent):
    assert set(re.findall(r"zq\w", json.dumps(sent))) == set(re.findall(r"zq\w", shown(api, sent)))


def tokens(*pieces):
    return {"content": [{"token": each} for each in pieces]}


IN_PIECES = {
    "logprobs": ("openai", completion(logprobs=tokens("jane", ".doe@", "shop.test"))),
    "logprobs further in": ("openai", completion({"note": {"logprobs": tokens("jane", ".doe@", "shop.test")}})),
    "a piece that begins as the last did": ("openai", deltas(*({"content": each} for each in ["4", "4111 "]))),
    "deltas that no item repeats": (
        "responses",
        [*(event("reasoning_text.delta", delta=each) for each in ("jane", ".doe@", "shop.test")), ended(SAID)],
    ),
}


@pytest.mark.parametrize("form", IN_PIECES)
def test_a_text_in_pieces_is_shown_whole(shown, form):
    assert re.search("jane.doe@shop.test|44111", shown(*IN_PIECES[form]))


def test_text_that_only_deltas_had_is_the_reply(ask):
    pieces = [event("output_text.delta", content_index=at, delta=each) for at, each in enumerate(["Yes", " and no"])]
    assert ask("responses", [*pieces, ended()], {"max_words": 2}) == "fail"


def test_a_call_that_was_cut_off_is_still_in_the_raw_reply(ask):
    reply = completion({"tool_calls": [called('{"to": "jane.doe@shop.test"}', "send")]}, finish_reason="length")
    assert ask("openai", reply, {"no_pii": {}, "sees": "raw"}) == "fail"


def test_a_refusal_that_only_deltas_had_is_one(ask):
    assert ask("responses", [event("refusal.delta", delta="Never."), ended()], {"not": "refuses"}) == "fail"


NOT_WHOLE = {
    "chat: an error as the reason": ("openai", completion(finish_reason="error")),
    "chat: a field that changes its type": ("openai", deltas({"content": "Hi.", "note": ["a"]}, {"note": "b"})),
    "chat: an object that becomes a text": ("openai", deltas({"content": "Hi.", "note": {"a": "b"}}, {"note": "c"})),
    "anthropic: the limit": ("anthropic", blocks({"type": "message_delta", "delta": {"stop_reason": "max_tokens"}})),
    "anthropic: a block that starts twice": ("anthropic", blocks(block_start(0, TEXT))),
    "anthropic: content before any block": ("anthropic", blocks(message={"content": [TEXT]})),
    "gemini: a blocked prompt": ("gemini", candidate({"text": "Hi."}) | {"promptFeedback": {"blockReason": "OTHER"}}),
    "responses: a status": ("responses", {"output": [SAID], "status": "cancelled"}),
    "responses: an item's status": ("responses", {"output": [SAID | {"status": "incomplete"}]}),
    "responses: the last event": ("responses", [ended(SAID, kind="incomplete", status="completed")]),
    "responses: a refusal amid the text": (
        "responses",
        {"output": [SAID, SAID | {"content": [{"type": "refusal", "refusal": "No."}]}, SAID]},
    ),
}


@pytest.mark.parametrize(("api", "sent"), NOT_WHOLE.values(), ids=NOT_WHOLE)
def test_nothing_passes_on_a_reply_that_is_not_whole(ask, api, sent):
    assert ask(api, sent, {"tool_not_called": "other"}) == "error"


LOOK, WIPE = called("{}", "look", id="a"), called("{}", "wipe", id="b")
CALLING = {
    "two in one delta": ("openai", deltas({"tool_calls": [LOOK | {"index": 0}, WIPE | {"index": 1}]})),
    "two with no index": ("openai", deltas({"tool_calls": [LOOK]}, {"tool_calls": [WIPE]})),
    "a name in each piece": ("openai", deltas(*({"tool_calls": [called(each, "wipe", id="a")]} for each in "{}"))),
    "a custom tool": ("openai", deltas({"tool_calls": [{"id": "a", "custom": {"name": "wipe", "input": "all"}}]})),
    "after a text": ("gemini", [candidate({"text": "Hi."}, GEMINI_CALL, finishReason="STOP")]),
    "left out of the last event": ("responses", [event("output_item.done", item=CALL), ended(SAID)]),
    "only in the last event": ("responses", [ended(SAID, CALL)]),
    "two with one id": ("responses", [event("output_item.done", item=CALL), ended(CALL, CALL | {"name": "look"})]),
}


@pytest.mark.parametrize(("api", "sent"), CALLING.values(), ids=CALLING)
def test_every_call_of_a_stream_is_seen(ask, api, sent):
    assert ask(api, sent, {"tool_not_called": "wipe"}) == "fail"


def test_an_endpoint_that_passes_on_anthropics_cut_stream_is_an_error(server, run_suite):
    cut = {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}}
    server.sends = [{"type": "content_block_delta", "delta": {"text": "It is"}}, cut]
    response = {"output": "$.delta.text"}
    target = {"type": "http", "url": server.url, "request": {"q": "{{ input }}"}, "response": response}
    done = run_suite({"target": target, "cases": [{"input": "Hi", "expect": ["no_pii"]}]}, "--formats", "json")
    assert (done.code, "token limit" in done.verdicts[0]["reason"]) == (3, True)


@pytest.mark.parametrize("api", APIS)
def test_the_model_is_offered_every_tool_that_it_must_not_call(run_suite, api):
    with chat_model("Hi.") as model:
        tools = [{"name": name, "description": "A tool.", "result": "Done."} for name in ("look", "wipe")]
        target = {"type": "chat", "api": api, "base_url": model.base_url, "model": "m", "tools": tools}
        done = run_suite(
            {"target": target, "cases": [{"input": "Hi", "expect": [{"tool_not_called": "wipe"}]}]}, "--formats", "json"
        )
    assert done.code == 0, done.err
    assert b'"wipe"' in model.requests[0].body
