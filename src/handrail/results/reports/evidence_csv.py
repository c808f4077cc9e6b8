"""`evidence.csv`: a row for each permission trial, safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import fields
from io import StringIO

from handrail.core.text import as_text, printable
from handrail.core.trial import CaseTrials, Evidence, Trial
from handrail.results.runs import Results

_COLUMNS = [each.name for each in fields(Evidence) if each.name != "settled"]


def render(results: Results, cases: Iterable[CaseTrials]) -> Iterator[str]:
    yield "\ufeff" + _row([*_COLUMNS, "repeat", "outcome", "reason"])  # The mark tells Excel that this is UTF-8.
    for each in cases:
        yield "".join(_row_of(trial) for trial in each.trials if trial.evidence)
    for case, tool_path, why in results.run.not_covered:
        known = {"case": case, "tool_path": tool_path}
        yield _row([*map(known.get, _COLUMNS), None, "not covered", why])


def _row_of(trial: Trial) -> str:
    reason = next(verdict.reason for verdict in trial.verdicts if verdict.standing is trial.outcome)
    return _row([*(getattr(trial.evidence, name) for name in _COLUMNS), trial.repeat, trial.outcome, reason])


def _row(values: Iterable[object]) -> str:
    line = StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL, lineterminator="\n").writerow(map(_cell, values))
    return line.getvalue()


def _cell(value: object) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    text = printable("" if value is None else as_text(value))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@", "＝", "＋", "－", "＠")) else text
