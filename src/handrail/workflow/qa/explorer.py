"""Carrying a test's steps out in a live browser, to see the pages that they lead to."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING

from handrail.workflow import Step, WorkflowError
from handrail.workflow.qa.browser import ACTION_MILLISECONDS, Browser, Element, Page, Tab, first_line
from handrail.workflow.qa.credentials import VARIABLES, account, redacted
from handrail.workflow.qa.planner import Scenario
from handrail.workflow.qa.script import (
    Action,
    Enter,
    EnterCredential,
    ExpectElement,
    ExpectPath,
    ExpectText,
    TestStep,
    language_of,
    lines_of,
    variables_in,
)

if TYPE_CHECKING:
    from playwright.async_api import Locator

    from handrail.workflow.step import Network


class DeadEnd(WorkflowError):
    """A step could not be carried out, or led off the project's hosts."""


class Explorer:
    """One visit, in a browser of its own, which starts only once its first steps are approved."""

    def __init__(self, step: Step, scenario: Scenario, refused: set[str], stack: AsyncExitStack) -> None:
        self._step, self._scenario, self._refused, self._stack = step, scenario, refused, stack
        self._visit: tuple[Tab, Network] | None = None

    async def take(self, steps: Sequence[TestStep], elements: Sequence[Element]) -> Page:
        """The page after these steps. They do to the application what a test does, so `run_code` must allow them."""
        project, credentials = self._step.project, account(variables_in(steps))
        lines = [line.strip() for line in lines_of(language_of(project), steps, elements)]
        shown = {"exploring": f"{self._scenario.id} {self._scenario.title}", "steps": lines}
        await self._step.approve("run_code", shown | {"base_url": project.base_url})
        by_id = {each.id: each for each in elements}
        for each, line in zip(steps, lines, strict=True):
            page = await self._step.limited(self._take(each, line, by_id, credentials))
            self._step.note("observed", {"after": line, "page": page})
        return page

    async def _take(self, step: TestStep, line: str, elements: dict[str, Element], credentials: dict[str, str]) -> Page:
        from playwright.async_api import Error

        tab, network = self._visit = self._visit or await self._start()
        try:
            if isinstance(step, Action):
                await _act(step, _locate(tab, elements[step.element]), credentials)
            else:
                with suppress(AssertionError):  # Here it is only waited for. The run of the test judges it.
                    await _wait_for(step, tab, elements)
            await tab.settle(for_a_change=step.action == "click")
            if tab.is_astray(network.refused):
                raise Error("it leads to a page that was refused, or is not there")
            return await tab.read(self._scenario.title)
        except Error as error:
            raise DeadEnd(redacted(f"Exploring ended at {line}: {first_line(error)}.")) from None

    async def _start(self) -> "tuple[Tab, Network]":
        self._stack.push_async_callback(reset, self._step)
        network = await self._stack.enter_async_context(self._step.network())
        self._stack.callback(lambda: self._refused.update(map(redacted, network.refused)))
        opening = Browser(network.proxy).open(self._step.project.base_url, network.refused)
        return await self._stack.enter_async_context(opening), network


@asynccontextmanager
async def exploring(step: Step, scenario: Scenario, refused: set[str]) -> AsyncIterator[Explorer]:
    """However it ends, `refused` gains the URLs that the browser was kept from."""
    async with AsyncExitStack() as stack:
        yield Explorer(step, scenario, refused, stack)


async def reset(step: Step) -> None:
    """Runs the project's command that undoes what steps did to the application."""
    if step.project.reset and (ran := await step.command(step.project.reset)).code:
        said = redacted((ran.stderr or ran.stdout).decode(errors="replace")).strip().rpartition("\n")[2]
        raise WorkflowError(f"The project's reset ended with code {ran.code}: {said}")


def _locate(tab: Tab, element: Element) -> "Locator":
    locator = tab.page.get_by_role(element.role, name=element.name, exact=True)  # type: ignore[arg-type]
    return locator if element.position is None else locator.nth(element.position)


async def _act(step: Action, element: "Locator", credentials: dict[str, str]) -> None:
    if isinstance(step, EnterCredential):
        await element.fill(credentials[VARIABLES[step.credential]])
    elif isinstance(step, Enter):
        await (element.fill(step.text) if step.action == "fill" else element.select_option(step.text))
    else:
        await (element.click() if step.action == "click" else element.set_checked(step.action == "check"))


async def _wait_for(step: ExpectElement | ExpectPath | ExpectText, tab: Tab, elements: dict[str, Element]) -> None:
    from playwright.async_api import expect

    if isinstance(step, ExpectPath):
        await expect(tab.page).to_have_url(step.path, timeout=ACTION_MILLISECONDS)
    elif isinstance(step, ExpectElement):
        await expect(_locate(tab, elements[step.element])).to_be_visible(timeout=ACTION_MILLISECONDS)
    else:
        text = tab.page.get_by_text(step.text).filter(visible=True).first
        await expect(text).to_be_visible(visible=step.action == "expect_text", timeout=ACTION_MILLISECONDS)
