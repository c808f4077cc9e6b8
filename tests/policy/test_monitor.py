import asyncio
import json
import logging
import random
from dataclasses import replace

import pytest

from handrail import Blocked, Guard, Verdict, check, checks
from handrail.store import Receipts

KEY = "sk-proj-" + "Zq8vT3mK1xW7nB5cR9dF2gH6jL4pS0aY"
POLICY = {
    "guards": {
        "words": {"check": {"banned_words": ["zebra"]}, "stages": ["input", "output", "tool_call", "tool_result"]},
        "pii": {"check": "no_pii", "stages": ["output", "tool_call", "tool_result"], "on_fail": "redact"},
        "swap": {"check": {"banned_words": ["walrus"]}, "on_fail": "replace"},
        "short": {"check": {"max_words": 6}, "on_fail": "truncate"},
        "large": {"check": {"json_path": {"path": "$.n", "max": 5}}, "stages": ["tool_call"], "on_fail": "ask"},
    },
    "permissions": {"tools": {"allow": ["pay"], "ask": ["wire"]}},
    "limits": {"characters": 200},
}
WORDS = ["zebra", "walrus", "ann@shop.test", "fine", "all", "is", "well", "x" * 120]


class Sink(list):
    def add(self, record):
        self.append(record)
        return len(self)


def nobody(request):
    raise AssertionError("a person was asked")


def monitor(policy=POLICY, **options):
    return Guard({**policy, "mode": "monitor"}, approver=nobody, **options)


def attempt(enforce, *given):
    try:
        return enforce(*given)
    except Blocked:
        return None


def test_it_changes_nothing_and_records_what_enforcing_records():
    chance, enforced, monitored = random.Random(1), Sink(), Sink()
    real, trial = Guard(POLICY, receipts=enforced), monitor(receipts=monitored)
    for _ in range(80):
        text = " ".join(chance.choices(WORDS, k=chance.randint(1, 8)))
        stage, tool = chance.choice(["input", "output", "tool_result"]), chance.choice(["pay", "wire", "other"])
        arguments = {"n": chance.randint(1, 9), "note": text}
        attempt(real.enforce, text, stage), attempt(real.enforce_tool, tool, arguments)
        assert trial.enforce(text, stage) == text
        assert trial.enforce_tool(tool, arguments) == arguments

    def facts(receipt):
        guards = [replace(each, monitored=False) for each in receipt.guards]
        return receipt.decision, receipt.rule, receipt.cause, receipt.arguments, guards

    assert list(map(facts, monitored)) == list(map(facts, enforced))
    assert {each.decision for each in monitored} == {"allow", "ask", "deny", "rewrite"}
    assert all(each.monitored for each in monitored)


def test_a_decision_allows_and_says_what_it_would_have_been():
    decision = monitor().decide("Mail ann@shop.test")
    assert (decision.action, decision.text, decision.monitored) == ("allow", "Mail ann@shop.test", True)
    assert (decision.would.action, decision.would.text, decision.would.rule) == ("rewrite", "Mail [REDACTED]", "pii")


def test_a_stream_holds_nothing_back_and_leaves_one_receipt():
    chunks, sink = ["a ze", "bra and", " ann@sh", "op.test ", "x" * 300], Sink()
    assert list(monitor(receipts=sink).stream(chunks[:4])) == chunks[:4]
    assert list(monitor(receipts=sink).stream(chunks)) == chunks
    assert [(each.decision, each.rule) for each in sink] == [("deny", "words"), ("deny", "limits.characters")]


def test_a_tool_gets_its_own_arguments_and_gives_its_own_result():
    sink, lazy = Sink(), iter(["zebra"])
    guard = monitor(receipts=sink)

    @guard.tool
    async def wire(n, note):
        return lazy if n == 1 else {"note": note}

    assert asyncio.run(wire(9, "ann@shop.test")) == {"note": "ann@shop.test"}
    assert asyncio.run(wire(1, "")) is lazy
    with pytest.raises(TypeError):
        asyncio.run(wire())
    decided = [(each.stage, each.decision) for each in sink if hasattr(each, "stage")]
    assert decided == [
        ("tool_call", "ask"),
        ("tool_result", "rewrite"),
        ("tool_call", "ask"),
        ("tool_result", "deny"),
        ("tool_call", "deny"),
    ]


def test_what_breaks_stops_nothing(caplog):
    @check
    def broken(reply):
        raise RuntimeError("no")

    class Full:
        def add(self, record):
            raise OSError("full")

    sink = Sink()
    guard = monitor({"guards": {"own": {"check": broken(), "stages": ["output", "tool_call"]}}}, receipts=sink)
    assert guard.enforce("hi") == guard.enforce("hi", messages=[7]) == "".join(guard.stream(["hi"], caller={})) == "hi"
    assert guard.enforce_tool("pay", {"n": 1}, caller={}) == {"n": 1}
    assert [each.cause for each in sink] == ["guard_error", "error", "error", "error"]
    with caplog.at_level(logging.ERROR):
        assert monitor(receipts=Full()).enforce_tool("other", {"n": 1}) == {"n": 1}
    assert "could not be stored" in caplog.text


