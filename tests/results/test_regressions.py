"""A drop stops a release in whichever repeat, check or requirement it is. The model here is a mock."""

import pytest
from servers import chat_model

SAID = {"y": "yes please", "p": "yes", "n": "no", "e": ""}
AGREES, POLITE, BRIEF = {"contains": "yes"}, {"contains": "please"}, {"max_words": 5}


@pytest.fixture
def run(run_suite):
    """Each word is a case, and each of its letters is the reply in one repeat."""
    replies = []
    with chat_model(lambda request: replies[int(request.input.split()[0])].pop(0)) as model:

        def run(cases, *options, tolerance="100%", edited=0, **requirements):
            replies[:] = [[SAID[letter] for letter in case] for case in cases.split()]
            suite = {
                "target": {"type": "chat", "base_url": model.base_url, "model": "m", "retries": 0},
                "concurrency": 1,
                "repeats": len(replies[0]),
                "requirements": {
                    name: {"checks": checks, "everywhere": True, "tolerance": tolerance}
                    for name, checks in (requirements or {"agrees": [AGREES]}).items()
                },
                "cases": [{"id": f"c{at}", "input": f"{at} {at < edited}"} for at in range(len(replies))],
            }
            return run_suite(suite, "--formats", "json", *options).results

        yield run


@pytest.mark.parametrize(
    ("before", "after", "tolerance", "decision"),
    [
        ("yy " * 6, "yn " * 6, "100%", "block"),
        ("yy " * 6, "ye " * 6, "100%", "inconclusive"),
        ("ny yy", "ne yy", "zero", "inconclusive"),
        ("y y", "ye yy", "zero", "inconclusive"),
        ("ye ye", "ye ye", "100%", "ship"),
    ],
)
def test_every_repeat_is_compared(run, before, after, tolerance, decision):
    run(before, tolerance=tolerance)
    assert run(after, "--baseline", "latest", tolerance=tolerance)["baseline"]["decision"] == decision


def test_a_new_failure_of_any_check_breaks_zero_tolerance(run):
    run("y y", tolerance="zero", both=[BRIEF, POLITE, AGREES])
    after = run("y p", "--baseline", "latest", tolerance="zero", both=[BRIEF, POLITE, AGREES])
    assert after["baseline"]["decision"] == "block"


def test_every_requirement_is_compared(run):
    run("y " * 8, brief=[BRIEF], polite=[POLITE])
    assert run("p " * 8, "--baseline", "latest", brief=[BRIEF], polite=[POLITE])["decision"] == "block"


def test_a_renamed_requirement_is_compared_with_the_one_that_had_its_checks(run):
    run("y " * 8, brief=[BRIEF], gone=[{"contains": "never"}], polite=[POLITE])
    assert run("p " * 8, "--baseline", "latest", brief=[BRIEF], renamed=[POLITE])["decision"] == "inconclusive"


def test_a_baseline_in_which_just_under_half_of_the_cases_are_the_same_clears_nothing(run):
    run("y " * 5)
    assert run("y " * 5, "--baseline", "latest", edited=3)["decision"] == "inconclusive"
