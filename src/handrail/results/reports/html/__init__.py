"""`report.html`: one file that asks for nothing else. `handrail view` builds its pages from the same parts."""

from handrail.results.reports.html.page import render

__all__ = ["render"]
