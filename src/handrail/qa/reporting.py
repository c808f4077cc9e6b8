"""A report as text, Markdown and JSON, none of which holds a secret."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from handrail.qa.credentials import redacted
from handrail.qa.planning import Requirement
from handrail.qa.report import Report

_COLUMNS = ("Requirement", "Scenario", "Test", "Result")


def as_text(report: Report) -> str:
    lines = []
    for requirement in report.requirements:
        lines.append(f"{requirement.id}  {requirement.text}")
        lines += ["  " + "  ".join(filter(None, row)) for row in _rows(report, requirement)]
    for each in report.scenarios:
        if details := each.details():
            lines += ["", f"{each.scenario.id}:", *_indented(details)]
    return redacted("\n".join([*lines, "", report.summary]).lstrip("\n"))


def _as_markdown(report: Report) -> str:
    rows = [(f"{each.id} {each.text}", *row) for each in report.requirements for row in _rows(report, each)]
    lines = [f"# QA run {report.id}", "", _inert(report.summary), "", _table_row(_COLUMNS), "|---|---|---|---|"]
    lines += map(_table_row, rows)
    for each in report.scenarios:
        if details := each.details():
            lines += ["", f"## {each.scenario.id}", "", *_indented(details)]
    return "\n".join(lines) + "\n"


def _as_data(report: Report) -> dict[str, Any]:
    return {
        "format": 1,
        "run": report.id,
        "decision": report.decision,
        "summary": report.summary,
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


def write_report(report: Report, folder: Path) -> None:
    (folder / "results.json").write_text(json.dumps(_redacted_data(_as_data(report)), indent=1), encoding="utf-8")
    (folder / "report.md").write_text(_as_markdown(report), encoding="utf-8")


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


def _redacted_data(data: object) -> object:
    if isinstance(data, dict):
        return {key: _redacted_data(value) for key, value in data.items()}
    if isinstance(data, list):
        return [_redacted_data(each) for each in data]
    return redacted(data) if isinstance(data, str) else data
