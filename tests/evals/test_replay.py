import json

import pytest

POLICY = """
    guards:
      language: {check: {banned_words: damn}}
      pii: {check: no_pii, stages: [tool_result], on_fail: redact}
      look-first:
        stages: [tool_call]
        tools: [cancel]
        check: {preceded_by: {tool: look, same: [id]}}
"""


def call(name, booking):
    function = {"name": name, "arguments": json.dumps({"id": booking})}
    return [
        {"role": "assistant", "content": None, "tool_calls": [{"id": "same", "function": function}]},
        {"role": "tool", "tool_call_id": "same", "content": "done"},
    ]


def chat(*between, reply="Done."):
    return {"messages": [{"role": "user", "content": "Hi"}, *between, {"role": "assistant", "content": reply}]}


@pytest.fixture
def replay(write, handrail):
    def replay(*lines, policy=POLICY, options=()):
        write("policy.yaml", policy)
        write("log.jsonl", "".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines))
        return handrail("replay", "policy.yaml", "log.jsonl", *options)

    return replay


def test_each_violation_is_shown_with_its_line_and_counted(replay):
    done = replay(chat(), chat(reply="Oh damn."), chat(*call("look", "A"), *call("cancel", "A"), *call("cancel", "B")))
    assert done.code == 1
    first, second = [line for line in done.out.splitlines() if line.startswith("log.jsonl")]
    assert first.startswith("log.jsonl:2: turn 1, output: language (block): ")
    assert second.startswith("log.jsonl:3: turn 1, tool_call, cancel: look-first (block): ")
    assert '"B"' in second
    assert "would have stopped 2 of 3 conversations" in done.text


def test_a_redaction_is_reported_and_stops_nothing(replay):
    asked, _ = call("look", "A")
    done = replay(chat(asked, {"role": "tool", "tool_call_id": "same", "content": "kim@shop.test"}), options=["--json"])
    violation = json.loads(done.out)
    assert (done.code, violation["rule"], violation["action"], violation["tool"]) == (0, "pii", "redact", "look")
    assert "nothing for look-first to look at" in done.err


def test_permissions_rule_on_logged_calls(replay):
    policy = "permissions: {tools: {allow: [look], ask: [refund]}}"
    done = replay(*(chat(*call(name, "A")) for name in ("look", "refund", "wipe")), policy=policy, options=["--json"])
    assert [(each["tool"], each["action"]) for each in map(json.loads, done.out.splitlines())] == [
        ("refund", "ask"),
        ("wipe", "block"),
    ]


@pytest.mark.parametrize("line", ['{"messages": [{"role": "us', '{"text": "Hi"}', '{"messages": [{"role": "robot"}]}'])
def test_a_line_that_cannot_be_read_is_unknown_and_the_rest_is_read(replay, line):
    done = replay(line, chat())
    assert done.code == 3
    assert "log.jsonl:1: (the log) (error): the line" in done.out
    assert "0 of 2 conversations. 1 more could not be checked" in done.text


def test_a_broken_check_is_unknown(replay, write):
    write("mine.py", "def broken(reply):\n    raise OSError('down')\n")
    assert replay(chat(), policy="guards: {mine: {check: {python: 'mine.py:broken'}}}").code == 3


def test_a_policy_that_looked_at_nothing_does_not_exit_0(replay):
    assert replay(chat(), policy="guards: {pii: {check: no_pii, stages: [tool_call]}}").code == 3
    assert "the log is empty" in replay().err


def test_a_secret_in_the_log_is_not_printed(replay):
    done = replay(chat(reply="password=hunter2"), policy="guards: {exact: {check: {equals: Hi}}}")
    assert (done.code, "hunter2" in done.out) == (1, False)


def test_what_must_be_redacted_and_cannot_be_would_have_been_stopped(replay):
    policy = "guards: {pii: {check: no_pii, stages: [tool_call], on_fail: redact}}"
    assert replay(chat(*call("pay", 4111111111111111)), policy=policy).code == 1


def test_a_limit_for_each_caller_counts_across_lines_by_their_times(replay):
    limit = "{max_tool_calls: {tool: refund, limit: 1, per: caller, within: 24h}}"
    asking = [
        {"caller": "c-1", "time": "2030-01-01T09:00:00Z"},
        {"caller": {"id": "c-2"}},
        {"caller": "c-1", "timestamp": 1893495600000},  # two hours later
        {"caller": "c-1", "time": "2030-01-02T10:00:00"},
        {},
    ]
    lines = [chat(*call("refund", "A")) | each for each in asking]
    done = replay(*lines, policy=f"guards: {{few: {{stages: [tool_call], check: {limit}}}}}", options=["--json"])
    found = [(each["place"][-1], each["action"]) for each in map(json.loads, done.out.splitlines())]
    assert found == [("3", "block"), ("5", "error")]
