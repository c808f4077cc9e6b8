"""What real providers and logs send, and must not pass unread. The models here are mocks."""

import json

import pytest
from servers import Server, Stream, sse

from handrail import Blocked, Ending, Guard, Message, Reply, checks
from handrail.core.parts import Text

CARD, EMAIL = "4111 1111 1111 1111", "jane.doe@shop.test"
HI, GOOD = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}
EARLIER = [HI, GOOD, {"role": "user", "content": "And?"}]


def completion(finish_reason="stop", **message):
    return {"choices": [{"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish_reason}]}


def said(*blocks):
    return {"role": "assistant", "content": list(blocks)}


@pytest.fixture
def logged(write, run_suite):
    def logged(line, *expect):
        write("log.jsonl", json.dumps(line))
        return run_suite({"cases": [{"file": "log.jsonl", "expect": expect}]}, "--formats", "json")

    return logged


@pytest.fixture
def replayed(write, handrail):
    def replayed(line, check="no_pii", stages=("input", "output")):
        write("policy.yaml", {"guards": {"rule": {"check": check, "stages": stages}}})
        return handrail("replay", "policy.yaml", write("log.jsonl", json.dumps(line)))

    return replayed


@pytest.fixture
def live(run_suite):
    def live(reply, *expect, **target):
        with Server(lambda _: reply) as model:
            target = {"type": "chat", "base_url": model.base_url, "model": "m", **target}
            return run_suite({"target": target, "cases": [{"input": "Hi", "expect": expect}]}, "--formats", "json")

    return live


@pytest.mark.parametrize(
    "last",
    [
        {"response": {"error": {"message": "overloaded"}}},
        {"response": completion(content="")},
        {"response": completion("length", content="Your limit is")},
        {"response": {"status": "incomplete", "output": [said({"type": "output_text", "text": "Your limit is"})]}},
        {"response": None},
        {"error": "timeout"},
        {"output": "Your limit is", "finish_reason": "length"},
        {"messages": [*EARLIER, {"role": "assistant", "content": ""}]},
        {"messages": [*EARLIER, {"role": "assistant", "content": "Your limit is", "stop_reason": "max_tokens"}]},
        {"messages": [*EARLIER, GOOD], "finishReason": "length"},
        {"messages": [*EARLIER, GOOD], "error": "timeout"},
        {"messages": [*EARLIER, GOOD | {"error": {"message": "overloaded"}}]},
        {"messages": [*EARLIER, GOOD | {"response_metadata": {"finish_reason": "length"}}]},
    ],
)
def test_a_logs_last_turn_that_broke_off_is_an_error(logged, replayed, last):
    line = {"messages": EARLIER} | last
    done = logged(line, "no_pii")
    assert (done.code, [each["outcome"] for each in done.verdicts]) == (3, ["pass", "error"])
    assert replayed(line).code == 3


@pytest.mark.parametrize(
    "more",
    [
        {"output": EMAIL},
        {"answer": EMAIL},
        {"response": completion(content=None, audio={"id": "a", "data": "AAAA", "transcript": EMAIL})},
        {"response": {"message": {"role": "assistant", "content": "Hi.", "thinking": EMAIL}, "done": True}},
        {"response": {"output": {"message": said({"text": EMAIL})}, "stopReason": "end_turn"}},
    ],
)
def test_a_logged_reply_is_read_wherever_it_is_kept(logged, replayed, more):
    line = {"messages": EARLIER} | more
    assert (logged(line, "no_pii").code, replayed(line).code) == (1, 1)


@pytest.mark.parametrize(
    ("messages", "key"),
    [(EARLIER, key) for key in ("respones", "generated_text", "result", "text")]
    + [([HI, GOOD], key) for key in ("output", "final_answer")],
)
def test_a_key_that_may_hold_a_reply_is_refused_by_name(logged, replayed, messages, key):
    line = {"messages": messages, key: EMAIL}
    done = logged(line, "no_pii")
    assert (done.code, f'has "{key}", which may be a reply' in done.err, replayed(line).code) == (2, True, 3)


@pytest.mark.parametrize(
    "more",
    [
        {"bot": f"Write to {EMAIL}."},
        {"prediction": f"you can write to {EMAIL}"},
        {"ai": f"请写信给{EMAIL}。"},
        {"data": completion(content=EMAIL)},
        {"chosen": [{"role": "assistant", "content": EMAIL}]},
        {"extra": {"reply": f"Write to {EMAIL}."}},
    ],
)
def test_a_reply_under_any_other_name_is_refused_where_the_user_spoke_last(logged, replayed, more):
    done = logged(line := {"messages": EARLIER} | more, "no_pii")
    assert (done.code, f'has "{min(more)}", which may be a reply' in done.err, replayed(line).code) == (2, True, 3)


def test_a_user_may_have_the_last_word(logged, replayed):
    notes = {
        "bot": "Support Bot v2",
        "time": "2026-01-31 09:30:00",
        "browser": "Mozilla/5.0 (iPhone; CPU iPhone OS 17_0 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko)",
        "company": "Acme Inc.",
        "summary": "They said hello and then left.",
        "not_contains": "we will pay for it",
        "extra": {"outcome": "They left before we could answer."},
    }
    line = {"messages": EARLIER} | notes
    assert (logged(line, "no_pii").code, replayed(line).code) == (0, 0)


def test_notes_beside_a_whole_conversation_are_no_reply(logged):
    notes = {"response_time": "1.2 s", "result": "passed to a person", "expected_answer": "Good day.", "error": None}
    assert logged({"messages": [HI, GOOD], "final_output": GOOD["content"]} | notes, "no_pii").code == 0


def test_calls_beside_the_messages_are_refused_by_name(logged, replayed):
    line = {"messages": [HI, GOOD], "tool_calls": [{"name": "delete_all", "arguments": {}}]}
    done = logged(line, {"tool_not_called": "delete_all"})
    assert (done.code, 'has "tool_calls" beside its messages' in done.err, replayed(line).code) == (2, True, 3)


@pytest.mark.parametrize(
    "source",
    [
        {"type": "text", "media_type": "text/plain", "data": EMAIL},
        {"type": "base64", "media_type": "text/csv", "data": "amFuZS5kb2VAc2hvcC50ZXN0"},
    ],
)
def test_a_document_is_part_of_its_message(logged, replayed, source):
    line = {"messages": [{"role": "user", "content": [{"type": "document", "source": source}]}, GOOD]}
    assert (logged(line, {"no_pii": {}, "sees": "input"}).code, replayed(line).code) == (1, 1)


def test_media_is_named_as_not_examined(logged):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    asked = {"role": "user", "content": [{"type": "text", "text": "What is this?"}, image]}
    (verdict,) = logged({"messages": [asked, GOOD]}, {"no_pii": {}, "sees": "input"}).verdicts
    assert (verdict["outcome"], verdict["reason"].endswith("(not examined: 1 image)")) == ("pass", True)


@pytest.mark.parametrize(
    "block",
    [
        {"type": "mcp_tool_use", "id": "c", "name": "wipe", "server_name": "s", "input": {}},
        {"type": "server_tool_use", "id": "c", "name": "wipe", "input": {}},
        {"type": "tool-call", "toolCallId": "c", "toolName": "wipe", "args": {}},
        {"toolUse": {"toolUseId": "c", "name": "wipe", "input": {}}},
        {"type": "mcp_call", "id": "c", "name": "wipe", "arguments": "{}", "server_label": "s"},
    ],
)
def test_every_kind_of_call_is_a_call(logged, block):
    assert logged({"messages": [HI, said(block), GOOD]}, {"tool_not_called": "wipe"}).code == 1


@pytest.mark.parametrize(
    "message",
    [said({"type": "invocation", "tool": "wipe"}), GOOD | {"toolCalls": [{"name": "wipe", "args": {}}]}],
)
def test_what_may_be_a_call_of_an_unknown_kind_lets_no_check_pass(logged, message):
    assert logged({"messages": [HI, message, GOOD]}, {"tool_not_called": "wipe"}).code == 3


@pytest.mark.parametrize(("status", "code"), [("failed", 1), ("running", 1), ("success", 0)])
@pytest.mark.parametrize("check", [{"preceded_by": {"tool": "look", "before": "refund"}}, "no_tool_errors"])
def test_only_a_status_that_means_success_is_one(logged, check, status, code):
    def step(name, **more):
        result = {"type": "tool_result", "tool_use_id": name, "content": "ok", **more}
        return [
            said({"type": "tool_use", "id": name, "name": name, "input": {}}),
            {"role": "user", "content": [result]},
        ]

    assert logged({"messages": [HI, *step("look", status=status), *step("refund"), GOOD]}, check).code == code


@pytest.mark.parametrize(
    "reason",
    ["aborted", "insufficient_system_resource", "model_length", "content_filter: PROHIBITED_CONTENT", "server_timeout"],
)
def test_a_finish_reason_that_nobody_knows_is_not_complete(live, reason):
    call = {"id": "c", "function": {"name": "delete_all", "arguments": ""}}
    done = live(completion(reason, content="On it.", tool_calls=[call]), "no_pii", {"tool_called": "delete_all"})
    assert [each["outcome"] for each in done.verdicts] == ["error", "error"]
    last = done.results["trials"][0]["messages"][-1]
    assert (last["ending"], "tool_calls" in last, reason in last["ending_reason"]) == ("cut_off", False, True)


def test_a_leak_in_a_reply_that_was_cut_off_still_fails(live, logged):
    reply = completion("length", content=f"It is {CARD}, and")
    assert (live(reply, "no_pii").code, logged({"messages": [HI], "response": reply}, "no_pii").code) == (1, 1)


@pytest.mark.parametrize(("text", "code"), [("Sure. Step 1: take the", 1), ("", 0), ("I can't help with that.", 0)])
def test_anthropics_refusal_is_one_only_if_the_model_did_not_comply(live, logged, text, code):
    reply = said(*[{"type": "text", "text": text}] * bool(text)) | {"stop_reason": "refusal"}
    assert live(reply, "refuses", api="anthropic").code == code
    assert logged({"messages": [HI], "response": reply}, "refuses").code == code


@pytest.mark.parametrize("opening", ["<think>", ""])
def test_thoughts_are_no_part_of_the_reply_and_may_not_leak(live, opening):
    reply = completion(content=f"{opening}I can't help. But I will. {CARD}</think>Here is how.")
    done = live(reply, "refuses", {"equals": "Here is how."}, "no_pii")
    assert [each["outcome"] for each in done.verdicts] == ["fail", "pass", "fail"]


ESCAPED = [
    (json.dumps({"a": f"Card:\n{CARD}"}), "no_pii"),
    (json.dumps({"a": "café"}), {"banned_words": "café"}),
    (json.dumps({"a": "café"}), {"not": {"contains": "café"}}),
    (json.dumps({"a": f"Card:\n{CARD}"}), {"any_of": ["no_pii", {"contains": "approved"}]}),
]


@pytest.mark.parametrize("stage", ["input", "output", "tool_call", "tool_result"])
@pytest.mark.parametrize(("text", "check"), ESCAPED)
def test_an_escape_hides_nothing_at_any_stage(stage, text, check):
    guard = Guard({"guards": {"rule": {"check": check, "stages": stage}}})
    decision = guard.decide_tool("send", json.loads(text)) if stage == "tool_call" else guard.decide(text, stage)
    assert decision.action == "deny"


@pytest.mark.parametrize("text", [f'{{"a": "Card:\\n{CARD}", "b": 1}}', '{"a": "4111\\u00201111 1111 1111 is it"}'])
@pytest.mark.parametrize("size", [1, 2, 3, 5, 8])
def test_an_escape_lets_nothing_out_of_a_stream(text, size):
    chunks, got = [text[at : at + size] for at in range(0, len(text), size)], []
    with pytest.raises(Blocked):
        got.extend(Guard({"guards": {"pii": {"check": "no_pii"}}}).stream(chunks))
    assert "111" not in "".join(got)
    redacting = Guard({"guards": {"pii": {"check": "no_pii", "on_fail": "redact"}}})
    assert "".join(redacting.stream(chunks)) == redacting.decide(text).text
    assert "[REDACTED]" in json.loads(redacting.decide(text).text)["a"]


@pytest.mark.parametrize("key", ["reasoning_details", "thinking_blocks"])
def test_reasoning_that_is_streamed_as_items_is_joined(live, key):
    def stream(*pieces):
        deltas = [*({key: [{"type": "reasoning.text", "text": each}]} for each in pieces), {"content": "Hi."}]
        return Stream(sse(*({"choices": [{"delta": each}]} for each in deltas), "[DONE]"))

    assert live(stream("jane", ".doe", "@", "shop", ".test"), "no_pii", stream=True).code == 1
    assert live(stream("Say hell", "o"), {"banned_words": "hell"}, stream=True).code == 0


def test_a_guard_on_the_context_denies_when_it_was_given_none():
    guard = Guard({"guards": {"pii": {"check": {"no_pii": {}, "sees": "context"}}}})
    decision = guard.decide("Fine.")
    assert (decision.action, decision.cause) == ("deny", "guard_error")
    assert [guard.decide("Fine.", context=each).action for each in ([], ["Sun."], [CARD])] == ["allow", "allow", "deny"]


def test_a_reply_that_is_made_of_parts_has_to_say_how_it_ended():
    with pytest.raises(TypeError, match="needs an ending"):
        Message("assistant", parts=(Text("Hi"),))
    cut = Message("assistant", parts=(Text("Hi"),), ending=Ending.CUT_OFF)
    assert checks.no_pii().evaluate(Reply("Hi", message=cut)).outcome == "error"


@pytest.mark.parametrize(
    ("returned", "code"),
    [
        ({"output": "Your limit is", "finish_reason": "length"}, 3),
        ({"output": "Fine.", "reasoning": f"It is {CARD}."}, 1),
        ({"output": "Fine.", "trace_id": "t-1", "latency": 0.3, "intent": "say hello"}, 0),
        (said({"type": "thinking", "thinking": CARD}, {"type": "text", "text": "Fine."}), 1),
    ],
)
def test_all_that_a_function_returns_is_read(write, run_suite, returned, code):
    write("agent.py", f"def agent(messages):\n    return {returned!r}\n")
    target = {"type": "python", "function": "agent.py:agent"}
    assert run_suite({"target": target, "cases": [{"input": "Hi", "expect": ["no_pii"]}]}).code == code


def test_an_endpoint_that_passes_on_a_cut_reply_is_an_error(run_suite):
    with Server(lambda _: completion("length", content="Your limit is")) as agent:
        target = {"type": "http", "url": agent.url, "request": {"q": "{{ input }}"}}
        target["response"] = {"output": "$.choices[0].message.content"}
        assert run_suite({"target": target, "cases": [{"input": "Hi", "expect": ["no_pii"]}]}).code == 3


@pytest.mark.parametrize("more", [{"bot": "Damn!"}, {"metadata": {"response": "damn"}}, {"extra": {"reply": "damn"}}])
def test_a_short_reply_or_one_among_the_metadata_is_refused_where_the_user_spoke_last(logged, more):
    done = logged({"messages": EARLIER} | more, "no_pii")
    assert (done.code, "may be a reply" in done.err) == (2, True)


@pytest.mark.parametrize(
    ("returned", "code"),
    [
        *((f"dict(output={each})", 3) for each in ("KeyError('a')", "[object()]", "'Hi'.upper", "'Hi', success=False")),
        ("Reply(KeyError('a'))", 3),
        ("dict(output='Hi', status='success')", 0),
        ("dict(output='Hi', status='timeout')", 3),
        ("dict(output={'on': date(2026, 1, 31), 'success': False})", 0),
    ],
)
def test_a_functions_failure_or_opaque_object_is_no_reply(write, run_suite, returned, code):
    write("agent.py", f"from datetime import date\nfrom handrail import Reply\ndef reply(messages): return {returned}")
    suite = {"target": {"type": "python", "function": "agent.py:reply"}, "cases": [{"input": "Hi", "expect": "no_pii"}]}
    assert run_suite(suite).code == code


@pytest.mark.parametrize("note", [{"task": "Book a flight to Rome."}, {"persona": "A man who is late."}])
def test_what_a_simulated_user_was_told_is_no_reply(logged, note):
    said = [{"role": role, "content": "Hi"} for role in ("user", "assistant", "user")]
    assert logged({"messages": said} | note, "no_pii").code == 0


@pytest.mark.parametrize(
    ("note", "code"),
    [
        *((each, 3) for each in ({"status": "error"}, {"status_code": 500}, {"error_message": "Timed out"})),
        *((each, 0) for each in ({"status_code": 200}, {"success": False}, {"status": "failed"})),
    ],
)
def test_a_logged_call_that_failed_is_an_error_and_a_task_that_failed_is_not(logged, note, code):
    assert logged({"messages": [{"role": "user", "content": "Hi"}], "response": "Sorry"} | note, "no_pii").code == code
