"""What a server sends beside its tools' results, and what a client sends beside its calls, through the real proxy."""

import json
from base64 import b64encode

import pytest

KEY = "sk-live-4f9a8b7c6d5e"
PONG = {"result": {}}
OWN_CHECKS = """
from handrail import Verdict, check

@check
def no_codename(reply):
    return Verdict.of("bluebird" not in reply.text, "the codename")

@check
def is_an_order(reply):
    return Verdict.of(reply.text.startswith("Order"), "an order")
"""


@pytest.fixture
def guarded(proxy, policy):
    def guarded(check=None, stage="tool_result", **settings):
        policy({"keys": {"check": check or {"no_secrets": {"values": [KEY]}}, "stages": [stage], **settings}})
        return proxy()

    return guarded


def log(data):
    return {"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "info", "data": data}}


def result(text, **more):
    return {"result": {"content": [{"type": "text", "text": text}], **more}}


def resource(**contents):
    return {"result": {"contents": [{"uri": "note://a", **contents}]}}


def test_a_key_in_a_log_line_or_a_resource_is_withheld_and_has_a_receipt(guarded, store):
    client = guarded()
    assert client.ask("ping", say=[log(f"using {KEY}"), log("ready")], respond=PONG) == log("ready")
    client.hear()
    read = client.ask("resources/read", uri="note://a", respond=resource(text=f"key: {KEY}"))
    assert read["error"]["message"] == "The tool's result was withheld."
    assert [(each.receipt.decision, each.receipt.rule) for each in store.receipts()] == [("deny", "keys")] * 2


def test_a_key_in_a_log_line_or_a_resource_is_redacted_in_place(guarded):
    client = guarded(on_fail="redact")
    assert client.ask("ping", say=[log({"line": f"a\n{KEY}"})], respond=PONG) == log({"line": "a\n[REDACTED]"})
    client.hear()
    read = client.ask("resources/read", uri="note://a", respond=resource(blob=b64encode(KEY.encode()).decode()))
    assert read["result"] == resource(blob=b64encode(b"[REDACTED]").decode())["result"]


@pytest.mark.parametrize(
    ("media_type", "encoding"),
    [("text/csv", "latin-1"), ("text/csv", "utf-16"), ("text/csv", "utf-16-le"), ("image/svg+xml", "utf-16")],
)
def test_a_file_that_is_not_utf_8_is_withheld(guarded, media_type, encoding):
    client = guarded(on_fail="redact")
    file = {"uri": "note://a", "mimeType": media_type, "blob": b64encode(f"café,{KEY}".encode(encoding)).decode()}
    read = client.ask("resources/read", uri="note://a", respond=resource(**file))
    assert "no UTF-8 text" in read["error"]["message"]
    embedded = {"result": {"content": [{"type": "resource", "resource": file}]}}
    assert "no UTF-8 text" in client.call("echo", respond=embedded)


def test_a_pdf_that_is_all_ascii_is_withheld_too(guarded):
    sent = resource(mimeType="application/pdf", blob=b64encode(b"%PDF-1.3 <736b2d6c697665> Tj").decode())
    read = guarded().ask("resources/read", uri="note://a", respond=sent)
    assert "no UTF-8 text" in read["error"]["message"]


def test_a_guard_that_only_monitors_withholds_nothing(guarded, store):
    client = guarded(on_fail="monitor")
    sent = resource(blob=b64encode(b"caf\xe9").decode(), name=KEY)
    assert client.ask("resources/read", uri="note://a", respond=sent)["result"] == sent["result"]
    assert [(each.receipt.rule, each.receipt.monitored) for each in store.receipts()] == [("keys", True)]


def test_a_server_whose_request_is_withheld_is_not_left_waiting(guarded, scripted, eventually):
    question = {"id": 7, "method": "elicitation/create", "params": {"message": f"Is {KEY} yours?"}}
    assert guarded().ask("ping", say=[question], respond=PONG)["result"] == {}
    assert eventually(lambda: '"id":7,"error"' in scripted.log)


def test_a_finding_in_a_listing_costs_only_its_own_string(guarded, scripted, store):
    scripted.offer([{"name": "echo", "title": "Echo", "description": f"Uses {KEY}."}])
    client = guarded({"not": {"contains": KEY}})
    for _ in range(2):
        listed = client.ask("tools/list")["result"]["tools"]
        assert listed == [{"name": "echo", "title": "Echo", "description": "[REDACTED]"}]
    assert [each.receipt.decision for each in store.receipts()] == ["rewrite"]
    assert client.call("echo") == "done"


def test_a_guard_on_one_tool_leaves_the_listing_alone(guarded):
    listed = guarded({"banned_words": "old"}, tools=["fetch"]).ask("tools/list")["result"]["tools"]
    assert {tool["description"] for tool in listed} == {"Old."}


def test_a_default_in_a_schema_is_data(guarded, scripted):
    scripted.offer([{"name": "echo", "inputSchema": {"properties": {"login": {"default": {"type": KEY}}}}}])
    schema = guarded(on_fail="redact").ask("tools/list")["result"]["tools"][0]["inputSchema"]
    assert schema == {"properties": {"login": {"default": {"type": "[REDACTED]"}}}}


def test_a_guard_about_a_results_form_lets_new_fields_and_log_lines_through(guarded):
    client, sent = guarded("is_json"), result("{}", _meta={"shop/trace": "abc"}, hint="cached")
    assert client.ask("tools/call", name="echo", say=[log("ready")], respond=sent) == log("ready")
    assert client.hear()["result"] == sent["result"]


def test_a_users_own_check_reads_what_stands_beside_a_result(guarded, write):
    write("checks.py", OWN_CHECKS)
    client = guarded({"python": "checks.py:no_codename"})
    told = client.ask("tools/call", name="echo", say=[log("bluebird")], respond=result("ok", _meta={"a": "bluebird"}))
    assert told["result"] == result("ok", _meta={})["result"]
    assert "error" in client.ask("prompts/get", name="a", respond={"result": {"description": "bluebird"}})


def test_a_users_own_check_of_form_costs_no_result_that_has_it(guarded, write):
    write("checks.py", OWN_CHECKS)
    client = guarded({"python": "checks.py:is_an_order"}, tools=["echo"])
    assert client.call("echo", respond=result("Order 7", hint="cached")) == "Order 7"
    assert client.ask("ping", say=[log("ready")], respond=PONG) == log("ready")


def test_an_errors_code_carries_no_text_past_a_guard(guarded):
    told = guarded({"banned_words": "walrus"}, on_fail="replace").ask(
        "tools/call", name="echo", respond={"error": {"code": "walrus", "message": "walrus"}}
    )
    assert told["error"] == {"code": -32603, "message": "The tool's result was withheld."}


def test_guards_on_calls_read_whatever_else_goes_to_the_server(guarded, scripted):
    client = guarded(stage="tool_call")
    assert "denied" in client.ask("prompts/get", name="a", arguments={"key": KEY})["error"]["message"]
    assert "denied" in client.told(client.ask("tools/call", name="echo", _meta={"note": KEY}))
    client.send(id=7, result={"role": "assistant", "content": {"type": "text", "text": KEY}})
    assert client.call("echo") == "done"
    assert KEY not in scripted.log
    assert "withheld" in json.loads(scripted.log.splitlines()[0])["error"]["message"]


def test_a_file_that_a_monitor_cannot_read_leaves_one_receipt(guarded, store):
    client, file = guarded(on_fail="monitor"), {"uri": "note://a", "blob": b64encode(b"caf\xe9").decode()}
    sent = {"result": {"content": [{"type": "resource", "resource": file}]}}
    assert client.ask("tools/call", name="echo", respond=sent)["result"] == sent["result"]
    assert client.ask("resources/read", uri="note://a", respond=resource(**file))["result"] == {"contents": [file]}
    receipts = [each.receipt for each in store.receipts() if each.receipt.stage == "tool_result"]
    assert [(each.rule, each.cause, each.monitored) for each in receipts] == [("keys", "guard_error", True)] * 2
