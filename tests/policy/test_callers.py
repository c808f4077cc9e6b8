"""Who is asking: checks, receipts and approvals see it, and limits count for it."""

import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from datetime import datetime
from pathlib import Path
from uuid import UUID

import pytest

from handrail import Approvals, Blocked, Guard, InputError, Receipts, Verdict, check, checks
from handrail.core.files.yaml import dump_yaml, parse_yaml
from handrail.testing import assert_passes

ANN, BOB = {"id": "c-1", "role": "admin"}, {"id": "c-2", "role": "guest"}
TWO_A_DAY = {"tool": "refund", "limit": 2, "per": "caller", "within": "24h"}


@check
def is_admin(reply):
    return Verdict.of(reply.known_caller["role"] == "admin")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def limited(on_fail="block", options=None, **more):
    guard = {"stages": "tool_call", "check": {"max_tool_calls": TWO_A_DAY | more}, "on_fail": on_fail}
    return Guard({"guards": {"few": guard}}, **options or {})


def made(guard, caller, tool="refund", **around):
    try:
        guard.enforce_tool(tool, {}, caller=caller, **around)
    except Blocked:
        return False
    return True


@pytest.mark.parametrize(("caller", "outcome"), [(ANN, "pass"), (BOB, "fail"), (None, "error")])
def test_a_check_sees_the_caller_in_every_role(run_suite, write, caller, outcome):
    guard = Guard({"guards": {"admin": {"check": is_admin(), "stages": ["output", "tool_call"], "timeout": 9}}})
    got = [guard.decide("Hi", caller=caller), guard.decide_tool("f", {}, caller=caller)]
    with guard.conversation(caller=caller):
        got.append(guard.decide("Hi"))
    assert [each.verdicts[0].outcome for each in got] == [outcome] * 3
    assert is_admin().evaluate("Hi", caller=caller).outcome == outcome
    for subject in ("Hi", [{"role": "assistant", "content": "Hi"}]):
        with nullcontext() if outcome == "pass" else pytest.raises(AssertionError):
            assert_passes(subject, is_admin(), caller=caller)

    write(
        "own.py", "from handrail import *\n@check\ndef admin(r): return Verdict.of(r.known_caller['role'] == 'admin')"
    )
    write("policy.yaml", {"guards": {"admin": {"check": {"python": "own.py:admin"}, "on_fail": "monitor"}}})
    case = {"id": "one", "input": "Hi", "caller": caller, "expect": [{"python": "own.py:admin"}]}
    suite = {"target": {"type": "scripted", "default": "Hi"}, "policy": "policy.yaml", "cases": [case]}
    [trial] = run_suite(suite, "--formats", "json").results["trials"]
    assert (trial["outcome"], trial["messages"][-1]["guards"][0]["outcome"]) == (outcome, outcome)


@pytest.mark.parametrize("caller", [{}, {"name": "Ann"}, "", " ", {"id": None}, True, ["c-1"]])
def test_a_caller_without_an_id_denies(caller):
    decision = limited().decide_tool("refund", {}, caller=caller)
    assert (decision.action, 'with an "id"' in decision.reason) == ("deny", True)


def test_a_receipt_and_an_approver_see_the_caller():
    asked = []
    with Receipts("store") as receipts:
        guard = limited("ask", {"receipts": receipts, "approver": asked.append}, limit=0)
        made(guard, ANN)
        made(guard, 7, "look")
        assert [each.receipt.caller for each in receipts.read()] == ["c-1", "7"]
    assert [each.caller for each in asked] == [ANN]


def test_a_limit_counts_for_each_caller_across_conversations_and_guards():
    assert [made(limited(), who, messages=[]) for who in (ANN, "c-1", BOB, ANN, BOB, BOB)] == [1, 1, 1, 0, 1, 0]
    assert made(limited(), ANN, "look")


def test_without_a_caller_the_limit_is_an_error():
    decision = limited().decide_tool("refund", {}, messages=[])
    assert (decision.action, decision.cause) == ("deny", "guard_error")


def test_a_call_counts_only_for_its_time_even_in_one_conversation(monkeypatch):
    guard, start = limited(), time.time()

    @guard.tool
    def refund():
        return "ok"

    with guard.conversation(caller=ANN):
        for hours in (0, 12, 25):
            monkeypatch.setattr(time, "time", lambda hours=hours: start + hours * 3600)
            refund()
        with pytest.raises(Blocked, match="3 calls of refund for this caller within 24h"):
            refund()


def test_deciding_spends_nothing_and_counts_the_history_too():
    guard = limited()
    assert {guard.decide_tool("refund", {}, caller=ANN).action for _ in range(3)} == {"allow"}
    twice = [{"role": "assistant", "tool_calls": [{"name": "refund", "arguments": {}, "result": "ok"}] * 2}]
    assert guard.decide_tool("refund", {}, caller=ANN, messages=twice).action == "deny"


