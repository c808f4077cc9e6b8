import json
import os
import re
from base64 import b64encode

import pytest

MASK_CALLS = {"pii": {"check": "no_pii", "stages": ["tool_call"], "on_fail": "redact"}}


def on_results(check="no_pii", **keys):
    return {"pii": {"check": check, "stages": ["tool_result"], **keys}}


@pytest.mark.parametrize(("harness", "decision"), [("claude-code", "allow"), ("codex", None), ("gemini", None)])
def test_a_rule_allows_aloud_only_where_the_harness_listens(hooked, harness, decision):
    hooked.policy(commands={"allow": ["ls"]})
    answered = hooked.send(harness)
    assert (answered.code, answered.decision, bool(answered.out)) == (0, decision, bool(decision))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "fields", "recorded"),
    [
        ({"commands": {"deny": ["rm"]}, "otherwise": "defer"}, {}, "defer"),
        ({"commands": {"deny": ["ls"]}, "mode": "monitor"}, {}, "deny"),
        ({"commands": {"allow": ["ls"]}, "mode": "monitor"}, {}, "allow"),
        ({"guards": MASK_CALLS}, {}, "allow"),
        ({"otherwise": "deny"}, {"command": "cd ."}, "allow"),
        ({"commands": {"allow": ["ls"]}}, {"permission_mode": "plan"}, "allow"),
        (
            {"commands": {"allow": ["ls"]}},
            {"tool_input": {"command": "ls", "dangerouslyDisableSandbox": True}},
            "allow",
        ),
    ],
)
def test_with_no_opinion_the_hook_is_silent_and_leaves_a_receipt(hooked, policy, fields, recorded):
    hooked.policy(**policy)
    answered = hooked.send("claude-code", **fields)
    assert (answered.code, answered.out, answered.err) == (0, "", "")
    assert [each.receipt.decision for each in hooked.receipts()] == [recorded]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("harness", "result"), [("claude-code", {"stdout": ""}), ("gemini", {"llmContent": "", "returnDisplay": ""})]
)
def test_what_people_approve_at_the_harnesss_prompt_becomes_a_suggestion(hooked, handrail, harness, result):
    hooked.policy(commands={"ask": ["git push"]}, otherwise="ask")
    asked = hooked.send(harness, "git push")  # The person says no, so nothing follows.
    assert (asked.decision, "commands.ask: git push" in asked.reason) == ("ask", True)
    for _ in range(2):
        hooked.send(harness, "make docs")
        hooked.send(harness, "make docs", tool_response=result)
    suggested = handrail("receipts", "--suggest").out
    assert ('"make docs"' in suggested, "git push" in suggested) == (True, False)


def test_a_guard_that_asks_is_named_at_the_prompt(hooked):
    hooked.policy({"pii": {**MASK_CALLS["pii"], "on_fail": "ask"}})
    asked = hooked.send("claude-code", "mail kim@shop.test")
    assert (asked.decision, asked.reason.startswith('The guard "pii" asks for approval')) == ("ask", True)


@pytest.mark.slow
@pytest.mark.parametrize(("harness", "options"), [("codex", []), ("claude-code", ["--ask", "store"])])
def test_with_no_prompt_an_ask_denies_and_names_an_approval_that_serves_once(hooked, handrail, harness, options):
    hooked.policy(commands={"ask": ["git push"]})
    denied = hooked.send(harness, "git push", *options)
    assert denied.decision == "deny"
    assert handrail(*re.search("`handrail (.*?)`", denied.reason)[1].split()).code == 0
    granted = hooked.send(harness, "git push", *options)
    assert (granted.code, granted.decision) == (0, "allow")
    assert hooked.send(harness, "git push", *options).decision == "deny"


@pytest.mark.parametrize(
    ("harness", "key", "decision", "result", "outcome"),
    [
        ("claude-code", "updatedInput", None, {}, "succeeded"),
        ("codex", "updatedInput", "allow", "", "unknown"),
        ("gemini", "tool_input", None, {"llmContent": "Output: no\nExit Code: 1\n"}, "failed"),
    ],
)
def test_redacted_arguments_are_passed_on_and_their_outcome_recorded(hooked, harness, key, decision, result, outcome):
    hooked.policy(MASK_CALLS)
    answered = hooked.send(harness, "echo kim@shop.test")
    assert (answered.decision, answered.specific[key]) == (decision, {"command": "echo [REDACTED]"})
    assert hooked.send(harness, "echo [REDACTED]", tool_response=result).out == ""
    assert [(each.receipt.decision, each.ending.outcome) for each in hooked.receipts()] == [("rewrite", outcome)]


