import itertools
import json

import pytest
from servers import chat_model

from handrail.results.statistics import mid_p


def suite_of(replies, expect=({"contains": "yes"},), **more):
    rules = [{"when": f"<{name}>", "output": reply} for name, reply in replies.items()]
    cases = [{"id": name, "input": f"<{name}>", "expect": list(expect)} for name in replies]
    return {"target": {"type": "scripted", "replies": rules}, "cases": cases, **more}


@pytest.fixture
def compare(run_suite, handrail):
    def compare(before, after):
        run_suite(before)
        run_suite(after)
        return handrail("compare", "previous", "latest").text

    return compare


@pytest.mark.parametrize(("better", "worse", "p"), [(8, 3, 0.146), (0, 0, 1), (4, 4, 1), (1, 0, 0.5), (2000, 0, 0)])
def test_mid_p(better, worse, p):
    assert mid_p(better, worse) == mid_p(worse, better) == pytest.approx(p, abs=0.0005)


def test_compare_leads_with_what_broke_and_says_whether_it_could_be_chance(compare):
    before = dict(zip("abcdefghijkl", ["no"] * 8 + ["yes"] * 4, strict=True))
    after = dict(zip("abcdefghijkl", ["yes"] * 8 + ["no"] * 3 + ["yes"], strict=True))
    text = compare(suite_of(before, system_prompt="Be kind."), suite_of(after, system_prompt="Be firm."))
    assert text.index("Newly failing: 3 i ") < text.index("Fixed: 8 a ")
    assert "8 fixed and 3 broken. That could be chance (p-value 0.15; below 0.05 would suggest a real change)." in text
    assert "- Be kind. + Be firm." in text


def test_a_fix_that_loosens_another_rule_is_shown_as_newly_failing(compare):
    rules = {name: {"checks": [{"contains": name}], "everywhere": True} for name in ("kind", "brief")}
    text = compare(*(suite_of({"a": reply}, ["plain_text"], requirements=rules) for reply in ("kind", "brief")))
    assert "Newly failing: 1 a kind" in text
    assert "counted as neither: a." in text


def test_a_changed_check_or_case_is_never_called_a_fix(compare):
    assert "Not compared (its checks changed): a." in compare(
        suite_of({"a": "no"}), suite_of({"a": "no"}, ["plain_text"])
    )
    changed = suite_of({"a": "yes"})
    changed["cases"][0]["input"] += " please"
    text = compare(suite_of({"a": "no"}), changed)
    assert "Fixed: none" in text
    assert "Not compared (the case changed): a." in text


def test_a_failure_that_became_an_error_is_not_fixed(compare):
    text = compare(suite_of({"a": "no"}), suite_of({"a": ""}))
    assert "Fixed: none Now unknown: 1 a" in text


def test_runs_of_one_configuration_are_pooled_and_no_others(run_suite, handrail):
    answers = itertools.cycle(["yes", "no", "no", "no", "yes", "no"])
    with chat_model(lambda request: next(answers)) as model:
        target = {"type": "chat", "base_url": model.base_url, "model": "m"}
        suite = suite_of({"sometimes": "", "never": ""}, target=target, concurrency=1)
        runs = [run_suite(suite).results["run"] for _ in range(3)]
        other = run_suite(suite, "--set", "target.model=other").results["run"]
    pooled = handrail("report", *runs, "--out", "out")
    result = pooled.requirement("case-expectations")
    assert (result["flaky"], result["always_failing"], result["counts"]["fail"]) == (["sometimes"], ["never"], 4)
    assert len({trial["id"] for trial in pooled.results["trials"]}) == 6
    assert "because they differ in: target" in handrail("report", runs[0], other).err
    assert "counted twice" in handrail("report", runs[0], runs[0]).err


def test_agreement_counts_each_judges_mistakes_once_and_names_weak_spots(run_suite, handrail):
    def judge(request):
        return json.dumps({"reason": "It seems so.", "verdict": "fail" if "alarm" in request.input else "pass"})

    truth = {"caught-alarm": "fail", "false-alarm": "pass", "missed": "fail", "also-missed": "fail", "fine": "pass"}
    with chat_model(judge) as model:
        rules = {"kind": {"checks": ["no_toxicity"], "everywhere": True}}
        settings = {"judge": {"base_url": model.base_url, "model": "j"}, "requirements": rules, "repeats": 2}
        suite = suite_of({name: name for name in truth}, ["plain_text"], name="s", **settings)
        run_suite(suite)
        assert "nobody knows how often they err: no_toxicity (j)." in handrail("agreement").text
        for name, verdict in truth.items():
            about = ["--requirement", "kind"] * (verdict == "fail")
            handrail("review", "latest", name, "--verdict", verdict, *about, "--reason", f"It is {name}.")
        run_suite(suite)
        run_suite(suite, "--set", "judge.model=newer")
    text = handrail("agreement").text
    assert "Judge: fail 1 1 Judge: pass 2 1" in text
    assert "Missed failures: 2 of 3, 67% (95% interval 21% to 94%) False alarms: 1 of 2" in text
    assert ("It is missed." in text, "It is fine." in text) == (True, False)
    newer = text.partition("no_toxicity newer")[2]
    assert "Missed failures: 2 of 3, 67% (95% interval 21% to 94%) False alarms: unknown" in newer
    assert "may be too easy s, the cases' own checks plain_text Requirements that rest on a model alone s, kind" in text
