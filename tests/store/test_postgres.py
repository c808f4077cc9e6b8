"""What only a store in PostgreSQL meets: other hosts' clocks, outages and passwords."""

import asyncio
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest

from handrail import Approvals, Blocked, Guard, InputError, Receipts
from handrail.store.approvals import State

POLICY = {
    "permissions": {"tools": {"allow": ["work", "refund"], "ask": ["wire"]}},
    "guards": {
        "one": {
            "stages": ["tool_call"],
            "check": {"max_tool_calls": {"tool": "refund", "per": "caller", "limit": 1, "within": "1h"}},
        },
        "mail": {"stages": ["tool_call"], "check": "no_pii", "on_fail": "monitor"},
    },
}
CALLER = {"id": "c-1"}


def guard_on(url, **options):
    return Guard(POLICY, receipts=Receipts(url), approver=Approvals(url, **{"wait": 0} | options))


def refusal(guard, tool):
    try:
        guard.enforce_tool(tool, {}, caller=CALLER)
    except Blocked as blocked:
        return blocked
    return None


def test_replicas_that_start_at_once_make_one_store_with_one_key(url, sql):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: Receipts(f"{url}?application_name={n}").open(), range(8)))
    assert sql(url, "SELECT length(value), version FROM hash_key, format") == [(32, 1)]


def test_a_migration_that_breaks_changes_nothing_and_a_newer_store_is_refused(url, sql, handrail, monkeypatch):
    from handrail.store.postgres import MIGRATIONS

    with Receipts(url) as receipts:
        receipts.open()
    with monkeypatch.context() as patch:
        patch.setattr("handrail.store.postgres.MIGRATIONS", [*MIGRATIONS, "DROP TABLE receipts", "NOT SQL"])
        assert handrail("receipts", "--store", url).code == 2
    assert handrail("receipts", "--store", url).code == 0
    sql(url, "UPDATE format SET version = 999")
    assert "a newer Handrail wrote this store" in handrail("receipts", "--store", url).err


@pytest.mark.parametrize("days", [-2, 2])
def test_a_host_whose_clock_is_wrong_changes_no_limit_expiry_or_age(url, handrail, monkeypatch, days):
    guard = guard_on(url)
    assert (refusal(guard, "refund"), bool(refusal(guard, "wire"))) == (None, True)
    monkeypatch.setattr("time.time", lambda real=time.time: real() + days * 86_400)
    assert refusal(guard, "refund")
    assert "within 15 min" in handrail("approvals", "--store", url).out
    assert "Removed 0 records" in handrail("receipts", "--prune", "1d", "--store", url).out
    Approvals(url).answer(Approvals(url).waiting()[0].id, True, "tester")
    assert refusal(guard, "wire") is None
    assert len(list(Receipts(url).read(since=timedelta(minutes=5)))) == 4


def test_an_outcome_and_a_denial_during_an_outage_are_stored_after_it(url, cluster):
    guard = guard_on(url)

    @guard.tool
    def work():
        cluster.stop()

    try:
        work()
        assert refusal(guard, "work").decision.rule == "receipts"
    finally:
        cluster.start()
    assert refusal(guard, "work") is None
    seen = [(each.receipt.decision, each.ending and each.ending.outcome) for each in Receipts(url).read()]
    assert seen == [("allow", "succeeded"), ("deny", None), ("allow", None)]
    assert Receipts(url).verify().faults == ()


REPLICA = """
import os, sys
from contextlib import suppress
from handrail import *
guard = Guard({"guards": {"pii": {"check": "no_pii"}}}, receipts=Receipts(sys.argv[1]))

@guard.tool
def work():
    print(flush=True), input()

work()
guard.enforce("Fine")
with suppress(Blocked):
    work()
"""


