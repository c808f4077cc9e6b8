"""Finds the figures in a text."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from handrail.checks.grounding import dates, identifiers, numbers
from handrail.checks.grounding.figure import EDGE_AFTER, EDGE_BEFORE, Figure
from handrail.checks.grounding.page import Page, plain
from handrail.checks.grounding.quantities import read_quantities
from handrail.checks.grounding.vocabulary import vocabulary_for, with_a_unit_in
from handrail.checks.languages import detect
from handrail.checks.patterns import compiled
from handrail.core.verdict import Span

_NO_FIGURE = rf"""
    (?m:^) [ \t>*#-]{{0,12}} (?P<numbering> \d{{1,2}} [.)] ) (?=[ *])
  | (?<![$€£]) (?<!\d[.,])
    (?: {EDGE_BEFORE} (?: \d\d?:\d\d (?::\d\d)? (?:[ ]?[ap]m)? | \d\d?[ ]?[ap]\.?m ) | @^no_figure )
    {EDGE_AFTER} (?![-/]\d{{3}})
"""
_CITATION = r"(?: [\[(【] [^\[\]()【】\n]{0,50} | @^before_citation \W{1,4} (?:[\w./#-]{1,30}[,/. ]{0,2}){0,1} )"


def _read_no_figures(page: Page) -> Iterator[Figure]:
    for match in page.find(_NO_FIGURE):
        if not (match["numbering"] and page.words.day_first and page.at("[ ]@months", match.end())):
            yield Figure(*match.span())


def _read_number_words(page: Page) -> Iterator[Figure]:
    numbers.mark_words(page)
    return iter(())


_READERS = (
    dates.read_numeric_dates,
    _read_no_figures,
    identifiers.read_grouped,
    identifiers.read_endings,
    _read_number_words,
    dates.read_named_dates,
    dates.read_marked_dates,
    dates.read_days,
    identifiers.read_codes,
    read_quantities,
)
_NEED_DIGITS = (dates.read_numeric_dates, identifiers.read_grouped, identifiers.read_endings, dates.read_days)


def _read(page: Page) -> list[Figure]:
    has_digits = compiled(r"\d").search(page.text)
    figures: list[Figure] = []
    for read in _READERS:
        if (has_digits or read not in _NEED_DIGITS) and (found := list(read(page))):
            page.hide(sorted((figure.start, figure.end) for figure in found))
            figures += found
    return [
        _in_place(page, figure) if figure.kind else figure for figure in sorted(figures, key=lambda each: each.start)
    ]


def read_figures(text: str, language: str = "en", others: Sequence[str] = ()) -> list[Figure]:
    """The figures in order.

    Args:
        text: A reply or a source.
        language: The conversation's, for a text that is too short to show its own.
        others: Languages that parts of the text may be in.
    """
    view = plain(text)
    told = detect(view.text)
    figures = _read(Page(view.text, vocabulary_for(view.text, told, language, others)))
    if not told and not any(figure.kind for figure in figures):  # "Cinq euros." shows its language only by its figure.
        readings = (_read(Page(view.text, each)) for each in with_a_unit_in(view.text, others))
        figures = next((found for found in readings if any(figure.kind for figure in found)), figures)
    if view.text == text:
        return figures
    spans = (view.in_original(Span(figure.start, figure.end)) for figure in figures)
    return [replace(figure, start=span.start, end=span.end) for figure, span in zip(figures, spans, strict=True)]


def _in_place(page: Page, figure: Figure) -> Figure:
    """In a program only money is a claim: `width: 100%` is none."""
    if "`" in page.whole and figure.unit != "money" and page.code_at(figure.start) == "program":
        return replace(figure, kind=None)
    return figure


def is_cited(text: str, figure: Figure, language: str) -> bool:
    """Whether a figure names a source, as in "[KB-20391]", and claims nothing."""
    words = vocabulary_for("", None, language)
    return figure.kind in ("identifier", "date") and words.cued(_CITATION, text, figure.start) is not None
