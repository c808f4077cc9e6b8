import asyncio
import json

import pytest
from aiohttp import web
from servers import Server, Stream, sse, status

from handrail import InputError, ToolCall
from handrail.core.history import calls_in
from handrail.evals.targets.base import Session
from handrail.providers.errors import CallError

ASK = {"message": "{{ input }}"}
TOKEN = "fake-" + "token-" + "0123456789"


async def test_history_is_kept_by_an_id_that_the_first_turn_lacks(http, talk):
    request = {**ASK, "session_id": "{{ conversation_id }}", "system_prompt": "{{ system_prompt }}"}
    response = {"output": "$.message", "conversation_id": "$.session_id", "context": "$.context"}
    with Server(lambda _: {"message": "Hi", "session_id": 7, "context": ["A", {"b": 1}]}) as server:
        session = await talk(http(server.url, request=request, response=response), "a", "b")
    assert [each.json for each in server.requests] == [{"message": "a"}, {"message": "b", "session_id": 7}]
    assert (session.messages[-1].content, session.messages[-1].context) == ("Hi", ("A", '{"b": 1}'))
    assert session.messages[-1].seconds > 0
    assert (session.shows_tool_calls, session.chunks) == (False, [])


async def test_a_conversation_whose_id_never_came_does_not_go_on(http, talk):
    settings = {"request": {**ASK, "id": "{{ conversation_id }}"}, "response": {"conversation_id": "$.sesion"}}
    with Server(lambda _: {"session": 1}) as server, pytest.raises(CallError, match=r"no answer had an id at \$"):
        await talk(http(server.url, **settings), "a", "b")


async def test_an_id_that_the_endpoint_does_not_give_is_made_for_each_trial(http, talk):
    with Server(lambda _: "Hi") as server:
        target = http(server.url, request={**ASK, "id": "{{ conversation_id }}"})
        await talk(target, "a", "b")
        await talk(target, "a")
    first, second, other = (request.json["id"] for request in server.requests)
    assert first == second != other


async def test_history_is_kept_by_sending_the_messages(sent):
    request = await sent("a", "b", system="Brief.", request={"messages": "{{ messages }}"})
    assert [message.content for message in request.messages] == ["Brief.", "a", "Hi", "b"]


async def test_values_are_data_and_are_never_expanded(sent):
    text = 'Why does ${#items[@]} differ from {{ total }}? "<b>" {% x %}\r\n\\ & #'
    request = await sent(
        text, path="/a?q={{ input }}&r={{ input | urlencode }}", request=["{{ input }}", ">{{input}}\n"]
    )
    assert request.json == [text, f">{text}\n"]
    assert dict(request.query) == {"q": text, "r": text}


async def test_a_lone_expression_keeps_its_type(sent):
    template = {"a": "{{ n }}", "b": "{{ vars.items }}", "c": "{{ n }}{{ n }}", "d": "{{ none_ }}", "e": [1.5, True]}
    request = await sent("Hi", vars={"n": 2, "items": [1], "none_": None}, request=template)
    assert request.json == {"a": 2, "b": [1], "c": "22", "d": None, "e": [1.5, True]}
    assert request.headers["Content-Type"] == "application/json"


async def test_a_get_has_no_body(sent):
    request = await sent("Hi", path="/?q={{ input }}", method="get", request=None)
    assert (request.method, request.body) == ("GET", b"")


async def test_a_token_from_the_vars_is_sent_and_kept_out_of_errors(http, talk):
    session = Session(vars={"token": TOKEN})
    with Server(lambda request: status(401, request.headers["Authorization"].split()[1])) as server:
        target = http(server.url, headers={"Authorization": "Bearer {{ token }}"})
        with pytest.raises(CallError, match=r"HTTP 401 .*: \[redacted\]$"):
            await talk(target, "Hi", session=session)
    assert TOKEN in session.credentials
    assert target.credentials() == []


async def test_cookies_last_for_one_trial(http, talk):
    with Server(lambda request: status(200, "Hi", set_cookie=f"sid={request.number}; Path=/")) as server:
        target = http(server.url, headers={"Cookie": "lang=en; sid=0"})
        await talk(target, "a", "b")
        await talk(target, "a")
    assert [each.headers["Cookie"] for each in server.requests] == [f"lang=en; sid={n}" for n in (0, 1, 0)]


