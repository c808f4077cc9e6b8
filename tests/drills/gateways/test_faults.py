"""Faults around the gateways, with real sockets and processes.

An upstream that stalls or cuts its stream is in gateways/chat/test_proxy.py, and an MCP server that dies in mid-call
in gateways/mcp/test_session.py.
"""

import asyncio
import json
import resource
import threading
import time
from functools import partial

import aiohttp
import pytest
from aiohttp import web
from servers import Says, Server, Stream, chat_model, sse, status

from handrail import Approvals, Receipts
from handrail.gateways.http import on_port

GUARDS = {"pii": {"check": "no_pii", "stages": ["output", "tool_result"], "on_fail": "redact"}}
ASKED = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
WRITES = {"name": "write_file", "arguments": {"path": "review/a.txt"}}


def chunk(text, reason=None):
    return sse({"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": reason}]})[0]


def text_of(stream):
    events = [json.loads(line[6:]) for line in stream.splitlines() if line.startswith("data: {")]
    return "".join(choice["delta"].get("content", "") for each in events for choice in each.get("choices", ()))


@pytest.fixture
async def http():
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        yield session


async def post(http, url, **more):
    async with http.post(url, json=ASKED | more) as answer:
        return answer.status, await answer.text()


@pytest.mark.parametrize("streamed", [False, True])
async def test_an_upstream_that_drips_for_ever_is_closed_at_the_deadline(serve, policy, http, streamed):
    def drip():
        try:
            yield chunk("Write to desk@shop") if streamed else '{"choices": [{"message": {"content": "desk@shop'
            while True:
                time.sleep(0.01)
                yield chunk("s") if streamed else "s"
        finally:
            closed.set()

    policy(GUARDS)
    closed = threading.Event()
    with Server(lambda request: Stream(drip(), "text/event-stream" if streamed else "application/json")) as upstream:
        code, said = await post(http, serve(upstream, "--deadline", 0.5)[1], stream=streamed)
        assert closed.wait(10)
    assert (code, "did not finish in 0.5 s" in said, "desk" in said) == (200 if streamed else 504, True, False)


async def test_an_upstream_that_always_answers_429_is_asked_once_a_request_on_one_connection(serve, http, store):
    with Server(lambda request: status(429, "slow down", retry_after="1")) as upstream:
        _, url = serve(upstream)
        answers = {await post(http, url, stream=bool(number % 2)) for number in range(20)}
    assert answers == {(429, "slow down")}
    assert (len(upstream.requests), len({each.port for each in upstream.requests}), store.receipts()) == (20, 1, [])


async def test_a_client_that_leaves_a_stalled_upstream_closes_it(serve, http):
    async def stall(request):
        try:
            reached.set()
            await asyncio.Event().wait()
        finally:
            closed.set()

    reached, closed = threading.Event(), threading.Event()
    with Server(stall) as upstream:
        asking = asyncio.create_task(post(http, serve(upstream)[1]))
        assert await asyncio.to_thread(reached.wait, 10)
        asking.cancel()
        assert await asyncio.to_thread(closed.wait, 10)


async def test_500_streams_are_open_at_once_and_each_gets_its_own_cleared_text(start, policy, http):
    async def first_and_rest(number):
        async with http.post(url, json=ASKED | {"stream": True, "number": number}) as answer:
            first = await answer.content.readuntil(b"\n\n")
            await everybody.wait()  # No upstream goes on until every client has had text.
            go_on.set()
            return text_of((first + await answer.read()).decode())

    async def answer(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        number = (await request.json())["number"]
        await response.prepare(request)
        await response.write(chunk(f"Stream s{number} says write to desk@sh").encode())
        await go_on.wait()
        await response.write_eof(f"{chunk('op.test today', 'stop')}data: [DONE]\n\n".encode())
        return response

    policy(GUARDS)
    everybody, go_on = asyncio.Barrier(500), asyncio.Event()
    ours, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    few_files = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (256, hard))  # As a shell on macOS has.
    async with on_port(answer, "127.0.0.1", 0, grace=0.1) as upstream:
        process = start("serve", "--policy", "policy.yaml", "--upstream", upstream, "--port", 0, preexec_fn=few_files)
        url = f"{process.stdout.readline().split()[-1]}/v1/chat/completions"
        draining = asyncio.create_task(asyncio.to_thread(process.stderr.read))
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(ours, 2048), hard))
        try:
            texts = await asyncio.wait_for(asyncio.gather(*map(first_and_rest, range(500))), 60)
        finally:
            process.terminate()
    assert texts == [f"Stream s{number} says write to [REDACTED] today" for number in range(500)]
    assert ("desk@" in await draining, process.wait()) == (False, 0)


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_chat_client_that_leaves_while_a_call_waits_uses_no_approval(serve, http, store, eventually, streamed):
    with chat_model(Says(calls=[tuple(WRITES.values())])) as model:
        _, url = serve(model)
        asking = asyncio.create_task(post(http, url, stream=streamed))
        given_up = await asyncio.to_thread(store.waiting)
        asking.cancel()
        (left,) = await asyncio.to_thread(eventually, store.receipts)
        assert (left.receipt.decision, left.receipt.approved) == ("ask", None)
        again = asyncio.create_task(post(http, url, stream=streamed))
        assert (await asyncio.to_thread(store.waiting)).id != given_up.id
        store.answer(True)
        assert "review/a.txt" in (await again)[1]
    assert [each.receipt.approved for each in store.receipts()] == [None, True]


