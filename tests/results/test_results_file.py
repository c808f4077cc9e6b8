import json

import pytest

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


@pytest.mark.parametrize("options", [[], ["--case", "a"]])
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