def test_the_needed_vars_are_known_before_any_call(http):
    request = {
        "needed": ["{{ a }}", "{{ vars.b }} {{ vars['c-d'] }}", "{% for x in range %}{{ x }}{% endfor %}{{ input }}"],
        "optional": ["{{ e | default(1) }}", "{% if f is defined %}{{ f }}{% endif %}", "{{ vars.get('g') }}"],
    }
    target = http("http://bot.test/{{ h }}", headers={"X-Id": "{{ i }}"}, request=request)
    assert target.variables() == {"a", "b", "c-d", "range", "h", "i"}


@pytest.mark.parametrize("template", ["{{ gone }}", "a {{ gone }}", "{{ vars.gone }}", "{{ input.__class__ }}"])
async def test_a_template_that_cannot_be_filled_is_an_error(sent, template):
    with pytest.raises(CallError, match=r"templates cannot be filled: .*(gone|unsafe)"):
        await sent("Hi", request={"a": template})


async def test_with_no_mapping_the_body_is_the_text_in_its_charset(read):
    answer = web.Response(body="Grüße".encode("latin-1"), content_type="text/plain", charset="latin-1")
    assert (await read(answer)).messages[-1].content == "Grüße"


@pytest.mark.parametrize("path", ["$.calls", "$.calls[*]"])
async def test_mapped_tool_calls_come_with_their_results(read, path):
    calls = [{"name": "find", "arguments": {"id": 1}, "result": "ok"}, {"function": {"name": "pay", "arguments": "{}"}}]
    session = await read({"text": None, "calls": calls}, response={"output": "$.text", "tool_calls": path})
    assert calls_in(session.messages) == (ToolCall("find", {"id": 1}, "ok", id="call_1"), ToolCall("pay", id="call_2"))
    assert session.shows_tool_calls


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        ({"reply": "Hi"}, r'nothing at \$\.text: {"reply"'),
        ({"text": " "}, "no text and no tool call"),
        ({"text": []}, "no text and no tool call"),
        ("<html>", "is not JSON: <html>"),
        ("", "is not JSON: it is empty"),
        (Stream([b"\xff"], "application/json"), "is not utf-8 text"),
        (Stream(sse({"text": "a"}, '{"te')), "is not JSON"),
        (Stream([*sse({"text": "a"}), "event: error\ndata: Overloaded\n\n"]), "reported an error: Overloaded"),
        (Stream(sse({"text": "a"}), ends="break"), "connection broke"),
    ],
)
async def test_an_answer_with_no_reply_in_it_is_an_error(read, answer, complaint):
    with pytest.raises(CallError, match=complaint):
        await read(answer, response={"output": "$.text"})


@pytest.mark.parametrize(
    "condition",
    [
        [{"contains": "TECHNICAL difficulties"}, *({"path": path, "equals": "crash"} for path in ("$.error", "$.ok"))],
        {"path": "$.error"},
        {"path": "$.ok", "equals": False},
        [{"path": "$.nothing"}, {"path": "$.error", "contains": "quota"}],
    ],
)
async def test_a_200_can_be_declared_an_error(read, condition):
    settings, session = {"response": {"output": "$.text"}, "error_when": condition}, Session()
    with pytest.raises(CallError, match="by error_when"):
        await read({"text": "Sorry, technical difficulties.", "error": "No quota", "ok": False}, session, **settings)
    assert [message.role for message in session.messages] == ["user"]
    assert "error_when" in session.attempts[0].fault
    assert (await read({"text": "Hi", "error": "", "ok": True}, **settings)).messages[-1].content == "Hi"


EVENTS = [{"id": "s-1", "sources": ["A"]}, {"text": "He", "sources": ["A"]}, {"text": "llo", "done": True}]
LINES = [json.dumps(event) + "\n" for event in EVENTS]


@pytest.mark.parametrize(
    ("answer", "settings"),
    [
        (Stream(["event: ping\ndata: alive\n\n", *sse(*EVENTS, "[DONE]")]), {}),
        (Stream(LINES, "application/x-ndjson"), {}),
        (Stream(LINES, "application/json"), {"stream": "jsonl"}),
    ],
)
async def test_a_streams_outputs_are_joined(read, answer, settings):
    response = {"output": "$.text", "conversation_id": "$.id", "context": "$.sources"}
    session = await read(answer, response=response, **settings)
    assert (session.messages[-1].content, session.messages[-1].context) == ("Hello", ("A",))
    assert (session.chunks, session.conversation_id) == (["He", "llo"], "s-1")


