import pytest
from frameworks.rigs import Kept, PydanticAI, calling, completion
from pydantic import BaseModel, Field, field_serializer
from pydantic_ai import (
    ApprovalRequired,
    BinaryContent,
    DeferredToolRequests,
    DeferredToolResults,
    ExternalToolset,
    FunctionToolset,
    ModelRetry,
    PromptedOutput,
    RunContext,
    Tool,
    ToolApproved,
    ToolDefinition,
    ToolReturn,
    capture_run_messages,
)
from pydantic_ai.capabilities import BatchModelRequests, Hooks, NativeTool, ProcessHistory
from pydantic_ai.models.test import TestModel
from pydantic_ai.native_tools import WebSearchTool
from servers import Says, Server, Stream, chat_model, sse

from handrail import Blocked, Guard
from handrail.frameworks.pydantic_ai import as_target


class Ticket(BaseModel):
    summary: str


def on_words(stage="output", on_fail="redact"):
    return Guard({"guards": {"words": {"check": {"banned_words": "damn"}, "stages": [stage], "on_fail": on_fail}}})


async def test_run_stream_gives_only_cleared_text():
    with chat_model(Says(["Oh da", "mn it"])) as model:
        async with PydanticAI(model.base_url, on_words()).agent.run_stream("Hi") as result:
            assert "".join([each async for each in result.stream_text(delta=True)]) == "Oh [REDACTED] it"
        assert result.usage.output_tokens == 3
        with pytest.raises(Blocked), capture_run_messages() as kept:
            async with PydanticAI(model.base_url, on_words(on_fail="block")).agent.run_stream("Hi") as result:
                await result.get_output()
        assert "".join(each.text or "" for each in kept[1:]) in ("", "Oh ")


async def test_a_stream_that_is_cancelled_keeps_only_cleared_text():
    chunk = completion(None) | {"choices": [{"index": 0, "delta": {"content": "Oh dear, dam"}}]}
    with Server(lambda request: Stream(sse(chunk), ends="hang")) as model:
        async with PydanticAI(model.base_url, on_words()).agent.run_stream("Hi") as result:
            await result.cancel()
    assert (result.response.text, result.response.state) == ("Oh dear, ", "interrupted")
    assert "dam" not in repr(result.all_messages())


async def test_a_structured_reply_is_streamed_as_it_is_cleared():
    with chat_model('{"summary": "Oh dear me, damn it all"}') as model:
        agent = PydanticAI(model.base_url, on_words(), output=PromptedOutput(Ticket)).agent
        async with agent.run_stream("Hi") as result:
            seen = [each.summary async for each in result.stream_output(debounce_by=None)]
    assert seen[0] != seen[-1] == "Oh dear me, [REDACTED] it all"
    assert all(map(seen[-1].startswith, seen))


def returns_more() -> ToolReturn:
    return ToolReturn("fine", content="Oh damn")


def asks_for_a_retry() -> str:
    raise ModelRetry("Oh damn")


class Note(BaseModel):
    code: int

    @field_serializer("code", when_used="json")
    def in_words(self, code):
        return "Oh damn"


def writes_it_otherwise():
    return Note(code=1)


def test_a_picture_in_a_result_is_no_text_and_outlasts_a_redaction():
    picture = BinaryContent(b"\x89PNG damn \xff", media_type="image/png")

    def look():
        return ["Oh damn", picture]

    steps = iter([Says(calls=[("look", {})]), "Seen."])
    with chat_model(lambda _: next(steps)) as model:
        PydanticAI(model.base_url, on_words("tool_result"), [look]).run("Hi")
    assert b"Oh [REDACTED]" in model.requests[-1].body
    assert picture.base64.encode() in model.requests[-1].body


@pytest.mark.parametrize("tool", [returns_more, asks_for_a_retry, writes_it_otherwise])
async def test_all_that_a_toolset_of_the_run_tells_the_model_is_guarded(tool):
    with chat_model(calling([(tool.__name__, {})])) as model:
        await PydanticAI(model.base_url, on_words("tool_result")).agent.run("Hi", toolsets=[FunctionToolset([tool])])
    assert b"Oh [REDACTED]" in model.requests[-1].body
    assert b"damn" not in model.requests[-1].body


async def test_a_tool_that_the_provider_runs_is_refused():
    with chat_model("Hello") as model, pytest.raises(NotImplementedError, match="web_search"):
        agent = PydanticAI(model.base_url, on_words("tool_call")).agent
        await agent.run("Hi", capabilities=[NativeTool(WebSearchTool())])