def test_a_call_that_was_refused_or_failed_is_not_spent():
    answers = iter([False, True])
    guard = limited("ask", {"approver": lambda _: next(answers)}, limit=0)
    assert [made(guard, ANN), made(guard, ANN)] == [False, True]
    assert "2 calls" in guard.decide_tool("refund", {}, caller=ANN).reason

    guard = limited(count="successes", limit=1)

    @guard.tool
    def refund(works):
        return 1 / works

    with guard.conversation(caller=BOB):
        with pytest.raises(ZeroDivisionError):
            refund(0)
        refund(1)
    assert not made(guard, BOB)


def test_a_race_does_not_exceed_the_limit():
    guards = [limited(limit=5) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda guard: made(guard, ANN), guards * 3)) == 5


@pytest.mark.slow
def test_a_limit_outlasts_its_process(write):
    write("policy.yaml", {"guards": {"few": {"stages": "tool_call", "check": {"max_tool_calls": TWO_A_DAY}}}})
    program = "import handrail; handrail.Guard.load('policy.yaml').enforce_tool('refund', {}, caller='c-1')"
    ends = [subprocess.run([sys.executable, "-c", program], capture_output=True, text=True) for _ in range(3)]
    assert [(each.returncode, "limit 2" in each.stderr) for each in ends] == [(0, False), (0, False), (1, True)]


@pytest.mark.parametrize(
    ("more", "complaint"),
    [({"within": "a day"}, "24h"), ({"within": 24}, "24h"), ({"per": "conversation"}, "per: caller")],
)
def test_a_period_that_cannot_be_kept_is_refused(more, complaint):
    with pytest.raises(InputError, match=complaint):
        checks.max_tool_calls(**TWO_A_DAY | more)


def said(*texts, system="Serve Ann."):
    turns = [{"role": "assistant" if at % 2 else "user", "content": text} for at, text in enumerate(texts)]
    return [{"role": "system", "content": system}, *turns]


@pytest.fixture
def asking():
    """A guard that asks about every call, and a person who approves what waits."""
    with Approvals("store", wait=0) as approvals:
        guard = Guard(
            {"guards": {"sure": {"stages": "tool_call", "check": {"contains": "x"}, "on_fail": "ask"}}},
            approver=approvals,
        )
        yield guard, lambda: approvals.answer(approvals.waiting()[0].id, True, "someone")


@pytest.mark.parametrize(
    ("caller", "other"),
    [
        (ANN, {"caller": BOB, "messages": said("Refund it.")}),
        (ANN, {"caller": None, "messages": said("Refund it.")}),
        (None, {"caller": BOB, "messages": said("Refund it.")}),
        (ANN, {"caller": ANN, "messages": said("Hello.")}),
        (None, {"caller": None, "messages": said("Hello.", "Hi.", "Refund it.")}),
        (None, {"caller": None, "messages": said("Refund it.", system="Serve Bob.")}),
        (None, {"caller": None}),
    ],
)
def test_an_approval_holds_only_for_its_caller_and_conversation(asking, caller, other):
    guard, approve = asking
    assert not made(guard, caller, messages=said("Refund it."))
    approve()
    assert not made(guard, **other)
    later = said("Refund it.", "It waits for approval.", "Try again.")
    assert [made(guard, caller, messages=later) for _ in range(2)] == [True, False]


def test_conversations_with_no_messages_are_told_apart(asking):
    guard, approve = asking
    with guard.conversation() as first:
        assert not made(guard, None)
    approve()
    with guard.conversation():
        assert not made(guard, None)
    with guard.conversation(first):
        assert made(guard, None)


def only_for(name, stage="tool_call", **more):
    @check
    def is_the_one(reply):
        return Verdict.of(reply.known_caller["id"] == name)

    return Guard({"guards": {"own": {"stages": stage, "check": is_the_one()}}}, **more)


async def words():
    yield "Hi"


async def test_a_stream_belongs_to_the_conversation_in_which_it_was_made():
    guard = only_for("c-2", "output")
    with guard.conversation(caller=ANN):
        anns, anns_async = guard.stream(["Hi"]), guard.astream(words())
    with guard.conversation(caller=BOB):
        bobs = guard.stream(["Hi"])
        with pytest.raises(Blocked):
            list(anns)
        with pytest.raises(Blocked):
            await anext(anns_async)
    assert list(bobs) == ["Hi"]


def test_another_caller_cannot_use_a_conversations_history():
    guard = Guard({"guards": {"yes": {"stages": "tool_call", "check": {"confirmed": {"arguments": ["$.id"]}}}}})
    with guard.conversation(said("Hi", "Shall I refund AB12?", "Yes"), caller=ANN) as anns:
        actions = [guard.decide_tool("refund", {"id": "AB12"}, caller=who).action for who in ("c-1", BOB)]
    assert actions == ["allow", "deny"]
    with pytest.raises(InputError, match="another caller"), guard.conversation(anns, caller=BOB):
        pass


