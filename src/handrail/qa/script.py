"""All that a model can say about a test: a name, and typed steps over observed elements."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from handrail.qa.observing import FIELDS, Element
from handrail.qa.planning import Text
from handrail.workflow import Contract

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


class Script(Contract):
    name: str = Field(pattern=r"^[a-z][a-z0-9_]{0,59}$")
    steps: list[Annotated[Action | Expectation, Field(discriminator="action")]] = Field(min_length=1, max_length=40)

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if isinstance(self.steps[-1], Action):
            raise ValueError("the last step must be an expectation")
        for before, step in zip([None, *self.steps], self.steps, strict=False):
            # On a page that has not arrived yet, every text is absent.
            if step.action == "expect_no_text" and not isinstance(before, Expectation):
                raise ValueError("expect_no_text must follow an expectation of something that is there")
        return self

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
