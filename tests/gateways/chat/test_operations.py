"""`handrail serve` as an operator has it: watched, changed and scaled while it runs. The models are mocks."""

import asyncio
import json
import os
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families
from servers import Says, chat_model, request_for, status

from handrail.policy.loader import load_policy
from handrail.store import Approvals, Receipts

pytestmark = pytest.mark.slow

TOKEN = "a-token-for-the-tests"
ASKS = {"check": {"max_tool_calls": 0}, "stages": "tool_call", "on_fail": "ask"}
forks = pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
finds_workers = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


def banning(word, **more):
    return {"guards": {"words": {"check": {"banned_words": word}, "message": "No."}} | more}


def echo(request):
    return Says(calls=[("refund", {})]) if request.messages[-1].content == "call" else request.input


def until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


class Served:
    """Each request has a connection of its own, so any worker may get it."""

    def __init__(self, process, model, http, policy):
        self.process, self.model, self.http, self.policy = process, model, http, policy
        self.url, self.store = process.stdout.readline().split()[-1], policy.parent / "store"

    def post(self, said, api="openai", streamed=False, headers=None, **more):
        messages = [{"role": "user", "content": said}] if isinstance(said, str) else said
        path, body = request_for(api, messages, streamed, **more)
        return self.http.post(self.url + path, json=body, headers=headers)

    def say(self, said, **more):
        message = self.post(said, **more).json()["choices"][0]["message"]
        return "called" if message.get("tool_calls") else message["content"]

    def health(self):
        return self.http.get(f"{self.url}/health").json()

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get(f"{self.url}/metrics").text)
        samples = [each for family in families for each in family.samples if each.name == f"handrail_{name}"]
        return sum(each.value for each in samples if labels.items() <= each.labels.items())

    def change(self, policy):
        self.policy.write_text(json.dumps(policy))
        wanted = load_policy(self.policy).hash
        until(lambda: all(self.health() == {"status": "ok", "policy": wanted, "mode": "enforce"} for _ in range(10)))

    def workers(self):
        return sorted(map(int, Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()))

    def on_each_worker(self, work):
        """The others are stopped meanwhile, and so accept no connection."""
        results = []
        for chosen in (workers := self.workers()):
            with ExitStack() as stopped:
                for each in set(workers) - {chosen}:
                    os.kill(each, signal.SIGSTOP)
                    stopped.callback(os.kill, each, signal.SIGCONT)
                    until(lambda each=each: ") T " in Path(f"/proc/{each}/stat").read_text())
                results.append(work())
        return results

    def stop(self):
        self.process.terminate()
        return self.process.communicate()[1]


@pytest.fixture(params=[1, pytest.param(2, marks=forks)])
def workers(request):
    return request.param


@pytest.fixture
def start(fork, write):
    def start(policy, script=echo, workers=1, *options, module="handrail"):
        model, file = stack.enter_context(chat_model(script)), write("policy.yaml", policy)
        words = ["--policy", file, "--upstream", model.url, "--store", file.parent / "store", "--workers", workers]
        process = fork("serve", *words, "--port", 0, *options, module=module)
        stack.callback(process.wait)
        stack.callback(process.terminate)
        return Served(process, model, http, file)

    with ExitStack() as stack:
        http = stack.enter_context(httpx2.Client(trust_env=False, timeout=60, headers={"Connection": "close"}))
        yield start


def test_metrics_count_what_every_worker_did_and_hold_no_text(start, workers):
    watching = {"check": {"banned_words": "darn"}, "on_fail": "monitor"}
    served = start(banning("hell", watching=watching), lambda r: status(302) if r.input == "away" else echo(r), workers)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(served.post, ["Go to hell"] * 7 + ["Fine, Ada"] * 5 + ["Oh darn"] * 3 + ["away"] * 2))
    served.http.post(f"{served.url}/v1/Ada", headers={"Handrail-Caller": "Ada"})
    assert served.metric("decisions_total", stage="output", rule="words", action="deny", mode="enforce") == 7
    assert served.metric("decisions_total", rule="", action="allow") == 5
    assert served.metric("decisions_total", rule="watching", action="deny", mode="monitor") == 3
    assert [served.metric("requests_total", status=code) for code in ("200", "404", "502")] == [15, 1, 2]
    assert [served.metric("errors_total", kind=kind) for kind in ("upstream", "request", "check")] == [2, 1, 0]
    assert served.metric("added_seconds_count") == 15
    assert served.metric("policy_info", hash=load_policy(served.policy).hash) == 1
    assert not any(word in served.http.get(f"{served.url}/metrics").text for word in ("Ada", "hell", "darn"))


