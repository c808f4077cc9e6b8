"""`report.html`: one file that asks for nothing else. `handrail view` builds its pages from the same parts."""

from handrail.results.reports.html.page import render
from handrail.results.reports.html.side_by_side import render_variants

__all__ = ["render", "render_variants"]
