import asyncio
import socket
from contextlib import AsyncExitStack, closing

import pytest
from servers import Server

from handrail import Receipts
from handrail.gateways.host_proxy import HostProxy
from handrail.policy.engine import Engine
from handrail.policy.loader import build_policy


@pytest.fixture
def allowed():
    with Server(lambda request: f"served {request.body.decode()}") as server:
        yield server


@pytest.fixture
def other():
    with Server(lambda request: "served") as server:
        yield server


@pytest.fixture
async def proxy(allowed):
    """Starts a proxy, and gives a function that sends it bytes and reads to the end."""

    async def proxy(hosts=None, **options):
        policy = build_policy({"permissions": {"hosts": hosts or {"allow": [f"127.0.0.1:{allowed.port}"]}}})
        listener = socket.create_server(("127.0.0.1", 0))

        async def send(text):
            reader, writer = await asyncio.open_connection(*listener.getsockname())
            with closing(writer):
                writer.write(text.replace("\n", "\r\n").encode())
                return (await reader.read()).decode()

        send.decisions = []
        await stack.enter_async_context(HostProxy(Engine(policy, **options), send.decisions.append).serving(listener))
        return send

    async with AsyncExitStack() as stack:
        yield proxy


async def test_each_request_is_decided_and_has_a_receipt(proxy, allowed, other, tmp_path):
    with Receipts(tmp_path) as receipts:
        send = await proxy(receipts=receipts)
        assert (await send(f"GET {allowed.url}/a?b=c HTTP/1.1\nHost: x\n\n")).startswith("HTTP/1.1 200")
        assert "matches no rule" in await send(
            f"POST {other.url}/ HTTP/1.1\nHost: x\nContent-Length: 900000\n\n{'x' * 900000}"
        )
        assert [(each.receipt.decision, bool(each.ending)) for each in receipts.read()] == [
            ("allow", True),
            ("deny", False),
        ]
    assert [each.rule for each in send.decisions] == [f"hosts.allow: 127.0.0.1:{allowed.port}", "otherwise"]
    assert (allowed.requests[0].path, dict(allowed.requests[0].query), other.requests) == ("/a", {"b": "c"}, [])


@pytest.mark.parametrize(
    "body", ["Content-Length: 4\n\nbody", "Expect: 100-continue\nTransfer-Encoding: chunked\n\n1\nb\n3\nody\n0\n\n"]
)
async def test_a_second_request_does_not_ride_on_the_first(proxy, allowed, other, body):
    send = await proxy()
    told = await send(f"POST {allowed.url}/ HTTP/1.1\nHost: x\n{body}GET {other.url}/ HTTP/1.1\nHost: other.test\n\n")
    assert told.endswith("served body")
    assert "Connection: close" in told
    assert (len(allowed.requests), other.requests) == (1, [])


async def test_the_server_is_told_the_host_that_was_decided(proxy, allowed):
    send = await proxy()
    await send(f"GET http://0x7f.1:{allowed.port}/ HTTP/1.1\nHost: other.test\nProxy-Authorization: x\n\n")
    assert dict(allowed.requests[0].headers) == {"Host": f"127.0.0.1:{allowed.port}", "Connection": "close"}


async def test_a_tunnel_opens_only_to_an_allowed_host(proxy, allowed, other):
    send, inside = await proxy(), "GET / HTTP/1.1\nHost: x\nConnection: close\n\n"
    assert (await send(f"CONNECT 127.0.0.1:{allowed.port} HTTP/1.1\nHost: x\n\n{inside}")).endswith("served ")
    assert (await send(f"CONNECT 127.0.0.1:{other.port} HTTP/1.1\nHost: x\n\n{inside}")).startswith("HTTP/1.1 403")
    assert not other.requests


@pytest.mark.parametrize(("approver", "requests"), [(None, 0), (lambda request: False, 0), (lambda request: True, 1)])
async def test_an_ask_host_needs_an_approval(proxy, other, approver, requests):
    send = await proxy({"ask": [f"127.0.0.1:{other.port}"]}, approver=approver)
    await send(f"GET {other.url}/ HTTP/1.1\nHost: x\n\n")
    assert (len(other.requests), send.decisions[0].action) == (requests, "allow" if requests else "deny")


@pytest.mark.parametrize(
    "head",
    [
        "hello",
        "GET {url} HTTP/1.1",
        "GET {url} HTTP/2.0\nHost: x",
        "POST {url} HTTP/1.0\nContent-Length: 1\nContent-Length: 2",
        "POST {url} HTTP/1.1\nHost: x\nTransfer-Encoding: gzip",
        "GET / HTTP/1.1\nHost: x",
        "CONNECT 127.0.0.1 HTTP/1.1\nHost: x",
        "GET {url} HTTP/1.1\n folded: header\nHost: x",
        "GET {url} HTTP/1.1\nHost: x\nLong: {long}",
        "POST {url} HTTP/1.1\nHost: x\nContent-Length: 1\nTransfer-Encoding: chunked",
        "POST {url} HTTP/1.1\nHost: x\nContent-Length: -1",
    ],
)
async def test_a_malformed_request_goes_nowhere(proxy, allowed, head):
    send = await proxy()
    assert (await send(head.format(url=allowed.url, long="x" * 70_000) + "\n\n")).startswith("HTTP/1.1 400")
    assert not allowed.requests


async def test_a_host_that_does_not_answer_is_a_bad_gateway(proxy):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        send = await proxy({"allow": [host]})
        assert (await send(f"GET http://{host}/ HTTP/1.1\nHost: x\n\n")).startswith("HTTP/1.1 502")


@pytest.mark.parametrize(
    ("version", "ending"), [("1.0", "\r\n\r\nserved"), ("1.1", "\r\n\r\n6\r\nserved\r\n0\r\n\r\n")]
)
async def test_a_chunked_response_is_framed_for_the_clients_version(proxy, version, ending):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nserved\r\n0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        host = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        send = await proxy({"allow": [host]})
        assert (await send(f"GET http://{host}/ HTTP/{version}\nHost: x\n\n")).endswith(ending)


@pytest.mark.parametrize("head", ["HTTP/1.0", "HTTP/1.1\nHost: x\nConnection: close"])
async def test_a_tunnel_stays_open_whatever_its_request_says(proxy, allowed, head):
    send = await proxy()
    told = await send(f"CONNECT 127.0.0.1:{allowed.port} {head}\n\nGET / HTTP/1.0\n\n")
    assert told.startswith("HTTP/1.1 200 Connection established\r\n")
    assert told.endswith("served ")
