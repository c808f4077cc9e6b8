"""`handrail compare`: what broke and what was fixed from one run to another."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from handrail.core.diff import diff_lines
from handrail.core.errors import InputError
from handrail.core.identity import differences
from handrail.core.text import counted, listing
from handrail.core.trial import CaseTrials, Evidence, Run
from handrail.core.verdict import Outcome, worst
from handrail.results.baseline import gate_between
from handrail.results.decision import Readiness
from handrail.results.gate import Gate, RateChange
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
    def mid_p(self) -> float:
        return mid_p(*self.better_and_worse)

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
    decisions = before.release.decision, after.release.decision
    comparison, labels = Comparison(before.run, after.run, decisions, gate_between(before, after)), dict[str, str]()
    earlier, proven_under, now_under = {}, dict[str, Evidence](), dict[str, Mapping[str, Any]]()
    for each in before.cases(transcripts=False):
        earlier[each.case.name] = (each.case.hash, _outcomes(each, labels))
        for evidence in _evidence(each):
            proven_under[each.case.name] = evidence
    for each in after.cases(transcripts=False):
        name, now = each.case.name, _outcomes(each, labels)
        now_under |= {evidence.tool_path: evidence.configuration for evidence in _evidence(each)}
        case_hash, then = earlier.pop(name, (None, {}))
        if case_hash == each.case.hash and then.keys() & now.keys():
            _compare_case(comparison, each, then, now)
        if then and now and case_hash == each.case.hash:
            comparison.other_checks.update(labels[check] for _, check in then.keys() ^ now.keys())
    for name, evidence in proven_under.items():
        if changed := differences(evidence.configuration, now_under.get(evidence.tool_path, evidence.configuration)):
            comparison.stale[name] = changed
    return comparison


def rate_changes(before: Results, after: Results, *, comparisons: int = 1) -> dict[str, RateChange]:
    """By requirement. Between equal agents, the chance that any difference is called real is at most 5%.

    That chance is shared by this number of `comparisons`, such as those of several variants with the first.
    """
    return gate_between(before, after, LEVEL / 2 / comparisons).changes


def _evidence(each: CaseTrials) -> list[Evidence]:
    return [trial.evidence for trial in each.trials if trial.evidence and trial.evidence.settled]


def _outcomes(each: CaseTrials, labels: dict[str, str]) -> _Outcomes:
    outcomes: _Outcomes = {}
    start = Outcome.PASS if len(each.trials) == each.case.repeats else Outcome.NOT_EXERCISED
    for verdict in (verdict for trial in each.trials for verdict in trial.verdicts):
        key, labels[verdict.check_hash] = (verdict.requirement, verdict.check_hash), verdict.check
        outcomes[key] = worst([outcomes.get(key, start), verdict.standing])
    # An error of the trial itself has no check, and leaves each pass for that requirement in doubt.
    for requirement in [requirement for requirement, check in outcomes if not check]:
        error = outcomes.pop((requirement, ""))
        outcomes.update({key: worst([seen, error]) for key, seen in outcomes.items() if key[0] == requirement})
    return outcomes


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
    if moved := [shown_name(name) for name, each in comparison.gate.changes.items() if not each.could_be_chance]:
        counts = f"Of {counted(comparison.compared, 'case')}, {better} fixed and {worse} broken."
        return f"{counts} The change in {listing(moved)} is unlikely to be chance."
    if not better and not worse:
        return f"Of {counted(comparison.compared, 'case')}, none is plainly better or worse."
    p, counts = comparison.mid_p, f"Of {counted(comparison.compared, 'case')}, {better} fixed and {worse} broken."
    if p >= LEVEL:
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
