"""`results.json`, with one trial on each line."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, with_config
from pydantic_core import to_json

from handrail.core.conversation import Attempt, Message
from handrail.core.text import IN_JSON, escape_commands
from handrail.core.trial import CaseTrials, Evidence, PlannedCase, Review, Trial, TrialVerdict
from handrail.core.verdict import Outcome
from handrail.results.decision import RequirementResult
from handrail.results.reports import attacks
from handrail.results.reports.changes import gate_json
from handrail.results.results_file import FORMAT, UnfinishedCase
from handrail.results.runs import Results
from handrail.results.variants import Variants


@with_config(ser_json_inf_nan="strings")
@dataclass(slots=True)
class _Line:
    """A trial as it is written. With its types known, that takes half the time."""

    id: str
    case: str
    case_hash: str
    tags: tuple[str, ...]
    repeat: int
    tool_path: str | None
    outcome: Outcome
    messages: tuple[Message, ...]
    verdicts: tuple[TrialVerdict, ...]
    attempts: tuple[Attempt, ...]
    reviews: tuple[Review, ...]
    notes: tuple[Review, ...]
    evidence: Evidence | None


_LINE = TypeAdapter(_Line)


def render(results: Results, cases: Iterable[CaseTrials]) -> Iterator[str]:
    run, release = results.run, results.release
    head = {
        "format": FORMAT,
        "run": run.id,
        "runs": [each.id for each in results.runs],
        "suite": run.suite,
        "variant": run.variant,
        "started": run.started,
        "decision": release.decision,
        "summary": results.summary,
        "counts": release.counts.as_json(),
        "partial": release.partial,
        "missing": release.missing,
        "repeats": sum(each.repeats for each in results.runs),
        "not_covered": [{"case": case, "tool_path": path, "reason": why} for case, path, why in run.not_covered],
        "stand_ins": run.stand_ins,
        "usage": results.usage.as_json(),
        "configuration": run.configuration,
        "requirements": [_requirement(result) for result in release.requirements],
        "baseline": gate_json(release.gate) if release.gate else None,
        **({"seed": run.seed, "attack": attacks.as_json(release.attacks)} if release.attacks else {}),
        "tags": {tag: counts.as_json() for tag, counts in release.tags.items()},
        "guards": {
            name: {"ran": each.ran, "fired": each.fired, "cases": each.cases} for name, each in results.guards.items()
        },
    }
    yield escape_commands(to_json(head, indent=2).decode(), IN_JSON).removesuffix("\n}") + ',\n  "trials": ['
    separator, unfinished = "\n    ", []
    for each in cases:
        lines = ""
        for trial in each.trials:
            lines += separator + _LINE.dump_json(_trial(each.case, trial)).decode()
            separator = ",\n    "
        if len(each.trials) < (it := each.case).repeats:
            unfinished.append(UnfinishedCase(it.id, it.hash, it.requirements, it.tags, it.tool_path, it.repeats))
        yield escape_commands(lines, IN_JSON)
    yield "\n  ]"
    yield from _list("unfinished", map(to_json, unfinished))
    yield from _list("earlier_attempts", (_LINE.dump_json(_trial(*each)) for each in results.earlier_attempts()))
    yield "\n}\n"


def _list(key: str, lines: Iterable[bytes]) -> Iterator[str]:
    yield f',\n  "{key}": ['
    for number, line in enumerate(lines):
        yield escape_commands(f"{',' * bool(number)}\n    {line.decode()}", IN_JSON)
    yield "\n  ]"


def render_variants(variants: Variants) -> Iterator[str]:
    """The trials are in each variant's own file."""
    head = {
        "format": FORMAT,
        "run": variants.run.id,
        "suite": variants.run.suite,
        "started": variants.run.started,
        "decision": variants.decision,
        "summary": variants.summary,
        "partial": any(results.release.partial for results in variants.each.values()),
        "missing": sum(results.release.missing for results in variants.each.values()),
        "usage": variants.usage.as_json(),
        "variants": {
            name: {
                "run": results.run.id,
                "decision": results.decision,
                "counts": results.release.counts.as_json(),
                "usage": results.usage.as_json(),
                "requirements": [_requirement(result) for result in results.release.requirements],
            }
            for name, results in variants.each.items()
        },
        "differences": [
            {"requirement": name, "variants": pair, "p_value": it.p_value, "could_be_chance": it.could_be_chance}
            for name, pairs in variants.changes.items()
            for pair, it in pairs.items()
        ],
    }
    yield escape_commands(to_json(head, indent=2).decode(), IN_JSON) + "\n"


def _requirement(result: RequirementResult) -> dict[str, Any]:
    return {
        "id": result.requirement.id,
        "rule": result.requirement.rule,
        "tolerance": float(result.requirement.tolerance / 100),
        "decision": result.decision,
        "counts": result.counts.as_json(),
        "cases": result.cases,
        "interval": result.interval,
        "proof": result.proof,
        "pass_k": result.pass_k,
        "always_failing": result.always_failing,
        "flaky": result.flaky,
        "checks": {label: counts.as_json() for label, counts in result.checks.items()},
    }


def _trial(case: PlannedCase, trial: Trial) -> _Line:
    return _Line(
        id=trial.id,
        case=case.id,
        case_hash=case.hash,
        tags=case.tags,
        repeat=trial.repeat,
        tool_path=case.tool_path,
        outcome=trial.outcome,
        messages=trial.transcript.messages,
        verdicts=trial.verdicts,
        attempts=trial.transcript.attempts,
        reviews=trial.reviews,
        notes=trial.notes,
        evidence=trial.evidence,
    )
