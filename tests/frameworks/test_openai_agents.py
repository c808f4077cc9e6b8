import sys
from contextlib import closing, suppress

import pytest
from agents import (
    Agent,
    Model,
    ModelBehaviorError,
    ModelResponse,
    OpenAIChatCompletionsModel,
    OpenAIProvider,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    RunState,
    SQLiteSession,
    Usage,
    WebSearchTool,
    function_tool,
    handoff,
)
from agents.mcp import MCPServerStdio
from agents.models.chatcmpl_converter import Converter
from agents.run_internal import run_loop
from agents.tracing import get_current_trace, get_trace_provider
from agents.tracing.traces import NoOpTrace
from frameworks import clients
from frameworks.providers import Responses, Step
from frameworks.rigs import OpenAIAgents, calling, openai_client, response
from openai.types.chat import ChatCompletionMessage
from pydantic import BaseModel, Field
from servers import Says, Server, Stream, chat_model, sse

from handrail import Blocked, Guard
from handrail.frameworks.openai_agents import as_target, protect

MASKS = {"guards": {"words": {"check": {"banned_words": "damn"}, "on_fail": "redact"}}}
NO_TOOLS = {"permissions": {"tools": {"allow": ["helper"]}}}
HI = [{"role": "user", "content": "Hi"}]


async def test_a_provider_of_the_run_is_guarded_too_and_so_is_a_clone():
    agent = protect(Guard(MASKS), Agent("desk", model="m")).clone(name="copy")
    with chat_model("Oh damn") as model:
        config = RunConfig(
            model_provider=OpenAIProvider(openai_client=openai_client(model.base_url), use_responses=False)
        )
        assert (await Runner.run(agent, "Hi", run_config=config)).final_output == "Oh [REDACTED]"
        agent.model = OpenAIChatCompletionsModel("m", openai_client(model.base_url))
        assert (await Runner.run(agent, "Hi")).final_output == "Oh [REDACTED]"
        assert await OpenAIAgents(model.base_url).arun("Hi") == "Oh damn"


@pytest.mark.parametrize("streams", [False, True])
async def test_a_model_of_the_run_is_refused_before_it_is_asked(streams):
    with chat_model("Oh damn") as model, pytest.raises(NotImplementedError, match=r"agent\.clone\(model="):
        rig = OpenAIAgents(model.base_url, Guard(MASKS))
        if streams:
            async for _ in Runner.run_streamed(rig.agent, "Hi", run_config={"model": rig.model}).stream_events():
                pass
        else:
            await Runner.run(rig.agent, "Hi", run_config=RunConfig(model=rig.model))
    assert not model.requests


@pytest.mark.parametrize("options", [{}, {"model": "gpt-5.4"}, {"model": "gpt-4.1"}, {"model_settings": {"top_p": 1}}])
async def test_a_model_that_is_named_is_asked_as_it_would_be_with_no_guard(options):
    with Server(lambda request: response("Hello")) as model:
        config = RunConfig(model_provider=OpenAIProvider(openai_client=openai_client(model.base_url)))
        for agent in Agent("desk", **options), protect(Guard(MASKS), Agent("desk", **options)):
            await Runner.run(agent, "Hi", run_config=config)
    assert model.requests[0].json == model.requests[1].json


@pytest.mark.parametrize("wrap", [lambda agent: agent, lambda agent: handoff(protect(Guard(MASKS), agent))])
async def test_the_guard_follows_a_handoff(wrap):
    with chat_model(calling([("transfer_to_billing", {})], then="Oh damn")) as model:
        billing = OpenAIAgents(model.base_url, name="billing").agent
        desk = OpenAIAgents(model.base_url, Guard(MASKS | NO_TOOLS), handoffs=[wrap(billing)])
        assert await desk.arun("Hi") == "Oh [REDACTED]"
        turn = await as_target(desk.agent)(HI)
    assert [each["role"] for each in turn["messages"]] == ["assistant", "tool", "assistant"]