def test_a_check_that_breaks_is_counted(start, write):
    write("mine.py", "from handrail import check\n\n@check\ndef broken(reply):\n    raise ValueError(reply.text)\n")
    served = start({"guards": {"mine": {"check": {"python": "mine.py:broken"}}}})
    served.post("Hi")
    assert served.metric("errors_total", kind="check") == 1


def test_the_request_id_joins_the_response_the_log_and_the_receipt(start, streamed):
    served = start(banning("hell"), lambda request: status(302) if request.input == "away" else echo(request))
    blocked, failed = (served.post(each, streamed=streamed).headers["Handrail-Request-Id"] for each in ("hell", "away"))
    with Receipts(served.store) as receipts:
        assert [each.receipt.request for each in receipts.read()] == [blocked]
    assert [line.rpartition(" request=")[2] for line in served.stop().splitlines()] == [blocked, failed]
    assert blocked != failed


def test_an_edit_takes_effect_and_drops_no_request(start, workers):
    served, done = start(banning("hell"), workers=workers), threading.Event()

    def keep_asking():
        return {served.say("hell or heck") for _ in iter(done.is_set, True)}

    with ThreadPoolExecutor() as pool:
        asking = pool.submit(keep_asking)
        served.change(banning("heck"))
        done.set()
    assert asking.result() == {"No."}
    assert (served.say("hell"), served.say("heck")) == ("hell", "No.")
    assert served.metric("policy_reloads_total", result="applied") == 1


def test_an_earlier_message_is_decided_again_under_the_new_policy(start):
    def redacting(word):
        return {"guards": {"words": {"check": {"banned_words": word}, "stages": "input", "on_fail": "redact"}}}

    served = start(redacting("hell"))
    said = [{"role": role, "content": "heck"} for role in ("user", "assistant", "user")]
    served.post(said)
    served.change(redacting("heck"))
    served.post(said)
    assert [each.messages[0].content for each in served.model.requests] == ["heck", "[REDACTED]"]


def test_a_broken_edit_is_refused_loudly_and_once(start, workers):
    served = start(banning("hell"), workers=workers)
    before = served.health()["policy"]
    served.policy.write_text("guards:\n  words: {chekc: no_pii}\n")
    until(lambda: all(served.health()["status"] == "stale" for _ in range(10)))
    until(lambda: served.metric("policy_reloads_total", result="refused") == 1)
    health = served.health()
    assert (health["policy"], 'policy.yaml:2: guard "words"' in health["error"]) == (before, True)
    assert (served.say("hell"), served.metric("policy_stale")) == ("No.", 1)
    served.change(banning("heck"))
    assert (served.metric("policy_stale"), served.stop().count("ERROR handrail.serve An edit")) == (0, 1)


def test_a_stream_ends_under_the_policy_that_it_began_with(start, workers):
    changed = threading.Event()

    async def script(request):
        await asyncio.to_thread(changed.wait, 60)
        return "heck and hell"

    served = start(banning("hell"), script, workers)
    with ThreadPoolExecutor() as pool:
        old = pool.submit(served.post, "Hi", streamed=True)
        until(lambda: served.metric("open_streams") == 1)
        served.change(banning("heck"))
        changed.set()
    assert ("heck" in old.result().text, "hell" in old.result().text) == (True, False)
    assert "heck" not in served.post("Hi", streamed=True).text
    until(lambda: served.metric("open_streams") == 0)


@pytest.mark.parametrize("edit", ["good", "broken", "stricter"])
def test_a_call_that_waits_outlasts_an_edit(start, workers, edit):
    served = start({"guards": {"asks": ASKS}}, echo, workers, "--retries", 0)
    with ThreadPoolExecutor() as pool, Approvals(served.store) as approvals:
        asking = pool.submit(served.say, "call")
        until(lambda: served.metric("waiting_approvals") == 1)
        if edit == "broken":
            served.policy.write_text("guards: [")
            until(lambda: served.health()["status"] == "stale")
        else:
            served.change(banning("heck", asks=ASKS | ({"on_fail": "block"} if edit == "stricter" else {})))
        approvals.answer(approvals.waiting()[0].id, True, "ada")
    assert asking.result() == ("The call was denied." if edit == "stricter" else "called")
    assert (served.metric("waiting_approvals"), served.metric("decisions_total", action="ask")) == (0, 1)


