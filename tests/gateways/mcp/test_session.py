import json
import signal
from pathlib import Path

import pytest

from handrail import Approvals
from handrail.gateways.mcp.wire import LARGEST_MESSAGE

REDACTS = {"pii": {"check": "no_pii", "stages": ["tool_result"], "on_fail": "redact"}}
MAIL = {"content": [{"type": "text", "text": "from kim@shop.test"}]}
PONG = {"result": {}}


def test_what_it_does_not_know_passes_through_both_ways(proxy, scripted):
    client = proxy()
    sampling = {"jsonrpc": "2.0", "id": 1, "method": "sampling/createMessage", "params": {"new": [1.5, None, "é"]}}
    request = {"jsonrpc": "2.0", "id": 1, "method": "x/new", "params": {"say": [sampling], "respond": PONG}, "x": 1}
    client.send(**request)
    assert [client.hear(), client.hear()] == [sampling, {"jsonrpc": "2.0", "id": 1, **PONG}]
    others = [{"jsonrpc": "2.0", "id": 1, "result": {"model": "m"}}, {"jsonrpc": "2.0", "method": "x/note"}]
    for each in others:
        client.send(**each)
    assert client.ask("x/other")["error"] == {"code": -32601, "message": "Method not found"}
    assert [json.loads(line) for line in scripted.log.splitlines()[:3]] == [request, *others]


