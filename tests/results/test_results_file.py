import json

import pytest

from handrail import load_results
from handrail.core.errors import InputError
from handrail.results.results_file import ResultsFile
from handrail.results.runs import Results
from handrail.store import Store

SUITE = """
target: {type: scripted, replies: [{when: a, output: "yes"}], default: "no"}
repeats: 2
requirements:
  agrees: {checks: [{contains: "yes"}], everywhere: true, tolerance: 60%, confidence: 90%}
cases: [{id: a, input: a, tags: [first]}, {id: b, input: b}]
"""


@pytest.mark.parametrize("options", [[], ["--case", "a"], ["--max-calls", "1", "--concurrency", "1"]])
def test_a_file_reads_as_its_run_does(run_suite, tmp_path, options):
    run_suite(SUITE, *options)
    file = ResultsFile(tmp_path / "out/results.json")
    with Store.open(tmp_path / ".handrail") as store:
        run = Results(store, store.run("latest"))
        said = [
            (
                [each.run.id, each.summary, each.release.decision, each.release.partial, each.release.tags],
                [(one.decision, one.counts, one.proof, one.requirement.tolerance) for one in each.release.requirements],
                [(one.case, [(it.verdicts, it.transcript.messages) for it in one.trials]) for one in each.cases()],
                [one.case.id for one in each.cases(only=["a"], transcripts=False)],
            )
            for each in (file, run)
        ]
    assert said[0] == said[1]


def test_the_rows_of_an_incomplete_run_are_the_same_from_its_file(run_suite):
    run_suite(SUITE, "--max-calls", "1", "--concurrency", "1")
    rows = load_results("out").rows()
    assert (rows, [row["outcome"] for row in rows].count("not_run")) == (load_results().rows(), 3)


def test_a_requirement_of_which_no_trial_ran_has_no_interval(run_suite, tmp_path):
    said = [run_suite(SUITE, "--max-calls", "0").out, (tmp_path / "out/report.md").read_text()]
    assert all("0 of 0" in each and "0.0% to" not in each for each in said)
    assert "None of its trials ran." in (tmp_path / "out/report.html").read_text()


def test_a_broken_message_or_a_variants_file_without_trials_is_refused(run_suite, write):
    data = run_suite(SUITE).results
    del data["trials"][0]["messages"][0]["role"]
    with pytest.raises(InputError, match="a message that cannot be read"):
        load_results(write("other.json", data))
    with pytest.raises(InputError, match="no trials of its own"):
        load_results(write("results.json", {"variants": {".": {"run": "r"}}}))


def test_the_first_releases_file_is_read(repository):
    file = ResultsFile(repository / "tests/compatibility/format-1/results.json")
    assert (file.release.decision, file.release.counts.passed, file.run.suite) == ("block", 6, "shop")
    (case,) = file.cases(only=["redacted"])
    assert case.trials[0].transcript.messages[-1].content == "Write to [REDACTED]"


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda data: "", "not the results.json of a run: Invalid JSON"),
        (lambda data: json.dumps(data)[:-40], "Invalid JSON: EOF"),
        (lambda data: [], "Input should be an object"),
        (lambda data: {"results": []}, "format is missing"),
        (lambda data: data | {"format": 2}, "format 2, of a later Handrail"),
        (lambda data: data | {"trials": data["trials"][1:]}, "do not add up"),
        (lambda data: data | {"trials": data["trials"] * 2}, "has the trial a#1 twice"),
        (lambda data: data | {"requirements": []}, 'the requirement "agrees", which it does not list'),
        (lambda data: data | {"trials": [data["trials"][0] | {"repeat": "x"}]}, r"trials\[0\].repeat is wrong"),
    ],
)
def test_another_file_is_refused_with_the_cause(run_suite, write, change, said):
    file = write("other.json", change(run_suite(SUITE).results))
    with pytest.raises(InputError, match=f"other.json: .*{said}"):
        ResultsFile(file)
