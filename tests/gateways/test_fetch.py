import asyncio
import gzip
import socket
import subprocess
import sys
import zlib
from base64 import a85encode

import pytest
from aiohttp import web
from servers import Server, Stream

from handrail import Blocked, Guard, Receipts, afetch, fetch

PICTURE = b"\x89PNG\0 kim@shop.test \xff"  # Any large picture spells something by chance.


def answer(request):
    if "to" in request.query:
        return web.Response(status=int(request.query.get("status", 302)), headers={"Location": request.query["to"]})
    return {
        "/loop": web.Response(status=302, headers={"Location": "/loop"}),
        "/large": web.Response(body=gzip.compress(bytes(100_000)), headers={"Content-Encoding": "gzip"}),
        "/utf-16": web.Response(body="mail kim@shop.test".encode("utf-16"), content_type="text/csv"),
        "/latin": web.Response(body="In Zürich".encode("latin-1"), content_type="text/html", charset="ISO-8859-1"),
        "/wide": web.Response(body="In Москве".encode("utf-16"), content_type="text/html", charset="utf-16"),
        "/misnamed": web.Response(body="In Москве".encode(), content_type="text/html", charset="utf8mb4"),
        "/meta": web.Response(body='In Москве <meta charset="windows-1251">'.encode("cp1251")),
        "/unlabelled": web.Response(body="In Zürich".encode("cp1252"), content_type="text/csv"),
        "/broken": web.Response(body="In Москве ".encode() + b"\xd0"),
        "/pdf": web.Response(body=b"%PDF-1.3\nstream\n" + a85encode(zlib.compress(b"(kim@shop.test) Tj"))),
        "/picture": web.Response(body=PICTURE, content_type="image/png"),
        "/slow": Stream(["start"], ends="hang"),
    }.get(request.path, "mail kim@shop.test")


@pytest.fixture
def first():
    with Server(answer) as server:
        yield server


@pytest.fixture
def second():
    with Server(answer) as server:
        yield server


@pytest.fixture(params=["sync", "async"])
def get(request):
    return fetch if request.param == "sync" else lambda *given, **options: asyncio.run(afetch(*given, **options))


def guard_for(*servers, ask=(), guards=None, **options):
    hosts = {"allow": [each.url for each in servers], "ask": [each.url for each in ask]}
    return Guard({"permissions": {"hosts": hosts}, "guards": guards or {}}, **options)


def test_every_hop_is_decided_before_it_is_reached(get, first, second, tmp_path):
    with Receipts(tmp_path) as receipts:
        with pytest.raises(Blocked, match="matches no rule"):
            get(guard_for(first, receipts=receipts), f"{first.url}/?to=/%3Fto={second.url}")
        assert [each.receipt.decision for each in receipts.read()] == ["allow", "allow", "deny"]
    assert (len(first.requests), second.requests) == (2, [])


@pytest.mark.parametrize("approved", [True, False])
def test_a_hop_to_an_ask_host_waits_for_a_person(get, first, second, approved):
    guard = guard_for(first, ask=[second], approver=lambda request: approved)
    try:
        assert get(guard, f"{first.url}/?to={second.url}").url == f"{second.url}/"
    except Blocked as blocked:
        assert "rejected" in blocked.message
    assert len(second.requests) == approved


def test_an_approval_does_not_outlive_its_policy(first, write):
    def approver(request):
        write("policy.yaml", {"permissions": {"hosts": {"deny": [first.url]}, "tools": {"allow": ["*"]}}})
        return True

    guard = Guard.load(write("policy.yaml", {"permissions": {"hosts": {"ask": [first.url]}}}), approver=approver)
    with pytest.raises(Blocked, match=r"hosts\.deny"):
        fetch(guard, first.url)
    assert not first.requests


def test_credentials_stay_with_their_origin(first, second):
    headers = {"Authorization": "a", "Cookie": "b", "X-Api-Key": "c", "Accept": "text/plain"}
    fetch(guard_for(first, second), f"{first.url}/?to=/%3Fto={second.url}", headers=headers)
    assert headers.items() <= dict(first.requests[1].headers).items()
    assert [name for name in headers if name in second.requests[0].headers] == ["Accept"]


@pytest.mark.parametrize(("status", "sent"), [(302, ("GET", b"")), (303, ("GET", b"")), (307, ("POST", b"\xff"))])
def test_a_body_follows_a_redirect_as_in_a_browser(first, status, sent):
    fetch(guard_for(first), f"{first.url}/?to=/end&status={status}", method="post", body=b"\xff")
    assert (first.requests[1].method, first.requests[1].body) == sent


