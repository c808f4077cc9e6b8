"""Rules about data, on a session's calls and results."""

import json

import pytest
from mcp import Client

pytestmark = pytest.mark.slow


def on(tool, check):
    return {"check": check, "stages": ["tool_call"], "tools": [tool]}


def returns(text):
    return {"result": {"content": [{"type": "text", "text": text}]}}


@pytest.mark.parametrize("kind", ["stdio", "http"])
async def test_rules_read_the_results_of_a_real_server(front, policy, sdk_command, write, kind):
    write("order.json", json.dumps({"paid": True, "account": "739184620571"}))
    private = {"no_data_from": "read_text_file"}
    paid = {"condition": {"expression": "results.read_text_file.paid == `true`", "same": []}}
    policy({"paid": on("write_file", paid), "private": on("write_file", private)}, write={"allow": ["**"]})
    async with Client(front(kind, "--policy", "policy.yaml", "--", *sdk_command)) as client:

        async def written(content):
            return (await client.call_tool("write_file", {"path": "out.txt", "content": content})).content[0].text

        assert "no call of it has succeeded" in await written("hello")
        await client.call_tool("read_text_file", {"path": "order.json"})
        assert await written("hello") == "written"
        assert "only read_text_file gave" in await written("7391 8462 0571")


def test_a_private_result_that_had_to_be_forgotten_stops_what_it_guarded(proxy, policy):
    policy({"private": on("spawn", {"no_data_from": "echo"})})
    client = proxy()
    for _ in range(3):
        client.call("echo", respond=returns("." * 400_000))
    assert "a result of echo was forgotten to make room" in client.call("spawn")
    assert client.call("read_text_file", path="a.txt") == "done"


def test_a_guard_that_is_added_while_a_person_is_asked_does_not_pass_on_what_was_not_kept(proxy, policy, store):
    policy(tools={"allow": ["echo"], "ask": ["spawn"]})
    client = proxy()
    client.call("echo")
    client.begin("spawn")
    store.waiting()
    policy({"alone": on("spawn", {"tool_not_called": "echo"})}, tools={"allow": ["echo"], "ask": ["spawn"]})
    store.answer(True)
    assert 'The guard "alone" denied' in client.told(client.hear())


def test_a_guard_on_history_still_has_it_when_the_policy_changes_while_a_person_is_asked(proxy, policy, store):
    alone = {"alone": on("spawn", {"tool_not_called": "echo"})}
    policy(alone, tools={"allow": ["echo"], "ask": ["spawn"]})
    client = proxy()
    client.begin("spawn")
    store.waiting()
    policy(alone, tools={"allow": ["echo", "other"], "ask": ["spawn"]})
    store.answer(True)
    assert client.told(client.hear()).replace(" ", "").isdigit()  # The ids of the processes that it started.
