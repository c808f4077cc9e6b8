import json

import aiohttp
from aiohttp import web
from servers import Server, Stream

HELLO = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}}


async def test_the_listener_serves_only_loopback_and_its_own_sessions(front, policy, scripted, eventually):
    policy({"once": {"check": {"max_tool_calls": 1}, "stages": ["tool_call"]}})
    url = front("http", "--policy", "policy.yaml", "--", *scripted.command)
    call = HELLO | {"method": "tools/call", "params": {"name": "spawn"}}
    async with aiohttp.ClientSession() as http:

        async def post(message, headers=None):
            async with http.post(url, json=message, headers=headers) as answer:
                return answer, await answer.json()

        for foreign in ({"Origin": "http://localhost.shop.test"}, {"Origin": "null"}, {"Host": "shop.test"}):
            assert (await post(HELLO, foreign))[0].status == 403
        assert (await post(HELLO, {"Content-Type": "text/plain"}))[0].status == 415
        assert [(await post(each))[0].status for each in ([HELLO], call)] == [400, 400]
        assert not scripted.log

        first, second = [{"Mcp-Session-Id": (await post(HELLO))[0].headers["Mcp-Session-Id"]} for _ in range(2)]
        results = [(await post(call, session))[1]["result"] for session in (first, first, second)]
        assert [bool(each.get("isError")) for each in results] == [False, True, False]

        async with http.get(url, headers=second) as standing:
            await post(HELLO | {"method": "x/poke", "params": {"say": [{"method": "x/news"}]}}, second)
            assert b"x/news" in await standing.content.readuntil(b"}")

        await http.delete(url, headers=first)
        assert (await post(call, first))[0].status == 404
    ended, running = (results[index]["content"][0]["text"].split() for index in (0, 2))
    eventually(lambda: not any(map(scripted.is_running, ended)))
    assert all(map(scripted.is_running, running))


def test_a_remote_servers_session_headers_and_streams_are_kept_up(proxy, store, monkeypatch):
    def event(**message):
        return f"data: {json.dumps({'jsonrpc': '2.0', **message})}\n\n"

    def answer(request):
        if request.method == "GET":
            resumed = request.headers.get("Last-Event-ID")
            return Stream(
                [event(id=resumed, result={"content": [{"text": "late"}]}) if resumed else event(method="x/news")]
            )
        if request.method == "DELETE" or "id" not in request.json:
            return web.Response(status=202)
        message = request.json
        match message["method"], message["params"].get("name"):
            case "initialize", _:
                hello = {"jsonrpc": "2.0", "id": 1, "result": {"protocolVersion": "2025-11-25"}}
                return web.json_response(hello, headers={"Mcp-Session-Id": "s"})
            case "tools/list", _:
                return Stream([event(id=message["id"], result={"tools": [{"name": name} for name in "abc"]})])
            case _, "a":
                return Stream([f"id: {message['id']}\nretry: 1\ndata:\n\n"])
            case _, "b":
                return Stream([":\n\n"], ends="break")
        return web.Response(status=307, headers={"Location": "/elsewhere"})

    monkeypatch.setenv("SHOP_KEY", "fake-key")
    with Server(answer) as server:
        client = proxy("--url", server.url, "--header", "Authorization: Bearer ${SHOP_KEY}")
        client.send(**HELLO)
        client.begin("a", id=2)
        assert (client.hear()["id"], client.told(client.hear())) == (1, "late")
        assert "ended before its response" in client.ask("tools/call", name="b")["error"]["message"]
        assert "HTTP 307" in client.ask("tools/call", name="c")["error"]["message"]
        client.send(method="notifications/initialized")
        assert client.hear()["method"] == "x/news"
        client.process.stdin.close()
        assert client.process.wait(30) == 0
    names = ("Authorization", "Mcp-Session-Id", "MCP-Protocol-Version")
    sent = {(each.path, *map(each.headers.get, names)) for each in server.requests[1:]}
    assert (sent, server.requests[-1].method) == ({("/", "Bearer fake-key", "s", "2025-11-25")}, "DELETE")
    assert store.outcomes() == ["succeeded", "unknown", "unknown"]


SESSIONLESS = {"_meta": {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}}
ONCE = {"once": {"check": {"max_tool_calls": 1}, "stages": ["tool_call"]}}


async def echo(url, caller=None, session=None):
    """Whether the call was made, or else the status of a refusal."""
    headers = {"Handrail-Caller": caller, "Mcp-Session-Id": session}
    call = HELLO | {"method": "tools/call", "params": {"name": "echo", **({} if session else SESSIONLESS)}}
    given = {name: value for name, value in headers.items() if value is not None}
    async with aiohttp.request("POST", url, json=call, headers=given) as answer:
        return not (await answer.json())["result"].get("isError") if answer.ok else answer.status


async def test_each_caller_has_a_conversation_and_sessions_of_their_own(front, policy, scripted, store):
    policy(ONCE)
    url = front("http", "--policy", "policy.yaml", "--", *scripted.command)
    callers = ["kim", "lee", None, '{"id": "kim", "role": "admin"}', "", "{kim}"]
    assert [await echo(url, each) for each in callers] == [True, True, True, False, 400, 400]
    async with aiohttp.request("POST", url, json=HELLO, headers={"Handrail-Caller": "kim"}) as answer:
        session = answer.headers["Mcp-Session-Id"]
    assert [await echo(url, each, session) for each in ("lee", None, "kim")] == [403, 403, True]
    assert [each.receipt.caller for each in store.receipts()] == ["kim", "lee", "", "kim", "kim"]


async def test_no_header_overrides_the_callers_option(front, policy, scripted, store):
    policy(ONCE)
    url = front("http", "--policy", "policy.yaml", "--caller", "kim", "--", *scripted.command)
    assert [await echo(url, each) for each in ("lee", "max")] == [True, False]
    assert [each.receipt.caller for each in store.receipts()] == ["kim", "kim"]


def test_an_approval_holds_only_for_its_session_and_a_limit_across_them(proxy, policy, store):
    limit = {"check": {"max_tool_calls": {"limit": 1, "per": "caller"}}, "stages": ["tool_call"]}
    policy({"limit": limit}, tools={"ask": ["echo"]})
    first, second = (proxy("--caller", "kim", "--wait", 0) for _ in range(2))
    assert "--approve" in first.call("echo")
    assert store.answer(True).caller == {"id": "kim"}
    assert "--approve" in second.call("echo")
    assert "--approve" not in first.call("echo")
    assert "2 calls of any tool for this caller" in second.call("echo")


async def test_a_sessionless_caller_does_not_start_afresh_when_their_server_ends(front, policy, scripted):
    policy({"once": {"check": {"max_tool_calls": {"tool": "echo", "limit": 1}}, "stages": ["tool_call"]}})
    url = front("http", "--policy", "policy.yaml", "--", *scripted.command)
    assert await echo(url, "kim")
    die = HELLO | {"method": "tools/call", "params": {"name": "die", **SESSIONLESS}}
    async with aiohttp.request("POST", url, json=die, headers={"Handrail-Caller": "kim"}) as answer:
        assert "exited" in await answer.text()
    assert [await echo(url, each) for each in ("kim", "lee")] == [False, True]
