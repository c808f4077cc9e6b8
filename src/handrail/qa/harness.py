"""The commands that run generated tests, in a folder that holds nothing but those and our own settings."""

import json
import sys
from pathlib import Path

from handrail.qa.browser import Browser
from handrail.workflow import WorkflowError

JUNIT = "junit.xml"
_ACTION_MILLISECONDS = 5_000
_NAVIGATION_MILLISECONDS = 30_000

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
        action=_ACTION_MILLISECONDS,
        navigation=_NAVIGATION_MILLISECONDS,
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
        "expect": {"timeout": _ACTION_MILLISECONDS},
        "outputDir": str(results / "artifacts"),
        "reporter": [["junit", {"outputFile": str(results / JUNIT)}]],
        "use": {
            "baseURL": url,
            "proxy": {"server": browser.proxy, "bypass": browser.bypass},
            "launchOptions": {"args": browser.flags, **executable},
            "actionTimeout": _ACTION_MILLISECONDS,
            "navigationTimeout": _NAVIGATION_MILLISECONDS,
            "trace": "retain-on-failure",
            "screenshot": "only-on-failure",
        },
    }
    (folder / "playwright.config.js").write_text(f"module.exports = {json.dumps(config)};\n", encoding="utf-8")
    (folder / "package.json").write_text("{}")  # These two end the search of the folders above.
    (folder / "tsconfig.json").write_text("{}")
    (folder / "node_modules").symlink_to(modules)
    return ["node", str(modules / "@playwright/test/cli.js"), "test"]
