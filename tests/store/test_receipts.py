import json
import sqlite3
from contextlib import closing, suppress
from datetime import datetime, timedelta, timezone

import pytest

from handrail import Blocked, Guard, Receipts

POLICY = {"permissions": {"tools": {"allow": ["work"]}, "write": {"ask": ["review/**"]}, "otherwise": "ask"}}


@pytest.fixture
def guard(write):
    write("policy.yaml", POLICY)
    return Guard.load("policy.yaml", receipts=Receipts(), approver=lambda request: "no" not in str(request.arguments))


def tamper(statement):
    with closing(sqlite3.connect(".handrail/store.sqlite", isolation_level=None)) as db:
        db.executescript(f"DROP TRIGGER receipts_no_update; DROP TRIGGER receipts_no_delete; {statement}")


def test_a_row_that_was_edited_out_of_shape_is_named_in_the_list(guard, handrail):
    guard.enforce_tool("work", {})
    tamper("UPDATE receipts SET record = '{}'")
    finished = handrail("receipts")
    assert (finished.code, "record 1 cannot be read" in finished.err) == (2, True)


def test_the_decision_and_what_came_of_the_call_are_two_records(guard, handrail):
    @guard.tool
    def work(divisor):
        return 1 / divisor

    work(1)
    with suppress(ZeroDivisionError):
        work(0)
    seen = [json.loads(line) for line in handrail("receipts", "--json").out.splitlines()]
    assert [(each["number"], each["decision"], each["outcome"]) for each in seen] == [
        (1, "allow", "succeeded"),
        (3, "allow", "failed"),
    ]
    assert (seen[0]["rule"], seen[0]["tool_path"], len(seen[0]["policy"])) == ("tools.allow: work", "functions", 16)


@pytest.mark.parametrize(
    ("statement", "fault"),
    [
        ("UPDATE receipts SET record = replace(record, 'allow', 'deny') WHERE number = 2", "Record 2 was edited."),
        ("UPDATE receipts SET time = '2001' WHERE number = 3", "Record 3 was edited."),
        ("DELETE FROM receipts WHERE number = 1", "Record 1 was removed."),
        ("DELETE FROM receipts WHERE number > 1", "Records 2 to 3 were removed."),
    ],
)
def test_verify_finds_an_edited_or_removed_row_even_after_more_are_added(guard, handrail, statement, fault):
    for _ in range(3):
        guard.enforce_tool("work", {})
    assert handrail("receipts", "--verify").code == 0
    tamper(statement)
    for _ in range(2):
        finished = handrail("receipts", "--verify")
        assert (finished.code, finished.out.splitlines()[1:]) == (1, [fault])
        guard.enforce_tool("work", {})


def test_a_head_that_was_kept_elsewhere_shows_a_chain_that_was_cut_cleanly(guard, handrail):
    guard.enforce_tool("work", {})
    head = handrail("receipts", "--verify").out.split()[-1]
    assert handrail("receipts", "--head", head).code == 0
    tamper("DELETE FROM receipts; DELETE FROM sqlite_sequence")
    assert handrail("receipts", "--head", head).code == 1


@pytest.mark.slow
def test_many_processes_write_at_once_and_none_is_lost(guard, write, fork):
    program = "from handrail import *\ng = Guard.load('policy.yaml', receipts=Receipts())\n"
    program += "for n in range(100): g.enforce_tool('work', {'n': n})"
    write("writer.py", program)
    assert [each.wait() for each in [fork(module="writer.py") for _ in range(5)]] == [0] * 5
    chain = Receipts().verify()
    assert (chain.length, chain.faults) == (500, ())


def test_a_call_whose_receipt_cannot_be_stored_is_denied(guard, write):
    write(".handrail", "a file, where the store's folder should be")
    with pytest.raises(Blocked, match="receipt could not be stored"):
        guard.enforce_tool("work", {})


def test_suggest_prints_allow_rules_for_what_people_keep_approving(guard, handrail, write):
    calls = [("run_command", {"command": "make test"}), ("write_file", {"path": "review/[a].txt"}), ("ping", {})] * 2
    for call in [*calls, ("run_command", {"command": "make once"}), ("ping", {"answer": "no"})]:
        with suppress(Blocked):
            guard.enforce_tool(*call)
    printed = handrail("receipts", "--suggest").out
    assert 'also narrow "write.ask: review/**"' in printed
    suggested = Guard.load(write("suggested.yaml", printed))
    actions = [suggested.decide_tool(*call).action for call in [*calls[:3], ("run_command", {"command": "make once"})]]
    assert actions == ["allow", "allow", "deny", "deny"]


def test_receipts_are_read_by_time_and_a_reader_keeps_no_writer_waiting(guard, monkeypatch):
    monkeypatch.setattr("handrail.store.receipts._PAGE", 2)
    for n in range(7):
        guard.enforce_tool("work", {"n": n})
    tamper("UPDATE receipts SET time = '2020-01-0' || number || 'T00:00:00.000+00:00'")
    store, since, seen = Receipts(), datetime(2020, 1, 3, 1, tzinfo=timezone(timedelta(hours=1))), []
    assert [each.number for each in store.read(2, since=since)] == [6, 7]
    for each in store.read(since=since):
        seen.append(each.number)
        store.add(each.receipt)
    assert seen == [3, 4, 5, 6, 7]