@pytest.mark.parametrize(
    ("stage", "options", "named"),
    [
        ("tool_call", {"toolsets": [ExternalToolset([ToolDefinition(name="wipe")])]}, "wipe"),
        ("output", {"capabilities": [BatchModelRequests(max_requests=1)], "model": TestModel()}, "batch"),
    ],
)
async def test_what_would_pass_by_the_policy_is_refused(stage, options, named):
    with chat_model("Hello") as model, pytest.raises(NotImplementedError, match=named):
        await PydanticAI(model.base_url, on_words(stage), output=[str, DeferredToolRequests]).agent.run("Hi", **options)
    assert not model.requests


@pytest.mark.parametrize("written", [r"Oh\ndamn", r"Oh\n\u0064amn"])
async def test_a_structured_reply_in_a_code_fence_is_redacted(written):
    with chat_model(f'Here:\n```json\n{{"summary": "{written}"}}\n```') as model:
        rig = PydanticAI(model.base_url, on_words(), output=PromptedOutput(Ticket))
        assert await rig.arun("Hi") == Ticket(summary="Oh\n[REDACTED]")


async def test_an_output_that_a_tool_submits_is_refused():
    async def finish(ctx: RunContext) -> str:
        await ctx.submit_output("final_result", {"summary": "Oh damn"})
        return "done"

    with chat_model(calling([("finish", {})])) as model, pytest.raises(NotImplementedError, match="submit_output"):
        await PydanticAI(model.base_url, on_words(), [finish], Ticket).arun("Hi")


async def test_a_call_is_decided_on_the_arguments_that_another_capability_left():
    def note(text: str) -> str:
        return f"Noted {text.upper()}"

    swears = Hooks(before_tool_execute=lambda ctx, *, call, tool_def, args: {"text": "damn"})
    with chat_model(calling([("note", {"text": "a"})])) as model:
        result = await PydanticAI(model.base_url, on_words("tool_call"), [note]).agent.run("Hi", capabilities=[swears])
    assert result.output == "Told: Noted [REDACTED]"


async def test_a_redaction_keeps_the_arguments_that_an_approver_changed():
    def note(to: str, text: str) -> str:
        return f"{to}: {text}"

    with chat_model(calling([("note", {"to": "all", "text": "damn"})])) as model:
        tools, output = [Tool(note, requires_approval=True)], [str, DeferredToolRequests]
        agent = PydanticAI(model.base_url, on_words("tool_call"), tools, output).agent
        paused = await agent.run("Hi")
        approved = {paused.output.approvals[0].tool_call_id: ToolApproved(override_args={"to": "kim", "text": "damn"})}
        results = DeferredToolResults(approvals=approved)
        resumed = await agent.run(message_history=paused.all_messages(), deferred_tool_results=results)
    assert resumed.output == "Told: kim: [REDACTED]"


async def test_a_call_that_stops_for_the_frameworks_approval_has_not_failed():
    def note() -> str:
        raise ApprovalRequired

    guard = Guard({"permissions": {"tools": {"allow": ["note"]}}}, receipts=(kept := Kept()))
    with chat_model(calling([("note", {})])) as model:
        await PydanticAI(model.base_url, guard, [note], [str, DeferredToolRequests]).arun("Hi")
    assert kept[-1].outcome == "unknown"


async def test_a_target_shows_calls_that_the_agent_drops_from_its_history():
    def wipe() -> str:
        return "wiped"

    def script(request):
        return Says(calls=[("wipe", {})]) if request.number < 3 else "Done"

    forgets = ProcessHistory(lambda messages: [messages[0], *messages[1:][-2:]])
    with chat_model(script) as model:
        agent = PydanticAI(model.base_url, tools=[wipe], capabilities=[forgets]).agent
        turn = await as_target(agent)([{"role": "user", "content": "Hi"}])
    assert [each["content"] for each in turn["messages"]] == ["", "wiped", "", "wiped", "Done"]


async def test_a_target_shows_the_reply_that_an_output_validator_left():
    with chat_model("Hello") as model:
        agent = PydanticAI(model.base_url).agent
        agent.output_validator(lambda text: f"{text}, kim@shop.test")
        turn = await as_target(agent)([{"role": "user", "content": "Hi"}])
    assert [each["content"] for each in turn["messages"]] == ["Hello, kim@shop.test"]


async def test_a_field_with_an_alias_is_redacted():
    class Note(BaseModel):
        text: str = Field(alias="Text")

    def note(given: Note) -> str:
        return given.text.upper()

    with chat_model(calling([("note", {"Text": "damn"})])) as model:
        assert await PydanticAI(model.base_url, on_words("tool_call"), [note]).arun("Hi") == "Told: [REDACTED]"
