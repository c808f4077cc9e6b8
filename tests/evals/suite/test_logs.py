import json

import pytest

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
CHOICES = {"choices": [{"index": 0, "message": REPLY}]}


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
        ({"response": {"status": 200}}, "neither text nor a response"),
    ],
)
def test_what_is_unclear_in_a_line_is_an_error_with_its_location(score, more, cause):
    done = score({"messages": OPENAI, **more})
    assert (done.code, done.err.startswith("log.jsonl:1: "), cause in done.err) == (2, True, True)


def test_a_call_that_failed_leaves_no_reply_to_pass(score):
    assert score({"messages": OPENAI, "response": {"error": {"message": "overloaded"}}}).code == 3


def test_a_reply_that_was_cut_in_the_middle_of_an_emoji_is_read(write):
    [(_, messages)] = read_log(write("log.jsonl", json.dumps([USER, REPLY | {"content": "Done \ud83d"}])))
    assert messages[-1].content == "Done \ufffd"
