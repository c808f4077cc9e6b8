import csv
import json
from pathlib import Path

import pytest

AGENT = """
import asyncio, signal
from pathlib import Path

async def reply(messages):
    with Path("calls").open("a") as calls:
        calls.write(".")
    prompt, asked = messages[0]["content"], messages[-1]["content"]
    if prompt == "stop" and not Path("stopped").exists():
        Path("stopped").touch()
        signal.raise_signal(signal.SIGINT)
        await asyncio.sleep(60)
    assert prompt != "crash"
    return "We <b>guarantee</b> it." if prompt == "bold" and asked == "b" else f"{prompt}: maybe"
"""


@pytest.fixture
def suite(write):
    write("agent.py", AGENT)

    def suite(*prompts, **keys):
        return {
            "target": {"type": "python", "function": "agent.py:reply"},
            "variants": {prompt: {"system_prompt": prompt} for prompt in prompts},
            "requirements": {"no-promise": {"everywhere": True, "checks": [{"not": {"contains": "guarantee"}}]}},
            "cases": [{"id": name, "input": name} for name in "ab"],
        } | keys

    return suite


def read(file):
    return json.loads(Path(file).read_text())


@pytest.mark.parametrize(
    ("prompts", "code"), [(["calm", "mild"], 0), (["bold", "calm"], 1), (["crash", "calm"], 3), (["bold", "crash"], 1)]
)
def test_the_exit_code_is_the_worst_variants(run_suite, suite, prompts, code):
    assert run_suite(suite(*prompts)).code == code


def test_each_variant_is_a_run_with_its_own_reports_and_one_table_has_them_all(run_suite, suite):
    ran = run_suite(suite("calm", "bold"), "--formats", "json,junit,html,markdown,csv")
    calm, bold = read("out/calm/results.json"), read("out/bold/results.json")
    assert (calm["variant"], calm["decision"], bold["variant"], bold["decision"]) == ("calm", "ship", "bold", "block")
    assert calm["run"] != bold["run"]
    assert ran.results["decision"] == "block"
    assert {name: each["run"] for name, each in ran.results["variants"].items()} == {
        "calm": calm["run"],
        "bold": bold["run"],
    }
    assert "Decision ✓ ship ✕ block no-promise ✓ 2 of 2 ✕ 1 of 2" in ran.text
    assert "Do not ship: bold. Ship: calm." in ran.text
    assert "| no-promise | 2 of 2 | **1 of 2** |" in Path("out/report.md").read_text()
    assert '(bold)" tests=' in Path("out/bold/junit.xml").read_text()
    rows = csv.DictReader(Path("out/results.csv").read_text("utf-8-sig").splitlines())
    assert [(row["variant"], row["case"]) for row in rows if row["outcome"] == "fail"] == [("bold", "b")]


def test_the_page_has_the_replies_side_by_side_and_first_where_they_differ(run_suite, suite):
    run_suite(suite("calm", "bold"))
    first, second = Path("out/report.html").read_text().split('<details class="trial"')[1:]
    assert "<b>b</b>" in first and "calm: maybe" in first and "We &lt;b&gt;" in first
    assert "<b>a</b>" in second


def test_one_variant_can_be_chosen_and_leaves_the_others_reports(run_suite, suite):
    run_suite(suite("calm", "bold"))
    assert run_suite(suite("calm", "bold"), "--variant", "calm").code == 0
    assert list(read("out/results.json")["variants"]) == ["calm"]
    assert read("out/bold/results.json")["decision"] == "block"
    assert 'no variant "clam". Did you mean "calm"?' in run_suite(suite("calm"), "--variant", "clam").err


def test_no_earlier_variants_report_outlives_a_run_that_cannot_start(run_suite, suite):
    run_suite(suite("calm", "mild"))
    assert run_suite("not: [yaml").code == 2
    assert not [*Path("out").rglob("results.json")]


def test_an_error_in_any_variant_is_found_at_its_line_before_a_call(run_suite, write):
    write("agent.py", AGENT)
    ran = run_suite("""
        target: {type: python, function: "agent.py:reply"}
        variants:
          usual:
          slow:
            target.timout: 5
        cases: [{input: a, expect: [plain_text]}]
    """)
    assert ran.code == 2 and ran.err.startswith("suite.yaml:5:") and 'Did you mean "timeout"?' in ran.err
    assert not Path("calls").exists()


