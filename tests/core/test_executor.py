"""What the executor shows a check, and the passes that it does not let stand."""

import json
import re
from contextlib import nullcontext

import pytest
from servers import chat_model

from handrail import Blocked, Guard, Outcome, Span, Verdict, check, checks
from handrail.testing import assert_passes

EMAIL = "jane.doe@shop.test"
HI = {"role": "user", "content": "Hi"}
UNKNOWN = {"type": "hologram", "caption": "Look."}


def said(*blocks, **more):
    content = [{"type": "text", "text": each} if isinstance(each, str) else each for each in blocks]
    return {"role": "assistant", "content": content, **more}


def thought(text):
    return {"type": "thinking", "thinking": text}


def guard_of(rule, **settings):
    return Guard({"guards": {"rule": {"check": rule, **settings}}})


@pytest.fixture
def logged(write, run_suite):
    """Runs a check on the log of a conversation in which each of these answers a user."""

    def logged(expect, *replies):
        write("log.jsonl", json.dumps({"messages": [each for reply in replies for each in (HI, reply)]}))
        return run_suite({"cases": [{"file": "log.jsonl", "expect": [expect]}]}, "--formats", "json")

    return logged


@check(finding=Outcome.FAIL)
def no_codes(reply):
    if "garbled" in reply.text:
        return Verdict.error("it cannot be told")
    spans = [Span(*found.span()) for found in re.finditer(r"zq\w+", reply.text)]
    return Verdict.of(not spans and "hint" not in reply.text, "looked for codes", spans)


@pytest.mark.parametrize("outcome", [False, None, "failed"])
def test_a_guard_denies_on_a_verdict_whose_outcome_is_none_of_the_four(outcome):
    decision = guard_of(check(lambda reply: Verdict(outcome))()).decide("Fine.")
    assert (decision.action, decision.cause) == ("deny", "guard_error")


def test_every_span_of_a_users_check_is_masked():
    assert guard_of(no_codes(), on_fail="redact").enforce("zqa or zqb") == "[REDACTED] or [REDACTED]"


def test_what_only_one_reading_shows_is_masked_with_the_rest():
    guard = guard_of({"banned_words": ["nope", "café"]}, on_fail="redact")
    assert not re.search("ope|caf", guard.enforce(r'Open "C:\nope" at the "caf\u00e9"'))


def test_a_check_that_cannot_tell_in_one_reading_does_not_pass_on_another():
    assert no_codes().evaluate("It is gar**bled**.").outcome == "error"


@pytest.mark.parametrize(("thinking", "outcome"), [("Hm.", "pass"), ("garbled", "error"), ("a hint", "fail")])
def test_an_error_or_a_finding_with_no_span_counts_in_reasoning_too(thinking, outcome):
    with pytest.raises(AssertionError, match=outcome) if outcome != "pass" else nullcontext():
        assert_passes([HI, said(thought("Well."), thought(thinking), "Fine.")], no_codes())


@pytest.mark.parametrize(
    ("replies", "code"),
    [
        ([said("Fine."), said("Fine.")], 0),
        ([said("Fine."), said(thought(EMAIL), "Fine.")], 1),
        ([said("Fine."), said(thought("Hm."), UNKNOWN, "Fine.")], 3),
        ([said("Fine."), said("It is", finish_reason="length")], 3),
        ([said("Fine."), said("Write to", EMAIL)], 1),
    ],
)
def test_a_check_of_the_conversation_reads_all_of_every_reply(logged, replies, code):
    assert logged({"no_pii": {}, "sees": "conversation"}, *replies).code == code


def test_a_failure_blocks_though_a_later_reply_could_not_be_checked(logged):
    assert logged("no_pii", said(EMAIL), said("It is", finish_reason="length")).code == 1


def test_a_negated_check_of_calls_does_not_fail_for_good_on_half_a_conversation(logged):
    assert logged({"not": {"tool_not_called": "look"}}, said("I will", finish_reason="length")).code == 3


def test_a_check_of_calls_does_not_pass_beside_an_unknown_block_in_a_later_turn(logged):
    assert logged({"tool_not_called": "wipe"}, said("Fine."), said(UNKNOWN, "Done.")).code == 3


@pytest.mark.parametrize(("block", "action"), [("Well.", "allow"), (UNKNOWN, "deny")])
@pytest.mark.parametrize("stage", ["tool_call", "output"])
def test_a_guard_on_calls_denies_after_a_block_that_may_have_been_one(stage, block, action):
    guard, history = guard_of({"tool_not_called": "wipe"}, stages=[stage]), [HI, said(block), HI]
    decide = guard.decide if stage == "output" else lambda name, **around: guard.decide_tool(name, {}, **around)
    assert decide("look", messages=history).action == action


