import json

import pytest


@pytest.mark.parametrize("harness", ["claude-code", "codex", "gemini"])
def test_a_monitoring_hook_neither_stops_nor_grants(hooked, handrail, harness):
    guards = {"pii": {"check": "no_pii", "stages": ["tool_result"]}}
    policy = {"mode": "monitor", "guards": guards, "permissions": {"commands": {"allow": ["ls"], "deny": ["make"]}}}
    (hooked.root / "policy.yaml").write_text(json.dumps(policy))
    answers = [
        hooked.send(harness, "make"),
        hooked.send(harness),
        hooked.send(harness, tool_response={"llmContent": "a@shop.test"}),
    ]
    assert [(each.code, each.output) for each in answers] == [(0, {})] * 3
    assert [each.receipt.decision for each in hooked.receipts()] == ["deny", "allow", "deny"]
    policy["permissions"]["commands"] = {"allow": ["ls", "make"]}
    (hooked.root / "edited.yaml").write_text(json.dumps(policy))
    assert "would deny -> allow" in handrail("replay", "edited.yaml").out