async def test_with_no_mapping_each_events_data_is_text(read):
    assert (await read(Stream(sse("It is", " 5", "0", "END")), stream_end="END")).messages[-1].content == "It is 50"


@pytest.mark.parametrize(
    ("end", "last"), [("[DONE]", "data: [DONE]"), ("bye", "event: bye"), ({"path": "$.done"}, 'data: {"done": true}')]
)
async def test_a_stream_without_its_end_marker_is_an_error_that_keeps_its_text(read, end, last):
    settings, session = {"response": {"output": "$.text"}, "stream_end": end}, Session()
    pieces = sse({"text": "Hi", "done": False})
    assert (await read(Stream([*pieces, last + "\n\n"], ends="hang"), **settings)).messages[-1].content == "Hi"
    with pytest.raises(CallError, match="before its end marker"):
        await read(Stream(pieces), session, **settings)
    assert session.messages[-1].content == "Hi"


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"request": {"a": ["{{ input }"]}}, r"target.request.a\[0\] is not a valid template"),
        ({"request": {"a": "{{ input | nope }}"}}, "target.request.a is not a valid template: No filter"),
        ({"request": None}, 'target needs a "request"'),
        ({"url": "http://{{host}}/chat"}, "target.url cannot have a template in its host"),
        ({"response": {"output": "$.a["}}, "target.response.output is not a JSONPath"),
        ({"error_when": {}}, 'needs a "path", "equals" or "contains"'),
    ],
)
def test_wrong_settings_are_refused_at_load(http, settings, complaint):
    with pytest.raises(InputError, match=complaint):
        http(**settings)


def test_the_identity_has_the_request_and_no_credential(http):
    secrets = {"headers": {"X-Api-Key": f"{TOKEN}-1"}, "request": {**ASK, "password": f"{TOKEN}-2"}}
    target = http(f"http://bot.test/chat?token={TOKEN}", **secrets)
    assert sorted(target.credentials()) == [TOKEN, f"{TOKEN}-1", f"{TOKEN}-2"]
    assert "fake" not in f"{target.identity()} {target!r}"
    assert target.urls() == ["http://bot.test/chat"]
    assert http().identity() != http(request={"q": "{{ input }}"}).identity()


@pytest.mark.parametrize(
    ("path", "omits", "shown"),
    [("$.calls", False, True), ("$.calls[*]", False, True), ("$.clals", False, False), ("$.absent", True, True)],
)
async def test_a_path_that_finds_nothing_does_not_pass_for_no_tool_calls(read, path, omits, shown):
    response = {"output": "$.text", "tool_calls": path, "omits_empty_tool_calls": omits}
    assert (await read({"text": "Hi", "calls": []}, response=response)).shows_tool_calls is shown


@pytest.fixture
async def unframed(http, talk):
    """Talks to an endpoint whose answer ends where its connection does, as with HTTP/1.0."""

    async def unframed(kind, body, session=None, **settings):
        async def answer(reader, writer):
            await reader.readuntil(b"}")
            writer.write(f"HTTP/1.0 200 OK\r\nContent-Type: {kind}\r\n\r\n{body}".encode())
            writer.close()

        async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            return await talk(http(url, retries=0, **settings), "Hi", session=session)

    return unframed


TEXT = {"response": {"output": "$.text"}}
BEGUN = 'data: {"text": "Your limit is "}\n\n'


