"""`handrail check` on a command or a tool call."""

import pytest

POLICY = """
permissions:
  otherwise: defer
  read: {allow: ["**"], deny: [.env]}
  commands: {allow: [ls], ask: [git push]}
  tools: {allow: [refund]}
guards:
  own-orders: {stages: [tool_call], tools: [refund], check: {condition: "arguments.customer == caller.id"}}
"""
REFUND = ["--tool", "refund", "--arguments", '{"customer": "c-1"}']


@pytest.mark.parametrize(
    ("options", "code", "first_line"),
    [
        (["--command", "ls"], 0, "allow (commands.allow: ls)"),
        (["--command", "touch made"], 0, "defer (otherwise)"),
        (["--command", "git push"], 1, "ask (commands.ask: git push)"),
        (["--command", "cat $file"], 1, "ask (not understood)"),
        (["--command", "rm policy.yaml"], 1, "deny (protected)"),
        (["--tool", "Read", "--arguments", '{"file_path": ".env"}'], 1, "deny (read.deny: .env)"),
        ([*REFUND, "--caller", "c-1"], 0, "allow (tools.allow: refund)"),
        ([*REFUND, "--caller", '{"id": "c-2"}'], 1, "deny (own-orders)"),
        (REFUND, 3, "deny (own-orders)"),
    ],
)
def test_it_says_which_rule_decided_and_leaves_no_trace(write, handrail, tmp_path, options, code, first_line):
    write("policy.yaml", POLICY)
    finished = handrail("check", "policy.yaml", *options)
    assert (finished.code, finished.out.splitlines()[0]) == (code, first_line)
    assert [each.name for each in tmp_path.iterdir()] == ["policy.yaml"]


def test_a_policy_that_only_monitors_shows_what_it_would_do(write, handrail):
    write("policy.yaml", "permissions: {mode: monitor, read: {deny: [.env]}}")
    finished = handrail("check", "policy.yaml", "--command", "cat .env")
    assert (finished.code, finished.out.splitlines()[0]) == (1, "deny (read.deny: .env)")
    assert "mode: monitor" in finished.err


@pytest.mark.parametrize(
    ("options", "error"),
    [
        (["a.txt", "--command", "ls"], "Give either a text"),
        (["--arguments", "{}"], "needs --tool"),
        (["--tool", "a", "--arguments", "[1]"], "should be a JSON object"),
        (["--tool", "a", "--arguments", "{"], "--arguments"),
        (["--tool", "a"], "nothing would be checked"),
    ],
)
def test_a_call_that_cannot_be_checked_is_refused(write, handrail, options, error):
    write("policy.yaml", "guards: {pii: {check: no_pii}}")
    finished = handrail("check", "policy.yaml", *options)
    assert finished.code == 2
    assert error in finished.err
