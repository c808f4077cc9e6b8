"""The runs of a suite's variants, side by side."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from handrail.core.text import listing
from handrail.core.trial import CaseTrials, Run
from handrail.core.verdict import Outcome, worst
from handrail.results.baseline import BaselineOutcomes, gate_between
from handrail.results.decision import Readiness, RequirementResult, worst_decision
from handrail.results.gate import RateChange
from handrail.results.runs import Results
from handrail.results.statistics import LEVEL, sign_flip
from handrail.results.summary import shown_name
from handrail.results.usage import RunUsage, cost_text, latency_text
from handrail.store import Store

_VERBS = {Readiness.BLOCK: "Do not ship", Readiness.INCONCLUSIVE: "Not ready to decide", Readiness.SHIP: "Ship"}
_SIGNS = {Readiness.BLOCK: "✕", Readiness.INCONCLUSIVE: "?", Readiness.SHIP: "✓"}


@dataclass(frozen=True, slots=True)
class Cell:
    text: str
    decision: Readiness | None = None

    @property
    def signed(self) -> str:
        """For where there may be no colour."""
        return f"{_SIGNS[self.decision]} {self.text}" if self.decision else self.text


@dataclass(frozen=True, slots=True)
class Row:
    """One thing about each variant, and whether they really differ in it."""

    label: str
    cells: Sequence[Cell]
    difference: str = ""


class Variants:
    """Each variant's results, by name. The decision is the worst of theirs."""

    def __init__(self, each: Sequence[Results]) -> None:
        self.each = {results.run.variant or results.run.suite: results for results in each}
        self.run = each[0].run

    @property
    def store(self) -> Store:
        return next(iter(self.each.values())).store

    @property
    def decision(self) -> Readiness:
        return worst_decision([results.decision for results in self.each.values()])

    @cached_property
    def sentences(self) -> list[str]:
        """Which variants can ship and which cannot, worst first."""
        named = {each: [name for name, it in self.each.items() if it.decision is each] for each in Readiness}
        said = [f"{_VERBS[decision]}: {listing(names, 20)}." for decision, names in named.items() if names]
        if scripted := [name for name, it in self.each.items() if it.run.stand_ins]:
            said.append(f"Stand-ins took part in {listing(scripted, 20)}, which says nothing about real models.")
        return said

    @property
    def summary(self) -> str:
        return " ".join(self.sentences)

    @cached_property
    def requirements(self) -> dict[str, dict[str, RequirementResult]]:
        """By requirement, its result in each variant that has it."""
        table: dict[str, dict[str, RequirementResult]] = {}
        for name, results in self.each.items():
            for result in results.release.requirements:
                table.setdefault(result.requirement.id, {})[name] = result
        return table

    @cached_property
    def rows(self) -> list[Row]:
        rows = [Row("Decision", [Cell(each.decision, each.decision) for each in self.each.values()])]
        for requirement, results in self.requirements.items():
            cells = [_passed(results.get(name)) for name in self.each]
            rows.append(Row(shown_name(requirement), cells, _difference(self.changes[requirement])))
        if len(self.requirements) > 1:
            releases = [each.release for each in self.each.values()]
            cells = [Cell(f"{each.counts.passed:,} of {each.planned:,}") for each in releases]
            rows.append(Row("All together", cells, self._whole_difference()))
        usages = [each.usage for each in self.each.values()]
        rows.append(Row("Calls", [Cell(f"{usage.total.calls:,}") for usage in usages]))
        rows.append(Row("Agent's latency", [Cell(latency_text(usage.roles["agent"])) for usage in usages]))
        rows.append(Row("Agent's cost", [Cell(cost_text(usage.roles["agent"])) for usage in usages]))
        if any(usage.total.calls > usage.roles["agent"].calls for usage in usages):
            rows.append(Row("Total cost", [Cell(cost_text(usage.total)) for usage in usages]))
        return rows

    @cached_property
    def usage(self) -> RunUsage:
        return RunUsage.sum_of([each.usage for each in self.each.values()])

    @cached_property
    def changes(self) -> dict[str, dict[tuple[str, str], RateChange]]:
        """By requirement, how each pair of variants that has it differs. All pairs share 5%, in both directions."""
        pairs = list(combinations(self.each, 2))
        changes: dict[str, dict[tuple[str, str], RateChange]] = {name: {} for name in self.requirements}
        outcomes = {name: BaselineOutcomes.of(each) for name, each in self.each.items() if pairs}
        for first, second in pairs:
            after, level = self.each[second].release, LEVEL / 2 / len(pairs)
            for name, change in gate_between(outcomes[first], after, outcomes[second].cases, level).changes.items():
                if first in self.requirements[name]:
                    changes[name][first, second] = change
        return changes

    @cached_property
    def case_names(self) -> list[str]:
        """First the cases on which the variants differ, and last those that all of them pass."""
        seen = {name: set(outcomes.values()) for name, outcomes in self._outcomes.items()}
        return sorted(seen, key=lambda name: (len(seen[name]) < 2, seen[name] == {Outcome.PASS}))

    @cached_property
    def _outcomes(self) -> dict[str, dict[str, Outcome | None]]:
        """By case and variant."""
        outcomes: dict[str, dict[str, Outcome | None]] = {}
        for name, results in self.each.items():
            for each in results.cases(transcripts=False):
                outcomes.setdefault(each.case.name, {})[name] = outcome_of(each)
        return outcomes

    def _whole_difference(self) -> str:
        """A few cases in each of several requirements may prove nothing alone, and a lot together."""
        tasks = {str([*map(each.run.configuration.get, ("checks", "cases"))]) for each in self.each.values()}
        sure = all({*outcomes.values()} <= {Outcome.PASS, Outcome.FAIL} for outcomes in self._outcomes.values())
        if len(tasks) > 1 or not sure or len({each.release.planned for each in self.each.values()}) > 1:
            return ""
        pairs, beats = list(combinations(self.each, 2)), []
        for first, second in pairs:
            passes = ((it.get(first) is Outcome.PASS, it.get(second) is Outcome.PASS) for it in self._outcomes.values())
            moves = Counter(later - earlier for earlier, later in passes)
            if 2 * sign_flip(moves) < LEVEL / len(pairs):
                beats.append((second, first) if moves[1] > moves[-1] else (first, second))
        differ = any(len({*outcomes.values()}) > 1 for outcomes in self._outcomes.values())
        return _ranking(beats) or "could be chance" * differ

    def cases(self, names: Sequence[str]) -> Iterator[tuple[str, list[CaseTrials | None]]]:
        """Each of these cases, with its trials in each variant."""
        found = [{each.case.name: each for each in results.cases(only=names)} for results in self.each.values()]
        return ((name, [each.get(name) for each in found]) for name in names)


