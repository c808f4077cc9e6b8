"""A model hears why its call was denied, and tries another way. The models are mocks."""

import json
from types import SimpleNamespace

import pytest
from servers import Says, Stream, replying, status

from handrail import check
from handrail.gateways.chat.recovery import NOT_MADE
from handrail.store import Approvals, Receipts

CAP = {"cap": {"check": {"json_path": {"path": "$.amount", "max": 200}}, "stages": "tool_call", "message": "Too much."}}
WORDS = {"words": {"check": {"banned_words": ["bad apple"]}, "message": "No."}}
PII = {"pii": {"check": "no_pii", "on_fail": "redact"}}
LARGE, SMALL = ("refund", {"amount": 987.5}), ("refund", {"amount": 5})


def in_turn(*replies):
    """The last is given from then on."""

    def script(request):
        reply = replies[
            min(sum(each.failed or each.content == "Too much." for each in request.messages), len(replies) - 1)
        ]
        return reply(request) if callable(reply) else reply

    return script


@pytest.fixture(params=[CAP, CAP | WORDS | PII], ids=["calls", "calls and text"])
def guards(request):
    return request.param


@pytest.mark.parametrize(
    ("first", "second", "text"),
    [("", "", ""), ("On it.", "", "On it."), ("", "Less.", "Less."), ("On it.", "Less.", "On it.\n\nLess.")],
)
def test_the_client_gets_the_call_that_the_model_makes_instead(serve, way, guards, first, second, text):
    proxy = serve(guards, in_turn(Says(first, [LARGE]), Says(second, [SMALL])), retries=2)
    got = proxy.ask(way)
    assert (got.text, got.ending, got.calls) == (text, "calls", [SMALL])
    asked, *said, result = proxy.upstream.requests[1].messages
    assert (asked.content, result.role, result.content) == ("Hi", "tool", "Too much.")
    assert (said[-1].tool_calls[0].arguments, result.tool_call_id) == (LARGE[1], "id_1_0")
    assert "987.5" not in proxy.post(way).text


def test_the_model_may_answer_in_words(serve, way, guards):
    got = serve(guards, in_turn(Says(calls=[LARGE]), "I cannot refund that much."), retries=1).ask(way)
    assert (got.text, got.ending, got.calls) == ("I cannot refund that much.", "done", [])


@pytest.mark.parametrize("retries", [0, 1, 3])
def test_a_model_that_insists_is_stopped_at_the_limit(serve, way, retries, tmp_path):
    with Receipts(tmp_path) as receipts:
        proxy = serve(CAP, Says(calls=[LARGE]), retries=retries, receipts=receipts)
        got = proxy.ask(way)
        assert (got.text, got.ending, got.calls) == ("Too much.", "filtered", [])
        assert len(proxy.upstream.requests) == len(list(receipts.read())) == retries + 1


def test_a_call_beside_a_denied_one_is_not_made_and_not_counted(serve, way, tmp_path):
    once = {"once": {"check": {"max_tool_calls": {"limit": 1, "per": "caller"}}, "stages": "tool_call"}}

    def script(request):
        return Says(calls=[SMALL] if request.messages[1:] else [SMALL, LARGE])

    with Receipts(tmp_path) as receipts:
        proxy = serve(CAP | once, script, retries=1, receipts=receipts)
        proxy.http.headers["Handrail-Caller"] = "ada"
        try:
            assert proxy.ask(way).calls == [SMALL]
        finally:
            del proxy.http.headers["Handrail-Caller"]
    assert proxy.upstream.requests[1].messages[-2].content == NOT_MADE


@pytest.mark.parametrize("last", [Says(calls=[SMALL]), Says(calls=[LARGE])])
def test_usage_is_that_of_all_attempts(serve, api, streamed, guards, last):
    proxy = serve(guards, in_turn(Says(calls=[LARGE]), Says(calls=[LARGE]), last), retries=2)
    if api == "gemini":
        usage = json.loads(proxy.post((api, streamed)).text.rpartition("data: ")[2])["usageMetadata"]
        counts = usage["promptTokenCount"], usage["candidatesTokenCount"]
    elif api == "openai":
        counts = (usage := proxy.completion(streamed).usage).prompt_tokens, usage.completion_tokens
    else:
        usage = (proxy.message if api == "anthropic" else proxy.response)(streamed).usage
        counts = usage.input_tokens, usage.output_tokens
    assert counts == (21, 9)


def test_guards_read_the_words_of_all_attempts_as_one_text(serve, way):
    proxy = serve(CAP | WORDS, in_turn(Says("It is a bad", [LARGE]), Says("apple.", [SMALL])), retries=1)
    got = proxy.ask(way)
    assert (got.ending, got.calls, "apple" in proxy.post(way).text) == ("filtered", [], False)
    script = in_turn(Says("To a@shop.test, ", [LARGE]), Says("or b@shop.test.", [SMALL]))
    assert serve(CAP | PII, script, retries=1).ask(way).text == "To [REDACTED], or [REDACTED]."
    short = {"short": {"check": {"max_words": 3}, "on_fail": "truncate"}}
    got = serve(CAP | short, in_turn(Says("a b", [LARGE]), "c d e"), retries=1).ask(way)
    assert (got.text, got.ending) == ("a b\n\nc", "cut")


def test_a_denial_is_no_source(serve, way):
    quoting = {"cap": CAP["cap"] | {"message": "Only $200 is allowed."}, "grounded": {"check": "grounded_figures"}}

    def script(request):
        return "You will get $200." if request.messages[1:] else Says(calls=[LARGE])

    assert serve(quoting, script, retries=1).ask(way).ending == "filtered"


def broken_off(request):
    return Stream(['data: {"type": "ping", "choices": []}\n\n'], ends="break")


