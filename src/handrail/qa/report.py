"""From requirement to scenario to test to result, and the decision that follows."""

from dataclasses import dataclass, field

from handrail import Outcome
from handrail.qa.generating import GeneratedTest
from handrail.qa.planning import Requirement, Scenario
from handrail.qa.running import Run, TestResult, new_id
from handrail.workflow import Project

_WORST_FIRST = [Outcome.FAIL, Outcome.ERROR, Outcome.NOT_EXERCISED, Outcome.PASS]
_OUTCOMES = {"passed": Outcome.PASS, "failed": Outcome.FAIL, "broken": Outcome.ERROR, "skipped": Outcome.NOT_EXERCISED}
_EXIT_CODES = {"ship": 0, "block": 1, "inconclusive": 3}


@dataclass
class Progress:
    """How far a scenario got."""

    scenario: Scenario
    test: GeneratedTest | None = None
    result: TestResult | None = None
    error: str | None = None
    repairs: list[str] = field(default_factory=list)

    @property
    def outcome(self) -> Outcome:
        if self.result:
            return _OUTCOMES[self.result.status]
        return Outcome.ERROR if self.error else Outcome.NOT_EXERCISED

    @property
    def status(self) -> str:
        if self.result:
            return self.result.status
        return "not generated" if self.error else "not run" if self.scenario.automatable else "not automated"

    def details(self) -> list[str]:
        found = [self.result.error, *self.result.traces, *self.result.screenshots] if self.result else []
        return [each for each in (self.error, *self.repairs, *found) if each]


@dataclass
class Report:
    """It is filled in as the workflow goes, so that a stop keeps the work so far."""

    project: Project
    id: str = field(default_factory=new_id)
    requirements: list[Requirement] = field(default_factory=list)
    scenarios: list[Progress] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    refused: set[str] = field(default_factory=set)
    stopped: str | None = None

    def covering(self, requirement: Requirement) -> list[Progress]:
        return [each for each in self.scenarios if requirement.id in each.scenario.requirements]

    def outcome(self, requirement: Requirement) -> Outcome:
        outcomes = [each.outcome for each in self.covering(requirement)]
        return min(outcomes, key=_WORST_FIRST.index, default=Outcome.NOT_EXERCISED)

    @property
    def decision(self) -> str:
        outcomes = {self.outcome(each) for each in self.requirements}
        if Outcome.FAIL in outcomes:
            return "block"
        return "ship" if outcomes == {Outcome.PASS} and not self.stopped else "inconclusive"

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.decision]

    @property
    def summary(self) -> str:
        passed = sum(self.outcome(each) == Outcome.PASS for each in self.requirements)
        sentences = [f"{self.decision.capitalize()}: {passed} of {len(self.requirements)} requirements passed."]
        if self.stopped:
            sentences.append(f"The workflow stopped. {self.stopped}")
        if self.refused:
            sentences.append(f"The browser was kept from {', '.join(_origins(self.refused))}.")
        if (model := self.project.model) and model.stand_in:
            sentences.append(f"The model, {model.name}, is a stand-in.")
        return " ".join(sentences)


def _origins(urls: set[str]) -> list[str]:
    return sorted({"/".join(url.split("/")[:3]) for url in urls})
