import json
import shutil
from xml.etree import ElementTree

import pytest
from servers import chat_model, status

FILE = "main/results.json"


def suite_of(replies, tolerance="50%", **more):
    """Each letter is a case's reply: y passes, n and m fail, and e is an error."""
    said = {"y": "yes", "n": "no", "m": "maybe", "e": ""}
    rules = [{"when": f"<{at}>", "output": said[letter]} for at, letter in enumerate(replies)]
    return {
        "name": "shop",
        "target": {"type": "scripted", "replies": rules},
        "requirements": {"agrees": {"checks": [{"contains": "yes"}], "everywhere": True, "tolerance": tolerance}},
        "cases": [{"id": f"c{at}", "input": f"<{at}>"} for at in range(len(replies))],
    } | more


@pytest.fixture
def on_main(run_suite, tmp_path):
    def on_main(suite, *options):
        run_suite(suite, "--formats", "json", *options)
        shutil.copytree(tmp_path / "out", tmp_path / "main", dirs_exist_ok=True)
        shutil.rmtree(tmp_path / ".handrail")

    return on_main


@pytest.fixture
def gate(on_main, run_suite, handrail):
    """The run against its baseline, and `compare --gate` on the same two, which has to say the same."""

    def gate(before, after, *options):
        on_main(before)
        run = run_suite(after, "--baseline", FILE, "--formats", "json", *options)
        compared = handrail("compare", FILE, "out/results.json", "--gate", "--out", "out")
        written, kept = json.loads((run.folder / "out/comparison.json").read_text()), run.results["baseline"]
        assert (written["decision"], written["requirements"]) == (kept["decision"], kept["requirements"])
        assert compared.code == {"ship": 0, "block": 1, "inconclusive": 3}[kept["decision"]]
        return run

    return gate


def test_a_drop_inside_the_tolerance_blocks_in_every_report_and_again_later(on_main, run_suite, handrail, tmp_path):
    on_main(suite_of("y" * 20))
    assert run_suite(suite_of("n" * 6 + "y" * 14), "--formats", "json").code == 0
    run = run_suite(suite_of("n" * 6 + "y" * 14), "--baseline", FILE)
    assert (run.code, run.results["decision"], run.requirement("agrees")["decision"]) == (1, "block", "block")
    said = "it passed 100.0% in the baseline and 70.0% now, which is worse beyond chance (p-value 0.016)"
    for text in (run.text, *((tmp_path / "out" / name).read_text() for name in ("report.md", "report.html"))):
        assert said in text
        assert "Change from the baseline" in text
    (failure,) = ElementTree.parse("out/junit.xml").findall(".//*[@name='it is no worse than the baseline']/failure")
    assert said in failure.get("message")
    first = run.results
    shutil.rmtree(tmp_path / "main")
    again = handrail("report", "--out", "out")
    assert (again.code, again.results) == (1, first)
    assert handrail("rescore", "latest", "--out", "out").results["baseline"] == first["baseline"]


@pytest.mark.parametrize(
    ("before", "after", "decision", "word"),
    [
        ("yyyyyyyyyy", "yyyyyyyyyy", "ship", "none"),
        ("yyyyyyyyyy", "nnnnyyyyyy", "ship", "could be chance"),
        ("yyyyyyyyyy", "nnnnnyyyyy", "block", "worse"),
        ("nnnnnyyyyy", "yyyyyyyyyy", "ship", "better"),
        ("yyyyyyyyyy", "eyyyyyyyyy", "ship", "could be chance"),
        ("yyyyyyyyyy", "nnneeyyyyy", "inconclusive", "unknown"),
        ("eeeeeyyyyy", "nnnnnyyyyy", "inconclusive", "unknown"),
        ("eeeeeeyyyy", "yyyyyyyyyy", "inconclusive", "unknown"),
        ("eeeeeeeeee", "yyyyyyyyyy", "inconclusive", "unknown"),
        ("eeeeeyyyyy", "yyyyynnnnn", "block", "worse"),
    ],
)
def test_only_a_change_beyond_chance_blocks_and_errors_hide_none(gate, before, after, decision, word):
    results = gate(suite_of(before), suite_of(after)).results
    assert (results["decision"], results["baseline"]["requirements"][0]["change"]) == (decision, word)
    assert ("nothing is worse" in results["summary"]) == (decision == "ship")


@pytest.mark.parametrize(
    ("before", "after", "decision"),
    [
        ("nyyy", "ynyy", "block"),
        ("yyy", "yyyn", "block"),
        ("eyyy", "nyyy", "block"),
        ("yyyy", "eyyy", "inconclusive"),
        ("yyy", "yyye", "inconclusive"),
        ("nyyy", "nyyy", "ship"),
    ],
)
def test_one_new_failure_of_a_zero_tolerance_rule_is_a_regression(gate, before, after, decision):
    assert gate(suite_of(before, 0), suite_of(after, 0)).results["baseline"]["decision"] == decision


