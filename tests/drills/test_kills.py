"""kill -9 during a run, a review and a migration."""

import json
import os
import shutil
import signal
import sqlite3
import time
from collections import Counter
from contextlib import closing
from itertools import count
from pathlib import Path
from random import Random

import pytest
from drill_helpers import ROUNDS, forked

from handrail.store import Store, schema

AGENT = """
import os, time

def reply(messages):
    log = os.open("calls.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(log, messages[-1]["content"].encode() + b"\\n")
    os.close(log)
    time.sleep(0.002)
    return "Fine. " * 500
"""
CASES = 40


def rows(query):
    with closing(sqlite3.connect(".handrail/store.sqlite")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return db.execute(query).fetchall()


def dying_at(statement):
    """Makes a process kill itself as SQLite starts its nth statement."""

    def arrange(connect=sqlite3.connect):
        seen = count(1)

        def traced(*arguments, **options):
            db = connect(*arguments, **options)
            db.set_trace_callback(lambda _: next(seen) == statement and os.kill(os.getpid(), signal.SIGKILL))
            return db

        sqlite3.connect = traced

    return arrange


def kills(*arguments):
    """Kills a command at each of its statements, and then at random moments. Each starts from the same store."""
    if had_store := Path(".handrail").exists():
        shutil.copytree(".handrail", "before")

    def start(**options):
        shutil.rmtree(".handrail", ignore_errors=True)
        if had_store:
            shutil.copytree("before", ".handrail")
        return forked(*arguments, **options)

    for statement in count(1):
        began = time.monotonic()
        if (ended := start(first=dying_at(statement)).wait()).code != -signal.SIGKILL:
            break
        yield
    seconds, random = time.monotonic() - began, Random(9)
    assert ended.code == 0, ended.output
    yield
    for _ in range(4 * ROUNDS):
        start().kill_after(random.uniform(0, seconds))
        yield


@pytest.mark.parametrize("seed", range(2 * ROUNDS))
def test_a_killed_run_loses_nothing_repeats_nothing_and_leaves_no_stale_report(write, handrail, seed):
    write("agent.py", AGENT)
    cases = [{"input": str(number), "expect": [{"contains": "Fine"}]} for number in range(CASES)]
    write("suite.yaml", {"target": {"type": "python", "function": "agent.py:reply"}, "cases": cases})
    run, began = ("run", "suite.yaml", "--out", "out", "--concurrency", 3), time.monotonic()
    assert forked(*run, "--set", "name=earlier").wait().code == 0
    seconds, random = time.monotonic() - began, Random(seed)

    # The first kill comes once the new run is on record, so that there is one to resume.
    process = forked(*run)
    while len(rows("SELECT id FROM runs")) < 2:
        time.sleep(0.001)
    process.kill_after(random.uniform(0, seconds / 8))
    ((new,),) = rows("SELECT id FROM runs WHERE number = 2")

    for kill in (True, True, True, False):
        stored = rows("SELECT position, ended, transcript FROM trials WHERE run = 2")
        for report in Path("out").glob("[!.]*"):
            assert (len(stored), new in report.read_text()) == (CASES, True)
        assert handrail("report").code == (0 if len(stored) == CASES else 3)
        log = write("calls.log", "")
        process = forked(*run, "--resume")
        ended = process.kill_after(random.uniform(0, seconds * 0.7)) if kill else process.wait()
        calls = Counter(map(int, log.read_text().split()))
        assert set(calls.values()) <= {1}
        assert calls.keys().isdisjoint(position for position, *_ in stored)
        assert set(stored) <= set(rows("SELECT position, ended, transcript FROM trials WHERE run = 2"))
    results = json.loads(Path("out/results.json").read_text())
    assert (ended.code, results["run"], results["counts"]["pass"], len(results["trials"])) == (0, new, CASES, CASES)


@pytest.fixture
def failed_run(run_suite):
    target = {"type": "scripted", "default": "No."}
    case = {"id": "a", "input": "Well?", "expect": [{"contains": "Yes"}]}
    assert run_suite({"target": target, "repeats": 3, "cases": [case]}, "--formats", "json").code == 1


def test_a_killed_review_is_stored_whole_or_not_at_all(failed_run, handrail):
    review = ("review", "latest", "a", "--verdict", "pass", "--reason", "It is right.")
    seen = {(len(rows("SELECT id FROM reviews")), handrail("report").code) for _ in kills(*review)}
    assert seen == {(0, 1), (3, 0)}


def test_a_store_that_is_killed_while_it_is_made_can_be_used(write):
    write("reviews.jsonl", "")
    versions = set()
    for _ in kills("reviews", "--import", "reviews.jsonl"):
        if Path(".handrail/store.sqlite").exists():
            versions.add((*rows("PRAGMA user_version")[0], bool(rows("SELECT * FROM sqlite_master"))))
        with Store.open(Path(".handrail"), create=True) as store:
            assert store.runs() == []
        assert (rows("PRAGMA journal_mode"), len(rows("SELECT * FROM hash_key"))) == ([("wal",)], 1)
        assert Path(".handrail/.gitignore").read_text() == "*\n"
    assert versions == {(0, False), (len(schema.MIGRATIONS), True)}


def test_a_killed_migration_leaves_the_old_schema_or_the_new_one(failed_run, handrail, monkeypatch):
    trials, old = rows("SELECT * FROM trials"), len(schema.MIGRATIONS)
    step = ["CREATE TABLE later AS SELECT * FROM trials", "INSERT INTO later SELECT * FROM trials"]
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, step])
    seen = set()
    for _ in kills("reviews"):
        seen.add((*rows("PRAGMA user_version")[0], bool(rows("SELECT * FROM sqlite_master WHERE name = 'later'"))))
        assert handrail("report").code == 1
        assert (rows("SELECT * FROM trials"), rows("SELECT * FROM later")) == (trials, trials * 2)
    assert seen == {(old, False), (old + 1, True)}