@pytest.mark.parametrize("names", [["../up"], ["a/b"], ["."], ["Calm", "calm"], ["report.html"], ["a b"]])
def test_a_name_that_cannot_be_a_folder_of_its_own_is_refused(run_suite, suite, names):
    ran = run_suite(suite(*names))
    assert ran.code == 2 and "folder" in ran.err


def test_a_set_that_a_variant_would_undo_is_refused(run_suite, suite):
    ran = run_suite(suite("calm", "bold"), "--set", "system_prompt=mild")
    assert ran.code == 2 and 'the variant "calm" sets system_prompt itself' in ran.err


def test_a_variant_changes_no_other_key_that_shares_an_anchor(write):
    from handrail.evals.suite import load_suite

    file = write(
        "suite.yaml",
        """
        target: &model {type: chat, base_url: "http://127.0.0.1:1/v1", model: large}
        judge: *model
        variants: {small: {target.model: small}}
        cases: [{input: a, expect: [plain_text]}]
        """,
    )
    settings = load_suite(file, ["variant=small"]).settings
    assert (settings.target.model, settings.judge.model) == ("small", "large")


def test_variants_that_were_never_reached_are_inconclusive_and_can_be_resumed(run_suite, suite):
    stopped = run_suite(suite("calm", "stop", "mild", concurrency=1))
    decisions = {name: each["decision"] for name, each in stopped.results["variants"].items()}
    assert (stopped.code, decisions) == (3, {"calm": "ship", "stop": "inconclusive", "mild": "inconclusive"})
    assert (stopped.results["partial"], stopped.results["missing"]) == (True, 4)
    runs = [each["run"] for each in stopped.results["variants"].values()]
    resumed = run_suite(suite("calm", "stop", "mild", concurrency=1), "--resume")
    assert resumed.code == 0 and [each["run"] for each in resumed.results["variants"].values()] == runs
    assert len(Path("calls").read_text()) == 7


def test_rescoring_takes_every_variant_of_the_latest_run_or_the_one_with_an_id(run_suite, handrail, suite):
    calm = run_suite(suite("bold", "calm")).results["variants"]["calm"]["run"]
    again = handrail("rescore", "latest", "--out", "out")
    assert (again.code, list(again.results["variants"]), handrail("report").code) == (1, ["bold", "calm"], 1)
    one = handrail("rescore", calm, "--out", "out")
    assert (one.code, one.results["variant"]) == (0, "calm")


def test_a_variant_is_never_rescored_on_the_replies_of_another(run_suite, handrail, suite):
    calm = run_suite(suite("bold", "calm")).results["variants"]["calm"]["run"]
    chosen = handrail("rescore", "latest", "--set", "variant=bold", "--out", "out")
    assert (chosen.code, list(chosen.results["variants"])) == (1, ["bold"])
    refused = handrail("rescore", calm, "--set", "variant=bold")
    assert (refused.code, 'has no replies of the variant "bold"' in refused.err) == (2, True)


@pytest.mark.parametrize(
    "command", [("report", "latest", "previous"), ("review", "latest", "a", "--verdict", "fail", "--reason", "No.")]
)
def test_a_command_that_takes_one_run_does_not_pick_a_variant_itself(run_suite, handrail, suite, command):
    run_suite(suite("bold", "calm"))
    bold = run_suite(suite("bold", "calm")).results["variants"]["bold"]["run"]
    refused = handrail(*command)
    assert (refused.code, f"Name one by its id: {bold} (bold)" in refused.err) == (2, True)


def test_a_variant_that_starts_anew_in_a_resume_is_not_the_latest_alone(run_suite, handrail, suite):
    run_suite(suite("bold", "calm"), "--variant", "bold")
    assert (run_suite(suite("bold", "calm"), "--resume").code, handrail("report").code) == (1, 1)


def test_a_comparison_names_a_variant_that_is_gone(run_suite, handrail, suite):
    run_suite(suite("bold", "calm"))
    run_suite(suite("calm"))
    assert "(variants that the later results lack): bold." in handrail("compare").text
    assert (handrail("compare", "--gate").code, handrail("compare", "previous", "out/calm", "--gate").code) == (3, 0)


