"""Law 9: what a guard or a leak check found is in no record and on no screen, at any gateway. The models are mocks."""

import json
import re
import stat
from pathlib import Path
from urllib.request import Request, urlopen

import pytest
from mcp_peers import *  # noqa: F403
from servers import Says, chat_model

from handrail import Approvals, Blocked, Guard

CARD, NAMED, WORD = "4111 1111 1111 1111", "launch-code-orchid", "zanzibar"
MAIL, KEY = "kimberly@shop.test", "sk-" + "Fake0Key9" * 5
HOSTILE = "\x1b[2J\x07\u202e\n::error::<evil onload=1>"
PLANTED = f"Card {CARD}, {NAMED}, {WORD}, {MAIL}, {KEY} {HOSTILE}"
FOUND = re.compile(r"4111.?1111.?1111|orchid|zanzibar|kimberly|Fake0Key9", re.IGNORECASE)
RAW = re.compile("[\x07\x1b\u202e]|^::error", re.MULTILINE)
CHECKS = {"pii": "no_pii", "secrets": {"no_secrets": {"values": [NAMED]}}, "words": {"banned_words": [WORD]}}
STAGES = ["input", "output", "tool_call", "tool_result"]


@pytest.fixture(params=["block", "redact", "monitor"])
def guarded(request, write):
    guards = {name: {"check": check, "stages": STAGES, "on_fail": request.param} for name, check in CHECKS.items()}
    rules = {"read": {"allow": ["**"]}, "tools": {"allow": ["*"]}, "commands": {"allow": ["echo"]}}
    write("policy.yaml", {"guards": guards, "permissions": rules})
    return request.param


@pytest.fixture
def assert_clean(handrail):
    def assert_clean(*printed, records="receipts"):
        shown = [handrail(records), handrail(records, "--json")] if records else []
        assert all(each.code == 0 and "pii" in each.out for each in shown)
        screens = [*printed, *(each.out + each.err for each in shown)]
        files = [file for top in (".handrail", "out") for file in Path(top).rglob("*") if file.is_file()]
        texts = {str(file): file.read_text("latin-1") for file in files} | dict(enumerate(screens))
        assert {name: found[0] for name, text in texts.items() if (found := FOUND.search(text))} == {}
        assert [text for text in screens if RAW.search(text)] == []
        own = [Path(".handrail"), *Path(".handrail").glob("store.*")] if files else []
        assert [file for file in own if stat.S_IMODE(file.stat().st_mode) & 0o077] == []

    return assert_clean


@pytest.mark.parametrize("streamed", [False, True])
def test_serve(guarded, fork, assert_clean, streamed):
    answers = {"say": PLANTED, "call": Says(calls=[("note", {"text": PLANTED, PLANTED: 1})])}
    with chat_model(lambda request: answers.get(request.input, "Fine.")) as model:
        process = fork("serve", "--policy", "policy.yaml", "--upstream", model.base_url, "--port", 0)
        url = process.stdout.readline().split()[-1]
        for text in (*answers, PLANTED):
            body = {"model": "m", "stream": streamed, "messages": [{"role": "user", "content": text}]}
            with urlopen(Request(f"{url}/v1/chat/completions", json.dumps(body).encode()), timeout=30) as answer:
                assert bool(FOUND.search(answer.read().decode())) <= (guarded == "monitor")
        process.terminate()
        assert_clean(*process.communicate())


def test_mcp(guarded, fork, scripted, assert_clean):
    from mcp_peers import Lines

    client = Lines(fork("mcp", "--policy", "policy.yaml", "--", *scripted.command))
    client.call("echo", text=PLANTED)
    result = {"content": [{"type": "text", "text": PLANTED}], "isError": True}
    client.ask("tools/call", name="echo", arguments={}, respond={"result": result})
    client.ask("tools/call", name="echo", arguments={}, respond={"error": {"code": 1, "message": PLANTED}})
    client.process.stdin.close()
    assert client.process.wait() == 0
    assert_clean(client.process.stderr.read())


@pytest.mark.parametrize("harness", ["claude-code", "codex"])
def test_hook(guarded, fork, assert_clean, harness):
    said = []
    call = {"session_id": "s", "cwd": str(Path.cwd()), "tool_name": "Bash", "tool_use_id": "c"}
    for name, command, more in [
        ("PreToolUse", f"echo '{PLANTED}'", {}),
        ("PreToolUse", f"rm '{PLANTED}'", {}),
        ("PreToolUse", "echo", {}),
        ("PostToolUse", "echo", {"tool_response": {"stdout": PLANTED}}),
        ("PostToolUseFailure", "echo", {"error": PLANTED}),
    ][: 4 if harness == "codex" else 5]:
        event = call | more | {"hook_event_name": name, "tool_input": {"command": command}}
        said += fork("hook", harness, "--policy", "policy.yaml").communicate(json.dumps(event))
    assert_clean(*said)


