"""An `--out` folder holds one run's reports, whole, and what else is in it is left alone."""

import json
import shutil
from pathlib import Path

import pytest
from drill_helpers import forked

from handrail.results.reports import markdown

ALL = "json,junit,html,markdown,csv"


def saying(text, cases=1):
    case = {"messages": [{"role": "assistant", "content": text}], "expect": ["no_pii"]}
    return {"cases": [{"id": f"c{number}", **case} for number in range(cases)]}


SHIPS, BLOCKS = saying("Hello."), saying("Mail desk@shop.test")


def held():
    return {file.name: file.read_text() for file in Path("out").iterdir()}


@pytest.mark.parametrize("earlier", [SHIPS, BLOCKS, saying("")])
def test_an_earlier_runs_reports_go_whatever_their_formats(run_suite, earlier):
    run_suite(earlier, "--formats", ALL)
    assert run_suite(BLOCKS, "--formats", "junit").code == 1
    assert list(held()) == ["junit.xml"]


def test_they_go_even_if_the_run_cannot_start(run_suite):
    run_suite(SHIPS)
    assert (run_suite({"cases": []}, "--formats", "junit").code, held()) == (2, {})


@pytest.mark.parametrize("command", ["probe none.yaml", "qa none.md --url http://127.0.0.1:1 --policy none.yaml"])
def test_they_go_even_if_another_command_cannot_start(run_suite, handrail, command):
    run_suite(SHIPS)
    assert (handrail(*command.split(), "--out", "out").code, held()) == (2, {})


def test_a_report_of_the_first_release_is_known(run_suite, write, repository):
    shutil.copy(repository / "tests/compatibility/format-1/results.json", write("out/results.json", ""))
    run_suite(SHIPS, "--formats", "junit")
    assert list(held()) == ["junit.xml"]


def test_the_same_runs_other_reports_are_written_again_with_its_reviews(run_suite, handrail):
    run_suite(SHIPS)
    handrail("review", "latest", "c0", "--verdict", "fail", "--reason", "Curt.")
    again = handrail("report", "--out", "out", "--formats", "html,markdown")
    assert (again.results["decision"], len(held())) == ("block", 4)


OTHERS = {
    "results.json": '{"format": 1, "tests": []}',
    "junit.xml": '<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="pytest tests"><testsuite/></testsuites>',
    "report.html": "<!doctype html>\n<title>Coverage</title>",
    "report.md": "## Ship: the plan for May\n\nNotes.",
    "results.csv": "case,court\n",
}


@pytest.mark.parametrize("name", OTHERS)
def test_a_file_of_another_program_stays_or_if_its_name_is_needed_gets_another(run_suite, write, name):
    write(f"out/{name}", OTHERS[name])
    write(f"out/{name}.1.bak", "older")
    assert run_suite(SHIPS, "--formats", "json" if name == "junit.xml" else "junit").code == 0
    assert held()[name] == OTHERS[name]
    assert f"kept as {name}.2.bak" in run_suite(SHIPS, "--formats", ALL).err
    assert (held()[f"{name}.1.bak"], held()[f"{name}.2.bak"], len(held())) == ("older", OTHERS[name], 7)


def test_a_report_that_fails_takes_the_others_with_it(run_suite, monkeypatch):
    def render(results, cases):
        yield from ["piece"] * 50  # By then the others are written.
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(markdown, "render", render)
    failed = run_suite(SHIPS)
    assert (failed.code, held()) == (2, {})
    assert "report.md: cannot be written" in failed.err


@pytest.mark.slow
def test_commands_that_share_a_folder_each_end_with_their_decision_and_leave_one_runs_reports(write, handrail):
    for name, text in {"ships": "Hello.", "blocks": "Mail desk@shop.test"}.items():
        write(f"{name}.yaml", saying(text, 300))
        handrail("run", f"{name}.yaml")
    commands = [forked("report", run, "--out", "out") for run in ("previous", "latest") * 2]
    assert [each.wait().code for each in commands] == [0, 1, 0, 1]
    files = held()
    results = json.loads(files["results.json"])
    assert (len(files), len(results["trials"])) == (4, 300)
    assert all(results["run"] in text for text in files.values())
