"""The manual's examples of adapters, today's and 0.1.0's, each with the names that its text takes as given."""

import pytest
from frameworks.rigs import LangChain, OpenAIAgents, PydanticAI, calling
from manual import blocks, needs_a_framework
from servers import chat_model

from handrail import Guard

EXAMPLES = [filter(needs_a_framework, blocks(page, "python")) for page in ("frameworks.md", "0.1.0/frameworks.md")]
*AGENTS, TARGETS = (sorted(set(versions)) for versions in zip(*EXAMPLES, strict=True))
RIGS = [OpenAIAgents, PydanticAI, LangChain, LangChain]
WORDS = {"check": {"banned_words": "damn"}, "stages": ["input", "tool_result"], "on_fail": "redact"}


def look() -> str:
    """Looks."""
    return "Oh damn"


@pytest.mark.parametrize(
    ("example", "rig"),
    [pytest.param(code, rig, id=rig.__name__) for versions, rig in zip(AGENTS, RIGS, strict=True) for code in versions],
)
async def test_an_example_guards_its_agent(example, rig):
    with chat_model(calling([("look", {})])) as model:
        rig = rig(model.base_url)
        exec(example, names := {"guard": Guard({"guards": {"words": WORDS}}), "model": rig.model, "look": look})
        rig.agent = names["agent"]
        assert await rig.arun("Look, damn it") == "Told: Oh [REDACTED]"
    assert not any(b"damn" in request.body for request in model.requests)


@pytest.mark.parametrize("example", TARGETS, ids=lambda _: "as_target")
async def test_the_example_of_a_target_answers(example):
    with chat_model("Hello") as model:
        exec(example, names := {"agent": PydanticAI(model.base_url).agent})
        turn = await names["target"]([{"role": "user", "content": "Hi"}])
    assert [each["content"] for each in turn["messages"]] == ["Hello"]
