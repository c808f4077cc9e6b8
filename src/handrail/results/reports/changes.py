"""The change from a baseline as a table's cells and as JSON, which every report of it shares."""

from collections.abc import Iterator
from typing import Any

from handrail.results.decision import gate_decision
from handrail.results.gate import Gate, RateChange
from handrail.results.summary import gate_sentences, p_text, shown_name

HEADINGS = ("Requirement", "Change", "Before", "After", "Cases", "p-value")
COLOURS = {"worse": "red", "newly failing": "red", "unknown": "yellow", "better": "green"}


def change_rows(gate: Gate) -> Iterator[tuple[str, ...]]:
    """What stops a release comes first."""
    for each in sorted(gate.changes.values(), key=lambda each: (not each.blocks, not each.is_unknown)):
        rates = ["" if rate is None else f"{rate:.1%}" for rate in (each.before, each.after)]
        p_value = p_text(each.one_sided) if each.has_moved else ""
        yield shown_name(each.requirement.id), _in_a_word(each), *rates, f"{each.cases:,}", p_value


def _in_a_word(change: RateChange) -> str:
    words = {
        "worse": change.is_worse,
        "newly failing": change.breaks_zero_tolerance,
        "unknown": change.is_unknown,
        "not compared": not change.cases,
        "better": change.is_better,
        "could be chance": change.has_moved or change.before != change.after,
    }
    return next((word for word, holds in words.items() if holds), "none")


def gate_json(gate: Gate) -> dict[str, Any]:
    return {
        "run": gate.baseline.run,
        "decision": gate_decision(gate),
        "summary": " ".join(gate_sentences(gate)),
        "compared": gate.compared,
        "requirements": [
            {
                "id": name,
                "change": _in_a_word(each),
                "before": each.before,
                "after": each.after,
                "cases": each.cases,
                "p_value": each.one_sided if each.sure else None,
                "newly_failing": each.newly_failing,
                "doubtful": [*each.doubtful],
            }
            for name, each in gate.changes.items()
        ],
        "removed_requirements": gate.removed_requirements,
        "removed": gate.baseline.removed,
        "added": gate.added,
        "not_compared": [{"case": case, "reason": why} for why, cases in gate.not_compared.items() for case in cases],
    }
