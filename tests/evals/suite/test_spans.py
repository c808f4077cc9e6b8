import json
from pathlib import Path

import pytest

from handrail.core.history import calls_in
from handrail.evals.suite.logs import read_log

SAVED = Path(__file__).parent / "logs"
INPUT, OUTPUT, OPERATION = "gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.operation.name"


def said(role, text, *more):
    return {"role": role, "parts": [*more, {"type": "text", "content": text}]}


HI, HELLO, BYE, SO_LONG = said("user", "Hi"), said("assistant", "Hello"), said("user", "Bye"), said("assistant", "So")
CALL = {"role": "assistant", "parts": [{"type": "tool_call", "id": "c", "name": "find", "arguments": {"order": 7}}]}
RESULT = {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": "shipped"}]}


def span(number, attributes, status="UNSET", trace="0xa"):
    context, start = {"trace_id": trace, "span_id": f"0x{number}"}, f"2026-01-05T10:00:0{number}Z"
    return {"context": context, "start_time": start, "status": {"status_code": status}, "attributes": attributes}


def chat(number, asked, *replies, operation="chat", more=(), **rest):
    return span(number, {OPERATION: operation, INPUT: asked, OUTPUT: list(replies), **dict(more)}, **rest)


def tool(number, name="find", **rest):
    call = {"name": name, "call.id": "c", "call.arguments": '{"order": 7}', "call.result": "shipped"}
    return span(number, {OPERATION: "execute_tool"} | {f"gen_ai.tool.{key}": call[key] for key in call}, **rest)


def typed(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": [{"key": key, "value": typed(each)} for key, each in value.items()]}}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(typed, value))}}
    return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}


def otlp(attributes, signal="Spans", records="spans", **more):
    record = {"traceId": "a", "spanId": "1", "attributes": typed(attributes)["kvlistValue"]["values"], **more}
    return {f"resource{signal}": [{f"scope{signal}": [{records: [record]}]}]}


@pytest.fixture
def read(write):
    def read(*lines):
        return [messages for _, messages, *_ in read_log(write("log.jsonl", "\n".join(map(json.dumps, lines))))]

    return read


def texts(conversations):
    return [[each.content for each in messages] for messages in conversations]


def test_a_traces_calls_are_one_conversation_in_whatever_order_they_were_written(read):
    first, second = chat(1, [HI], HELLO), chat(2, [HI, HELLO, BYE], SO_LONG)
    assert texts(read(first, second)) == texts(read(second, first, second)) == [["Hi", "Hello", "Bye", "So"]]


@pytest.mark.parametrize(
    "second",
    [
        chat(2, [HI, said("assistant", "Edited"), BYE], SO_LONG),
        chat(2, [HI, said("assistant", "Hello", {"type": "reasoning", "content": "New"}), BYE], SO_LONG),
        chat(2, [HI], SO_LONG),
        chat(2, [HI, HELLO, BYE], SO_LONG, trace="0xb"),
    ],
)
def test_a_call_with_another_history_is_a_conversation_of_its_own(read, second):
    assert [each[-1] for each in texts(read(chat(1, [HI], HELLO), second))] == ["Hello", "So"]


def test_what_a_later_call_does_not_repeat_is_kept(read):
    first = said("assistant", "Hello", {"type": "reasoning", "content": "Hm"}) | {"finish_reason": "length"}
    prompt = {"gen_ai.system_instructions": [{"type": "text", "content": "New rules"}]}
    [messages] = read(chat(1, [HI], first), chat(2, [HI, HELLO, BYE], SO_LONG, more=prompt))
    assert texts([messages]) == [["Hi", "Hello", "New rules", "Bye", "So"]]
    assert (messages[1].asides[0].text, messages[1].ending) == ("Hm", "cut_off")


def test_a_call_that_two_libraries_traced_counts_once(read):
    assert texts(read(chat(1, [HI], HELLO), chat(2, [HI], HELLO))) == [["Hi", "Hello"]]


def test_an_agents_span_counts_only_if_it_says_something_new(read):
    call = chat(2, [HI], HELLO)
    assert len(read(chat(1, [HI], HELLO, operation="invoke_agent"), call)) == 1
    assert [each[-1] for each in texts(read(chat(1, [HI], SO_LONG, operation="invoke_agent"), call))] == ["Hello", "So"]


def test_a_tools_span_gives_what_no_message_has(read):
    def calls(*spans):
        return [(call.name, call.result, call.failed) for each in read(*spans) for call in calls_in(each)]

    asked, answered = chat(1, [HI], CALL), chat(3, [HI, CALL, RESULT], HELLO)
    assert calls(asked, tool(2)) == calls(asked, tool(2), answered) == [("find", "shipped", False)]
    assert calls(asked, tool(2, status="ERROR"), answered) == [("find", "shipped", True)]
    assert calls(chat(1, [HI], HELLO), tool(2, "wipe")) == [("wipe", "shipped", False)]


def test_structured_values_and_events_are_read(read):
    content = {INPUT: [HI], OUTPUT: [CALL]}
    lines = [otlp(content)], [otlp({OPERATION: "chat"}), otlp(content, "Logs", "logRecords")]
    assert [[call.arguments for call in calls_in(*read(*each))] for each in lines] == [[{"order": 7}]] * 2


def test_spans_that_are_not_about_a_conversation_are_none(write, run_suite, handrail):
    others = [span(1, {"http.route": "/"}), span(2, {OPERATION: "embeddings"}), {"resourceMetrics": [{}]}]
    write("log.jsonl", "\n".join(map(json.dumps, others)))
    write("policy.yaml", {"guards": {"rule": {"check": "no_pii"}}})
    assert "holds no cases" in run_suite("cases: [{file: log.jsonl, expect: [no_pii]}]").err
    assert handrail("replay", "policy.yaml", "log.jsonl").code == 3


def test_each_trace_of_a_file_gets_its_own_outcome(run_suite):
    done = run_suite({"cases": [{"file": str(SAVED / "several-traces.jsonl"), "expect": [{"contains": "shipped"}]}]})
    assert list(done.outcomes.values()) == ["pass", "error", "error", "pass"]


@pytest.mark.parametrize(
    ("log", "why"),
    [
        ((SAVED / "otlp-no-content.jsonl").read_text(), "so it is unread"),
        ((SAVED / "pydantic-ai-no-content.jsonl").read_text(), "so it is unread"),
        (json.dumps(span(1, {"gen_ai.system": "openai", "gen_ai.prompt.0.content": "Hi"})), "so it is unread"),
        (json.dumps(span(1, {OPERATION: "invoke_agent"})), "so it is unread"),
        (json.dumps(span(1, {OUTPUT: [HELLO]})), f"no whole {INPUT}"),
        (json.dumps(span(1, {INPUT: [HI], OUTPUT: json.dumps([HELLO])[:-9]})), f"no whole {OUTPUT}"),
        (json.dumps(otlp({INPUT: [HI], OUTPUT: [HELLO]}, status={"code": 2})), "the call failed"),
        (json.dumps(chat(1, [HI], HELLO, more={"gen_ai.response.finish_reasons": ["length"]})), "token limit"),
        (json.dumps(chat(1, [HI])), "no text"),
    ],
    ids=range(9),
)
def test_a_span_without_a_whole_reply_is_named_and_never_passes(write, run_suite, handrail, log, why):
    write("log.jsonl", log)
    write("policy.yaml", {"guards": {"rule": {"check": "no_pii"}}})
    done = run_suite("cases: [{file: log.jsonl, expect: [no_pii, {tool_not_called: wipe}]}]")
    assert (set(done.outcomes.values()), any(why in each["reason"] for each in done.verdicts)) == ({"error"}, True)
    replayed = handrail("replay", "policy.yaml", "log.jsonl")
    assert (replayed.code, "log.jsonl:1: span " in replayed.out, why in replayed.out) == (3, True, True)


def test_a_span_that_cannot_be_read_is_named_and_the_others_are_read(read):
    error, messages = read(chat(1, [{"role": "usr", "parts": []}], HELLO), chat(2, [HI], HELLO))
    assert ("log.jsonl:1: span 1: " in str(error), '"usr"' in str(error), len(messages)) == (True, True, 2)


@pytest.mark.parametrize("key", ["gen_ai.completion.0.content", "llm.output_messages.0.message.content"])
def test_a_call_in_another_form_does_not_hide_behind_one_that_is_read(write, run_suite, key):
    write("log.jsonl", "\n".join(map(json.dumps, [chat(1, [HI], HELLO), span(2, {key: "Hi"}, trace="0xb")])))
    assert run_suite("cases: [{file: log.jsonl, expect: [plain_text]}]").outcomes == {"1": "pass", "2": "error"}


def test_each_call_among_the_events_of_one_span_is_read(write):
    calls = [{INPUT: [HI], OUTPUT: [HELLO]}, {INPUT: [BYE], OUTPUT: [SO_LONG]}]
    line = span(1, {OPERATION: "chat"}) | {"events": [{"attributes": each} for each in calls]}
    assert [each.messages[-1].content for each in read_log(write("log.jsonl", json.dumps(line)))] == ["Hello", "So"]


@pytest.mark.parametrize("key", ["finish_reasons", "finish_reason"])
def test_a_finish_reason_need_not_be_in_a_list(read, key):
    [messages] = read(chat(1, [HI], HELLO, more={f"gen_ai.response.{key}": "length"}))
    assert "token limit" in messages[-1].unfinished


@pytest.mark.parametrize("kind", [{"openinference.span.kind": "LLM"}, {"langfuse.observation.type": "generation"}])
def test_a_models_span_of_another_convention_is_not_passed_over(read, kind):
    _, other = read(chat(1, [HI], HELLO), span(2, kind, trace="0xb"))
    assert "unread" in other[-1].unfinished