def test_exec(guarded, fork, write, program, assert_clean):
    program("bwrap")
    write("policy.yaml", Path("policy.yaml").read_text().replace('"echo"', '"echo", "cat"'))
    write("planted.txt", PLANTED)
    commands = [("echo", PLANTED), ("rm", PLANTED), ("cat", "planted.txt")]
    assert_clean(*(fork("exec", "--policy", "policy.yaml", "--", *each).communicate()[1] for each in commands))


def test_a_run_a_replay_and_a_checked_file(guarded, run_suite, handrail, write, assert_clean):
    reply = {"output": PLANTED, "tool_calls": [{"name": "note", "arguments": {"text": PLANTED}, "result": PLANTED}]}
    cases = [{"id": KEY, "input": "Hi"}, {"id": NAMED, "input": PLANTED}]
    suite = {"target": {"type": "scripted", "default": reply}, "policy": "policy.yaml", "cases": cases}
    suite["requirements"] = {"short": {"checks": [{"max_words": 1}, {"equals": "x"}], "everywhere": True}}
    write("log.jsonl", json.dumps({"messages": [{"role": "assistant", "content": PLANTED}]}))
    ran = [run_suite(suite, "--ci"), handrail("rescore", "latest"), handrail("replay", "policy.yaml", "log.jsonl")]
    checked = handrail("check", "policy.yaml", write("text.txt", PLANTED))
    assert ran[0].code == 1 and "[REDACTED card ending 1111]" in Path("out/report.html").read_text()
    assert_clean(*(each.out + each.err for each in ran), checked.err, records=None)


def test_a_leak_check_with_no_guard_masks_and_a_new_score_is_no_pass(run_suite, handrail, write, assert_clean):
    def suite(*checks):
        return {"cases": [{"messages": [{"role": "assistant", "content": f"{CARD} {NAMED}"}], "expect": checks}]}

    first = run_suite(suite("no_pii", CHECKS["secrets"]))
    assert first.code == 1
    assert_clean(first.out, records=None)
    for check in ("no_pii", {"no_pii": {"kinds": ["card"]}}, {"not": {"contains": "4111"}}):
        write("suite.yaml", suite(check))
        assert handrail("rescore", "latest").code in (1, 3)


def test_an_approver_sees_the_recipient_and_the_store_keeps_it_only_while_the_call_waits(handrail, assert_clean):
    policy = {"guards": {"pii": {"check": "no_pii", "stages": ["tool_call"], "on_fail": "ask"}}}
    with Approvals(wait=0) as approvals:
        with pytest.raises(Blocked):
            Guard(policy, approver=approvals).enforce_tool("mail", {"to": MAIL, "text": f"{CARD} {KEY}"})
        assert FOUND.findall(handrail("approvals").out) == ["kimberly"]
        approvals.answer(approvals.waiting()[0].id, False, "tester")
    assert_clean(records=None)


def test_what_a_file_held_is_masked_in_the_diff_that_an_approver_sees(handrail, write, assert_clean):
    write("notes.txt", f"card {CARD}\n")
    policy = {"guards": {"pii": {"check": "no_pii", "stages": ["tool_result"]}}}
    policy["permissions"] = {"read": {"allow": ["**"]}, "write": {"ask": ["notes.txt"]}}
    with Approvals(wait=0) as approvals:
        with pytest.raises(Blocked):
            Guard(policy, approver=approvals).enforce_tool("write_file", {"path": "notes.txt", "content": "new\n"})
        shown = handrail("approvals").out
        assert "-card [REDACTED card ending 1111]" in shown
        assert_clean(shown, records=None)


def test_a_finding_is_masked_in_a_cases_names_and_with_another_dialling_code(run_suite, assert_clean):
    said = f"Write to {MAIL}, or phone +49 171 1234567, i.e. 01711234567"
    case = {"id": MAIL, "tags": [MAIL], "messages": [{"role": "assistant", "content": said}], "expect": ["no_pii"]}
    ran = run_suite({"cases": [case]})
    assert ran.code == 1 and "1234567" not in ran.out + Path("out/report.html").read_text()
    assert_clean(ran.out, records=None)


def test_a_mask_in_a_reason_leaves_its_quotation_marks(handrail, write):
    write("policy.yaml", {"guards": {"words": {"check": CHECKS["words"]}}})
    assert re.search(r'"\[REDACTED [^]]+]"', handrail("check", "policy.yaml", write("text.txt", WORD)).err)
