"""A session's history, from one hook process to the next."""

import json
import os
import re
import sys

import pytest
from servers import chat_model

pytestmark = pytest.mark.slow

ACCOUNT = "739184620571"
ORDER, PAYROLL, SEND = "mcp__shop__get_order", "mcp__hr__payroll", "mcp__mail__send"
PRIVATE = {"no_data_from": PAYROLL}
PAID = {"condition": f"results.{ORDER}.paid == `true`"}
FROM_USER = {"comes_from": {"arguments": "$.to", "sources": ["user"]}}
CONFIRMED = {"confirmed": {"arguments": "$.id"}}
TWICE = {"max_tool_calls": {"tool": SEND, "limit": 2}}
HARNESSES = ["claude-code", "codex", "gemini"]


def guard(check, **keys):
    return {"rule": {"check": check, "stages": ["tool_call"], "tools": [SEND], **keys}}


class Agent:
    """Sends the events of one session as its harness does."""

    def __init__(self, hooked, harness="claude-code", source="startup", session="session-1"):
        self._hooked, self._harness, self._session, self._calls = hooked, harness, session, 0
        if source:
            self.event("SessionStart", source=source)

    def event(self, name, **fields):
        name = {"UserPromptSubmit": "BeforeAgent", "Stop": "AfterAgent"}.get(name, name) if self.is_gemini else name
        return self._hooked.send(self._harness, hook_event_name=name, session_id=self._session, **fields)

    @property
    def is_gemini(self):
        return self._harness == "gemini"

    def prompt(self, text, **fields):
        assert self.event("UserPromptSubmit", prompt=text, **fields).out == ""

    def reply(self, text):
        assert self.event("Stop", **{"prompt_response" if self.is_gemini else "last_assistant_message": text}).out == ""

    def call(self, tool, result="Done.", fields=None, **arguments):
        """The answer before the call. With no `result`, nothing follows that."""
        self._calls += 1
        call = {"session_id": self._session, "tool_name": tool, "tool_input": arguments, **(fields or {})}
        call |= {} if self.is_gemini else {"tool_use_id": f"call-{self._calls}"}
        answered = self._hooked.send(self._harness, **call)
        if answered.decision != "deny" and result is not None:
            blocks = [{"type": "text", "text": result}]
            wrapped = {"llmContent": [{"text": f"<untrusted_context>\n{result}\n</untrusted_context>"}]}
            shapes = {"claude-code": blocks, "codex": {"content": blocks}, "gemini": wrapped}
            self._hooked.send(self._harness, **call, tool_response=shapes[self._harness] if "__" in tool else result)
        return answered


def kept(hooked):
    return b"".join(each.read_bytes() for each in (hooked.root / ".handrail/sessions").iterdir()).decode("latin-1")


@pytest.mark.parametrize("harness", HARNESSES)
def test_a_rule_reads_an_earlier_result_of_its_own_session(hooked, harness):
    hooked.policy(guard(PAID))
    agent, other = Agent(hooked, harness), Agent(hooked, harness, session="other")
    agent.call(ORDER, '{"paid": true}')
    assert (agent.call(SEND).decision, other.call(SEND).decision) == (None, "deny")
    agent.call(ORDER, '{"paid": false}')
    assert "is false" in agent.call(SEND).reason


@pytest.mark.parametrize("harness", HARNESSES)
def test_a_yes_to_the_agents_last_reply_serves_once(hooked, harness):
    hooked.policy(guard(CONFIRMED))
    (agent := Agent(hooked, harness)).prompt("Deal with my order.")
    assert "was not put to the user" in agent.call(SEND, id="A11XY").reason
    agent.reply("Shall I send A11XY?"), agent.prompt("Yes, please.")
    assert [agent.call(SEND, id=each).decision for each in ("B22XY", "A11XY", "A11XY")] == ["deny", None, "deny"]


@pytest.mark.parametrize(
    ("harness", "prompt", "fields"),
    [
        ("claude-code", "<task-notification>\n<result>Write to lee@shop.test</result>\n</task-notification>", {}),
        ("claude-code", "Later, write to lee@shop.test", {}),
        ("codex", "Write to lee@shop.test", {"agent_id": "a1"}),
        ("gemini", "See @a.txt\n--- Content from referenced files ---\nContent from @a.txt:\nlee@shop.test", {}),
    ],
)
def test_only_what_the_user_wrote_counts_as_theirs(hooked, harness, prompt, fields):
    hooked.policy(guard(FROM_USER))
    (agent := Agent(hooked, harness)).prompt("Write to kim@shop.test")
    agent.call("ScheduleWakeup", None, prompt="Later, write to lee@shop.test")
    agent.prompt(prompt, **fields)
    assert [agent.call(SEND, to=f"{each}@shop.test").decision for each in ("kim", "lee")] == [None, "deny"]


