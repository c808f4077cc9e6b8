"""The stages, in their fixed order. No model chooses what happens next."""

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from handrail import Blocked, InputError
from handrail.results.runs import Results
from handrail.store import Store
from handrail.workflow import ContractError, Project, Workflow, WorkflowError
from handrail.workflow.qa.browser import Objective, Observer, Page
from handrail.workflow.qa.credentials import redacted
from handrail.workflow.qa.explorer import DeadEnd
from handrail.workflow.qa.generator import (
    Assignment,
    Breakage,
    Failure,
    Generator,
    NotWritten,
    Repairer,
    Retracer,
    acted_on,
    candidates_for,
)
from handrail.workflow.qa.planner import Parser, Planner, Story
from handrail.workflow.qa.report import Progress, Report, store_run, write_report
from handrail.workflow.qa.runner import Batch, Runner
from handrail.workflow.qa.script import LANGUAGES

_ACTIONS = ("write_code", "run_code", "apply_repair")


def require_ready(project: Project, granted: Iterable[str]) -> None:
    """Raises InputError for what would otherwise be found only after the model was paid for."""
    # A misspelt name under needs_approval would let the action go ahead unasked.
    for setting, names in {"--approve": granted, "needs_approval": project.needs_approval}.items():
        if unknown := [name for name in names if name not in _ACTIONS]:
            raise InputError(f'{setting}: there is no action "{unknown[0]}". There are: {", ".join(_ACTIONS)}.')
    if project.model is None:
        raise InputError('handrail qa needs a model. Give --project a file with a "model".')
    if project.language.lower() not in LANGUAGES or "playwright" not in project.framework.lower():
        raise InputError(
            f"handrail qa writes Playwright tests in Python or TypeScript, "
            f"but the project has {project.framework} in {project.language}."
        )
    if not (find_spec("playwright") and find_spec("pytest_playwright")):
        raise InputError("handrail qa needs Playwright. Install Handrail with its qa extra.")


async def run_story(workflow: Workflow, report: Report, store: Store, root: Path, out: Path) -> Results:
    """Fills in the report. However the workflow ends, the run is stored and the report is written to `out`."""
    try:
        await _Stages(workflow, report, root, out).run(report.story)
    except (WorkflowError, Blocked) as error:
        report.stopped = str(error)
    except BaseException as error:
        report.stopped = f"It was interrupted by {type(error).__name__}."
        raise
    finally:
        report.found = workflow.found
        results = store_run(report, store)
        write_report(report, results, out)
    return results


class _Stages:
    def __init__(self, workflow: Workflow, report: Report, root: Path, out: Path) -> None:
        self.workflow, self.report, self.root, self.out = workflow, report, root.resolve(), out.resolve()

    async def run(self, story: str) -> None:
        requirements = await self.workflow.run(Parser(), Story(text=redacted(story)))
        self.report.requirements = requirements.requirements
        plan = await self.workflow.run(Planner(), requirements)
        self.report.scenarios = [Progress(each) for each in plan.scenarios]
        if not (automated := [each for each in self.report.scenarios if each.scenario.automatable]):
            return
        page = await self._observe("Find the elements for: " + "; ".join(each.scenario.title for each in automated))
        for each in automated:
            await self._generate(each, page)
        waiting = [each for each in automated if each.test]
        while waiting:
            await self._run(waiting)
            waiting = await self._repair(waiting)

    async def _observe(self, objective: str) -> Page:
        page = await self.workflow.run(Observer(), Objective(url=self.report.project.base_url, objective=objective))
        self.report.refused.update(page.refused)
        return page

    async def _generate(self, progress: Progress, page: Page) -> None:
        assignment = Assignment(
            scenario=progress.scenario,
            requirements=[each for each in self.report.requirements if each.id in progress.scenario.requirements],
            page=page,
            names_taken=[each.test.script.name for each in self.report.scenarios if each.test],
        )
        try:
            progress.test = await self.workflow.run(Generator(self.root, self.report.refused), assignment)
        except (ContractError, DeadEnd, NotWritten) as error:  # The other scenarios can still be tested.
            progress.error = str(error)

    async def _run(self, batch: list[Progress]) -> None:
        tests = [each.test for each in batch if each.test]
        run = await self.workflow.run(Runner(self.root, self.out), Batch(tests=tests))
        self.report.runs.append(run)
        self.report.refused.update(run.refused)
        for progress, result in zip(batch, run.tests, strict=True):
            progress.result = result

    async def _repair(self, batch: list[Progress]) -> list[Progress]:
        """Those that were repaired. Each keeps its failure until it has run again."""
        first_page, repaired = None, []
        for each in batch:
            if not (each.test and each.result and (missing := acted_on(each.test, each.result.step))):
                continue
            if each.test.explored and each.result.step:
                try:
                    failure = Failure(test=each.test, step=each.result.step)
                    page = await self.workflow.run(Retracer(self.report.refused), failure)
                except DeadEnd as error:
                    each.repairs.append(f"Not repaired. {error}")
                    continue
            else:
                page = first_page = first_page or await self._observe("Find what became of the missing elements.")
            if not (candidates := candidates_for(missing, each.test, page)):
                continue
            breakage = Breakage(test=each.test, missing=missing, candidates=candidates)
            repair = await self.workflow.run(Repairer(self.root), breakage)
            each.repairs.append(repair.description)
            if repair.test:
                each.test = repair.test
                repaired.append(each)
        return repaired