@pytest.mark.parametrize("failure", [lambda _: status(429), broken_off, {"error": {"message": "desk@shop.test"}}, ""])
def test_the_denial_stands_when_the_model_cannot_be_asked_again(serve, way, guards, failure):
    got = serve(guards, in_turn(Says("On it.", [LARGE]), failure), retries=2).ask(way)
    assert (got.text, got.ending, got.calls) == ("On it.\n\nToo much.", "filtered", [])


def test_a_call_that_was_cut_off_in_the_second_attempt_is_not_released(serve, way):
    got = serve(CAP, in_turn(Says(calls=[LARGE]), Says("So.", [SMALL], cut=True)), retries=1).ask(way)
    assert (got.text, got.ending, got.calls) == ("So.", "cut", [])


def test_the_model_hears_what_a_permission_says_and_the_client_does_not(serve, way, tmp_path):
    script = in_turn(Says(calls=[("read_file", {"path": "plans.txt"})]), "I may not.")
    proxy = serve({}, lambda r: "I may not." if r.messages[1:] else script(r), permissions={}, root=tmp_path, retries=1)
    assert "plans.txt" not in proxy.post(way).text
    assert "plans.txt" in proxy.upstream.requests[1].messages[-1].content


def unreachable(_):
    raise ConnectionError("crm.internal has no record of Jane Roe")


@check
def in_the_crm(reply):
    return unreachable(reply)


@pytest.mark.parametrize("cap", [{"check": in_the_crm}, {"on_fail": "ask"}], ids=["check", "approver"])
def test_the_error_of_what_broke_reaches_neither_the_model_nor_the_client(serve, way, cap):
    guards = {"cap": CAP["cap"] | {"message": None} | cap}
    proxy = serve(
        guards,
        lambda r: r.messages[-1].content if r.messages[1:] else Says(calls=[LARGE]),
        retries=1,
        approver=unreachable,
    )
    got = proxy.ask(way)
    assert (got.ending, "denied" in got.text, "crm" in got.text) == ("done", True, False)


def test_no_further_attempt_is_paid_for_while_receipts_cannot_be_stored(serve, way):
    proxy = serve(CAP, Says(calls=[SMALL]), retries=2, receipts=SimpleNamespace(add=unreachable))
    got = proxy.ask(way)
    assert (got.text, got.calls, len(proxy.upstream.requests)) == ("The call was denied.", [], 1)


def test_a_call_that_waits_for_a_person_says_so_with_its_id(serve, way, tmp_path):
    asks = {"cap": CAP["cap"] | {"on_fail": "ask"}}
    with Approvals(tmp_path, wait=0) as approvals:
        proxy = serve(
            asks,
            lambda r: r.messages[-1].content if r.messages[1:] else Says(calls=[LARGE]),
            retries=2,
            approver=approvals,
        )
        got = proxy.ask(way)
        (waiting,) = approvals.waiting()
        assert f"waits for a person's approval, with the id {waiting.id}." in got.text
        assert (got.calls, len(proxy.upstream.requests)) == ([], 1)
        approvals.answer(waiting.id, False, "ada", "Offer a voucher.")
        assert proxy.ask(way).text == "Too much. It was rejected. Offer a voucher."


def test_a_person_is_not_asked_again_about_the_call_that_they_rejected(serve, way):
    asked = []
    proxy = serve({"cap": CAP["cap"] | {"on_fail": "ask"}}, Says(calls=[LARGE]), retries=2, approver=asked.append)
    assert (proxy.ask(way).text, len(asked), len(proxy.upstream.requests)) == ("Too much.", 1, 2)


def test_several_choices_are_not_tried_again(serve, streamed):
    proxy = serve(CAP, Says(calls=[LARGE]), retries=2)
    assert "Too much." in proxy.post(("openai", streamed), n=2).text
    assert len(proxy.upstream.requests) == 1


@pytest.mark.parametrize(
    ("call", "answered_by"),
    [
        ({"type": "custom_tool_call", "name": "run", "input": "wipe"}, "custom_tool_call_output"),
        ({"type": "shell_call", "action": {"commands": ["wipe"]}}, "shell_call_output"),
        ({"type": "apply_patch_call", "operation": {"type": "delete_file", "path": "wipe"}}, "apply_patch_call_output"),
        ({"type": "mcp_approval_request", "name": "run", "arguments": '{"a": "wipe"}'}, "mcp_approval_response"),
        ({"type": "computer_call", "action": {"type": "type", "text": "wipe"}}, None),
    ],
)
def test_each_kind_of_call_gets_its_own_kind_of_result(serve, streamed, call, answered_by):
    first = replying("responses", {"id": "r", "status": "completed", "output": [{"id": "i", "call_id": "c"} | call]})
    guards = {"words": {"check": {"banned_words": "wipe"}, "stages": "tool_call"}}
    proxy = serve(guards, lambda request: first(request) if request.number == 1 else "Fine.", retries=1)
    sent = proxy.post(("responses", streamed)).text
    assert ("Fine." in sent, "wipe" in sent) == (bool(answered_by), False)
    assert [each.json["input"][-1]["type"] for each in proxy.upstream.requests[1:]] == [answered_by] * bool(answered_by)


def test_in_a_stored_conversation_a_denial_is_a_call_that_failed(serve, streamed):
    def script(request):
        if request.method == "GET":
            return {"data": [], "has_more": False}
        return "Fine." if request.messages[0].role == "tool" else Says(calls=[LARGE])

    proxy = serve(CAP, script, retries=1)
    assert proxy.response(streamed, conversation="conv_1").output_text == "Fine."
    assert [(each.role, each.failed) for each in proxy.upstream.requests[-1].messages] == [("tool", True)]
