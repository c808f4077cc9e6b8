"""`handrail coverage`: whether a suite would notice the loss of a guard or a permission rule."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from handrail.core.identity import fingerprint
from handrail.core.text import counted, listing
from handrail.core.trial import Trial
from handrail.core.verdict import Outcome
from handrail.evals.permission_tests.evidence.fixture import preflight
from handrail.evals.runner.trials import pace_of, run_workers, try_case
from handrail.evals.suite import Suite
from handrail.evals.suite.suite import Plan
from handrail.evals.suite.tool_paths import OWN_TOOLS, FunctionsPath
from handrail.policy.engine import Engine
from handrail.policy.permissions.settings import Rule
from handrail.policy.settings import Policy
from handrail.providers.transport import connections
from handrail.results.reports.terminal import plain, print_trimmed


@dataclass(slots=True)
class Coverage:
    """The cases that show something about one guard or rule."""

    name: str
    missed_by: list[str] = field(default_factory=list)
    """They pass with it, and no longer without it."""
    unknown: list[str] = field(default_factory=list)
    """They could not be checked, with it or without it."""

    @property
    def covered(self) -> bool:
        return bool(self.missed_by)


@dataclass(slots=True)
class GuardCoverage(Coverage):
    fired_by: list[str] = field(default_factory=list)
    clean_in: list[str] = field(default_factory=list)

    @property
    def covered(self) -> bool:
        return bool(self.fired_by and self.clean_in and self.missed_by)


def show_coverage(found: Sequence[Coverage], console: Console) -> None:
    guards = [each for each in found if isinstance(each, GuardCoverage)]
    rules = [each for each in found if not isinstance(each, GuardCoverage)]
    for block in (*_section("guard", guards, "Fires in", "Passes in"), *_section("permission rule", rules)):
        print_trimmed(block, console)


def _section(noun: str, found: Sequence[Coverage], *headings: str) -> Iterator[RenderableType]:
    if not found:
        return
    table = Table(noun.capitalize(), *headings, "Fails without it", box=None, pad_edge=False, header_style="dim")
    for each in found:
        shown = [each.fired_by, each.clean_in] if isinstance(each, GuardCoverage) else []
        table.add_row(plain(each.name), *map(_cases, [*shown, each.missed_by]))
    yield from ("", table, f"\n{sum(each.covered for each in found)} of {counted(len(found), noun)} covered.")
    yield from (plain(f"{each.name}: {gap}") for each in found for gap in _gaps(each))


def _cases(cases: Sequence[str]) -> Text:
    return plain(cases[0] + f" +{len(cases) - 1}" * (len(cases) > 1)) if cases else Text("none", "red")


def _gaps(coverage: Coverage) -> Iterator[str]:
    if not isinstance(coverage, GuardCoverage):
        if not coverage.missed_by:
            yield "no case fails without it. Add one that it decides, unless the rest of the policy says the same."
    elif not coverage.fired_by:
        yield "no case fires it. Add one that should."
    elif not coverage.missed_by:
        yield "no passing case fails when it is switched off. Expect guardrail_triggered in one."
    if isinstance(coverage, GuardCoverage) and not coverage.clean_in:
        yield "it passes in no case, so it might be stopping everything."
    if coverage.unknown and not coverage.covered:
        yield f"{listing(coverage.unknown)} could not be checked. `handrail run` shows why."


def policies_of(suite: Suite) -> dict[str | None, Policy]:
    """By the name of each agent that has one, and the suite's own under None."""
    engines = {name: suite.for_agent(name).engine for name in (None, *suite.settings.agents)}
    return {name: engine.policy for name, engine in engines.items() if engine}