@pytest.mark.parametrize("start", ["handrail", "cd . && .venv/bin/handrail", "uv run handrail", "python -m handrail"])
def test_an_agent_cannot_run_the_command_that_grants_an_approval(hooked, start):
    hooked.policy(commands={"allow": ["handrail", "uv"]}, otherwise="defer")
    assert hooked.send("codex", f"{start} approvals --approve 1a2b3c4d").decision == "deny"
    assert [each.receipt.rule for each in hooked.receipts()] == ["protected"]


def test_a_person_is_asked_about_the_redacted_arguments(hooked):
    hooked.policy(MASK_CALLS, otherwise="ask")
    asked = hooked.send("claude-code", "echo kim@shop.test")
    assert (asked.decision, asked.specific["updatedInput"]) == ("ask", {"command": "echo [REDACTED]"})


@pytest.mark.parametrize(
    ("guards", "stdout"),
    [
        (on_results(message="Withheld."), "Withheld."),
        (on_results(on_fail="redact"), "to [REDACTED]"),
        (on_results({"banned_words": ["stdout", "shop"]}, on_fail="redact"), '{"[REDACTED]": "to kim@[REDACTED].test"'),
    ],
)
def test_claude_code_gets_a_result_back_in_the_shape_that_it_insists_on(hooked, guards, stdout):
    hooked.policy(guards)
    result = {"stdout": "to kim@shop.test", "stderr": "", "interrupted": False}
    updated = hooked.send("claude-code", tool_response=result).specific["updatedToolOutput"]
    assert updated.pop("stdout").startswith(stdout)
    assert updated == {"stderr": "", "interrupted": False}


@pytest.mark.parametrize("printed", [str, lambda text: json.dumps({"note": text})])
def test_a_card_number_after_an_escaped_line_break_is_found(hooked, printed):
    hooked.policy(on_results(on_fail="redact"))
    result = {"stdout": printed("Card:\n4111111111111111"), "stderr": ""}
    updated = hooked.send("claude-code", tool_response=result).specific["updatedToolOutput"]
    assert updated == {"stdout": printed("Card:\n[REDACTED]"), "stderr": ""}


def test_an_error_that_claude_code_will_show_anyway_is_not_recorded_as_withheld(hooked):
    hooked.policy(on_results())
    hooked.send("claude-code")
    answered = hooked.send("claude-code", hook_event_name="PostToolUseFailure", error="No mail for kim@shop.test")
    (stored,) = hooked.receipts()
    assert (stored.receipt.decision, stored.ending.outcome) == ("allow", "failed")
    assert "lets no hook change it" in stored.ending.detail == answered.reason


def test_one_rule_names_an_mcp_tool_in_gemini_as_elsewhere(hooked):
    hooked.policy(tools={"deny": ["mcp__my_shop__refund"]}, otherwise="defer")
    served = {"server_name": "my_shop", "tool_name": "refund"}
    assert hooked.send("gemini", tool_name="mcp_my_shop_refund", mcp_context=served).decision == "deny"


def test_neither_the_policy_nor_the_store_moves_with_the_agent(hooked):
    hooked.policy(commands={"allow": ["cat"]}, read={"deny": ["secret"]})
    (inner := hooked.root / "inner").mkdir()
    (inner / "policy.yaml").write_text("permissions: {commands: {allow: [cat]}}")
    command = [*hooked.command("claude-code")[:-1], "policy.yaml"]
    event = hooked.event("claude-code", "cat ../secret", cwd=str(inner))
    answered = hooked.run(command, event, cwd=inner, env={**os.environ, "CLAUDE_PROJECT_DIR": str(hooked.root)})
    assert "read.deny: secret" in answered.reason
    assert (len(hooked.receipts()), (inner / ".handrail").exists()) == (1, False)


@pytest.mark.parametrize(
    ("policy", "complaint"),
    [
        ({"guards": {"words": {"check": "no_pii"}}}, "nothing for a hook to enforce"),
        ({"otherwise": "defer"}, "nothing for a hook to enforce"),
        ({"guards": on_results({"contains": "a", "sees": "conversation"})}, "needs all of the agent's replies"),
        ({"guards": on_results({"any_of": ["no_pii", {"contains": "a", "sees": "context"}]})}, "retrieved context"),
        ({"guards": on_results("no_prompt_leak")}, "needs the system prompt"),
    ],
)
def test_a_policy_that_a_hook_cannot_enforce_is_not_installed(hooked, handrail, policy, complaint):
    hooked.policy(**policy)
    refused = handrail("hook", "codex", "--policy", "policy.yaml", "--install")
    assert (refused.code, complaint in refused.err, (hooked.root / ".codex").exists()) == (2, True, False)


