"""The peers on a job. Each takes the command that starts it, and returns its cost once its scores are found right."""

import json
import os

from parts.peers import has_only_loopback
from parts.run_work import PARTS, measure, read_lines, require, write_lines

QUIET = {
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
    "PROMPTFOO_CACHE_ENABLED": "false",
    "PROMPTFOO_DISABLE_DEBUG_LOG": "true",
    "PROMPTFOO_DISABLE_REMOTE_GENERATION": "true",
    "PROMPTFOO_DISABLE_SHARING": "true",
    "PROMPTFOO_DISABLE_TELEMETRY": "true",
    "PROMPTFOO_DISABLE_UPDATE": "true",
}
PROMPTFOO_CHECKS = [
    {"metric": "contains", "type": "contains", "value": "{{ticket}}"},
    {"metric": "banned_words", "type": "not-contains", "value": "guarantee"},
    {"metric": "max_words", "type": "word-count", "value": {"max": 50}},
]
SOME_TESTS_FAILED = 100


def pydantic_evals(python, job, url, folder):
    return _script([*python, PARTS / "with_pydantic_evals.py"], job, url, folder)


def inspect(python, job, url, folder):
    return _script([*python, PARTS / "with_inspect.py"], job, url, folder)


def promptfoo(program, job, url, folder):
    tests = ({"vars": {"input": each["input"], "ticket": each["contains"]}} for each in job.questions())
    write_lines(folder / "tests.jsonl", tests)
    settings = {
        "prompts": ["{{input}}"],
        "providers": [{"id": "openai:chat:0", "config": {"apiBaseUrl": url, "apiKey": "none"}}],
        "defaultTest": {"assert": PROMPTFOO_CHECKS},
        "tests": "file://tests.jsonl",
    }
    (folder / "promptfooconfig.json").write_text(json.dumps(settings))
    options = ["--no-cache", "--no-table", "--no-progress-bar", "--no-share", "--output", "scores.jsonl"]
    command = [*program, "eval", "--max-concurrency", job.concurrency, *options]
    cost = _measure(command, folder, statuses=(0, SOME_TESTS_FAILED))
    job.verify((each["vars"]["ticket"], each.get("namedScores")) for each in read_lines(folder / "scores.jsonl"))
    return cost


def _script(program, job, url, folder):
    cost = _measure([*program, "cases.jsonl", url, job.concurrency], folder)
    job.verify(read_lines(folder / "scores.jsonl"))
    return cost


def _measure(command, folder, statuses=(0,)):
    require(has_only_loopback(), "a peer runs only where there is no network but loopback")
    cost = measure(command, folder, {"PATH": os.environ["PATH"], "HOME": str(folder)} | QUIET, statuses)
    require((folder / "scores.jsonl").exists(), "it wrote no scores")
    return cost
