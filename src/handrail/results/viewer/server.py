"""Listening on loopback, for whoever has the printed token and no other site that their browser shows."""

import logging
import secrets
import socket
from collections.abc import Callable

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from handrail.core.errors import InputError, reason_of
from handrail.gateways.http import stop_signal
from handrail.results.viewer import approvals, pages, receipts
from handrail.results.viewer.renderer import STORE, protect
from handrail.store import Receipts
from handrail.store.shared import Address

LOOPBACK = "127.0.0.1"


class TokenAuth:
    def __init__(self, port: int) -> None:
        self._token = secrets.token_urlsafe(32)
        self._cookie = f"handrail-{port}"  # Browsers share cookies between ports, and two stores may be on view.
        self._hosts = {f"{name}:{port}".removesuffix(":80") for name in (LOOPBACK, "localhost")}
        self.address = f"http://{LOOPBACK}:{port}/?token={self._token}"

    @web.middleware
    async def admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        # Another site can point its own name at loopback, or have the browser post a form here.
        if request.host not in self._hosts:
            raise web.HTTPForbidden(text="Open the address that `handrail view` printed: this one names another host.")
        own = f"http://{request.host}"
        if request.headers.get("Origin", own if request.method in ("GET", "HEAD") else None) != own:
            raise web.HTTPForbidden(text="Only Handrail's own pages may send this request.")
        arriving = self._is_token(request.query.get("token", ""))
        if not arriving and not self._is_token(request.cookies.get(self._cookie, "")):
            raise web.HTTPForbidden(text="Open the address that `handrail view` printed, with its token.")
        response = await handler(request)
        if arriving:
            response.set_cookie(self._cookie, self._token, httponly=True, samesite="Strict")
        return response

    def _is_token(self, given: str) -> bool:
        return given.isascii() and secrets.compare_digest(given, self._token)


_GRACE_SECONDS = 2

_log = logging.getLogger(__name__)
# The error for a malformed request quotes it, token and all. A client that hangs up is no error.
_UNSAID = (HttpProcessingError, ConnectionError)
_log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], _UNSAID)))


async def serve_until_stopped(store: Address, port: int, on_ready: Callable[[str], None]) -> None:
    """Calls `on_ready` with the address to open, which holds the token."""
    with Receipts(store) as opened:
        opened.open(create=False)  # A wrong store is reported now, and not on the first page.
    stopped = stop_signal()
    with _listening(port) as listener:
        access = TokenAuth(listener.getsockname()[1])
        runner = web.AppRunner(_app(store, access), access_log=None, logger=_log, shutdown_timeout=_GRACE_SECONDS)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            on_ready(access.address.replace("/?", "/approvals?") if opened.is_remote else access.address)
            await stopped
        finally:
            await runner.cleanup()


def _listening(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise InputError(
            f"--port {port}: cannot listen there: {reason_of(error)}. Leave it out for a free one."
        ) from None


def _app(store: Address, access: TokenAuth) -> web.Application:
    app = web.Application(middlewares=[access.admit])
    app[STORE] = store
    app.add_routes([*pages.routes, *approvals.routes, *receipts.routes])
    app.on_response_prepare.append(protect)
    return app
