"""Finding every figure in a text."""

from collections.abc import Iterator

from handrail.checks.grounding import dates, identifiers
from handrail.checks.grounding.figure import EDGE_AFTER, EDGE_BEFORE, Figure
from handrail.checks.grounding.quantities import read_quantities
from handrail.checks.verbose import compiled

_NO_FIGURE = rf"""
    (?m:^) [ \t>*#-]{{0,12}} \d{{1,2}} [.)] (?=[ *])                                    # list numbering
  | {EDGE_BEFORE} (?<![$€£]) (?<!\d[.,])
    (?: \d\d?:\d\d (?::\d\d)? (?:[ ]?[ap]m)? | \d\d?[ ]?[ap]\.?m                        # a time of day
      | 100[ ]?%[ ](?:sure|certain|confident) | \d{{1,3}}[ -]years?[ -]old
      | 24/7 (?:/365)? | 24x7
      | 40[13][ ]?\([kb]\) | 40[13][kb]s? | 501\(c\)(?:\(\d\))? | covid-?19
      | (?:form|section|iso|iec|rfc|sha|aes|utf)[ -]?\d{{1,5}} (?:-?(?-i:[A-Z]{{1,4}}))? | 1099-[a-z]{{1,4}} )
    {EDGE_AFTER} (?![-/]\d{{3}})
"""


def _read_no_figures(text: str) -> Iterator[Figure]:
    return (Figure(*match.span()) for match in compiled(_NO_FIGURE).finditer(text))


_READERS = (
    dates.read_numeric_dates,
    _read_no_figures,
    dates.read_month_first,
    dates.read_day_first,
    dates.read_months,
    dates.read_days,
    identifiers.read_grouped,
    identifiers.read_endings,
    identifiers.read_codes,
    read_quantities,
)
_WORD_READERS = (dates.read_month_first, dates.read_day_first, identifiers.read_codes, read_quantities)
"""Those that can find anything in a text with no digit."""


def read_figures(text: str) -> list[Figure]:
    """The figures in order. Each reader's finds are hidden from the next, so no figure is a piece of another."""
    figures: list[Figure] = []
    for read in _READERS if compiled(r"\d").search(text) else _WORD_READERS:
        if found := list(read(text)):
            text = _hide(text, found)
            figures += found
    return sorted(figures, key=lambda figure: figure.start)


def _hide(text: str, figures: list[Figure]) -> str:
    pieces, position = [], 0
    for figure in figures:
        pieces += [text[position : figure.start], "\0" * (figure.end - figure.start)]
        position = figure.end
    return "".join([*pieces, text[position:]])
