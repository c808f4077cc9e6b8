"""What only the Responses API has. The models are mocks."""

import pytest
from servers import Stream, as_events, replying, sse

EMAIL = "desk@shop.test"
PII = {"pii": {"check": "no_pii", "stages": ["input", "output", "tool_result"], "on_fail": "redact"}}
CALLS = {"calls": {"check": {"banned_words": "wipe"}, "stages": "tool_call", "message": "No."}}


def message(text, item_id="msg_1"):
    return {"id": item_id, "type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}


def reasoning(text, item_id="rs_1"):
    return {"id": item_id, "type": "reasoning", "summary": [{"type": "summary_text", "text": text}]}


def search(query):
    return {
        "id": "ws_1",
        "type": "web_search_call",
        "status": "completed",
        "action": {"type": "search", "query": query},
    }


def model(*output):
    return replying("responses", {"id": "resp_1", "status": "completed", "output": list(output)})


def ids(response):
    return [each.id for each in response.output]


@pytest.mark.parametrize("guards", [PII, CALLS], ids=["watched", "unwatched"])
def test_reasoning_and_the_providers_tools_keep_their_order_and_ids(serve, streamed, guards):
    output = [
        reasoning("Hm."),
        message("I will look.", "msg_0"),
        search("tides"),
        reasoning("So.", "rs_2"),
        message("Hi."),
    ]
    response = serve(guards, model(*output)).response(streamed)
    assert (ids(response), response.output_text) == (["rs_1", "msg_0", "ws_1", "rs_2", "msg_1"], "I will look.Hi.")
    assert response.output[0].summary[0].text == "Hm."


def test_reasoning_that_offends_loses_its_words_and_keeps_its_place(serve, streamed):
    response = serve(PII, model(reasoning(EMAIL), message("Fine."))).response(streamed)
    assert (ids(response), response.output[0].summary) == (["rs_1", "msg_1"], [])


def test_reasoning_goes_with_the_item_after_it_and_frees_the_others(serve, streamed):
    [said] = serve(PII, model(reasoning("Hm."), search(EMAIL), message("Fine."))).response(streamed).output
    assert (said.content[0].text, said.id[:4], said.id == "msg_1") == ("Fine.", "msg_", False)


@pytest.mark.parametrize(
    "call",
    [
        {"type": "function_call", "name": "run", "arguments": '{"command": "wipe"}'},
        {"type": "custom_tool_call", "name": "run", "input": "wipe"},
        {"type": "shell_call", "action": {"commands": ["wipe"]}},
        {"type": "local_shell_call", "action": {"type": "exec", "command": ["wipe"]}},
        {"type": "apply_patch_call", "operation": {"type": "delete_file", "path": "wipe"}},
        {"type": "computer_call", "action": {"type": "type", "text": "wipe"}},
        {"type": "computer_call", "actions": [{"type": "type", "text": "wipe"}]},
        {"type": "tool_search_call", "execution": "client", "arguments": {"query": "wipe"}},
        {"type": "mcp_approval_request", "name": "run", "arguments": '{"command": "wipe"}', "call_id": None},
    ],
    ids=lambda call: call["type"],
)
def test_every_call_that_the_client_would_make_is_decided(serve, streamed, call):
    call = {"id": "call_1", "call_id": "c"} | call
    proxy = serve(CALLS, model(reasoning("Hm."), call))
    assert [each.type for each in proxy.response(streamed).output] == ["message"]
    assert "wipe" not in proxy.post(("responses", streamed)).text
    other = {"calls": CALLS["calls"] | {"check": {"banned_words": "other"}}}
    assert ids(serve(other, model(reasoning("Hm."), call)).response(streamed)) == ["rs_1", "call_1"]


def test_a_shells_output_keeps_its_form(serve):
    printed = [{"stdout": f"By {EMAIL}", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]
    result = {"type": "shell_call_output", "call_id": "c", "output": printed}
    for on_fail, key, text in (("redact", "stdout", "By [REDACTED]"), ("block", "stderr", "No.")):
        proxy = serve({"pii": PII["pii"] | {"on_fail": on_fail, "message": "No."}})
        proxy.response(False, input=[result])
        [sent] = proxy.upstream.requests[0].json["input"][0]["output"]
        assert (sent[key], sent.keys()) == (text, printed[0].keys())


@pytest.mark.parametrize("position", ["delta", "done", "last"])
def test_text_that_only_one_kind_of_event_has_does_not_get_out(serve, position):
    clean, dirty = (
        as_events("responses", {"id": "r", "output": [message(each)]}) for each in ("Fine.", f"Fine. {EMAIL} ")
    )
    kinds = {"delta": ".delta", "done": ".done", "last": ".completed"}
    events = [bad if bad["type"].endswith(kinds[position]) else good for good, bad in zip(clean, dirty, strict=True)]
    assert "desk" not in serve(PII, Stream(sse(*events))).post(("responses", True)).text


@pytest.mark.parametrize("guards", [PII, CALLS], ids=["watched", "unwatched"])
@pytest.mark.parametrize("server", ["ends with no output", "has no item events", "has only an ending", "changes ids"])
def test_the_streams_of_other_servers_are_understood(serve, guards, server):
    first, *middle, last = as_events("responses", {"id": "r", "output": [message("All is well.")]})
    if server == "ends with no output":
        last["response"] = last["response"] | {"output": []}
    elif server == "changes ids":
        last["response"] = last["response"] | {"output": [message("All is well.", "msg_2")]}
    else:
        middle = [each for each in middle if "delta" in each and server == "has no item events"]
    assert serve(guards, Stream(sse(first, *middle, last))).response(True).output_text == "All is well."


def test_a_response_that_failed_says_so_without_its_held_text(serve, streamed):
    failed = {"id": "r", "status": "failed", "error": {"code": "server_error", "message": "Broke."}}
    response = serve(PII, replying("responses", failed | {"output": [message(EMAIL)]})).response(streamed)
    assert (response.status, response.error.message, EMAIL in response.to_json(warnings=False)) == (
        "failed",
        "Broke.",
        False,
    )


WIPE = {"id": "fc_1", "type": "function_call", "call_id": "c", "name": "run", "arguments": '{"command": "wipe"}'}
ENDED = {"type": "response.completed", "response": {"id": "r", "output": []}}


def delta(text, index=0):
    return {"type": "response.output_text.delta", "output_index": index, "delta": text}


def done(item, index=0):
    return {"type": "response.output_item.done", "output_index": index, "item": item}


@pytest.mark.parametrize(
    "events",
    [
        [delta("Fine. "), done(search(EMAIL))],
        [delta("Fine. "), done({"type": "message", "note": EMAIL})],
        [done({"type": "output_text", "text": EMAIL})],
        [delta("desk@", 1), done(message("shop.test", "msg_0")), done(message("desk@"), 1)],
        [{"type": "response.created", "response": {"id": "r", "reasoning": EMAIL, "system": EMAIL}}],
    ],
    ids=["another type", "no content", "text as an item", "out of order", "under a setting's name"],
)
def test_text_in_an_item_that_is_out_of_place_does_not_get_out(serve, events):
    proxy = serve(PII, Stream(sse(*events, ENDED)))
    answer = proxy.post(("responses", True), store=False)
    assert (answer.status_code, "desk@" in answer.text) == (200, False)


@pytest.mark.parametrize(
    "events",
    [
        [{"type": "response.output_item.added", "item": WIPE}, done(WIPE)],
        [{"type": "response.function_call_arguments.delta", "delta": WIPE["arguments"]}, done(WIPE)],
        [done(WIPE), {"type": "response.done", "response": {"output": [WIPE]}}],
        [delta("So."), done(WIPE)],
        [delta("So."), done(message("So.") | {"tool_calls": [WIPE]})],
        [done(reasoning("Hm.") | {"next": WIPE}), delta("So.", 1)],
    ],
    ids=["no index", "no index in a delta", "another ending", "as the text's item", "in a message", "in reasoning"],
)
def test_a_call_does_not_flow_with_the_text(serve, events):
    answer = serve(CALLS, Stream(sse(*events, ENDED))).post(("responses", True))
    assert (answer.status_code, "wipe" in answer.text) == (200, False)


@pytest.mark.parametrize("guards", [PII, CALLS], ids=["watched", "unwatched"])
def test_items_that_share_an_index_all_arrive_and_one_that_comes_twice_arrives_once(serve, guards):
    calls = [WIPE | {"id": f"fc_{number}", "call_id": f"c{number}", "arguments": "{}"} for number in (1, 2)]
    first, *middle, _ = as_events("responses", {"id": "r", "output": [reasoning("Hm."), message("So."), *calls]})
    events = [first, *(each | {"output_index": 0} for each in middle), done(calls[1]), ENDED]
    assert ids(serve(guards, Stream(sse(*events))).response(True)) == ["rs_1", "msg_1", "fc_1", "fc_2"]


def test_calls_follow_a_truncated_text_where_tools_are_declared_as_codex_does(serve, streamed):
    proxy = serve({"short": {"check": {"max_length": 9}, "on_fail": "truncate"}}, model(message("So. " * 99), WIPE))
    tools = {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "run"}]}
    assert ids(proxy.response(streamed, input=[tools, {"role": "user", "content": "Hi"}])) == ["msg_1", "fc_1"]