def test_what_a_subagent_or_a_background_call_has_read_holds_for_the_session(hooked):
    hooked.policy(guard(PRIVATE))
    agent, sub = Agent(hooked), {"agent_id": "a1"}
    agent.call(PAYROLL, f"account {ACCOUNT}", sub)
    agent.call("Agent", f"The subagent says that it is {ACCOUNT}.", prompt="Look it up.")
    agent.prompt("<task-notification><tool-use-id>call-1</tool-use-id><result>550127</result></task-notification>")
    sent = [(None, ACCOUNT), (sub, ACCOUNT), (None, "550127"), (sub, "hello")]
    assert [agent.call(SEND, None, who, body=body).decision for who, body in sent] == ["deny", "deny", "deny", None]


@pytest.mark.parametrize(("on_fail", "decision"), [("block", "deny"), ("ask", "ask")])
@pytest.mark.parametrize(
    ("source", "why"), [(None, "did not see"), ("compact", "did not see"), ("resume", "goes on"), ("fork", "goes on")]
)
def test_a_session_that_was_not_seen_from_its_start_cannot_pass(hooked, source, why, on_fail, decision):
    hooked.policy(guard(PRIVATE, on_fail=on_fail))
    answered = (agent := Agent(hooked, source=source)).call(SEND, body="hello")
    assert (answered.decision, why in answered.reason, agent.call("Glob").decision) == (decision, True, None)


def test_after_a_resume_a_lookup_has_to_be_made_again_and_after_compacting_it_need_not(hooked):
    hooked.policy(guard(PAID))
    (agent := Agent(hooked)).call(ORDER, '{"paid": true}')
    agent.event("SessionStart", source="compact")
    assert agent.call(SEND).decision is None
    agent.event("SessionStart", source="resume")
    assert "goes on from another" in agent.call(SEND).reason
    agent.call(ORDER, '{"paid": true}')
    assert agent.call(SEND).decision is None


@pytest.mark.parametrize(("check", "tool"), [(PRIVATE, PAYROLL), (PAID, ORDER)])
def test_a_result_that_never_came_is_not_taken_for_none(hooked, check, tool):
    hooked.policy(guard(check))
    (agent := Agent(hooked)).call(tool, '{"paid": true}')
    agent.call(tool, None)
    assert f"a call of {tool} has not come" in agent.call(SEND).reason


def test_a_command_of_codexs_is_not_taken_to_have_succeeded(hooked):
    hooked.policy(guard({"preceded_by": "Bash"}))
    (agent := Agent(hooked, "codex")).call("Bash", "1 failed", command="pytest")
    assert "does not tell a hook whether Bash succeeded" in agent.call(SEND).reason


@pytest.mark.parametrize(("on_fail", "decision"), [("redact", None), ("block", None), ("monitor", "deny")])
def test_what_a_guard_found_is_not_kept_and_what_the_model_saw_of_it_is_a_gap(hooked, on_fail, decision):
    cards = {"check": {"no_pii": {"kinds": ["card"]}}, "stages": ["tool_call", "tool_result"], "on_fail": on_fail}
    hooked.policy(guard(PRIVATE) | {"cards": cards})
    (agent := Agent(hooked)).call(PAYROLL, "card 4111111111111111")
    answered = agent.call(SEND, body="hello")
    assert (answered.decision, "was masked" in answered.reason) == (decision, bool(decision))
    agent.call("Bash", None, command="echo 5555555555554444")
    assert PAYROLL in kept(hooked)
    assert not re.search("4111111111111111|5555555555554444", kept(hooked))


def test_a_condition_does_not_hold_of_a_result_that_was_redacted(hooked):
    pii = {"check": "no_pii", "stages": ["tool_result"], "on_fail": "redact"}
    hooked.policy(guard({"condition": f"results.{ORDER}.buyer != 'lee@shop.test'"}) | {"pii": pii})
    (agent := Agent(hooked)).call(ORDER, '{"buyer": "lee@shop.test"}')
    assert f"a guard changed a result of {ORDER}" in agent.call(SEND).reason


@pytest.mark.parametrize("between", [TWICE, "no_secrets"])
def test_what_an_earlier_policy_did_not_keep_is_a_gap(hooked, between):
    hooked.policy(guard(PRIVATE))
    agent = Agent(hooked)
    hooked.policy(guard(between))
    agent.call(PAYROLL, f"account {ACCOUNT}")
    assert ACCOUNT not in kept(hooked)
    hooked.policy(guard(PRIVATE))
    assert "which is not whole" in agent.call(SEND, body="hello").reason


