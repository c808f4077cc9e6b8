"""What holds for the stream of each API. The models are mocks."""

import json
import random
import re
import sys

import pytest
from servers import Stream, replying, sse

from handrail.core.concurrency import finish
from handrail.gateways.chat import anthropic, gemini, openai, responses
from handrail.gateways.chat.answer import Answer
from handrail.gateways.chat.relay import _joined
from handrail.policy.engine import Engine
from handrail.policy.loader import build_policy
from handrail.providers.events import Event

EMAIL = "desk@shop.test"
PII = {"pii": {"check": "no_pii", "stages": ["output", "tool_call"], "on_fail": "redact"}}


def after_running_code(api):
    """A reply in which the provider's own tool has run, and which then calls the client's."""
    if api == "responses":
        ran = {"id": "c1", "type": "code_interpreter_call", "code": "x", "outputs": [{"type": "logs", "logs": "$512"}]}
        said = {"id": "m1", "type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "So."}]}
        call = {"id": "f1", "type": "function_call", "call_id": "c2", "name": "pay", "arguments": "{}"}
        return {"id": "r", "status": "completed", "output": [ran, said, call]}
    if api == "gemini":
        ran = [{"executableCode": {"code": "x"}}, {"codeExecutionResult": {"output": "$512"}}]
        parts = [*ran, {"text": "So."}, {"functionCall": {"name": "pay", "args": {}}}]
        return {"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]}
    content = [
        {"type": "server_tool_use", "id": "c1", "name": "code_execution", "input": {"code": "x"}},
        {"type": "code_execution_tool_result", "tool_use_id": "c1", "content": {"stdout": "$512"}},
        {"type": "text", "text": "So."},
        {"type": "tool_use", "id": "c2", "name": "pay", "input": {}},
    ]
    return {"content": content, "stop_reason": "tool_use"}


@pytest.mark.parametrize("api", ["responses", "anthropic", "gemini"])
def test_guards_know_of_the_providers_tools_that_went_out_earlier_in_the_reply(serve, api, streamed):
    once = {"once": {"check": {"max_tool_calls": 1}, "stages": "tool_call", "message": "Only once."}}
    proxy = serve(PII | once, replying(api, after_running_code(api)))
    assert "Only once." in proxy.post((api, streamed)).text


@pytest.mark.parametrize("api", ["responses", "anthropic", "gemini"])
@pytest.mark.parametrize(
    ("check", "text", "passes"),
    [
        ("grounded_figures", "It is $512.", True),
        ("grounded_figures", "It is $9.", False),
        ({"max_tool_calls": 0}, "So.", False),
    ],
)
def test_the_providers_tools_are_history_to_the_replys_text(
    serve, run_suite, write, api, streamed, check, text, passes
):
    reply = json.loads(json.dumps(after_running_code(api)).replace("So.", text))
    proxy = serve({"rule": {"check": check, "stages": "output", "message": "No."}}, replying(api, reply))
    assert (text in proxy.post((api, streamed)).text) == passes
    logged = reply | ({"role": "assistant"} if api == "anthropic" else {})
    write("log.jsonl", json.dumps({"id": "one", "messages": [{"role": "user", "content": "Hi"}], "response": logged}))
    done = run_suite({"cases": [{"file": "log.jsonl", "expect": [check]}]}, "--formats", "json")
    assert done.outcomes["one"] == ("pass" if passes else "fail")


@pytest.mark.parametrize(
    ("api", "chunk"),
    [
        ("openai", {"choices": [{"index": EMAIL, "delta": {"content": "Hi"}, "finish_reason": "stop"}]}),
        ("gemini", {"candidates": [{"index": EMAIL, "content": {"parts": [{"text": "Hi"}]}, "finishReason": "STOP"}]}),
    ],
)
def test_an_index_carries_no_text(serve, api, chunk):
    answer = serve(PII, Stream(sse(chunk))).post((api, True))
    assert (answer.status_code, EMAIL in answer.text) == (502, False)


def long_responses(size, kind):
    def event(name, index, **fields):
        return {"type": f"response.{name}", "output_index": index, **fields}

    thoughts = [{"id": f"rs_{index}", "type": "reasoning", "summary": []} for index in range(size)]
    if kind == "unfinished messages":
        events = [event("output_text.delta", index, delta="So. ") for index in range(size)]
    elif kind == "text that waits":
        events = [event("output_item.added", index, item=each) for index, each in enumerate(thoughts)]
        events += [event("output_text.delta", size, delta="So. ") for _ in range(size)]
    else:
        events = [event("output_item.done", index, item=each) for index, each in enumerate(thoughts)]
        events += [event("output_item.done", size + index, item={"type": "new"}) for index in range(size)]
    return [*events, {"type": "response.completed", "response": {"output": []}}]


def long_gemini(size):
    parts = [{"functionCall": {"name": "f", "args": {"rows": [[]] * size}}}, *[{"text": "So. "}] * size]
    return [{"candidates": [{"content": {"parts": [part]}, "finishReason": "STOP"}]} for part in parts]


def long_anthropic(size):
    events = [{"type": "message_start", "message": {}}]
    for index in range(size):
        events.append({"type": "content_block_start", "index": index, "content_block": {"type": "new"}})
        events.append({"type": "content_block_stop", "index": index})
    return [*events, {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}, {"type": "message_stop"}]


LONG_STREAMS = {
    **{
        kind: (lambda new: responses.Relay(new, lambda *_: None), lambda size, kind=kind: long_responses(size, kind))
        for kind in ("unfinished messages", "text that waits", "items that wait")
    },
    "text after a large call": (lambda new: gemini.Relay({}, new), long_gemini),
    "blocks that wait": (lambda new: anthropic.Relay({}, new), long_anthropic),
}


@pytest.mark.parametrize("kind", LONG_STREAMS)
def test_the_work_grows_in_proportion_to_a_stream(kind):
    (new_relay, new_events), engine = LONG_STREAMS[kind], Engine(build_policy({"guards": PII}))

    def lines_run(size):
        relay, lines = new_relay(lambda: Answer(engine, (), may_call=True)), 0
        events = json.loads(json.dumps(new_events(size)))

        def count(*_):
            nonlocal lines
            lines += 1
            return count

        before = sys.gettrace()
        sys.settrace(count)
        try:
            for event in events:
                finish(relay.take(event), waits=False)
        finally:
            sys.settrace(before)
        return lines

    lines_run(1)
    assert lines_run(200) < 4.5 * lines_run(50)


PIECES = [
    "So ",
    "hel",
    "l ",
    "lo ",
    "desk@",
    "shop.test",
    " ",
    ". ",
    ":",
    ",",
    "",
    "c",
    "content",
    '"',
    "\\",
    "\n",
    "é",
]
WORDS = {"words": {"check": {"banned_words": ["hell"]}, "stages": "output", "message": "No."}}


def random_chunks(pick):
    """Mostly alike but for their text, in one of the ways in which servers write JSON."""
    style = {"ensure_ascii": pick([True, False]), "separators": pick([(",", ":"), (", ", ": ")])}
    head = pick([{}, {"id": "c"}, {"id": "c", "obfuscation": "c"}])

    def chunk(delta, reason=None):
        choice = {"index": pick([0] * 20 + [1]), "delta": delta, "finish_reason": reason}
        return head | pick([{}] * 20 + [{"id": "d"}, {"obfuscation": "xy"}]) | {"choices": [choice]}

    chunks = [chunk({pick(["content"] * 20 + ["reasoning"]): pick(PIECES)}) for _ in range(pick(range(1, 12)))]
    chunks.append(chunk(pick([{}, {}, {"content": pick(PIECES)}]), pick(["stop", "length"])))
    return [Event(json.dumps(each, **style).encode()) for each in chunks]


def as_a_client_has_them(chunks):
    said = {}
    for choice in (choice for chunk in chunks for choice in chunk["choices"]):
        for key, piece in (choice["delta"] | {"ending": choice["finish_reason"]}).items():
            said[choice["index"], key] = said.get((choice["index"], key), "") + (piece or "")
    return {key: text for key, text in said.items() if text}


def test_joining_chunks_changes_nothing_that_they_say():
    pick, relay = random.Random(1).choice, openai.Relay({}, lambda: None)
    came = joined = 0
    for _ in range(1000):
        chunks = list(_joined(events := random_chunks(pick), relay))
        assert as_a_client_has_them(chunks) == as_a_client_has_them(json.loads(each.data) for each in events)
        came, joined = came + len(events), joined + len(chunks)
    assert joined < came / 2


@pytest.mark.parametrize("guards", [PII, WORDS, PII | {"short": {"check": {"max_length": 12}, "on_fail": "truncate"}}])
def test_a_burst_gets_the_verdict_of_its_chunks_one_by_one(guards):
    pick, engine = random.Random(2).choice, Engine(build_policy({"guards": guards}))

    def relayed(reads):
        relay, sent = openai.Relay({"n": 2}, lambda: Answer(engine, (), may_call=False)), b""
        for data in (data for events in [*reads, [Event(b"[DONE]")]] for data in _joined(events, relay)):
            sent += b"" if relay.done else finish(relay.take(data), waits=False)
        return as_a_client_has_them(map(json.loads, re.findall(rb"data: (\{.*)", sent)))

    for _ in range(100):
        events = random_chunks(pick)
        burst, single = relayed([events]), relayed([each] for each in events)
        assert not any(re.search(r"\bhell\b" if guards is WORDS else rf"{EMAIL}\b", text) for text in burst.values())
        for index in (0, 1):
            assert burst.get((index, "ending")) == single.get((index, "ending"))
            if (
                burst.get((index, "ending")) != "content_filter"
            ):  # How much goes out before a block depends on the split.
                assert burst.get((index, "content")) == single.get((index, "content"))


def test_a_text_that_comes_with_its_ending_goes_out_up_to_a_violation(serve):
    chunk = {"choices": [{"index": 0, "delta": {"content": "So what the hell is it"}, "finish_reason": "stop"}]}
    answer = serve(WORDS, Stream(sse(chunk))).post(("openai", True))
    said = as_a_client_has_them(map(json.loads, re.findall(r"data: (\{.*)", answer.text)))
    assert said == {(0, "content"): "So what the No.", (0, "ending"): "content_filter"}