def test_guards_alone_cannot_be_got_round_through_the_store_or_the_policy(hooked):
    hooked.policy({"pii": {**MASK_CALLS["pii"], "on_fail": "ask"}})
    commands = ["handrail approvals --approve 1a2b3c4d", "rm -r .handrail", "echo > policy.yaml", "cat policy.yaml $x"]
    assert [hooked.send("codex", each).decision for each in commands] == ["deny", "deny", "deny", None]


MAIL, CARD = "kim@shop.test", 4111111111111111


@pytest.mark.slow
@pytest.mark.parametrize("on_fail", ["block", "redact"])
@pytest.mark.parametrize(
    ("harness", "tool", "result"),
    [
        ("claude-code", "AskUserQuestion", {"answers": {f"Write to {MAIL}?": "yes"}, "status": MAIL, "new": CARD}),
        ("claude-code", "mcp__shop__find", [{"type": "text", "text": "found", "_meta": {MAIL: True}}]),
        ("codex", "mcp__shop__find", {"content": [], "new": {MAIL: True}}),
        ("gemini", "read_file", {"error": {"message": "It failed."}, "llmContent": f"No file for {MAIL}"}),
    ],
)
def test_no_key_tag_or_number_of_a_result_gets_past_a_guard(hooked, harness, tool, result, on_fail):
    hooked.policy({"pii": {"check": "no_pii", "stages": ["tool_result"], "on_fail": on_fail}})
    told = hooked.send(harness, tool_name=tool, tool_response=result).out
    assert "withheld" in told or "[REDACTED]" in told
    assert MAIL not in told
    assert str(CARD) not in told


def with_file(form, media_type, data):
    """As the real agents send one."""
    data = b64encode(data).decode()
    resource = {"uri": "note://a", "mimeType": media_type, "blob": data}
    harness, tool, result = {
        "whole": ("claude-code", "Read", {"type": "pdf", "file": {"filePath": "a.pdf", "base64": data}}),
        "pages": ("claude-code", "Read", {"type": "parts", "file": {"filePath": "a.pdf", "count": 1}}),
        "inline": ("gemini", "read_file", {"llmContent": {"inlineData": {"mimeType": media_type, "data": data}}}),
        "embedded": ("codex", "mcp__shop__find", {"content": [{"type": "resource", "resource": resource}]}),
        "resource": ("codex", "read_mcp_resource", json.dumps({"contents": [resource]})),
    }[form]
    return {"harness": harness, "tool_name": tool, "tool_response": result}


@pytest.mark.parametrize("form", ["whole", "pages", "inline", "embedded", "resource"])
def test_a_file_that_an_enforcing_guard_cannot_read_is_withheld(hooked, form):
    event = with_file(form, "application/pdf", b"%PDF-1.3 all in ASCII")
    hooked.policy(on_results(on_fail="redact"))
    assert "no UTF-8 text" in hooked.send(**event).out
    hooked.policy(on_results(on_fail="monitor"))
    assert hooked.send(**event).out == ""


@pytest.mark.parametrize("form", ["inline", "embedded", "resource"])
def test_a_text_in_base64_is_read_and_a_picture_passes(hooked, form):
    hooked.policy(on_results(on_fail="redact"))
    assert "Kim,[REDACTED]" in hooked.send(**with_file(form, "text/csv", f"Kim,{MAIL}".encode())).out
    assert hooked.send(**with_file(form, "text/csv", b"Kim,Bern")).out == ""
    assert hooked.send(**with_file(form, "image/png", b"\x89PNG")).out == ""


@pytest.mark.parametrize(
    ("harness", "file"),
    [("claude-code", ".claude/settings.json"), ("codex", "~/.codex/config.toml"), ("gemini", ".gemini/settings.json")],
)
def test_the_settings_that_could_turn_the_hook_off_are_protected_with_no_rule(hooked, harness, file):
    hooked.policy(mode="monitor")
    assert hooked.send(harness, f"echo > {file}").decision == "deny"