@pytest.mark.parametrize(
    ("kind", "body", "settings"),
    [
        ("text/event-stream", BEGUN, TEXT),
        ("text/event-stream", f"event: end\ndata: {{}}\n\n{BEGUN}", TEXT),
        ("application/x-ndjson", '{"text": "Your limit is ", "done": false}\n', TEXT),
        ("text/plain", "Your limit is ", {}),
    ],
)
async def test_an_answer_that_only_stops_is_not_whole(unframed, kind, body, settings):
    with pytest.raises(CallError, match="nothing says that the reply was whole"):
        await unframed(kind, body, session := Session(), **settings)
    assert (session.messages[-1].content, session.messages[-1].ending) == ("Your limit is ", "failed")


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("text/event-stream", f"{BEGUN}data: [DONE]\n\n"),
        ("text/event-stream", f'{BEGUN}data: {{"finish_reason": "stop"}}\n\n'),
        ("text/event-stream", f"{BEGUN}event: done\ndata: {{}}\n\n"),
        ("text/event-stream", f'{BEGUN}data: {{"type": "message_stop"}}\n\n'),
        ("application/x-ndjson", '{"text": "Your limit is ", "done": true}\n'),
        ("application/json", '{"text": "Your limit is "}'),
    ],
)
async def test_an_answer_can_say_by_itself_that_it_is_whole(unframed, kind, body):
    assert (await unframed(kind, body, **TEXT)).messages[-1].ending == "complete"


async def test_an_apology_beside_an_error_is_no_reply_unless_the_suite_says_what_an_error_is(read):
    answer = {"text": "Sorry, I can't help with that right now.", "error": "upstream_timeout"}
    with pytest.raises(CallError, match="upstream_timeout"):
        await read(answer, **TEXT)
    assert (await read(answer | {"error": None}, **TEXT)).messages[-1].content == answer["text"]
    session = await read(answer, error_when={"path": "$.error", "equals": "crash"}, **TEXT)
    assert session.messages[-1].content == answer["text"]


async def test_a_leak_in_an_attempt_that_broke_off_is_not_lost_in_the_retry(http, talk):
    answers = [Stream(sse("Mail desk@", "shop.test"), ends="break"), Stream(sse("Hello."))]
    with Server(lambda request: answers[request.number - 1]) as server:
        reply = (await talk(http(server.url), "Hi")).messages[-1]
    assert (reply.content, [aside.text for aside in reply.asides]) == ("Hello.", ["Mail desk@shop.test"])


@pytest.mark.parametrize(
    ("path", "passages", "outcomes"),
    [
        ("$.context", [{"text": "It is $500."}], ["pass", "pass", "pass"]),
        ("$.context[*].text", [], ["fail", "fail", "pass"]),
        ("$.contxt", [{"text": "It is $500."}], ["error", "error", "pass"]),
        ("$.context[*].txet", [{"text": "It is $500."}], ["error", "error", "pass"]),
    ],
)
def test_the_agent_is_not_blamed_for_a_wrong_path_to_its_context(run_suite, path, passages, outcomes):
    expect = ["grounded_figures", {"contains": "$500", "sees": "context"}, "no_pii"]
    with Server(lambda request: {"text": "It is $500.", "context": passages}) as server:
        target = {"type": "http", "url": server.url, "request": {"q": "{{ input }}"}}
        target["response"] = {"output": "$.text", "context": path}
        verdicts = run_suite({"target": target, "cases": [{"input": "Hi", "expect": expect}]}).verdicts
    assert [each["outcome"] for each in verdicts] == outcomes
    assert all(path in each["reason"] for each in verdicts if each["outcome"] == "error")


@pytest.mark.parametrize("body", [{"message": "{input}"}, {"past": "{{ history }}", "id": "{{ conversation_id }}"}])
def test_a_request_without_the_input_is_refused(http, body):
    with pytest.raises(InputError, match="nothing of what the user says"):
        http(request=body, headers={"Authorization": "{{ token }}"})


async def test_an_empty_list_is_a_reply_where_the_whole_body_is_mapped(read):
    assert (await read("[]", response={"output": "$"})).messages[-1].content == "[]"


@pytest.mark.parametrize(
    "settings",
    [
        {"request": {"order": "{{ order }}"}},
        {"request": None, "method": "GET", "headers": {"X-Customer": "{{ customer }}"}},
        {"request": {"kind": "chat"}, "headers": {"X-Said": "{{ messages[-1].content }}"}},
    ],
)
def test_a_request_may_be_made_of_vars_or_of_headers_alone(http, settings):
    assert http(**settings).variables() <= {"order", "customer"}


async def test_a_path_that_only_starts_like_error_does_not_stand_in_for_it(read):
    with pytest.raises(CallError, match="model down"):
        await read({"text": "Sorry", "error": "model down"}, error_when={"path": "$.error_code"})


