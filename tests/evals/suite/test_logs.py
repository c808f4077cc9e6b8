import json
from pathlib import Path

import pytest
from servers import as_events

from handrail.core.history import calls_in
from handrail.evals.suite.logs import read_log

SYSTEM, USER = "Be brief.", {"role": "user", "content": "Where is order 7?"}
REPLY = {"role": "assistant", "content": "It shipped."}
OPENAI = [
    {"role": "system", "content": SYSTEM},
    USER,
    {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "find", "arguments": '{"order": 7}'}}]},
    {"role": "tool", "tool_call_id": "c", "content": "shipped"},
]
ANTHROPIC = [
    USER,
    {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "find", "input": {"order": 7}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "shipped"}]},
]
RESPONSES = [
    USER,
    {"type": "reasoning", "summary": []},
    {"type": "function_call", "id": "item", "call_id": "c", "name": "find", "arguments": '{"order": 7}'},
    {"type": "function_call_output", "call_id": "c", "output": "shipped"},
]
SAID = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "It shipped."}]}
CHOICES = {"choices": [{"index": 0, "message": REPLY, "finish_reason": "stop"}]}


@pytest.fixture
def score(write, run_suite):
    def score(line):
        write("log.jsonl", json.dumps(line) + "\n")
        return run_suite("cases: [{file: log.jsonl, expect: [{tool_called: find}, {contains: shipped}]}]")

    return score


@pytest.mark.parametrize(
    "line",
    [
        {"messages": [*OPENAI, REPLY], "timestamp": "2026-01-05T10:00:00Z", "task": 3, "user": {"plan": "free"}},
        {"messages": OPENAI, "response": "It shipped."},
        {"messages": OPENAI, **CHOICES},
        {"request": {"model": "m", "messages": OPENAI}, "response": CHOICES},
        {"custom_id": "1", "body": {"messages": OPENAI}, "response": {"status_code": 200, "body": CHOICES}},
        {"model": "m", "max_tokens": 1, "system": SYSTEM, "messages": [*ANTHROPIC, SAID]},
        {"request": {"system": [{"type": "text", "text": SYSTEM}], "messages": ANTHROPIC}, "response": SAID},
        {"model": "m", "instructions": SYSTEM, "input": RESPONSES, "response": {"output": [SAID]}},
    ],
)
def test_each_shape_of_log_gives_the_same_conversation(score, line):
    done = score(line)
    assert done.code == 0, done.err
    assert [(each["role"], each["content"]) for each in done.results["trials"][0]["messages"]] == [
        ("system", SYSTEM),
        ("user", "Where is order 7?"),
        ("assistant", ""),
        ("tool", "shipped"),
        ("assistant", "It shipped."),
    ]
    assert len(done.verdicts) == 2


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"expcet": ["refuses"]}, 'Did you mean "expect"?'),
        ({"response": {"choices": [{"message": REPLY}] * 2}}, "several choices"),
        ({"response": [{"contentBlockDelta": "x"}]}, "neither text nor a response"),
        ({"response": {"status": 200}}, "neither text nor a response"),
    ],
)
def test_what_is_unclear_in_a_line_is_an_error_with_its_location(score, more, cause):
    done = score({"messages": OPENAI, **more})
    assert (done.code, done.err.startswith("log.jsonl:1: "), cause in done.err) == (2, True, True)


def test_a_call_that_failed_leaves_no_reply_to_pass(score):
    assert score({"messages": OPENAI, "response": {"error": {"message": "overloaded"}}}).code == 3


def test_a_reply_that_was_cut_in_the_middle_of_an_emoji_is_read(write):
    [(_, messages, *_)] = read_log(write("log.jsonl", json.dumps([USER, REPLY | {"content": "Done \ud83d"}])))
    assert messages[-1].content == "Done \ufffd"


SAVED = Path(__file__).parent / "logs"
WHOLE = [
    ("system", SYSTEM, []),
    ("user", "Where is order 7?", []),
    ("assistant", "", [("find", {"order": 7})]),
    ("tool", "shipped", []),
    ("assistant", "It shipped.", []),
]


