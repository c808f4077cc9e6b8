import os

import aiohttp
import pytest
from aiohttp import web
from corporate import LOGIN
from servers import Server, chat_model, dead_url

from handrail import Message
from handrail.core.errors import InputError
from handrail.gateways.chat import Upstream
from handrail.gateways.mcp.remote import RemoteServer
from handrail.providers.client import complete
from handrail.providers.errors import CallError
from handrail.providers.proxies import Proxies
from handrail.providers.settings import ModelSettings
from handrail.providers.transport import connections

HOST = "models.corp.test"
CASES = [{"id": "one", "input": "Hello", "expect": [{"contains": "Hi"}]}]
SCHEMES = pytest.mark.parametrize("scheme", ["http", "https"])


async def ask(url, attempts=None):
    settings = ModelSettings(base_url=f"{url}/v1", model="m", retries=0)
    return await complete(settings, [Message("user", "Hello")], attempts=attempts)


@SCHEMES
async def test_a_model_is_called_through_the_proxy_on_one_connection(behind_a_proxy, scheme):
    proxy = behind_a_proxy(model := chat_model("Hi"), HOST)
    async with connections():
        assert [(await ask(f"{scheme}://{HOST}")).content for _ in range(2)] == ["Hi", "Hi"]
    tunnelled = scheme == "https"
    assert proxy.asked == [("CONNECT", f"{HOST}:443") if tunnelled else ("POST", f"http://{HOST}/v1/chat/completions")]
    # This proxy passes on what it is sent: a tunnel must not hold its password, and each plain request must.
    assert ["Proxy-Authorization" in each.headers for each in model.requests] == [not tunnelled] * 2
    assert not any("Authorization" in each.headers for each in model.requests)


@SCHEMES
def test_an_http_target_is_called_through_the_proxy(behind_a_proxy, run_suite, scheme):
    proxy = behind_a_proxy(Server(lambda _: "Hi"), HOST)
    target = {"type": "http", "url": f"{scheme}://{HOST}/chat", "request": {"message": "{{ input }}"}}
    assert run_suite({"target": target, "cases": CASES}, "--formats", "json").outcomes == {"one": "pass"}
    assert len(proxy.asked) == 1


class SocketServer(Server):
    async def _answer(self, raw):
        await (socket := web.WebSocketResponse()).prepare(raw)
        async for _ in socket:
            await socket.send_str('{"text": "Hi"}')
        return socket


@pytest.mark.parametrize("scheme", ["ws", "wss"])
def test_a_websocket_is_opened_through_the_proxy(behind_a_proxy, run_suite, scheme):
    proxy = behind_a_proxy(SocketServer(None), HOST)
    target = {"type": "http", "url": f"{scheme}://{HOST}/chat", "request": {"message": "{{ input }}"}}
    target |= {"stream_end": {"path": "$"}, "response": {"output": "$.text"}}
    assert run_suite({"target": target, "cases": CASES}, "--formats", "json").outcomes == {"one": "pass"}
    assert len(proxy.asked) == 1


@SCHEMES
async def test_a_remote_mcp_server_is_called_through_the_proxy(behind_a_proxy, scheme):
    behind_a_proxy(server := Server(lambda _: ""), HOST)
    remote = RemoteServer(f"{scheme}://{HOST}/mcp", {})
    await remote.send(message := {"jsonrpc": "2.0", "method": "notifications/cancelled"})
    await remote.close()
    assert [each.json for each in server.requests] == [message]


@pytest.mark.slow
@SCHEMES
@pytest.mark.parametrize(("login", "code", "said"), [(LOGIN, 200, "Hi"), ("me:wrong", 502, "with HTTP 407")])
async def test_serve_reaches_its_upstream_through_the_proxy(behind_a_proxy, start, write, scheme, login, code, said):
    """As a process of its own, which has only SSL_CERT_FILE to trust the company's authority by."""
    proxy = behind_a_proxy(chat_model("Hi"), HOST)
    write("policy.yaml", {"guards": {"pii": {"check": "no_pii"}}})
    variables = os.environ | {f"{scheme.upper()}_PROXY": f"http://{login}@{proxy.address}"}
    process = start(
        "serve", "--policy", "policy.yaml", "--upstream", f"{scheme}://{HOST}/v1", "--port", 0, env=variables
    )
    url = f"{process.stdout.readline().split()[-1]}/v1/chat/completions"
    async with aiohttp.request("POST", url, json={"messages": [{"role": "user", "content": "Hello"}]}) as answer:
        assert (answer.status, said in await answer.text(), len(proxy.asked)) == (code, True, 1)


