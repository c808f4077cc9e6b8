"""A suite file as pytest's tests, one for each case."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import pytest

from handrail.core.problems import InputError
from handrail.files import UnsetVariable
from handrail.suite import Suite, load_suite
from handrail.testing.options import report_files, store_folder, worded
from handrail.testing.plugin import RUNS
from handrail.testing.running import SuiteRun


class SuiteFile(pytest.File):
    def collect(self) -> Iterator["CaseTest"]:
        try:
            files = report_files(self.config, self.path)
            if not self.config.getoption("collectonly"):
                files.clear()
            suite = self._load()
        except InputError as error:
            raise self.CollectError(worded(error)) from None
        self.add_marker("handrail")
        for case, tags in {each.id: each.tags for each in suite.plan}.items():
            test = CaseTest.from_parent(self, name=case, callobj=lambda: None)
            test.extra_keyword_matches.update(tags)
            yield test

    def _load(self) -> Suite:
        overrides = self.config.getoption("handrail_set")
        try:
            return load_suite(self.path, overrides)
        except UnsetVariable:
            # A fixture may yet set it, and a missing key should not stop the project's other tests.
            return load_suite(self.path, overrides, calls_agent=False)

    @cached_property
    def run(self) -> SuiteRun:
        """Only by the time that a test runs is it known which were selected."""
        selected = [each for each in self.session.items if each.parent is self]
        cases = [each.name for each in selected if not each.get_closest_marker("skip")]
        return SuiteRun(self.path, cases, store_folder(self.config), self.config.getoption("handrail_set"))


class CaseTest(pytest.Function):
    """A `Function`, so that the project's autouse fixtures apply, such as one that starts the agent."""

    parent: SuiteFile

    def runtest(self) -> None:
        run, most = self.parent.run, self.config.getoption("maxfail")
        try:
            run.complete(self.name, self._shared_folder(), max(most - self.session.testsfailed, 1) if most else None)
            finding = run.finding(self.name)
        except InputError as error:
            raise pytest.fail.Exception(worded(error), pytrace=False) from None
        finally:
            self.config.stash[RUNS][str(self.path)] = run.id or ""
        if finding and finding.tolerated:
            pytest.xfail(f"tolerated: {finding.headline}")
        if finding:
            pytest.fail(finding.text, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

    def _shared_folder(self) -> Path | None:
        """Under pytest-xdist, one that all the workers of this session see."""
        if not hasattr(self.config, "workerinput"):
            return None
        folders: pytest.TempPathFactory = self._request.getfixturevalue("tmp_path_factory")
        return folders.getbasetemp().parent
