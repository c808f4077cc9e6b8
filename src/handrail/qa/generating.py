"""From a scenario and the observed page to a test file."""

from pathlib import Path

from handrail.qa import folder
from handrail.qa.observing import Element, Page
from handrail.qa.planning import Requirement, Scenario
from handrail.qa.rendering import language_of, render
from handrail.qa.script import Script
from handrail.workflow import Agent, Contract, Project, Step

_INSTRUCTIONS = """\
Turn the scenario into the steps of a browser test, which starts with the page open.
Refer to an element by its id, such as e1. The steps are:
- fill, select: type or choose `text` in an element
- fill_credential: type the test account's `email` or `password`, which you are not told
- click, check, uncheck: on an element
- expect_visible: an element of this page is shown
- expect_text, expect_no_text: `text` is shown, or is not. Take its wording from the requirements
- expect_path: the browser is at `path`
End with an expectation. Give the test a short name in lower case with underscores, which is not among names_taken."""


class Assignment(Contract):
    scenario: Scenario
    requirements: list[Requirement]
    page: Page
    names_taken: list[str]


class GeneratedTest(Contract):
    scenario: Scenario
    script: Script
    elements: list[Element]
    path: str
    code: str


class Generator(Agent[Assignment, GeneratedTest]):
    name = "generate"

    def __init__(self, root: Path) -> None:
        self.root = root

    async def run(self, given: Assignment, step: Step) -> GeneratedTest:
        def validate(script: Script) -> None:
            script.require_fit(given.page.elements)
            if script.name in given.names_taken:
                raise ValueError(f"the name {script.name} is taken")

        script = await step.ask(Script, _INSTRUCTIONS, given, validate=validate)
        test = build(step.project, given.scenario, script, given.page.elements)
        await save(test, self.root, step, "write_code")
        return test


def build(project: Project, scenario: Scenario, script: Script, elements: list[Element]) -> GeneratedTest:
    language = language_of(project)
    return GeneratedTest(
        scenario=scenario,
        script=script,
        elements=elements,
        path=(folder.FOLDER / language.file_name.format(name=script.name)).as_posix(),
        code=folder.sealed(render(language, project.base_url, scenario, script, elements), language.comment),
    )


async def save(test: GeneratedTest, root: Path, step: Step, action: str) -> None:
    """Writes the file, once `action` is approved."""
    comment = language_of(step.project).comment
    folder.require_free(root, test.path, comment)
    await step.approve(action, {"path": test.path, "content": test.code})
    folder.write(root, test.path, test.code, comment)
