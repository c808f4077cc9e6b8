from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail import Outcome
from handrail.core.trial import CaseTrials, PlannedCase, Requirement, Run, Transcript, Trial, TrialVerdict
from handrail.results.decision import decide_release
from handrail.results.summary import summarize

LETTERS = {"P": Outcome.PASS, "F": Outcome.FAIL, "E": Outcome.ERROR, "N": Outcome.NOT_EXERCISED}


def release_of(cases, tolerance="0", repeats=None, left_out=0):
    """Each case is its trials' outcomes, as letters."""
    rule = Requirement("rule", "", Decimal(tolerance))
    run = Run("r", "", "s", "", (rule,), repeats or len(cases[0]), {}, left_out=left_out)

    def trials(name, letters):
        verdicts = [TrialVerdict("check", "", "rule", 1, LETTERS[letter], "") for letter in letters]
        return tuple(Trial(name, n, (verdict,), Transcript()) for n, verdict in enumerate(verdicts, 1))

    planned = [
        PlannedCase(f"c{index}", "", ("rule",), repeats=repeats or len(case)) for index, case in enumerate(cases)
    ]
    return decide_release(
        [run], [CaseTrials(case, trials(case.id, each)) for case, each in zip(planned, cases, strict=True)]
    )


@pytest.mark.parametrize(
    ("letters", "tolerance", "decision"),
    [
        ("P" * 999 + "F", "0", "block"),
        ("P" * 19 + "F", "5", "ship"),
        ("P" * 18 + "F", "5", "block"),
        ("P" * 18 + "FE", "5", "inconclusive"),
        ("P" * 18 + "FN", "5", "inconclusive"),
        ("P" * 19 + "E", "5", "ship"),
        ("P" * 71 + "F" * 29, "29", "ship"),  # 0.29 * 100 is below 29 in floating point.
        ("E", "15", "inconclusive"),
    ],
)
def test_failures_block_and_unknowns_count_against_shipping(letters, tolerance, decision):
    assert release_of(list(letters), tolerance).decision == decision


@given(st.lists(st.sampled_from("PFEN"), min_size=1, max_size=30), st.integers(0, 99))
def test_any_run_that_ships_would_also_ship_if_its_unknowns_had_failed(letters, tolerance):
    as_failures = [letter if letter == "P" else "F" for letter in letters]
    release = release_of(letters, tolerance)
    assert (release.decision == "ship") == (release_of(as_failures, tolerance).decision == "ship")
    assert release.counts.total() == len(letters)


@given(st.lists(st.sampled_from("PFEN"), min_size=1, max_size=20), st.integers(0, 99), st.data())
def test_any_unfinished_run_never_ships_and_blocks_only_if_the_finished_one_does(letters, tolerance, data):
    done = data.draw(st.integers(0, len(letters) - 1))
    unfinished = release_of(letters[:done] + [""] * (len(letters) - done), tolerance, repeats=1)
    assert unfinished.decision != "ship"
    assert unfinished.decision != "block" or release_of(letters, tolerance).decision == "block"


def test_the_interval_counts_cases_and_not_their_repeats():
    (result,) = release_of(["PPP"] * 36 + ["PPF"] * 4).requirements
    assert [round(end, 3) for end in result.interval] == [0.859, 0.993]


def test_pass_k_is_the_chance_that_k_tries_all_pass():
    (result,) = release_of(["PPP", "PPF", "FFF", "EFF"]).requirements
    assert result.pass_k == pytest.approx([5 / 12, (1 + 1 / 3) / 4, 1 / 4])
    assert (result.flaky, result.always_failing) == (["c1"], ["c2", "c3"])


def test_the_summary_names_what_blocks_what_is_tolerated_and_what_is_unknown():
    assert "rule blocks: it failed 1 of 2 trials (tolerance zero), in c1." in summarize(release_of(["P", "F"]))
    assert summarize(release_of(list("PPFEN"), "20")) == [
        "Not ready to decide: 2 of 5 trials passed.",
        "Tolerated: rule failed 1 of 5 trials (tolerance 20%).",
        "Still unknown: rule could not be checked in 1 trial and had nothing to check in 1 trial.",
    ]


def test_a_case_with_more_repeats_weighs_no_more_in_the_rate():
    (result,) = release_of(["PPFF", "PP"], "50").requirements
    assert (result.planned, result.rate, result.decision) == (6, 0.75, "ship")
    assert result.pass_k == pytest.approx([0.75, (1 / 6 + 1) / 2])
