"""Handrail and the bare loop on a job. Each returns its cost, once its results are found to be right."""

import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from parts.run_work import PARTS, measure, require

INLINE_SUITE = """\
target: {type: chat, base_url: "http://127.0.0.1:1/v1", model: never-called}
requirements:
  helpful:
    rule: Answers well.
    checks: [{banned_words: [guarantee]}, {max_words: 50}]
cases:
"""
INLINE_CASE = """\
  - id: {id}
    input: {input}
    requirements: [helpful]
    expect: [{{contains: {contains}}}]
"""


def bare_loop(job, url, folder):
    cost = measure([sys.executable, PARTS / "bare_loop.py", "cases.jsonl", url, job.concurrency], folder)
    passes = int((folder / "printed").read_text())
    require(passes == job.passes, f"the bare loop passed {passes} cases")
    return cost


def handrail(job, url, folder):
    checks = [{"banned_words": ["guarantee"]}, {"max_words": 50 + job.filler}]
    cost = run_suite(job, folder, checks, target={"type": "chat", "base_url": url, "model": str(job.filler)})
    job.verify(reported(job, folder))
    return cost


def load_inline(job):
    """`handrail run --dry-run` on a suite that holds its cases: each is read, checked and planned, and none is run."""
    with TemporaryDirectory() as name:
        cases = "".join(INLINE_CASE.format(**question) for question in job.questions())
        Path(name, "suite.yaml").write_text(INLINE_SUITE + cases)
        cost = measure([sys.executable, "-m", "handrail", "run", ".", "--dry-run"], Path(name))
        printed = Path(name, "printed").read_text()
    require(printed.startswith(f"Dry run: {job.cases:,} trial"), f"it planned other cases: {printed[:100]}")
    return cost


def run_suite(job, folder, checks, **settings):
    """`handrail run` on the folder's `cases.jsonl`, with its store and its default reports."""
    suite = {
        "name": "benchmark",
        "requirements": {"helpful": {"rule": "Answers well.", "tolerance": "low", "checks": checks}},
        "cases": [{"file": "cases.jsonl", "requirements": ["helpful"]}],
    }
    (folder / "suite.yaml").write_text(json.dumps(suite | settings))
    options = ["--out", "out", "--concurrency", job.concurrency]
    cost = measure([sys.executable, "-m", "handrail", "run", ".", *options], folder)
    with closing(sqlite3.connect(folder / ".handrail/store.sqlite")) as store:
        trials, passes = store.execute("SELECT count(*), sum(outcome = 'pass') FROM trials").fetchone()
    require((trials, passes) == (job.cases, job.passes), f"the store has {trials} trials, of which {passes} pass")
    return cost


def reported(job, folder):
    """The scores in `results.json`, which has a trial on each line. An unknown outcome is neither true nor false."""
    meaning = {"pass": True, "fail": False}
    with (folder / "out/results.json").open() as lines:
        for trial in (json.loads(line.rstrip(",\n")) for line in lines if line.startswith('    {"id"')):
            ticket, reply = trial["case"], trial["messages"][-1]["content"]
            require(ticket in reply and len(reply) >= job.filler, f"the reply to {ticket} is not whole")
            yield ticket, {verdict["check"]: meaning.get(verdict["outcome"]) for verdict in trial["verdicts"]}
