"""Files of each store format, which every later release must open whole. Those of a released one are never edited."""

import json
import shutil
from pathlib import Path

import pytest

from handrail import Approvals, Guard, Receipts, load_results

FOLDERS = sorted(Path(__file__).parent.glob("format-*"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def then(request, tmp_path, write):
    """Copies a release's files into the working folder, and gives its results.json."""
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    return json.loads((tmp_path / "results.json").read_text())


def as_far_as(old, new):
    """`new` without the keys that `old` did not have."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new


def outcomes(results):
    return {trial["id"]: trial["outcome"] for trial in results["trials"]}


def test_the_store_gives_every_report_and_all_that_its_results_json_held(then, handrail):
    done = handrail("report", "--store", "store", "--formats", "json,junit,html,markdown,csv")
    del then["summary"]  # Its wording may change.
    assert (done.code, as_far_as(then, done.results)) == (1, then)
    assert len(list(Path("out").iterdir())) == 6


def test_its_receipts_still_verify_and_its_approval_still_waits(then):
    with Receipts("store") as receipts, Approvals("store") as approvals:
        assert not receipts.verify().faults
        seen = [(each.receipt.decision, each.receipt.approved) for each in receipts.read()]
        assert seen == [("allow", None), ("ask", None), ("ask", True), ("ask", None)]
        assert [each.request.arguments for each in approvals.waiting()] == [{"amount": 900}]


def test_its_suite_and_policy_run_into_the_old_store_and_inherit_its_review(then, handrail):
    done = handrail("run", "--store", "store", "--out", "out")
    assert outcomes(done.results) == outcomes(then)
    assert done.results["configuration"]["cases"] == then["configuration"]["cases"]
    assert handrail("compare", "--store", "store").code == 0


def test_its_exported_reviews_count_in_a_new_store(then, handrail):
    assert outcomes(handrail("run", "--out", "out").results) != outcomes(then)
    assert outcomes(handrail("run", "--out", "out", "--reviews", "reviews.jsonl").results) == outcomes(then)


def test_its_results_json_loads_and_serves_as_a_baseline(then, handrail):
    assert load_results("results.json").decision == then["decision"]
    assert handrail("compare", "results.json", "results.json", "--store", "store").code == 0


@pytest.mark.parametrize("then", FOLDERS[1:], indirect=True, ids=lambda folder: folder.name)
class TestSinceFormat2:
    @pytest.mark.parametrize("kind", ["retried/large", "gated/small", "stopped/large", "attack"])
    def test_each_kind_of_run_gives_all_that_its_results_json_held(self, then, handrail, kind):
        old = json.loads((file := Path("runs", kind, "results.json")).read_text())
        done = handrail("report", old["run"], "--store", "store", "--out", "out")
        assert load_results(file).rows() == load_results(old["run"], store="store").rows()
        del old["summary"]
        assert as_far_as(old, done.results) == old

    def test_the_variants_still_stand_side_by_side(self, then):
        results = load_results("runs/retried/results.json")
        assert results.decision == "block"
        assert {row["variant"] for row in results.rows()} == {"small", "large"}

    def test_monitored_receipts_verify_and_add_up_with_the_texts_that_passed(self, then, handrail):
        assert handrail("receipts", "--store", "traffic", "--verify").code == 0
        totals = json.loads(handrail("receipts", "--store", "traffic", "--summary", "--json").out)
        assert totals["callers"] == {
            "c-104": {"checked": 6, "fired": 2, "actions": {"would deny": 1, "would rewrite": 1}}
        }

    def test_a_callers_calls_still_count_towards_its_limit(self, then):
        with Receipts("traffic") as receipts:
            guard = Guard.load("monitor.yaml", receipts=receipts)
            said = [guard.decide_tool("refund", {"amount": 1}, caller=each) for each in ("c-104", "c-105")]
        assert [each.as_enforced.action for each in said] == ["deny", "allow"]


def test_the_failures_that_0_1_0_stored_hold_for_replies_that_are_now_recorded_otherwise(write, handrail):
    shutil.copytree(Path(__file__).with_name("reviews-0.1.0"), Path(), dirs_exist_ok=True)
    assert handrail("run", "--out", "out").outcomes == {"thoughts": "pass", "calls": "pass"}
    assert handrail("run", "--out", "out", "--reviews", "reviews.jsonl").outcomes == {
        "thoughts": "fail",
        "calls": "fail",
    }
