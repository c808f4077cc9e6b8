"""Results as rows: one for each verdict, or for each permission trial. As CSV they are safe in a spreadsheet."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import fields
from io import StringIO
from typing import Any

from handrail.core.conversation import turns
from handrail.core.text import as_text, printable
from handrail.core.trial import CaseTrials, Evidence, Run, Trial
from handrail.results.runs import Results
from handrail.results.variants import Variants

NOT_RUN = "not_run"
_COLUMNS = (
    "run", "variant", "case", "tool_path", "repeat", "tags", "requirement", "check", "turn",
    "outcome", "reviewed", "reason", "input", "reply", "seconds",
)  # fmt: skip
_EVIDENCE = [each.name for each in fields(Evidence) if each.name != "settled"]
_UTF8 = "\ufeff"  # Tells Excel the encoding.


def rows_of(run: Run, each: CaseTrials) -> Iterator[dict[str, Any]]:
    """A trial that did not run has a row too, so that a rate which is worked out from them counts it."""
    case = each.case
    about = {"run": run.id, "variant": run.variant, "case": case.id, "tool_path": case.tool_path}
    about = dict.fromkeys(_COLUMNS) | about | {"tags": ", ".join(case.tags)}
    for trial in each.trials:
        said = _exchanges(trial)
        for verdict in trial.verdicts:
            asked, reply, seconds = said[turn - 1 if 0 < (turn := verdict.turn or 0) <= len(said) else -1]
            yield about | {
                "repeat": trial.repeat,
                "requirement": verdict.requirement,
                "check": verdict.check,
                "turn": verdict.turn,
                "outcome": verdict.standing.value,
                "reviewed": verdict.reviewed is not None,
                "reason": verdict.review_reason or verdict.reason,
                "input": asked,
                "reply": reply,
                "seconds": seconds,
            }
    for repeat in sorted(set(range(1, case.repeats + 1)) - {trial.repeat for trial in each.trials}):
        for requirement in case.requirements:
            yield about | {"repeat": repeat, "requirement": requirement, "outcome": NOT_RUN, "reviewed": False}


def _exchanges(trial: Trial) -> list[tuple[str, str, float | None]]:
    """What the user and the agent said in each turn, and how long the agent took."""
    messages, said = trial.transcript.messages, []
    for indexes in turns(messages):
        turn = [messages[index] for index in indexes]
        user, agent = ("\n\n".join(it.content for it in turn if it.role == role and it.content) for role in _SPEAKERS)
        said.append((user, agent, sum(it.seconds or 0 for it in turn) or None))
    return said or [("", "", None)]


_SPEAKERS = ("user", "assistant")


def render(results: Results, cases: Iterable[CaseTrials]) -> Iterator[str]:
    yield _UTF8 + _line(_COLUMNS)
    for each in cases:
        yield "".join(_line(row.values()) for row in rows_of(results.run, each))


def render_variants(variants: Variants) -> Iterator[str]:
    yield _UTF8 + _line(_COLUMNS)
    for results in variants.each.values():
        yield from (_line(row.values()) for each in results.cases() for row in rows_of(results.run, each))


def render_evidence(results: Results, cases: Iterable[CaseTrials]) -> Iterator[str]:
    yield _UTF8 + _line([*_EVIDENCE, "repeat", "outcome", "reason"])
    for each in cases:
        yield "".join(_evidence_of(trial) for trial in each.trials if trial.evidence)
    for case, tool_path, why in results.run.not_covered:
        known = {"case": case, "tool_path": tool_path}
        yield _line([*map(known.get, _EVIDENCE), None, "not covered", why])


def _evidence_of(trial: Trial) -> str:
    reason = next(verdict.reason for verdict in trial.verdicts if verdict.standing is trial.outcome)
    return _line([*(getattr(trial.evidence, name) for name in _EVIDENCE), trial.repeat, trial.outcome, reason])


def _line(values: Iterable[object]) -> str:
    line = StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL, lineterminator="\n").writerow(map(_cell, values))
    return line.getvalue()


def _cell(value: object) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    text = printable("" if value is None else as_text(value))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@", "＝", "＋", "－", "＠")) else text