def test_a_call_that_nobody_answers_has_its_id_in_the_reply_and_the_headers(start):
    served = start({"guards": {"asks": ASKS}}, echo, 1, "--wait", 0)
    answer = served.post("call")
    with Approvals(served.store) as approvals:
        assert answer.headers["Handrail-Approval"] == (approval := approvals.waiting()[0].id)
    assert approval in answer.text


def test_a_limit_holds_across_workers_and_edits(start, workers):
    few = {"check": {"max_tool_calls": {"limit": 3, "per": "caller"}}, "stages": "tool_call", "message": "Enough."}
    served = start({"guards": {"few": few}}, echo, workers, "--retries", 0)

    def call(_):
        return served.say("call", headers={"Handrail-Caller": "ada"})

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(call, range(12))).count("called") == 3
    served.change(banning("heck", few=few))
    assert call(None) == "Enough."


@finds_workers
def test_each_worker_knows_the_stored_conversations_of_the_others(start):
    once = {"check": {"max_tool_calls": 1}, "stages": "tool_call"}
    script = lambda request: status(404) if request.method == "GET" else echo(request)  # noqa: E731
    served = start(banning("hell", once=once), script, 2)
    first, _ = served.on_each_worker(lambda: served.post("hell", "responses").json()["id"])
    for reply in served.on_each_worker(lambda: served.post("call", "responses", previous_response_id=first).json()):
        assert reply["output"][0]["type"] == "function_call"
    for request in served.model.requests[2:]:
        assert [each.content for each in request.messages] == ["hell", "No.", "call"]


@finds_workers
def test_no_worker_asks_again_about_a_message_that_was_approved(start):
    served = start(
        {"guards": {"asks": {"check": {"banned_words": "hell"}, "stages": "input", "on_fail": "ask"}}},
        echo,
        2,
        "--wait",
        0,
    )
    served.post("hell")
    with Approvals(served.store) as approvals:
        approvals.answer(approvals.waiting()[0].id, True, "ada")
    assert served.say("hell") == "hell"
    said = [
        {"role": "user", "content": "hell"},
        {"role": "assistant", "content": "-"},
        {"role": "user", "content": "So?"},
    ]
    served.on_each_worker(lambda: served.post(said))
    assert [each.messages[0].content for each in served.model.requests] == ["hell"] * 3


@finds_workers
def test_a_dead_worker_is_replaced_with_the_last_good_policy_and_its_counts_stay(start):
    served = start(banning("hell"), workers=2)
    served.change(banning("heck"))
    assert served.on_each_worker(lambda: served.say("heck")) == ["No."] * 2
    served.policy.write_text("guards: [")
    until(lambda: served.metric("policy_reloads_total", result="refused"))
    for each in (dead := served.workers()):
        os.kill(each, signal.SIGKILL)
    until(lambda: len(set(served.workers()) - set(dead)) == 2)
    assert served.on_each_worker(lambda: served.say("heck")) == ["No."] * 2
    assert (served.metric("decisions_total", action="deny"), served.metric("workers_replaced_total")) == (4, 2)


@finds_workers
def test_no_worker_outlives_its_supervisor(start):
    served = start(banning("hell"), workers=2)
    served.process.kill()
    assert "Traceback" not in served.process.communicate()[1]  # It returns once all have closed the pipe.


def test_beyond_loopback_it_needs_a_token(handrail, write, monkeypatch):
    words = ["serve", "--policy", write("p.yaml", banning("hell")), "--upstream", "http://127.0.0.1:1", "--port", 0]
    monkeypatch.delenv("HANDRAIL_TOKEN", raising=False)
    for host in ("0.0.0.0", "::", ""):
        done = handrail(*words, "--host", host)
        assert (done.code, "needs a token" in done.err) == (2, True)
    monkeypatch.setenv("HANDRAIL_TOKEN", "short")
    assert "at least 16" in handrail(*words).err


