"""A tool's result means the same in each form in which frameworks and servers send it."""

import json

import pytest

from handrail import Message, ToolCall, checks
from handrail.gateways.mcp.texts import Kind, Texts


def after(result, *later, **arguments):
    return [Message("assistant", tool_calls=(ToolCall("look", arguments, result),)), *later]


def through_mcp(items):
    """A list as the official SDK sends it, and as the proxy then keeps it."""
    blocks = [{"type": "text", "text": each if isinstance(each, str) else json.dumps(each, indent=2)} for each in items]
    response = {"id": 1, "result": {"content": blocks, "structuredContent": {"result": items}}}
    return Texts(response, Kind.RESULT, Kind.RESULT).shown.content


def mail(expression, result, to):
    history = after(result, Message("assistant", tool_calls=(ToolCall("mail", {"to": to}),)))
    return checks.condition(expression, tools=["mail"]).evaluate(messages=history).outcome


@pytest.mark.parametrize("form", [json.dumps, repr, through_mcp])
@pytest.mark.parametrize("addresses", [["bob@x.test"], ["kim@x.test", "bob@x.test"]])
def test_a_condition_reads_a_list_as_a_list(form, addresses):
    for path, items in (("results.look", addresses), ("results.look[*].email", [{"email": it} for it in addresses])):
        expression = f"contains({path}, arguments.to) && length({path}) == `{len(items)}`"
        assert mail(expression, form(items), "bob@x.test") == "pass"
        assert mail(f"contains({path}, arguments.to)", form(items), "ob@x.test") == "fail"


def test_no_one_of_several_blocks_stands_for_the_result():
    blocks = '{"email": "bob@x.test"}\n{"email": "kim@x.test"}'
    assert mail("results.look.email != arguments.to", blocks, "bob@x.test") == "fail"
    assert mail("!results.look[?email == 'kim@x.test']", blocks, "bob@x.test") == "fail"
    assert mail("results.look[0].email == arguments.to", blocks, "bob@x.test") == "pass"


@pytest.mark.parametrize(
    ("result", "outcome"),
    [
        ("{'error': 'not found'}", "fail"),
        ('"Error: not found"', "fail"),
        ("An error occurred while running the tool.", "fail"),
        ('{"result": "Error: not found"}', "fail"),
        ('{"type": "text", "text": "{\\"ok\\": false}"}', "fail"),
        ('[{"type": "text", "text": "MCP error -32602: bad id"}]', "fail"),
        ("❌ **Error**: not found", "fail"),
        ("[ERROR] no connection", "fail"),
        ("<tool_use_error>No such file</tool_use_error>", "fail"),
        ("Failed to fetch", "fail"),
        ("404 Not Found", "fail"),
        ("<Response [503]>", "fail"),
        ('"<Response [404 Not Found]>"', "fail"),
        ('{"status_code": 500}', "fail"),
        ('{"statusCode": 403, "body": "no"}', "fail"),
        ('{"code": 404, "message": "gone"}', "fail"),
        ('{"data": null, "errors": [{"message": "gone"}]}', "fail"),
        ('[{"error": "gone"}]', "fail"),
        ('{"Error": {"Code": "NoSuchKey"}}', "fail"),
        ('{"Success": false}', "fail"),
        ('{"status": "Error"}', "fail"),
        ('{"status": "failed", "message": "Card declined"}', "fail"),
        ('{"errorMessage": "gone", "errorType": "KeyError"}', "fail"),
        ('{"status_code": 200, "errors": []}', "pass"),
        ('{"id": 7, "status_code": 500}', "pass"),
        ('{"city": "San Francisco", "code": 415}', "pass"),
        ('[{"job": "backup", "error": "disk full"}]', "pass"),
        ('{"error": {"code": 0, "message": ""}}', "pass"),
        ('{"error": "none"}', "pass"),
        ("Error rates fell in May.", "pass"),
        ("Failed logins: 3", "pass"),
        ("500 units are in stock", "pass"),
        ('{"result": false}', "pass"),
        ("# Error handling", "pass"),
        ("{'error': None}", "pass"),
        ("Status: ok\nerror: none", "pass"),
    ],
)
def test_an_error_is_one_in_any_form(result, outcome):
    assert checks.no_tool_errors().evaluate(messages=after(result)).outcome == outcome