def test_no_variants_comparison_outlives_one_that_cannot_be_made(run_suite, handrail, suite):
    run_suite(suite("bold", "calm"))
    assert handrail("compare", "out", "out", "--out", "change").code == 0
    assert len(list(Path("change").rglob("comparison.*"))) == 4
    assert handrail("compare", "gone", "out", "--out", "change").code == 2
    assert not list(Path("change").rglob("comparison.*"))


def test_a_command_that_takes_one_suite_asks_for_the_variant(write, handrail, suite):
    write("suite.yaml", suite("calm", "bold"))
    assert "has the variants calm and bold. Choose one: --set variant=NAME" in handrail("coverage").err


def test_shards_are_joined_for_each_variant(write, handrail, suite):
    write("suite.yaml", suite("bold", "calm"))
    handrail("run", "--shard", "1/2", "--store", "shards/1")
    handrail("run", "--shard", "2/2", "--store", "shards/2", "--variant", "calm")
    assert "shard 2/2 of bold is missing" in handrail("merge", "shards").err
    handrail("run", "--shard", "2/2", "--store", "shards/2")
    merged = handrail("merge", "shards", "--out", "out")
    decisions = {name: each["decision"] for name, each in merged.results["variants"].items()}
    assert (merged.code, decisions) == (1, {"bold": "block", "calm": "ship"})


def test_the_latest_report_and_the_list_have_every_variant(run_suite, handrail, suite):
    runs = {name: each["run"] for name, each in run_suite(suite("bold", "calm")).results["variants"].items()}
    assert (handrail("report").code, handrail("report", runs["calm"]).code) == (1, 0)
    listed = handrail("report", "--list").text
    assert f"{runs['calm']} ship 2 of 2" in listed and f"{runs['bold']} block 1 of 2" in listed


def test_each_variant_is_held_to_its_own_baseline(run_suite, handrail, suite):
    def of(first, second):
        rule = {"everywhere": True, "tolerance": "100%", "checks": [{"contains": "calm"}]}
        return suite(
            variants={"first": {"system_prompt": first}, "second": {"system_prompt": second}},
            requirements={"calm": rule},
            cases=[{"id": name, "input": name} for name in "abcdefghij"],
        )

    assert "first beats second, beyond chance" in run_suite(of("calm", "mild")).text
    assert run_suite(of("calm", "mild"), "--baseline", "out/results.json").code == 0
    worse = run_suite(of("mild", "mild"), "--baseline", "latest")
    assert {name: each["decision"] for name, each in worse.results["variants"].items()} == {
        "first": "block",
        "second": "ship",
    }
    assert handrail("compare", "--gate", "--out", "out").code == 1
    assert {file.parent.name for file in Path("out").rglob("compar*.md")} == {"first", "second"}
    assert 'but no variant "calm"' in run_suite(suite("calm"), "--baseline", "latest").err


def test_a_variant_that_starts_anew_in_a_resume_does_not_escape_the_baseline(run_suite, suite):
    def of(first):
        rule = {"everywhere": True, "tolerance": "100%", "checks": [{"contains": "calm"}]}
        return suite(
            variants={"first": {"system_prompt": first}, "second": {"system_prompt": "calm"}},
            requirements={"calm": rule},
            cases=[{"id": name, "input": name} for name in "abcdefghij"],
        )

    main = run_suite(of("calm")).results["variants"]["first"]["run"]
    assert run_suite(of("calm"), "--baseline", main, "--max-calls", "12").code == 3
    refused = run_suite(of("mild"), "--resume")
    assert (refused.code, "Give --baseline again" in refused.err) == (2, True)
    assert run_suite(of("mild"), "--resume", "--baseline", main).code == 1


def test_a_small_difference_could_be_chance(run_suite, suite):
    assert "no-promise ✓ 2 of 2 ✕ 1 of 2 could be chance" in run_suite(suite("calm", "bold")).text


def test_requirements_that_each_could_be_chance_can_differ_together(run_suite, suite):
    requirements = {name: {"checks": [{"contains": "calm"}]} for name in "abcd"}
    cases = [{"id": f"{name}{number}", "input": "?", "requirements": [name]} for name in "abcd" for number in "12"]
    said = run_suite(suite("mild", "calm", requirements=requirements, cases=cases)).text
    assert said.count("could be chance") == 4 and "All together 0 of 8 8 of 8 calm beats mild, beyond chance" in said