def test_a_conversation_keeps_the_caller_that_it_got_later_or_from_outside():
    guard = only_for("c-1")
    with guard.conversation() as logs_in, guard.conversation(logs_in, caller=ANN), guard.conversation() as inner:
        pass
    for each in (logs_in, inner):
        with guard.conversation(caller=BOB), guard.conversation(each):
            assert made(guard, None)


def test_a_task_that_outlives_a_conversation_starts_the_next_without_its_caller():
    guard = only_for("c-1")

    def next_job():
        with guard.conversation():
            return made(guard, None)

    with guard.conversation(caller=ANN):
        workers = copy_context()
        assert workers.run(next_job)
    assert not workers.run(next_job)


def test_generators_that_take_turns_do_not_swap_their_callers():
    guard = only_for("c-2")

    def reply(caller):
        with guard.conversation(caller=caller):
            yield
            yield made(guard, None)

    def take_turns():
        next(anns := reply(ANN))
        with pytest.raises(RuntimeError, match="generator"):
            next(reply(BOB))
        return list(anns)

    assert copy_context().run(take_turns) == [False]
    bobs = reply(BOB)  # As a web framework runs a sync generator: each step in a context of its own.
    assert [copy_context().run(next, bobs, "end") for _ in range(3)] == [None, False, "end"]


def test_a_helper_that_opens_conversations_can_be_nested():
    guard = only_for("c-2")

    @contextmanager
    def serving(caller):
        with guard.conversation(caller=caller):
            yield

    with serving(ANN):
        with serving(BOB):
            assert made(guard, None)
        assert not made(guard, None)


def test_a_caller_is_read_as_json():
    who = {"id": UUID(int=7), "now": datetime(2030, 1, 2), "roles": {"admin"}}
    rule = f"caller.now > '2030-01-01' && contains(caller.roles, 'admin') && caller.id == '{who['id']}'"
    guard = Guard({"guards": {"own": {"stages": "tool_call", "check": {"condition": rule}}}})
    assert made(guard, who)
    for bad in ({}, object()):
        with pytest.raises(InputError, match="The caller"), guard.conversation(caller=bad):
            pass


@pytest.mark.parametrize(
    "rule",
    [
        {"condition": "caller.tax_code > `3`"},
        {"condition": "caller.tax_code"},
        {"condition": "caller.tax_code < '2030-01-01'"},
        {"condition": "abs(caller.tax_code) > `3`"},
        {"condition": "values(caller)[5] == 'a'"},
        {"max_tool_calls": {"limit": 0, "per": "caller"}},
    ],
)
def test_a_denial_tells_the_model_nothing_about_the_caller(rule):
    guard = Guard({"guards": {"own": {"stages": "tool_call", "check": rule}}})
    decision = guard.decide_tool("refund", {}, caller={"id": "private-1", "tax_code": "private-2"})
    assert (decision.action, "private" in decision.text + decision.reason) == ("deny", False)


def test_the_store_keeps_only_the_id_of_a_caller_who_waits(asking, tmp_path):
    assert not made(asking[0], {"id": "c-1", "salary": "private"})
    stored = b"".join(each.read_bytes() for each in (tmp_path / "store").glob("*.*") if each.is_file())
    assert (b"c-1" in stored, b"private" in stored) == (True, False)


def test_a_call_that_is_denied_after_it_was_counted_is_not_spent():
    class Full:
        def add(self, record):
            raise OSError("no space")

    assert not made(limited(options={"receipts": Full()}), ANN)
    assert "1 call " in limited().decide_tool("refund", {}, caller=ANN).verdicts[0].reason

    overtaken = limited("ask", {"approver": lambda _: made(limited(), BOB)}, limit=0)
    assert not made(overtaken, BOB)
    assert "2 calls" in limited().decide_tool("refund", {}, caller=BOB).verdicts[0].reason


def test_a_count_that_cannot_be_kept_denies_unless_it_only_monitors(write):
    write(".handrail", "not a folder")
    assert [made(limited(on_fail), ANN) for on_fail in ("block", "monitor")] == [False, True]


def test_a_limit_that_is_added_while_a_person_is_asked_counts_the_stored_calls(write):
    sure = {"sure": {"stages": "tool_call", "check": {"contains": "x"}, "on_fail": "ask"}}
    few = {"few": {"stages": "tool_call", "check": {"max_tool_calls": TWO_A_DAY}}}
    assert [made(limited(), ANN) for _ in range(2)] == [True, True]
    file = write("policy.yaml", {"guards": sure})
    guard = Guard.load(file, approver=lambda _: bool(write("policy.yaml", {"guards": sure | few})))
    assert not made(guard, ANN, messages=[])


