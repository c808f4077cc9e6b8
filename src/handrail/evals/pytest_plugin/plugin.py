"""What pytest loads at start-up, in every project. The rest of Handrail is imported only once there is a suite."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

_RECORD = pytest.StashKey[dict[str, dict[str, str]]]()
"""By each suite or variant: under "runs" its run's id, which is empty if it could not start, and under "crashes" any
error of Handrail's own. Under "skipped", the suite of each case that pytest skipped, by its test's id. It is plain
data, since the workers of pytest-xdist send it home."""
_SUMMARY = pytest.StashKey[list[tuple[str, str]]]()
_FROM_WORKER = "handrail_runs"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("handrail", "Handrail suites").addoption
    add("--handrail-store", metavar="DIR", default=".handrail", help="Keep runs here (default: .handrail).")
    add("--handrail-out", metavar="DIR", help="Write each suite's reports to a folder of its own in DIR.")
    add("--handrail-formats", metavar="LIST", help="Which reports: any of json,junit,html,markdown,csv.")
    add("--handrail-set", metavar="KEY=VALUE", action="append", default=[], help="Change a key of every suite.")
    add("--handrail-no-cache", action="store_true", help="Ask the judges anew, and reuse no verdict.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "handrail: a case of a Handrail suite")
    config.stash[_RECORD] = {name: dict[str, str]() for name in ("runs", "crashes", "skipped")}
    if hasattr(config, "workeroutput"):  # What a worker of pytest-xdist sends home when it ends.
        config.workeroutput[_FROM_WORKER] = config.stash[_RECORD]


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.File | None:
    name = file_path.name
    if not (name.endswith(".suite.yaml") or (name == "suite.yaml" and parent.session.isinitpath(file_path))):
        return None
    from handrail.evals.pytest_plugin.suites import SuiteFile

    return SuiteFile.from_parent(parent, path=file_path, record=parent.config.stash[_RECORD])


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.skipped and report.when == "setup" and (suite := getattr(item, "handrail_suite", None)):
        item.config.stash[_RECORD]["skipped"][item.nodeid] = suite
    return report


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    for name, by_file in getattr(node, "workeroutput", {}).get(_FROM_WORKER, {}).items():
        node.config.stash[_RECORD][name].update(by_file)


def pytest_sessionfinish(session: pytest.Session) -> None:
    config = session.config
    if not any(config.stash[_RECORD].values()) or hasattr(config, "workeroutput"):
        return
    from handrail.evals.pytest_plugin.suites import conclude

    config.stash[_SUMMARY] = conclude(session, **config.stash[_RECORD])


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> Generator[None]:
    yield  # The decision comes last, below pytest's own list of failures.
    if lines := config.stash.get(_SUMMARY, None):
        terminalreporter.section("release decision")
        for text, colour in lines:
            terminalreporter.line(text, **({colour: True, "bold": True} if colour else {}))
