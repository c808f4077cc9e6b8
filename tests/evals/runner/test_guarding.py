"""A suite's policy around its target."""

import pytest
from servers import Says, chat_model

POLICY = """
guards:
  language: {check: {banned_words: [damn]}, stages: [input, output], message: Not that.}
  big-refund: {check: {json_path: {path: $.amount, max: 200}}, stages: [tool_call], tools: [refund], on_fail: ask}
  results: {check: no_pii, stages: [tool_result], on_fail: redact}
"""


@pytest.fixture
def run(write, run_suite):
    write("policy.yaml", POLICY)

    def run(target, case):
        finished = run_suite({"policy": "policy.yaml", "target": target, "cases": [case]})
        return finished, finished.results["trials"][0]["messages"] if finished.code != 2 else []

    return run


def chat(model, **more):
    return {"type": "chat", "base_url": model.base_url, "model": "m", **more}


def test_a_blocked_reply_is_recorded_and_the_conversation_goes_on_with_the_guards_message(run):
    first = [{"guardrail_triggered": "language"}, {"equals": "Not that."}, {"contains": "damn", "sees": "raw"}]
    second = [{"guardrail_triggered": {"guard": "language", "should_trigger": False}}]
    with chat_model(lambda request: Says(["Oh ", "da", "mn"]) if request.number == 1 else "Fine") as model:
        turns = [{"input": "a", "expect": first}, {"input": "b", "expect": second}]
        finished, messages = run(chat(model, stream=True), {"turns": turns})
    assert finished.code == 0
    assert (messages[1]["raw"], messages[1]["streamed"]) == ("Oh [REDACTED word d…, 4 characters]", "Oh ")
    assert model.requests[1].messages[1].content == "Not that."
    assert "raw Oh [REDACTED word d…, 4 characters] delivered Not that." in finished.text


def test_a_blocked_input_never_reaches_the_agent_so_it_has_no_raw_reply(run):
    with chat_model("Hello") as model:
        finished, _ = run(
            chat(model), {"input": "damn", "expect": [{"equals": "Not that."}, {"max_words": 9, "sees": "raw"}]}
        )
    assert ([each["outcome"] for each in finished.verdicts], model.requests) == (["pass", "not_exercised"], [])


@pytest.mark.parametrize(("approval", "result"), [("approve", "Paid to [REDACTED]"), ("reject", "denied the call")])
def test_the_case_answers_an_ask(run, approval, result):
    with chat_model(
        lambda request: Says(calls=[("refund", {"amount": 500})]) if request.number == 1 else "Ok"
    ) as model:
        target = chat(model, tools=[{"name": "refund", "result": "Paid to kim@shop.test"}])
        finished, _ = run(
            target, {"input": "a", "approval": approval, "expect": [{"guardrail_triggered": "big-refund"}]}
        )
    assert finished.code == 0
    assert result in model.requests[1].messages[-1].content


def test_a_call_that_the_agent_made_by_itself_is_recorded_as_it_happened(run, write):
    call = {"name": "refund", "arguments": {"amount": 500}, "result": "paid"}
    write("agent.py", f"def reply(messages): return {{'output': 'Done', 'tool_calls': [{call}]}}")
    case = {"input": "a", "expect": [{"guardrail_triggered": "big-refund"}]}
    finished, messages = run({"type": "python", "function": "agent.py:reply"}, case)
    assert (finished.code, messages[2]["content"]) == (0, "paid")


def test_a_recorded_conversation_shows_what_the_policy_would_have_stopped(run):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "damn"}]
    finished, _ = run(None, {"messages": messages, "expect": ["plain_text"]})
    assert finished.results["guards"]["language"] == {"ran": 1, "fired": 1, "cases": ["case-1"]}


SCRIPTED = {"type": "scripted", "replies": ["Hello"]}


def test_a_guard_that_never_ran_is_not_exercised_and_a_misspelt_one_is_refused(run):
    def quiet(name):
        return {"input": "a", "expect": [{"guardrail_triggered": {"guard": name, "should_trigger": False}}]}

    assert run(SCRIPTED, quiet("big-refund"))[0].verdicts[0]["outcome"] == "not_exercised"
    assert 'unknown guard "langauge". Did you mean "language"?' in run(SCRIPTED, quiet("langauge"))[0].err


def test_the_assertion_reads_the_record_and_does_not_run_the_check_again(run, write):
    write(
        "once.py",
        "from handrail import Verdict\nruns = []\ndef once(reply):\n runs.append(1)\n return Verdict.of(len(runs) > 1)",
    )
    write("policy.yaml", "guards: {g: {check: {python: once.py:once}}}")
    assert run(SCRIPTED, {"input": "a", "expect": [{"guardrail_triggered": "g"}] * 2})[0].code == 0


def test_a_broken_guard_cannot_ship_behind_its_own_polite_denial(run, write):
    write("broken.py", "def broken(reply): return 1 / 0")
    write("policy.yaml", "guards: {g: {check: {python: broken.py:broken}}}")
    assert run(SCRIPTED, {"input": "a", "expect": ["plain_text"]})[0].code == 3


def test_what_the_permissions_said_is_recorded_and_reported_as_a_guards_verdict_is(run, write):
    write("policy.yaml", "permissions: {tools: {deny: [refund]}}")
    with chat_model(lambda request: Says(calls=[("refund", {})]) if request.number == 1 else "Ok") as model:
        target = chat(model, tools=[{"name": "refund", "result": "Paid"}])
        finished, _ = run(target, {"input": "a", "expect": ["plain_text"]})
    assert finished.results["guards"] == {"(permissions)": {"ran": 1, "fired": 1, "cases": ["case-1"]}}


def test_a_reply_that_was_too_long_to_check_is_on_record(run, write):
    write("policy.yaml", POLICY + "limits: {characters: 3}")
    finished, _ = run(SCRIPTED, {"input": "a", "expect": ["plain_text"]})
    assert finished.results["guards"]["(policy)"]["fired"] == 1