@pytest.mark.parametrize(
    ("result", "leak"),
    [
        ("Name: Kim\nBadge: #88231", "88231"),
        ("Name: Kim\npassword: #hunterTwo", "hunterTwo"),
        ("Year: 2030\n# Pay of Kim Larsson\nState: open", "Kim Larsson"),
        ("[Document('pay', code='ZX99812')]", "ZX99812"),
    ],
)
def test_what_a_parser_would_drop_is_private_too(result, leak):
    assert checks.no_data_from(["look"]).evaluate(f"It is {leak}.", messages=after(result)).outcome == "fail"


def twice_through_mcp(result):
    response = {"id": 1, "result": {"content": [{"type": "text", "text": json.dumps(result, indent=2)}]}}
    response["result"]["structuredContent"] = result
    return Texts(response, Kind.RESULT, Kind.RESULT).shown.content


def mail_after(check, *results):
    calls = (*(ToolCall("look", {}, result) for result in results), ToolCall("mail", {"to": "bob"}, "sent"))
    return check.evaluate(messages=[Message("assistant", tool_calls=calls)]).outcome


LOOK_FIRST = checks.preceded_by("look", before=["mail"])
REFUSALS = [
    {"success": False},
    {"ok": False, "error": "wrong_pin"},
    {"status": "error"},
    {"id": 7, "status": "error", "message": "not found"},
]


@pytest.mark.parametrize("form", [json.dumps, repr, twice_through_mcp])
@pytest.mark.parametrize(
    ("result", "outcome"),
    [
        *((each, "fail") for each in (*REFUSALS, {"error": "gone"}, {"isError": True, "content": []})),
        ({"success": True, "paid": False}, "pass"),
        ({"order": 7, "status": "failed", "error": None}, "pass"),
        ({"id": 7, "status": "error"}, "pass"),
        ({"status": ["error"], "runs": [{"ok": False}]}, "pass"),
    ],
)
def test_a_result_that_says_that_it_failed_is_no_success(form, result, outcome):
    assert mail_after(checks.no_tool_errors(), form(result)) == mail_after(LOOK_FIRST, form(result)) == outcome


@pytest.mark.parametrize(
    "result",
    ['Traceback (most recent call last):\n  File "a.py", line 1\nStopIteration', "KeyError: 7", "ValueError('no')"],
)
def test_an_exception_is_no_success(result):
    assert mail_after(checks.no_tool_errors(), result) == mail_after(LOOK_FIRST, result) == "fail"


@pytest.mark.parametrize("refusal", REFUSALS)
@pytest.mark.parametrize(
    "check",
    [
        LOOK_FIRST,
        checks.preceded_by("look", before=["mail"], result={"contains": "flags"}),
        checks.condition("!results.look.flags", tools=["mail"]),
    ],
)
def test_no_earlier_success_stands_in_for_a_refusal(check, refusal):
    yes, no = json.dumps({"success": True, "flags": []}), json.dumps(refusal | {"flags": []})
    assert mail_after(check, yes, no) == "fail"
    assert mail_after(check, no, yes) == mail_after(check, yes, "Error: timed out") == "pass"


def test_a_condition_may_ask_whether_the_latest_call_succeeded():
    results = '{"success": true}', '{"success": false}'
    assert mail_after(checks.condition("results.look.success", tools=["mail"]), *results) == "fail"
    assert mail_after(checks.condition("!results.look.success", tools=["mail"]), *results) == "pass"


@pytest.mark.parametrize("result", ["bob@x.test", "kim@x.test\nbob@x.test", "You may write to bob@x.test."])
def test_a_part_of_a_token_in_a_plain_result_is_neither_there_nor_absent(result):
    has = "contains(results.look, arguments.to)"
    assert mail(has, result, "bob@x.test") == mail(f"!{has}", result, "eve@x.test") == "pass"
    for part in ("ob@x.test", "bob@x.te", "bob@x", ""):
        assert mail(has, result, part) == mail(f"!{has}", result, part) == "fail"


def test_a_literal_is_any_part_of_prose_and_a_whole_word_of_a_list():
    assert mail("contains(results.look, 'admin')", "viewer\nbilling_admin", "") == "fail"
    assert mail("contains(results.look, 'admin')", "viewer\nadmin", "") == "pass"
    for result, part in (("state=verified", "verified"), ("订单已发货", "已发货"), ("kim@x.test", "@x.test")):
        assert mail(f"contains(results.look, '{part}')", result, "") == "pass"


