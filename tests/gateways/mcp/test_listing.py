import pytest

from handrail.gateways.mcp.client import ServerError, connect


def page(names, cursor=None, **more):
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in names]
    return {"result": {"tools": tools, **more} | ({} if cursor is None else {"nextCursor": cursor})}


def error(code):
    return {"error": {"code": code, "message": "no"}}


LISTS = {
    "an empty cursor": {"None": page("a", ""), "": page("b", "x"), "x": page("c")},
    "an empty page": {"None": page("a", "x"), "x": page("", ""), "": page("bc")},
    "an empty cursor that starts again": {"None": page("ab", "x"), "x": page("c", ""), "": page("ab", "x")},
    "an empty cursor that is refused": {"None": page("abc", ""), "": error(-32602)},
    "a cursor that stays": {"None": page("abc", "x"), "x": page("abc", "x")},
    "a circle": {"None": page("a", "x"), "x": page("b", "y"), "y": page("c", "x")},
}


@pytest.mark.parametrize("pages", LISTS.values(), ids=LISTS)
async def test_each_tool_is_listed_once_pinned_and_callable(pages, proxy, scripted):
    scripted.offer(pages)
    async with connect(scripted.command) as direct:
        assert await direct.list_tools() == page("abc")["result"]["tools"]
    client = proxy("--wait", 0)
    assert client.ask("tools/list")["result"] == page("abc")["result"]
    assert client.call("c") == "done"


async def test_a_repeated_cursor_is_followed_while_it_brings_new_tools(scripted):
    scripted.offer({"None": page("a", "x"), "x": [page("b", "x"), page("c", "x"), page("d")]})
    async with connect(scripted.command) as client:
        assert await client.list_tools() == page("abcd")["result"]["tools"]


def test_a_first_request_from_an_empty_cursor_pins_the_pages_before_it(proxy, scripted):
    scripted.offer(LISTS["an empty cursor"])
    client = proxy("--wait", 0)
    assert client.ask("tools/list", cursor="")["result"] == page("bc")["result"]
    assert client.call("a") == "done"


@pytest.mark.parametrize(("cursor", "code"), [("", -32603), ("x", -32602)])
def test_a_list_that_breaks_off_is_an_error_and_pins_nothing(cursor, code, proxy, scripted):
    scripted.offer({"None": page("a", cursor), cursor: error(code)})
    client = proxy("--wait", 0)
    assert "did not list its tools" in client.ask("tools/list")["error"]["message"]
    scripted.offer({"None": page("a", cursor), cursor: page("b")})
    assert client.call("b") == "done"


@pytest.mark.slow
async def test_a_list_without_end_is_an_error(scripted):
    scripted.offer({"None": page("a", "0")} | {str(number): page("", str(number + 1)) for number in range(1000)})
    async with connect(scripted.command) as client:
        with pytest.raises(ServerError, match="more than 1,000 pages"):
            await client.list_tools()


def test_the_list_is_cached_no_more_than_its_strictest_page(proxy, scripted):
    scripted.offer({"None": page("a", "", ttlMs=9, cacheScope="public"), "": page("b", ttlMs=5, cacheScope="private")})
    assert proxy().ask("tools/list")["result"] == page("ab", ttlMs=5, cacheScope="private")["result"]


@pytest.mark.parametrize("kind", ["prompts", "resources"])
def test_the_client_pages_other_lists_itself(kind, proxy, policy, scripted):
    policy({"pii": {"check": "no_pii", "stages": ["tool_call", "tool_result"], "on_fail": "redact"}})
    result = {kind: [], "nextCursor": ""}
    assert proxy().ask(f"{kind}/list", cursor="", respond={"result": result})["result"] == result
    assert scripted.received(f"{kind}/list")[0]["params"]["cursor"] == ""
