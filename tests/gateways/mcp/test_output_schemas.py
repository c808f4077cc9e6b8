"""The official clients check results against output schemas. Here they call a mock server through the proxy."""

import asyncio
import json
import subprocess
from base64 import b64encode
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from mcp import Client

from handrail.gateways.mcp.output_schemas import as_structured, keeps_shape, relaxed

MAIL, CARD, MASK = "kim@shop.test", 4111111111111111, "[REDACTED]"
PII = {"check": "no_pii", "stages": ["tool_result"]}
REDACTS = PII | {"on_fail": "redact"}


def holding(field, **more):
    properties = {"value": field, "order": {"type": "string"}}
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False} | more


ADDRESS = {"type": "string", "format": "email", "pattern": "@"}
# A schema, a value that fits it, and what a redaction leaves of the value.
FIELDS = {
    "pattern": (holding({"type": "string", "pattern": "^[a-z]+@"}), MAIL, MASK),
    "format": (holding({"type": "string", "format": "email"}), MAIL, MASK),
    "length": (holding({"type": "string", "minLength": 12}), MAIL, MASK),
    "enum": (holding({"enum": [MAIL, "lee@shop.test"]}), MAIL, MASK),
    "const": (holding({"const": {"to": MAIL}}), {"to": MAIL}, {"to": MASK}),
    "integer": (holding({"type": "integer", "minimum": 1}), CARD, MASK),
    "required": (holding({"properties": {MAIL: {"type": "integer"}}, "required": [MAIL]}), {MAIL: 1}, {MASK: 1}),
    "names": (holding({"type": "object", "propertyNames": ADDRESS}), {MAIL: 1}, {MASK: 1}),
    "unique": (holding({"type": "array", "items": ADDRESS, "uniqueItems": True}), [MAIL, "lee@shop.test"], [MASK] * 2),
    "tuple": (holding({"type": "array", "prefixItems": [{"type": "integer"}]}), [CARD, True], [MASK, True]),
    "one_of": (holding({"oneOf": [{"type": "integer"}, ADDRESS]}), CARD, MASK),
    "defs": (holding({"$ref": "#/$defs/to"}, **{"$defs": {"to": ADDRESS}}), MAIL, MASK),
    "pointer": (holding({"$ref": "#/definitions/a/not"}, definitions={"a": {"not": ADDRESS}}), MAIL, MASK),
}


def response(value, **more):
    data = {"value": value, "order": "A-17"}
    return {"result": {"content": [{"type": "text", "text": json.dumps(data)}], "structuredContent": data, **more}}


def tool(name, schema):
    return {"name": name, "inputSchema": {"type": "object"}, "outputSchema": schema}


def call(name, value, key="respond", **more):
    return {"name": name, "arguments": {key: response(value, **more)}}


def with_python(target, calls):
    async def results():
        async with asyncio.timeout(60), Client(target, mode="legacy") as agent:
            return [(await agent.call_tool(**each)).model_dump(by_alias=True, exclude_none=True) for each in calls]

    return asyncio.run(results())


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.slow) for name in ("python", "typescript")])
def results(request, front, scripted, program):
    """What an official client makes of these calls. If it raises, so does this."""

    def results(*calls):
        target = front("stdio", "--policy", "policy.yaml", "--", *scripted.command)
        if request.param == "python":
            return with_python(target, calls)
        beside = str(Path(program("mcp-server-filesystem")).resolve())  # It brings the SDK with it.
        job = {"beside": beside, "server": target.model_dump(include={"command", "args", "env"}), "calls": calls}
        command = [program("node"), Path(__file__).with_name("typescript_client.cjs")]
        return json.loads(subprocess.check_output(command, input=json.dumps(job), text=True, timeout=60))

    scripted.offer([tool(name, schema) for name, (schema, _, _) in FIELDS.items()])
    return results


def redacted(**more):
    return [({"value": left, "order": "A-17"}, more.get("isError", False)) for _, _, left in FIELDS.values()]


def outcomes(results):
    assert not any(secret in json.dumps(results) for secret in (MAIL, str(CARD)))
    return [(each.get("structuredContent"), each.get("isError", False)) for each in results]


@pytest.mark.parametrize("more", [{}, {"isError": True}], ids=["success", "error"])
def test_a_redaction_costs_only_what_it_masks(more, results, policy):
    policy({"pii": REDACTS})
    assert outcomes(results(*(call(name, value, **more) for name, (_, value, _) in FIELDS.items()))) == redacted(**more)


@pytest.mark.parametrize("results", [pytest.param("typescript", marks=pytest.mark.slow)], indirect=True)
def test_so_it_does_in_a_tasks_result(results, policy):
    policy({"pii": REDACTS})
    assert outcomes(results(*(call(name, value, "later") for name, (_, value, _) in FIELDS.items()))) == redacted()