@pytest.mark.parametrize("edit", ["the case", "a check", "a requirement"])
def test_an_unknown_outcome_of_a_zero_tolerance_rule_is_not_excused_by_an_edit(gate, edit):
    after, unknown = suite_of("eyyy" if edit == "the case" else "yyyy", 0), {"contains": "yes", "sees": "context"}
    if edit == "the case":
        after["cases"][0]["input"] += " please"
    elif edit == "a check":
        after["requirements"]["agrees"]["checks"].append(unknown)
    else:
        after["requirements"]["finds"] = {"checks": [unknown], "everywhere": True, "tolerance": 0}
    run = gate(suite_of("yyyy", 0), after)
    assert run.results["baseline"]["decision"] == "inconclusive"
    assert "an unknown outcome may hide a new failure in c0" in run.text


@pytest.mark.parametrize(("cases", "tolerance", "said"), [(4, "50%", True), (5, "50%", False), (4, 0, False)])
def test_it_says_where_no_drop_could_have_been_shown(gate, cases, tolerance, said):
    suite = suite_of("y" * cases, tolerance)
    assert ("Too few cases were compared" in gate(suite, suite).text) == said


def test_repeats_of_one_case_are_one_case(gate):
    assert gate(suite_of("yyyy", repeats=10), suite_of("nnyy", repeats=10)).code == 0


def test_what_is_not_compared_is_named(gate):
    before, after = suite_of("yyyyyn"), suite_of("yyyyy", "60%")
    before["requirements"]["brief"] = {"checks": [{"max_words": 5}], "everywhere": True}
    after["cases"][0]["input"] += " please"
    after["cases"][1]["id"] = "renamed"
    after["cases"][2] |= {"requirements": ["agrees"], "expect": ["plain_text"]}
    run = gate(before, after)
    assert run.code == 0
    for sentence in [
        "Requirements that were removed: brief.",
        "Requirements that now tolerate more: agrees.",
        "Not compared (removed): c1 and c5.",
        "Not compared (new): renamed.",
        "Not compared (the case changed): c0.",
        "Not compared (some of its checks changed): c2.",
    ]:
        assert sentence in run.text


def edited(suite, edit):
    """Beside a requirement that stays as it was, and so can be compared."""
    rule = suite["requirements"]["agrees"]
    suite["requirements"]["brief"] = {"checks": [{"max_words": 5}], "everywhere": True}
    if edit == "every check":
        rule["checks"] = [{"matches": "yes"}]
    elif edit == "one check":
        rule["checks"][0] = {"matches": "yes"}
    elif edit == "the name":
        suite["requirements"]["assents"] = suite["requirements"].pop("agrees")
    elif edit == "the cases":
        for case in suite["cases"][:8]:
            case["input"] += " please"
    rule["checks"] += ["plain_text"] * (edit != "every check")
    return suite


@pytest.mark.parametrize("edit", ["every check", "one check", "the name", "the cases"])
@pytest.mark.parametrize(("failures", "code"), [(1, 0), (8, 3)])
def test_an_edit_to_the_suite_does_not_carry_a_drop_past_the_gate(gate, edit, failures, code):
    run = gate(edited(suite_of("y" * 20), None), edited(suite_of("n" * failures + "y" * (20 - failures)), edit))
    assert (run.code, "it may pass less often in c0, c1" in run.text) == (code, code == 3)


@pytest.mark.parametrize("renamed", [False, True])
@pytest.mark.parametrize(("lax", "wrong", "code"), [(0, 8, 3), (8, 6, 3), (19, 1, 0)])
def test_a_looser_check_hides_no_drop(gate, lax, wrong, code, renamed):
    before = edited(suite_of("m" * 8 + "y" * 12), None)
    after = edited(suite_of(("m" * lax + "n" * wrong).ljust(20, "y")), None)
    after["requirements"]["agrees"]["checks"] = [{"contains_any": ["yes", "maybe"]}]
    if renamed:
        after["requirements"]["assents"] = after["requirements"].pop("agrees")
    assert gate(before, after).code == code


def test_cases_that_were_made_easier_make_up_for_no_drop(gate):
    after = suite_of("y" * 6 + "n" * 6 + "y" * 18)
    for case in after["cases"][:12]:
        case["input"] += " please"
    assert gate(suite_of("n" * 6 + "y" * 24), after).code == 3


def test_a_check_that_is_only_added_is_held_to_the_tolerance_alone(gate):
    after = suite_of("y" * 10, "100%")
    after["requirements"]["agrees"]["checks"].append({"contains": "please"})
    assert gate(suite_of("y" * 10, "100%"), after).code == 0


