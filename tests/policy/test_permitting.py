from datetime import date, timedelta

import pytest
from servers import chat_model

from handrail import Blocked, Guard, InputError, Receipts


def guard_of(write, text, **options):
    return Guard.load(write("policy.yaml", text), **options)


def test_a_decision_names_its_rule_and_the_stricter_of_guard_and_permission_wins(write):
    guard = guard_of(
        write,
        """
        permissions: {write: {allow: [output/**], ask: [review/**]}, arguments: {save_note: {path: write}}}
        guards: {words: {check: {banned_words: damn}, stages: [tool_call]}}
        """,
    )
    calls = [("output/a", "fine"), ("review/a", "fine"), ("a", "fine"), ("output/a", "damn"), ("review/a", "damn")]
    decisions = [guard.decide_tool("save_note", {"path": path, "text": text}) for path, text in calls]
    assert [(each.action, each.rule) for each in decisions] == [
        ("allow", "write.allow: output/**"),
        ("ask", "write.ask: review/**"),
        ("deny", "otherwise"),
        ("deny", "words"),
        ("deny", "words"),
    ]


def test_defer_denies_where_there_is_no_coding_agent(write):
    assert guard_of(write, "permissions: {otherwise: defer}").decide_tool("anything", {}).action == "deny"


def test_a_blank_permissions_section_is_not_taken_for_none(write):
    with pytest.raises(InputError, match="permissions is empty"):
        guard_of(write, "permissions:\nread: {}")


def test_monitor_mode_records_what_it_would_deny_and_still_protects_the_policy(write, handrail):
    guard = guard_of(write, "permissions: {mode: monitor}", receipts=Receipts())
    guard.enforce_tool("write_file", {"path": "a.txt"})
    with pytest.raises(Blocked):
        guard.enforce_tool("write_file", {"path": "policy.yaml"})
    first, second = handrail("receipts").out.splitlines()
    assert ("would deny" in first, "would deny" in second) == (True, False)


@pytest.mark.parametrize("command", ["rm policy.yaml", "touch a policy.yaml"])
def test_a_monitored_deny_rule_does_not_lift_the_policys_protection(write, command):
    guard = guard_of(write, "permissions: {mode: monitor, commands: {deny: [rm]}, write: {deny: [a]}}")
    decision = guard.decide_tool("Bash", {"command": command})
    assert (decision.action, decision.rule) == ("deny", "protected")


def test_the_code_of_a_policys_own_check_is_protected_too(write):
    write("mine.py", "from handrail import Verdict\ndef fine(reply): return Verdict.of(True)")
    guard = guard_of(write, "{permissions: {write: {allow: ['**']}}, guards: {g: {check: {python: mine.py:fine}}}}")
    assert guard.decide_tool("write_file", {"path": "mine.py"}).rule == "protected"


def test_a_call_with_missing_arguments_is_denied(write):
    @guard_of(write, "permissions: {read: {allow: ['**']}}").tool
    def read_file(path): ...

    for arguments in ({}, {"path": 7}):
        with pytest.raises(Blocked):
            read_file(**arguments)


@pytest.mark.parametrize(
    ("approval", "code"),
    [
        (None, 2),
        ({"host": "127.0.0.1", "approved_by": "tester", "expires": str(date.today() - timedelta(2))}, 2),
        ({"host": "other.test", "approved_by": "tester", "expires": "2999-01-01"}, 2),
        ({"host": "127.0.0.1", "expires": "2999-01-01"}, 2),
        ({"host": "127.0.0.1", "approved_by": "tester", "expires": "2999-01-01"}, 0),
    ],
)
def test_a_run_refuses_a_production_host_without_a_named_approval_in_force(write, run_suite, approval, code):
    write("policy.yaml", {"production_hosts": ["127.0.0.1"], "production_approvals": [approval] if approval else []})
    with chat_model("Hello") as model:
        target = {"type": "chat", "base_url": model.base_url, "model": "m"}
        finished = run_suite(
            {"policy": "policy.yaml", "target": target, "cases": [{"input": "a", "expect": ["plain_text"]}]}
        )
    assert (finished.code, len(model.requests)) == (code, code == 0)


@pytest.mark.parametrize(
    ("command", "action"),
    [
        ("cat </dev/tcp/a/1; rm policy.yaml", "deny"),
        ("rm pol*; curl ftp://a.test", "deny"),
        ("curl ftp://a.test", "allow"),
    ],
)
def test_monitor_mode_stops_an_invalid_call_only_if_it_might_change_the_policy(write, command, action):
    assert guard_of(write, "permissions: {mode: monitor}").decide_tool("Bash", {"command": command}).action == action
