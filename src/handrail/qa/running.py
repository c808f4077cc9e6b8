"""Running generated tests, and reading what came of each from the runner's own report."""

import os
import re
import secrets
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal
from xml.etree import ElementTree

from handrail.qa.browser import Browser
from handrail.qa.credentials import VARIABLES, redact_files, redacted
from handrail.qa.folder import digest
from handrail.qa.generating import GeneratedTest
from handrail.qa.harness import JUNIT, prepare_playwright_test, prepare_pytest
from handrail.qa.rendering import TYPESCRIPT, language_of, step_at
from handrail.qa.script import EnterCredential
from handrail.workflow import Agent, Contract, Step, WorkflowError

_ATTACHMENT = re.compile(r"^\[\[ATTACHMENT\|(.+)\]\]$", re.MULTILINE)
_MOST_CHARACTERS = 2_000


class Batch(Contract):
    tests: list[GeneratedTest]


class TestResult(Contract):
    path: str
    title: str
    status: Literal["passed", "failed", "skipped", "broken"]
    """`broken` is a test that ended outside its steps, as when the browser did not start."""
    step: int | None = None
    error: str | None = None
    traces: Sequence[str] = ()
    screenshots: Sequence[str] = ()


class Run(Contract):
    id: str
    started: datetime
    ended: datetime
    exit_code: int
    passed: int
    failed: int
    skipped: int
    broken: int
    report: str
    tests: list[TestResult]
    refused: list[str]


def new_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


class Runner(Agent[Batch, Run]):
    name = "run"

    def __init__(self, root: Path, out: Path) -> None:
        self.root, self.out = root, out

    async def run(self, given: Batch, step: Step) -> Run:
        account = _account_for(given.tests)
        files = {test.path: digest(test.code) for test in given.tests}
        await step.approve("run_code", {"files": files, "base_url": step.project.base_url})
        run_id, started = new_id(), datetime.now(UTC)
        results = self.out / "runs" / run_id
        results.mkdir(parents=True)
        async with step.network() as network:
            browser = Browser(network.proxy)
            with TemporaryDirectory(prefix="qa-", ignore_cleanup_errors=True) as scratch:
                folder = Path(scratch, "tests")
                command = self._prepare(folder, results, given, step, browser)
                try:
                    environment = browser.environment | account | {"TMPDIR": scratch}
                    ran = await step.command(command, cwd=folder, env=environment)
                finally:
                    redact_files(results)
        try:
            cases = list(ElementTree.parse(results / JUNIT).iter("testcase"))
        except (OSError, ElementTree.ParseError):
            said = redacted((ran.stderr or ran.stdout).decode(errors="replace")).strip()[-_MOST_CHARACTERS:]
            raise WorkflowError(f"The test runner ended with code {ran.code} and no report: {said}") from None
        tested = [_result_of(test, cases, results) for test in given.tests]
        counts = Counter(each.status for each in tested)
        if ran.code and not (counts["failed"] or counts["broken"]):
            raise WorkflowError(f"No test failed, but the runner ended with code {ran.code}. See {results / JUNIT}.")
        return Run(
            id=run_id,
            started=started,
            ended=datetime.now(UTC),
            exit_code=ran.code,
            passed=counts["passed"],
            failed=counts["failed"],
            skipped=counts["skipped"],
            broken=counts["broken"],
            report=str(results / JUNIT),
            tests=tested,
            refused=[redacted(each) for each in network.refused],
        )

    def _prepare(self, folder: Path, results: Path, batch: Batch, step: Step, browser: Browser) -> list[str]:
        """Copies of the approved code are run, so no conftest, config or later edit has a say."""
        folder.mkdir()
        for test in batch.tests:
            (folder / Path(test.path).name).write_text(test.code, encoding="utf-8")
        if language_of(step.project) is TYPESCRIPT:
            return prepare_playwright_test(folder, results, step.project.base_url, browser, self.root)
        return prepare_pytest(folder, results, step.project.base_url, browser)


def _account_for(tests: list[GeneratedTest]) -> dict[str, str]:
    steps = [step for test in tests for step in test.script.steps]
    names = sorted({VARIABLES[step.credential] for step in steps if isinstance(step, EnterCredential)})
    if unset := [name for name in names if not os.environ.get(name)]:
        raise WorkflowError(f"The tests need the test account. Set {' and '.join(unset)}.")
    return {name: os.environ[name] for name in names}


def _result_of(test: GeneratedTest, cases: list[ElementTree.Element], results: Path) -> TestResult:
    file = Path(test.path)
    about = {"path": test.path, "title": test.scenario.title}
    own = [case for case in cases if case.get("classname") in (file.name, file.stem)]
    if not own:
        return TestResult.model_validate(about | {"status": "broken", "error": "The runner did not report this test."})
    problems = [part for case in own for part in case if part.tag in ("failure", "error")]
    if not problems:
        skipped = any(case.find("skipped") is not None for case in own)
        return TestResult.model_validate(about | {"status": "skipped" if skipped else "passed"})
    # pytest writes `test_a.py:9: in test_a`, and Playwright `at /folder/a.spec.ts:9:5`.
    place = re.search(rf"^(?:\s+at .*/)?{re.escape(file.name)}:(\d+):(?: in |\d+$)", problems[0].text or "", re.M)
    index = step_at(int(place[1]), test.code, test.script) if place else None
    attached = [each for case in own for each in _attachments(case, results)]
    return TestResult(
        path=test.path,
        title=test.scenario.title,
        status="broken" if index is None else "failed",
        step=index,
        error=redacted((problems[0].text or "").strip())[:_MOST_CHARACTERS],
        traces=[each for each in attached if each.endswith(".zip")],
        screenshots=[each for each in attached if each.endswith(".png")],
    )


def _attachments(case: ElementTree.Element, results: Path) -> list[str]:
    from_pytest = [each.attrib["value"] for each in case.iter("property")]
    return [str(results / each) for each in from_pytest + _ATTACHMENT.findall(case.findtext("system-out", ""))]
