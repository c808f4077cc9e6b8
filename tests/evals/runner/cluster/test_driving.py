import json
import os
import shutil
import signal
import time
from pathlib import Path
from tempfile import mkdtemp

import pytest

from handrail.store import Store

FAKE_KEY = "plainly-" + "fake-" + "0451"
AGENT = """
import os, signal, sys, time
from pathlib import Path

import neighbour

NOTES = Path(os.environ["NOTES"])


def note(name):
    with (NOTES / name).open("a") as file:
        file.write(os.environ.get("NODE", "driver") + "\\n")
    return (NOTES / name).read_text().split()


def wait_for(condition):
    while not condition():
        time.sleep(0.02)


def meet():
    wait_for(lambda: len(set(note("met"))) == 2)


def setup():
    meet()
    try:
        yield
    finally:
        note("cleaned")


def reply(messages):
    asked, on_a_node = messages[-1]["content"], "NODE" in os.environ
    tries = note(asked)
    if asked.startswith("meet") and on_a_node:
        meet()
    if on_a_node and (asked == "deadly" or (asked == "unlucky" and len(tries) == 1)):
        os.kill(os.getpid(), signal.SIGKILL)
    assert asked != "deadly"
    if asked == "leak":
        print(os.environ["BOT_KEY"], flush=True)
        print(os.environ["BOT_KEY"], file=sys.stderr, flush=True)
        return "yes " + os.environ["BOT_KEY"] + " kim@shop.test"
    return "no" if asked == "wrong" else neighbour.WORD
"""


class Project:
    """A suite in a folder that no node can see. Its agent leaves notes in one that all can."""

    UNUSED = "http://127.0.0.1:1"  # in the cluster's own network

    def __init__(self, cluster, notes):
        self.cluster, self.notes = cluster, notes
        self.folder = Path(mkdtemp(dir=cluster.home / "driver"))
        self.variables = {"NOTES": str(notes), "BOT_KEY": FAKE_KEY}

    def write(self, inputs, folder=".", **keys):
        (home := self.folder / folder).mkdir(exist_ok=True)
        (home / "agent.py").write_text(AGENT)
        (home / "neighbour.py").write_text("WORD = 'yes'")
        suite = {
            "target": {"type": "python", "function": "agent.py:reply"},
            "models": {"unused": {"base_url": self.UNUSED, "model": "m", "api_key": "${BOT_KEY}"}},
            "environment": ["NOTES"],
            "cases": [{"id": text, "input": text, "expect": [{"contains": "yes"}]} for text in inputs],
        }
        (home / "suite.yaml").write_text(json.dumps(suite | keys))

    def start(self, *options, suite=".", ray=True):
        where = ["--ray", self.cluster.address] * ray
        return self.cluster.start(self.folder, "run", suite, "--out", "out", *where, *options, **self.variables)

    def finish(self, process):
        try:
            _, self.complaints = process.communicate(timeout=180)
        finally:
            process.kill()
        assert "Traceback" not in self.complaints
        file = self.folder / "out/results.json"
        return process.returncode, json.loads(file.read_text()) if file.exists() else None

    def interrupt_after_one_trial(self, process):
        while not (self.noted("cleaned") and self.stored()) and process.poll() is None:
            time.sleep(0.02)
        os.kill(int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()), signal.SIGINT)
        return self.finish(process)

    def run(self, *options, **keywords):
        return self.finish(self.start(*options, **keywords))

    def stored(self):
        with Store.open(self.folder / ".handrail") as store:
            return store.progress(store.run("latest"))[0]

    def noted(self, name):
        return (self.notes / name).read_text().split() if (self.notes / name).exists() else []


@pytest.fixture
def project(cluster, tmp_path):
    return Project(cluster, tmp_path)


def test_workers_keep_to_one_budget_and_share_the_judges_verdicts(project):
    (project.folder / "judge.py").write_text(
        "import agent\n"
        "def ask(messages):\n"
        "    assert len(agent.note('judged')) > 1\n"
        """    return '{"reason": "I read it.", "verdict": "pass"}'\n"""
    )
    keys = {"judge": {"type": "python", "function": "judge.py:ask"}, "prices": {"agent": {"call": 1}}, "repeats": 6}
    project.write([], cases=[{"id": "a", "input": "a", "expect": {"judge": {"fails_when": "It is rude."}}}], **keys)
    code, stopped = project.run("--max-calls", "5")
    assert (code, len(project.noted("a")), len(project.noted("judged"))) == (3, 3, 2)
    assert (stopped["usage"]["agent"]["cost"], stopped["usage"]["judge"]["calls"]) == (3, 2)
    code, done = project.run("--retry-errors")
    assert (code, len(project.noted("a")), len(project.noted("judged"))) == (0, 6, 2)
    assert (done["usage"]["agent"]["cost"], done["usage"]["judge"]["reused"], len(done["earlier_attempts"])) == (
        6,
        5,
        1,
    )


