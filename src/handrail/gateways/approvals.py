"""The routes on which a person lists and answers waiting calls. Each approver has a token of their own."""

import asyncio
import os
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from hmac import compare_digest
from typing import Any

from aiohttp import web

from handrail.core.caller import id_of
from handrail.core.concurrency import in_thread
from handrail.core.errors import InputError
from handrail.core.json import decode_json
from handrail.core.text import map_leaves, well_formed
from handrail.gateways.http import read_body
from handrail.store.approvals import Approvals, NotWaiting, StoredRequest
from handrail.store.chain import stamp
from handrail.store.receipts import finite

PREFIX = "/approvals"
APPROVERS_VARIABLE = "HANDRAIL_APPROVERS"
_SHORTEST_TOKEN = 16
_LARGEST_BODY = 16_384
_READ_SECONDS = 10
_SHOWN = ("stage", "tool", "arguments", "text", "rule", "reason", "touches", "diff")


def approvers_in_environment(agents_token: str) -> dict[str, str]:
    """Each name, by its token. No message quotes an entry, since its halves may be the wrong way round."""
    approvers: dict[str, str] = {}
    for number, entry in enumerate(os.environ.get(APPROVERS_VARIABLE, "").replace(",", " ").split(), 1):
        name, _, token = entry.partition(":")
        where = f"{APPROVERS_VARIABLE}, entry {number}"
        if not (name and entry.isprintable() and token.isascii() and len(token) >= _SHORTEST_TOKEN):
            raise InputError(f"{where}: it should be NAME:TOKEN, with at least {_SHORTEST_TOKEN} ASCII characters.")
        if token == agents_token:
            raise InputError(f"{where}: its token is the proxy's, so an agent could approve its own calls.")
        if token in approvers:
            raise InputError(f"{where}: its token is given twice, so a receipt could not say who approved.")
        approvers[token] = name
    return approvers


def as_data(stored: StoredRequest) -> dict[str, Any]:
    request, answer = asdict(stored.request), stored.answer
    return {
        "id": stored.id,
        "state": stored.state,
        "asked": stamp(stored.asked),
        "expires": stamp(stored.expires),
        "caller": id_of(stored.request.caller) or None,
        **{key: map_leaves(finite, request[key]) for key in _SHOWN},
        "answer": answer and {"approved": answer.approved, "by": answer.by, "note": answer.note},
    }


class ApprovalRoutes:
    """`GET /approvals`, and `GET` and `POST /approvals/ID`."""

    def __init__(self, approvals: Approvals, approvers: Mapping[str, str]) -> None:
        self._approvals, self._approvers = approvals, approvers

    async def __call__(self, request: web.BaseRequest) -> web.Response:
        if not (approver := self._approver_of(request)):
            advice = f"Send an approver's token from {APPROVERS_VARIABLE}, as `Authorization: Bearer TOKEN`."
            return _error(401, advice, {"WWW-Authenticate": "Bearer"})
        approval = request.path.removeprefix(PREFIX).strip("/")
        if request.method not in (methods := ("GET", "POST") if approval else ("GET",)):
            return _error(405, f"Use {' or '.join(methods)} here.", {"Allow": ", ".join(methods)})
        try:
            if not approval:
                return _json(200, {"approvals": list(map(as_data, await in_thread(self._approvals.waiting)))})
            if not (found := await self._find(approval)):
                return _error(404, "There is no such approval.")
            if request.method == "GET":
                return _json(200, as_data(found[0]))
            if not (answer := await _answer_in(request)):
                shape = '{"approved": true} or false, with at most a "note". The token says who answers'
                return _error(400, f"The body should be {shape}.")
            await in_thread(partial(self._approvals.answer, approval, answer[0], approver, answer[1]))
            return _json(200, {"id": approval, "approved": answer[0], "by": approver})
        except InputError as error:
            return _error(409 if isinstance(error, NotWaiting) else 503, str(error))

    async def _find(self, approval: str) -> list[StoredRequest]:
        return await in_thread(partial(self._approvals.find, [well_formed(approval)]))

    def _approver_of(self, request: web.BaseRequest) -> str | None:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not given.isascii():
            return None
        return next((name for token, name in self._approvers.items() if compare_digest(token, given)), None)


async def _answer_in(request: web.BaseRequest) -> tuple[bool, str] | None:
    try:
        async with asyncio.timeout(_READ_SECONDS):
            body = decode_json((await read_body(request.content, _LARGEST_BODY) or b"").decode())
    except (ValueError, TimeoutError, web.RequestPayloadError):
        return None
    match {"note": ""} | body if isinstance(body, dict) else None:
        case {"approved": bool(approved), "note": str(note), **others} if not others:
            return approved, well_formed(note)
    return None


def _json(status: int, data: object, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.json_response(data, status=status, headers={"Cache-Control": "no-store", **(headers or {})})


def _error(status: int, message: str, headers: Mapping[str, str] | None = None) -> web.Response:
    return _json(status, {"error": {"message": message}}, headers)
