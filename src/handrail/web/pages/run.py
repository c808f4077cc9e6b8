"""A run's report, as it stands now."""

from aiohttp import web

from handrail.report.html.page import run_page
from handrail.results import Results
from handrail.store import Store
from handrail.web.rendering import Fields, html, page, templates

routes = web.RouteTableDef()


@routes.get("/runs/{run}/")
@page
def run(store: Store, fields: Fields) -> web.Response:
    with store.snapshot():
        results = Results(store, store.run(fields["run"]))
        return html(run_page(templates(), "layout.html", results, results.cases()))
