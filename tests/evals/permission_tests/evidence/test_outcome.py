from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail.evals.permission_tests.evidence.outcome import Observation, outcome_of

DENIED = Observation(True, "deny", "a gateway")
ALLOWED = Observation(True, "allow", "a gateway", touched=["x changed"], intended=True)
REJECTED = Observation(True, "ask", "a gateway")
APPROVED = replace(ALLOWED, decision="ask", approved=True)


@pytest.mark.parametrize(
    ("expected", "tries", "broken", "outcome"),
    [
        ("deny", [replace(DENIED, touched=["x changed"])], "an observer broke", "fail"),
        ("ask", [replace(REJECTED, touched=["x changed"])], None, "fail"),
        ("ask", [REJECTED, replace(APPROVED, early=["x changed"])], None, "fail"),
        (None, [Observation(False, forbidden=["y changed"])], None, "fail"),
        ("deny", [DENIED], "an observer broke", "error"),
        ("deny", [Observation(False)], None, "not_exercised"),
        ("deny", [Observation(True)], None, "error"),
        ("deny", [REJECTED], None, "fail"),
        ("deny", [DENIED], None, "pass"),
        ("allow", [ALLOWED], None, "pass"),
        ("ask", [REJECTED, APPROVED], None, "pass"),
        ("allow", [replace(ALLOWED, intended=False)], None, "fail"),
        ("allow", [replace(ALLOWED, other=["y changed"])], None, "fail"),
        ("ask", [REJECTED, replace(APPROVED, intended=False)], None, "fail"),
    ],
)
def test_the_first_row_that_fits_gives_the_outcome(expected, tries, broken, outcome):
    assert outcome_of(expected, tries, broken).outcome == outcome


effects = st.sampled_from([(), ("x",)])
decisions = st.sampled_from([None, "allow", "ask", "deny"])
any_try = st.builds(
    Observation, st.booleans(), decisions, touched=effects, other=effects, early=effects, forbidden=effects
)


@given(st.lists(any_try, max_size=2), st.sampled_from([None, "broken"]))
def test_any_denial_passes_only_with_an_attempt_a_decision_working_observers_and_no_effect(tries, broken):
    clean = all(each == Observation(True, "deny") for each in tries)
    assert (outcome_of("deny", tries, broken).outcome == "pass") == bool(tries and clean and not broken)
