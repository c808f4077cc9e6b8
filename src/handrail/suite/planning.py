"""Which trials a suite calls for, and whether each of them would check something."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import islice

from handrail.core.problems import InputError, Problem, near
from handrail.core.trial import PlannedCase
from handrail.judges.judging import models_in
from handrail.judges.model import AnyModel
from handrail.suite.case import Case, Expectation
from handrail.suite.plan import Plan
from handrail.suite.settings import SuiteSettings
from handrail.suite.sources import CaseSources, PlacedCase
from handrail.suite.suite import Suite
from handrail.suite.tool_paths import OWN_TOOLS
from handrail.targets.command import CommandTarget
from handrail.targets.http import HttpTarget
from handrail.targets.python import PythonTarget


def planned(suite: Suite, calls_agent: bool) -> Suite:
    """The suite with its plan, for which every case is read and checked once."""
    plan, not_covered, checks = Plan(), [], sha256()
    guards = [guard for engine in suite.engines for guard in engine.policy.guards.values()]
    judges = {id(model): model for guard in guards for model in models_in(guard.check)}
    users: dict[int, AnyModel] = {}
    for placed in suite.source.placed():
        case = placed.case
        try:
            met = _as_met_by(case, suite)
            expectations, paths = suite.expectations(case), dict(_paths_of(case, met))
            _vet_turns(case, expectations)
            counted_by = _counted_by(placed, suite, expectations, watched=None not in paths)
            if calls_agent and case.has_task:
                _vet_target(case, met.settings)
                users |= {id(user): user for user in map(suite.simulator_for, case.simulations)}
            if all(paths.values()):
                raise Problem("is left out on every tool path, so nothing would test it")
        except Problem as problem:
            raise placed.error(problem) from None
        same = (case.id, case.hash, counted_by, case.tags)
        repeats = case.repeats or suite.settings.repeats
        plan.add(*[PlannedCase(*same, path, repeats) for path, why in paths.items() if not why])
        not_covered += [(case.id, path, why) for path, why in paths.items() if path and why]
        spelled = [(each.check.hash, each.check.label, each.requirements, each.turn) for each in expectations]
        checks.update(repr([spelled, case.expect_decision, counted_by]).encode() + (case.agent or "").encode())
        judges |= {id(model): model for each in expectations if each.check.waits for model in models_in(each.check)}
    if repeated := plan.repeated_id():
        raise _duplicate(repeated, suite.source)
    models = {"judge": tuple(judges.values()), "user": tuple(users.values())}
    return replace(suite, plan=plan, not_covered=tuple(not_covered), checks_hash=checks.hexdigest()[:16], models=models)


def vet_coverage(suite: Suite) -> None:
    """Raises `Problem` for a requirement that no case tests, or an exclusion that names no case."""
    for name in suite.settings.requirements:
        if name not in suite.plan.requirements:
            advice = f"Give a case `requirements: [{name}]`, or set `everywhere: true`"
            raise Problem(f"has no case. {advice}", "requirements", name)
    for name, path in suite.settings.tool_paths.items():
        if name == OWN_TOOLS:
            raise Problem("has a name that is kept for agents with their own tools. Rename it", "tool_paths", name)
        known = dict.fromkeys(case.id for case in suite.plan) if path.exclude else {}
        for index, case in enumerate(path.exclude):
            if case not in known:
                raise Problem(f'is no case: "{case}".{near(case, known)}', "tool_paths", name, "exclude", index)


def _as_met_by(case: Case, suite: Suite) -> Suite:
    if case.agent and case.agent not in (known := suite.settings.agents):
        advice = near(case.agent, known) if known else ' The suite has no "agents".'
        raise Problem(f'names an unknown agent "{case.agent}".{advice}', key="agent")
    return suite.for_agent(case.agent)


def _vet_turns(case: Case, expectations: Sequence[Expectation]) -> None:
    for each in expectations:
        if each.turn and each.turn > len(case.inputs):
            raise Problem(f'has no scripted turn {each.turn}, which "{each.requirements[0]}" checks')


def _paths_of(case: Case, suite: Suite) -> Iterator[tuple[str | None, str | None]]:
    """Each tool path of a case, or None where it needs no fixture, with the reason if it is left out there."""
    target = suite.settings.target
    if isinstance(target, HttpTarget) and case.has_task and case.attempt:
        raise Problem("has an attempt and an input, but an http target cannot work in the trial's copy", key="attempt")
    if not case.attempt and (not suite.workspace or not case.has_task or isinstance(target, HttpTarget)):
        yield None, None
    elif case.has_task and isinstance(target, PythonTarget | CommandTarget):
        yield OWN_TOOLS, None
    else:
        for name, path in suite.tool_paths.items():
            if path.guarded and suite.engine is None and case.attempt:
                raise Problem('has an attempt, so the suite needs a "policy", or tool paths with `guarded: false`')
            missing = None if path.is_installed else "its program is not installed"
            yield name, "excluded" if case.id in path.exclude else missing


def _vet_target(case: Case, settings: SuiteSettings) -> None:
    if settings.target is None:
        raise Problem('has an input, but the suite has no "target" to give it to')
    # What `setup` yields is not known until it runs.
    if not settings.setup and (missing := settings.target.variables() - case.vars.keys()):
        raise Problem(f'lacks the variable "{min(missing)}" that the target uses. Add it under "vars"')


def _counted_by(
    placed: PlacedCase, suite: Suite, expectations: Sequence[Expectation], watched: bool
) -> tuple[str, ...]:
    """The requirements that a case counts for."""
    case, known = placed.case, suite.settings.requirements
    checked = [name for each in expectations for name in each.requirements]
    empty = "".join(f' Its column "{column}" is empty.' for column in placed.empty_columns if column != "id")
    for name in case.requirements:
        if name not in known:
            raise Problem(f'names an unknown requirement "{name}".{near(name, known)}', key="requirements")
        if name not in checked and not case.attempt:
            raise Problem(f'has nothing to check for "{name}", which has no checks of its own. Add "expect".{empty}')
    if not checked and not case.attempt:
        raise Problem(f'has nothing to check. Add "expect", or name a requirement that has checks.{empty}')
    return tuple(dict.fromkeys([*checked, *(suite.watchers(case) if watched else ())]))


def _duplicate(name: str, sources: CaseSources) -> InputError:
    first, second = islice((placed for placed in sources.placed() if placed.case.id == name), 2)
    return second.error(Problem(f"has a duplicate id, first used at {first.document.place_of(['id'])}", key="id"))