def test_what_a_model_wrote_in_a_compacted_conversation_is_searched(serve):
    asked = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Go to hell"}]}
    packed = {"type": "compaction", "encrypted_content": "c2ln"}
    output = [asked, message("It said hell."), message("Fine."), packed]
    proxy = serve({"words": {"check": {"banned_words": "hell"}}}, lambda _: {"id": "r", "output": output})
    answer = proxy.http.post(f"{proxy.url}/v1/responses/compact", json={"input": "Hi"})
    assert answer.json()["output"] == [asked, message("Fine."), packed]


def test_a_refusal_does_not_hide_the_text_around_it(serve, streamed):
    said = message("desk@")
    said["content"] += [{"type": "refusal", "refusal": " "}, *message("shop.test")["content"]]
    answer = serve(PII, model(said)).post(("responses", streamed))
    assert ("refusal in the middle" in answer.text, "desk" in answer.text) == (True, False)


def test_text_outside_any_message_does_not_end_a_messages_word(serve, streamed):
    said = message("hel")
    said["content"] += message("l")["content"]
    guards = {"words": {"check": {"banned_words": "hell"}, "message": "No."}}
    assert serve(guards, model(said, {"id": "t", "type": "text", "text": "o"})).response(streamed).output_text == "No."


@pytest.mark.parametrize(
    "call",
    [
        {"type": "shell_call", "action": {"commands": ["cat .env"]}},
        {"type": "local_shell_call", "action": {"type": "exec", "command": ["cat", ".env"]}},
        {"type": "function_call", "name": "shell", "arguments": '{"command": ["cat", ".env"]}'},
        {"type": "function_call", "name": "write_stdin", "arguments": '{"session_id": 1, "chars": "cat .env"}'},
        {"type": "apply_patch_call", "operation": {"type": "delete_file", "path": ".env"}},
        {"type": "custom_tool_call", "name": "apply_patch", "input": "*** Begin Patch\n*** Delete File: .env\n"},
    ],
    ids=lambda call: call.get("name", call["type"]),
)
def test_no_form_of_a_command_or_a_patch_gets_past_permissions(serve, streamed, call):
    files = {"allow": ["**"], "deny": [".env"]}
    permissions = {"read": files, "write": files, "commands": {"allow": ["cat"]}, "otherwise": "defer"}
    proxy = serve({}, model({"id": "call_1", "call_id": "c"} | call), permissions=permissions)
    assert [each.type for each in proxy.response(streamed).output] == ["message"]


