"""Denials that hold beside another guard, from another folder, after an approval and at the end of a stream."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from servers import Server

from handrail import Approvals, Blocked, Guard, Receipts, Span, Verdict, check, fetch

EMAIL = "jane.doe@shop.test"
WATCH = {"check": {"banned_words": "rat"}, "on_fail": "monitor", "stages": ["output", "tool_call", "tool_result"]}
ONCE = {"check": {"max_tool_calls": {"tool": "refund", "limit": 1, "per": "caller"}}, "stages": "tool_call"}
ASK = {"check": {"banned_words": "large"}, "stages": "tool_call", "on_fail": "ask"}


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def is_made(guard, tool="refund", **arguments):
    try:
        guard.enforce_tool(tool, arguments, caller="c-1")
    except Blocked:
        return False
    return True


def streamed(guards, chunks, **around):
    """What the consumer got, and whether the stream was then blocked."""
    sent = []
    try:
        sent.extend(Guard({"guards": guards}).stream(chunks, **around))
    except Blocked as blocked:
        assert blocked.decision.action != "allow"
        return "".join(sent), True
    return "".join(sent), False


def test_a_text_too_long_to_check_is_denied_though_another_guard_only_monitors():
    guard = Guard({"guards": {"a": WATCH, "b": {"check": "no_pii"}}, "limits": {"characters": 10}})
    assert guard.decide("Far too long a text.").cause == "limit"


def test_a_result_that_cannot_be_read_is_denied_though_another_guard_only_monitors():
    @Guard({"guards": {"a": WATCH, "b": {"check": "no_pii", "stages": "tool_result"}}}).tool
    def search():
        return iter([EMAIL])

    with pytest.raises(Blocked):
        search()


def test_the_permissions_rule_on_a_call_that_is_too_long_for_the_guards():
    permissions = {"tools": {"allow": ["*"]}, "commands": {"allow": ["echo"]}}
    guard = Guard({"guards": {"a": WATCH}, "limits": {"characters": 10}, "permissions": permissions})
    assert [guard.decide_tool("Bash", {"command": f"{each} notes"}).action for each in ("echo", "rm")] == [
        "allow",
        "deny",
    ]


@pytest.mark.parametrize(("name", "arguments"), [(None, {}), ("send", [EMAIL]), ("send", None), ("send", "{}")])
@pytest.mark.parametrize("mode", ["enforce", "monitor"])
def test_a_call_without_a_name_or_named_arguments_is_denied(name, arguments, mode):
    assert Guard({"guards": {"a": WATCH}, "mode": mode}).decide_tool(name, arguments).as_enforced.action == "deny"


@pytest.mark.parametrize("mode", ["enforce", "monitor"])
@pytest.mark.parametrize("path", ["policy.yaml", ".handrail/a", "work/.handrail/a", "receipts/a", "approvals/a"])
def test_the_policy_and_each_store_are_protected_from_any_folder(write, tmp_path, path, mode):
    redacts = {"check": "no_pii", "stages": "tool_call", "on_fail": "redact"}
    policy = write("policy.yaml", {"guards": {"a": redacts}, "mode": mode})
    guard = Guard.load(policy, root="work", receipts=Receipts("receipts"), approver=Approvals("approvals"))
    target = tmp_path / path
    for name, rule in [(target.name, "protected"), (str(target), "protected"), ("../../notes", None)]:
        decision = guard.decide_tool("write_file", {"path": name, "content": EMAIL}, cwd=str(target.parent))
        assert (decision.action == "deny") == (rule is not None)


@pytest.mark.parametrize("given", [True, False])
def test_the_store_in_the_workspace_is_protected(write, given):
    write("work/notes", "")
    policy = write("policy.yaml", {"permissions": {"write": {"allow": ["**"]}, "root": "." if given else "work"}})
    guard = Guard.load(policy, root="work" if given else None)
    assert [is_made(guard, "write_file", path=each, content="") for each in ("notes", ".handrail/a")] == [True, False]


@pytest.mark.parametrize(("hosts", "tools"), [("allow", "deny"), ("deny", "allow"), ("deny", "ask")])
def test_a_fetch_is_denied_if_either_its_host_or_its_name_is(hosts, tools):
    with Server(lambda _: "Hi.") as site:
        permissions = {"hosts": {hosts: [f"127.0.0.1:{site.port}"]}, "tools": {tools: ["*"]}}
        with pytest.raises(Blocked):
            fetch(Guard({"permissions": permissions}, approver=lambda _: True), site.url)
    assert not site.requests


def test_the_reason_for_a_denial_does_not_repeat_what_a_guard_found():
    guard = Guard({"guards": {"a": WATCH | {"check": "no_pii"}}, "permissions": {}})
    decision = guard.decide_tool("Bash", {"command": f"mail {EMAIL}"})
    assert (decision.action, EMAIL in decision.message + decision.reason) == ("deny", False)


def test_a_call_that_was_redacted_counts_towards_its_callers_limit():
    guard = Guard({"guards": {"once": ONCE, "pii": {"check": "no_pii", "stages": "tool_call", "on_fail": "redact"}}})
    assert [is_made(guard, to=EMAIL), is_made(guard, to=EMAIL)] == [True, False]


def test_a_call_that_slips_in_while_another_is_decided_is_counted_against_it():
    others = []

    @check
    def slow(reply):
        if "first" in reply.text and not others:
            others.append(is_made(guard))
        return Verdict.of(True)

    guard = Guard({"guards": {"once": ONCE, "slow": {"check": slow(), "stages": "tool_call"}}})
    assert (is_made(guard, note="first"), others) == (False, [True])


def test_a_call_is_denied_if_its_count_can_be_read_but_not_written():
    guard = Guard({"guards": {"once": ONCE}})
    assert is_made(guard)
    with closing(sqlite3.connect(next(Path(".handrail").glob("*.sqlite")))) as store:
        for (table,) in store.execute("SELECT name FROM pragma_table_list WHERE name NOT LIKE 'sqlite%'").fetchall():
            store.execute(f"CREATE TRIGGER no_{table} BEFORE INSERT ON {table} BEGIN SELECT * FROM missing; END")
    with pytest.raises(Blocked):
        guard.enforce_tool("refund", {}, caller="c-2")


@pytest.mark.parametrize("kept", [{"ask": ASK}, {}], ids=["it still asks", "it no longer asks"])
@pytest.mark.parametrize("before", [{"once": ONCE}, {}], ids=["an old limit", "a new limit"])
def test_a_call_that_is_approved_under_an_edited_policy_is_counted_in_the_same_store(write, before, kept):
    edited = {"guards": {"once": ONCE, **kept}, "limits": {"characters": 999}}
    policy = write("policy.yaml", {"guards": {"ask": ASK, **before}})
    guard = Guard.load(policy, receipts=Receipts("kept"), approver=lambda _: bool(write("policy.yaml", edited)))
    assert is_made(guard, size="large")
    assert not is_made(Guard.load(policy, receipts=Receipts("kept")))


def test_an_approved_call_is_decided_again_in_the_same_workspace(write):
    write("work/notes", "")
    policy = write("policy.yaml", {"permissions": {"write": {"ask": ["**"]}}})
    edited = {"permissions": {"write": {"ask": ["**"], "deny": ["notes"]}}}
    guard = Guard.load(policy, root="work", approver=lambda _: bool(write("policy.yaml", edited)))
    assert not is_made(guard, "write_file", path=str(Path("work/notes").absolute()), content="")


@pytest.mark.parametrize(
    "others",
    [{"a": WATCH}, {"a": {"check": "no_secrets"}}, {"a": {"check": {"max_words": 99}, "on_fail": "truncate"}}],
)
@pytest.mark.parametrize(
    ("rule", "unsent"),
    [
        ({"check": "no_pii"}, "jane"),
        ({"check": "no_pii", "on_fail": "replace"}, "jane"),
        ({"check": "no_pii", "on_fail": "ask"}, "jane"),
        ({"check": {"max_words": 2}}, "jane"),
        ({"check": {"contains": "please"}}, "Write"),
        ({"check": {"contains": "please"}, "on_fail": "replace"}, "send"),
        ({"check": {"banned_words": "to jane", "sees": "conversation"}}, "to"),
    ],
)
def test_a_stream_stops_for_a_guard_whatever_other_guard_comes_first(others, rule, unsent):
    chunks = ["Write ", "to ", f"{EMAIL} ", "or ", "call ", "us."]
    sent, is_blocked = streamed(others | {"b": rule}, chunks, messages=[])
    assert (is_blocked, unsent in sent, "".join(chunks).startswith(sent)) == (True, False, True)


def test_a_stream_that_is_cut_short_is_still_read_to_its_end_by_the_other_guards():
    guards = {"a": {"check": {"max_words": 2}, "on_fail": "truncate"}, "b": {"check": "no_pii"}}
    assert streamed(guards, ["One ", "two ", "three ", "four ", "five ", EMAIL])[1]


def word_by_word(text):
    return text.rfind(" ") + 1


@pytest.mark.parametrize(("on_fail", "text"), [("block", "two "), ("redact", "one two three")])
def test_a_stream_is_blocked_if_a_check_judges_a_piece_and_the_whole_differently(on_fail, text):
    @check(settled=word_by_word)
    def fickle(reply):
        return Verdict.of(reply.text != text, spans=[Span(0, 3)])

    assert streamed({"a": {"check": fickle(), "on_fail": on_fail}}, ["one ", "two ", "three"])[1]


def test_nothing_is_streamed_early_for_a_check_that_cannot_say_what_is_settled():
    unsure = check(settled=lambda text: 1 / 0)(lambda reply: Verdict.of("two" not in reply.text))
    assert streamed({"a": {"check": unsure()}}, ["one ", "two ", "three"]) == ("", True)


@pytest.mark.parametrize("first", [{"check": "no_secrets"}, {"check": {"max_words": 99}}])
def test_an_escape_in_a_stream_is_read_as_in_the_whole_by_every_guard(first):
    chunks = ['{"a": ', '"Write ', "to\\njane\\u0040shop.test ", "or ", "call ", 'us"}']
    sent, is_blocked = streamed({"a": first, "b": {"check": "no_pii"}}, chunks)
    assert (is_blocked, "jane" in sent) == (True, False)


def test_a_stream_is_not_cut_for_one_guard_in_the_middle_of_what_another_bans():
    guards = {"a": {"check": {"banned_words": "very big"}}, "b": {"check": {"banned_words": "big old red apple"}}}
    sent, is_blocked = streamed(guards, ["So it is very big old ", "hat."])
    assert (is_blocked, "very" in sent) == (True, False)


def test_the_observer_hears_of_a_guard_that_only_monitors_a_call():
    seen = []
    Guard({"guards": {"a": WATCH}}, on_evaluation=seen.append).decide_tool("order", {"pet": "rat"})
    assert [each.outcome for each in seen] == ["fail"]


def test_a_policy_on_trial_protects_its_store_without_repeating_what_a_guard_found():
    redacts = {"check": "no_pii", "stages": "tool_call", "on_fail": "redact"}
    guard = Guard({"guards": {"a": redacts}, "mode": "monitor"})
    decision = guard.decide_tool("write_file", {"path": f".handrail/to {EMAIL}", "content": ""})
    assert (decision.action, EMAIL in decision.message + decision.reason) == ("deny", False)