@pytest.mark.parametrize("key", ["id", "input"])
def test_a_baseline_that_shares_few_cases_clears_nothing(gate, key):
    other = suite_of("y" * 10)
    for case in other["cases"][2:]:
        case[key] += "-other"
    run = gate(other, suite_of("y" * 10))
    assert (run.code, "old or of another suite" in run.text) == (3, True)


@pytest.mark.parametrize(("before", "after"), [(2, 10), (10, 2)])
def test_a_suite_may_grow_or_shrink(gate, before, after):
    assert gate(suite_of("y" * before), suite_of("y" * after)).code == 0


def test_a_baseline_with_nothing_in_common_clears_nothing(gate):
    other = suite_of("yyy", requirements={"agrees": {"checks": ["plain_text"], "everywhere": True}})
    run = gate(other, suite_of("yyy"))
    assert (run.code, "no case has the same input, the same checks" in run.text) == (3, True)


def test_a_part_of_a_run_is_no_baseline_for_the_whole_and_clears_nothing(on_main, run_suite, handrail):
    on_main(suite_of("yyy"), "--case", "c0")
    run = run_suite(suite_of("yyy"), "--baseline", FILE)
    assert (run.code, "the baseline is not whole" in run.text) == (3, True)
    compared = handrail("compare", "latest", FILE, "--gate")
    assert (compared.code, "(removed)" in compared.text) == (3, False)


def test_shards_are_gated_once_they_are_joined(on_main, run_suite, handrail):
    on_main(suite_of("y" * 24))
    for shard in "12":
        options = ["--shard", f"{shard}/2", "--store", f"shards/{shard}"]
        assert run_suite(suite_of("n" * 12 + "y" * 12), *options, "--baseline", FILE).code == 3
    merged = handrail("merge", "shards")
    assert (merged.code, "worse beyond chance" in merged.text) == (1, True)
    run_suite(suite_of("n" * 12 + "y" * 12), *options)
    assert "differ in: --baseline" in handrail("merge", "shards").err


def test_a_run_or_the_file_that_is_about_to_be_replaced_can_be_the_baseline(run_suite, handrail):
    first = run_suite(suite_of("y" * 10)).results["run"]
    worse = suite_of("n" * 5 + "y" * 5)
    assert run_suite(worse, "--baseline", "out/results.json").code == 1
    assert run_suite(worse, "--baseline", "latest").code == 0
    assert "differ in: --baseline" in handrail("report", "previous", "latest").err
    assert run_suite(worse, "--baseline", first, "--resume").code == 1
    assert handrail("review", "latest", "c0", "--verdict", "pass", "--reason", "Fine.").text.endswith("is now ship.")


def test_a_judge_or_an_agent_that_is_down_is_not_no_worse(on_main, run_suite, handrail):
    with chat_model(lambda request: "yes" if request.number <= 4 else status(500)) as model:
        target = {"type": "chat", "base_url": model.base_url, "model": "m", "retries": 0}
        on_main(suite_of("yyyy", "100%", target=target))
        run = run_suite(suite_of("yyyy", "100%", target=target), "--baseline", FILE)
    assert (run.code, handrail("compare", FILE, "latest", "--gate").code) == (3, 3)
    assert ElementTree.parse("out/junit.xml").find(".//*[@name='it is no worse than the baseline']/error") is not None


@pytest.mark.parametrize(
    ("baseline", "said"),
    [("mian.json", "no such file"), ("", "is empty"), ("suite.yaml", "not the results.json"), ("previous", "no run")],
)
def test_a_baseline_that_cannot_be_read_stops_the_run_and_leaves_no_old_report(run_suite, tmp_path, baseline, said):
    run_suite(suite_of("y"))
    run = run_suite(suite_of("y"), "--baseline", baseline)
    assert (run.code, said in run.err, (tmp_path / "out/results.json").exists()) == (2, True, False)


def test_a_comparison_is_written_with_its_rates_and_exits_0_unless_it_gates(run_suite, handrail, tmp_path, write):
    run_suite(suite_of("y" * 10))
    run_suite(suite_of("n" * 5 + "y" * 5))
    assert handrail("compare", "--out", "out").code == 0
    text = (tmp_path / "out/comparison.md").read_text()
    assert text.startswith("## Worse: shop\n")
    assert "| agrees | **worse** | 100.0% | 50.0% | 10 | 0.031 |" in text
    assert (tmp_path / "out/results.json").exists()
    assert handrail("compare", "gone.json", "--out", "out").code == 2
    assert not list(tmp_path.glob("out/comparison.*"))
    notes = write("out/comparison.md", "My notes")
    assert handrail("compare", "--out", "out").code == 0
    assert notes.with_name("comparison.md.1.bak").read_text() == "My notes"


def test_the_first_releases_file_is_a_baseline(run_suite, handrail, repository):
    old = repository / "tests/compatibility/format-1/results.json"
    assert "In the 6 cases compared" in handrail("compare", old, old).text
