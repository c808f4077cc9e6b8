"""Real `serve` processes on one store, with a scripted model (a mock) that makes the call which it is told to."""

import hmac
import json
import os
import threading
import time
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from servers import Says, Server, chat_model, status

from handrail import Receipts

pytestmark = pytest.mark.slow

POLICY = {
    "permissions": {"tools": {"allow": ["work", "refund"], "ask": ["wire"]}},
    "guards": {
        "five": {"stages": ["tool_call"], "check": {"max_tool_calls": {"tool": "refund", "per": "caller", "limit": 5}}},
        "mail": {"stages": ["tool_call"], "check": "no_pii", "on_fail": "monitor"},
    },
}
AGENT, FIRST, SECOND = "fake-token-of-agents", "fake-token-of-first", "fake-token-of-second"
SECRETS = [f"whsec_{b64encode(bytes([n]) * 32).decode()}" for n in (1, 2)]
VARIABLES = {
    "HANDRAIL_TOKEN": AGENT,
    "HANDRAIL_APPROVERS": f"first@corp.test:{FIRST}, second:{SECOND}",
    "HANDRAIL_WEBHOOK_SECRET": " ".join(SECRETS),
}


class Replica:
    def __init__(self, process, http):
        self.process, self._http = process, http
        self.url = process.stdout.readline().removeprefix("Listening on ").strip()
        assert self.url, process.stderr.read()

    def say(self, text):
        body = {"model": "m", "messages": [{"role": "user", "content": text}]}
        body["tools"] = [{"type": "function", "function": {"name": "work"}}]
        headers = {"Handrail-Token": AGENT, "Handrail-Caller": "c-1"}
        return self._http.post(f"{self.url}/v1/chat/completions", json=body, headers=headers).json()["choices"][0]

    def makes(self, tool, **arguments):
        return bool(self.say(json.dumps([tool, arguments]))["message"].get("tool_calls"))

    def approvals(self, name="", token=FIRST, **options):
        headers = {"Authorization": f"Bearer {token}", "Handrail-Token": AGENT}
        return self._http.request(
            "POST" if options else "GET", f"{self.url}/approvals/{name}", headers=headers, **options
        )

    def waiting(self):
        return until(lambda: self.approvals().json().get("approvals"))