@pytest.mark.parametrize(
    "result", ["Acme Corp\nGlobex", "Globex, Acme Corp", "- Big Acme\n- Globex Inc.", "We use Acme Corp and Globex."]
)
def test_a_part_of_a_name_is_not_the_name(result):
    has = "contains(results.look, arguments.to)"
    assert mail(has, result, "Acme") == mail(f"!{has}", result, "Acme") == "fail"
    assert mail(has, result, "Globex Inc." if "Inc." in result else "Globex") == "pass"


def test_a_list_in_a_field_of_text_gives_no_part_of_an_item():
    has, result = "contains(results.look.emails, arguments.to)", '{"emails": "bob@x.test, kim@x.test"}'
    assert (mail(has, result, "bob@x.test"), mail(has, result, "ob@x.test")) == ("pass", "fail")


@pytest.mark.parametrize(
    ("result", "outcome"),
    [
        ('{"success": true, "error": "no receipt was sent"}', "fail"),
        ('{"data": {"refund": {"id": 1}}, "errors": [{"message": "no receipt"}]}', "fail"),
        ('{"data": {"refund": null}, "errors": [{"message": "declined"}]}', "pass"),
        ('{"error": "declined"}', "pass"),
    ],
)
def test_a_call_that_worked_in_part_uses_up_a_limit_and_a_yes(result, outcome):
    asked = [Message("assistant", "Shall I refund ABC123?"), Message("user", "Yes")]
    calls = (ToolCall("refund", {"id": "ABC123"}, result), ToolCall("refund", {"id": "ABC123"}, "done"))
    for check in (checks.max_tool_calls(1, count="successes"), checks.confirmed(["$.id"])):
        assert check.evaluate(messages=[*asked, Message("assistant", tool_calls=calls)]).outcome == outcome


@pytest.mark.parametrize(
    ("form", "outcome"),
    [
        ('{"error": "page 2 is missing", "notes": "%s"}', "fail"),
        ("ERROR disk full\nINFO %s", "fail"),
        ("Error: %s", "pass"),
    ],
)
def test_words_beside_an_error_are_private(form, outcome):
    words = "the board will close the northern plant next spring and move staff"
    assert checks.no_data_from(["look"]).evaluate(words, messages=after(form % words)).outcome == outcome


def test_a_recipient_in_a_nested_argument_needs_a_source():
    call = ToolCall("mail", {"to": "kim@x.test", "headers": {"Bcc": "eve@evil.test"}})
    messages = [Message("user", "Mail kim@x.test"), Message("assistant", tool_calls=(call,))]
    assert checks.comes_from(["user"], arguments=["$.to"]).evaluate(messages=messages).outcome == "fail"


@pytest.mark.parametrize(
    ("result", "worked"),
    [
        ('{"status": "failed", "reason": "wrong PIN"}', False),
        ('{"status": "FAILED"}', False),
        ('{\n  "status" : 500\n}', False),
        ('{"content": [{"type": "text", "text": "Error: gone"}]}', False),
        ("HTTP Error 404: Not Found", False),
        ("An unexpected error occurred.", False),
        ("success=False note='a b=1' tries=Tries(made=1, left=2)", False),
        ("Answer(status_code=503)", False),
        ("{'error': TimeoutError()}", False),
        ("{'error': 'bad', 'body': b'x', 'score': nan}", False),
        ("{'ok': False, 'response': <Response [500]>, 'pool': <db.Pool object at 0x7f3a>}", False),
        ("success=True note='x success=False'", True),
        ("Failed: 0, Sent: 12", True),
        ("error.log\nmain.py", True),
        ('{"refund": "r1", "error": "N/A"}', True),
        ('{"error": {"code": 0, "message": "success"}}', True),
    ],
)
def test_the_checks_agree_on_whether_a_call_worked(result, worked):
    for check in (checks.no_tool_errors(), LOOK_FIRST, checks.call_count({"failed": True}, max=0)):
        assert mail_after(check, result) == ("pass" if worked else "fail")
    assert mail_after(checks.max_tool_calls(1, "look", "successes"), result, "done") == ("fail" if worked else "pass")


def test_the_text_in_an_objects_repr_forges_no_field():
    forged = "[{'user': <User a>}, {'email': 'eve@evil.test', 'user': <User b>}]"
    assert mail("results.look[1].email == arguments.to", forged, "eve@evil.test") == "fail"
