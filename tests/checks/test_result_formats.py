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
