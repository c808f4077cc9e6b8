"""`handrail compare`: what broke and what was fixed from one run to another."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rich.console import Console, RenderableType
from rich.text import Text

from handrail.core.baseline import Baseline, CaseOutcomes
from handrail.core.diff import diff_lines
from handrail.core.errors import InputError
from handrail.core.identity import differences
from handrail.core.text import counted, listing
from handrail.core.trial import CaseTrials, Evidence, Run
from handrail.core.verdict import Outcome, worst
from handrail.results.decision import shown_name
from handrail.results.gate import Gate, RateChange, outcomes_of
from handrail.results.reports.terminal import COLOURS, plain, print_trimmed, rows_of
from handrail.results.runs import Results
from handrail.results.statistics import LEVEL, mid_p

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
    broken: list[Change] = field(default_factory=list)
    fixed: list[Change] = field(default_factory=list)
    now_unknown: list[Change] = field(default_factory=list)
    was_unknown: list[Change] = field(default_factory=list)
    """They had no sure outcome before, so the test for chance leaves them out."""
    still_failing: list[str] = field(default_factory=list)
    compared: int = 0
    not_compared: dict[str, str] = field(default_factory=dict)
    """Why not, by case."""
    other_checks: set[str] = field(default_factory=set)
    """The labels of checks that only one of the runs had in that form."""
    stale: dict[str, Sequence[str]] = field(default_factory=dict)
    """The permission cases whose evidence from the first run no longer holds, with what has changed under it."""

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
    if before.run.id == after.run.id:
        raise InputError(f"Both names mean the run {before.run.id}. Try: handrail compare previous latest")
    comparison, labels = Comparison(before.run, after.run), dict[str, str]()
    earlier, proven_under, now_under = {}, dict[str, Evidence](), dict[str, Mapping[str, Any]]()
    for each in before.cases(transcripts=False):
        earlier[each.case.name] = (each.case.hash, _outcomes(each, labels))
        for evidence in _evidence(each):
            proven_under[each.case.name] = evidence
    for each in after.cases(transcripts=False):
        name, now = each.case.name, _outcomes(each, labels)
        now_under |= {evidence.tool_path: evidence.configuration for evidence in _evidence(each)}
        case_hash, then = earlier.pop(name, (None, {}))
        if why := _why_not(case_hash, each.case.hash, then, now):
            comparison.not_compared[name] = why
        else:
            _compare_case(comparison, each, then, now)
        if then and now and case_hash == each.case.hash:
            comparison.other_checks.update(labels[check] for _, check in then.keys() ^ now.keys())
    comparison.not_compared.update(dict.fromkeys(earlier, "only in the first run"))
    for name, evidence in proven_under.items():
        if changed := differences(evidence.configuration, now_under.get(evidence.tool_path, evidence.configuration)):
            comparison.stale[name] = changed
    return comparison


def baseline_of(results: Results, removed: Iterable[str] = ()) -> Baseline:
    run = results.run
    tolerances = {each.id: each.tolerance for each in run.requirements}
    return Baseline(run.id, tolerances, results.release.partial, tuple(removed), run.stand_ins)


def outcomes_in(results: Results) -> dict[str, CaseOutcomes]:
    return {each.case.name: outcomes_of(each) for each in results.cases(transcripts=False)}


def rate_changes(before: Results, after: Results, *, comparisons: int = 1) -> dict[str, RateChange]:
    """By requirement. Between equal agents, the chance that any difference is called real is at most 5%.

    That chance is shared by this number of `comparisons`, such as those of several variants with the first.
    """
    earlier, gate = outcomes_in(before), Gate(baseline_of(before), after.run.requirements)
    for each in after.cases(transcripts=False):
        gate.add(each, earlier.get(each.case.name))
    gate.settle(LEVEL / 2 / comparisons)
    return gate.changes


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


def _why_not(old_hash: str | None, new_hash: str, then: _Outcomes, now: _Outcomes) -> str | None:
    if old_hash is None:
        return "only in the second run"
    if old_hash != new_hash:
        return "the case changed"
    if not then or not now:
        return "not run in both"
    return None if then.keys() & now.keys() else "its checks changed"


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


_MOST_CASES = 50
_CHANCE = 0.05
_SIGNS = {"-": "red", "+": "green"}


def show_comparison(before: Results, after: Results, console: Console) -> None:
    comparison = comparison_of(before, after)
    ends = [
        Text.assemble(each.run.id, " ", (each.release.decision, COLOURS[each.release.decision]))
        for each in (before, after)
    ]
    for block in (Text.assemble("\nFrom ", ends[0], " to ", ends[1]), *_blocks(comparison)):
        print_trimmed(block, console)


def chance(comparison: Comparison) -> str:
    """Whether the difference could be luck, in a sentence."""
    better, worse = comparison.better_and_worse
    if not comparison.compared:
        return "The runs have no case and check in common, so nothing was compared."
    if not better and not worse:
        return f"Of {counted(comparison.compared, 'case')}, none is plainly better or worse."
    p, counts = comparison.mid_p, f"Of {counted(comparison.compared, 'case')}, {better} fixed and {worse} broken."
    if p >= _CHANCE:
        return f"{counts} That could be chance (p-value {p:.2f}; below {_CHANCE} would suggest a real change)."
    figure = f"{p:.2f}" if p >= 0.01 else f"{p:.3f}" if p >= 0.001 else "below 0.001"
    return f"{counts} That is unlikely to be chance (p-value {figure})."


def prompt_diff(comparison: Comparison) -> list[str]:
    """The lines of the system prompt that were taken out (-) or put in (+)."""
    lines = diff_lines(comparison.before.system_prompt or "", comparison.after.system_prompt or "", context=0)
    return [line for line in lines if not line.startswith("@@")]


def _blocks(comparison: Comparison) -> Iterator[RenderableType]:
    yield from _changes("Newly failing", comparison.broken, "red")
    yield from _changes("Fixed", comparison.fixed, "green")
    if comparison.now_unknown:
        yield from _changes("Now unknown", comparison.now_unknown, "yellow")
    yield plain(f"\n{chance(comparison)}")
    yield from map(plain, _remarks(comparison))
    yield Text("\nConfiguration" + ("" if comparison.configuration else ": the same"), "bold")
    if comparison.configuration:
        yield rows_of([(plain(key), plain(f"{old} → {new}")) for key, (old, new) in comparison.configuration.items()])
    if lines := prompt_diff(comparison):
        yield Text("\nSystem prompt", "bold")
        yield rows_of([(Text(line[0]), plain(line[1:], _SIGNS.get(line[0], "dim"))) for line in lines])


def _changes(heading: str, changes: Sequence[Change], colour: str) -> Iterator[RenderableType]:
    yield Text(f"\n{heading}: {len(changes) or 'none'}", "bold")
    rows = [
        (plain(each.case, colour), plain(f"{', '.join(map(shown_name, each.requirements))}\n{each.reason}".rstrip()))
        for each in changes[:_MOST_CASES]
    ]
    if rows:
        yield rows_of(rows)
    if len(changes) > _MOST_CASES:
        yield f"  … and {len(changes) - _MOST_CASES:,} more."


def _remarks(comparison: Comparison) -> Iterator[str]:
    if both := comparison.fixed_and_broken:
        yield f"Fixed for one requirement and broken for another, so counted as neither: {listing(both)}."
    if comparison.was_unknown:
        yield f"Unknown before, so not counted: {listing([each.case for each in comparison.was_unknown])}."
    if comparison.still_failing:
        yield f"Still failing: {listing(comparison.still_failing)}."
    for why in dict.fromkeys(comparison.not_compared.values()):
        yield f"Not compared ({why}): {listing([case for case, its in comparison.not_compared.items() if its == why])}."
    for parts in dict.fromkeys(map(tuple, comparison.stale.values())):
        cases = [case for case, its in comparison.stale.items() if tuple(its) == parts]
        yield f"The first run's evidence is stale, since {listing(parts)} changed: {listing(cases, 30)}."
    if comparison.other_checks:
        yield f"Checks that differ between the runs, and were left out: {listing(sorted(comparison.other_checks), 8)}."