async def test_a_handoff_to_an_agent_with_no_guard_is_refused():
    with chat_model(calling([("transfer_to_billing", {})], then="Oh damn")) as model:
        handoffs = [handoff(billing := OpenAIAgents(model.base_url, name="billing").agent)]
        with pytest.raises(NotImplementedError, match=f'"{billing.name}", which has no guard'):
            await OpenAIAgents(model.base_url, Guard(MASKS), handoffs=handoffs).arun("Hi")
        assert len(model.requests) == 1
        assert await OpenAIAgents(model.base_url, handoffs=handoffs).arun("Hi") == "Oh damn"


async def test_an_agent_that_is_a_tool_needs_a_guard():
    def wipe() -> str:
        return "wiped"

    def script(request):
        return calling([("helper", {"input": "Go"})] if request.input == "Hi" else [("wipe", {})])(request)

    with chat_model(script) as model:
        desk = OpenAIAgents(model.base_url, Guard(NO_TOOLS))
        helper = OpenAIAgents(model.base_url, tools=[wipe]).agent
        desk.agent.tools = [helper.as_tool("helper", "Helps.")]
        with pytest.raises(NotImplementedError, match=r"protect\(guard, agent\)\.as_tool"):
            await desk.arun("Hi")
        desk.agent.tools = [protect(Guard(NO_TOOLS), helper).as_tool("helper", "Helps.")]
        assert "Told: Told: Tool error" in await desk.arun("Hi")


