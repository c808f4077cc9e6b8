"""What every page shares: its own connection to the store, the templates and the headers."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from handrail.core.errors import InputError
from handrail.core.store_names import is_url
from handrail.results.reports.html.page import SCRIPTS, STYLES
from handrail.results.reports.html.renderer import Templates
from handrail.store import Store
from handrail.store.shared import Address

STORE = web.AppKey[Address]("store")
_SCRIPTS = ("view.js", "approvals.js")

Fields = Mapping[str, str]
"""What a request gives in its path, its query and its form."""


def page(answer: Callable[[Store, Fields], web.Response]) -> Handler:
    """Makes a handler for a page about runs."""

    def with_store(address: Address, fields: Fields) -> web.Response:
        if is_url(address):
            raise InputError("This store holds receipts and approvals. Runs are kept in a folder.")
        with Store.open(Path(address)) as store:
            return answer(store, fields)

    return shared_page(with_store)


def shared_page(answer: Callable[[Address, Fields], web.Response]) -> Handler:
    """Makes a handler for any store. It reads it afresh, and in a thread, since a large run takes a moment."""

    def with_store(address: Address, fields: Fields) -> web.Response:
        try:
            return answer(address, fields)
        except InputError as error:
            return respond("problem.html", status=404, problem=str(error))

    async def handler(request: web.Request) -> web.Response:
        form = {name: value for name, value in (await request.post()).items() if isinstance(value, str)}
        return await asyncio.to_thread(with_store, request.app[STORE], {**request.query, **form, **request.match_info})

    return handler


def respond(template: str, /, status: int = 200, **values: Any) -> web.Response:
    return html(templates().render(template, **values), status)


def html(pieces: Iterable[str], status: int = 200) -> web.Response:
    return web.Response(text="".join(pieces), status=status, content_type="text/html")


def redirect(path: str) -> web.Response:
    return web.Response(status=303, headers={"Location": path})


@cache
def templates() -> Templates:
    made = Templates(
        ["handrail.results.viewer", "handrail.results.reports.html"],
        (*STYLES, "view.css", "receipts.css"),
        (*SCRIPTS, *_SCRIPTS),
        connects="'self'",
    )
    made.jinja.globals["served"] = True
    return made


async def protect(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(
        {
            "Content-Security-Policy": f"{templates().policy}; form-action 'self'; frame-ancestors 'none'",
            # No path and no token. With "no-referrer", browsers would also hide the Origin of our own forms.
            "Referrer-Policy": "strict-origin",
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
        }
    )