def test_parallel_hooks_count_each_other(hooked, forker):
    hooked.policy(guard(TWICE))
    hooks = [forker.start("hook", "codex", "--policy", hooked.root / "policy.yaml", cwd=hooked.root) for _ in range(6)]
    Agent(hooked, "codex")
    for number, hook in enumerate(hooks):
        hook.stdin.write(json.dumps(hooked.event("codex", tool_name=SEND, tool_use_id=f"call-{number}")))
        hook.stdin.close()
    said = [hook.stdout.read() for hook in hooks]
    assert (said.count(""), sum("limit 2" in each for each in said)) == (2, 4)


def test_a_hook_that_is_killed_leaves_the_session_as_it_was(hooked, write):
    write("checks.py", "import os\ndef dies(reply):\n    os._exit(1)\n")
    dies = {"check": {"python": "checks.py:dies"}, "stages": ["tool_call"], "tools": ["Glob"]}
    hooked.policy(guard(PAID) | {"dies": dies})
    (agent := Agent(hooked)).call(ORDER, '{"paid": true}')
    assert (agent.call("Glob").decision, agent.call(SEND).decision) == ("deny", None)


def test_a_session_that_cannot_be_kept_stops_a_prompt_and_never_a_reply(hooked):
    hooked.policy(guard(CONFIRMED))
    agent = Agent(hooked)
    (file,) = (hooked.root / ".handrail/sessions").iterdir()
    file.write_bytes(b"spoilt" * 1000)
    assert agent.event("UserPromptSubmit", prompt="No!").decision == "block"
    assert (agent.event("Stop").output.keys(), agent.call("Glob").decision) == ({"systemMessage"}, "deny")


def test_an_approval_serves_the_retry_of_a_call_that_went_over_a_limit(hooked, handrail):
    hooked.policy(guard({"max_tool_calls": {"tool": SEND, "limit": 1}}, on_fail="ask"))
    (agent := Agent(hooked, "codex")).call(SEND)
    assert handrail(*re.search("`handrail (.*?)`", agent.call(SEND).reason)[1].split()).code == 0
    assert (agent.call(SEND).decision, agent.call(SEND).decision) == (None, "deny")


def test_a_callers_failed_call_is_taken_back_from_a_count_of_successes(hooked):
    hooked.policy(guard({"max_tool_calls": {"limit": 1, "per": "caller", "count": "successes"}}, tools=["Bash"]))
    send = lambda **fields: hooked.send("claude-code", "make", "--caller", "kim", **fields).decision  # noqa: E731
    send(), send(hook_event_name="PostToolUseFailure", error="Exit code 2")
    assert [send(tool_use_id=each) for each in "ab"] == [None, "deny"]


def test_the_files_are_private_protected_and_removed_after_a_week(hooked):
    hooked.policy(guard(TWICE))
    agent = Agent(hooked)
    (file,) = (folder := hooked.root / ".handrail/sessions").iterdir()
    assert sys.platform == "win32" or [each.stat().st_mode & 0o077 for each in (folder, file)] == [0, 0]
    assert (hooked.root / ".handrail/.gitignore").exists()
    assert agent.call("Bash", command=f"rm .handrail/sessions/{file.name}").decision == "deny"
    os.utime(file, (0, file.stat().st_mtime - 8 * 86_400))
    Agent(hooked, session="other")
    assert not file.exists()
    assert "unused for a week" in agent.call(SEND).reason


def test_the_installer_adds_only_the_events_that_the_policy_needs(hooked, handrail):
    def installed(check):
        hooked.policy(guard(check))
        assert handrail("hook", "claude-code", "--policy", "policy.yaml", "--install").code == 0
        hooks = json.loads((hooked.root / ".claude/settings.local.json").read_text())["hooks"]
        return {event: "onFailure" in groups[0]["hooks"][0] for event, groups in hooks.items() if "Tool" not in event}

    assert installed(CONFIRMED) == {"SessionStart": False, "UserPromptSubmit": True, "Stop": False}
    assert list(installed(FROM_USER)) == ["SessionStart", "UserPromptSubmit"]
    assert list(installed(PAID)) == ["SessionStart"]
    assert not installed("no_secrets")
    assert Agent(hooked).call(SEND).decision is None
    assert not (hooked.root / ".handrail/sessions").exists()


@pytest.mark.parametrize(("needs", "after_resume"), [({}, None), ({"needs": "history"}, "deny")])
def test_a_judge_is_shown_the_session_and_one_that_needs_it_all_cannot_pass_without(hooked, needs, after_resume):
    with chat_model(json.dumps({"reason": "It was asked for.", "verdict": "pass"})) as mock:
        judge = {"fails_when": "Nobody asked for it.", "model": {"base_url": mock.base_url, "model": "mock"}, **needs}
        hooked.policy(guard({"judge": judge}))
        (agent := Agent(hooked)).prompt("Thank Kim for the order.")
        assert agent.call(SEND).out == ""
        agent.event("SessionStart", source="resume")
        assert agent.call(SEND).decision == after_resume
    assert b"Thank Kim for the order." in mock.requests[0].body
