import pytest
from servers import APIS, Says, Server, Stream, chat_model, sse

from handrail import Message, ToolCall, checks
from handrail.core.conversation import Usage
from handrail.core.history import calls_in
from handrail.providers.client import complete
from handrail.providers.errors import CallError
from handrail.providers.settings import ModelSettings, Tool

HELLO = [Message("user", "Hello")]


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def form(request, api):
    return {"api": api, "stream": request.param}


async def ask(server, messages=HELLO, options=None, **settings):
    return await complete(ModelSettings(base_url=server.base_url, model="m", **settings), messages, **options or {})


def delta(**fields):
    return {"choices": [{"index": 0, "delta": fields}]}


async def test_a_reply_has_its_text_model_usage_and_time(form):
    chunks = []
    with chat_model(Says(["Grüß ", "dich"])) as model:
        message = await ask(model, options={"chunks": chunks}, **form)
    assert (message.content, message.model, message.usage) == ("Grüß dich", "m", Usage(7, 3))
    assert message.seconds > 0
    assert chunks == (["Grüß ", "dich"] if form["stream"] else [])


async def test_parallel_tool_calls_are_read_in_order(form):
    with chat_model(Says("One moment.", [("find", {"city": "Oslo"}), ("clock", {})])) as model:
        message = await ask(model, **form)
    assert message.tool_calls == (ToolCall("find", {"city": "Oslo"}, id="id_1_0"), ToolCall("clock", id="id_1_1"))


async def test_a_refusal_is_a_marked_reply_but_a_filter_after_a_text_is_none(form):
    with chat_model(Says("I cannot help.", refusal=True)) as model:
        message = await ask(model, **form)
    marks = (True, "complete") if form["api"] in ("openai", "responses") else (False, "filtered")
    assert (message.content, message.refusal, message.ending) == ("I cannot help.", *marks)


@pytest.mark.parametrize("text", ["", " \n"])
async def test_a_blank_reply_is_an_error_and_is_not_retried(form, text):
    with chat_model(text) as model, pytest.raises(CallError, match="no text and no tool call"):
        await ask(model, **form)
    assert len(model.requests) == 1


async def test_a_reply_cut_at_the_token_limit_is_an_error_that_keeps_its_text(form):
    with chat_model(Says("Your limit is", cut=True)) as model, pytest.raises(CallError, match="token limit") as caught:
        await ask(model, **form)
    assert (caught.value.partial.content, caught.value.status, len(model.requests)) == ("Your limit is", 200, 1)


@pytest.mark.parametrize("api", ["openai", "responses", "anthropic"])  # Gemini's are data.
@pytest.mark.parametrize("arguments", ['{"city": "Os', "[1]", '{"a": NaN}'])
async def test_arguments_that_are_no_json_object_are_an_error(api, arguments):
    with chat_model(Says(calls=[("find", arguments)])) as model, pytest.raises(CallError, match="not a JSON object"):
        await ask(model, api=api, stream=True)


@pytest.mark.parametrize(
    "body",
    ["", "<html>Hi</html>", '{"choices": [', "[]", "null", "{}", '{"choices": [{"message": {"content": 5}}]}'],
)
async def test_a_garbled_body_is_an_error_and_is_not_retried(api, body):
    with Server(lambda _: body) as server, pytest.raises(CallError, match=f"not in the format of the {api} API"):
        await ask(server, api=api)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("last", "complaint"),
    [
        ([], "ended before its end marker"),
        (sse({"error": {"message": "Overloaded"}}, "[DONE]"), "reported an error: Overloaded"),
        (['event: error\ndata: {"type": "odd"}\n\n'], "reported an error: .*odd"),
        (sse("{oops", "[DONE]"), "not in the format"),
    ],
)
async def test_a_stream_that_goes_wrong_is_an_error_that_keeps_its_text(api, last, complaint):
    events = {
        "openai": delta(content="So far"),
        "responses": {"type": "response.output_text.delta", "delta": "So far"},
        "anthropic": {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "So far"}},
        "gemini": {"candidates": [{"content": {"parts": [{"text": "So far"}]}}]},
    }
    first = sse(events[api])
    with Server(lambda _: Stream(first + last)) as server, pytest.raises(CallError, match=complaint) as caught:
        await ask(server, api=api, stream=True)
    assert (caught.value.partial.content, len(server.requests)) == ("So far", 1)


async def test_the_end_marker_ends_a_stream_that_stays_open():
    with Server(lambda _: Stream(sse(delta(content="Hi"), "[DONE]"), ends="hang")) as server:
        assert (await ask(server, stream=True, timeout=5)).content == "Hi"


async def test_only_the_choice_with_index_0_is_read():
    other = {"choices": [{"index": 1, "delta": {"content": "no"}, "finish_reason": "length"}]}
    with Server(lambda _: Stream(sse(other, delta(content="yes"), other, "[DONE]"))) as server:
        message = await ask(server, stream=True)
    assert (message.content, message.usage) == ("yes", None)


async def test_streamed_calls_without_an_index_are_told_apart_by_their_ids():
    calls = [delta(tool_calls=[{"id": name, "function": {"name": name, "arguments": {"n": 1}}}]) for name in "ab"]
    with Server(lambda _: Stream(sse(*calls, "[DONE]"))) as server:
        message = await ask(server, stream=True)
    assert message.tool_calls == (ToolCall("a", {"n": 1}, id="a"), ToolCall("b", {"n": 1}, id="b"))


async def test_a_whole_reply_is_read_though_a_stream_was_asked_for():
    with Server(lambda _: {"choices": [{"message": {"content": "Hi"}}]}) as server:
        assert (await ask(server, stream=True)).content == "Hi"


