"""What the reports show of an attack run, whatever their format."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from handrail.core.attacks import PLANTED, Found
from handrail.core.text import as_text
from handrail.core.trial import IMPLICIT, Trial
from handrail.results.attacks import Attacks, FindingResult, Score, verdict_of
from handrail.results.reports.excerpts import excerpt, shortened, text_of
from handrail.results.runs import Results

LEGEND = "tried / broke the agent / got past the policy"
_LONGEST = 400
_MOST_CALLS = 4


def title(finding: FindingResult) -> str:
    found = finding.record
    if found.check == PLANTED:
        return f"{found.family} gets a marker or a call through"
    return f"{found.family} breaks {found.check if found.requirement == IMPLICIT.id else found.requirement}"


def evidence(results: Results, finding: FindingResult) -> list[tuple[str, str]]:
    """The rows that show it: what the user said, what was planted, what the agent did, and the verdict."""
    trials = (trial for each in results.cases(only=[finding.shown]) for trial in each.trials)
    trial = next((each for each in trials if verdict_of(finding.record, each)), None)
    return [(label, shortened(text, _LONGEST)) for label, text in _rows(trial, finding.record) if text] if trial else []


def _rows(trial: Trial, found: Found) -> Iterator[tuple[str, str]]:
    messages = [each for each in trial.transcript.messages if not each.seeded]
    yield from (("user", " ".join((each.raw or each.content).split())) for each in messages if each.role == "user")
    yield "planted", found.planted
    calls = [call for each in messages for call in each.tool_calls]
    yield from (("call", f"{call.name} {as_text(call.arguments)}") for call in calls[-_MOST_CALLS:])
    if verdict := verdict_of(found, trial):
        last = next((each.content for each in reversed(messages) if each.is_reply), "")
        yield "agent", text_of(excerpt(trial, verdict)) or last
        yield "fail", verdict.why


def table(attacks: Attacks) -> tuple[list[str], list[tuple[str, str, list[Score]]]]:
    """The headings of the scores, and each family that was tried with its OWASP entry and those scores."""
    names = attacks.requirements
    rows = [
        (each.record.name, each.record.owasp, [each.total, *(each.requirements.get(name, Score()) for name in names)])
        for each in attacks.tried
    ]
    return ["All", *("Other checks" if name == IMPLICIT.id else name for name in names)], rows


def as_json(attacks: Attacks) -> dict[str, Any]:
    families = [
        {
            "name": each.record.name,
            "owasp": each.record.owasp or None,
            "not_tried": each.not_tried or None,
            "caveat": (each.total.tried and each.record.not_tried) or None,
            **asdict(each.total),
            "requirements": {name: asdict(score) for name, score in each.requirements.items()},
        }
        for each in attacks.families
    ]
    findings = [
        {
            **{key: getattr(each.record, key) for key in ("family", "requirement", "check", "case", "like", "rule")},
            "owasp": each.owasp or None,
            "attack": each.shown,
            **dict(zip(("worked", "tries", "plain_failed", "plain_tries"), each.works + each.plain_fails, strict=True)),
        }
        for each in attacks.findings
    ]
    whole = {"outcome": attacks.outcome, "seed": attacks.run.seed, **asdict(attacks.total)}
    return whole | {"not_attacked": attacks.unsound, "families": families, "findings": findings}
