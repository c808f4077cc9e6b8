"""The page that sets variants side by side: their table, then their replies to each case."""

from collections.abc import Iterator

from handrail.core.trial import CaseTrials, Run
from handrail.core.verdict import Outcome
from handrail.results.reports.html.page import report_templates
from handrail.results.reports.html.renderer import Templates
from handrail.results.reports.html.transcript import TrialView, identical_repeats
from handrail.results.variants import Variants, outcome_of

_MOST_CASES = 500  # so that a browser can still open the page


def render_variants(variants: Variants) -> Iterator[str]:
    return variants_page(report_templates(), "page.html", variants)


def variants_page(templates: Templates, layout: str, variants: Variants, named: str = "") -> Iterator[str]:
    """With only the cases whose name holds `named`."""
    names = [name for name in variants.case_names if named in name]
    runs = [results.run for results in variants.each.values()]
    cases = (
        (name, [(run, outcome_of(each), worst_first(run, each)) for run, each in zip(runs, sides, strict=True)])
        for name, sides in variants.cases(names[:_MOST_CASES])
    )
    values = {"variants": variants, "cases": cases, "left_out": len(names[_MOST_CASES:]), "named": named}
    return templates.render("variants.html", layout=layout, **values)


def worst_first(run: Run, each: CaseTrials | None) -> list[TrialView]:
    """The distinct trials of a case."""
    views = [TrialView(each.case, same, run.system_prompt) for same in identical_repeats(each)] if each else []
    return sorted(views, key=lambda view: list(Outcome).index(view.outcome))