async def test_loopback_and_the_hosts_in_no_proxy_are_reached_directly(behind_a_proxy, monkeypatch):
    proxy = behind_a_proxy(model := chat_model("Hi"), HOST)
    monkeypatch.setenv("no_proxy", ".corp.test")
    for host in ("127.0.0.1", "localhost", HOST):
        await ask(f"http://{host}:{model.port}")
    assert (proxy.asked, len(model.requests)) == ([], 3)


async def test_no_password_from_netrc_is_sent(behind_a_proxy, monkeypatch, write):
    proxy = behind_a_proxy(model := chat_model("Hi"), HOST)
    monkeypatch.setenv("NETRC", str(write("netrc", "default login me password fake@pass-word")))
    await ask(f"https://{HOST}")
    await ask(model.url)
    assert not any("Authorization" in each.headers for each in model.requests)
    monkeypatch.setenv("HTTPS_PROXY", proxy.address)
    with pytest.raises(CallError, match="the proxy refused the connection with HTTP 407"):
        await ask(f"https://{HOST}")


@pytest.mark.parametrize(
    ("written", "complaint"),
    [
        ("http://me:secret@{live}", "the proxy refused the connection with HTTP 407"),
        ("http://me:secret@{dead}", "cannot connect to the proxy at 127.0.0.1:"),
        ("socks5://me:secret@{live}", f"HTTPS_PROXY should be an HTTP proxy.* To reach {HOST} without it"),
        ("http://me:secret@127.0.0.1:port", "HTTPS_PROXY should be an HTTP proxy"),
    ],
)
async def test_a_proxy_that_fails_is_named_without_its_password(behind_a_proxy, monkeypatch, written, complaint):
    proxy, attempts = behind_a_proxy(model := chat_model("Hi"), HOST), []
    with dead_url() as dead, pytest.raises(CallError, match=complaint) as caught:
        monkeypatch.setenv("HTTPS_PROXY", written.format(live=proxy.address, dead=dead.removeprefix("http://")))
        await ask(f"https://{HOST}", attempts)
    assert ("secret" in f"{caught.value!r} {attempts}", model.requests) == (False, [])


def test_serve_does_not_start_with_a_proxy_that_it_cannot_use(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://127.0.0.1:1")
    with pytest.raises(InputError, match="ALL_PROXY should be an HTTP proxy"):
        Upstream(f"https://{HOST}", 1)


async def test_a_certificate_that_is_not_trusted_says_how_to_trust_it(behind_a_proxy):
    behind_a_proxy(chat_model("Hi"), "other.test")
    with pytest.raises(CallError, match="SSL_CERT_FILE") as caught:
        await ask(f"https://{HOST}")
    assert "pass-word" not in str(caught.value)


@pytest.mark.parametrize(
    ("variables", "url", "chosen"),
    [
        ({"HTTP_PROXY": "p.test:1"}, "https://a.test", None),
        ({"https_proxy": "p.test:1"}, "https://a.test", "http://p.test:1"),
        ({"all_proxy": "https://p.test:1"}, "http://a.test", "https://p.test:1"),
        ({"ALL_PROXY": "socks5://s.test", "HTTPS_PROXY": "http://p.test:1"}, "https://a.test", "http://p.test:1"),
        ({"HTTPS_PROXY": ""}, "https://a.test", None),
    ],
)
def test_the_variable_of_a_urls_scheme_comes_before_all_proxy(monkeypatch, variables, url, chosen):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert str(Proxies().for_url(url)) == str(chosen)


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("", ["localhost:1", "app.localhost", "127.8.0.1", "[::1]:1", "0.0.0.0"], ["localhost.test", "127.0.0.1.test"]),
        ("x.test, *", ["a.test", "192.0.2.1"], []),
        *(
            (name, ["a.test", "b.A.test:1", "a.test."], ["ba.test", "a.test.b"])
            for name in ("A.test", ".a.test", "*.a.test")
        ),
        ("a.test:8443 b.test:80", ["a.test:8443", "b.test"], ["a.test", "b.test:8080"]),
        ("192.0.2.0/25,198.51.100.7", ["192.0.2.9", "198.51.100.7:1"], ["192.0.2.200", "198.51.100.70"]),
        ("2001:db8::/48,[2001:db8:1::1]:81", ["[2001:db8::9]", "[2001:db8:1::1]:81"], ["[2001:db8:1::1]"]),
    ],
)
def test_no_proxy_names_hosts_ports_and_ranges(monkeypatch, no_proxy, direct, proxied):
    monkeypatch.setenv("HTTP_PROXY", "p.test:1")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    proxies = Proxies()
    assert [host for host in (*direct, *proxied) if proxies.for_url(f"http://{host}/")] == proxied
