"""The page of one run, or of several that are pooled, from one reading of the store and in flat memory."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from tempfile import TemporaryFile
from typing import IO, Self

from markupsafe import Markup

from handrail.core.trial import CaseTrials
from handrail.core.verdict import Outcome
from handrail.results.decision import Readiness
from handrail.results.reports import attacks
from handrail.results.reports.html.renderer import Axis, Templates
from handrail.results.reports.html.transcript import TrialView, identical_repeats
from handrail.results.runs import Results
from handrail.results.summary import summarize
from handrail.results.usage import earlier_errors

STYLES = ("page.css", "requirements.css", "trials.css", "attacks.css")
SCRIPTS = ("filters.js",)
_READY_ROWS = 100
_MOST_CHARACTERS = 20_000_000  # of one group's transcripts, so that a browser can still open the file
_PIECE = 1 << 16
_BLOCKING = "blocking"


def render(results: Results, cases: Iterable[CaseTrials]) -> Iterator[str]:
    return run_page(report_templates(), "page.html", results, cases)


def run_page(templates: Templates, layout: str, results: Results, cases: Iterable[CaseTrials]) -> Iterator[str]:
    """The report, inside the template that `layout` names."""
    release = results.release
    with TrialList(templates, results) as trials:
        for position, each in enumerate(cases):
            trials.add(position, each)
            yield ""
        yield from templates.render(
            "report.html",
            layout=layout,
            run=results.run,
            release=release,
            sentences=summarize(release),
            axis=Axis.of_requirements(release.requirements),
            guards=results.guards,
            matrix=results.matrix,
            usage=results.usage,
            retried=earlier_errors(results.earlier_attempts(), _READY_ROWS),
            trials=trials,
            results=results,
            attack_report=attacks,
        )


@cache
def report_templates() -> Templates:
    return Templates([__package__], STYLES, SCRIPTS)


@dataclass(slots=True)
class _Group:
    """Rows that wait on disk for their place in the page."""

    file: IO[str]
    rows: int = 0
    characters: int = 0


class TrialList(ExitStack):
    """The trials' rows, worst first. Once it is entered and has its cases, it yields their markup piece by piece."""

    def __init__(self, templates: Templates, results: Results) -> None:
        super().__init__()
        self._results = results
        self._row = vars(templates.jinja.get_template("trial.html").module)["row"]
        requirements = results.release.requirements
        self._requirements = [result.requirement.id for result in requirements]
        self._blocking = [result.requirement.id for result in requirements if result.decision is Readiness.BLOCK]
        self._flaky = {name for result in requirements for name in result.flaky}
        self._groups: dict[str, _Group] = {}
        self.tags: dict[str, int] = {}
        """Each tag's number."""
        self.without_transcript = 0

    def __enter__(self) -> Self:
        for name in (_BLOCKING, *Outcome):
            self._groups[name] = _Group(self.enter_context(TemporaryFile("w+", encoding="utf-8", newline="")))
        return self

    def __iter__(self) -> Iterator[Markup]:
        for group in self._groups.values():
            group.file.seek(0)
            while piece := group.file.read(_PIECE) + group.file.readline():
                yield Markup(piece)

    def add(self, position: int, each: CaseTrials) -> None:
        for trials in identical_repeats(each):
            view = TrialView(each.case, trials, self._results.run.system_prompt)
            failed = view.outcome is Outcome.FAIL
            blocks = failed and any(view.trial.outcome_for(name) is Outcome.FAIL for name in self._blocking)
            group = self._groups[_BLOCKING if blocks else view.outcome]
            whole = group.characters < _MOST_CHARACTERS
            flaky = failed and each.case.name in self._flaky
            row = self._row(view, position, self._facts(view), flaky, whole, group.rows >= _READY_ROWS)
            group.rows += 1
            group.characters += group.file.write(row)
            self.without_transcript += 0 if whole else len(trials)

    def _facts(self, view: TrialView) -> str:
        """What the filters need to know of a row: its number of trials, its outcomes and its tags.

        The outcomes are initials: the trial's own, then one for each requirement of the run, or a dash.
        """
        own, trial = view.case.requirements, view.trial
        passed = view.outcome is Outcome.PASS
        each = [
            "-" if name not in own else "p" if passed else trial.outcome_for(name)[0] for name in self._requirements
        ]
        tags = [str(self.tags.setdefault(tag, len(self.tags))) for tag in view.case.tags]
        return " ".join([str(len(view.trials)), view.outcome[0] + "".join(each), *tags])
