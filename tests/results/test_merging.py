import os
import re
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import chdir, closing
from pathlib import Path
from tempfile import mkdtemp

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from servers import chat_model

from handrail.core.trial import Shard
from handrail.evals.runner.request import RunRequest
from handrail.evals.runner.runs import open_runs
from handrail.store import Store

pytestmark = pytest.mark.slow

AGENT = "def reply(messages):\n    assert messages[-1]['content'] != 'crash'\n    return messages[-1]['content']\n"
FAKE_KEY = "AKIA" + "FAKE" * 3 + "Q7ZP"


@pytest.fixture
def suite(write):
    """Writes a suite whose agent echoes each input, or crashes."""

    def suite(inputs, tolerance="zero", folder=Path(), **keys):
        write(folder / "agent.py", AGENT)
        cases = [each if isinstance(each, dict) else {"input": each} for each in inputs]
        rule = {"rule": "Agrees.", "tolerance": tolerance, "checks": [{"contains": "yes"}], "everywhere": True}
        target = {"type": "python", "function": "agent.py:reply"}
        numbered = [{"id": f"c{index}", **case} for index, case in enumerate(cases)]
        settings = {"name": "echo", "target": target, "requirements": {"agrees": rule}, "cases": numbered, **keys}
        write(folder / "suite.yaml", settings)

    return suite


@pytest.fixture
def shard(handrail):
    def shard(part, *options, store=None):
        return handrail("run", ".", "--shard", part, "--store", store or f"s/{part.partition('/')[0]}", *options)

    return shard


def essence(results):
    same = {key: results[key] for key in ("decision", "summary", "counts", "requirements", "partial", "configuration")}
    return same, [(each["id"], each["outcome"], each["verdicts"]) for each in results["trials"]]


def refusal(finished):
    assert (finished.code, finished.out, Path(".handrail").exists()) == (2, "", False)
    return finished.err


CASES = st.fixed_dictionaries(
    {"input": st.sampled_from(["yes", "yes", "yes sir", "no", "crash"])},
    optional={"repeats": st.integers(1, 3), "expect": st.just([{"max_words": 1}])},
)


@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(st.lists(CASES, min_size=1, max_size=8), st.integers(1, 4), st.sampled_from(["zero", "25%", "50%"]))
def test_any_split_merges_to_the_unsharded_run(suite, handrail, tmp_path, cases, count, tolerance):
    folder = Path(mkdtemp(dir=tmp_path))
    suite(cases, tolerance, folder)

    def results_of(*arguments):
        return handrail(*arguments, "--formats", "json").results

    whole = results_of("run", folder, "--store", folder / "whole")
    shards = [
        results_of("run", folder, "--shard", f"{number}/{count}", "--store", folder / f"s/{number}")
        for number in range(1, count + 1)
    ]
    assert essence(results_of("merge", folder / "s", "--store", folder / "merged")) == essence(whole)
    assert {each["decision"] for each in shards} <= {"inconclusive", whole["decision"]} - {"ship"}
    sizes = [len({trial["case"] for trial in each["trials"]}) for each in shards]
    assert (sum(sizes), max(sizes) - min(sizes) <= 1) == (len(cases), True)


def test_a_shard_blocks_only_where_the_whole_run_would(suite, shard):
    suite(["no", "yes", "yes", "yes"], "25%")
    within = shard("1/2")
    assert within.code == 3
    assert "Tolerated so far: agrees failed 1 of 2 trials (tolerance 25% of 4)" in within.text
    assert "This is shard 1/2, which cannot clear a release" in within.text
    suite(["no", "yes", "no", "yes"], "25%")
    assert shard("1/2").code == 1


def test_a_shard_is_not_rescored_against_a_share_of_its_own_cases(suite, shard, handrail):
    suite(["no", "yes", "yes", "yes"], "25%")
    shard("1/2")
    assert "is a shard. Join the shards" in refusal(handrail("rescore", "latest", "--store", "s/1"))


def test_an_empty_shard_has_reports_and_is_still_needed(suite, shard, handrail):
    suite(["yes"])
    shard("1/2")
    assert "shard 2/2 is missing" in refusal(handrail("merge", "s"))
    empty = shard("2/2", "--formats", "json,junit,html,markdown,csv")
    assert (empty.code, empty.err, empty.results["trials"]) == (3, "", [])
    assert handrail("merge", "s").code == 0


@pytest.mark.parametrize("options", [["0/2"], ["3/2"], ["2"], ["a/b"], ["1/0"], ["1/2", "--build", ""]])
def test_a_shard_that_cannot_be_is_wrong_usage(suite, handrail, options):
    suite(["yes"])
    assert refusal(handrail("run", ".", "--shard", *options)).startswith(("--shard takes I/N", "--build is empty"))


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (["1/2"], "shard 1/2 is given twice"),
        (["2/3"], "differ in: the number of shards"),
        (["2/2", "--set", "system_prompt=Other."], "differ in: system_prompt"),
        (["2/2", "--repeats", 2], "differ in: the number of trials"),
        (["2/2", "--case", "c0", "--case", "c1"], "differ in: the cases chosen"),
        (["2/2", "--build", "8"], "differ in: --build"),
        (["2/2", "--set", "name=other"], "several suites: echo and other"),
    ],
)
def test_shards_that_make_no_one_run_get_no_decision(suite, shard, handrail, write, second, cause):
    suite(["yes"] * 4)
    shard("1/2")
    shard(*second, store="s/2")
    write("out/results.json", {"decision": "ship"})
    assert cause in refusal(handrail("merge", "s/1", "s/2", "--out", "out"))
    assert not Path("out/results.json").exists()


