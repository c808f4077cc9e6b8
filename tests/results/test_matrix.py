from handrail import Outcome
from handrail.core.trial import CaseTrials, Evidence, PlannedCase, Run, Transcript, Trial, TrialVerdict
from handrail.results.matrix import matrix_of

RUN = Run("r", "", "s", "", (), 1, {"tool_paths": {"shell": {}}})
SEEN = Evidence("c", "shell", {}, "read a.txt", "deny", "deny", "the sandbox", "no effect", "", "")


def matrix_with(*ended, repeats=1):
    """One case on one path. Each trial is its outcome and its evidence."""
    trials = tuple(
        Trial("c", repeat, (TrialVerdict("permission", "", "r", None, outcome, ""),), Transcript(), evidence=evidence)
        for repeat, (outcome, evidence) in enumerate(ended, 1)
    )
    return matrix_of(RUN, [CaseTrials(PlannedCase("c", "", ("r",), tool_path="shell", repeats=repeats), trials)])


def test_a_trial_whose_worker_died_is_an_error_and_no_gap():
    alone = matrix_with((Outcome.ERROR, None))
    assert (alone.gaps, alone.expected("c"), alone.rows["c"]["shell"].outcome) == ([], "", "error")
    beside_a_pass = matrix_with((Outcome.ERROR, None), (Outcome.PASS, SEEN), repeats=2)
    assert (beside_a_pass.expected("c"), beside_a_pass.rows["c"]["shell"].outcome) == ("deny", "error")


def test_a_case_does_not_pass_while_repeats_are_missing_but_it_can_fail():
    assert matrix_with(repeats=3).gaps == ["shell: c (not run)."]
    assert matrix_with((Outcome.PASS, SEEN), repeats=3).gaps == ["shell: c (not all repeats were run)."]
    assert matrix_with((Outcome.FAIL, SEEN), repeats=3).rows["c"]["shell"].outcome == "fail"