@pytest.mark.parametrize(("outage", "ending", "passes"), [("down", "", 1), ("hung", "", 1), ("down", "os._exit(0)", 0)])
def test_the_receipts_of_an_outage_outlast_their_process(url, cluster, outage, ending, passes):
    command = [sys.executable, "-c", REPLICA + ending, f"{url}?connect_timeout=2"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as replica:
        replica.stdout.readline()
        with getattr(cluster, outage)():
            replica.communicate("\n")
    assert replica.returncode == 0
    for successor in ("a", "b"):
        with Receipts(f"{url}?application_name={successor}") as receipts:
            receipts.open()
    seen = [(each.receipt.decision, each.ending and each.ending.outcome) for each in Receipts(url).read()]
    assert (seen, Receipts(url).verify().faults) == ([("allow", "succeeded"), ("deny", None)], ())
    assert len(list(Receipts(url).passes())) >= passes


def test_where_nothing_can_be_written_an_outages_receipts_wait_in_memory(url, cluster):
    Path(".handrail").touch()
    guard = guard_on(url)
    with cluster.down():
        assert refusal(guard, "work").decision.rule == "receipts"
    assert refusal(guard, "work") is None
    assert [each.receipt.decision for each in Receipts(url).read()] == ["deny", "allow"]


def test_a_restart_between_calls_denies_nothing(url, cluster):
    guard = guard_on(url)
    assert refusal(guard, "work") is None
    with cluster.down():
        pass
    assert refusal(guard, "work") is None


async def test_a_call_waits_through_an_outage_that_outlasts_its_lease(url, cluster, monkeypatch):
    monkeypatch.setattr("handrail.store.waiters._LEASE_SECONDS", 0)
    asked, store = asyncio.Queue(), Approvals(url)
    guard = guard_on(url, wait=60, on_wait=asked.put_nowait)
    call = asyncio.create_task(guard.aenforce_tool("wire", {"to": "desk@shop.test"}, caller=CALLER))
    approval = await asked.get()
    assert (store.waiting(), store.find([approval])[0].state) == ([], State.ABANDONED)
    with cluster.down():
        monkeypatch.setattr("handrail.store.waiters._LEASE_SECONDS", 60)
        await asyncio.sleep(1)
    while not (waiting := store.waiting()):  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    assert [(each.id, each.request.arguments) for each in waiting] == [(approval, {"to": "desk@shop.test"})]
    store.answer(approval, True, "tester")
    assert await call


def test_a_replica_that_freezes_with_the_lock_does_not_stop_the_others(url):
    frozen = Receipts(f"{url}?connect_timeout=2")
    with pytest.raises(InputError), frozen._transaction():
        assert refusal(guard_on(url), "work") is None


def test_a_role_that_owns_nothing_can_use_the_store(url, sql):
    Receipts(url).open()
    sql(url, "CREATE ROLE replica LOGIN PASSWORD 'fake'; GRANT USAGE ON SCHEMA handrail TO replica")
    sql(url, "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA handrail TO replica")
    guard = guard_on("postgresql://replica:fake@" + url.partition("@")[2])
    assert refusal(guard, "refund") is None
    assert "Nobody has answered" in refusal(guard, "wire").message


def test_a_database_that_cannot_hold_every_text_is_refused(cluster):
    with pytest.raises(InputError, match="should be UTF8"):
        Receipts(cluster.new_database("ENCODING 'LATIN1' TEMPLATE template0")).open()


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://tester:horse-staple@HOST/postgres",
        "postgresql://tester@HOST/postgres?password=horse-staple",
        "postgresql://tester:horse@staple@HOST/postgres",
        "postgresql://tester:horse/staple@HOST/postgres",
        "postgresql://tester:horse?staple@HOST/postgres",
        "postgresql://tester:horse%staple@HOST/postgres",
        "postgresql://tester:horse staple@HOST/postgres",
        "postgresql://tester@HOST/postgres?password=horse&staple",
        "postgresql://tester:horse-staple@HOST/postgres?nonsense=1",
        "postgresql+psycopg://tester:horse-staple@HOST/postgres",
        "postgresql:/tester:horse-staple@HOST/postgres",
        "host=127.0.0.1 password=horse-staple",
    ],
)
def test_no_error_shows_any_part_of_a_password(cluster, handrail, monkeypatch, address):
    monkeypatch.setenv("HANDRAIL_TRACEBACK", "1")
    finished = handrail("approvals", "--watch", "--store", address.replace("HOST", f"127.0.0.1:{cluster.port}"))
    assert (finished.code, "horse" in finished.err, "staple" in finished.err) == (2, False, False)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "command",
    [
        "run suite.yaml",
        "report",
        "compare",
        "reviews --import suite.yaml",
        "agreement",
        "rescore latest",
        "save latest a",
        "probe policy.yaml",
        "hook codex --policy policy.yaml --install",
    ],
)
def test_a_command_that_needs_a_folder_refuses_a_url(write, handrail, command):
    write("suite.yaml", {"cases": [{"messages": [{"role": "assistant", "content": "Hi"}], "expect": ["no_pii"]}]})
    write("policy.yaml", POLICY)
    finished = handrail(*command.split(), "--store", "postgresql://tester:horse-staple@127.0.0.1/none")
    assert (finished.code, "has to be a folder" in finished.err) == (2, True)
    assert "horse" not in finished.out + finished.err
    assert len(list(Path().iterdir())) == 2


def test_a_url_without_the_extra_says_what_to_install(handrail, monkeypatch):
    monkeypatch.delitem(sys.modules, "handrail.store.postgres", raising=False)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert "`postgres` extra" in handrail("receipts", "--store", "postgresql://127.0.0.1/none").err
