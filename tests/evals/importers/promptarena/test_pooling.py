"""Runs of the same scenarios can be pooled though the project has grown between them. The model is a mock."""

import pytest

ASKS = {
    "turns": [{"role": "user", "content": "Hi", "assertions": [{"type": "contains", "params": {"patterns": ["Hi"]}}]}]
}


@pytest.mark.parametrize("order", [("previous", "latest"), ("latest", "previous")])
def test_a_pool_does_not_ship_if_one_of_its_runs_left_out_a_scenario(arena, handrail, order):
    mock = {"defaultResponse": "Hi."}
    arena({"old": ASKS}, mock=mock)
    assert handrail("run", "project", "--formats", "json").code == 0
    arena({"old": ASKS, "new": ASKS}, mock=mock)
    handrail("run", "project", "--scenario", "old", "--formats", "json")
    pooled = handrail("report", *order, "--out", "out", "--formats", "json").results
    assert (pooled["decision"], pooled["partial"]) == ("inconclusive", True)
