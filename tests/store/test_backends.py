"""The conformance suite: each test runs on SQLite and on PostgreSQL."""

import asyncio
import json
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import pytest

from handrail import Approvals, Blocked, Guard, InputError, Receipts
from handrail.store.approvals import State
from handrail.store.pins import Pins

POLICY = {
    "permissions": {"tools": {"allow": ["work", "refund", "gift", "lookup"], "ask": ["wire"]}},
    "guards": {
        name: {"stages": ["tool_call"], "check": {"max_tool_calls": {"tool": name, "per": "caller"} | limit}}
        for name, limit in {
            "refund": {"limit": 3, "within": "24h", "count": "successes"},
            "gift": {"limit": 1},
            "lookup": {"limit": 9, "within": "0.01s"},
        }.items()
    }
    | {"mail": {"stages": ["tool_call"], "check": "no_pii", "on_fail": "monitor"}},
}


def guard_on(address, replica=0, **options):
    """Each `replica` has connections of its own."""
    address += f"?application_name=replica{replica}" if "://" in address else ""
    return Guard(POLICY, receipts=Receipts(address), approver=Approvals(address, **{"wait": 0} | options))


def made(guard, tool, caller="c-1", **arguments):
    with suppress(Blocked):
        guard.enforce_tool(tool, arguments, caller={"id": caller})
        return True
    return False


@pytest.fixture
def tamper(address, sql):
    def tamper(statement):
        if "://" in address:
            sql(address, "DROP TRIGGER IF EXISTS append_only ON receipts")
        else:
            for change in ("update", "delete"):
                sql(address, f"DROP TRIGGER IF EXISTS receipts_no_{change}")
        sql(address, statement)

    return tamper


@pytest.fixture
def prune(address, handrail, sql):
    """Prunes all that has been stored so far."""

    def prune():
        time.sleep(0.02)
        finished = handrail("receipts", "--prune", "0.01s", "--store", address)
        assert finished.code == 0, finished.err
        return finished.text

    return prune


def test_receipts_are_read_back_with_their_outcomes(address, handrail):
    guard = guard_on(address)

    @guard.tool
    def work(divisor):
        return 1 / divisor

    with guard.conversation(caller={"id": "c-1"}), suppress(ZeroDivisionError):
        work(1), work(0)
    guard_receipts = Receipts(address + "?application_name=replica0" * ("://" in address))
    assert [each.ending.outcome for each in guard_receipts.read(since=timedelta(hours=1))] == ["succeeded", "failed"]
    (last,) = handrail("receipts", "--json", "--last", 1, "--store", address).out.splitlines()
    assert json.loads(last)["arguments"] == {"divisor": 0}
    assert "The chain is whole: 4 records." in handrail("receipts", "--verify", "--store", address).out


@pytest.mark.parametrize("text", ["a\0b", "\\u0000", "\\\0", "😀", "'; --", "%s ? %", "\ud83d"], ids=ascii)
def test_any_text_can_be_stored(address, text):
    from handrail.core.receipt import Action, Receipt

    receipt = Receipt(Action.ALLOW, text, text, "p", "functions", tool=text, arguments={text: text, "receipt": 1})
    Receipts(address).add(receipt)
    assert [(each.receipt, each.ending) for each in Receipts(address).read()] == [(receipt, None)]
    assert Receipts(address).verify().faults == ()


def test_an_approval_is_used_once_by_many_replicas(address):
    guards = [guard_on(address, n) for n in range(4)]
    assert not any(made(guard, "wire", amount=5) for guard in guards)
    (waiting,) = Approvals(address).waiting()
    Approvals(address).answer(waiting.id, True, "tester", "a\0b")
    with pytest.raises(InputError, match="answered already, by tester"):
        Approvals(address).answer(waiting.id, False, "other")
    assert not made(guards[0], "wire", amount=6)
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda guard: made(guard, "wire", amount=5), guards * 2)) == 1
    assert Approvals(address).find([waiting.id])[0].state is State.USED
    assert Receipts(address).latest_for(waiting.id, waiting.asked).receipt.approver == "tester"


