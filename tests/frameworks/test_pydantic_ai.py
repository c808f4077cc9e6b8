import pytest
from frameworks.rigs import PydanticAI, calling
from pydantic_ai import FunctionToolset, ModelRetry, ToolReturn
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.native_tools import WebSearchTool
from servers import Says, chat_model

from handrail import Blocked, Guard


def on_words(stage="output", on_fail="redact"):
    return Guard({"guards": {"words": {"check": {"banned_words": "damn"}, "stages": [stage], "on_fail": on_fail}}})


async def test_run_stream_gives_only_cleared_text():
    with chat_model(Says(["Oh da", "mn it"])) as model:
        async with PydanticAI(model.base_url, on_words()).agent.run_stream("Hi") as result:
            assert "".join([each async for each in result.stream_text(delta=True)]) == "Oh [REDACTED] it"
        assert result.usage.output_tokens == 3
        with pytest.raises(Blocked):
            async with PydanticAI(model.base_url, on_words(on_fail="block")).agent.run_stream("Hi"):
                pytest.fail("the stream was opened")


def returns_more() -> ToolReturn:
    return ToolReturn("fine", content="Oh damn")


def asks_for_a_retry() -> str:
    raise ModelRetry("Oh damn")


@pytest.mark.parametrize("tool", [returns_more, asks_for_a_retry])
async def test_all_that_a_toolset_of_the_run_tells_the_model_is_guarded(tool):
    with chat_model(calling([(tool.__name__, {})])) as model:
        await PydanticAI(model.base_url, on_words("tool_result")).agent.run("Hi", toolsets=[FunctionToolset([tool])])
    assert b"Oh [REDACTED]" in model.requests[-1].body
    assert b"damn" not in model.requests[-1].body


async def test_a_tool_that_the_provider_runs_is_refused():
    with chat_model("Hello") as model, pytest.raises(NotImplementedError, match="web_search"):
        agent = PydanticAI(model.base_url, on_words("tool_call")).agent
        await agent.run("Hi", capabilities=[NativeTool(WebSearchTool())])
