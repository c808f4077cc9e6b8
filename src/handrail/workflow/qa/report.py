"""From requirement to scenario to test to result: as a stored run, and as text, Markdown and JSON with no secret."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from handrail import __version__
from handrail.core import trial
from handrail.core.conversation import Message
from handrail.core.findings import Finding
from handrail.core.identity import fingerprint
from handrail.core.masker import Masker
from handrail.core.text import IN_JSON, escape_commands, map_leaves, printable, well_formed
from handrail.core.trial import Mark, PlannedCase, Run, Transcript, Trial, TrialVerdict
from handrail.core.verdict import Outcome, worst
from handrail.evals.runner.runs import new_run_id
from handrail.results.reports.formats import ReportFiles
from handrail.results.runs import Results
from handrail.store import Store
from handrail.store.runs import Ended
from handrail.workflow import Project
from handrail.workflow.qa.credentials import redacted
from handrail.workflow.qa.generator import GeneratedTest
from handrail.workflow.qa.planner import Requirement, Scenario
from handrail.workflow.qa.runner import TestResult, TestRun
from handrail.workflow.qa.script import Expectation, lines_before_steps

_OUTCOMES = {"passed": Outcome.PASS, "failed": Outcome.FAIL, "broken": Outcome.ERROR, "skipped": Outcome.NOT_EXERCISED}
_WORKFLOW = "workflow"
_LEFT_OVER = (
    "Its steps were also taken while it was written. If the application keeps what they did, see that the project's "
    "`reset` undoes it."
)


@dataclass
class Progress:
    """How far a scenario got."""

    scenario: Scenario
    test: GeneratedTest | None = None
    result: TestResult | None = None
    error: str | None = None
    repairs: list[str] = field(default_factory=list)

    @property
    def outcome(self) -> Outcome:
        if self.result:
            return _OUTCOMES[self.result.status]
        return Outcome.ERROR if self.error else Outcome.NOT_EXERCISED

    @property
    def status(self) -> str:
        if self.result:
            return self.result.status
        return "not generated" if self.error else "not run" if self.scenario.automatable else "not automated"

    @property
    def reason(self) -> str:
        """Why it has its outcome, in one line."""
        if not (self.test and self.result):
            return f"{self.status}: {self.error}" if self.error else self.status
        if (index := self.result.step) is None:
            return f"{self.test.path}: {self.status}"
        step = " ".join(map(str, self.test.script.steps[index].model_dump().values()))
        return f"{self.test.path}: {self.status} at step {index + 1}, {step}"

    def details(self) -> list[str]:
        found = [self.result.error, *self.result.traces, *self.result.screenshots] if self.result else []
        left_over = self.test and self.test.explored and self.outcome is Outcome.FAIL and _LEFT_OVER
        return [each for each in (self.error, *self.repairs, *found, left_over) if each]


@dataclass
class Report:
    """It is filled in as the workflow goes, so that a stop keeps the work so far."""

    project: Project
    story_file: Path
    story: str
    id: str = field(default_factory=new_run_id)
    started: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    requirements: list[Requirement] = field(default_factory=list)
    scenarios: list[Progress] = field(default_factory=list)
    runs: list[TestRun] = field(default_factory=list)
    refused: set[str] = field(default_factory=set)
    stopped: str | None = None
    found: list[Finding] = field(default_factory=list)
    """What the policy's guards found on the way, which no record may hold."""

    def covering(self, requirement: Requirement) -> list[Progress]:
        return [each for each in self.scenarios if requirement.id in each.scenario.requirements]

    def outcome(self, requirement: Requirement) -> Outcome:
        return worst(each.outcome for each in self.covering(requirement))


def store_run(report: Report, store: Store) -> Results:
    """Stores it as an ordinary run, with a case for each scenario. The release decision follows from that run."""
    project, model = report.project, report.project.model
    assert model, "require_ready refuses a project without one"
    rules = {each.id: each.text for each in report.requirements}
    cases = [_scenario_case(each, rules, report.id) for each in report.scenarios]
    if report.stopped:
        rules[_WORKFLOW] = "The workflow runs to its end."
        verdict = TrialVerdict(_WORKFLOW, "", _WORKFLOW, None, Outcome.ERROR, well_formed(redacted(report.stopped)))
        transcript = Transcript((Message("tool", f"Run {report.id} stopped.", failed=True),))
        cases.append((PlannedCase(_WORKFLOW, _WORKFLOW, (_WORKFLOW,)), Trial(_WORKFLOW, 1, (verdict,), transcript)))
    run = Run(
        id=report.id,
        started=report.started,
        suite=f"qa-{well_formed(report.story_file.stem)}",
        file=store.relative(report.story_file),
        requirements=tuple(trial.Requirement(name, redacted(rule), Decimal(0)) for name, rule in rules.items()),
        repeats=1,
        configuration={
            "handrail": __version__,
            "story": fingerprint(redacted(report.story)),
            "base_url": redacted(project.base_url),
            "language": project.language,
            "model": model.identity(),
        },
        stand_ins=("model",) if model.stand_in else (),
    )
    store.hide([*model.credentials(), *report.found])
    run = store.add_run(run, [case for case, _ in cases])
    store.add_trials(run, [Ended(position, ended) for position, (_, ended) in enumerate(cases)])
    return Results(store, run)