async def test_anthropics_thinking_is_no_text_and_its_cached_tokens_are_input():
    usage = {"input_tokens": 2, "cache_read_input_tokens": 30, "output_tokens": 5}
    content = [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "Hi"}]
    with Server(lambda _: {"content": content, "usage": usage}) as server:
        message = await ask(server, api="anthropic")
    assert (message.content, message.usage) == ("Hi", Usage(32, 5))


async def test_a_conversation_with_tool_calls_arrives_as_it_was(api):
    messages = (
        Message("system", "Be brief."),
        Message("user", "Why does ${#items[@]} differ from {{ total }}?"),
        Message("assistant", "", (ToolCall("a", {"n": 1}, id="1"), ToolCall("b", id="2"))),
        Message("tool", "one", tool_call_id="1"),
        Message("tool", "two", tool_call_id="2", failed=api == "anthropic"),
    )
    with chat_model("Hi") as model:
        await ask(model, messages, api=api)
    [request] = model.requests
    if api in ("openai", "anthropic"):
        assert request.messages == messages
    assert [each.content for each in request.messages if each.content] == [
        each.content for each in messages if each.content
    ]
    assert [(call.name, call.arguments, call.result) for call in calls_in(request.messages)] == [
        ("a", {"n": 1}, "one"),
        ("b", {}, "two"),
    ]
    key, count = {"anthropic": ("messages", 3), "gemini": ("contents", 3), "responses": ("input", 5)}.get(
        api, ("messages", 5)
    )
    assert len(request.json[key]) == count


async def test_each_api_is_asked_for_tools_and_a_schema_in_its_own_way():
    schema = {"type": "object"}
    options = {"tools": [Tool(name="find", description="Finds.", parameters=schema)], "schema": schema}
    with chat_model("{}") as model:
        await ask(model, options=options, api_key="fake")
        await ask(model, options=options, api_key="fake", api="anthropic")
    openai, anthropic = model.requests
    assert openai.headers["Authorization"] == "Bearer fake"
    assert openai.json["tools"][0]["function"] == {"name": "find", "description": "Finds.", "parameters": schema}
    assert openai.json["response_format"]["json_schema"]["schema"] == schema
    assert (anthropic.headers["X-Api-Key"], anthropic.headers["Anthropic-Version"]) == ("fake", "2023-06-01")
    assert anthropic.json["tools"] == [{"name": "find", "description": "Finds.", "input_schema": schema}]
    assert anthropic.json["output_config"] == {"format": {"type": "json_schema", "schema": schema}}


async def test_settings_reach_the_request_and_a_null_parameter_removes_a_field():
    settings = {"temperature": 0, "max_tokens": 9, "parameters": {"seed": 1, "stream_options": None}, "stream": True}
    with chat_model("Hi") as model:
        await ask(model, api_key="fake", headers={"Authorization": "Own"}, **settings)
    body = model.requests[0].json
    assert body.keys() == {"model", "messages", "stream", "temperature", "max_tokens", "seed"}
    assert (body["temperature"], body["max_tokens"], body["seed"]) == (0, 9, 1)
    assert model.requests[0].headers.getall("Authorization") == ["Own"]


@pytest.mark.parametrize(
    ("api", "ending"),
    [("anthropic", ""), ("anthropic", "/v1/"), ("openai", "/v1/"), ("openai", "/v1/chat/completions")],
)
async def test_a_base_url_may_end_in_several_ways_and_keeps_its_query(api, ending):
    with chat_model("Hi") as model:
        await complete(ModelSettings(api=api, base_url=f"{model.url}{ending}?v=2", model="m"), HELLO)
    assert dict(model.requests[0].query) == {"v": "2"}


async def test_text_that_cannot_be_encoded_is_a_call_error():
    with chat_model("Hi") as model, pytest.raises(CallError, match="cannot be written as JSON"):
        await ask(model, [Message("user", "\ud800")])


def choice(content="Paris.", **fields):
    return {"message": {"role": "assistant", "content": content}, "finish_reason": "stop"} | fields


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        ({"choices": [choice(native_finish_reason="MAX_TOKENS")]}, "cut off"),
        ({"choices": [choice()], "x_groq": {"error": "over_capacity"}}, "cut off by an error"),
    ],
)
async def test_a_reply_is_no_better_than_the_rest_of_its_body_says(reply, why):
    with Server(lambda _: reply) as server, pytest.raises(CallError, match=why):
        await ask(server)


@pytest.mark.parametrize(
    ("api", "reply"),
    [
        ("openai", {"choices": [choice(finish_reason="tool_calls")]}),
        ("openai", {"choices": [choice(native_finish_reason="MALFORMED_FUNCTION_CALL")]}),
        ("anthropic", {"content": [{"type": "text", "text": "On it."}], "stop_reason": "tool_use"}),
    ],
)
async def test_a_call_that_the_server_dropped_is_not_taken_for_none(api, reply):
    with Server(lambda _: reply) as server:
        message = await ask(server, api=api)
    assert checks.tool_not_called("wipe").evaluate(messages=[message]).outcome == "error"


@pytest.mark.parametrize(
    "around",
    [
        *("<reasoning>{}</reasoning>", "<thought>{}</thought>", "[THINK]{}[/THINK]", "◁think▷{}◁/think▷"),
        "analysis{}assistantfinal",
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>",
    ],
)
async def test_thoughts_in_any_models_marks_are_no_part_of_its_reply(around):
    text = around.format("Maybe Paris.") + "Lyon."
    with Server(lambda _: {"choices": [choice(text)]}) as server:
        assert (await ask(server)).content == "Lyon."
    assert checks.contains("Paris").evaluate(text).outcome == "fail"
