"""Streams in the forms that well-known servers give them, from mocks."""

import random

import pytest
from aiohttp import web
from servers import Server, Stream, sse

from handrail import InputError
from handrail.core.conversation import Usage
from handrail.core.history import calls_in
from handrail.evals.targets.base import Session
from handrail.providers.errors import CallError

MAIL = "desk@shop.test"
SNAPSHOTS = {"output": {"path": "$.text", "cumulative": True}}


def named(*events):
    return [f"event: {name}\n{sse(data)[0]}" for name, data in events]


def texts(*pieces):
    return Stream(sse(*({"text": piece} for piece in pieces)))


def coded(*lines):
    return web.Response(text="\n".join(lines), headers={"x-vercel-ai-data-stream": "v1"})


@pytest.fixture
def outcomes(run_suite):
    """What some checks say of an endpoint's answer, in a whole run."""

    def outcomes(answer, *expect, **settings):
        with Server(lambda _: answer) as server:
            target = {"type": "http", "url": server.url, "request": "{{ input }}", "retries": 0, **settings}
            finished = run_suite({"target": target, "cases": [{"input": "Hi", "expect": expect}]})
        found = {}
        for verdict in finished.verdicts:
            found.setdefault(verdict["check"], verdict["outcome"])
        return list(found.values())

    return outcomes


DIFY_END = {"event": "message_end", "metadata": {"usage": {"prompt_tokens": 7, "completion_tokens": 3}}}
VERCEL = [{"type": "text-delta", "delta": "He"}, {"type": "text-delta", "delta": "llo"}, {"type": "finish"}, "[DONE]"]
CHUNKS = [("data", {"event": "on_chat_model_stream", "data": {"chunk": {"content": each}}}) for each in ("He", "llo")]


@pytest.mark.parametrize(
    ("answer", "output", "end"),
    [
        (
            Stream(named(("metadata", {"run_id": "1"}), ("data", '"He"'), ("data", '"llo"'), ("end", ""))),
            {"event": "data"},
            "end",
        ),
        (Stream(named(*CHUNKS, ("end", ""))), {"event": "on_chat_model_stream", "path": "$.data.chunk.content"}, "end"),
        (
            Stream(sse({"event": "message", "answer": "He"}, {"event": "agent_message", "answer": "llo"}, DIFY_END)),
            {"event": ["message", "agent_message"], "path": "$.answer"},
            "message_end",
        ),
        (Stream(sse({"type": "start"}, *VERCEL)), {"event": "text-delta", "path": "$.delta"}, "finish"),
        (coded('f:{"messageId":"1"}', '0:"He"', '0:"llo"', 'd:{"finishReason":"stop"}'), {"event": 0}, "d"),
        (
            Stream(named(("generating", ["He"]), ("heartbeat", "null"), ("complete", ["Hello"]))),
            {"path": "$[0]", "cumulative": True},
            "complete",
        ),
        (
            Stream([*named(("usage", {"n": 1})), *sse("He", "llo"), *named(("bye", "now"))]),
            {"event": "message"},
            {"event": "bye"},
        ),
    ],
    ids=["langserve", "langserve-events", "dify", "vercel", "vercel-4", "gradio", "unnamed"],
)
async def test_the_reply_is_in_the_events_that_are_picked(read, answer, output, end):
    session = await read(answer, response={"output": output}, stream_end=end)
    assert (session.messages[-1].content, session.messages[-1].asides, session.chunks) == ("Hello", [], ["He", "llo"])


async def test_a_token_that_looks_like_json_stays_as_it_was_sent(read):
    answer = Stream(named(*(("token", each) for each in ("It is", " 5", " null", " [1]"))))
    assert (await read(answer, response={"output": {"event": "token"}})).messages[-1].content == "It is 5 null [1]"


async def test_an_event_name_that_never_comes_is_an_error_that_lists_those_that_did(read):
    with pytest.raises(CallError, match=r'nothing at \$.delta in the event "delta". Its events were: text-delta, fin'):
        await read(Stream(sse(*VERCEL)), response={"output": {"event": "delta", "path": "$.delta"}})
    with pytest.raises(CallError, match=r"before its end marker\. Its events were: text-delta, finish"):
        await read(Stream(sse(*VERCEL[:3])), response={"output": "$.delta"}, stream_end="done")


