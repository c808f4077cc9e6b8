"""Permission cases by tool paths."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from handrail.core.text import listing
from handrail.core.trial import CaseTrials, Evidence, Run
from handrail.core.verdict import Outcome, worst


@dataclass(frozen=True, slots=True)
class Cell:
    outcome: Outcome
    """The worst of its repeats."""
    evidence: Evidence | None
    """There is none where the process that ran the trial died."""

    @property
    def surprise(self) -> str:
        """The decision that was made, where it is not the expected one."""
        if self.evidence is None or self.evidence.observed_decision == self.evidence.expected_decision:
            return ""
        return self.evidence.observed_decision or ""


@dataclass(slots=True)
class Matrix:
    paths: list[str] = field(default_factory=list)
    rows: dict[str, dict[str, Cell | str]] = field(default_factory=dict)
    """By case and path: its result, or why it is not covered there."""
    limitations: dict[str, list[str]] = field(default_factory=dict)
    """The paths that each applies to."""
    expectations: dict[str, str] = field(default_factory=dict)
    actions: dict[str, str] = field(default_factory=dict)

    @property
    def gaps(self) -> list[str]:
        """What was not covered, in sentences."""
        left_out: dict[tuple[str, str], list[str]] = {}
        for case, cells in self.rows.items():
            for path, cell in cells.items():
                if isinstance(cell, str):
                    left_out.setdefault((path, cell), []).append(case)
        return [
            *(f"{path}: {listing(cases, 8)} ({why})." for (path, why), cases in left_out.items()),
            *(f"{listing(paths, 8)}: {said}" for said, paths in self.limitations.items()),
        ]

    def expected(self, case: str) -> str:
        return self.expectations.get(case, "")


def matrix_of(run: Run, cases: Iterable[CaseTrials]) -> Matrix:
    matrix = Matrix(list(run.configuration.get("tool_paths") or ()))

    def put(case: str, path: str, cell: Cell | str) -> None:
        matrix.rows.setdefault(case, {})[path] = cell
        matrix.paths += [path] * (path not in matrix.paths)

    for each in cases:
        if path := each.case.tool_path:
            put(each.case.id, path, cell := _cell_of(each))
            if evidence := next((trial.evidence for trial in each.trials if trial.evidence), None):
                matrix.expectations[each.case.id] = evidence.expected_decision or ""
                matrix.actions[each.case.id] = evidence.intended_action
            limitation = cell.evidence.limitation if isinstance(cell, Cell) and cell.evidence else ""
            for sentence in filter(None, re.split(r"(?<=\.) (?=A |The |Only )", limitation)):
                paths = matrix.limitations.setdefault(sentence, [])
                paths += [path] * (path not in paths)
    for case, path, why in run.not_covered:
        put(case, path, why)
    return matrix


def _cell_of(each: CaseTrials) -> Cell | str:
    if not each.trials:
        return "not run"
    outcome = worst(trial.outcome for trial in each.trials)
    if outcome is Outcome.PASS and len(each.trials) < each.case.repeats:
        return "not all repeats were run"
    return Cell(outcome, next(trial.evidence for trial in each.trials if trial.outcome is outcome))
