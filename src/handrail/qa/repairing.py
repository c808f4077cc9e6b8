"""Following an element that was renamed. Nothing else about a test can be changed."""

from pathlib import Path

from handrail.qa.generating import GeneratedTest, build, save
from handrail.qa.observing import Element, Page
from handrail.qa.script import Action
from handrail.workflow import Agent, Contract, Step

_INSTRUCTIONS = (
    "A browser test could not find the missing element. If one of the candidates is that element under a new name, "
    "give the candidate's id. If none does the same job, give null."
)


class Breakage(Contract):
    test: GeneratedTest
    missing: Element
    candidates: list[Element]


class Question(Contract):
    scenario: str
    missing: Element
    candidates: list[Element]


class Proposal(Contract):
    element: str | None
    reason: str


class Repair(Contract):
    test: GeneratedTest | None
    description: str


def acted_on(test: GeneratedTest, index: int | None) -> Element | None:
    """The element of a step, unless the step is an expectation: those are never repaired."""
    if index is None or not isinstance(step := test.script.steps[index], Action):
        return None
    return next(each for each in test.elements if each.id == step.element)


def candidates_for(missing: Element, test: GeneratedTest, page: Page) -> list[Element]:
    """The new elements of the same role. One that was there all along is some other control."""
    if missing.locator in {each.locator for each in page.elements}:
        return []
    known = {each.locator for each in test.elements}
    return [each for each in page.elements if each.role == missing.role and each.locator not in known]


class Repairer(Agent[Breakage, Repair]):
    name = "repair"

    def __init__(self, root: Path) -> None:
        self.root = root

    async def run(self, given: Breakage, step: Step) -> Repair:
        test, candidates = given.test, {each.id: each for each in given.candidates}
        step.repair(test.path)

        def validate(proposal: Proposal) -> None:
            if proposal.element is not None and proposal.element not in candidates:
                raise ValueError(f"{proposal.element!r} is not a candidate. They are: {', '.join(candidates)}")

        question = Question(scenario=test.scenario.title, missing=given.missing, candidates=given.candidates)
        proposal = await step.ask(Proposal, _INSTRUCTIONS, question, validate=validate)
        if proposal.element is None:
            return Repair(test=None, description=f"Nothing takes the place of the {given.missing}: {proposal.reason}")
        # The old element keeps its id, since an expectation that names it must go on doing so.
        found = candidates[proposal.element].model_copy(update={"id": f"{given.missing.id}r"})
        steps = [
            each.model_copy(update={"element": found.id})
            if isinstance(each, Action) and each.element == given.missing.id
            else each
            for each in test.script.steps
        ]
        script = test.script.model_copy(update={"steps": steps})
        repaired = build(step.project, test.scenario, script, [*test.elements, found])
        await save(repaired, self.root, step, "apply_repair")
        return Repair(test=repaired, description=f"Repaired: the {given.missing} is now the {found}.")
