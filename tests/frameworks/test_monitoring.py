import pytest
from frameworks.rigs import FRAMEWORKS, Kept, calling
from servers import chat_model

from handrail import Guard


@pytest.mark.parametrize("rig", FRAMEWORKS)
def test_a_monitored_agent_runs_as_an_unguarded_one(rig):
    def echo(text: str) -> str:
        return text

    guards = {"pii": {"check": "no_pii", "stages": ["input", "output", "tool_call", "tool_result"]}}
    guard = Guard({"mode": "monitor", "guards": guards, "permissions": {}}, receipts=(kept := Kept()))
    with chat_model(calling([("echo", {"text": "ann@shop.test"})])) as model:
        assert rig(model.base_url, guard, [echo]).run("I am bob@shop.test") == "Told: ann@shop.test"
    decided = [(each.stage, each.decision) for each in kept if getattr(each, "monitored", False)]
    assert decided == [(stage, "deny") for stage in ("input", "tool_call", "tool_result", "output")]