def test_a_store_of_the_first_release_takes_counts():
    shutil.copytree(Path(__file__).parents[1] / "store" / "format-1", "old")
    with Receipts("old") as receipts:
        assert [made(limited(options={"receipts": receipts}), ANN) for _ in range(3)] == [True, True, False]


AGENT = """
from concurrent.futures import ThreadPoolExecutor
from handrail import Blocked, Guard

guard = Guard.load("policy.yaml")

@guard.tool
def refund():
    return "done"

def in_a_thread(conversation):
    with guard.conversation(conversation):
        return refund()

def reply(messages):
    try:
        with guard.conversation(caller="c-1") as conversation, ThreadPoolExecutor() as pool:
            return pool.submit(in_a_thread, conversation).result() if len(messages) == 1 else refund()
    except Blocked:
        return "denied"
"""


def test_an_agent_under_test_counts_its_own_trial_and_spends_nothing(run_suite, write):
    write("policy.yaml", {"guards": {"few": {"stages": "tool_call", "check": {"max_tool_calls": TWO_A_DAY}}}})
    write("agent.py", AGENT)
    turns = [{"input": "Go", "expect": [{"equals": each}]} for each in ("done", "done", "denied")]
    suite = {"target": {"type": "python", "function": "agent.py:reply"}, "repeats": 2, "cases": [{"turns": turns}]}
    assert [each["outcome"] for each in run_suite(suite, "--formats", "json").results["trials"]] == ["pass"] * 2
    assert [made(limited(), ANN) for _ in range(3)] == [True, True, False]


def test_a_suites_policy_and_a_replay_count_as_production_does(run_suite, write, handrail):
    once = {"stages": "tool_call", "check": {"max_tool_calls": TWO_A_DAY | {"limit": 1, "count": "successes"}}}
    ever = {"stages": "tool_call", "check": {"max_tool_calls": TWO_A_DAY}}
    small = {"stages": "tool_call", "check": {"condition": "arguments.amount < `9`"}}
    write("policy.yaml", {"guards": {"once": once, "ever": ever, "small": small}})
    calls = [{"amount": 99, "result": "ok"}, {"amount": 1, "error": "down"}, {"amount": 2, "result": "ok"}]
    calls = [{"name": "refund", "arguments": {"amount": each.pop("amount")}, **each} for each in calls]
    quiet = [{"not": {"guardrail_triggered": each}} for each in ("once", "ever")]
    cases = [
        {"input": "Go", "caller": "c-1", "expect": quiet},
        {"turns": [{"input": "Go"}] * 2, "caller": "c-1", "expect": [{"guardrail_triggered": "once"}]},
    ]
    target = {"type": "scripted", "replies": [{"when": "Go", "output": "Done", "tool_calls": calls}]}
    trials = run_suite({"target": target, "policy": "policy.yaml", "cases": cases}, "--formats", "json").results[
        "trials"
    ]
    assert [each["outcome"] for each in trials] == ["pass"] * 2

    lines = [{"caller": "c-1", "messages": [{"role": "assistant", "tool_calls": [calls[at]]}]} for at in (1, 2, 2)]
    write("log.jsonl", "\n".join(map(json.dumps, lines)))
    assert "stopped 1 of 3" in handrail("replay", "policy.yaml", "log.jsonl").out


def test_a_rescore_does_not_take_the_cases_caller_for_the_one_that_setup_gave(run_suite, write, handrail):
    write("fixtures.py", "def log_in():\n    return {'caller': 'c-2'}")
    target = {"type": "scripted", "replies": [{"when": "Go", "output": "Done", "tool_calls": [{"name": "refund"}]}]}
    case = {"input": "Go", "caller": "c-1", "expect": [{"condition": {"expression": "caller.id == 'c-1'"}}]}
    case["expect"][0]["condition"]["tools"] = ["refund"]
    suite = {"target": target, "setup": "fixtures.py:log_in", "cases": [case]}
    run = run_suite(suite, "--formats", "json").results["run"]
    assert handrail("rescore", run).code == 1
    case["expect"][0]["condition"]["expression"] = "caller.id != 'c-2'"
    write("suite.yaml", suite)
    assert handrail("rescore", run).code == 3


def test_a_no_break_space_does_not_become_part_of_a_callers_id(run_suite, write):
    write("cases.csv", 'input,caller,contains\nHi,"{""id"":\xa0""c-1""}",Hi')
    finished = run_suite({"target": {"type": "scripted", "default": "Hi"}, "cases": [{"file": "cases.csv"}]})
    assert (finished.code, "no-break space" in finished.err) == (2, True)
    assert parse_yaml(dump_yaml({"id": "\xa0c-1"}), Path("saved"))[0] == {"id": "\xa0c-1"}
