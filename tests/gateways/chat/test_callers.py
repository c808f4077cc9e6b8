import pytest
from servers import Says, request_for

from handrail import Approvals, Receipts

ONCE = {"once": {"stages": "tool_call", "check": {"max_tool_calls": {"limit": 1, "per": "caller"}}, "message": "No."}}
REFUND = Says(calls=[("refund", {})])


def ask(proxy, way, *callers, messages=("Hi",), key="fake"):
    said = [{"role": "assistant" if at % 2 else "user", "content": text} for at, text in enumerate(messages)]
    path, body = request_for(way[0], said, way[1])
    headers = [("Authorization", key), *(("Handrail-Caller", each) for each in callers)]
    return proxy.http.post(proxy.url + path, json=body, headers=headers)


def test_the_header_says_who_is_asking_and_goes_no_further(serve, way, tmp_path):
    with Receipts(tmp_path) as receipts:
        proxy = serve(ONCE, REFUND, receipts=receipts)
        callers = [["c-1"], ["c-2"], ['{"id": "c-1", "tier": "gold"}'], []]
        assert ["refund" in ask(proxy, way, *each).text for each in callers] == [True, True, False, False]
        assert [each.receipt.caller for each in receipts.read()] == ["c-1", "c-2", "c-1", ""]
    assert not any("Handrail-Caller" in each.headers for each in proxy.upstream.requests)


@pytest.mark.parametrize("callers", [["c-1", "c-2"], ['{"name": "Ann"}'], ["{c-1"], [""]])
def test_a_header_that_is_unclear_is_refused(serve, callers):
    proxy = serve(ONCE, REFUND)
    answer = ask(proxy, ("openai", False), *callers)
    assert (answer.status_code, "Handrail-Caller" in answer.text, proxy.upstream.requests) == (400, True, [])


def test_an_approval_is_not_spent_by_another_caller_key_or_conversation(serve, tmp_path):
    sure, way = {"sure": {"stages": "tool_call", "check": {"contains": "x"}, "on_fail": "ask"}}, ("openai", False)
    with Approvals(tmp_path, wait=0) as approvals:
        proxy = serve(sure, REFUND, approver=approvals)
        ask(proxy, way)
        approvals.answer(approvals.waiting()[0].id, True, "someone")
        others = [ask(proxy, way, "c-2"), ask(proxy, way, key="other"), ask(proxy, way, messages=["Hello"])]
        again = ask(proxy, way, messages=["Hi", "The call was denied.", "Try again."])
    assert ["refund" in each.text for each in (*others, again)] == [False, False, False, True]


def test_an_approved_message_is_not_remembered_for_another_caller(serve):
    sure = {"sure": {"stages": "input", "check": {"not": {"contains": "secret"}}, "on_fail": "ask", "message": "No."}}
    proxy, way = serve(sure, approver=lambda request: request.caller["id"] == "c-1"), ("openai", False)
    ask(proxy, way, "c-1", messages=["A secret"])
    ask(proxy, way, "c-2", messages=["A secret", "Fine.", "Go on"])
    assert [each.messages[0].content for each in proxy.upstream.requests] == ["A secret", "No."]


def test_calls_that_are_withheld_with_a_denied_one_are_not_spent(serve, tmp_path):
    def script(request):
        return Says(calls=[("refund", {})] * (2 if request.number == 1 else 1))

    with Receipts(tmp_path) as receipts:
        proxy = serve(ONCE, script, receipts=receipts)
        assert ["refund" in ask(proxy, ("openai", False), "c-1").text for _ in range(3)] == [False, True, False]


def test_a_call_that_a_person_can_still_approve_says_to_try_again(serve, tmp_path):
    sure, way = {"sure": {"stages": "tool_call", "check": {"contains": "x"}, "on_fail": "ask"}}, ("openai", False)
    with Approvals(tmp_path, wait=0) as approvals:
        proxy = serve(sure, REFUND, approver=approvals)
        assert "again" in ask(proxy, way).text
        approvals.answer(approvals.waiting()[0].id, False, "someone")
        assert "again" not in ask(proxy, way).text
