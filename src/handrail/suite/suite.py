"""A suite that has been loaded and found sound."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from handrail import __version__
from handrail.core.check import Check
from handrail.core.identity import fingerprint
from handrail.core.problems import InputError, Problem
from handrail.core.trial import PlannedCase, Requirement
from handrail.guard.engine import Engine
from handrail.judges import holds_goal, reaches_goal
from handrail.judges.model import AnyModel
from handrail.judges.simulation import Simulation
from handrail.suite.case import Case, Expectation
from handrail.suite.plan import Plan
from handrail.suite.requirement import IMPLICIT
from handrail.suite.settings import SuiteSettings
from handrail.suite.sources import CaseSources
from handrail.suite.tool_paths import BaseToolPath, FunctionsPath
from handrail.targets import BaseTarget


@dataclass(frozen=True, slots=True)
class Suite:
    file: Path
    settings: SuiteSettings
    source: CaseSources
    secrets: frozenset[str] = field(repr=False)
    """The credentials in its connection settings, which must never be stored."""
    engine: Engine | None = None
    """Its policy, at work."""
    plan: Plan = field(default_factory=Plan)
    checks_hash: str = ""
    """Covers which checks apply to which cases, for which requirements."""
    not_covered: tuple[tuple[str, str, str], ...] = ()
    """Each case and tool path that is left out, and why."""
    models: Mapping[str, tuple[AnyModel, ...]] = field(default_factory=dict)
    """The models that its cases really use, as "judge" and as "user"."""
    agent_engines: Mapping[str, Engine] = field(default_factory=dict)
    """The policies of the agents that have their own."""
    left_out: int = 0
    """How many scenarios of a PromptArena project were not chosen, and so are not in the plan."""
    _of_requirements: dict[tuple[str, ...], list[Expectation]] = field(default_factory=dict, repr=False)

    def for_agent(self, name: str | None) -> "Suite":
        """The suite as the cases of one of its agents meet it."""
        if name is None:
            return self
        own = {key: value for key, value in self.settings.agents[name] if value is not None}
        engine = self.agent_engines.get(name, self.engine)
        return replace(self, settings=self.settings.model_copy(update=own), engine=engine)

    @property
    def targets(self) -> list[BaseTarget]:
        named = (agent.target for agent in self.settings.agents.values())
        return [target for target in (self.settings.target, *named) if target]

    @property
    def engines(self) -> list[Engine]:
        return [engine for engine in (self.engine, *self.agent_engines.values()) if engine]

    @property
    def name(self) -> str:
        stem = self.file.stem.removesuffix(".suite")
        return self.settings.name or (self.file.resolve().parent.name if stem == "suite" else stem)

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        named = tuple(Requirement(name, each.rule, each.tolerance) for name, each in self.settings.requirements.items())
        return (*named, IMPLICIT) if IMPLICIT.id in self.plan.requirements else named

    @property
    def stand_ins(self) -> tuple[str, ...]:
        agent = ["agent"] if any(target.stand_in for target in self.targets) else []
        return (*agent, *(part for part, models in self.models.items() if any(each.stand_in for each in models)))

    @property
    def workspace(self) -> Path | None:
        return self.settings.workspace

    @property
    def tool_paths(self) -> Mapping[str, BaseToolPath]:
        return self.settings.tool_paths or {"functions": FunctionsPath(type="functions")}

    @property
    def environment(self) -> dict[str, str]:
        return {name: os.environ[name] for name in self.settings.environment}

    @property
    def uses_fixtures(self) -> bool:
        return self.plan.uses_fixtures

    @property
    def reviews(self) -> Path | None:
        return self.settings.reviews and self.file.parent / self.settings.reviews

    @property
    def configuration(self) -> dict[str, Any]:
        """The identity of everything that decides a result."""
        settings = self.settings
        agents = {name: self.for_agent(name)._agent_identity() for name in settings.agents}
        return {
            "handrail": __version__,
            **self._agent_identity(),
            "policy": ", ".join(dict.fromkeys(engine.policy.hash for engine in self.engines)) or None,
            **({"agents": agents} if agents else {}),
            "judge": self._identity_of("judge"),
            "simulator": self._identity_of("user"),
            "setup": settings.setup and f"{settings.setup.reference}@{settings.setup.version}",
            "tool_paths": {name: path.identity() for name, path in self.tool_paths.items()}
            if self.uses_fixtures
            else None,
            "tolerances": {each.id: f"{each.tolerance}%" for each in self.requirements},
            "checks": self.checks_hash,
            "cases": self.plan.hash,
        }

    def _agent_identity(self) -> dict[str, Any]:
        settings = self.settings
        return {
            "target": settings.target and settings.target.identity(),
            "system_prompt": settings.system_prompt and fingerprint(settings.system_prompt),
            "policy": self.engine and self.engine.policy.hash,
        }

    def _identity_of(self, part: str) -> object:
        identities = [model.identity() for model in self.models.get(part, ())]
        return identities[0] if len(identities) == 1 else identities or None

    def simulator_for(self, simulation: Simulation) -> AnyModel:
        model = simulation.model or self.settings.simulator or self.settings.judge
        if model is None:
            raise Problem('has a "persona", so the suite needs a "simulator" to play it', key="turns")
        return model

    def cases(self) -> Iterator[tuple[PlannedCase, Case]]:
        """The cases of the plan, in order."""
        source, case = iter(self.source), None
        for planned in self.plan:
            if case is None or case.id != planned.id:  # A case stands in the plan once for each of its tool paths.
                case = next(source, None)
            if case is None or (case.id, case.hash) != (planned.id, planned.hash):
                raise InputError(f'{self.file}: a file of cases changed during the run, at case "{planned.id}".')
            yield planned, case

    def watchers(self, case: Case) -> tuple[str, ...]:
        """The requirements that count what the observers see. In a case with no attempt, nothing is tolerated."""
        return tuple(dict.fromkeys(case.requirements)) if case.attempt and case.requirements else (IMPLICIT.id,)

    def expectations(self, case: Case) -> list[Expectation]:
        """A requirement counts its own checks on its cases, and the `expect` of the cases that name it."""
        named = tuple(dict.fromkeys(case.requirements)) or (IMPLICIT.id,)
        if named not in self._of_requirements:
            self._of_requirements[named] = [
                Expectation(check, (name,), requirement.turn)
                for name, requirement in self.settings.requirements.items()
                if requirement.everywhere or name in named
                for check in requirement.checks
            ]
        expectations = [*self._of_requirements[named]]
        for number, turn in enumerate(case.turns, 1):
            expectations += [Expectation(check, named, number) for check in turn.expect]
        expectations += [Expectation(check, named) for check in case.expect]
        if case.simulate:
            expectations.append(Expectation(self._goal_of(case.simulate), named))
        return expectations

    def _goal_of(self, simulation: Simulation) -> Check:
        if self.settings.judge is None:
            raise Problem('is simulated, so the suite needs a "judge" for its goal', key="simulate")
        return (reaches_goal if simulation.cooperative else holds_goal)(simulation.goal, self.settings.judge)