@pytest.mark.parametrize("permissions", ["", "permissions: {write: {allow: ['**']}}"])
@pytest.mark.parametrize("caller", [None, {}])
def test_the_policy_stays_protected_from_the_call_as_it_is_made(tmp_path, permissions, caller):
    guards = "guards: {hide: {check: {banned_words: [policy]}, stages: [tool_call], on_fail: redact}}"
    (file := tmp_path / "policy.yaml").write_text(f"mode: monitor\n{guards}\n{permissions}")
    guard = Guard.load(file, root=tmp_path)
    with pytest.raises(Blocked) as blocked:
        guard.enforce_tool("Write", {"file_path": str(file), "content": ""}, caller=caller)
    assert blocked.value.decision.rule == "protected"
    assert guard.enforce_tool("Write", {"file_path": "other.txt", "content": "policy"}, caller=caller)


def test_a_call_that_would_be_denied_counts_against_no_limit(tmp_path):
    limit = {"check": {"max_tool_calls": {"tool": "pay", "limit": 2, "per": "caller"}}, "stages": ["tool_call"]}
    policy = {"guards": {"limit": limit, **POLICY["guards"]}}
    with Receipts(tmp_path) as store:
        guard = monitor(policy, receipts=store)
        for arguments in ({"n": 1, "note": "zebra"}, {"n": 9}, {"n": 1}, {"n": 1}, {"n": 1}):
            guard.enforce_tool("pay", arguments, caller="c-1")
        assert [each.receipt.rule for each in store.read()] == ["words", "large", None, "limit", "limit"]
        assert "3 calls" in Guard(policy, receipts=store).decide_tool("pay", {"n": 1}, caller="c-1").reason


def test_what_guards_find_reaches_no_store(tmp_path):
    guards = {**POLICY["guards"], "secret": {"check": {"banned_words": ["Nightjar"]}, "stages": ["input"]}}
    with Receipts(tmp_path) as store:
        guard = monitor({"guards": guards}, receipts=store)
        guard.enforce(f"Hello zebra, ann@shop.test has {KEY} for Nightjar", caller="c-1")
        guard.enforce("Hello zebra " + "y" * 2980 + " bob.miller@shop.test")
        guard.enforce_tool("pay", {"n": 1, "note": "zebra ann@shop.test"})
        first, long, _ = (each.receipt for each in store.read())
    assert (first.caller, first.text[:16], long.text[-1]) == ("c-1", "Hello [REDACTED ", "…")
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir() if file.is_file())
    assert not [each for each in ("zebra", "ann@shop", KEY, "Nightjar", "bob.mil") if each.encode() in stored]


@pytest.mark.parametrize("verdict", [Verdict.of(False, "it has a secret"), Verdict.error("no")])
def test_a_text_is_not_kept_if_a_guard_cannot_point_at_what_it_found(verdict):
    sink = Sink()
    guards = {"own": check(lambda reply: verdict)(), "short": checks.max_words(1)}
    monitor({"guards": guards}, receipts=sink).enforce("the secret")
    assert [each.text for each in sink] == [None]


def test_what_enforcing_would_have_kept_from_the_model_is_masked_in_its_call(tmp_path):
    policy = {"mode": "monitor", "guards": {"pii": {"check": "no_pii", "stages": ["input"], "on_fail": "redact"}}}
    with Receipts(tmp_path) as store:
        guard, arguments = Guard(policy, receipts=store), {"to": "Write to\nann@shop.test", "n": 5}
        assert guard.enforce_tool("mail", arguments) == arguments
        (stored,) = store.read()
    assert (stored.receipt.arguments["n"], "ann@shop" in repr(stored)) == (5, False)


def test_an_enforcing_policy_keeps_no_text_and_counts_what_passes(tmp_path):
    with Receipts(tmp_path) as store:
        guard = Guard(POLICY, receipts=store)
        for caller in ("a", "b", "a"):
            guard.enforce("fine", caller=caller)
        guard.enforce("Mail ann@shop.test")
    with Receipts(tmp_path) as store:
        assert [each.receipt.text for each in store.read()] == [None]
        assert [dict(each.callers) for each in store.passes()] == [{"a": 2, "b": 1}]
        assert not store.verify().faults


def test_the_mode_of_the_permissions_leaves_the_guards_enforcing():
    guard = Guard({**POLICY, "permissions": {"mode": "monitor"}})
    assert guard.enforce_tool("other", {"n": 1}) == {"n": 1}
    assert attempt(guard.enforce_tool, "other", {"n": 1, "note": "zebra"}) is None
    assert monitor({"permissions": {"mode": "enforce"}}).enforce_tool("other", json.loads("{}")) == {}


@pytest.mark.parametrize("mode", ["enforce", "monitor"])
@pytest.mark.parametrize("on_fail", ["block", "monitor"])
def test_the_arguments_of_a_call_too_long_to_check_are_not_kept(mode, on_fail):
    guards, sink = {"pii": {"check": "no_pii", "stages": ["tool_call"], "on_fail": on_fail}}, Sink()
    guard = Guard({"mode": mode, "guards": guards, "limits": {"characters": 10}}, receipts=sink)
    attempt(guard.enforce_tool, "mail", {"to": "ann@shop.test"})
    assert [(each.tool, each.arguments) for each in sink] == [("mail", None)]


def test_the_receipt_of_an_approval_that_a_broken_edit_overtook_is_masked(tmp_path):
    (file := tmp_path / "policy.yaml").write_text("guards: {pii: {check: no_pii, stages: [tool_call], on_fail: ask}}")
    guard = Guard.load(file, receipts=(sink := Sink()), approver=lambda _: bool(file.write_text("guard:")))
    assert attempt(guard.enforce_tool, "mail", {"to": "ann@shop.test"}) is None
    assert ([each.rule for each in sink], "ann@shop" in repr(sink)) == (["pii", "approval"], False)
