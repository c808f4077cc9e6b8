"""`results.json`, with one trial on each line."""

from collections.abc import Iterable, Iterator
from dataclasses import fields
from typing import Any

from pydantic_core import to_json

from handrail.core.conversation import Message
from handrail.core.trial import CaseTrials, PlannedCase, Trial
from handrail.release import RequirementResult
from handrail.results import Results

FORMAT = 1
_MESSAGE_DEFAULTS = {each.name: each.default for each in fields(Message)}


def render(results: Results, cases: Iterable[CaseTrials]) -> Iterator[str]:
    run, release = results.run, results.release
    head = {
        "format": FORMAT,
        "run": run.id,
        "runs": [each.id for each in results.runs],
        "suite": run.suite,
        "started": run.started,
        "decision": release.decision,
        "summary": results.summary,
        "counts": release.counts.as_json(),
        "partial": release.partial,
        "missing": release.missing,
        "repeats": sum(each.repeats for each in results.runs),
        "not_covered": [{"case": case, "tool_path": path, "reason": why} for case, path, why in run.not_covered],
        "stand_ins": run.stand_ins,
        "configuration": run.configuration,
        "requirements": [_requirement(result) for result in release.requirements],
        "tags": {tag: counts.as_json() for tag, counts in release.tags.items()},
        "guards": {
            name: {"ran": each.ran, "fired": each.fired, "cases": each.cases} for name, each in results.guards.items()
        },
    }
    yield to_json(head, indent=2).decode().removesuffix("\n}") + ',\n  "trials": ['
    separator = "\n    "
    for each in cases:
        lines = ""
        for trial in each.trials:
            lines += separator + to_json(_trial(each.case, trial), inf_nan_mode="strings").decode()
            separator = ",\n    "
        yield lines
    yield "\n  ]\n}\n"


def _requirement(result: RequirementResult) -> dict[str, Any]:
    return {
        "id": result.requirement.id,
        "rule": result.requirement.rule,
        "tolerance": float(result.requirement.tolerance / 100),
        "decision": result.decision,
        "counts": result.counts.as_json(),
        "cases": result.cases,
        "interval": result.interval,
        "pass_k": result.pass_k,
        "always_failing": result.always_failing,
        "flaky": result.flaky,
        "checks": {label: counts.as_json() for label, counts in result.checks.items()},
    }


def _trial(case: PlannedCase, trial: Trial) -> dict[str, Any]:
    return {
        "id": trial.id,
        "case": case.id,
        "case_hash": case.hash,
        "tags": case.tags,
        "repeat": trial.repeat,
        "tool_path": case.tool_path,
        "outcome": trial.outcome,
        "messages": [_message(message) for message in trial.transcript.messages],
        "verdicts": trial.verdicts,
        "attempts": trial.transcript.attempts,
        "reviews": trial.reviews,
        "notes": trial.notes,
        "evidence": trial.evidence,
    }


def _message(message: Message) -> dict[str, Any]:
    return {
        name: value
        for name, default in _MESSAGE_DEFAULTS.items()
        if (value := getattr(message, name)) != default or name == "content"
    }