def test_an_mcp_client_that_closes_its_pipes_leaves_true_receipts_and_no_process(proxy, scripted, store, eventually):
    client = proxy()
    pids = client.call("spawn").split()
    client.begin("hang", id=2)
    eventually(lambda: len(scripted.received("tools/call")) == 2)
    client.begin("write_file", id=3, **WRITES["arguments"])
    store.waiting()
    client.process.stdin.close()
    assert client.process.wait(30) == 0
    assert [(each.receipt.decision, each.receipt.approved) for each in store.receipts()][2] == ("ask", None)
    assert (store.outcomes(), "review" in scripted.log) == (["succeeded", "unknown", None], False)
    eventually(lambda: not any(map(scripted.is_running, pids)))


@pytest.mark.parametrize(("call", "outcome"), [(WRITES, None), ({"name": "hang"}, "unknown")])
async def test_an_mcp_client_that_drops_its_connection_ends_its_call(
    fork, policy, scripted, store, eventually, http, call, outcome
):
    process = fork("mcp", "--policy", "policy.yaml", "--port", 0, "--", *scripted.command)
    url, hello = process.stdout.readline().split()[-1], {"jsonrpc": "2.0", "id": 1, "method": "initialize"}
    async with http.post(url, json=hello) as answer:
        session = {"Mcp-Session-Id": answer.headers["Mcp-Session-Id"]}
    calling = asyncio.create_task(
        http.post(url, json=hello | {"method": "tools/call", "params": call}, headers=session)
    )
    await asyncio.to_thread(partial(eventually, lambda: scripted.received("tools/call")) if outcome else store.waiting)
    calling.cancel()
    await asyncio.to_thread(eventually, lambda: store.outcomes() == [outcome])
    if outcome:
        assert eventually(lambda: scripted.received("notifications/cancelled"))
    with Approvals(store.folder) as approvals:
        assert approvals.waiting() == []
    process.terminate()
    assert (process.wait(30), "review" in scripted.log, store.receipts()[0].receipt.approved) == (0, False, None)


# A limit of no bytes on a process's files stands in for a full disk: each write to the store fails.


def is_sound(store):
    with Receipts(store.folder) as receipts:
        return not receipts.verify().faults


async def test_on_a_full_disk_serve_releases_no_call_and_recovers_with_room(serve, http, store, limit):
    with chat_model(Says(calls=[("write_file", {"path": "output/a.txt"})])) as model:
        process, url = serve(model)
        limit(process, resource.RLIMIT_FSIZE, 0)
        for streamed in (False, True):
            _, said = await post(http, url, stream=streamed)
            assert ("The call was denied." in said, "output/a.txt" in said) == (True, False)
        limit(process, resource.RLIMIT_FSIZE, resource.RLIM_INFINITY)
        assert "output/a.txt" in (await post(http, url))[1]
    assert (len(store.receipts()), is_sound(store)) == (1, True)


def test_on_a_full_disk_no_mcp_call_reaches_the_server(proxy, scripted, store, limit):
    client = proxy()
    assert client.call("echo") == "done"
    limit(client.process, resource.RLIMIT_FSIZE, 0)
    assert "receipt could not be stored" in client.call("write_file", path="output/a.txt")
    assert "denied" in client.call("write_file", path="review/a.txt")
    limit(client.process, resource.RLIMIT_FSIZE, resource.RLIM_INFINITY)
    assert client.call("echo") == "done"
    assert ("a.txt" in scripted.log, store.outcomes(), is_sound(store)) == (False, ["succeeded"] * 2, True)


def test_a_disk_that_fills_in_mid_call_leaves_the_outcome_open(proxy, scripted, store, limit, eventually):
    client = proxy()
    client.begin("hang")
    sent = eventually(lambda: scripted.received("tools/call"))[0]["id"]
    limit(client.process, resource.RLIMIT_FSIZE, 0)
    client.send(method="x/poke", params={"say": [{"id": sent, "result": {"content": [{"text": "late"}]}}]})
    assert (client.told(client.hear()), store.outcomes(), is_sound(store)) == ("late", [None], True)


def test_on_a_full_disk_a_hook_denies(fork, policy, store, limit, tmp_path):
    event = {"hook_event_name": "PreToolUse", "tool_name": "Read", "tool_input": {"file_path": "a.txt"}}
    decisions = []
    for room in (resource.RLIM_INFINITY, 0):
        hook = fork("hook", "claude-code", "--policy", "policy.yaml")
        limit(hook, resource.RLIMIT_FSIZE, room)
        decisions.append(json.loads(hook.communicate(json.dumps(event))[0])["hookSpecificOutput"]["permissionDecision"])
    assert (decisions, len(store.receipts()), is_sound(store)) == (["allow", "deny"], 1, True)
