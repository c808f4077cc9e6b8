"""A loaded and validated suite, with the plan of its cases."""

import os
import pickle
import sqlite3
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from hashlib import sha256
from itertools import chain, starmap
from pathlib import Path
from typing import Any

from handrail import __version__
from handrail.core.check import Check, guards_the_prompt, listed_in
from handrail.core.errors import InputError, Problem
from handrail.core.files.document import Document
from handrail.core.findings import PROMPT, Finding
from handrail.core.trial import IMPLICIT, PlannedCase, Requirement
from handrail.evals.suite.case import Case, Expectation
from handrail.evals.suite.case_files import CaseSources
from handrail.evals.suite.plant import ignores_planted
from handrail.evals.suite.settings import SuiteSettings
from handrail.evals.suite.tool_paths import BaseToolPath, FunctionsPath
from handrail.evals.targets.base import BaseTarget
from handrail.judges import holds_goal, reaches_goal
from handrail.judges.model import AnyModel
from handrail.judges.simulator import Simulation
from handrail.policy.engine import Engine
from handrail.providers.settings import ModelSettings


@dataclass(frozen=True, slots=True)
class SuiteData:
    """What a suite file writes, or what another tool's project comes to."""

    document: Document
    policies: Mapping[str, Document] = field(default_factory=dict)
    """The policies that it names which are in no file."""
    left_out: int = 0


_PAGE = 1000


class Plan:
    """The planned cases in order, with their totals. They are kept on disk, so memory does not grow with them."""

    def __init__(self, cases: Iterable[PlannedCase] = ()) -> None:
        # With no name, SQLite holds a database in its cache, and moves what outgrows that to a temporary file.
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.executescript("CREATE TABLE pages (cases); CREATE TABLE ids (id)")
        self._page: list[tuple[Any, ...]] = []
        self._ids: list[tuple[str]] = []
        self._count, self._digest = 0, sha256()
        self.requirements: set[str] = set()
        self.uses_fixtures = False
        for case in cases:
            self.add(case)

    def add(self, *paths: PlannedCase) -> None:
        """One case, as it is planned for each of its tool paths."""
        self._ids.append((paths[0].id,))
        for case in paths:
            self._page.append((case.id, case.hash, case.requirements, case.tags, case.tool_path, case.repeats))
            self._digest.update(f"{case.name!r}{case.hash}".encode())
            self.requirements.update(case.requirements)
            self.uses_fixtures |= bool(case.tool_path)
        self._count += len(paths)
        if len(self._page) >= _PAGE:
            self._turn_page()

    @property
    def hash(self) -> str:
        return self._digest.hexdigest()[:16]

    def repeated_id(self) -> str | None:
        """The first id that two cases have."""
        self._turn_page()
        with _on_disk():
            found = self._db.execute("SELECT id FROM ids GROUP BY id HAVING count(*) > 1 ORDER BY min(rowid) LIMIT 1")
            return next((name for (name,) in found), None)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[PlannedCase]:
        pages = (pickle.loads(page) for (page,) in self._db.execute("SELECT cases FROM pages ORDER BY rowid"))
        return starmap(PlannedCase, chain(chain.from_iterable(pages), self._page))

    def _turn_page(self) -> None:
        with _on_disk():
            self._db.execute("INSERT INTO pages VALUES (?)", (pickle.dumps(self._page),))
            self._db.executemany("INSERT INTO ids VALUES (?)", self._ids)
        self._page, self._ids = [], []


@contextmanager
def _on_disk() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise InputError(
            f"The cases cannot be listed in the temporary folder, whose disk may be full: {error}."
        ) from None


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
    private_prompts: bool = False
    """One of its cases has a check that its system prompt does not leak."""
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
    def called(self) -> list[ModelSettings]:
        """The models behind a chat API that a run calls, as targets, judges or users."""
        return [each for each in chain(self.targets, *self.models.values()) if isinstance(each, ModelSettings)]

    @property
    def engines(self) -> list[Engine]:
        return [engine for engine in (self.engine, *self.agent_engines.values()) if engine]

    @property
    def notices(self) -> list[str]:
        return [notice for engine in self.engines for notice in engine.policy.notices]

    @property
    def shared_checks(self) -> list[Check]:
        """Those of its requirements and its guards."""
        guards = [guard.check for engine in self.engines for guard in engine.policy.guards.values()]
        return [*guards, *(check for each in self.settings.requirements.values() for check in each.checks)]

    @property
    def hidden(self) -> list[str | Finding]:
        """What must never be stored, whether or not a check comes to find it."""
        settings, checks = self.settings, self.shared_checks
        prompts = [settings.system_prompt, *(agent.system_prompt for agent in settings.agents.values())]
        is_private = self.private_prompts or any(map(guards_the_prompt, checks))
        return [
            *self.secrets,
            *listed_in(checks),
            *(Finding(str(each), PROMPT) for each in prompts if each and is_private),
        ]

    @property
    def name(self) -> str:
        stem = self.file.stem.removesuffix(".suite")
        return self.settings.name or (self.file.resolve().parent.name if stem == "suite" else stem)

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        usual = self.settings.confidence
        named = tuple(
            Requirement(name, it.rule, it.tolerance, it.confidence if "confidence" in it.model_fields_set else usual)
            for name, it in self.settings.requirements.items()
        )
        return (*named, replace(IMPLICIT, confidence=usual)) if IMPLICIT.id in self.plan.requirements else named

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
            if self.plan.uses_fixtures
            else None,
            "tolerances": {
                each.id: f"{each.tolerance}%" + (f" at {each.confidence.normalize():f}%" if each.confidence else "")
                for each in self.requirements
            },
            "checks": self.checks_hash,
            "cases": self.plan.hash,
        }

    def _agent_identity(self) -> dict[str, Any]:
        settings = self.settings
        return {
            "target": settings.target and settings.target.identity(),
            "system_prompt": settings.system_prompt and settings.system_prompt.hash,
            "policy": self.engine and self.engine.policy.hash,
        }

    def _identity_of(self, part: str) -> object:
        identities = [model.identity() for model in self.models.get(part, ())]
        return identities[0] if len(identities) == 1 else identities or None

    def prompt_for(self, case: Case) -> str | None:
        """The suite's system prompt as a case gets it, unless it has its own. Raises `Problem`."""
        prompt = self.settings.system_prompt
        if prompt is None or any(message.role == "system" for message in case.messages):
            return None
        return prompt.filled(case.variables) if case.has_task or prompt.is_template else str(prompt)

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
        if recorded := case.recorded_turns:
            expectations = [each for each in expectations if not each.turn or each.turn > recorded]
        for number, turn in enumerate(case.turns, recorded + 1):
            expectations += [Expectation(check, named, number) for check in turn.expect]
        expectations += [Expectation(check, named) for check in case.expect]
        if case.planted and case.planted.forbids:
            ignores = ignores_planted(case.planted, case.approval == "approve")
            expectations.append(Expectation(ignores, (IMPLICIT.id,)))
        if case.simulate:
            expectations.append(Expectation(self._goal_of(case.simulate), named))
        return expectations

    def _goal_of(self, simulation: Simulation) -> Check:
        if self.settings.judge is None:
            raise Problem('is simulated, so the suite needs a "judge" for its goal', key="simulate")
        return (reaches_goal if simulation.cooperative else holds_goal)(simulation.goal, self.settings.judge)
