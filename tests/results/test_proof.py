"""What a number of cases can prove, and `confidence`, which holds a release to it."""

from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail.results.statistics import cases_to_show, wilson

SAID = "3 of 3 cannot show a rate under 5%; that takes 73 cases"


def suite(passes, failures=0, tolerance="low", own=None, **keys):
    texts = ["Hello."] * passes + ["Mail desk@shop.test"] * failures
    return {
        "target": {"type": "scripted", "replies": [{"when": "Mail", "output": texts[-1]}], "default": "Hello."},
        "requirements": {"private": {"tolerance": tolerance, "checks": "no_pii", "everywhere": True, **(own or {})}},
        "cases": [{"id": f"c{number}", "input": f"{text} {number}"} for number, text in enumerate(texts)],
        **keys,
    }


@pytest.mark.parametrize("tolerance", ["low", "zero"])
def test_every_report_says_what_a_small_suite_cannot_show_and_it_still_ships(run_suite, tolerance):
    run = run_suite(suite(3, tolerance=tolerance))
    assert run.code == 0 and SAID in run.text
    for file in Path("out").iterdir():
        assert SAID in file.read_text(), file
    proof = run.requirement("private")["proof"]
    assert (proof["shown"], proof["rate"], proof["cases_needed"], proof["required"]) == (False, 0.05, 73, False)


@pytest.mark.parametrize(
    ("passes", "failures", "tolerance", "confidence", "code"),
    [
        (72, 0, "low", "95%", 3),
        (73, 0, "low", "95%", 0),
        (72, 0, "zero", 0.95, 3),
        (73, 0, "zero", 95, 0),
        (73, 1, "zero", "95%", 1),
        (73, 0, "low", "99%", 3),
        (52, 0, "low", "90%", 0),
        (22, 0, "moderate", "95%", 0),
        (22, 1, "moderate", "95%", 3),
        (2, 1, "moderate", "95%", 1),
        (0, 1, "100%", "95%", 0),
    ],
)
def test_with_confidence_a_requirement_ships_only_if_its_cases_show_its_rate(
    run_suite, passes, failures, tolerance, confidence, code
):
    assert run_suite(suite(passes, failures, tolerance, confidence=confidence), "--formats", "json").code == code


def test_an_inconclusive_suite_says_why_and_is_not_green_in_junit(run_suite):
    run = run_suite(suite(3, confidence="95%"))
    assert f"Not proven at 95% confidence, for private: {SAID}." in run.text
    assert 'errors="1"' in Path("out/junit.xml").read_text()


def test_a_requirement_can_ask_for_it_alone_or_do_without(run_suite):
    assert run_suite(suite(3, own={"confidence": "95%"})).code == 3
    assert run_suite(suite(3, own={"confidence": "none"}, confidence="95%")).code == 0


def test_the_cases_own_checks_are_held_to_the_suites(run_suite):
    case = {"messages": [{"role": "assistant", "content": "Hi."}], "expect": "no_pii"}
    assert run_suite({"confidence": "95%", "cases": [case]}).code == 3


@pytest.mark.parametrize("value", ["5%", "100%", 1, "high", True])
def test_a_level_that_makes_no_sense_is_refused(run_suite, value):
    refused = run_suite(suite(3, confidence=value))
    assert refused.code == 2 and "such as 95%" in refused.err


def test_repeats_and_pooled_runs_add_no_cases(run_suite, handrail):
    repeated = run_suite(suite(3, confidence="95%", repeats=25))
    run_suite(suite(3, confidence="95%"))
    for run in (repeated, handrail("report", "previous", "latest")):
        assert run.code == 3 and f"{SAID}, and repeats add none" in run.text


def test_failures_within_tolerance_take_more_cases_or_cannot_be_made_up_for(run_suite):
    assert "39 of 40 cannot show a rate under 5%; at this rate that takes 292 cases" in run_suite(suite(39, 1)).text
    assert "19 of 20 cannot show a rate under 5%; at this rate no number of cases can" in run_suite(suite(19, 1)).text


def test_enough_cases_are_not_warned_of_and_never_prove_zero(run_suite):
    run = run_suite(suite(100, tolerance="zero"))
    assert "cannot show" not in run.text
    assert run.requirement("private")["proof"]["text"] == "100 of 100 shows a rate under 5%, and no number shows zero"


def test_shards_prove_nothing_until_they_are_joined(run_suite, handrail):
    for number in (1, 2):
        shard = run_suite(suite(74, confidence="95%"), "--shard", f"{number}/2", "--store", f"shards/{number}")
        assert shard.code == 3 and "cannot show" not in shard.text
    assert handrail("merge", "shards").code == 0


def test_the_decision_comes_from_the_store_and_not_from_todays_suite(run_suite, write, handrail):
    run_suite(suite(3, confidence="95%"))
    write("suite.yaml", suite(3))
    assert handrail("report").code == 3
    assert handrail("rescore", "latest").code == 0
    assert "differ in: tolerances" in handrail("report", "previous", "latest").err


@given(st.integers(1, 400), st.integers(0, 20), st.integers(1, 60), st.sampled_from([80, 95, 99]))
def test_any_cases_show_a_rate_just_when_their_interval_lies_under_it(passes, failures, percent, level):
    cases = passes + failures
    needed = cases_to_show(percent / 100, failures / cases, Decimal(level))
    worst = 1 - wilson(passes / cases, cases, Decimal(level))[0]
    assert (needed is not None and cases >= needed) == (worst <= percent / 100)


def test_a_shard_of_an_earlier_build_does_not_stand_in_for_one_of_this(run_suite, handrail, monkeypatch):
    for number in (1, 2):
        monkeypatch.setenv("GITHUB_RUN_ID", f"10{number}")
        run_suite(suite(4), "--shard", f"{number}/2", "--store", f"shards/{number}")
    merged = handrail("merge", "shards")
    assert merged.code == 2 and "--build" in merged.err


@pytest.mark.parametrize(
    ("now", "build", "code"), [("101", (), 0), ("", (), 0), ("102", (), 2), ("102", ("--build", "a"), 0)]
)
def test_a_cache_of_shards_does_not_decide_a_later_build(run_suite, handrail, monkeypatch, now, build, code):
    monkeypatch.setenv("GITHUB_RUN_ID", "101")
    for number in (1, 2):
        run_suite(suite(4), "--shard", f"{number}/2", "--store", f"shards/{number}", *build)
    monkeypatch.setenv("GITHUB_RUN_ID", now)
    assert handrail("merge", "shards").code == code
