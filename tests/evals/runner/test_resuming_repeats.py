from pathlib import Path

from handrail.evals.runner.request import RunRequest
from handrail.evals.runner.runs import open_runs


def suite_of(own=None, **keys):
    cases = [{"id": name, "input": name, "expect": [{"contains": "yes"}]} for name in "ab"]
    cases[0] |= {"repeats": own} if own else {}
    return {"target": {"type": "scripted", "replies": ["yes"]}, "cases": cases, **keys}


def stopped_at_once(**asked):
    with open_runs(Path(".handrail"), RunRequest(Path("suite.yaml"), **asked)) as runs:
        return runs.results.run.id


def test_a_finished_run_does_not_stand_in_for_one_of_more_repeats(run_suite):
    def trials(suite, *options):
        return len(run_suite(suite, "--resume", *options).results["trials"])

    assert trials(suite_of()) == 2
    assert trials(suite_of(repeats=3)) == 6
    assert trials(suite_of(1, repeats=3)) == 4
    assert trials(suite_of(1, repeats=3), "--repeats", 3) == 6


def test_a_run_is_not_resumed_once_a_case_has_other_repeats(write, run_suite):
    write("suite.yaml", suite_of(2))
    stopped_at_once()
    refused = run_suite(suite_of(5), "--resume")
    assert (refused.code, "changed since it started: repeats." in refused.err) == (2, True)


def test_a_resumed_run_keeps_the_repeats_that_were_typed(write, run_suite):
    write("suite.yaml", suite_of(5))
    stopped = stopped_at_once(repeats=2)
    resumed = run_suite(suite_of(5), "--resume").results
    assert (resumed["run"], len(resumed["trials"])) == (stopped, 4)