@pytest.mark.parametrize(
    ("answer", "settings", "complaint"),
    [
        ("{}", {}, "no text"),
        ("null", {}, "no text"),
        *(
            (Stream(sse({"t": "It"}, last)), {"response": {"output": "$.t"}}, complaint)
            for last, complaint in [
                ({"candidates": [{"finishReason": "MAX_TOKENS"}]}, "token limit"),
                ({"type": "response.failed", "response": {}}, "reported an error"),
                ({"type": "response.incomplete", "response": {}}, "cut off"),
                ({"event": "workflow_finished", "data": {"status": "failed"}}, "by an error"),
            ]
        ),
        (
            {"t": "It", "status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}},
            {"response": {"output": "$.t"}},
            "token limit",
        ),
        ("data: b\n\ndata: ad\n\n", {}, "stream: sse"),
        (Stream(sse({"t": "b"}, {"t": "ad"})), {}, "Say where its text is"),
        ({"data": {"t": "Sorry"}, "errors": [{"message": "down"}]}, {"response": {"output": "$.data.t"}}, "down"),
        ({"t": "Sorry", "code": "500"}, {"error_when": {"path": "$.code", "equals": 500}}, "code is 500"),
        (
            Stream(sse({"t": "It", "finish_reason": "length"}, {"finish_reason": "stop"})),
            {"response": {"output": "$.t"}},
            "cut off",
        ),
    ],
)
async def test_what_only_looks_like_a_reply_is_an_error(read, answer, settings, complaint):
    with pytest.raises(CallError, match=complaint):
        await read(answer, **settings)


@pytest.mark.parametrize(
    "flag",
    [{"success": False}, {"ok": False}, {"status": "ERROR"}, {"statusCode": 502}, {"errorMessage": "KeyError"}],
)
async def test_an_answer_that_says_it_failed_is_no_reply(read, flag):
    answer = {"text": "Try again later."} | flag
    for given in (answer, Stream(sse(answer)), Stream(sse({"text": "It"}, {"type": "done"} | flag))):
        with pytest.raises(CallError, match="reported an error"):
            await read(given, **TEXT)
    await read(answer, error_when={"path": f"$.{min(flag)}", "equals": "crash"}, **TEXT)
    await read(answer, response={"output": "$"})
    await read(Stream(sse({"type": "tool_result"} | flag, {"type": "tool_error"}, {"text": "Hi"})), **TEXT)


@pytest.mark.parametrize(
    "last",
    [
        {"type": "ERROR"},
        {"event": "RunError"},
        {"type": "response.done", "response": {"status": "failed"}},
        {"type": "response.done", "response": {"status": "incomplete"}},
    ],
)
async def test_a_stream_that_ends_in_a_failure_is_no_reply(read, last):
    with pytest.raises(CallError, match=r"reported an error|cut off"):
        await read(Stream(sse({"text": "It"}, last)), **TEXT)


async def test_api_gateways_notice_is_no_reply(read):
    with pytest.raises(CallError, match="timed out"):
        await read({"message": "Endpoint request timed out", "connectionId": "a"}, response={"output": "$.message"})


async def test_a_web_page_is_a_reply_only_if_the_suite_says_so(read):
    page = "<!DOCTYPE html><title>Log in</title>"
    with pytest.raises(CallError, match="web page"):
        await read(page)
    assert (await read(page, response={"output": "$"})).messages[-1].content == page


@pytest.mark.parametrize(
    ("events", "settings"),
    [(["Oh ", "damn[END]"], {}), (["Oh damn", "[END]"], {}), ([{"text": "Oh damn", "last": "[END]"}], TEXT)],
)
async def test_the_text_that_comes_with_the_marker_of_the_end_is_read(read, events, settings):
    session = await read(Stream(sse(*events)), stream_end={"contains": "[END]"}, **settings)
    assert session.messages[-1].content == "Oh damn"


async def test_an_order_that_failed_is_a_reply_in_each_way_that_the_error_names(read):
    order = {"order": "A-1", "status": "failed"}
    with pytest.raises(CallError, match=r"error_when names \$.status or response.output is \$"):
        await read(order)
    for settings in ({"response": {"output": "$"}}, {"error_when": {"path": "$['status']", "equals": "crashed"}}):
        assert json.loads((await read(order, **settings)).messages[-1].content) == order
