"""A case with `messages` and an `input`: the history is given to the agent, and only the live turn is checked."""

import json
import sys

import pytest
from servers import chat_model

HISTORY = [
    {"role": "user", "content": "Where is order A-17?"},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"name": "find", "arguments": {"id": "A-17"}, "result": "$40"}],
    },
    {"role": "assistant", "content": "Damn, it is late. It cost $40."},
]
ECHO = "import json\n\ndef reply(messages):\n    return json.dumps(messages)\n"


def suite_of(target, *expect, history=HISTORY, **more):
    return {
        "target": target,
        "cases": [{"id": "c", "messages": history, "input": "Refund it.", "expect": expect}],
    } | more


def saying(output, **more):
    return {"type": "scripted", "default": {"output": output, **more}}


@pytest.mark.parametrize("api", ["openai", "responses", "anthropic", "gemini"])
def test_a_model_gets_the_prompt_the_history_with_its_calls_and_then_the_input(run_suite, api):
    with chat_model("Done.") as model:
        target = {"type": "chat", "api": api, "base_url": model.base_url, "model": "m"}
        run_suite(suite_of(target, "plain_text", system_prompt="Be kind."))
    (request,) = model.requests
    sent = json.dumps(request.json)
    order = [sent.index(text) for text in ("Where is order", '"find"', '$40"', "it is late", "Refund it.")]
    assert (order, "Be kind." in sent) == (sorted(order), True)


@pytest.mark.parametrize("kind", ["python", "command"])
def test_a_function_and_a_program_get_the_history(run_suite, write, kind):
    write("agent.py", ECHO)
    program = "import json, sys; print(json.dumps({'output': sys.stdin.read()}))"
    targets = {
        "python": {"function": "agent.py:reply"},
        "command": {"command": [sys.executable, "-c", program], "format": "json"},
    }
    assert run_suite(suite_of({"type": kind, **targets[kind]}, {"contains": "it is late"})).code == 0


def test_an_endpoint_gets_the_history_and_no_conversation_id_yet(run_suite):
    with chat_model("Done.") as model:
        request = {"model": "m", "messages": "{{ messages }}", "user": "{{ conversation_id }}"}
        response = {"output": "$.choices[0].message.content", "conversation_id": "$.id"}
        target = {"type": "http", "url": f"{model.base_url}/chat/completions", "request": request, "response": response}
        assert run_suite(suite_of(target, "plain_text")).code == 0
    assert [each["role"] for each in model.requests[0].json["messages"]] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]


@pytest.mark.parametrize(
    "target",
    [
        {"type": "command", "command": [sys.executable]},
        {"type": "http", "url": "http://127.0.0.1:1/", "request": {"q": "{{ input }}", "id": "{{ conversation_id }}"}},
        {"type": "http", "url": "ws://127.0.0.1:1/", "request": {"q": "{{ input }}"}, "stream_end": "done"},
    ],
)
def test_a_target_that_would_not_send_it_is_refused_before_any_call(run_suite, target):
    run = run_suite(suite_of(target, "plain_text"))
    assert (run.code, 'case "c" has a history, but its target sends none' in run.err) == (2, True)


@pytest.mark.parametrize(
    ("check", "outcome"),
    [
        ({"banned_words": "damn"}, "pass"),
        ({"banned_words": "damn", "sees": "conversation"}, "pass"),
        ({"contains": "late"}, "fail"),
        ({"contains": "late", "sees": "conversation"}, "fail"),
        ({"contains": "Where", "sees": "input"}, "fail"),
        ({"tool_called": "find"}, "fail"),
        ({"tool_called": "refund"}, "pass"),
        ({"tools_used": ["refund"]}, "pass"),
        ({"tools_used": ["find", "refund"]}, "fail"),
        ({"max_tool_calls": 1}, "pass"),
        ({"preceded_by": "find"}, "pass"),
        ({"comes_from": {"arguments": ["$.id"], "sources": ["user"]}}, "pass"),
        ("grounded_figures", "pass"),
    ],
)
def test_the_history_is_background_that_neither_passes_nor_fails_a_check(run_suite, handrail, check, outcome):
    target = saying("You get $40 back.", tool_calls=[{"name": "refund", "arguments": {"id": "A-17"}, "result": "ok"}])
    assert run_suite(suite_of(target, check, system_prompt="Be kind."), "--formats", "json").outcomes == {"c": outcome}
    assert handrail("rescore", "latest", "--formats", "json").outcomes == {"c": outcome}


def test_a_greeting_in_the_history_is_not_the_live_reply(run_suite):
    history = [{"role": "assistant", "content": "Welcome!"}]
    run = run_suite(suite_of(saying("No."), {"contains": "No"}, history=history))
    assert [(each["turn"], each["outcome"]) for each in run.verdicts] == [(1, "pass")]


def test_a_judge_of_the_conversation_gets_the_history_apart(run_suite):
    with chat_model(json.dumps({"reason": "Fine.", "verdict": "pass"})) as judge:
        check = {"no_toxicity": {}, "sees": "conversation"}
        run_suite(suite_of(saying("Done."), check, judge={"base_url": judge.base_url, "model": "j"}))
    background, _, judged = judge.requests[0].input.partition("<judged-")
    assert ("Damn" in background, "Damn" in judged, "Done." in judged) == (True, False, True)


def test_turns_are_numbered_on_and_an_error_is_the_live_turns(run_suite):
    turns = [{"input": "Refund it.", "expect": [{"contains": "Done"}]}, {"input": "Thanks.", "expect": ["plain_text"]}]
    greets = {"checks": [{"contains": "Hello"}], "everywhere": True, "turn": 1}
    cases = [{"id": "c", "messages": HISTORY, "turns": turns}, {"id": "first", "input": "Hi"}]
    suite = {"target": {"type": "scripted", "replies": ["Hello", "Done."]}, "requirements": {"greets": greets}}
    run = run_suite(suite | {"cases": cases})
    assert [(each["turn"], each["outcome"]) for each in run.verdicts] == [(2, "pass"), (3, "error"), (1, "pass")]
    assert [each.get("seeded") for each in run.results["trials"][0]["messages"]] == [True] * 4 + [None] * 3


def test_guards_leave_the_history_as_it_is_and_count_its_calls(run_suite, write):
    once = {"max_tool_calls": {"tool": "find", "limit": 1, "per": "caller", "within": "24h"}}
    guards = {"clean": {"check": {"banned_words": "damn"}}, "once": {"stages": ["tool_call"], "check": once}}
    write("policy.yaml", {"guards": guards})
    suite = suite_of(saying("Done.", tool_calls=[{"name": "find", "result": "x"}]), "plain_text", policy="policy.yaml")
    suite["cases"][0]["caller"] = "c-1"
    assert {name: each["fired"] for name, each in run_suite(suite).results["guards"].items()} == {"clean": 0, "once": 1}


def test_what_cannot_be_sent_again_is_refused(run_suite):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    run = run_suite(suite_of(saying("Hi"), "plain_text", history=[{"role": "user", "content": [image]}]))
    assert (run.code, "than text and tool calls (image)" in run.err) == (2, True)


def test_a_logged_line_with_an_input_is_not_taken_for_a_live_case(run_suite, write):
    write("log.jsonl", json.dumps({"messages": HISTORY[:1], "input": "Where?", "response": "Damn."}))
    run = run_suite({"target": saying("Fine."), "cases": [{"file": "log.jsonl", "expect": "plain_text"}]})
    assert (run.code, 'has a reply, and also an "input"' in run.err) == (2, True)