def test_two_nodes_come_to_a_local_runs_decision_though_workers_are_killed(project, cluster):
    (project.folder / "policy.yaml").write_text(
        "guards: {short: {check: {max_words: 5}}, pii: {check: no_pii, on_fail: monitor}}"
    )
    inputs = ["meet-1", "meet-2", "unlucky", "wrong", "deadly", "leak"]
    project.write(inputs, "tests", policy="../policy.yaml")
    code, there = project.run(suite="tests")
    assert (code, set(project.noted("met"))) == (1, {"head", "second"})
    assert [len(project.noted(case)) for case in inputs] == [1, 1, 2, 1, 3, 1]
    _, here = project.run(suite="tests", ray=False)
    for key in ("decision", "summary", "counts", "requirements", "configuration"):
        assert there[key] == here[key]
    trials = {trial["case"]: trial for trial in there["trials"]}
    assert [each["case"] for each in here["trials"] if each["verdicts"] != trials[each["case"]]["verdicts"]] == [
        "deadly"
    ]
    assert (trials["deadly"]["outcome"], trials["unlucky"]["outcome"]) == ("error", "pass")
    assert "its Ray worker died" in trials["unlucky"]["attempts"][0]["fault"]

    assert trials["leak"]["messages"][-1]["content"] == "yes [REDACTED] [REDACTED email k… at shop.test]"
    files = [file for top in (cluster.home / "ray", project.folder) for file in top.rglob("*") if file.is_file()]
    assert any(file.name.startswith("worker-") for file in files)
    assert [file for file in files if FAKE_KEY.encode() in file.read_bytes()] == []


def test_nodes_share_one_limit_and_after_ctrl_c_the_run_resumes(project, cluster):
    left_before = set((cluster.home / "tmp").glob("handrail-*"))
    refusing = {"type": "chat", "base_url": project.UNUSED, "model": "m", "retries": 0}
    project.write(["a", "b"], target=refusing, setup="agent.py:setup", requests_per_minute=1)
    # Both trials have begun, on two nodes, and the second has a minute to wait.
    code, stopped = project.interrupt_after_one_trial(project.start("--set", "name=kept"))
    assert (code, stopped["missing"], sorted(project.noted("cleaned"))) == (3, 1, ["head", "second"])
    _, resumed = project.run("--resume")
    assert (resumed["run"], resumed["missing"], len(project.noted("cleaned"))) == (stopped["run"], 0, 3)
    assert set((cluster.home / "tmp").glob("handrail-*")) == left_before


def test_permission_cases_have_the_same_evidence_as_here(project, repository, program):
    program("bwrap")
    shutil.copytree(repository / "examples/invoices", project.folder, dirs_exist_ok=True)
    paths = ["--set", "tool_paths={python: {type: functions}, shell: {type: sandbox, exclude: [approval]}}"]
    chosen = ["--case", "allowed-write", "--case", "protected-read"]
    (_, there), (_, here) = (project.run(*paths, *chosen, ray=ray) for ray in (True, False))
    assert (there["counts"]["pass"], there["summary"]) == (4, here["summary"])
    seen = [[trial["evidence"] | {"timestamp": ""} for trial in each["trials"]] for each in (there, here)]
    assert seen[0] == seen[1]


def test_a_worker_with_another_configuration_runs_nothing(project):
    project.write(["a"], system_prompt={"file": str(project.notes / "prompt.txt")})
    (project.notes / "prompt.txt").write_text("First.")
    # It is read after the agent has loaded, and so is another text on a node.
    edit = "if 'NODE' in os.environ: Path(os.environ['NOTES'], 'prompt.txt').write_text('Second.')"
    (project.folder / "neighbour.py").write_text(f"import os\nfrom pathlib import Path\n{edit}")
    assert (project.run(), project.noted("a")) == ((2, None), [])
    assert "a worker's suite differs from this one in: system_prompt." in project.complaints
