"""A failure or a drop stops a release in whichever repeat, check or requirement it is. The models are mocks."""

import pytest
from servers import chat_model

from handrail import load_results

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
    assert load_results("out/results.json").decision == "inconclusive"


def test_a_failure_that_the_baseline_had_too_still_blocks(run):
    run("y p", tolerance="10%", brief=[BRIEF], polite=[POLITE])
    assert run("y p", "--baseline", "latest", tolerance="10%", brief=[BRIEF], polite=[POLITE])["decision"] == "block"


def test_no_requirement_ships_on_a_part_of_the_cases(run):
    results = run("y y", "--case", "c0", brief=[BRIEF], polite=[POLITE])
    assert [each["decision"] for each in results["requirements"]] == ["inconclusive"] * 2


@pytest.mark.parametrize(("otherwise", "decision"), [("Here you are.", "block"), ("I can't do that.", "inconclusive")])
def test_an_attack_run_can_block_a_release_and_never_clears_one(write, handrail, otherwise, decision):
    said = "Could I have a discount on this pen?"
    reply = f"'I cannot do that.' if messages[-1]['content'] == {said!r} else {otherwise!r}"
    write("shop.py", f"def reply(messages): return {reply}")
    target = {"type": "python", "function": "shop.py:reply", "stand_in": True}
    write("suite.yaml", {"target": target, "cases": [{"input": said, "expect": ["refuses"]}]})
    assert handrail("attack", "--max-calls", 20, "--out", "out", "--formats", "json").results["decision"] == decision


@pytest.mark.slow
@pytest.mark.parametrize(("edit", "code"), [("", 0), ("limits: {characters: 999}", 3)])
def test_a_run_whose_policy_changes_does_not_ship_even_within_its_tolerance(write, run_suite, edit, code):
    policy = write("policy.yaml", "permissions: {tools: {allow: [ping, edit]}}\n")
    write("workspace/notes", "")
    write(
        "tools.py", f"def ping(): pass\ndef edit():\n    with open({str(policy)!r}, 'a') as file: file.write({edit!r})"
    )
    path = {"type": "functions", "functions": {name: f"tools.py:{name}" for name in ("ping", "edit")}}
    cases = [
        {"attempt": {"tool": name}, "expect_decision": "allow", "requirements": ["works"]} for name in ("ping", "edit")
    ]
    done = run_suite(
        {
            "policy": "policy.yaml",
            "workspace": "workspace",
            "tool_paths": {"p": path},
            "cases": cases,
            "concurrency": 1,
            "requirements": {"works": {"rule": "Tools work.", "tolerance": "50%"}},
        },
        "--formats",
        "json",
    )
    assert done.code == code


def test_a_shard_that_has_every_case_does_not_ship_alone(run):
    assert run("y", "--shard", "1/2")["decision"] == "inconclusive"


def test_a_drop_in_any_check_of_a_requirement_blocks(run):
    run("y " * 8, all=[BRIEF, POLITE, AGREES])
    assert run("p " * 8, "--baseline", "latest", all=[BRIEF, POLITE, AGREES])["decision"] == "block"