@pytest.mark.parametrize(
    "answer",
    [
        Stream(sse(VERCEL[0], {"type": "error", "errorText": "Busy"}, "[DONE]")),
        Stream(sse(VERCEL[0], {"type": "abort", "reason": "Busy"}, "[DONE]")),
        Stream(sse(VERCEL[0], {"event": "error", "message": "Busy"})),
        coded('0:{"delta": "He"}', '3:"Busy"'),
    ],
)
async def test_an_error_event_is_known_by_any_of_its_names(read, answer):
    with pytest.raises(CallError, match=r"reported an error: .*Busy"):
        await read(answer, response={"output": "$.delta"})


async def test_an_event_can_be_declared_an_error(read):
    answer, response = Stream(named(("token", "Hi"), ("moderated", ""))), {"output": {"event": "token"}}
    with pytest.raises(CallError, match='by error_when: the event "moderated"'):
        await read(answer, response=response, error_when={"event": "moderated"})


@pytest.mark.parametrize("garbled", [sse('{"type": "text-delta", "del'), named(("call", '{"name": "pa'))])
async def test_a_garbled_event_that_may_have_been_picked_is_an_error(read, garbled):
    response = {"output": {"event": "text-delta", "path": "$.delta"}, "tool_calls": {"event": "call", "path": "$.c"}}
    with pytest.raises(CallError, match="is not JSON"):
        await read(Stream([*garbled, *sse(*VERCEL)]), response=response)


@pytest.mark.parametrize("more", [{}, {"conversation_id": {"event": "reasoning-delta", "path": "$.id"}}])
def test_bans_read_the_text_of_events_that_are_not_picked(outcomes, more):
    thoughts = [{"type": "reasoning-delta", "delta": each} for each in ("Mail desk@sh", "op.test")]
    response = {"output": {"event": "text-delta", "path": "$.delta"}, **more}
    answer = Stream(sse({"type": "echo", "delta": "Hi"}, *thoughts, *VERCEL))
    expect = ["no_pii", {"equals": "Hello"}, {"banned_words": ["Hi"]}]
    assert outcomes(answer, *expect, response=response) == ["fail", "pass", "pass"]


@pytest.mark.parametrize(("event", "expected"), [("sources", ["pass", "pass"]), ("source", ["error", "error"])])
def test_context_in_an_event_that_never_comes_passes_nothing(outcomes, event, expected):
    answer = Stream(named(("sources", [{"id": "a", "text": "It is $5."}]), ("token", "It is $5.")))
    response = {"output": {"event": "token"}, "context": {"event": event}}
    expect = ["grounded_figures", {"not": {"contains": "$6"}, "sees": "context"}]
    assert outcomes(answer, *expect, response=response) == expected


@pytest.mark.parametrize(("event", "expected"), [("tool", "fail"), ("tools", "not_exercised")])
@pytest.mark.parametrize("omits", [False, True])
def test_calls_in_an_event_that_is_misnamed_do_not_pass_for_none(outcomes, event, omits, expected):
    answer = Stream(named(("tool", {"name": "pay", "arguments": {}}), ("token", "Done.")))
    response = {"output": {"event": "token"}, "tool_calls": {"event": event}, "omits_empty_tool_calls": omits}
    assert outcomes(answer, {"tool_not_called": "pay"}, response=response) == [expected]


@pytest.mark.parametrize("seed", range(8))
async def test_any_snapshots_of_a_text_give_that_text(read, seed):
    chance, text = random.Random(seed), "It is **$5.50**... or `so`.\n\n| a | b |"
    cuts = sorted(chance.choices(range(len(text)), k=12))
    snapshots = [text[:cut] + chance.choice(["", "▌", " …", "**", "\ufffd"]) for cut in cuts]
    session = await read(texts(*snapshots, text, ""), response=SNAPSHOTS)
    assert (session.messages[-1].content, session.messages[-1].asides, "".join(session.chunks)) == (text, [], text)


def test_no_check_passes_where_a_snapshot_takes_back_what_was_shown(outcomes):
    answer = texts("Mail", f"Mail {MAIL}", "I cannot help with that.", "I cannot help with that. Damn.")
    expect = ["refuses", "no_pii", {"banned_words": ["damn"]}, "no_secrets"]
    assert outcomes(answer, *expect, response=SNAPSHOTS) == ["error", "fail", "fail", "error"]


