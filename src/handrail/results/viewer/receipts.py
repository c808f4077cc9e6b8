"""The receipts page: what fired, by rule, tool, caller and time. Each count leads to the receipts behind it."""

from urllib.parse import urlencode

from aiohttp import web

from handrail.core.errors import InputError
from handrail.results.receipt_totals import Selection, fired_in, since_in, summarize
from handrail.results.reports.receipts import headline, share
from handrail.results.viewer.renderer import Fields, respond, shared_page
from handrail.store import Receipts
from handrail.store.shared import Address

routes = web.RouteTableDef()

_FILTERS = ("rule", "tool", "caller", "action")
_EXAMPLES = 20
_ROWS = 10


@routes.get("/receipts")
@shared_page
def receipts_page(store: Address, fields: Fields) -> web.Response:
    since, before = fields.get("since", "24h"), fields.get("before", "")
    if before and not (before.isdecimal() and len(before) < 19):
        raise InputError('"before" should be the number of a receipt.')
    filters = {name: fields[name] for name in _FILTERS if name in fields}
    selection = Selection(**filters, before=int(before) if before else None)
    with Receipts(store) as receipts:
        summary = summarize(receipts, None if since == "all" else since_in(since, '"since"'), selection, _EXAMPLES)

    def link(**changes: object) -> str:
        query = {"since": since, **filters, **changes}
        return "/receipts?" + urlencode(
            {key: value for key, value in query.items() if value is not None}, errors="replace"
        )

    return respond(
        "receipts.html",
        summary=summary,
        headline=headline(summary),
        bars=list(summary.bars()),
        since=since,
        filters=filters,
        rows=None if "all" in fields else _ROWS,
        link=link,
        share=share,
        fired_in=fired_in,
    )