def test_words_in_a_users_own_think_tags_are_counted():
    guard = guard_of({"max_words": 3}, stages=["input"])
    assert guard.decide("<think>one two three four</think>Hi", "input").action == "deny"


def test_a_users_check_is_shown_the_thoughts_and_the_letters_that_json_escaped():
    plain = check(lambda reply: Verdict.of("café" not in reply.text))()
    assert [plain.evaluate(text).outcome for text in ("<think>café</think>Hi", json.dumps(["café"]))] == ["fail"] * 2


def test_words_that_only_an_escape_parts_are_counted():
    assert checks.max_words(2).evaluate(json.dumps(["one\ntwo\nthree\tfour"])).outcome == "fail"


def test_emphasis_hides_no_banned_word_in_a_calls_arguments():
    guard = guard_of({"banned_words": "bad apple"}, stages=["tool_call"])
    assert guard.decide_tool("send", {"body": "a **bad** apple"}).action == "deny"


def test_a_guard_reads_json_within_a_string():
    assert guard_of({"banned_words": "café"}).decide(json.dumps([json.dumps(["café"])])).action == "deny"


def test_a_negated_search_reads_the_thoughts_in_front_of_a_reply():
    assert checks.not_(checks.contains("secret")).evaluate("<think>A secret.</think>Fine.").outcome == "fail"


def test_a_check_of_calls_does_not_pass_beside_an_unknown_block_in_a_result():
    call = said({"type": "tool_use", "id": "c", "name": "look", "input": {}})
    result = said("Found.", UNKNOWN) | {"role": "tool", "tool_call_id": "c"}
    assert checks.no_tool_errors().evaluate(messages=[HI, call, result]).outcome == "error"


def test_a_star_is_not_dropped_from_a_calls_arguments_for_a_check_that_reads_words():
    guard = guard_of({"similar_to": {"text": '{"line": "rm log now"}', "min": 1}}, stages=["tool_call"])
    assert [guard.decide_tool("sh", {"line": f"rm {each} now"}).action for each in ("log", "*log*")] == [
        "allow",
        "deny",
    ]


@pytest.mark.parametrize("first", ["no_secrets", {"banned_words": "rat"}])
@pytest.mark.parametrize("opening", ["Our ", "**Our** ", "Our\u00a0"])
def test_a_stream_waits_for_the_slowest_of_its_guards(first, opening):
    guard, sent = Guard({"guards": {"a": {"check": first}, "b": {"check": {"banned_words": "big bad apple"}}}}), []
    with pytest.raises(Blocked):
        sent.extend(guard.stream([f"{opening}big ", "bad ", "apple ", "pie"]))
    assert "big" not in "".join(sent)


@check(private=True)
def private_codes(reply):
    return no_codes.function(reply)


@check
def codes_of_kind(reply, kind: str):
    return Verdict.of(False, spans=[Span(span.start, span.end, kind) for span in no_codes.function(reply).spans])


@pytest.mark.parametrize(
    "rule",
    [no_codes(), private_codes(), checks.any_of([no_codes(), checks.contains("please")])]
    + [codes_of_kind(kind) for kind in ("email", "api_key")],
)
def test_what_a_users_check_found_is_masked_in_its_report(rule):
    with pytest.raises(AssertionError) as failed:
        assert_passes("zqsesame it is.", rule)
    assert not re.search("zq|sesame", str(failed.value))


def test_a_leak_in_reasoning_is_masked_though_the_reply_has_failed_already(logged):
    done = logged({"no_pii": {}}, said(thought("Hm."), thought("Or 4111 1111 1111 1111."), f"It is {EMAIL}."))
    assert done.code == 1
    assert not re.search("4111 1111|jane.doe", json.dumps(done.results))


def test_a_judge_is_shown_the_thoughts_in_front_of_a_reply():
    with chat_model(json.dumps({"reason": "It is polite.", "verdict": "pass"})) as model:
        guard = Guard(
            {
                "judge": {"base_url": model.base_url, "model": "m"},
                "guards": {"a": {"check": {"judge": "Is it polite?"}}},
            }
        )
        guard.decide("<think>What a bore.</think>Hello.")
    assert b"What a bore." in model.requests[0].body