def test_the_host_that_was_decided_is_the_one_that_is_reached(first, second):
    fetch(guard_for(first), f"http://0x7f.1:{first.port}\\@127.0.0.1:{second.port}/", headers={"Host": "other.test"})
    assert (first.requests[0].headers["Host"], second.requests) == (f"127.0.0.1:{first.port}", [])


@pytest.mark.parametrize(
    ("path", "options", "why"),
    [
        ("/loop", {"max_redirects": 3}, "more than 3 times"),
        ("/large", {"max_bytes": 1000}, "larger than 1,000 bytes"),
        ("/slow", {"timeout": 0.1}, "more than 0.1 seconds"),
        ("/?to=file:///nothing", {}, "not http or https"),
        ("/?to=http://[", {}, "not a URL"),
    ],
)
@pytest.mark.parametrize("has_permissions", [True, False])
def test_what_is_out_of_bounds_is_blocked(first, path, options, why, has_permissions):
    with pytest.raises(Blocked, match=why):
        fetch(guard_for(first) if has_permissions else Guard({}), first.url + path, **options)


def test_the_receipt_of_a_limit_holds_nothing_that_a_guard_found(first, tmp_path):
    guards = {"pii": {"check": "no_pii", "stages": ["tool_call"], "on_fail": "monitor"}}
    with Receipts(tmp_path) as receipts:
        with pytest.raises(Blocked, match="larger"):
            fetch(guard_for(first, guards=guards, receipts=receipts), first.url, body="ann@shop.test", max_bytes=1)
        stored = list(receipts.read())
    assert (stored[-1].receipt.rule, "ann@shop" in repr(stored)) == ("limits", False)


def test_guards_see_what_is_sent_and_what_comes_back(get, first):
    guards = {"pii": {"check": "no_pii", "stages": ["tool_call", "tool_result"], "on_fail": "redact"}}
    fetched = get(guard_for(first, guards=guards), first.url, method="POST", body="from lee@shop.test")
    assert (first.requests[0].body, fetched.status, fetched.text) == (b"from [REDACTED]", 200, "mail [REDACTED]")


def test_a_body_that_guards_cannot_read_is_withheld(get, first):
    guard = guard_for(first, guards={"pii": {"check": "no_pii", "stages": ["tool_result"], "on_fail": "redact"}})
    for page in ("utf-16", "pdf", "meta", "unlabelled", "broken"):
        with pytest.raises(Blocked, match="no text in the charset"):
            get(guard, f"{first.url}/{page}")
    assert get(guard, f"{first.url}/picture").body == PICTURE
    assert get(guard_for(first), f"{first.url}/utf-16").body.decode("utf-16") == "mail kim@shop.test"


@pytest.mark.parametrize("page", ["latin", "wide", "misnamed"])
def test_a_page_in_another_charset_is_read(get, first, page):
    words = {"check": {"banned_words": ["Zürich", "Москве"]}, "stages": ["tool_result"], "on_fail": "redact"}
    assert get(guard_for(first, guards={"words": words}), f"{first.url}/{page}").text.startswith("In [REDACTED]")


def test_a_fetch_counts_for_its_caller(get, first, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    limit = {"tool": "fetch", "limit": 1, "per": "caller", "within": "1h"}
    guard = guard_for(first, guards={"once": {"check": {"max_tool_calls": limit}, "stages": ["tool_call"]}})
    for caller in ("kim", "lee"):
        with guard.conversation(caller=caller):
            get(guard, first.url)
    with guard.conversation(caller="kim"), pytest.raises(Blocked):
        get(guard, first.url)


def test_a_fetch_counts_as_a_call_in_its_conversation(get, first):
    once = {"check": {"max_tool_calls": {"tool": "fetch", "limit": 1}}, "stages": ["tool_call"]}
    guard = guard_for(first, guards={"once": once})
    with guard.conversation():
        get(guard, first.url)
        with pytest.raises(Blocked):
            get(guard, first.url)
    assert len(first.requests) == 1


def test_a_server_that_is_down_is_not_a_denial():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError):
            fetch(Guard({}), f"http://127.0.0.1:{closed.getsockname()[1]}")


def test_the_guard_alone_loads_no_http_client():
    script = "import sys; from handrail import Guard; print('aiohttp' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
