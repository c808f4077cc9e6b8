import compileall
import gc
import json
import os
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import possessive
import pytest
import systems
from fork_server import *  # noqa: F403
from fork_server import build_commands_once
from hypothesis import HealthCheck, settings

from handrail.cli.entry import main

pytest.register_assert_rewrite("conformance")
possessive.refuse_possessive_groups()
build_commands_once()
systems.skip_without_links()
collect_ignore = [] if sys.platform == "linux" else ["drills", "gateways/sandbox"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

REPOSITORY = Path(__file__).parents[1]
DRILLS = REPOSITORY / "tests/drills"
# The fixtures for the browser, Ray and the sandbox all use `program`.
NEEDS_MORE = {"program", "claude_code", "live_model"}


def pytest_sessionstart():
    # Where Python is told to write no bytecode, each process that a test starts would compile the package again.
    compileall.compile_dir(REPOSITORY / "src", quiet=1)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    # What collection loads lives to the end, so the garbage collector need never walk it, here or in a fork.
    gc.disable()
    # As in `pytest_sessionstart`: without bytecode, every worker of every run would rewrite every test's assertions.
    was, sys.dont_write_bytecode = sys.dont_write_bytecode, False
    try:
        return (yield)
    finally:
        sys.dont_write_bytecode = was
        gc.freeze()
        gc.enable()


def pytest_itemcollected(item):
    """Puts a test into the slow tier if it is a drill or needs more than Python. The others are the quick tier."""
    if reason := systems.reason_to_skip(item):
        item.add_marker(pytest.mark.skip(reason))
    if NEEDS_MORE.intersection(getattr(item, "fixturenames", ())) or item.path.is_relative_to(DRILLS):
        item.add_marker("slow")


@dataclass
class Finished:
    code: int
    out: str
    err: str
    folder: Path

    @property
    def text(self):
        """Standard output with its line wrapping undone."""
        return " ".join(self.out.split())

    @property
    def results(self):
        return json.loads((self.folder / "out/results.json").read_text())

    @property
    def outcomes(self):
        return {trial["case"]: trial["outcome"] for trial in self.results["trials"]}

    @property
    def verdicts(self):
        return [verdict for trial in self.results["trials"] for verdict in trial["verdicts"]]

    def requirement(self, name):
        return next(each for each in self.results["requirements"] if each["id"] == name)


@pytest.fixture
def repository():
    return REPOSITORY


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file into the test's own working folder."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        file = tmp_path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            file.write_bytes(content)
        else:
            text = textwrap.dedent(content).lstrip("\n") if isinstance(content, str) else json.dumps(content, indent=1)
            file.write_bytes(text.encode())
        return file

    return write


@pytest.fixture
def handrail(write, tmp_path, monkeypatch, capsys):
    """Runs the command line in this process, in the test's own working folder."""

    def handrail(*arguments):
        monkeypatch.setattr(sys, "argv", ["handrail", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main()
        return Finished(stopped.value.code or 0, *capsys.readouterr(), tmp_path)

    return handrail


@pytest.fixture
def run_suite(write, handrail):
    """Runs a suite that is given as YAML text or as data."""

    def run_suite(suite, *options):
        write("suite.yaml", suite)
        return handrail("run", "suite.yaml", "--out", "out", *options)

    return run_suite


@pytest.fixture
def start(write):
    """Starts the command line as a process of its own, which ends with the test."""
    processes = []

    def start(*arguments, **options):
        piped = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen([sys.executable, "-m", "handrail", *map(str, arguments)], **piped | options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def program():
    """Finds a program. Without it, a test fails in CI on Linux, where `.ci/run` installs it, and otherwise skips."""

    def program(name):
        if found := shutil.which(name):
            return found
        is_required = os.environ.get("CI") and sys.platform == "linux"
        return (pytest.fail if is_required else pytest.skip)(f"needs the program {name}")

    return program


@pytest.fixture
def live_model():
    """The settings of a real model. `.ci/run` serves one where it can."""
    if not (url := os.environ.get("HANDRAIL_LIVE_URL")):
        pytest.skip("needs a real model at HANDRAIL_LIVE_URL")
    return {"base_url": url, "model": os.environ.get("HANDRAIL_LIVE_MODEL", "local"), "timeout": 300}


@pytest.fixture(scope="session")
def claude_code():
    """A client that was installed for the tests. One that is on the machine is never looked for."""
    if not (client := os.environ.get("HANDRAIL_TEST_CLAUDE_CODE")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs HANDRAIL_TEST_CLAUDE_CODE: see .ci/coding-agent")
    return client
