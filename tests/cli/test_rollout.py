"""From a monitored policy's receipts to totals, and to a replay of an edit."""

import json
import time
from contextlib import suppress

import pytest

from handrail import Blocked, Guard, Receipts

ON_CALLS = {"stages": ["tool_call"], "tools": ["refund"]}
GUARDS = {
    "pii": {"check": "no_pii", "stages": ["output", "tool_call"], "on_fail": "redact"},
    "big": {"check": {"json_path": {"path": "$.amount", "max": 200}}, "on_fail": "ask", **ON_CALLS},
    "looked": {"check": {"preceded_by": "get_order"}, **ON_CALLS},
}
PERMISSIONS = {"tools": {"allow": ["refund"]}, "write": {"allow": ["src/**"]}}
POLICY = {"mode": "monitor", "guards": GUARDS, "permissions": PERMISSIONS}
CALL = {"id": "1", "type": "function", "function": {"name": "get_order", "arguments": "{}"}}
LOOKED = [{"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "tool_call_id": "1", "content": "{}"}]


@pytest.fixture
def traffic(write):
    def traffic(policy=POLICY):
        with Receipts() as store:
            guard = Guard.load(write("policy.yaml", policy), receipts=store)
            for text in ("Hello", "Hello", "Dear zebra, mail ann@shop.test"):
                guard.enforce(text, caller="c-1")
            for tool, arguments, messages, caller in [
                ("refund", {"amount": 50}, LOOKED, "c-1"),
                ("refund", {"amount": 300}, LOOKED, "c-1"),
                ("refund", {"amount": 900}, [], "c-2"),
                ("Write", {"file_path": "docs/a.md", "content": "bob@shop.test"}, [], None),
                ("Write", {"file_path": "src/bob@shop.test", "content": ""}, [], None),
            ]:
                with suppress(Blocked):
                    guard.enforce_tool(tool, arguments, messages=messages, caller=caller)

    return traffic


@pytest.fixture
def replay(write, handrail):
    def replay(guards=GUARDS, **keys):
        done = handrail("replay", write("edited.yaml", POLICY | {"guards": guards} | keys), "--json")
        changes = map(json.loads, done.out.splitlines())
        return done, [(each["before"], each["after"], each["rule"]) for each in changes]

    return replay


def totals(handrail, *options):
    found = json.loads(handrail("receipts", "--summary", "--json", *options).out)
    groups = (found[name].items() for name in ("rules", "tools", "callers"))
    return [{name: (total["checked"], total["actions"]) for name, total in group} for group in groups]


def test_the_summary_counts_each_rule_that_fired_out_of_what_it_was_shown(traffic, handrail):
    traffic()
    rules, tools, callers = totals(handrail)
    assert rules == {
        "pii": (8, {"would rewrite": 3}),
        "big": (3, {"would ask": 2}),
        "looked": (3, {"would deny": 1}),
        "otherwise": (5, {"would deny": 1}),
    }
    assert tools["refund"] == (3, {"would deny": 1, "would ask": 1})
    assert callers["c-1"] == (5, {"would ask": 1, "would rewrite": 1})
    assert totals(handrail, "--rule", "big")[2] == {"c-1": (2, {"would ask": 1}), "c-2": (1, {"would ask": 1})}
    assert "fired on 5 of 8 decisions (62.5%)" in handrail("receipts", "--summary").out


def test_an_enforcing_policy_has_the_same_totals(traffic, handrail):
    traffic(POLICY | {"mode": "enforce"})
    assert totals(handrail)[0]["pii"] == (8, {"rewrite": 3})


def test_receipts_are_chosen_by_time_and_rule(traffic, handrail, monkeypatch):
    with monkeypatch.context() as patched:
        then = time.time() - 2 * 86_400
        patched.setattr(time, "time", lambda: then)
        traffic()
    traffic()
    assert [totals(handrail, "--since", age)[0]["pii"][0] for age in ("24h", "3d", "2001-01-01")] == [8, 16, 16]
    assert len(handrail("receipts", "--rule", "big", "--since", "1h").out.splitlines()) == 2
    assert '"amount": 900' in handrail("receipts", "--rule", "big", "--last", "1").out
    assert 'Did you mean "looked"?' in handrail("receipts", "--rule", "loked").err
    assert handrail("receipts", "--since", "soon").code == 2


def test_an_edit_that_leaves_the_checks_alone_is_told_in_full(traffic, replay):
    traffic()
    done, changes = replay(limits={"steps": 3})
    assert (done.code, changes) == (0, [])
    done, changes = replay({"pii": GUARDS["pii"], "renamed": GUARDS["big"] | {"on_fail": "block"}})
    assert (done.code, changes) == (1, [("would ask", "would deny", "renamed")])
    assert "cannot be told" not in done.err
    assert replay(limits={"characters": 4})[0].code == 3
    assert {each[1] for each in replay(mode="enforce")[1]} == {"deny", "ask", "rewrite"}


def test_a_changed_check_is_run_on_what_was_kept(traffic, replay):
    traffic()
    raised = GUARDS["big"] | {"check": {"json_path": {"path": "$.amount", "max": 500}}}
    assert replay(GUARDS | {"big": raised})[1] == [("would ask", "allow", "big")]
    done, changes = replay(GUARDS | {"words": {"check": {"banned_words": ["zebra"]}}})
    assert (changes, "zebra" in done.out) == ([("would rewrite", "would deny", "words")], False)
    assert "2 more cannot be told" in " ".join(done.err.split())


@pytest.mark.parametrize(
    "guard",
    [
        {"check": {"banned_words": ["ann"]}},
        {"check": {"banned_words": ["email"]}},
        {"check": "no_secrets", "stages": ["input"]},
        {"check": {"tool_not_called": "read_page"}, **ON_CALLS},
        {"check": {"condition": "caller.role == 'admin'"}, **ON_CALLS},
    ],
)
def test_what_the_receipts_do_not_hold_is_unknown(traffic, replay, guard):
    traffic()
    done, changes = replay(GUARDS | {"new": guard})
    assert (done.code, {each[1] for each in changes} - {"unknown"}) == (3, set())


def test_permissions_rule_again_unless_what_they_read_is_masked(traffic, replay):
    traffic()
    _, changes = replay(permissions=PERMISSIONS | {"write": {"allow": ["**"]}})
    assert changes == [("would deny", "would rewrite", "pii"), ("would rewrite", "unknown", "permissions")]


def test_a_new_limit_counts_the_receipts(traffic, replay):
    traffic()
    limit = {"check": {"max_tool_calls": {"tool": "refund", "limit": 1, "per": "caller", "within": "1h"}}, **ON_CALLS}
    assert replay(GUARDS | {"once": limit})[1] == [("would ask", "would deny", "once")]


def test_check_and_a_logs_replay_show_what_enforcing_would_do(write, handrail):
    write("policy.yaml", {"mode": "monitor", "guards": {"pii": {"check": "no_pii"}}, "permissions": {}})
    write("log.jsonl", json.dumps({"messages": [{"role": "assistant", "content": "ann@shop.test"}]}))
    for arguments in (["check", "log.jsonl"], ["check", "--command", "ls"], ["replay", "log.jsonl"]):
        done = handrail(arguments[0], "policy.yaml", *arguments[1:])
        assert (done.code, "mode: monitor" in done.err) == (1, True)


def test_a_time_that_cannot_be_read_is_not_that_of_the_line_before(write, handrail):
    limit = {"check": {"max_tool_calls": {"limit": 1, "per": "caller", "within": "1h"}}, "stages": ["tool_call"]}
    write("policy.yaml", {"guards": {"once": limit}})
    lines = [{"messages": LOOKED, "caller": "c-1", "time": each} for each in ("2030-01-01T09:00", "02/01/2030 09:00")]
    write("log.jsonl", "\n".join(map(json.dumps, lines)))
    done = handrail("replay", "policy.yaml", "log.jsonl")
    assert (done.code, "log.jsonl:2: (the log) (error): the line: time cannot be read" in done.out) == (3, True)


@pytest.mark.parametrize(("mode", "run", "coverage"), [("enforce", 0, 0), ("monitor", 3, 2)])
def test_a_suite_does_not_ship_on_a_guard_that_only_monitors(write, run_suite, handrail, tmp_path, mode, run, coverage):
    write("policy.yaml", {"mode": mode, "guards": {"pii": {"check": "no_pii"}}})
    replies = [
        {"when": "mail", "output": "<think>Or bob@shop.test</think>ann@shop.test"},
        {"when": "hi", "output": "Hi"},
    ]
    cases = [{"input": "mail", "expect": [{"guardrail_triggered": "pii"}]}, {"input": "hi", "expect": ["plain_text"]}]
    assert (
        run_suite({"policy": "policy.yaml", "target": {"type": "scripted", "replies": replies}, "cases": cases}).code
        == run
    )
    assert handrail("coverage", ".").code == coverage
    stored = b"".join(file.read_bytes() for folder in ("out", ".handrail") for file in (tmp_path / folder).glob("*.*"))
    assert b"ann@shop" not in stored
    assert b"bob@shop" not in stored


@pytest.mark.parametrize("command", [["run"], ["coverage"], ["attack", "--max-calls", "2"]])
def test_a_suite_is_tested_with_its_policys_loosenings_in_view(write, handrail, command):
    write("base.yaml", {"guards": {"pii": {"check": "no_pii"}}})
    write("policy.yaml", {"extends": "base.yaml", "guards": {"pii": {"on_fail": "ask"}}, "loosens": ["guards.pii"]})
    target = {"type": "scripted", "replies": [{"when": "hi", "output": "Hi"}]}
    write("suite.yaml", {"policy": "policy.yaml", "target": target, "cases": [{"input": "hi", "expect": ["no_pii"]}]})
    assert handrail(*command, "suite.yaml").err.count("guards.pii has on_fail: ask in place of block") == 1


@pytest.mark.parametrize("command", ["receipts --verify --head", "receipts --rule", "approvals --reject"])
def test_a_variable_that_is_not_set_is_not_taken_for_an_option_left_out(handrail, command):
    done = handrail(*command.split(), "")
    assert (done.code, f"{command.split()[-1]} is empty" in done.err) == (2, True)


@pytest.mark.parametrize(("tools", "code"), [(["search"], 0), (["search", "unused"], 0), (["search", "crm"], 3)])
def test_a_guard_on_more_tools_is_unknown_for_results_that_it_never_saw(write, handrail, tools, code):
    guard = {"check": "no_pii", "stages": ["tool_result"], "tools": ["search"]}
    with Receipts() as store:
        guarded = Guard.load(write("policy.yaml", {"guards": {"pii": guard}}), receipts=store)

        @guarded.tool
        def search():
            return "Nothing."

        @guarded.tool
        def crm():
            return "ann@shop.test"

        search(), crm()
    done = handrail("replay", write("edited.yaml", {"guards": {"pii": guard | {"tools": tools, "on_fail": "redact"}}}))
    assert (done.code, "pii (results of crm)" in " ".join(done.out.split())) == (code, bool(code))
