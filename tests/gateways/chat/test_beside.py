"""What stands beside the text of a request, a reply or an error."""

import json

import pytest
from aiohttp import web
from servers import Stream, replying, sse

CARD, EMAIL = "4111 1111 1111 1111", "jane.doe@shop.test"
PII = {"pii": {"check": "no_pii", "stages": ["input", "output", "tool_result"], "on_fail": "redact"}}
FIGURES = {"figures": {"check": "grounded_figures"}}


def model(message, **beside):
    return replying("openai", {"choices": [{"index": 0, "message": message, **beside}]})


@pytest.mark.parametrize("key", ["thinking", "provider_specific_fields", "incomplete_content"])
def test_a_field_that_offends_is_left_out_and_its_harmless_sibling_goes_on(serve, streamed, key):
    answer = serve(PII, model({key: CARD, "note": "made in Oslo", "content": "Fine."})).post(("openai", streamed)).text
    assert ("1111" in answer, "made in Oslo" in answer, "content_filter" in answer) == (False, True, False)


@pytest.mark.parametrize(("citation", "kept"), [(CARD, False), ("The manual, page 3", True)])
def test_citations_beside_the_choices_are_checked(serve, streamed, citation, kept):
    def answer(request):
        if not streamed:
            return {"citations": [citation], "choices": [{"message": {"content": "Fine."}}]}
        pieces = [{"delta": {"content": "Fine."}}, {"delta": {}, "finish_reason": "stop"}]
        return Stream(sse(*({"citations": [citation], "choices": [each]} for each in pieces), "[DONE]"))

    assert (citation in serve(PII, answer).post(("openai", streamed)).text) == kept


def test_nothing_beside_a_blocked_reply_can_spell_it_again(serve, streamed):
    text = "Your limit is $900."
    proxy = serve(FIGURES, model({"content": text, "provider_specific_fields": {"raw": text}}, token_ids=[900]))
    assert "900" not in proxy.post(("openai", streamed)).text


@pytest.mark.parametrize("key", ["reasoning_details", "thinking_blocks"])
def test_items_of_reasoning_are_joined_before_they_are_checked(serve, key):
    deltas = [{key: [{"type": "thinking", "text": each}]} for each in ("jane", ".doe", "@", "shop", ".test")]
    events = sse(*({"choices": [{"delta": each}]} for each in [*deltas, {"content": "Fine."}]), "[DONE]")
    answer = serve(PII, Stream(events)).post(("openai", True)).text
    assert ("jane" in answer, "Fine." in answer) == (False, True)


@pytest.mark.parametrize("error", [{"message": "Bad call.", "failed_generation": CARD}, {"message": f"At {CARD}"}])
def test_an_upstreams_error_is_checked_and_keeps_its_status(serve, api, error):
    body = {"type": "error", "error": {"type": "invalid_request_error", **error}}
    refused = serve(PII, lambda _: web.json_response(body, status=400)).post((api, False))
    assert (refused.status_code, "1111" in refused.text) == (400, False)
    assert refused.json()["error"]["message"] in ("Bad call.", "The upstream's message was withheld by a guard.")
    broke = serve(PII, Stream(sse(body))).post((api, True)).text
    assert ("invalid_request_error" in broke, "1111" in broke) == (True, False)


def test_an_error_that_is_no_json_is_checked_too(serve):
    answer = serve(PII, lambda _: web.Response(status=500, text=f"Failed at {CARD}")).post(("openai", False))
    assert (answer.status_code, "1111" in answer.text) == (500, False)


def test_a_request_is_redacted_beside_its_text_as_in_it(serve):
    tab = {"tab_id": "1", "title": f"Inbox of {EMAIL}", "url": "https://mail.test"}
    result = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "browser_state", "tabs": [tab]}]}
    request = {"messages": [{"role": "user", "content": [result]}], "prediction": {"content": f"Dear {EMAIL}"}}
    proxy = serve(PII)
    proxy.post(("openai", False), **request)
    sent = proxy.upstream.requests[0].json
    assert {key: sent[key] for key in request} == json.loads(json.dumps(request).replace(EMAIL, "[REDACTED]"))


def test_a_signed_address_of_an_image_is_no_leak(serve):
    url = "https://files.test/a.png?X-Amz-Credential=AKIA" + "Q7R2M4T6W3Y5Z2B4"
    messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
    assert serve({"keys": {"check": "no_secrets", "stages": "input"}}).ask(("openai", False), messages).text == "Fine."


def test_a_block_that_nobody_knows_is_left_out_where_calls_are_guarded(serve, streamed):
    block = {"type": "command", "input": {"run": "wipe"}}
    reply = {"content": [block, {"type": "text", "text": "Hi."}]}
    proxy = serve({"few": {"check": {"max_tool_calls": 1}, "stages": "tool_call"}}, replying("anthropic", reply))
    answer = proxy.post(("anthropic", streamed)).text
    assert ("wipe" in answer, "Hi." in answer) == (False, True)
