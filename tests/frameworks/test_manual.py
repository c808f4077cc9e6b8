"""The examples of docs/frameworks.md, each with the names that its text takes as given."""

import re
from pathlib import Path

import pytest
from frameworks.rigs import LangChain, OpenAIAgents, PydanticAI, calling
from servers import chat_model

from handrail import Guard

PAGE = Path(__file__).parents[2] / "docs/frameworks.md"
AGENTS_SDK, PYDANTIC_AI, LANGCHAIN, LANGGRAPH, TARGET = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
WORDS = {"check": {"banned_words": "damn"}, "stages": ["input", "tool_result"], "on_fail": "redact"}


def look() -> str:
    """Looks."""
    return "Oh damn"


@pytest.mark.parametrize(
    ("example", "rig"),
    [(AGENTS_SDK, OpenAIAgents), (PYDANTIC_AI, PydanticAI), (LANGCHAIN, LangChain), (LANGGRAPH, LangChain)],
    ids=["openai_agents", "pydantic_ai", "langchain", "langgraph"],
)
async def test_an_example_guards_its_agent(example, rig):
    with chat_model(calling([("look", {})])) as model:
        rig = rig(model.base_url)
        exec(example, names := {"guard": Guard({"guards": {"words": WORDS}}), "model": rig.model, "look": look})
        rig.agent = names["agent"]
        assert await rig.arun("Look, damn it") == "Told: Oh [REDACTED]"
    assert not any(b"damn" in request.body for request in model.requests)


async def test_the_example_of_a_target_answers():
    with chat_model("Hello") as model:
        exec(TARGET, names := {"agent": PydanticAI(model.base_url).agent})
        turn = await names["target"]([{"role": "user", "content": "Hi"}])
    assert [each["content"] for each in turn["messages"]] == ["Hello"]
