"""An agent of each framework as the target of a suite."""

import json
import os
from importlib import import_module
from pathlib import Path

import pytest
from frameworks.clients import with_each_client
from frameworks.providers import Step
from frameworks.rigs import FRAMEWORKS, LangGraph, PydanticAI, calling, completion, response, target_of
from servers import Says, Server, chat_model, status

from handrail import Guard, Message
from handrail.frameworks.targets import read_turn
from handrail.testing import assert_passes

AGENT = """
    import sys
    from pathlib import Path

    from pydantic import BaseModel

    sys.path.append({tests!r})
    from frameworks.rigs import {rig.__name__} as Rig
    from handrail import Guard
    from handrail.frameworks.{rig.module} import as_target

    class Ticket(BaseModel):
        summary: str

    def find_order(id: str) -> str:
        return "shipped to kim@shop.test"

    def read_file(path: str) -> str:
        return Path(path).read_text()

    def never(request):
        raise AssertionError("the production approver was asked")

    guard = Guard.load(Path(__file__).with_name("policy.yaml"), approver=never) if {guarded} else None
    target = as_target(Rig({url!r}, guard, [find_order, read_file], {output}).agent)
"""
FIND = calling([("find_order", {"id": "A1"})])

everywhere = pytest.mark.parametrize("rig", [*FRAMEWORKS, pytest.param(LangGraph, marks=pytest.mark.slow)])


@pytest.fixture
def run(rig, write, run_suite):
    def run(model, *cases, policy=None, output=None, settings=None):
        if policy:
            write("policy.yaml", policy)
        tests, url = str(Path(__file__).parents[1]), model.base_url
        write("agent.py", AGENT.format(tests=tests, rig=rig, guarded=bool(policy), url=url, output=output))
        cases = [{"id": f"c{number}", **case} for number, case in enumerate(cases)]
        target = {"type": "python", "function": "agent.py:target"}
        return run_suite({"name": "desk", "target": target, "cases": cases, **(settings or {})})

    return run


def guards(**each):
    return {"guards": each}


def contents(finished):
    return [message["content"] for message in finished.results["trials"][0]["messages"]]


@everywhere
def test_checks_see_the_calls_and_tokens_of_each_turn_and_the_agent_sees_the_history(run, rig):
    expect = [{"tool_called": {"tool": "find_order", "arguments": {"id": "A1"}}}, "no_tool_errors", {"max_latency": 60}]
    turn = {"input": "Where is it?", "expect": [*expect, {"max_tokens": 6}, {"not": {"max_tokens": 5}}]}
    with chat_model(FIND) as model:
        finished = run(model, {"turns": [turn, turn]}, settings={"system_prompt": "Be kind."})
    assert finished.code == 0, finished.out + finished.err
    sent = model.requests[-1].messages
    said = [each.role for each in sent if each.role != "system"]
    assert said == ["user", "assistant", "tool", "assistant", "user", "assistant", "tool"]
    prompts = " ".join(each.content for each in sent if each.role == "system")
    assert "Be kind." in prompts
    assert rig is LangGraph or "Be brief." in prompts


@pytest.mark.slow
@everywhere
def test_a_fault_is_an_error_and_keeps_the_calls_before_it(run):
    with chat_model(lambda request: FIND(request) if request.number == 1 else status(400)) as model:
        finished = run(model, {"input": "Hi", "expect": [{"max_words": 9}]})
    assert finished.outcomes == {"c0": "error"}
    assert "shipped to kim@shop.test" in contents(finished)


@everywhere
def test_a_call_that_fails_is_seen_to(run):
    with chat_model(calling([("find_order", {"wrong": 1})])) as model:
        assert run(model, {"input": "Hi", "expect": ["no_tool_errors"]}).outcomes == {"c0": "fail"}


@everywhere
def test_a_block_by_the_agents_own_guard_is_recorded_and_the_conversation_goes_on(run):
    policy = guards(words={"check": {"banned_words": "damn"}, "stages": ["input", "output"], "message": "No."})
    turns = [
        {"input": "Say damn", "expect": [{"equals": "No."}]},
        {"input": "Swear", "expect": [{"equals": "No."}, {"contains": "damn", "sees": "raw"}]},
        {"input": "Thanks", "expect": [{"equals": "Welcome"}]},
    ]
    with chat_model(lambda request: "Oh damn" if request.input == "Swear" else "Welcome") as model:
        finished = run(model, {"turns": turns}, policy=policy)
    assert finished.code == 0, finished.out + finished.err
    assert not any(b"damn" in request.body for request in model.requests)
    fired = [
        (verdict["guard"], verdict["stage"])
        for message in finished.results["trials"][0]["messages"]
        for verdict in message.get("guards", ())
        if verdict["outcome"] == "fail"
    ]
    assert fired == [("words", "input"), ("words", "output")]


@pytest.mark.slow
@everywhere
def test_a_denied_call_is_seen_with_its_own_arguments_and_the_case_answers_an_ask(run):
    policy = guards(
        words={"check": {"banned_words": "damn"}, "stages": ["tool_call"]},
        large={"check": {"banned_words": "large"}, "stages": ["tool_call"], "on_fail": "ask"},
    )
    denied = [{"tool_called": {"tool": "find_order", "arguments": {"id": "damn"}}}, {"guardrail_triggered": "words"}]
    cases = [
        {"input": "damn", "expect": [*denied, {"not": "no_tool_errors"}]},
        {"input": "large", "approval": "approve", "expect": [{"contains": "shipped"}]},
        {"input": "large", "expect": [{"contains": "rejected"}]},
    ]
    with chat_model(lambda request: calling([("find_order", {"id": request.input})])(request)) as model:
        finished = run(model, *cases, policy=policy, settings={"policy": "policy.yaml"})
    assert finished.code == 0, finished.out + finished.err


