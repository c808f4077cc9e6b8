"""A test as typed steps, which is all that a model can say, and as code, where any text is a string literal."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from handrail.workflow import Contract, Project
from handrail.workflow.qa.browser import FIELDS, Element
from handrail.workflow.qa.credentials import VARIABLES
from handrail.workflow.qa.planner import Scenario, Text

_CHECKED = {"checkbox", "radio", "switch"}
_ROLES = {
    "fill": FIELDS,
    "fill_credential": FIELDS,
    "select": {"combobox", "listbox"},
    "check": _CHECKED,
    "uncheck": _CHECKED,
}


class Enter(Contract):
    action: Literal["fill", "select"]
    element: str
    text: str


class EnterCredential(Contract):
    action: Literal["fill_credential"]
    element: str
    credential: Literal["email", "password"]


class Click(Contract):
    action: Literal["click", "check", "uncheck"]
    element: str


class ExpectElement(Contract):
    action: Literal["expect_visible"]
    element: str


class ExpectText(Contract):
    action: Literal["expect_text", "expect_no_text"]
    text: Text


class ExpectPath(Contract):
    action: Literal["expect_path"]
    path: str = Field(pattern=r"^/.*$")


Action = Enter | EnterCredential | Click
Expectation = ExpectElement | ExpectText | ExpectPath
TestStep = Annotated[Action | Expectation, Field(discriminator="action")]
MOST_STEPS = 40


class Steps(Contract):
    name: str = Field(pattern=r"^[a-z][a-z0-9_]{0,59}$")
    steps: list[TestStep] = Field(min_length=1, max_length=MOST_STEPS)

    def require_a_page_before_absence(self) -> None:
        for before, step in zip([None, *self.steps], self.steps, strict=False):
            # On a page that has not arrived yet, every text is absent.
            if step.action == "expect_no_text" and not isinstance(before, Expectation):
                raise ValueError("expect_no_text must follow an expectation of something that is there")

    def require_fit(self, elements: list[Element]) -> None:
        """Raises ValueError unless each step suits an element that was observed."""
        by_id = {each.id: each for each in elements}
        for step in self.steps:
            if isinstance(step, ExpectText | ExpectPath):
                continue
            if not (element := by_id.get(step.element)):
                raise ValueError(f"the page has no element with the id {step.element!r}")
            if step.action in _ROLES and element.role not in _ROLES[step.action]:
                raise ValueError(f"{step.action} does not work on {element.id}, which is a {element.role}")


class Script(Steps):
    """A whole test."""

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if isinstance(self.steps[-1], Action):
            raise ValueError("the last step must be an expectation")
        self.require_a_page_before_absence()
        return self


def variables_in(steps: Sequence[TestStep]) -> set[str]:
    return {VARIABLES[step.credential] for step in steps if isinstance(step, EnterCredential)}


@dataclass(frozen=True)
class Language:
    literal: Callable[[str], str]
    comment: str
    file_name: str
    file: str
    locator: str
    steps: dict[str, str]


PYTHON = Language(
    literal=repr,
    comment="#",
    file_name="test_{name}.py",
    file="""\
{import_os}from playwright.sync_api import Page, expect


def test_{name}(page: Page) -> None:
    {title}
    page.goto({start})
{steps}
""",
    locator="page.get_by_role({role}, name={name}, exact=True)",
    steps={
        "fill": "    {element}.fill({text})",
        "fill_credential": "    {element}.fill(os.environ[{credential}])",
        "select": "    {element}.select_option({text})",
        "click": "    {element}.click()",
        "check": "    {element}.check()",
        "uncheck": "    {element}.uncheck()",
        "expect_visible": "    expect({element}).to_be_visible()",
        "expect_text": "    expect(page.get_by_text({text}).filter(visible=True).first).to_be_visible()",
        "expect_no_text": "    expect(page.get_by_text({text}).filter(visible=True)).to_have_count(0)",
        "expect_path": "    expect(page).to_have_url({path})",
    },
)

TYPESCRIPT = Language(
    literal=json.dumps,
    comment="//",
    file_name="{name}.spec.ts",
    file="""\
import {{ expect, test }} from "@playwright/test";

test({title}, async ({{ page }}) => {{
  await page.goto({start});
{steps}
}});
""",
    locator="page.getByRole({role}, {{ name: {name}, exact: true }})",
    steps={
        "fill": "  await {element}.fill({text});",
        "fill_credential": "  await {element}.fill(process.env[{credential}]!);",
        "select": "  await {element}.selectOption({text});",
        "click": "  await {element}.click();",
        "check": "  await {element}.check();",
        "uncheck": "  await {element}.uncheck();",
        "expect_visible": "  await expect({element}).toBeVisible();",
        "expect_text": "  await expect(page.getByText({text}).filter({{ visible: true }}).first()).toBeVisible();",
        "expect_no_text": "  await expect(page.getByText({text}).filter({{ visible: true }})).toHaveCount(0);",
        "expect_path": "  await expect(page).toHaveURL({path});",
    },
)

LANGUAGES = {"python": PYTHON, "typescript": TYPESCRIPT}


def language_of(project: Project) -> Language:
    return LANGUAGES[project.language.lower()]


def render(language: Language, url: str, scenario: Scenario, script: Steps, elements: list[Element]) -> str:
    """A test file, in which each step takes one line."""
    start = urlsplit(url)._replace(scheme="", netloc="").geturl() or "/"
    return language.file.format(
        import_os="import os\n\n" if variables_in(script.steps) else "",
        name=script.name,
        title=language.literal(f"{scenario.id} ({', '.join(scenario.requirements)}): {scenario.title}"),
        start=language.literal(start),
        steps="\n".join(lines_of(language, script.steps, elements)),
    )


def lines_of(language: Language, steps: Sequence[TestStep], elements: Sequence[Element]) -> list[str]:
    by_id = {each.id: each for each in elements}
    return [_line(language, step, by_id) for step in steps]


def step_at(line: int, code: str, script: Script) -> int | None:
    """The index of the step on a line of a rendered file, where the first line is 1."""
    index = line - 1 - lines_before_steps(code)
    return index if 0 <= index < len(script.steps) else None


def lines_before_steps(code: str) -> int:
    return next(number for number, text in enumerate(code.splitlines(), 1) if _opens_the_page(text))


def _opens_the_page(line: str) -> bool:
    return line.lstrip().removeprefix("await ").startswith("page.goto(")


def _line(language: Language, step: Action | Expectation, elements: dict[str, Element]) -> str:
    given = step.model_dump()
    if isinstance(step, EnterCredential):
        given["credential"] = VARIABLES[step.credential]
    parts = {key: language.literal(value) for key, value in given.items()}
    if "element" in given:
        parts["element"] = _locator(language, elements[given["element"]])
    return language.steps[step.action].format(**parts)


def _locator(language: Language, element: Element) -> str:
    locator = language.locator.format(role=language.literal(element.role), name=language.literal(element.name))
    return locator if element.position is None else f"{locator}.nth({element.position})"