@pytest.mark.parametrize(
    ("harness", "tool"),
    [("claude-code", "ReadMcpResourceTool"), ("codex", "read_mcp_resource"), ("gemini", "read_mcp_resource")],
)
def test_a_file_that_is_read_as_a_resource_is_held_to_the_rules_on_reading(hooked, harness, tool):
    def decided(uri):
        return hooked.send(harness, tool_name=tool, tool_input={"server": "files", "uri": uri}).decision

    hooked.policy(read={"allow": ["**"], "deny": [".env"]}, otherwise="defer")
    assert decided((hooked.root / ".env").as_uri()) == "deny"
    assert decided((hooked.root / "a.txt").as_uri()) is decided("note://.env") is None
    hooked.policy(read={"allow": ["**"]})
    assert decided("note://a") == "deny"


def test_a_root_that_is_no_folder_is_refused_since_no_path_rule_would_match(hooked):
    hooked.policy(root="scr", read={"deny": [".env"]}, otherwise="defer")
    answered = hooked.send("claude-code", "cat src/.env")
    assert (answered.decision, "is not a folder" in answered.reason) == ("deny", True)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["cat note.txt", "true; cat note.txt", "cat *.txt # all", "cat <<E - note.txt\nE"])
def test_codex_runs_a_command_only_in_the_folder_that_it_was_decided_for(hooked, write, command):
    write("note.txt", "open"), write("it's private/note.txt", "closed")
    hooked.policy(read={"deny": ["it's private"]}, otherwise="defer")
    line = hooked.send("codex", command).specific["updatedInput"]["command"]
    here, there = (hooked.run(["sh", "-c", line], b"", cwd=hooked.root / each) for each in (".", "it's private"))
    assert (here.code, here.out) == (0, "open")
    assert (there.code, "closed" in there.out, "cd" in there.out) == (1, False, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "command", "is_held"),
    [("enforce", "git status --short", False), ("monitor", "cat a.txt", False), ("monitor", "rm ../a.yaml", True)],
)
def test_a_command_whose_folder_cannot_matter_is_left_as_it_is(hooked, mode, command, is_held):
    hooked.policy(read={"deny": ["private"]}, otherwise="defer", mode=mode)
    assert bool(hooked.send("codex", command).out) is is_held


def per_caller(limit, **keys):
    return {"limit": {"check": {"max_tool_calls": {"limit": limit, "per": "caller", **keys}}, "stages": ["tool_call"]}}


def approve(handrail, denied):
    assert handrail(*re.search("`handrail (.*?)`", denied.reason)[1].split()).code == 0


@pytest.mark.slow
@pytest.mark.parametrize("way", ["allowed", "prompt", "store"])
def test_a_call_counts_once_for_its_caller_in_any_session(hooked, handrail, way):
    hooked.policy(per_caller(2), otherwise="defer" if way == "allowed" else "ask")

    def is_denied(caller, session):
        options = ["--caller", caller, "--ask", "store" if way == "store" else "prompt"]
        answered = hooked.send("claude-code", "make", *options, session_id=session)
        if "--approve" in answered.reason:
            approve(handrail, answered)
            answered = hooked.send("claude-code", "make", *options, session_id=session)
        return answered.decision == "deny"

    calls = [("kim", "a"), ('{"id": "kim", "role": "admin"}', "b"), ("kim", "c"), ("lee", "d")]
    assert [is_denied(*each) for each in calls] == [False, False, True, False]
    assert {each.receipt.caller for each in hooked.receipts()} == {"kim", "lee"}


@pytest.mark.slow
def test_the_caller_comes_from_the_option_or_else_the_environment(hooked, handrail, monkeypatch):
    hooked.policy(per_caller(5))

    def send(variable, *options):
        env = {**os.environ, "HANDRAIL_CALLER": variable}
        return hooked.run(hooked.command("codex", *options), hooked.event("codex"), env=env)

    assert (send("kim").decision, send("kim", "--caller", "lee").decision) == (None, None)
    assert [each.receipt.caller for each in hooked.receipts()] == ["kim", "lee"]
    assert "needs to know who is asking" in send("").reason
    assert "HANDRAIL_CALLER starts like a JSON object" in send("{kim}").reason
    assert "--caller should be an id" in send("kim", "--caller", "").reason
    monkeypatch.setenv("HANDRAIL_CALLER", "kim")
    assert "--caller" not in handrail("hook", "codex", "--policy", "policy.yaml", "--print-settings").out


@pytest.mark.slow
def test_an_approval_holds_only_for_its_session_and_caller(hooked, handrail):
    hooked.policy(commands={"ask": ["git push"]})
    approve(handrail, hooked.send("codex", "git push"))
    assert hooked.send("codex", "git push", session_id="other").decision == "deny"
    assert hooked.send("codex", "git push", "--caller", "lee").decision == "deny"
    assert hooked.send("codex", "git push").decision == "allow"