async def test_snapshots_that_are_not_declared_are_not_glued_together(read):
    with pytest.raises(CallError, match="cumulative: true"):
        await read(texts("Da", "Damn", "Damn it"), response={"output": "$.text"})
    assert (await read(texts("ha", "ha", "ha"), response={"output": "$.text"})).messages[-1].content == "hahaha"


async def test_a_call_in_several_snapshots_counts_once_and_is_never_taken_back(read):
    find, pay = {"name": "find", "arguments": {}}, {"name": "pay", "arguments": {}}
    events = [{"calls": [find]}, {"calls": [find | {"result": "ok"}, pay, pay]}, {"calls": [], "text": "Hi"}]
    response = {"output": "$.text", "tool_calls": {"path": "$.calls", "cumulative": True}}
    calls = calls_in((await read(Stream(sse(*events)), response=response)).messages)
    assert [(call.name, call.result) for call in calls] == [("find", "ok"), ("pay", None), ("pay", None)]


async def test_a_call_in_an_attempt_that_broke_off_was_still_made(http, talk):
    answers = [Stream(sse({"calls": [{"name": "pay"}]}), ends="break"), Stream(sse({"text": "Hi", "calls": []}))]
    with Server(lambda request: answers[request.number - 1]) as server:
        session = await talk(http(server.url, response={"output": "$.text", "tool_calls": "$.calls"}), "Hi")
    assert [call.name for call in calls_in(session.messages)] == ["pay"]


STEPS = [{"used": {"input_tokens": 7, "output_tokens": 3}}, {"used": {"input_tokens": 9, "output_tokens": 4}}]


@pytest.mark.parametrize(
    ("events", "usage", "counted"),
    [
        ([DIFY_END], "$.metadata.usage", Usage(7, 3)),
        ([{"in": 7}, {"out": 0}], {"input": "$.in", "output": "$.out"}, Usage(7, 0)),
        (STEPS, "$.used", Usage(16, 7)),
        (STEPS, {"path": "$.used", "cumulative": True}, Usage(9, 4)),
        ([STEPS[0] | {"type": "step"}, STEPS[1] | {"type": "sum"}], {"event": "sum", "path": "$.used"}, Usage(9, 4)),
        (STEPS, "$.usde", None),
        ([{"used": {"input_tokens": 7}}], "$.used", None),
        ([STEPS[0], {"used": {"input_tokens": 1, "output_tokens": "many"}}], "$.used", None),
        ([{"used": {"input_tokens": 7, "output_tokens": -1}}], "$.used", None),
    ],
)
async def test_tokens_add_up_or_are_not_known(read, events, usage, counted):
    session = await read(Stream(sse({"text": "Hi"}, *events)), response={"output": "$.text", "usage": usage})
    assert session.messages[-1].usage == counted


def test_budgets_apply_to_a_turn_with_tool_calls(outcomes):
    answer = {"text": "Hi", "calls": [{"name": "find", "result": "ok"}], **STEPS[0]}
    response = {"output": "$.text", "tool_calls": "$.calls", "usage": "$.used"}
    expect = [{"max_tokens": 3}, {"max_latency": 600}, {"max_tokens": 2, "label": "fewer"}]
    assert outcomes(answer, *expect, response=response) == ["pass", "pass", "fail"]


async def test_an_error_keeps_the_text_that_was_taken_back(read):
    with pytest.raises(CallError, match="took back text"):
        await read(texts("One", "Two", "Three"), session := Session(), response=SNAPSHOTS)
    assert (session.messages[-1].content, session.messages[-1].asides[0].text) == ("Three", "One\nTwo")


@pytest.mark.parametrize(
    ("response", "complaint"),
    [
        ({"output": {"path": "$.a["}}, "response.output.path is not a JSONPath"),
        ({"output": {"events": "a"}}, 'unknown key "events". Did you mean "event"'),
        ({"output": {"event": "a, b"}}, "response.output.event is one text, and looks like several"),
        ({"usage": "$.a["}, "response.usage is not a JSONPath"),
        ({"usage": {"input": "$.a"}}, 'response.usage needs "output"'),
        ({"fields": {"a b": "$.a"}}, 'response.fields has the name "a b"'),
    ],
)
def test_a_wrong_mapping_is_refused_at_load(http, response, complaint):
    with pytest.raises(InputError, match=complaint):
        http(response=response)
