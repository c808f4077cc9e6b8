"""What an earlier release stored, which every later one must open whole. The folders are never edited."""

import json
import shutil
from pathlib import Path

import pytest

from handrail import Approvals, Receipts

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