async def test_a_waiting_call_takes_its_answer_and_one_that_gives_up_cannot_be_answered(address):
    asked = asyncio.Queue()
    guard = guard_on(address, wait=60, on_wait=asked.put_nowait)
    store = Approvals(address + "?application_name=replica0" * ("://" in address))
    calls, names = [], []
    for n in range(2):
        calls.append(asyncio.create_task(guard.aenforce_tool("wire", {"n": n}, caller={"id": "c-1"})))
        names.append(await asked.get())
    assert [each.state for each in store.waiting()] == [State.WAITING] * 2
    calls[0].cancel()
    await asyncio.wait(calls[:1])
    with pytest.raises(InputError, match="its agent gave up"):
        store.answer(names[0], True, "tester")
    store.answer(names[1], True, "tester")
    assert await calls[1] == {"n": 1}
    assert [each.receipt.approved for each in Receipts(address).read()] == [None, True]


def test_only_an_approver_sees_what_is_masked_and_only_until_the_answer(address):
    made(guard_on(address), "wire", to="desk@shop.test")
    store = Approvals(address)
    (waiting,) = store.waiting()
    assert waiting.request.arguments == {"to": "desk@shop.test"}
    assert "desk@shop.test" not in repr(store.find([waiting.id], masked=True))
    store.answer(waiting.id, False, "tester")
    assert "desk@shop.test" not in repr(store.find([waiting.id]))


def test_a_limit_holds_under_a_race_and_leaves_out_failures(address):
    guards = [guard_on(address, n) for n in range(4)]

    @guards[0].tool
    def refund():
        raise KeyError

    with guards[0].conversation(caller={"id": "c-1"}), pytest.raises(KeyError):
        refund()
    with ThreadPoolExecutor(12) as pool:
        assert sum(pool.map(lambda guard: made(guard, "refund"), guards * 3)) == 3
    assert made(guards[1], "refund", caller="c-2")
    chain = Receipts(address).verify()
    assert (chain.length >= 14, chain.faults) == (True, ())


async def test_sync_methods_work_inside_an_event_loop(address):
    assert [made(guard_on(address), "gift") for _ in range(2)] == [True, False]


def test_the_first_definitions_of_a_server_are_pinned(address):
    first, second = {"name": "a", "description": "1"}, {"name": "a", "description": "2"}
    pins = Pins(address, "server")
    pins.pin_first([first]), pins.pin_first([second])
    assert (pins.has_seen_server(), pins.holds(first), pins.holds(second)) == (True, True, False)
    pins.pin(second)
    assert pins.pinned("a") == second


@pytest.mark.parametrize(
    "statement", ["DELETE FROM receipts", "UPDATE receipts SET kind = ''", "DELETE FROM approvals"]
)
def test_rows_cannot_be_changed_even_after_pruning(address, sql, prune, statement):
    made(guard_on(address), "wire")
    prune()
    with pytest.raises(Exception, match="appended, never changed"):
        sql(address, statement)


def test_pruning_removes_the_old_and_the_chain_still_verifies(address, handrail, prune, monkeypatch):
    monkeypatch.setattr("handrail.store.chain._PAGE", 2)
    guard = guard_on(address)
    for n in range(5):
        made(guard, "work", n=n)
    head = Receipts(address).verify().head
    assert handrail("receipts", "--prune", "90d", "--store", address).text.startswith("Removed 0 records")
    assert prune().startswith("Removed 5 records")
    made(guard, "work", n=5)
    assert [each.receipt.arguments for each in Receipts(address).read()] == [{"n": 5}]
    verified = handrail("receipts", "--head", head, "--store", address)
    assert (verified.code, "Pruning removed 5 records from before 20" in verified.out) == (0, True)
    prune()
    assert Receipts(address).verify().faults == ()
    assert "and was pruned" in Receipts(address).verify(head).faults[0]


