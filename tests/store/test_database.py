import sqlite3
from contextlib import closing

import pytest

from handrail.store import Store, schema

SUITE = {"cases": [{"messages": [{"role": "assistant", "content": "Hello"}], "expect": [{"contains": "Hello"}]}]}


def database():
    return closing(sqlite3.connect(".handrail/store.sqlite", isolation_level=None))


@pytest.mark.parametrize("statement", ["UPDATE trials SET outcome = 'fail'", "DELETE FROM cases", "DELETE FROM runs"])
def test_stored_rows_cannot_be_changed(run_suite, statement):
    run_suite(SUITE)
    with database() as db, pytest.raises(sqlite3.IntegrityError, match="appended"):
        db.execute(statement)


def test_an_older_store_is_migrated_and_keeps_its_runs(run_suite, handrail, monkeypatch):
    run_suite(SUITE)
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, ["CREATE TABLE later (x)"]])
    assert handrail("report").code == 0
    with database() as db:
        assert db.execute("SELECT count(*) FROM later").fetchone() == (0,)


def test_a_migration_that_breaks_leaves_the_store_as_it_was(run_suite, handrail, monkeypatch):
    run_suite(SUITE)
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, ["ALTER TABLE runs RENAME TO gone", "NOT SQL"]])
        assert handrail("report").code == 2
    assert handrail("report").code == 0


def test_a_newer_store_is_refused(run_suite, handrail):
    run_suite(SUITE)
    with database() as db:
        db.execute("PRAGMA user_version = 999")
    assert "a newer Handrail wrote this store" in handrail("report").err


def test_a_missing_or_damaged_store_or_run_is_named(run_suite, handrail, write):
    assert "there is no store here" in handrail("report").err
    run = run_suite(SUITE).results["run"]
    assert f'no run "nope". Its latest runs are {run}.' in handrail("report", "nope").err
    write("damaged/store.sqlite", "This is not a database, though it is long enough to pass for one at first.")
    assert "the store cannot be used" in handrail("report", "--store", "damaged").err


@pytest.mark.slow
def test_several_processes_can_create_and_fill_one_store(write, fork, tmp_path):
    write("suite.yaml", SUITE)
    assert [each.wait() for each in [fork("run", "suite.yaml") for _ in range(3)]] == [0, 0, 0]
    with Store.open(tmp_path / ".handrail") as store:
        assert [store.progress(run) for run in store.runs()] == [(1, 1)] * 3