@pytest.mark.slow
def test_no_variant_of_a_denied_call_reaches_the_server(proxy, scripted):
    client = proxy()
    params = {"name": "write_file", "arguments": {"path": "forbidden.txt"}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    for line in [
        json.dumps([call]),
        json.dumps(call)[:-1],
        json.dumps(call) + json.dumps(call),
        json.dumps(call | {"id": None}),
        json.dumps(call | {"id": True}),
        json.dumps(call | {"result": {}}),
        json.dumps(call | {"method": "ping", "Method": "tools/call"}),
        json.dumps(call | {"params": {"name": "echo", "Name": "write_file", "arguments": params["arguments"]}}),
        json.dumps(call | {"x": float("nan")}),
        "[" * 100_000,
        json.dumps(call | {"x": "x" * LARGEST_MESSAGE}),
    ]:
        client.write(line)
        assert client.hear()["error"]["message"].startswith("Handrail: ")
    client.send(method="tools/call", params=params)
    assert "only in case" in client.call("write_file", path="output/a.txt", PATH="forbidden.txt")
    assert "an object of arguments" in client.told(client.ask("tools/call", name="echo", arguments=["forbidden.txt"]))
    for repeated in ('"path": "output/a.txt", "path": "forbidden.txt"', '"path": "forbidden.txt", "path": "output/a"'):
        client.write(json.dumps(call).replace('"path": "forbidden.txt"', repeated))
        client.hear()
    assert len(scripted.received("tools/call")) == 1
    assert "forbidden" not in scripted.log


@pytest.mark.slow
def test_a_large_message_passes_and_a_servers_noise_does_not(proxy):
    client, text = proxy(), "é" * 1_000_000
    noise = ["starting up", {"id": 1, "method": "x", "result": MAIL}, {"id": 99, "result": MAIL}]
    assert client.ask("x/big", say=noise, respond={"result": {"text": text}})["result"] == {"text": text}


def test_a_wait_for_approval_holds_nothing_up_and_cancellation_ends_it(proxy, scripted, store, eventually):
    client = proxy()
    client.begin("write_file", id="slow", path="review/a.txt", content="x")
    store.waiting()
    assert client.call("echo") == "done"
    client.send(method="notifications/cancelled", params={"requestId": "slow"})
    eventually(lambda: len(store.receipts()) == 2)
    with Approvals(store.folder) as approvals:
        assert approvals.waiting() == []
    assert client.call("echo") == "done"
    assert (store.receipts()[1].receipt.decision, store.receipts()[1].receipt.approved) == ("ask", None)
    assert "review" not in scripted.log


def test_an_approver_is_not_shown_the_servers_arguments(proxy, scripted, store):
    client = proxy("--wait", 0, "--", *scripted.command, "--access-token", "plumtreeorchard")
    assert "approval" in client.call("write_file", path="review/a.txt")
    assert f"use the server {Path(scripted.command[0]).name}" in store.answer(True).touches
    assert not any(b"plumtree" in file.read_bytes() for file in store.folder.rglob("*") if file.is_file())


def test_an_approval_for_one_server_does_not_serve_another(proxy, store):
    live, trial = proxy("--name", "live", "--wait", 0), proxy("--name", "trial", "--wait", 0)
    assert "approval" in trial.call("write_file", path="review/a.txt")
    assert "use the server trial" in store.answer(True).touches
    assert "approval" in live.call("write_file", path="review/a.txt")
    assert trial.call("write_file", path="review/a.txt") == "done"


def test_a_late_result_cannot_pass_as_the_answer_to_a_reused_id(proxy, policy, scripted, store, eventually):
    policy(REDACTS)
    client = proxy()
    client.begin("hang")
    sent = eventually(lambda: scripted.received("tools/call"))[0]["id"]
    assert client.call("echo", respond={"result": MAIL}) == "from [REDACTED]"
    client.send(method="notifications/cancelled", params={"requestId": 1, "reason": "bored"})
    cancelled = eventually(lambda: scripted.received("notifications/cancelled"))
    assert cancelled[0]["params"] == {"requestId": sent, "reason": "bored"}
    assert client.ask("ping", say=[{"id": sent, "result": MAIL}], respond=PONG)["result"] == {}
    assert store.outcomes() == ["unknown", "succeeded"]


def test_a_tasks_result_is_guarded_whenever_it_comes(proxy, policy, store):
    policy(REDACTS)
    client = proxy()
    created = {"result": {"task": {"taskId": "t", "status": "working"}}}
    assert client.ask("tools/call", name="echo", task={}, arguments={"respond": created})["result"] == created["result"]
    assert store.outcomes() == [None]
    for _ in range(2):
        assert client.told(client.ask("tasks/result", taskId="t", respond={"result": MAIL})) == "from [REDACTED]"
    assert store.outcomes() == ["succeeded"]

    done = {"taskId": "u", "status": "completed", "statusMessage": "mailed kim@shop.test", "result": MAIL}
    polled = client.ask("tasks/get", taskId="u", respond={"result": done})["result"]
    client.send(method="x/poke", params={"say": [{"method": "notifications/tasks", "params": done}]})
    assert polled == client.hear()["params"] == json.loads(json.dumps(done).replace("kim@shop.test", "[REDACTED]"))


def test_an_approved_call_may_be_continued_once_and_only_as_it_was(proxy, scripted, store):
    client = proxy("--wait", 0)
    question = {"result": {"resultType": "input_required", "requestState": "s"}}
    arguments = {"path": "review/a.txt", "respond": question}
    assert "approval" in client.call("write_file", **arguments)
    store.answer(True)
    assert client.ask("tools/call", name="write_file", arguments=arguments)["result"] == question["result"]
    other = client.ask("tools/call", name="write_file", arguments=arguments | {"path": "review/b"}, requestState="s")
    assert "approval" in client.told(other)
    assert client.ask("tools/call", name="write_file", arguments=arguments, requestState="s")["result"]["requestState"]
    assert "approval" in client.call("write_file", **arguments)
    assert len(scripted.received("tools/call")) == 2


def test_a_file_is_no_easier_to_read_as_a_resource(proxy, policy, scripted, tmp_path):
    policy(REDACTS)
    client, root = proxy(), tmp_path.as_uri()
    for uri in [
        *(f"{root}/{path}" for path in ("protected/m", "a/../protected/m", "%70rotected/m", "pro\ttected/m", "a?/..")),
        *(f"{start}{tmp_path}/protected/m" for start in ("FILE://", " file://", "file:", "file://host", "")),
    ]:
        assert "denied" in client.ask("resources/read", uri=uri)["error"]["message"]
    assert not scripted.received("resources/read")
    contents = {"result": {"contents": [{"uri": f"{root}/a", "text": "from kim@shop.test"}]}}
    read = client.ask("resources/read", uri=f"{root}/a", respond=contents)
    assert read["result"] == {"contents": [{"uri": f"{root}/a", "text": "from [REDACTED]"}]}


def test_the_server_gets_absolute_paths_and_redacted_arguments(proxy, policy, scripted, tmp_path):
    guards = {"pii": {"check": "no_pii", "stages": ["tool_call"], "on_fail": "redact"}}
    policy(guards, arguments={"echo": {"files": ["read"]}})
    scripted.offer([{"name": "mcp__inner__echo"}])
    proxy().call("mcp__inner__echo", files=["a/../b"], path="c", note="to kim@shop.test")
    arguments = {"files": [str(tmp_path / "b")], "path": "c", "note": "to [REDACTED]"}
    assert scripted.received("tools/call")[0]["params"]["arguments"] == arguments


def test_a_blocked_error_is_withheld_and_counts_as_a_failure(proxy, policy, store):
    policy({"pii": {"check": "no_pii", "stages": ["tool_result"]}})
    told = proxy().call("echo", respond={"error": {"code": 1, "message": "no", "data": {"to": "kim@shop.test"}}})
    assert (told, store.outcomes()[0]) == ("The tool's result was withheld.", "failed")


def test_a_server_that_dies_gives_errors_an_unknown_outcome_and_leaves_no_process(proxy, scripted, store, eventually):
    client = proxy()
    pids = client.call("spawn").split()
    client.begin("write_file", id=2, path="review/a.txt")
    store.waiting()
    client.begin("die", id=3)
    errors = {each["id"]: each["error"]["message"] for each in (client.hear(), client.hear())}
    assert errors == dict.fromkeys((2, 3), "Handrail: The server exited with code 1.")
    assert client.process.wait(30) == 1
    assert {each.receipt.tool: each.ending.outcome for each in store.receipts() if each.ending}["die"] == "unknown"
    eventually(lambda: not any(map(scripted.is_running, pids)))


@pytest.mark.parametrize(
    "stop", [lambda process: process.stdin.close(), lambda process: process.send_signal(signal.SIGTERM)]
)
def test_stopping_the_proxy_ends_the_servers_processes(proxy, scripted, stop, eventually):
    client = proxy()
    pids = client.call("spawn").split()
    assert all(map(scripted.is_running, pids))
    stop(client.process)
    assert (client.process.wait(30), client.process.stderr.read()) == (0, "")
    eventually(lambda: not any(map(scripted.is_running, pids)))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "Give either"),
        (["--url", "http://127.0.0.1/", "--", "true"], "Give either"),
        (["--", "no-such-server"], "not a program"),
        (["--url", "ftp://shop.test"], "http or https"),
        (["--url", "http://127.0.0.1/", "--header", "no colon"], "a name, a colon and a value"),
        (["--url", "http://127.0.0.1/", "--header", "Key: ${NOT_SET_ANYWHERE}"], "NOT_SET_ANYWHERE"),
        (["--", "true"], "nothing to enforce"),
    ],
)
def test_wrong_usage_is_exit_2(handrail, write, arguments, complaint):
    write("policy.yaml", {"guards": {"replies": {"check": "no_pii"}}})
    finished = handrail("mcp", "--policy", "policy.yaml", *arguments)
    assert (finished.code, complaint in finished.err) == (2, True)