def outline(messages):
    return [(each.role, each.content, [(call.name, call.arguments) for call in each.tool_calls]) for each in messages]


@pytest.fixture
def read(write):
    def read(*lines):
        return [messages for _, messages, *_ in read_log(write("log.jsonl", "\n".join(map(json.dumps, lines))))]

    return read


@pytest.mark.parametrize(
    ("name", "count"),
    [("ai-sdk", 5), ("botocore", 3), ("google-genai", 2), ("otlp", 1), ("console-spans", 1), ("pydantic-ai", 1)],
)
def test_what_each_library_saves_is_the_same_conversation(run_suite, name, count):
    file = SAVED / f"{name}.jsonl"
    assert [outline(messages) for _, messages, *_ in read_log(file)] == [WHOLE] * count
    checks = [{"tool_called": "find"}, "no_tool_errors", "no_pii", "no_secrets", {"equals": "It shipped."}]
    done = run_suite({"cases": [{"file": str(file), "expect": checks}]})
    assert [each["outcome"] for each in done.verdicts] == ["pass"] * len(checks) * count


def test_a_tool_that_threw_in_vercels_sdk_has_failed():
    results = [messages[3] for _, messages, *_ in read_log(SAVED / "ai-sdk-tool-error.jsonl")]
    assert [(each.content, each.failed) for each in results] == [("no such order", True)] * 3


def test_a_response_goes_on_from_the_one_on_an_earlier_line():
    assert [outline(messages) for _, messages, *_ in read_log(SAVED / "openai-responses.jsonl")] == [WHOLE[:3], WHOLE]


@pytest.mark.parametrize(
    "line",
    [
        {"model": "m", "input": "Yes.", "previous_response_id": "r", "response": "Done."},
        {"input": "Yes.", "response": {"output": [SAID], "previous_response_id": "r"}},
        {"request": {"input": "Yes.", "conversation": "conv_1"}, "response": {"output": [SAID]}},
        {"model": "m", "input": [{"type": "item_reference", "id": "fc_1"}, USER], "response": "Done."},
        {"contents": "Yes.", "config": {"cached_content": "cachedContents/1"}, "response": "Done."},
    ],
)
def test_a_history_that_the_log_lacks_is_never_taken_for_empty(write, run_suite, handrail, line):
    write("log.jsonl", json.dumps(line))
    write("policy.yaml", {"guards": {"rule": {"check": {"tool_not_called": "wipe"}, "stages": "output"}}})
    assert run_suite("cases: [{file: log.jsonl, expect: [{tool_not_called: wipe}]}]").code == 3
    assert handrail("replay", "policy.yaml", "log.jsonl").code == 3


def test_a_check_that_needs_no_history_does_without_it(write, run_suite, handrail):
    write("log.jsonl", json.dumps({"input": "Yes.", "previous_response_id": "r", "response": "Done."}))
    assert run_suite("cases: [{file: log.jsonl, expect: [no_pii, {no_pii: {}, sees: input}]}]").code == 0
    write("policy.yaml", {"guards": {"rule": {"check": "no_pii"}}})
    assert handrail("replay", "policy.yaml", "log.jsonl").code == 0


GEMINIS = {"candidates": [{"content": {"role": "model", "parts": [{"text": "It shipped."}]}, "finishReason": "STOP"}]}
CONVERSED = {"output": {"message": {"role": "assistant", "content": [{"text": "It shipped."}]}}}
ASKED = {"messages": [{"role": "user", "content": [{"text": USER["content"]}]}], "system": [{"text": SYSTEM}]}
DELTAS = [{"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": each}}} for each in ("It sh", "ipped.")]
STOPPED = {"messageStop": {"stopReason": "end_turn", "p": "abcdefgh"}}


def invocation(request, response, **more):
    record = {"schemaType": "ModelInvocationLog", "operation": "Converse", "modelId": "m", "identity": {"arn": "a"}}
    return record | {"input": {"inputBodyJson": request}, "output": {"outputBodyJson": response}} | more


