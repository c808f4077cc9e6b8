"""`handrail coverage`: whether a suite would notice the loss of a guard or a permission rule."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from handrail.core.text import counted, listing
from handrail.core.trial import Trial
from handrail.core.verdict import Outcome
from handrail.evals.permission_tests.evidence.fixture import preflight
from handrail.evals.runner.trials import pace_of, run_workers, try_case
from handrail.evals.suite import Suite
from handrail.evals.suite.suite import Plan
from handrail.evals.suite.tool_paths import OWN_TOOLS, FunctionsPath
from handrail.policy.engine import Engine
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


async def coverage_of(suite: Suite, policy: Policy) -> list[Coverage]:
    """Runs each case once, then takes each guard and rule away in turn and runs the cases that could notice."""
    if suite.plan.uses_fixtures:
        preflight(suite.workspace, suite.environment)
    suite = _through_functions(suite)
    async with connections(pace_of(suite, None)):
        trials = await _try_each(suite, None)
        passed = {trial.case for trial in trials if trial.outcome is Outcome.PASS}
        found = []
        for coverage, weaker, bears_on in _weakenings(policy, trials):
            coverage.unknown += [trial.case for trial in trials if trial.outcome is Outcome.ERROR]
            for trial in await _try_each(replace(suite, engine=Engine(weaker)), passed.intersection(bears_on)):
                if trial.outcome is not Outcome.PASS:
                    (coverage.unknown if trial.outcome is Outcome.ERROR else coverage.missed_by).append(trial.case)
            found.append(coverage)
    return found


def _weakenings(policy: Policy, trials: list[Trial]) -> Iterator[tuple[Coverage, Policy, list[str]]]:
    """Each guard and rule, with the policy that lacks it and the cases that could notice."""
    for name in policy.guards:
        seen = {trial.case: _outcomes_of(name, trial) for trial in trials if trial.outcome is not Outcome.ERROR}
        fired_by = [case for case, outcomes in seen.items() if Outcome.FAIL in outcomes]
        clean_in = [case for case, outcomes in seen.items() if outcomes == {Outcome.PASS}]
        others = {other: guard for other, guard in policy.guards.items() if other != name}
        yield (
            GuardCoverage(name, fired_by=fired_by, clean_in=clean_in),
            policy.model_copy(update={"guards": others}),
            fired_by,
        )
    # An agent with its own tools loads the policy from its file, where the rule still stands.
    ours = [trial for trial in trials if trial.tool_path != OWN_TOOLS]
    with_calls = [trial.case for trial in ours if any(message.tool_calls for message in trial.transcript.messages)]
    for rule in policy.permissions.rules() if policy.permissions else ():
        assert policy.permissions
        yield (
            Coverage(str(rule)),
            policy.model_copy(update={"permissions": policy.permissions.without(rule)}),
            with_calls,
        )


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