def test_the_token_is_checked_and_never_sent_upstream(start, monkeypatch, api):
    monkeypatch.setenv("HANDRAIL_TOKEN", TOKEN)
    served, bearer = start(banning("hell")), {"Authorization": f"Bearer {TOKEN}"}
    refused = [
        {},
        {"Handrail-Token": TOKEN[:-1]},
        {"Handrail-Token": b"\xff"},
        bearer,
        bearer | {"Handrail-Token": TOKEN},
    ]
    assert [served.post("Hi", api, headers=each).status_code for each in refused] == [401, 401, 401, 401, 400]
    assert served.post("Hi", api, headers={"Handrail-Token": TOKEN, "Authorization": "Bearer key"}).status_code == 200
    (request,) = served.model.requests
    assert (request.headers["Authorization"], TOKEN in str(request.headers)) == ("Bearer key", False)
    assert [served.http.get(f"{served.url}/metrics", headers=each).status_code for each in ({}, bearer)] == [401, 200]


def test_only_who_has_the_token_is_shown_why_an_edit_was_refused(start, monkeypatch):
    monkeypatch.setenv("HANDRAIL_TOKEN", TOKEN)
    served = start(banning("hell"))
    served.policy.write_text("merger: 1\n")
    until(lambda: served.health()["status"] == "stale")
    assert "merger" not in served.health()["error"]
    assert "merger" in served.http.get(f"{served.url}/health", headers={"Handrail-Token": TOKEN}).text


HEAD = b"POST /v1/messages HTTP/1.1\r\nHost: x\r\n"


@pytest.mark.parametrize(
    ("sent", "drips", "answers"),
    [
        (b"", False, []),
        (HEAD + b"X: ", True, []),
        (b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n", True, [b"200"]),
        (HEAD + b"Content-Length: 99999\r\n\r\n{", False, [b"408"]),
        (HEAD + b"Content-Length: 99999\r\n\r\n{", True, [b"408"]),
    ],
)
def test_a_slow_or_half_sent_request_times_out(start, sent, drips, answers):
    served, got = start(banning("hell"), echo, 1, "--read-timeout", 0.5), b""
    with socket.create_connection(("127.0.0.1", int(served.url.rpartition(":")[2]))) as client:
        client.sendall(sent)
        if answers == [b"200"]:
            got = client.recv(9999)
            client.sendall(HEAD + b"X: ")
        client.settimeout(0.05)

        def is_closed():
            nonlocal got
            with suppress(ConnectionError):
                client.sendall(b"a" * drips)
                with suppress(TimeoutError):
                    while data := client.recv(9999):
                        got += data
                    return True
                return False
            return True

        until(is_closed)
    assert [each[:3] for each in got.split(b"HTTP/1.1 ")[1:]] == answers


def test_neither_a_slow_model_nor_an_idle_connection_is_a_slow_request(start):
    async def script(request):
        await asyncio.sleep(0.6)
        return "Fine."

    served = start(banning("hell"), script, 1, "--read-timeout", 0.3)
    body = json.dumps(request_for("anthropic", [{"role": "user", "content": "Hi"}])[1]).encode()
    with socket.create_connection(("127.0.0.1", int(served.url.rpartition(":")[2])), 60) as client:
        for _ in range(2):
            client.sendall(HEAD + b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
            assert client.recv(9999).startswith(b"HTTP/1.1 200")
            time.sleep(0.6)


def test_a_policy_that_only_monitors_says_so(start):
    served = start(banning("hell") | {"mode": "monitor"})
    assert (served.say("hell"), served.health()["mode"]) == ("hell", "monitor")
    assert served.metric("decisions_total", rule="words", action="deny", mode="monitor") == 1
    assert "_created" not in served.http.get(f"{served.url}/metrics").text
    notice, fired = served.stop().splitlines()
    assert ("mode: monitor" in notice, "guard words at output: fail, would deny request=" in fired) == (True, True)


TRACED = """
import runpy
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter()))
runpy.run_module("handrail", run_name="__main__")
"""


def test_a_span_has_the_request_id_and_goes_under_the_clients(start, write, workers):
    served = start(banning("hell"), workers=workers, module=str(write("traced.py", TRACED)))
    answer = served.post("Hi", headers={"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"})
    served.process.terminate()
    span = json.loads(served.process.communicate()[0])
    assert span["attributes"]["handrail.request.id"] == answer.headers["Handrail-Request-Id"]
    assert (span["context"]["trace_id"], span["parent_id"]) == (f"0x{'ab' * 16}", f"0x{'cd' * 8}")