@pytest.mark.parametrize(
    "line",
    [
        {"model": "m", "instructions": SYSTEM, "input": USER["content"], "output": [SAID], "status": "completed"},
        {"model": "m", "instructions": SYSTEM, "input": USER["content"], "output": "It shipped."},
        {"instructions": SYSTEM, "input": USER["content"], "response": "It shipped."},
        {"instructions": SYSTEM, "input": USER["content"], "response": as_events("responses", {"output": [SAID]})},
        {"systemInstruction": {"parts": [{"text": SYSTEM}]}, "contents": {"parts": {"text": USER["content"]}}}
        | GEMINIS,
        {"config": {"systemInstruction": [SYSTEM]}, "contents": [USER["content"]], "response": GEMINIS},
        {"system_instruction": SYSTEM, "contents": USER["content"], "response": as_events("gemini", GEMINIS)},
        {"system": SYSTEM, "prompt": USER["content"], "response": {"messages": [REPLY]}},
        {"system": SYSTEM, "messages": [USER], "response": {"messages": [USER, REPLY]}},
        invocation(ASKED, CONVERSED | {"stopReason": "end_turn"}),
        invocation(ASKED, [{"messageStart": {"role": "assistant"}}, *DELTAS, STOPPED]),
        invocation({"system": SYSTEM, "messages": [USER]}, as_events("anthropic", SAID | {"usage": {}})),
        invocation({"messages": OPENAI[:2]}, as_events("openai", CHOICES)[:-1]),
    ],
)
def test_a_question_and_its_answer_in_each_form(read, score, line):
    [messages] = read(line)
    assert (outline(messages), messages[-1].unfinished) == ([*WHOLE[:2], WHOLE[-1]], None)
    assert [each["outcome"] for each in score(line).verdicts] == ["fail", "pass"]


def ui(*parts, **more):
    return {"messages": [USER, {"id": "a", "role": "assistant", "parts": list(parts), **more}]}


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ({"model": "m", "input": "Hi", "output": [SAID], "status": "incomplete"}, "incomplete"),
        ({"model": "m", "input": "Hi", "output": [SAID], "incomplete_details": {"reason": "max_tokens"}}, "limit"),
        ({"model": "m", "input": "Hi", "error": "timeout"}, "error"),
        (
            {"contents": "Hi", "candidates": [{"content": {"parts": [{"text": "A"}]}, "finish_reason": "OTHER"}]},
            "OTHER",
        ),
        ({"contents": "Hi", "candidates": None, "prompt_feedback": {"block_reason": "SAFETY"}}, "filter"),
        (ASKED | CONVERSED | {"stopReason": "max_tokens"}, "token limit"),
        (ASKED | {"response": CONVERSED | {"stopReason": "guardrail_intervened"}}, "filter"),
        (invocation(ASKED, DELTAS), "cut off"),
        (invocation(ASKED, [*DELTAS, {"throttlingException": {"message": "Slow down"}}]), "error"),
        (invocation(ASKED, None, errorCode="ThrottlingException"), "ThrottlingException"),
        (invocation(ASKED, None, output={"outputBodyS3Path": "s3://logs/1"}), "S3"),
        (invocation(None, CONVERSED, input={"inputTokenCount": 3}), "no inputBodyJson"),
        (ui({"type": "text", "text": "It sh", "state": "streaming"}), "streaming"),
        (ui({"type": "tool-find", "toolCallId": "c", "state": "input-streaming", "input": {}}), "streaming"),
        (ui({"type": "text", "text": "It sh"}, metadata={"finishReason": "length"}), "token limit"),
    ],
)
def test_a_reply_that_is_not_whole_is_an_error_that_says_why(write, run_suite, line, why):
    write("log.jsonl", json.dumps(line))
    done = run_suite("cases: [{file: log.jsonl, expect: [no_pii]}]")
    assert (done.code, any(why in each["reason"] for each in done.verdicts)) == (3, True), done.err


