"""The receipts and approvals of a store that Handrail 0.1.0 wrote. format-1/writer.py shows what they are."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from handrail import Approvals, Guard, Receipts

HEAD = "2acd43487066cc4021ae623198ff039ea67b8f9ef8c7747d2400ffa62d540166"
BIG = {"stages": ["tool_call"], "check": {"json_path": {"path": "$.amount", "max": 200}}, "on_fail": "ask"}


@pytest.fixture(autouse=True)
def receipts(write):
    shutil.copytree(Path(__file__).with_name("format-1"), ".handrail")
    with Receipts() as receipts:
        yield receipts


def test_each_receipt_keeps_its_rule_and_gets_its_cause(receipts):
    assert [(each.receipt.rule, each.receipt.cause, each.receipt.rule_kind) for each in receipts.read()] == [
        (None, None, None),
        ("big", "guard", None),
        ("approval", "guard", None),
        ("error", "guard", None),
        ("error", "guard_error", None),
        ("error", "error", None),
        ("limits.characters", "limit", None),
        ("tools.allow: find", "permission", "tools"),
        ("otherwise", "permission", "otherwise"),
        ("invalid call", "invalid_call", "invalid call"),
        ("tools.ask: refund", "permission", "tools"),
        ("tools.ask: refund", "permission", "tools"),
        ("otherwise", "permission", "otherwise"),
        ("approval", "stale_approval", None),
        ("big", "guard", None),
    ]


def test_the_chain_verifies_before_and_after_a_new_receipt(receipts):
    before = receipts.verify()
    assert (before.length, before.head, before.faults) == (15, HEAD, ())
    Guard({"guards": {"big": BIG}}, receipts=receipts).enforce_tool("refund", {"amount": 1})
    after = receipts.verify(HEAD)
    assert (after.length, after.faults) == (16, ())
    assert [each.outcome for each in next(receipts.read(1)).receipt.guards] == ["pass"]


def test_the_store_is_marked_so_that_the_earlier_release_refuses_it(receipts):
    receipts.open()
    with closing(sqlite3.connect(".handrail/store.sqlite")) as db:
        assert db.execute("PRAGMA user_version").fetchone()[0] > 1


def test_its_approvals_still_give_suggestions(handrail):
    assert '"refund"  # let through 2 times; ask beats allow' in handrail("receipts", "--suggest").out


def test_the_same_call_finds_the_answer_to_a_request_that_waited():
    with Approvals(wait=0) as approvals:
        (waiting,) = approvals.waiting()
        approvals.answer(waiting.id, True, "a reviewer")
        guard = Guard({"guards": {"big": BIG}}, approver=approvals)
        assert guard.enforce_tool("refund", {"amount": 900}) == {"amount": 900}