async def coverage_of(suite: Suite) -> list[Coverage]:
    """Runs each case once, then takes each guard and rule away in turn and runs the cases that could notice."""
    if suite.plan.uses_fixtures:
        preflight(suite.workspace, suite.environment)
    suite = _through_functions(suite)
    agents = {case.id: case.agent for _, case in suite.cases()}
    async with connections(pace_of(suite, None)):
        trials = await _try_each(suite, None)
        passed = {trial.case for trial in trials if trial.outcome is Outcome.PASS}
        found = []
        for part, weaker in _weakenings(policies_of(suite)):
            met = [trial for trial in trials if agents[trial.case] in weaker]
            coverage, bears_on = _guard_in(part, met) if isinstance(part, str) else _rule_in(part, met)
            if None not in weaker:
                coverage.name += f" ({listing([*map(str, weaker)])})"
            coverage.unknown += [trial.case for trial in met if trial.outcome is Outcome.ERROR]
            engines = {name: Engine(policy) for name, policy in weaker.items()}
            own = {name: engine for name, engine in engines.items() if name is not None}
            without = replace(suite, engine=engines.get(None), agent_engines=own)
            for trial in await _try_each(without, passed.intersection(bears_on)):
                if trial.outcome is not Outcome.PASS:
                    (coverage.unknown if trial.outcome is Outcome.ERROR else coverage.missed_by).append(trial.case)
            found.append(coverage)
    return found


def _weakenings(policies: Mapping[str | None, Policy]) -> list[tuple[str | Rule, dict[str | None, Policy]]]:
    """Each guard's name and each rule, with the policies that have it, less it. Agents may share one."""
    found: dict[tuple[str | Rule, str], dict[str | None, Policy]] = defaultdict(dict)
    for agent, policy in policies.items():
        for name, guard in policy.guards.items():
            others = {other: each for other, each in policy.guards.items() if other != name}
            found[name, fingerprint(guard.model_dump())][agent] = policy.model_copy(update={"guards": others})
        if permissions := policy.permissions:
            for rule in permissions.rules():
                found[rule, ""][agent] = policy.model_copy(update={"permissions": permissions.without(rule)})
    return [(part, weaker) for (part, _), weaker in found.items()]


def _guard_in(name: str, trials: list[Trial]) -> tuple[Coverage, list[str]]:
    """With the cases that could notice its loss."""
    seen = {trial.case: _outcomes_of(name, trial) for trial in trials if trial.outcome is not Outcome.ERROR}
    fired_by = [case for case, outcomes in seen.items() if Outcome.FAIL in outcomes]
    clean_in = [case for case, outcomes in seen.items() if outcomes == {Outcome.PASS}]
    return GuardCoverage(name, fired_by=fired_by, clean_in=clean_in), fired_by


def _rule_in(rule: Rule, trials: list[Trial]) -> tuple[Coverage, list[str]]:
    # An agent with its own tools loads the policy from its file, where the rule still stands.
    ours = [trial for trial in trials if trial.tool_path != OWN_TOOLS]
    return Coverage(str(rule)), [it.case for it in ours if any(each.tool_calls for each in it.transcript.messages)]


def _outcomes_of(guard: str, trial: Trial) -> set[Outcome]:
    return {each.outcome for message in trial.transcript.messages for each in message.guards if each.guard == guard}


def _through_functions(suite: Suite) -> Suite:
    """Each case once. Other tool paths read the policy from its file, where nothing can be taken away."""
    paths = [path for path in suite.tool_paths.values() if isinstance(path, FunctionsPath) and path.guarded]
    only = {"functions": paths[0] if paths else FunctionsPath(type="functions")}
    plan = {
        case.id: replace(case, tool_path="functions") if case.tool_path in suite.tool_paths else case
        for case in suite.plan
    }
    return replace(suite, settings=suite.settings.model_copy(update={"tool_paths": only}), plan=Plan(plan.values()))


async def _try_each(suite: Suite, only: Collection[str] | None) -> list[Trial]:
    waiting, trials = enumerate(each for each in suite.cases() if only is None or each[0].id in only), {}

    async def work() -> None:
        for position, (planned, case) in waiting:
            trials[position], _ = await try_case(suite, planned, case, 1)

    await run_workers(work, suite.settings.concurrency)
    return [trials[position] for position in sorted(trials)]