def test_a_truncated_result_is_still_a_success(results, policy):
    policy({"short": PII | {"check": {"max_words": 3}, "on_fail": "truncate"}})
    (cut,) = results(call("length", "one two three four five"))
    assert outcomes([cut]) == [({"result": '{"value": "one two'}, False)]
    assert cut["content"] == [{"type": "text", "text": '{"value": "one two'}]


@pytest.mark.parametrize("on_fail", ["block", "replace"])
def test_a_withheld_result_is_the_tools_error(on_fail, results, policy):
    policy({"pii": PII | {"on_fail": on_fail}})
    bare = {"name": "format", "arguments": {"respond": {"result": {"structuredContent": {"value": MAIL}}}}}
    assert outcomes(results(call("format", MAIL), bare)) == [(None, True)] * 2


def test_a_schema_that_a_guard_has_masked_does_not_refuse_a_clean_result(results, policy, scripted):
    policy({"pii": PII})
    scripted.offer([tool("echo", holding({"type": "string", "pattern": f"^({MAIL}|nobody)$"}))])
    assert outcomes(results(call("echo", "nobody"))) == [({"value": "nobody", "order": "A-17"}, False)]


def test_a_schema_is_exact_unless_a_guard_may_edit_its_tools_results(proxy, policy, scripted):
    policy({"pii": REDACTS | {"tools": ["a"]}, "secrets": PII | {"check": "no_secrets"}})
    schema = holding({"type": "integer", "description": "The card.", "minimum": 1}, title="Payment")
    scripted.offer([tool("a", schema), tool("b", schema)])
    fields = {"value": {"type": ["integer", "string"], "description": "The card."}, "order": {"type": "string"}}
    loose = {"type": "object", "title": "Payment", "properties": fields}
    assert proxy().ask("tools/list")["result"]["tools"] == [tool("a", loose), tool("b", schema)]


def test_an_edit_that_an_exact_schema_may_refuse_comes_as_text(proxy, policy):
    policy({"pii": REDACTS | {"tools": ["fetch"]}})
    result = proxy().ask("tasks/result", taskId="of any tool", respond=response(MAIL))["result"]
    assert result == {"content": response(MASK)["result"]["content"], "isError": True}


def test_a_changed_tool_is_not_held_to_its_old_schema(proxy, scripted):
    scripted.offer([tool("echo", holding(ADDRESS))])
    client = proxy()
    client.ask("tools/list")
    scripted.offer([tool("echo", holding({"type": "integer"}))])
    assert client.ask("tools/list")["result"]["tools"] == [{"name": "echo", "inputSchema": {"type": "object"}}]


@pytest.mark.parametrize("guard", [REDACTS, PII | {"check": {"max_words": 6}, "on_fail": "truncate"}])
def test_encoded_text_does_not_pass_when_a_result_loses_its_shape(guard, proxy, policy):
    policy({"pii": REDACTS, "other": guard})
    encoded = b64encode(MAIL.encode()).decode()
    data = {"data": encoded, "ann@shop.test": 1, "lee@shop.test": 2, "note": "one two three four five"}
    result = proxy().ask("tools/call", name="echo", respond={"result": {"content": [], "structuredContent": data}})
    assert ("data" in result["result"]["content"][0]["text"], encoded in json.dumps(result)) == (True, False)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "array", "prefixItems": [{"type": "null"}], "items": {"type": "integer"}}, [None, 1]),
        ({"type": ["integer", "null"]}, 7),
        ({"type": "object", "properties": {"result": {"type": "array"}, "never": False}}, {"result": []}),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"type": "object", "properties": {"a": {"$ref": "#"}}}}}, {"a": {}}),
        ({"allOf": [{"type": "object", "minProperties": 2}], "not": {"required": ["result"]}}, {"a": 1, "b": 2}),
        (
            {
                "$defs": {"a": {"type": "null"}},
                "items": {"$id": "urn:inner", "$ref": "#/$defs/a", "$defs": {"a": {"type": "integer"}}},
            },
            [1],
        ),
    ],
)
def test_a_relaxed_schema_takes_the_value_and_the_text_that_stands_in_for_it(schema, value):
    Draft202012Validator(schema).validate(value)
    Draft202012Validator.check_schema(loose := relaxed(schema))
    assert all(map(Draft202012Validator(loose).is_valid, [value, as_structured("text", value)]))


def test_a_mask_that_joins_two_objects_does_not_keep_the_shape():
    assert not keeps_shape({"a": {"x": "1", "id": 2}, "b": {"x": "3", "id": [4]}}, {"a": {"x": MASK, "id": [4]}})