def _scenario_case(progress: Progress, rules: Mapping[str, str], run: str) -> tuple[PlannedCase, Trial]:
    """Its messages are the scenario, the test that the model made of it, and what came of that test."""
    scenario, test = progress.scenario, progress.test
    requirements = tuple(dict.fromkeys(scenario.requirements))
    steps = [f"{number}. {each.action} Expected: {each.expected}" for number, each in enumerate(scenario.steps, 1)]
    asked = redacted("\n".join([scenario.title, *scenario.preconditions, *steps]))
    # No hash covers the application. With the run's id here, a review counts for this run and is never inherited.
    ended = "\n".join([f"Run {run}: {progress.status}", *progress.details()])
    code, marks = redacted(test.code) if test else "", tuple[Mark, ...]()
    if test and progress.result and progress.result.step is not None:
        *before, line = code.splitlines(keepends=True)[: lines_before_steps(code) + progress.result.step + 1]
        start = sum(map(len, before))
        marks = (Mark(1, start, start + len(line.rstrip())),)
    messages = (
        Message("user", asked),
        *([Message("assistant", code)] if test else []),
        Message("tool", well_formed(redacted(ended)), failed=progress.outcome in (Outcome.FAIL, Outcome.ERROR)),
    )
    # Two runs are compared where their tests expect the same. A repair changes only actions.
    expectations = [each for each in test.script.steps if isinstance(each, Expectation)] if test else []
    check_hash = fingerprint(expectations) if test else ""
    verdicts = tuple(
        TrialVerdict("browser test", check_hash, name, 1, progress.outcome, redacted(progress.reason), marks)
        for name in requirements
    )
    case_hash = fingerprint([asked, [redacted(rules[name]) for name in requirements]])
    case = PlannedCase(scenario.id, case_hash, requirements, (scenario.priority,))
    return case, Trial(scenario.id, 1, verdicts, Transcript(messages))


def _summary(report: Report, results: Results) -> str:
    sentences = [results.summary]
    if report.stopped:
        sentences.append(f"The workflow stopped. {report.stopped}")
    if origins := sorted({"/".join(url.split("/")[:3]) for url in report.refused}):
        sentences.append(f"The browser was kept from {', '.join(origins)}.")
    return " ".join(sentences)


_COLUMNS = ("Requirement", "Scenario", "Test", "Result")


def as_text(report: Report, results: Results) -> str:
    lines = []
    for requirement in report.requirements:
        lines.append(f"{requirement.id}  {requirement.text}")
        lines += ["  " + "  ".join(filter(None, row)) for row in _rows(report, requirement)]
    for each in report.scenarios:
        if details := each.details():
            lines += ["", f"{each.scenario.id}:", *_indented(details)]
    return Masker(report.found).text(redacted("\n".join([*lines, "", _summary(report, results)]).lstrip("\n")))


def _as_markdown(report: Report, results: Results) -> str:
    rows = [(f"{each.id} {each.text}", *row) for each in report.requirements for row in _rows(report, each)]
    lines = [
        f"# QA run {report.id}",
        "",
        _inert(_summary(report, results)),
        "",
        _table_row(_COLUMNS),
        "|---|---|---|---|",
    ]
    lines += map(_table_row, rows)
    for each in report.scenarios:
        if details := each.details():
            lines += ["", f"## {each.scenario.id}", "", *_indented(details)]
    return "\n".join(lines) + "\n"


def _as_data(report: Report, results: Results) -> dict[str, Any]:
    return {
        "format": 1,
        "run": report.id,
        "decision": results.release.decision,
        "summary": _summary(report, results),
        "project": report.project.model_dump(mode="json"),
        "stopped": report.stopped,
        "refused": sorted(report.refused),
        "uncovered": [each.id for each in report.requirements if not report.covering(each)],
        "requirements": [
            each.model_dump()
            | {"outcome": report.outcome(each), "scenarios": [one.scenario.id for one in report.covering(each)]}
            for each in report.requirements
        ],
        "scenarios": [
            each.scenario.model_dump()
            | {"test": each.test and each.test.path, "outcome": each.outcome, "status": each.status}
            | {"error": each.error or (each.result and each.result.error), "repairs": each.repairs}
            for each in report.scenarios
        ],
        "runs": [each.model_dump(mode="json") for each in report.runs],
    }


def write_report(report: Report, results: Results, folder: Path) -> None:
    masked = Masker(report.found).text
    data = map_leaves(lambda leaf: masked(redacted(leaf)) if isinstance(leaf, str) else leaf, _as_data(report, results))
    as_json = escape_commands(json.dumps(data, indent=1), IN_JSON)
    report_files(folder).replace({"json": [as_json], "markdown": [printable(masked(_as_markdown(report, results)))]})


def report_files(folder: Path) -> ReportFiles:
    return ReportFiles(folder, ["json", "markdown"])


def _rows(report: Report, requirement: Requirement) -> list[tuple[str, str, str]]:
    rows = [
        (f"{each.scenario.id} {each.scenario.title}", each.test.path if each.test else "", each.status)
        for each in report.covering(requirement)
    ]
    return rows or [("", "", "no scenario covers it")]


def _indented(texts: list[str]) -> Iterator[str]:
    return (f"    {line}" for text in texts for line in redacted(text).splitlines())


def _table_row(cells: tuple[str, ...]) -> str:
    return f"| {' | '.join(map(_inert, cells))} |"


def _inert(text: str) -> str:
    """One line that Markdown shows as it is."""
    return re.sub(r"[\\`*_\[\]<>|&~@]|:(?=//)", r"\\\g<0>", " ".join(redacted(text).split()))
