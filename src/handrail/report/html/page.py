"""The page of one run, or of several that are pooled."""

from collections.abc import Iterable, Iterator
from functools import cache

from handrail.core.trial import CaseTrials
from handrail.release import summarize
from handrail.report.html.chart import Axis
from handrail.report.html.templating import Templates
from handrail.report.html.trial_list import TrialList
from handrail.results import Results

STYLES = ("page.css", "requirements.css", "trials.css")
SCRIPTS = ("filters.js",)


def render(results: Results, cases: Iterable[CaseTrials]) -> Iterator[str]:
    return run_page(_templates(), "page.html", results, cases)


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
            trials=trials,
        )


@cache
def _templates() -> Templates:
    return Templates([__package__], STYLES, SCRIPTS)
