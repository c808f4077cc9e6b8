import pytest


@pytest.mark.slow
def test_exec_counts_the_commands_of_each_caller(fork, write, program):
    program("bwrap")
    limit = {"check": {"max_tool_calls": {"limit": 1, "per": "caller"}}, "stages": ["tool_call"]}
    write("policy.yaml", {"guards": {"limit": limit}, "permissions": {}})
    callers = [["--caller", "kim"], ["--caller", "lee"], ["--caller", "kim"], []]
    ran = (fork("exec", "--policy", "policy.yaml", *each, "--", "echo", "made") for each in callers)
    assert [each.communicate()[0] for each in ran] == ["made\n", "made\n", "", ""]