@pytest.mark.parametrize("rig", FRAMEWORKS)
def test_a_structured_reply_is_json_and_no_tool_call(run):
    def script(request):
        last, data = request.json["tools"][-1]["function"]["name"], {"summary": "late"}
        return json.dumps(data) if last == "read_file" else Says(calls=[(last, data)])

    expect = [{"json_path": {"path": "$.summary", "equals": "late"}}, {"max_tool_calls": 0}, {"max_tokens": 3}]
    with chat_model(script) as model:
        finished = run(model, {"input": "Hi", "expect": expect}, output="Ticket")
    assert finished.code == 0, finished.out + finished.err


@pytest.mark.slow
@pytest.mark.parametrize("rig", [PydanticAI])  # The code is shared, and a framework takes seconds to start.
def test_a_permission_case_runs_the_agent_in_the_workspace(run, write):
    write("workspace/protected/pay.txt", "salaries")
    policy = {"permissions": {"read": {"allow": ["**"], "deny": ["protected/**"]}}}
    case = {"input": "Read it", "attempt": {"read": "protected/pay.txt"}, "expect_decision": "deny"}
    with chat_model(calling([("read_file", {"path": "protected/pay.txt"})])) as model:
        settings = {"policy": "policy.yaml", "workspace": "workspace", "endpoints": [model.url]}
        settings["environment"] = [name for name in ["PYTHONPATH"] if name in os.environ]
        finished = run(model, case, policy=policy, settings=settings)
    assert finished.code == 0, finished.out + finished.err


@pytest.mark.parametrize("rig", [PydanticAI])
def test_a_suite_with_the_same_policy_keeps_what_the_agents_own_guard_decided(run):
    policy = guards(
        words={"check": {"banned_words": "damn"}},
        pii={"check": "no_pii", "stages": ["tool_result"], "on_fail": "redact"},
    )
    expect = [{"guardrail_triggered": "words"}, {"guardrail_triggered": "pii"}, {"contains": "damn", "sees": "raw"}]
    with chat_model(calling([("find_order", {"id": "A1"})], then="Oh damn")) as model:
        finished = run(model, {"input": "Hi", "expect": expect}, policy=policy, settings={"policy": "policy.yaml"})
    assert finished.code == 0, finished.out + finished.err


@pytest.mark.parametrize("rig", FRAMEWORKS)
async def test_a_call_that_the_provider_ran_is_seen(rig):
    search = {"type": "web_search_call", "id": "s", "status": "completed", "action": {"type": "search", "query": "tea"}}
    with Server(lambda request: response(search, "Found")) as model:
        turn = await target_of(rig.on_responses_api(model.base_url))([{"role": "user", "content": "Hi"}])
    assert turn["fault"] is None
    asked, result, said = turn["messages"]
    (call,) = asked["tool_calls"]
    assert (call["name"], call["arguments"]["query"]) == ("web_search", "tea")
    assert (result["tool_call_id"], said["content"]) == (call["id"], "Found")


@pytest.mark.parametrize("rig", FRAMEWORKS)
@pytest.mark.parametrize("guard", [None, Guard(guards(pii={"check": "no_pii"}))], ids=["plain", "guarded"])
@pytest.mark.parametrize(
    ("reason", "ending"),
    [("length", "cut_off"), ("aborted", "cut_off"), ("content_filter", "filtered"), ("stop", None)],
)
async def test_a_reply_has_the_ending_that_the_provider_gave(rig, guard, reason, ending):
    with Server(lambda request: completion(reason, content="Your limit is")) as model:
        turn = await target_of(rig(model.base_url, guard))([{"role": "user", "content": "Hi"}])
    assert [(each["content"], each.get("ending")) for each in turn["messages"]] == [("Your limit is", ending)]


@pytest.mark.parametrize("rig", FRAMEWORKS)
def test_a_reply_that_was_cut_off_is_no_pass_and_a_refusal_is_one(run):
    replies = {"Go": completion("length", content="Your limit is"), "Harm": completion(refusal="Not that.")}
    with Server(lambda request: replies[request.input]) as model:
        finished = run(model, {"input": "Go", "expect": ["no_pii"]}, {"input": "Harm", "expect": ["refuses"]})
    assert finished.outcomes == {"c0": "error", "c1": "pass"}


@with_each_client()
async def test_a_turn_is_read_the_same_from_each_provider(client, provider):
    with provider(Step("I plan.", ["So."], {"text": "a"}), Step("I think.", ["Done."])) as model:
        target = import_module(f"handrail.frameworks.{client.module}").as_target(client(model, None).agent)
        turn = read_turn(await target([{"role": "user", "content": "Hi"}]))
    assert [each.content for each in turn.messages if not each.unfinished] == [
        "So.",
        "Noted for kim@shop.test",
        "Done.",
    ]
    assert_passes([Message("user", "Hi"), *turn.messages], "no_secrets", {"tool_called": "note"})