@pytest.mark.parametrize(
    ("statement", "fault"),
    [
        ("DELETE FROM receipts WHERE number = 3", "Records 1 to 3 were removed."),
        ("DELETE FROM receipts WHERE number = 4", "Record 4 was removed."),
        ("DELETE FROM receipts WHERE number = 5", "Record 5 was removed."),
        ("DELETE FROM receipts", "Records 1 to 5 were removed."),
        ("UPDATE receipts SET time = '2001' WHERE number = 4", "Record 4 was edited."),
        ("UPDATE receipts SET record = '[]' WHERE number = 3", "Records 1 to 2 were removed."),
        (
            "UPDATE receipts SET record = replace(record, 'e\": \"2', 'e\": \"1') WHERE number = 3",
            "Record 3 was edited.",
        ),
        (
            "INSERT INTO receipts VALUES (1, '', 'decision', '{}', '')",
            "Record 1 was put in among those that were pruned.",
        ),
    ],
)
def test_tampering_is_found_after_pruning_and_pruning_does_not_hide_it(address, tamper, prune, statement, fault):
    guard = guard_on(address)
    made(guard, "work"), made(guard, "work"), prune(), made(guard, "work"), made(guard, "work")
    tamper(statement)
    assert Receipts(address).verify().faults == (fault,)
    for _ in range(2):  # The second removes the record of the first.
        made(guard, "work"), prune()
        assert Receipts(address).verify().faults == (fault,)


def test_pruning_resets_no_limit_and_takes_no_open_approval(address, prune, sql):
    guard = guard_on(address)
    assert all(made(guard, tool) for tool in ("refund", "refund", "refund", "gift", "lookup"))
    made(guard, "wire", n=1), made(guard_on(address, expires=0.001), "wire", n=2)
    assert prune().endswith("1 approval and 1 counted call. Kept 4 older calls that a limit still counts.")
    assert not made(guard, "refund") and not made(guard, "gift")
    assert [each.request.arguments for each in Approvals(address).waiting()] == [{"n": 1}]
    assert sql(address, "SELECT count(*) FROM approvals") == [(1,)]


def test_pruning_leaves_no_byte_of_the_old_in_the_files_while_a_gateway_has_them_open(write, handrail, monkeypatch):
    def as_on_most_systems(*arguments, connect=sqlite3.connect, **options):
        (db := connect(*arguments, **options)).execute("PRAGMA secure_delete = OFF")
        return db

    monkeypatch.setattr("sqlite3.connect", as_on_most_systems)
    guard = guard_on(".handrail", expires=0.001)
    for _ in range(20):
        made(guard, "wire", caller="forget-me", note="forget-me " * 50, to="desk@shop.test")
    time.sleep(0.02)
    assert handrail("receipts", "--prune", "0.01s").code == 0
    assert not [each for each in Path(".handrail").rglob("*.*") if b"forget-me" in each.read_bytes()]


def test_a_store_of_the_first_release_is_pruned(write, handrail):
    write(".handrail/store.sqlite", (Path(__file__).parent / "format-1/store.sqlite").read_bytes())
    before = Receipts().verify()
    assert f"Removed {before.length} records" in handrail("receipts", "--prune", "1s").out
    after = Receipts().verify(before.head)
    assert (after.faults, after.pruned, list(Receipts().read())) == ((), before.length, [])


@pytest.mark.parametrize("options", [["90"], [""], ["0d"], ["90d", "--last", "5"]])
def test_pruning_refuses_what_it_could_misread(handrail, options):
    made(guard_on(".handrail"), "work")
    finished = handrail("receipts", "--prune", *options)
    assert (finished.code, finished.err.startswith("--prune"), Receipts().verify().pruned) == (2, True, 0)


def test_commands_that_read_make_no_store(address, handrail):
    for command in (["receipts"], ["approvals"], ["view"], ["receipts", "--prune", "1d"]):
        assert "there is no store here" in handrail(*command, "--store", address).err
