"""A session's history in bounded room. What is missing from it never makes a guard pass."""

import json
import random

import pytest

from handrail import Blocked, Message, ToolCall, Verdict, check
from handrail.policy.engine import Engine
from handrail.policy.loader import build_policy
from handrail.policy.session import history as session_history
from handrail.policy.session.engine import SessionEngine
from handrail.policy.session.history import SessionHistory
from handrail.policy.session.needs import Part, Worth, needs_of
from handrail.policy.tool_calls import GuardedCall

ORDER = {"tool": "get_order", "same": "id"}
PAID = {"json_path": {"path": "$.paid", "equals": True}}
CONTACTS = {"arguments": "$.to", "sources": ["user", {"tool": "contacts", "path": "$.email"}]}
CHECKS = [
    {"max_tool_calls": {"tool": "send", "limit": 3}},
    {"max_tool_calls": {"limit": 25, "count": "successes"}},
    {"tool_not_called": {"tool": "fetch", "arguments": {"id": "B22XY"}}},
    {"not": {"tool_called": "payroll"}},
    {"call_count": {"like": {"tool": "fetch", "result_contains": "lee@"}, "max": 0}},
    "no_tool_errors",
    {"preceded_by": ORDER},
    {"preceded_by": ORDER | {"result": PAID}},
    {"not": {"preceded_by": ORDER}},
    {"condition": "results.get_order.paid == `true`"},
    {"any_of": [{"preceded_by": ORDER | {"result": PAID}}, {"max_tool_calls": {"tool": "send", "limit": 1}}]},
    {"comes_from": CONTACTS},
    {"comes_from": CONTACTS | {"after": "fetch"}},
    {"no_data_from": "payroll"},
    {"confirmed": {"arguments": "$.id"}},
]


def policy_of(check, **keys):
    return build_policy({"guards": {"rule": {"check": check, "stages": ["tool_call"], "tools": ["send"], **keys}}})


class Agent:
    def __init__(self, check, *, sees_every_result=True, **keys):
        self.whole = Engine(policy_of(check, **keys))
        self.history = SessionHistory(self.whole.policy, sees_every_result=sees_every_result)
        self.engine = SessionEngine(self.whole, self.history)

    def call(self, tool, result="Done.", **arguments):
        """Why it was stopped, if it was."""
        try:
            with GuardedCall(self.engine, tool, arguments, self.history, blocking=True) as call:
                self.engine.finish(call.admit())
                self.engine.finish(call.deliver(result))
        except Blocked as blocked:
            return blocked.decision.reason


@pytest.fixture
def little_room(monkeypatch):
    monkeypatch.setattr(session_history, "CHARACTERS", dict.fromkeys(Worth, 450))
    monkeypatch.setattr(session_history, "CALLS", 12)


def any_call(rng):
    code, address = rng.choice(["A11XY", "B22XY"]), rng.choice(["kim@shop.test", "lee@shop.test"])
    filler = "." * rng.choice([0, 0, 0, 150, 500])
    tool, arguments, result = rng.choice(
        [
            *[("get_order", {"id": code}, {"paid": rng.random() < 0.6})] * 2,
            ("payroll", {}, {"account": rng.choice(["739184620571", "550127"])}),
            ("contacts", {"name": rng.choice(["a friend", address])}, {"email": address}),
            ("fetch", {"id": code}, rng.choice([{"page": address}, {"page": ""}, {"error": "gone"}])),
            *[("send", {"to": address, "id": code, "body": rng.choice(["hi", "739184", "620571", "550127"])}, {})] * 3,
        ]
    )
    return tool, arguments | {"note": rng.choice(["", filler])}, json.dumps(result | {"more": filler})


