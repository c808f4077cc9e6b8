"""Who is asking: checks, receipts and approvals see it, and limits count for it."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from handrail import Approvals, Blocked, Guard, InputError, Receipts, Verdict, check, checks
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
        with pytest.raises(Blocked, match='3 calls of refund for "c-1" within 24h'):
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
