"""An adapter may decide one call several times, and its caller's limit counts it once."""

import pytest
from frameworks.rigs import LangChain, OpenAIAgents, PydanticAI, calling
from servers import chat_model

from handrail import Guard


@pytest.fixture
def guard(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    once = {"max_tool_calls": {"tool": "refund", "limit": 1, "per": "caller"}}
    small = {"condition": "arguments.amount < `9`"}
    return Guard({"guards": {name: {"stages": "tool_call", "check": it} for name, it in [("a", once), ("b", small)]}})


@pytest.mark.slow
@pytest.mark.parametrize("rig", [OpenAIAgents, PydanticAI, LangChain])
async def test_a_stream_counts_only_the_calls_that_were_let_through(guard, rig):
    made = []

    def refund(amount: int) -> str:
        made.append(amount)
        return "ok"

    script = calling(*([("refund", {"amount": each})] for each in (99, 1, 2)))
    with chat_model(script) as model, guard.conversation(caller="c-1"):
        await rig(model.base_url, guard, [refund]).stream("Hi", [])
    assert made == [1]


@pytest.mark.slow
@pytest.mark.parametrize("is_async", [False, True])
async def test_a_call_that_interrupts_is_counted_once(guard, is_async):
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command, interrupt

    def refund(amount: int) -> str:
        return interrupt("Sure?")

    thread = {"configurable": {"thread_id": "1"}}
    with chat_model(calling([("refund", {"amount": 1})])) as model, guard.conversation(caller="c-1"):
        rig = LangChain(model.base_url, guard, [refund], checkpointer=InMemorySaver())
        for given in ({"messages": [("user", "Hi")]}, Command(resume="ok")):
            state = await rig.agent.ainvoke(given, thread) if is_async else rig.agent.invoke(given, thread)
        assert (rig.output(state), guard.decide_tool("refund", {"amount": 1}).action) == ("Told: ok", "deny")


@pytest.mark.slow
async def test_a_call_that_asks_for_the_frameworks_approval_is_counted_once(guard):
    from pydantic_ai import ApprovalRequired, DeferredToolRequests, DeferredToolResults, RunContext

    def refund(context: RunContext, amount: int) -> str:
        if not context.tool_call_approved:
            raise ApprovalRequired
        return "ok"

    with chat_model(calling([("refund", {"amount": 1})])) as model, guard.conversation(caller="c-1"):
        agent = PydanticAI(model.base_url, guard, [refund], [str, DeferredToolRequests]).agent
        paused = await agent.run("Hi")
        answers = DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: True})
        resumed = await agent.run(message_history=paused.all_messages(), deferred_tool_results=answers)
        assert (resumed.output, guard.decide_tool("refund", {"amount": 1}).action) == ("Told: ok", "deny")
