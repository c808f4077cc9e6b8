"""A run has one writer at a time."""

import os
from pathlib import Path

import pytest
from drill_helpers import eventually, forked

pytestmark = pytest.mark.slow

AGENT = """
import os, pathlib, time

def reply(messages):
    with open("calls", "a") as calls:
        print(os.getpid(), file=calls)
    while pathlib.Path(f"hold-{os.getpid()}").exists():
        time.sleep(0.01)
    return "Fine."
"""


@pytest.fixture
def held(write):
    """Starts a run, and gives it once its first trial hangs."""
    write("agent.py", AGENT)
    cases = [{"input": "Hi", "expect": [{"contains": "Fine"}]}]
    write("suite.yaml", {"target": {"type": "python", "function": "agent.py:reply"}, "cases": cases})
    write("calls", "")
    started = []

    def held(*options):

        started.append(run := forked("run", *options, first=lambda: write(f"hold-{os.getpid()}", "")))
        assert eventually(lambda: str(run.pid) in Path("calls").read_text().split())
        return run

    yield held
    for run in started:
        if not hasattr(run, "code"):
            run.kill_after(0)


@pytest.mark.parametrize("first_resumes", [False, True])
def test_a_run_that_another_process_is_writing_cannot_be_resumed(held, handrail, first_resumes):
    if first_resumes:
        held().kill_after(0)
    first = held(*["--resume"] * first_resumes)
    calls = Path("calls").read_text()
    second = handrail("run", "--resume")
    assert (second.code, Path("calls").read_text()) == (2, calls)
    assert "another process" in second.err
    Path(f"hold-{first.pid}").unlink()
    assert first.wait().code == 0


def test_a_killed_process_lets_go_of_its_run_and_no_lock_is_left(held, handrail):
    held().kill_after(0)
    assert handrail("run", "--resume").code == 0
    assert not list(Path(".handrail").glob("*.lock"))


def test_another_run_of_the_suite_goes_on_beside_it(held, handrail):
    held()
    assert handrail("run").code == 0