@pytest.mark.slow
@pytest.mark.parametrize("losses", ["none", "room", "events"])
@pytest.mark.parametrize("check", CHECKS, ids=str)
def test_a_guard_passes_only_where_it_would_on_the_whole_conversation(check, losses, request):
    if losses == "room":
        request.getfixturevalue("little_room")
    passes = 0
    for seed in range(25):
        rng, agent, messages = random.Random(seed), Agent(check, sees_every_result=losses != "events"), []
        history, engine = agent.history, agent.engine
        for number in range(30):
            if rng.random() < 0.15:
                statement, answer = "Shall I send A11XY?", rng.choice(["Yes.", "No. Write to kim@shop.test"])
                messages += [Message("assistant", statement), Message("user", answer)]
                history.say(Part.REPLY, statement), history.say(Part.PROMPT, answer)
            tool, arguments, result = any_call(rng)
            call = ToolCall(tool, arguments, id=f"c{number}")
            messages.append(Message("assistant", tool_calls=(call,)))
            loss = rng.choice(["call", "result", *[None] * 20]) if losses == "events" else None
            whole = engine.finish(agent.whole.decide_tool(tool, arguments, {"messages": messages, "call_id": call.id}))
            if loss == "call":
                history.miss("it was resumed")
            else:
                history.begin(call)
                kept = engine.finish(engine.decide_tool(tool, arguments, {"call_id": call.id}))
                assert kept.action == whole.action or (losses != "none" and kept.action == "deny"), (seed, number)
                passes += tool == "send" and kept.action == "allow"
            result, failed = (result, False) if whole.action == "allow" else ("Denied.", True)
            messages.append(Message("tool", result, tool_call_id=call.id, failed=failed))
            if loss is None:
                history.end(call, result, failed)
    assert passes


def test_only_a_guard_that_may_read_the_history_needs_it():
    assert needs_of(policy_of({"max_repeats": 2}))
    assert not needs_of(policy_of("no_secrets"))
    assert not needs_of(policy_of({"condition": "arguments.amount < `5`"}))
    assert not needs_of(policy_of({"max_tool_calls": {"limit": 1, "per": "caller"}}))


def test_what_no_guard_reads_takes_no_room_and_costs_no_pass(little_room):
    agent = Agent({"preceded_by": ORDER | {"result": PAID}})
    agent.call("get_order", '{"paid": true}', id=7)
    for _ in range(100):
        agent.call("fetch", "x" * 1000)
    assert (len(agent.history.entries), agent.call("send", id=7)) == (2, None)


def test_a_private_result_outlasts_any_number_of_others_and_its_loss_stops_the_guard(little_room):
    agent = Agent({"no_data_from": "payroll"})
    for _ in range(50):
        agent.call("fetch", "x" * 300)
    agent.call("payroll", "account 739184620571")
    for _ in range(3):
        agent.call("fetch", "x" * 300)
    assert agent.call("send", body="hello") is None
    assert "only payroll gave" in agent.call("send", body="739184620571")
    agent.call("payroll", "y" * 440)
    assert "a result of payroll was forgotten to make room" in agent.call("send", body="hello")


def test_a_redaction_that_may_miss_something_gives_way_to_a_denial(little_room):
    agent = Agent({"no_data_from": "payroll"}, on_fail="redact")
    agent.call("payroll", "account 739184620571" + "." * 500), agent.call("payroll", "account 550127")
    assert "was too long to keep" in agent.call("send", body="739184620571 and 550127")


def test_a_limit_counts_as_far_as_it_goes_and_stays_reached(little_room):
    agent = Agent({"max_tool_calls": {"tool": "send", "limit": 40}})
    assert [agent.call("send") is None for _ in range(200)] == [True] * 40 + [False] * 160
    assert len(agent.history.entries) <= 2 * 41


def test_a_lookup_that_was_forgotten_can_be_made_again(little_room):
    agent = Agent({"condition": {"expression": "results.get_order.paid == `true`", "same": "id"}})
    for number in range(20):
        agent.call("get_order", '{"paid": true}', id=number)
    assert "was forgotten to make room" in agent.call("send", id=0)
    agent.call("get_order", '{"paid": true}', id=0)
    assert agent.call("send", id=0) is None


def test_a_cancelled_call_may_have_succeeded():
    agent = Agent({"max_tool_calls": {"tool": "send", "limit": 1, "count": "successes"}})
    GuardedCall(agent.engine, "send", {}, agent.history).__enter__().abandon()
    assert "2 successful calls" in agent.call("send")


@pytest.mark.parametrize(("looks", "action"), [(True, "ask"), (False, "allow")])
def test_a_check_of_the_users_own_is_in_doubt_only_if_it_looks(looks, action):
    agent = Agent(check(lambda reply: Verdict.of(not looks or len(reply.tool_calls) < 5, "fine"))(), on_fail="ask")
    assert agent.call("send") is None
    agent.history.miss("it was resumed")
    decision = agent.engine.finish(agent.engine.decide_tool("send", {}, {}))
    assert (decision.action, "it was resumed" in decision.reason) == (action, looks)
