"""A server's whole list of tools, from all of its pages."""

from typing import Any

from handrail.gateways.mcp.server import Requester, Server, ServerError, tools_in
from handrail.gateways.mcp.wire import INVALID_PARAMS, Message, new_request, object_at, params_of

_MOST_PAGES = 1000


async def list_tools(server: Server, params: dict[str, Any], requester: Requester) -> list[dict[str, Any]]:
    """Every definition, or raises `ServerError`."""
    return tools_in(object_at(await as_one_page(server, new_request("tools/list", params), requester), "result"))


async def as_one_page(server: Server, request: Message, requester: Requester) -> Message:
    """The response to `tools/list`, with the tools of the later pages too. Of a repeated name, the last counts.

    An empty cursor is a cursor like any other. Some servers mean it as the end, and then start again or refuse it.
    """
    first = await server.request(request, requester)
    if "error" in first:
        return first
    pages = [object_at(first, "result")]
    tools = _by_name(pages[0])
    followed = []
    while (cursor := pages[-1].get("nextCursor")) is not None:
        if len(pages) == _MOST_PAGES:
            raise ServerError(f"The server's list of tools has more than {_MOST_PAGES:,} pages.")
        response = await server.request(new_request("tools/list", params_of(request) | {"cursor": cursor}), requester)
        if cursor == "" and object_at(response, "error").get("code") == INVALID_PARAMS:
            break
        known = len(tools)
        pages.append(object_at(response, "result"))
        tools |= _by_name(pages[-1])
        followed.append(cursor)
        # A server that keeps the position itself may give the same cursor for each page.
        if len(tools) == known and pages[-1].get("nextCursor") in followed:
            break
    whole = {key: value for key, value in pages[0].items() if key != "nextCursor"}
    return first | {"result": whole | _caching(pages) | {"tools": list(tools.values())}}


def _by_name(page: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {tool["name"]: tool for tool in tools_in(page)}


def _caching(pages: list[dict[str, Any]]) -> dict[str, Any]:
    """The list may be kept no longer, and shared no more widely, than any of its pages."""
    lifetimes = [page["ttlMs"] for page in pages if isinstance(page.get("ttlMs"), int | float)]
    is_private = any(page.get("cacheScope") == "private" for page in pages)
    return ({"ttlMs": min(lifetimes)} if lifetimes else {}) | ({"cacheScope": "private"} if is_private else {})
