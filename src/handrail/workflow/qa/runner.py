"""Running generated tests in a folder that holds nothing else, and reading the test runner's own report."""

import json
import re
import sys
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal
from xml.etree import ElementTree

from handrail.evals.runner.runs import new_run_id
from handrail.workflow import Agent, Contract, Step, WorkflowError
from handrail.workflow.qa.browser import ACTION_MILLISECONDS, NAVIGATION_MILLISECONDS, Browser
from handrail.workflow.qa.credentials import account, redact_files, redacted
from handrail.workflow.qa.explorer import reset
from handrail.workflow.qa.generator import GeneratedTest, digest
from handrail.workflow.qa.script import TYPESCRIPT, language_of, step_at, variables_in

JUNIT = "junit.xml"

_CONFTEST = """\
import pytest
from playwright.sync_api import expect

expect.set_options(timeout={action})


@pytest.fixture(scope="session")
def browser_type_launch_args():
    return {launch!r}


@pytest.fixture(scope="session")
def browser_context_args():
    return {context!r}


@pytest.fixture(autouse=True)
def timeouts(context):
    context.set_default_timeout({action})
    context.set_default_navigation_timeout({navigation})
"""


def prepare_pytest(folder: Path, results: Path, url: str, browser: Browser) -> list[str]:
    conftest = _CONFTEST.format(
        launch={"executable_path": browser.executable, "args": browser.flags},
        context={"base_url": url, "proxy": {"server": browser.proxy, "bypass": browser.bypass}},
        action=ACTION_MILLISECONDS,
        navigation=NAVIGATION_MILLISECONDS,
    )
    (folder / "conftest.py").write_text(conftest, encoding="utf-8")
    (folder / "pytest.ini").touch()  # It ends pytest's search of the folders above.
    return [
        *(sys.executable, "-m", "pytest", "--quiet", "--tb=short"),
        *("--disable-plugin-autoload", "-p", "pytest_playwright.pytest_playwright"),
        *("--tracing=retain-on-failure", "--screenshot=only-on-failure"),
        *(f"--output={results / 'artifacts'}", f"--junitxml={results / JUNIT}"),
    ]


def prepare_playwright_test(folder: Path, results: Path, url: str, browser: Browser, root: Path) -> list[str]:
    homes = (each / "node_modules" for each in (root, *root.parents))
    if not (modules := next((each for each in homes if (each / "@playwright/test").is_dir()), None)):
        raise WorkflowError("TypeScript tests need @playwright/test. Run: npm install --save-dev @playwright/test")
    executable = {"executablePath": browser.executable} if browser.executable else {}
    config = {
        "workers": 1,
        "timeout": 0,  # The policy's limit for a command applies.
        "expect": {"timeout": ACTION_MILLISECONDS},
        "outputDir": str(results / "artifacts"),
        "reporter": [["junit", {"outputFile": str(results / JUNIT)}]],
        "use": {
            "baseURL": url,
            "proxy": {"server": browser.proxy, "bypass": browser.bypass},
            "launchOptions": {"args": browser.flags, **executable},
            "actionTimeout": ACTION_MILLISECONDS,
            "navigationTimeout": NAVIGATION_MILLISECONDS,
            "trace": "retain-on-failure",
            "screenshot": "only-on-failure",
        },
    }
    (folder / "playwright.config.js").write_text(f"module.exports = {json.dumps(config)};\n", encoding="utf-8")
    (folder / "package.json").write_text("{}")  # These two end the search of the folders above.
    (folder / "tsconfig.json").write_text("{}")
    if sys.platform == "win32":
        import _winapi

        # Unlike a link, a junction needs no privilege.
        _winapi.CreateJunction(str(modules.resolve()), str(folder / "node_modules"))
    else:
        (folder / "node_modules").symlink_to(modules)
    return ["node", str(modules / "@playwright/test/cli.js"), "test"]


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


class TestRun(Contract):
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


class Runner(Agent[Batch, TestRun]):
    name = "run"

    def __init__(self, root: Path, out: Path) -> None:
        self.root, self.out = root, out

    async def run(self, given: Batch, step: Step) -> TestRun:
        credentials = account(name for test in given.tests for name in variables_in(test.script.steps))
        files = {test.path: digest(test.code) for test in given.tests}
        await step.approve("run_code", {"files": files, "base_url": step.project.base_url})
        run_id, started = new_run_id(), datetime.now(UTC)
        results = self.out / "runs" / run_id
        results.mkdir(parents=True)
        async with step.network() as network:
            browser = Browser(network.proxy)
            with TemporaryDirectory(prefix="qa-", ignore_cleanup_errors=True) as scratch:
                folder = Path(scratch, "tests")
                command = self._prepare(folder, results, given, step, browser)
                try:
                    environment = browser.environment | credentials | dict.fromkeys(("TMPDIR", "TEMP", "TMP"), scratch)
                    ran = await step.command(command, cwd=folder, env=environment)
                finally:
                    redact_files(results)
        await reset(step)
        try:
            cases = list(ElementTree.parse(results / JUNIT).iter("testcase"))
        except (OSError, ElementTree.ParseError):
            said = redacted((ran.stderr or ran.stdout).decode(errors="replace")).strip()[-_MOST_CHARACTERS:]
            raise WorkflowError(f"The test runner ended with code {ran.code} and no report: {said}") from None
        tested = [_result_of(test, cases, results) for test in given.tests]
        counts = Counter(each.status for each in tested)
        if ran.code and not (counts["failed"] or counts["broken"]):
            raise WorkflowError(f"No test failed, but the runner ended with code {ran.code}. See {results / JUNIT}.")
        return TestRun(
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
            (folder / Path(test.path).name).write_bytes(test.code.encode())
        if language_of(step.project) is TYPESCRIPT:
            return prepare_playwright_test(folder, results, step.project.base_url, browser, self.root)
        return prepare_pytest(folder, results, step.project.base_url, browser)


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
    pattern = rf"^(?:\s+at .*[/\\])?{re.escape(file.name)}:(\d+):(?: in |\d+$)"
    location = re.search(pattern, problems[0].text or "", re.M)
    index = step_at(int(location[1]), test.code, test.script) if location else None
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
