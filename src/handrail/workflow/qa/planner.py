"""From a story to requirements, and from those to scenarios."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from handrail.workflow import Agent, Contract, Step

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
RequirementId = Annotated[str, Field(pattern=r"^REQ-[0-9]{1,4}$")]


class Story(Contract):
    text: Text


class Requirement(Contract):
    id: RequirementId
    text: Text


class Requirements(Contract):
    requirements: list[Requirement] = Field(min_length=1)

    @model_validator(mode="after")
    def _ids_differ(self) -> Self:
        _refuse_repeats(each.id for each in self.requirements)
        return self


class PlannedStep(Contract):
    action: Text
    expected: Text


class Scenario(Contract):
    id: str = Field(pattern=r"^TS-[0-9]{1,4}$")
    title: Text
    requirements: list[RequirementId] = Field(min_length=1)
    priority: Literal["P0", "P1", "P2", "P3"]
    preconditions: list[Text]
    steps: list[PlannedStep] = Field(min_length=1)
    test_data: str | None = None
    automatable: bool
    risks: list[Text]


class Plan(Contract):
    scenarios: list[Scenario] = Field(min_length=1)

    @model_validator(mode="after")
    def _ids_differ(self) -> Self:
        _refuse_repeats(each.id for each in self.scenarios)
        return self


class Parser(Agent[Story, Requirements]):
    name = "parse"

    async def run(self, given: Story, step: Step) -> Requirements:
        instructions = (
            "List the requirements of this user story, one for each acceptance criterion, with the ids REQ-1, REQ-2 "
            "and so on. Keep any quoted wording exactly. Add nothing that the story does not say."
        )
        return await step.ask(Requirements, instructions, given)


class Planner(Agent[Requirements, Plan]):
    name = "plan"

    async def run(self, given: Requirements, step: Step) -> Plan:
        known = {each.id for each in given.requirements}

        def validate(plan: Plan) -> None:
            if unknown := {name for scenario in plan.scenarios for name in scenario.requirements} - known:
                raise ValueError(f"there is no requirement {min(unknown)}. There are: {', '.join(sorted(known))}")

        instructions = (
            "Plan the fewest test scenarios that cover these requirements, with the ids TS-1, TS-2 and so on. Each "
            "names the requirements that it proves. A scenario is automatable if a browser alone can carry it out. "
            "In test_data, name the data that it needs, such as 'the test account', and never give a password."
        )
        return await step.ask(Plan, instructions, given, validate=validate)


def _refuse_repeats(ids: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(ids).items() if count > 1]:
        raise ValueError(f"the id {repeated[0]} is used more than once")