@pytest.mark.parametrize(
    "call",
    [
        {"type": "apply_patch_call", "operation": {"type": "update_file", "path": "a", "diff": ""}},
        {"type": "apply_patch_call", "operation": {"type": "update_file", "path": "b", "move_to": "a", "diff": ""}},
        {"type": "custom_tool_call", "name": "apply_patch", "input": "*** Begin Patch\n*** Add File: a\n+x\n"},
    ],
)
def test_a_patch_is_decided_by_its_files(serve, call):
    def kind(**permissions):
        proxy = serve({}, model({"id": "call_1", "call_id": "c"} | call), permissions=permissions)
        return proxy.response(False).output[0].type

    assert kind(read={"allow": ["**"]}, write={"allow": ["**"]}) == call["type"]
    assert kind(write={"allow": ["**"], "deny": ["a"]}, tools={"allow": ["apply_patch"]}) == "message"


@pytest.mark.parametrize("namespace", ["mcp__mail", "mcp__mail__"])
def test_an_mcp_tool_of_codex_has_the_name_that_rules_know(serve, streamed, namespace):
    only_mail = {"calls": CALLS["calls"] | {"tools": ["mcp__mail__run"]}}
    assert serve(only_mail, model(WIPE | {"namespace": namespace})).response(streamed).output_text == "No."


def test_a_local_shell_call_with_no_call_id_is_still_the_clients(serve, streamed):
    call = {"id": "lsh_1", "type": "local_shell_call", "action": {"type": "exec", "command": ["wipe"]}}
    assert serve(CALLS, model(call)).response(streamed).output_text == "No."