ORDER, FIND = {"total": 40, "type": "error code"}, {"toolCallId": "c", "toolName": "find"}


@pytest.mark.parametrize(
    "steps",
    [
        [
            {"role": "assistant", "content": [{"toolUse": {"toolUseId": "c", "name": "find", "input": {}}}]},
            {"role": "user", "content": [{"toolResult": {"toolUseId": "c", "content": [{"json": ORDER}]}}]},
        ],
        [
            {"role": "assistant", "content": [FIND | {"type": "tool-call", "input": {}}]},
            {"role": "tool", "content": [{"type": "tool-approval-response", "approvalId": "a", "approved": True}]},
            {"role": "tool", "content": [FIND | {"type": "tool-result", "output": {"type": "json", "value": ORDER}}]},
        ],
        [
            {
                "role": "assistant",
                "parts": [FIND | {"type": "dynamic-tool", "state": "output-available", "output": ORDER}],
            }
        ],
        [{"role": "assistant", "content": "", "toolInvocations": [FIND | {"state": "result", "result": ORDER}]}],
    ],
)
def test_a_result_that_is_data_reaches_checks_as_json(read, steps):
    [messages] = read([USER, *steps, REPLY])
    assert [(json.loads(call.result), call.failed) for call in calls_in(messages)] == [(ORDER, False)]


@pytest.mark.parametrize(
    ("state", "result"),
    [("input-available", None), ("approval-requested", None), ("output-denied", "failed"), ("new-state", "failed")],
)
def test_a_call_of_vercels_succeeds_only_in_a_state_that_says_so(read, state, result):
    [[call]] = map(calls_in, read(ui({"type": "tool-find", "toolCallId": "c", "state": state, "input": {}})))
    assert (call.name, call.result is None, call.failed) == ("find", result is None, result == "failed")


def test_a_streamed_call_of_bedrocks_is_put_together(read):
    start = {"contentBlockStart": {"contentBlockIndex": 1, "start": {"toolUse": {"toolUseId": "c", "name": "find"}}}}
    pieces = [{"contentBlockIndex": 1, "delta": {"toolUse": {"input": each}}} for each in ('{"ord', 'er": 7}')]
    events = [start, *({"contentBlockDelta": each} for each in pieces), {"messageStop": {"stopReason": "tool_use"}}]
    assert list(map(outline, read(invocation(ASKED, events)))) == [WHOLE[:3]]


def test_cited_text_is_the_reply_and_a_document_is_part_of_the_question(read):
    document = {"document": {"name": "Terms", "format": "txt", "source": {"text": "Ships in a day."}}}
    cited = {"citationsContent": {"content": [{"text": "A day."}], "citations": [{"title": "Terms"}]}}
    [messages] = read([{"role": "user", "content": [document]}, {"role": "assistant", "content": [cited]}])
    assert [each.content for each in messages] == ["Terms\nShips in a day.", "A day."]


def test_an_embedding_in_bedrocks_log_is_no_conversation(read):
    assert read(invocation({"inputText": "Hi"}, {"embedding": [0.1]})) == []


@pytest.mark.parametrize("metadata", [["response", "model"], "*"])
def test_a_case_that_keeps_a_response_as_a_var_is_still_run(write, run_suite, metadata):
    write("agent.py", "def agent(messages):\n    return 'Live.'\n")
    write("cases.jsonl", json.dumps({"input": "Hi", "model": "m", "response": "Old.", "equals": "Live."}))
    target = {"type": "python", "function": "agent.py:agent"}
    assert run_suite({"target": target, "cases": [{"file": "cases.jsonl", "metadata": metadata}]}).code == 0


def test_an_indented_object_that_broke_off_does_not_swallow_the_next_line(write):
    text = '{\n    "name": "chat",\n' + json.dumps([USER, REPLY])
    [(_, error, *_), (location, messages, *_)] = read_log(write("log.jsonl", text))
    assert ("not one whole JSON value" in str(error), location[-2:], len(messages)) == (True, ":3", 2)