def test_what_is_no_shard_is_named(suite, shard, handrail, write):
    suite(["yes"] * 200)
    handrail("run", ".", "--store", "plain")
    write("empty/notes.txt", "")
    write("garbled/store.sqlite", "not a database " * 20)
    shard("1/1")
    write("cut/store.sqlite", (whole := Path("s/1/store.sqlite").read_bytes())[:-8192] + bytes(8192))
    write("short/store.sqlite", whole[: len(whole) // 2])
    assert "plain: no run in it is a shard" in refusal(handrail("merge", "s", "plain"))
    assert "empty: there is no store in it" in refusal(handrail("merge", "empty"))
    assert "absent: there is no such folder" in refusal(handrail("merge", "absent"))
    for broken in ("garbled", "cut", "short"):
        assert refusal(handrail("merge", broken)).startswith(f"{broken}/store.sqlite: the store ")


def test_a_killed_shard_is_refused_with_or_without_its_log_until_it_is_resumed(suite, shard, fork, handrail):
    stalled, free = threading.Event(), threading.Event()

    def answer(request):
        if request.input == "yes 4" and not stalled.is_set():
            stalled.set()
            free.wait(60)
        return request.input

    with chat_model(answer) as model:
        target = {"type": "chat", "base_url": model.base_url, "model": "m"}
        suite([f"yes {number}" for number in range(6)], target=target, concurrency=1)
        process = fork("run", ".", "--shard", "1/2", "--store", "s")
        assert stalled.wait(60)
        process.kill()
        process.wait()
        free.set()
        shutil.copytree("s", "no-log", ignore=shutil.ignore_patterns("*-wal"))
        assert "is unfinished, with 2 of 3 trials" in refusal(handrail("merge", "s"))
        refusal(handrail("merge", "no-log"))
        shard("2/2", "--resume", store="s")
        assert shard("1/2", "--resume", store="s").code == 3
    assert [each.input[-1] for each in model.requests] == list("0241354")
    assert handrail("merge", "s", "--out", "out").results["counts"]["pass"] == 6


def test_downloads_from_other_machines_are_found_and_left_untouched(suite, handrail, write):
    for number in (1, 2):
        home = Path(f"machine-{number}/checkout-{number}")
        write(home / "own.py", "from handrail import Verdict\ndef mine(reply): return Verdict.of(True, 'fine')")
        suite([{"input": "yes", "expect": [{"python": "own.py:mine"}]}] * 3, folder=home)
        with chdir(home):
            handrail("run", ".", "--shard", f"{number}/2")
        shutil.copytree(home / ".handrail", f"downloads/job {number}?/.handrail")
    everything = sorted(Path("downloads").rglob("*"))
    for path in everything:
        path.chmod(0o555)
    before = [(path, path.stat().st_mtime_ns) for path in everything]
    suite(["yes"] * 3)
    assert handrail("merge", "downloads").code == 0
    assert [(path, path.stat().st_mtime_ns) for path in sorted(Path("downloads").rglob("*"))] == before
    assert handrail("rescore", "latest").code == 0


def test_stale_shards_from_a_cache_never_stand_in_for_a_job_that_died(suite, shard, handrail):
    suite(["yes"] * 4)
    for part in ("1/3", "1/2", "2/2"):
        shard(part, store="cache")
    for job in ("s/1", "s/2"):
        shutil.copytree("cache", job)
    fresh = [shard("1/2", "--out", "out").results["run"]]
    assert "shard 2/2 is given twice" in refusal(handrail("merge", "s"))
    fresh.append(shard("2/2", "--out", "out").results["run"])
    merged = handrail("merge", "s")
    assert (merged.code, [run in merged.err for run in fresh]) == (0, [True, True])


def test_a_shard_of_an_earlier_build_is_neither_merged_nor_resumed(suite, shard, handrail):
    suite(["yes"] * 2)
    for part in ("1/2", "2/2"):
        shard(part, "--build", "7", store="s")
    assert shard("1/2", "--build", "8", "--resume", store="s").err == ""
    assert "shard 2/2 is missing" in refusal(handrail("merge", "s"))


def test_each_suite_in_the_same_stores_is_merged_by_name(suite, shard, handrail):
    for name, says in (("good", "yes"), ("bad", "no")):
        suite([says] * 2, name=name)
        shard("1/2")
        shard("2/2")
    assert [handrail("merge", "s", "--suite", name).code for name in ("good", "bad", "god")] == [0, 1, 2]


def test_chosen_cases_stay_a_partial_run_after_merging(suite, shard, handrail):
    suite([{"input": "yes", "tags": ["quick"]}] * 3 + ["yes"])
    for part in ("1/2", "2/2"):
        shard(part, "--tag", "quick")
    assert "already finished" in shard("1/2", "--tag", "quick", "--resume").err
    merged = handrail("merge", "s")
    assert (merged.code, "it left out 1 case" in merged.text) == (3, True)


def test_reviews_and_redaction_marks_arrive_as_they_were_given(suite, shard, handrail):
    suite([f"no {FAKE_KEY}", "no"], repeats=2)
    before = shard("1/2", "--out", "out").results["trials"][0]["messages"]
    shard("2/2")
    review = ["--verdict", "pass", "--reason", "Fine."]
    handrail("review", "latest", "c0", *review, "--store", "s/1")
    handrail("review", "latest", "c1", "--repeat", 2, *review, "--store", "s/2")
    trials = handrail("merge", "s", "--out", "out").results["trials"]
    assert [each["outcome"] for each in trials] == ["pass", "pass", "fail", "pass"]
    assert (trials[0]["messages"], bool(before[-1]["redacted"])) == (before, True)
    assert FAKE_KEY.encode() not in Path(".handrail/store.sqlite").read_bytes()
    assert handrail("review", "latest", "c1", "--repeat", 1, *review).code == 0
    assert handrail("report").code == 0


def test_withdrawing_for_one_repeat_leaves_a_shards_review_of_another(suite, shard, handrail):
    suite(["yes"], repeats=2)
    shard("1/1")
    handrail("review", "latest", "c0", "--repeat", 2, "--verdict", "fail", "--reason", "Rude.", "--store", "s/1")
    assert handrail("merge", "s").code == 1
    withdrawing = ["review", "latest", "c0", "--withdraw", "--reason", "Misread.", "--repeat"]
    assert (handrail(*withdrawing, 1).code, handrail("report").code) == (2, 1)
    assert (handrail(*withdrawing, 2).code, handrail("report").code) == (0, 0)


def test_shards_that_repeat_other_cases_are_refused_though_their_totals_agree(suite, shard, handrail):
    often = {"input": "yes", "repeats": 3}
    suite(["yes", often])
    shard("1/2")
    suite([often, "yes"])
    shard("2/2")
    assert "differ in: the number of trials" in refusal(handrail("merge", "s"))


def test_the_advice_to_an_unfinished_shard_finishes_that_very_run(handrail, suite):
    suite(["yes"])
    with open_runs(Path(".handrail"), RunRequest(Path(), shard=Shard(1, 1, "nightly 7"))) as runs:
        ((_, stopped),) = runs.planned
    advice = re.search(r"Finish it with `handrail run (.*?)`", handrail("report").text)[1]
    assert handrail("run", ".", *shlex.split(advice), "--out", "out").results["run"] == stopped.id


def test_merging_again_adds_nothing_and_no_trial_is_pooled_twice(suite, shard, handrail):
    suite(["yes"] * 2)
    parts = [shard(part, "--out", "out", store=".handrail").results["run"] for part in ("1/2", "2/2")]
    first, again = (handrail("merge", ".handrail", "--out", "out").results for _ in range(2))
    assert first == again
    assert "Join shards with `handrail merge`" in handrail("report", *parts).err
    shard("2/2", store=".handrail")
    assert handrail("merge", ".").code == 0
    assert f"run {parts[0]} would be counted twice" in handrail("report", first["run"], "latest").err
    with Store.open(Path(".handrail")) as store:
        assert len(store.runs()) == 5


KILLED_AT_THE_SECOND_SHARD = """
import os, signal
from pathlib import Path
from handrail.results.shards import merge_shards
from handrail.store import Store

def dying(shards):
    yield shards[0]
    os.kill(os.getpid(), signal.SIGKILL)

add = Store.add_merged
Store.add_merged = lambda store, run, shards: add(store, run, dying(shards))
merge_shards([Path("s")], Path(".handrail"))
"""


def test_a_killed_merge_leaves_no_run_and_can_be_repeated(suite, shard, handrail, tmp_path):
    suite(["yes", "no"])
    shard("1/2")
    shard("2/2")
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_THE_SECOND_SHARD], env={**os.environ, "TMPDIR": tmp_path})
    assert killed.returncode == -signal.SIGKILL
    with closing(sqlite3.connect(".handrail/store.sqlite")) as database:
        assert database.execute("SELECT * FROM runs").fetchall() == []
    assert handrail("merge", "s").code == 1


def test_permission_cases_merge_from_other_checkouts(handrail, repository):
    for number in (1, 2):
        shutil.copytree(repository / "examples/invoices", home := f"checkout-{number}")
        handrail("run", home, "--shard", f"{number}/2", "--store", f"s/{number}", "--set", ONLY_FUNCTIONS)
    whole = handrail("run", home, "--out", "out", "--set", ONLY_FUNCTIONS).results
    merged = handrail("merge", "s", "--out", "out").results
    assert (essence(merged)[0], merged["partial"]) == (essence(whole)[0], False)


ONLY_FUNCTIONS = "tool_paths={python: {type: functions}}"
