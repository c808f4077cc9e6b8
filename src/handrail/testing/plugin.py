"""What pytest loads at start-up, in every project. The rest of Handrail is imported only once there is a suite."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

RUNS = pytest.StashKey[dict[str, str]]()
"""The id of each suite's run, by the suite's file. It is empty for one that could not start."""
_SUMMARY = pytest.StashKey[list[tuple[str, str]]]()
_FROM_WORKER = "handrail_runs"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("handrail", "Handrail suites").addoption
    add("--handrail-store", metavar="DIR", default=".handrail", help="Keep runs here (default: .handrail).")
    add("--handrail-out", metavar="DIR", help="Write each suite's reports to a folder of its own in DIR.")
    add("--handrail-formats", metavar="LIST", help="Which reports: any of json,junit,html,markdown,csv.")
    add("--handrail-set", metavar="KEY=VALUE", action="append", default=[], help="Change a key of every suite.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "handrail: a case of a Handrail suite")
    config.stash[RUNS] = {}
    if hasattr(config, "workeroutput"):  # What a worker of pytest-xdist sends home when it ends.
        config.workeroutput[_FROM_WORKER] = config.stash[RUNS]


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.File | None:
    name = file_path.name
    if not (name.endswith(".suite.yaml") or (name == "suite.yaml" and parent.session.isinitpath(file_path))):
        return None
    from handrail.testing.collecting import SuiteFile

    return SuiteFile.from_parent(parent, path=file_path)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    node.config.stash[RUNS].update(getattr(node, "workeroutput", {}).get(_FROM_WORKER, {}))


def pytest_sessionfinish(session: pytest.Session) -> None:
    config = session.config
    if not config.stash[RUNS] or hasattr(config, "workeroutput"):
        return
    from handrail.testing.concluding import conclude

    config.stash[_SUMMARY], holds = conclude(config, config.stash[RUNS])
    if not holds and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> Generator[None]:
    yield  # The decision comes last, below pytest's own list of failures.
    if lines := config.stash.get(_SUMMARY, None):
        terminalreporter.section("release decision")
        for text, colour in lines:
            terminalreporter.line(text, **({colour: True, "bold": True} if colour else {}))