def outcome_of(each: CaseTrials | None) -> Outcome | None:
    """None for a case that was not run, or not as often as was planned, unless it has failed."""
    outcome = worst(trial.outcome for trial in each.trials) if each and each.trials else None
    return None if each and outcome is Outcome.PASS and len(each.trials) < each.case.repeats else outcome


def _passed(result: RequirementResult | None) -> Cell:
    if result is None:
        return Cell("not required")
    unknown = f", {result.counts.unknown:,} unknown" * bool(result.counts.unknown)
    return Cell(f"{result.counts.passed:,} of {result.planned:,}{unknown}", result.decision)


def _difference(changes: Mapping[tuple[str, str], RateChange]) -> str:
    real = [(pair, change) for pair, change in changes.items() if change.is_worse or change.is_better]
    if real:
        return _ranking((first, second) if it.is_worse else (second, first) for (first, second), it in real)
    if any(not change.cases for change in changes.values()):
        return "not compared: their cases or checks differ"
    if any(change.is_unknown for change in changes.values()):
        return "unknown, since not all trials were checked"
    if any(move for change in changes.values() for move in change.moves):
        return "could be chance"
    return "none" if changes else ""


def _ranking(beats: Iterable[tuple[str, str]]) -> str:
    beaten: dict[str, list[str]] = {}
    for better, worse in beats:
        beaten.setdefault(better, []).append(worse)
    said = "; ".join(f"{name} beats {listing(others)}" for name, others in beaten.items())
    return said and f"{said}, beyond chance"


def results_of(store: Store, runs: Sequence[Run]) -> Results | Variants:
    """What one command made: a run, or one for each variant."""
    each = [Results(store, run) for run in runs]
    return Variants(each) if runs[0].group else each[0]