def until(found):
    deadline = time.monotonic() + 60
    while not (value := found()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


@pytest.fixture
def replicas(write, start):
    def script(request):
        text = request.messages[-1].content  # Once it is told of a denial, it gives up.
        return Says(calls=[json.loads(text)]) if text.startswith("[") else "Fine."

    def replicas(count, store, *options):
        command = ["serve", "--policy", "policy.yaml", "--upstream", model.base_url, "--port", 0, "--store", store]
        processes = [start(*command, *options, env=os.environ | VARIABLES) for _ in range(count)]
        return [Replica(each, http) for each in processes]

    write("policy.yaml", POLICY)
    with chat_model(script) as model, httpx2.Client(trust_env=False, timeout=90) as http:
        yield replicas


@pytest.fixture
def pool():
    with ThreadPoolExecutor(24) as pool:
        yield pool


def test_an_approval_is_used_once_and_a_limit_is_never_exceeded(replicas, address, pool):
    one, other = both = replicas(2, address, "--wait", 0)
    assert sum(pool.map(lambda each: each.makes("refund"), both * 12)) == 5
    assert not any(pool.map(lambda each: each.makes("wire", amount=5), both * 3))
    (waiting,) = other.waiting()
    answers = pool.map(lambda each: each.approvals(waiting["id"], json={"approved": True}).status_code, both)
    assert sorted(answers) == [200, 409]
    assert sum(pool.map(lambda each: each.makes("wire", amount=5), both * 6)) == 1
    assert one.approvals(waiting["id"]).json()["state"] == "used"
    assert [each.receipt.approver for each in Receipts(address).read() if each.receipt.approved] == ["first@corp.test"]
    assert Receipts(address).verify().faults == ()


@pytest.mark.parametrize("outage", ["down", "hung"])
def test_an_outage_denies_and_nothing_is_lost_or_held_up(replicas, url, cluster, pool, outage):
    one, other = both = replicas(2, url)
    assert [each.makes("refund", n=n) for n, each in enumerate(both * 2)] == [True] * 4
    patient = pool.submit(one.makes, "wire")
    (waiting,) = other.waiting()
    with getattr(cluster, outage)():
        calls = [pool.submit(each.makes, tool, n=9) for each in both for tool in ("work", "refund", "wire")]
        time.sleep(0.5)
        assert [each.say("Hi")["message"]["content"] for each in both] == ["Fine."] * 2
        assert outage == "down" or not any(each.done() for each in calls)  # The text overtook them.
        assert [each.result() for each in calls] == [False] * 6
        assert other.approvals().status_code == 503
    assert [each["id"] for each in other.waiting()] == [waiting["id"]]
    other.approvals(waiting["id"], json={"approved": True})
    assert patient.result()
    assert [each.makes("refund", n=4) for each in both] == [True, False]
    receipts = [each.receipt for each in Receipts(url).read()]
    assert [each.arguments["n"] for each in receipts if each.decision == "allow"] == [0, 1, 2, 3, 4]
    assert [each.tool for each in receipts if each.cause == "error"].count("work") == 2
    assert Receipts(url).verify().faults == ()
    for each in both:
        each.process.terminate()
        said = each.process.communicate()[1] + repr(receipts)
        assert ("the store cannot be used" in said, "horse" in said) == (True, False)


def test_only_an_approvers_token_answers_and_it_gives_the_name(replicas, pool):
    (one,) = replicas(1, "store")
    call = pool.submit(one.makes, "wire", to="desk@shop.test")
    (waiting,) = one.waiting()
    assert (waiting["arguments"], waiting["caller"]) == ({"to": "desk@shop.test"}, "c-1")
    name, yes = waiting["id"], {"approved": True}
    for token in (AGENT, "x", FIRST[:-1], "first@corp.test"):
        assert (one.approvals(token=token).status_code, one.approvals(name, token, json=yes).status_code) == (401, 401)
    for body in (
        yes | {"by": "second"},
        {"approved": "false"},
        {"approved": 1},
        {},
        [yes],
        yes | {"note": "x" * 20_000},
    ):
        assert one.approvals(name, json=body).status_code == 400
    assert one.approvals(name, content='{"approved": false, "approved": true}').status_code == 400
    assert (one.approvals("none", json=yes).status_code, one.approvals(json=yes).status_code) == (404, 405)
    assert one.approvals(name, SECOND, json={"approved": False, "note": "Too much."}).json()["by"] == "second"
    assert not call.result()
    assert one.approvals(name).json()["answer"] == {"approved": False, "by": "second", "note": "Too much."}
    assert next(Receipts("store").read()).receipt.approver == "second"


def test_the_webhook_is_signed_masked_and_retried_and_its_reply_approves_nothing(replicas, address):
    replies = {1: lambda: status(500), 2: lambda: status(307, Location="/elsewhere"), 3: lambda: {"approved": True}}
    with Server(lambda request: replies[request.number]()) as receiver:
        (one,) = replicas(1, address, "--wait", 0, "--webhook", f"{receiver.url}/hook")
        assert not one.makes("wire", to="desk@shop.test", password="Zq81xv0Lm3", amount=5)
        until(lambda: len(receiver.requests) == 3)
    for each in receiver.requests:
        signed = f"{each.headers['webhook-id']}.{each.headers['webhook-timestamp']}.".encode() + each.body
        digests = [hmac.digest(b64decode(secret[6:]), signed, "sha256") for secret in SECRETS]
        assert each.headers["webhook-signature"].split() == [f"v1,{b64encode(digest).decode()}" for digest in digests]
    assert len({(each.path, each.headers["webhook-id"], each.body) for each in receiver.requests}) == 1
    assert (b"desk@shop.test" in each.body, b"Zq81xv0Lm3" in each.body) == (False, False)
    assert (each.json["type"], each.json["data"]["arguments"]["amount"]) == ("approval.requested", 5)
    assert [waiting["id"] for waiting in one.waiting()] == [each.json["data"]["id"]]


def test_a_receiver_that_hangs_holds_up_nothing_and_a_large_call_is_left_out(replicas, pool):
    released = threading.Event()
    with Server(lambda request: str(released.wait(60))) as receiver:
        (one,) = replicas(1, "store", "--webhook", receiver.url)
        call = pool.submit(one.makes, "wire", text="x " * 20_000)
        data = until(lambda: receiver.requests)[0].json["data"]
        assert (data["arguments"], one.makes("work")) == (None, True)
        one.approvals(data["id"], json={"approved": True})
        assert call.result()
        released.set()


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("HANDRAIL_APPROVERS", f"a:{AGENT}", "entry 1: its token is the proxy's"),
        ("HANDRAIL_APPROVERS", f"a:{FIRST} b:{FIRST}", "entry 2: its token is given twice"),
        ("HANDRAIL_APPROVERS", FIRST, "entry 1: it should be NAME:TOKEN"),
        ("HANDRAIL_APPROVERS", "a:short", "entry 1: it should be NAME:TOKEN"),
        ("HANDRAIL_WEBHOOK_SECRET", "", "--webhook needs"),
        ("HANDRAIL_WEBHOOK_SECRET", "whsec_c2hvcnQ=", "--webhook needs"),
    ],
)
def test_a_weak_or_shared_secret_is_refused(write, handrail, monkeypatch, name, value, said):
    for each in (VARIABLES | {name: value}).items():
        monkeypatch.setenv(*each)
    nowhere = "http://127.0.0.1:1"
    finished = handrail(
        "serve", "--policy", write("p.yaml", POLICY), "--upstream", nowhere, "--port", 0, "--webhook", nowhere
    )
    assert (finished.code, said in finished.err, "fake-token" in finished.err) == (2, True, False)


def test_the_viewer_answers_an_approval_in_the_database(replicas, url, start, pool):
    (one,) = replicas(1, url)
    call = pool.submit(one.makes, "wire")
    (waiting,) = one.waiting()
    address = start("view", "--store", url).stdout.readline().split()[-1]
    origin = address.partition("/approvals")[0]
    with httpx2.Client(trust_env=False, headers={"Origin": origin}) as browser:
        assert waiting["id"] in browser.get(address).text
        assert "Runs are kept in a folder" in browser.get(origin).text
        assert "Approved by" in browser.post(f"{origin}/approvals/{waiting['id']}", data={"answer": "approve"}).text
    assert call.result()
