"""Pressing the smoke alarm: which guards and permission rules would no case miss?"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from handrail.core.trial import Trial
from handrail.core.verdict import Outcome
from handrail.evidence import preflight
from handrail.guard import Policy
from handrail.guard.engine import Engine
from handrail.models import connections
from handrail.models.pacing import Metronome
from handrail.release.coverage import Coverage, GuardCoverage
from handrail.runner.running import together, try_case
from handrail.suite import Suite
from handrail.suite.plan import Plan
from handrail.suite.tool_paths import FunctionsPath


async def coverage_of(suite: Suite, policy: Policy) -> list[Coverage]:
    """Runs each case once, then takes each guard and rule away in turn and runs the cases that could notice."""
    if suite.uses_fixtures:
        preflight(suite.workspace, suite.environment)
    suite = _through_functions(suite)
    per_minute = suite.settings.requests_per_minute
    async with connections(Metronome(per_minute).wait if per_minute else None):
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
    with_calls = [trial.case for trial in trials if any(message.tool_calls for message in trial.transcript.messages)]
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

    await together(work, suite.settings.concurrency)
    return [trials[position] for position in sorted(trials)]