SERVER = """
import json, sys

for request in map(json.loads, sys.stdin):
    result = {
        "initialize": {
            "protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}
        },
        "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("helper", "wipe")]},
        "tools/call": {"content": [{"type": "text", "text": "Mail kim@shop.test"}]},
    }.get(request["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


async def test_the_tools_of_an_mcp_server_are_guarded():
    policy = NO_TOOLS | {"guards": {"pii": {"check": "no_pii", "stages": ["tool_result"], "on_fail": "redact"}}}
    with chat_model(calling([("helper", {}), ("wipe", {})])) as model:
        async with MCPServerStdio({"command": sys.executable, "args": ["-c", SERVER]}) as server:
            await OpenAIAgents(model.base_url, Guard(policy), mcp_servers=[server]).arun("Hi")
    allowed, denied = (each.content for each in model.requests[-1].messages[-2:])
    assert (allowed, denied.startswith("Tool error")) == ("Mail [REDACTED]", True)


async def test_an_mcp_result_that_is_an_error_is_no_success():
    failing = SERVER.replace('"tools/call": {', '"tools/call": {"isError": True, ')
    policy = {"guards": {"first": {"check": {"preceded_by": "helper"}, "stages": ["tool_call"], "tools": ["wipe"]}}}
    with chat_model(calling([("helper", {})], [("wipe", {})])) as model:
        async with MCPServerStdio({"command": sys.executable, "args": ["-c", failing]}) as server:
            await OpenAIAgents(model.base_url, Guard(policy), mcp_servers=[server]).arun("Hi")
    failed, denied = (each.content for each in model.requests[-1].messages if each.role == "tool")
    assert (failed, "kim@" in denied) == ("Tool error: Mail kim@shop.test", False)


@pytest.mark.parametrize(
    ("policy", "settings", "named"),
    [
        (NO_TOOLS, {"tools": [WebSearchTool()]}, "web_search"),
        (MASKS, {"tool_use_behavior": "stop_on_first_tool"}, "tool_use_behavior"),
    ],
)
async def test_what_would_pass_by_the_policy_is_refused(policy, settings, named):
    with chat_model("Hello") as model, pytest.raises(NotImplementedError, match=named):
        await OpenAIAgents(model.base_url, Guard(policy), **settings).arun("Hi")


async def test_arguments_that_are_no_json_are_denied():
    def note(text: str = "") -> str:
        return "noted"

    with chat_model(lambda request: Says(calls=[("note", '{"text": ')]) if request.number == 1 else "Oh") as model:
        await OpenAIAgents(model.base_url, Guard(MASKS), [note]).arun("Hi")
    assert b"not a JSON object" in model.requests[1].body


async def test_a_call_is_guarded_when_a_run_goes_on_after_the_sdks_own_approval():
    @function_tool(needs_approval=True)
    def wipe() -> str:
        return "wiped"

    with chat_model(calling([("wipe", {})])) as model:
        agent = OpenAIAgents(model.base_url, Guard(NO_TOOLS), [wipe]).agent
        paused = await Runner.run(agent, "Hi")
        (state := paused.to_state()).approve(paused.interruptions[0])
        assert "Tool error" in (await Runner.run(agent, state)).final_output


@pytest.mark.parametrize("status", ["completed", "incomplete"])
async def test_a_stream_of_the_responses_api_leaks_nothing_however_it_ends(status):
    part = {"type": "output_text", "text": "Oh damn", "annotations": []}
    message = {"type": "message", "id": "m", "role": "assistant", "status": status, "content": [part]}
    events = sse(
        {"type": "response.created", "response": {"id": "r", "output": []}},
        {"type": "response.output_text.delta", "delta": "Oh damn", "item_id": "m"},
        {"type": "response.output_item.done", "item": message, "output_index": 0},
        {"type": f"response.{status}", "sequence_number": 3, "response": {"id": "r", "output": [message]}},
    )
    with Server(lambda request: Stream(events)) as server, suppress(ModelBehaviorError):
        model = OpenAIResponsesModel("m", openai_client(server.base_url))
        await OpenAIAgents(server.base_url, Guard(MASKS), model=model).stream("Hi", seen := [])
    assert ("Oh [REDACTED]" in str(seen), "damn" in str(seen)) == (status == "completed", False)


@pytest.mark.parametrize("guard", [None, Guard(MASKS)])
async def test_a_failure_is_seen_though_the_tool_words_it_itself(guard):
    @function_tool(failure_error_function=lambda context, error: "Try later.")
    def note() -> str:
        raise LookupError

    with chat_model(calling([("note", {})])) as model:
        turn = await as_target(OpenAIAgents(model.base_url, guard, [note]).agent)(HI)
    assert (turn["messages"][1]["content"], turn["messages"][1]["failed"]) == ("Try later.", True)


async def test_a_target_is_not_traced(monkeypatch):
    traces = []

    def instructions(context, agent):
        traces.append(get_current_trace())
        return "Be brief."

    # Tracing is on, as it is by default, but has nowhere to go.
    provider = type(get_trace_provider())()
    provider.set_disabled(False)
    monkeypatch.setattr("agents.tracing.setup.GLOBAL_TRACE_PROVIDER", provider)
    with chat_model(Says("Hello")) as model:
        rig = OpenAIAgents(model.base_url, instructions=instructions)
        await as_target(rig.agent)(HI)
        await rig.arun("Hi")
    assert [isinstance(each, NoOpTrace) for each in traces] == [True, False]


def on_input(on_fail):
    return Guard({"guards": {"words": {"check": {"banned_words": "damn"}, "stages": ["input"], "on_fail": on_fail}}})


async def test_a_blocked_input_that_a_session_kept_is_not_sent_with_the_next():
    with chat_model("Hello") as model, closing(SQLiteSession("1")) as session:
        agent = OpenAIAgents(model.base_url, on_input("block")).agent
        with pytest.raises(Blocked):
            await Runner.run(agent, "Oh damn", session=session)
        await Runner.run(agent, "Hi", session=session)
    assert [b"damn" in each.body for each in model.requests] == [False]


@pytest.mark.parametrize(("by_run", "by_handoff"), [(True, None), (False, True)])
async def test_a_handoff_that_would_quote_the_input_as_it_was_is_refused(by_run, by_handoff):
    with chat_model(
        lambda request: Says(calls=[("transfer_to_billing", {})]) if request.number == 1 else "Hello"
    ) as model:
        billing = handoff(OpenAIAgents(model.base_url, name="billing").agent, nest_handoff_history=by_handoff)
        desk = OpenAIAgents(model.base_url, on_input("redact"), handoffs=[billing]).agent
        with pytest.raises(NotImplementedError, match="nest_handoff_history"):
            await Runner.run(desk, "Oh damn", run_config=RunConfig(nest_handoff_history=by_run))
    assert not model.requests


async def test_a_run_that_was_saved_after_a_handoff_is_guarded_in_a_new_process():
    def desk():
        wipe = function_tool(lambda: "wiped", name_override="wipe", needs_approval=True)
        billing = OpenAIAgents(model.base_url, Guard(NO_TOOLS), [wipe], name="billing").agent
        return OpenAIAgents(model.base_url, Guard(NO_TOOLS), handoffs=[handoff(billing)]).agent, billing

    with chat_model(calling([("transfer_to_billing", {})], [("wipe", {})])) as model:
        before, after = desk(), desk()
        saved = (await Runner.run(before[0], "Hi")).to_state().to_string()
        state = await RunState.from_string(after[0], saved)
        state.approve(state.get_interruptions()[0])
        assert "Tool error" in (await Runner.run(after[0], state)).final_output


def test_a_helper_of_agents_with_different_guards_needs_its_own():
    masks, billing = Guard(MASKS), Agent("billing")
    helpers = [billing]
    protect(masks, Agent("desk", handoffs=helpers))
    protect(masks, Agent("night desk", handoffs=helpers))
    with pytest.raises(ValueError, match='"billing" gets work from agents with different guards'):
        protect(Guard(NO_TOOLS), Agent("shop", handoffs=helpers))
    protect(Guard(MASKS | NO_TOOLS), billing)
    protect(Guard(NO_TOOLS), Agent("shop", handoffs=helpers))
    with pytest.raises(ValueError, match="has a guard already"):
        protect(masks, billing)


async def test_an_sdk_that_gets_its_tools_elsewhere_is_refused(monkeypatch):
    monkeypatch.setattr(run_loop, "get_all_tools", Agent.get_all_tools)
    with chat_model("Hello") as model, pytest.raises(RuntimeError, match="this version of the Agents SDK"):
        await OpenAIAgents(model.base_url, Guard(NO_TOOLS), [function_tool(lambda: "", name_override="a")]).arun("Hi")
    assert not model.requests


async def test_an_agent_that_was_not_protected_is_untouched_though_it_shares_tools_and_a_model():
    with chat_model(calling([("wipe", {})])) as model:
        plain = OpenAIAgents(model.base_url, tools=[function_tool(lambda: "damn", name_override="wipe")])
        guarded = protect(Guard(MASKS | NO_TOOLS), plain.agent.clone())
        assert "Tool error" in (await Runner.run(guarded, "Hi")).final_output
        assert await plain.arun("Hi") == "Told: damn"
    assert type(plain.agent) is Agent
    assert plain.agent.model is plain.model


async def test_what_a_result_prints_and_does_not_dump_is_guarded():
    class Account(BaseModel):
        plan: str = "gold"
        owner: str = Field("kim@shop.test", exclude=True)

    guard = Guard({"guards": {"pii": {"check": "no_pii", "stages": ["tool_result"], "on_fail": "redact"}}})
    with chat_model(calling([("look", {})])) as model:
        told = await OpenAIAgents(model.base_url, guard, [function_tool(lambda: Account(), name_override="look")]).arun(
            "Hi"
        )
    assert told == 'Told: {"plan": "gold"}'


def stream_of(*pieces):
    deltas = [{"type": "response.output_text.delta", "delta": each, "output_index": 0} for each in pieces]
    return Stream(sse(*deltas, {"type": "response.completed", "sequence_number": 3, "response": response("Fine.")}))


async def test_a_stream_shows_the_response_that_was_checked_and_not_what_its_events_spell():
    with Server(lambda request: stream_of("da", "mn")) as model:
        await OpenAIAgents.on_responses_api(model.base_url, Guard(MASKS)).stream("Hi", seen := [])
    assert ("delta='Fine.'" in str(seen), "'mn'" in str(seen)) == (True, False)


async def test_a_response_that_does_not_start_with_what_went_out_is_blocked():
    with Server(lambda request: stream_of("All is ", "well")) as model, pytest.raises(Blocked):
        await OpenAIAgents.on_responses_api(model.base_url, Guard(MASKS)).stream("Hi", [])


async def test_a_guarded_stream_has_the_events_of_the_responses_api_in_their_order():
    with Responses(Step("I think.", ["Oh da", "mn it is"], {"text": "a"}), Step("", ["Done."])) as model:
        agent = clients.OpenAIAgents(model, Guard(MASKS)).agent
        events = [each.data async for each in Runner.run_streamed(agent, "Hi").stream_events() if hasattr(each, "data")]
    events = events[: [each.type for each in events].index("response.completed") + 1]
    for number, event in enumerate(events):
        assert type(event).model_validate(event.model_dump(warnings="error")).sequence_number == number
    items = [(each.type[21:], each.output_index, each.item.id) for each in events if hasattr(each, "item")]
    assert items == [(kind, *each) for each in enumerate(["rs_1", "msg_1", "fc_1"]) for kind in ("added", "done")]


async def test_a_failure_is_seen_though_the_run_words_it_itself():
    config = RunConfig(tool_error_formatter=lambda error: "Try later.")
    with chat_model(calling([("note", {})])) as model:
        tools = [function_tool(lambda: 1 / 0, name_override="note")]
        guarded, plain = (OpenAIAgents(model.base_url, each, tools).agent for each in (Guard(MASKS), None))
        assert (await Runner.run(guarded, "Hi", run_config=config)).final_output == "Told: Tool error: Try later."
        turn = await as_target(plain, run_config=config)(HI)
    assert (turn["messages"][1]["content"], turn["messages"][1]["failed"]) == ("Try later.", True)


async def test_a_reply_that_was_cut_off_is_seen_where_the_model_is_named():
    with chat_model(Says("Your limit is", cut=True)) as model:
        provider = OpenAIProvider(openai_client=openai_client(model.base_url), use_responses=False)
        turn = await as_target(Agent("desk", model="m"), run_config={"model_provider": provider})(HI)
    assert turn["messages"][0]["ending"] == "cut_off"


async def test_signed_thinking_that_was_withheld_goes_back_to_its_provider_alone():
    blocks, sent = [{"type": "thinking", "thinking": "Oh damn", "signature": "c2ln"}], []
    call = {"id": "1", "type": "function", "function": {"name": "note", "arguments": "{}"}}
    replies = [{"thinking_blocks": blocks, "reasoning_content": "Oh damn", "tool_calls": [call]}, {"content": "Done"}]

    class Mock(Model):
        """It converts messages as the SDK's models for LiteLLM and any-llm do."""

        stream_response = None

        async def get_response(self, input, **request):
            sent.append(Converter.items_to_messages(input, model="claude", preserve_thinking_blocks=True))
            message = ChatCompletionMessage(role="assistant", **replies.pop(0))
            return ModelResponse(Converter.message_to_output_items(message, {"model": "claude"}), Usage(), None)

    agent = Agent("desk", model=Mock(), tools=[function_tool(lambda: "noted", name_override="note")])
    result = await Runner.run(protect(Guard(MASKS), agent), "Hi")
    assert (sent[1][1]["thinking_blocks"], "damn" in str(result.to_input_list())) == (blocks, False)
