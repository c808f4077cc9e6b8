"""`handrail compare`: what broke and what was fixed from one run to another."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from handrail.core.baseline import CaseOutcomes
from handrail.core.diff import diff_lines
from handrail.core.errors import InputError
from handrail.core.identity import differences
from handrail.core.text import counted, listing
from handrail.core.trial import CaseTrials, Evidence, Run
from handrail.core.verdict import Outcome, worst
from handrail.results.baseline import BaselineOutcomes, case_outcomes, gate_between
from handrail.results.decision import Readiness
from handrail.results.gate import Gate, by_repeat
from handrail.results.results_file import ResultsFile
from handrail.results.runs import Results
from handrail.results.statistics import LEVEL, mid_p
from handrail.results.summary import p_text, shown_name

# A case's outcome for each requirement and check hash, over all its repeats.
_Outcomes = dict[tuple[str, str], Outcome]


@dataclass(frozen=True, slots=True)
class Change:
    """A case, and the requirements for which it changed."""

    case: str
    requirements: tuple[str, ...]
    reason: str = ""


@dataclass(slots=True)
class Comparison:
    """A case fails a requirement if any of its repeats does. Only checks that both runs had are compared."""

    before: Run
    after: Run
    decisions: tuple[Readiness, Readiness]
    gate: Gate
    broken: list[Change] = field(default_factory=list)
    fixed: list[Change] = field(default_factory=list)
    now_unknown: list[Change] = field(default_factory=list)
    was_unknown: list[Change] = field(default_factory=list)
    """They had no sure outcome before, so the test for chance leaves them out."""
    still_failing: list[str] = field(default_factory=list)
    compared: int = 0
    other_checks: set[str] = field(default_factory=set)
    """The labels of checks that only one of the runs had in that form."""
    stale: dict[str, Sequence[str]] = field(default_factory=dict)
    """The permission cases whose evidence from the first run no longer holds, with what has changed under it."""

    @property
    def not_compared(self) -> dict[str, str]:
        """Why not, by case."""
        return {case: why for why, cases in self.gate.left_out.items() for case in cases}

    @property
    def better_and_worse(self) -> tuple[int, int]:
        """How many cases only gained, and how many only lost."""
        fixed, broken = {each.case for each in self.fixed}, {each.case for each in self.broken}
        unsure = {each.case for each in self.was_unknown}
        return len(fixed - broken), len(broken - fixed - unsure)

    @property
    def fixed_and_broken(self) -> list[str]:
        fixed = {each.case for each in self.fixed}
        return [each.case for each in self.broken if each.case in fixed]

    @property
    def configuration(self) -> dict[str, tuple[Any, Any]]:
        """Each setting that differs, by its dotted key."""
        before, after = (
            dict(_flat({**run.configuration, "repeats": run.repeats})) for run in (self.before, self.after)
        )
        return {key: (before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)}


def comparison_of(before: Results, after: Results) -> Comparison:
    if before.run.id == after.run.id and not any(isinstance(each, ResultsFile) for each in (before, after)):
        raise InputError(f"Both names mean the run {before.run.id}. Try: handrail compare previous latest")
    earlier, later = BaselineOutcomes.of(before), case_outcomes(after)
    gate = gate_between(earlier, after.release, later)
    comparison = Comparison(before.run, after.run, (before.decision, after.decision), gate)
    labels, proven_under, now_under = dict[str, str](), dict[str, Evidence](), dict[str, Mapping[str, Any]]()
    for each in before.cases(transcripts=False):
        labels |= _labels(each)
        proven_under.update((each.case.name, evidence) for evidence in _evidence(each))
    for each in after.cases(transcripts=False):
        labels |= _labels(each)
        now_under |= {evidence.tool_path: evidence.configuration for evidence in _evidence(each)}
        if (old := earlier.cases.get(each.case.name)) and old.hash == each.case.hash:
            then, now = _by_check(old), _by_check(later[each.case.name])
            if then.keys() & now.keys():
                _compare_case(comparison, each, then, now)
            if then and now:
                comparison.other_checks.update(labels[check] for _, check in then.keys() ^ now.keys())
    for name, evidence in proven_under.items():
        if changed := differences(evidence.configuration, now_under.get(evidence.tool_path, evidence.configuration)):
            comparison.stale[name] = changed
    return comparison


def _evidence(each: CaseTrials) -> list[Evidence]:
    return [trial.evidence for trial in each.trials if trial.evidence and trial.evidence.settled]


def _labels(each: CaseTrials) -> dict[str, str]:
    return {verdict.check_hash: verdict.check for trial in each.trials for verdict in trial.verdicts}


def _by_check(case: CaseOutcomes) -> _Outcomes:
    return {
        (requirement, check): worst(by_repeat(checks, {check}))
        for requirement, checks in case.checks.items()
        for check in filter(None, checks)
    }


def _compare_case(comparison: Comparison, each: CaseTrials, then: _Outcomes, now: _Outcomes) -> None:
    comparison.compared += 1
    shared = [key for key in now if key in then]
    moves = {
        name: tuple(worst(run[key] for key in shared if key[0] == name) for run in (then, now))
        for name in dict.fromkeys(name for name, _ in shared)
    }
    passed, failed, unknown = {Outcome.PASS}, {Outcome.FAIL}, {Outcome.ERROR, Outcome.NOT_EXERCISED}
    for changes, was, became in [
        (comparison.broken, passed | unknown, failed),
        (comparison.fixed, failed, passed),
        (comparison.now_unknown, passed | failed, unknown),
        (comparison.was_unknown, unknown, passed | failed),
    ]:
        if names := tuple(name for name, (old, new) in moves.items() if old in was and new in became):
            changes.append(Change(each.case.name, names, _reason(each, names, became - passed)))
    if (Outcome.FAIL, Outcome.FAIL) in moves.values():
        comparison.still_failing.append(each.case.name)


def _reason(each: CaseTrials, requirements: Collection[str], outcomes: Collection[Outcome]) -> str:
    verdicts = (verdict for trial in each.trials for verdict in trial.verdicts)
    first = next((one for one in verdicts if one.requirement in requirements and one.standing in outcomes), None)
    return first.why if first else ""


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(prefix + key, value)]


def chance(comparison: Comparison) -> str:
    """Whether the difference could be luck, in a sentence."""
    better, worse = comparison.better_and_worse
    if not comparison.compared:
        return "The runs have no case and check in common, so nothing was compared."
    counts = f"Of {counted(comparison.compared, 'case')}, {better} fixed and {worse} broken."
    if moved := [shown_name(name) for name, each in comparison.gate.changes.items() if not each.could_be_chance]:
        return f"{counts} The change in {listing(moved)} is unlikely to be chance."
    if not better and not worse:
        return f"Of {counted(comparison.compared, 'case')}, none is plainly better or worse."
    if (p := mid_p(better, worse)) >= LEVEL:
        return f"{counts} That could be chance (p-value {p:.2f}; below {LEVEL} would suggest a real change)."
    return f"{counts} That is unlikely to be chance (p-value {p_text(p)})."


def prompt_diff(comparison: Comparison) -> list[str]:
    """The lines of the system prompt that were taken out (-) or put in (+)."""
    if any(
        run.system_prompt is None and run.configuration.get("system_prompt")
        for run in (comparison.before, comparison.after)
    ):
        return []  # A results.json has only its hash.
    lines = diff_lines(comparison.before.system_prompt or "", comparison.after.system_prompt or "", context=0)
    return [line for line in lines if not line.startswith("@@")]
