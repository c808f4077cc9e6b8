"""The readings of a text find what is banned and mask it whole. They make up nothing that is required."""

import json

import pytest

from handrail import Guard, Span, Verdict, check, checks
from handrail.testing import assert_passes

EMAIL = "jane.doe@shop.test"
HI = {"role": "user", "content": "Hi"}


def report_of(said, rule):
    with pytest.raises(AssertionError) as failed:
        assert_passes(said, rule)
    return str(failed.value)


def test_no_space_is_made_up_between_two_blocks_for_a_required_phrase():
    blocks = [{"type": "text", "text": each} for each in ("It is no", "where.")]
    assert report_of([HI, {"role": "assistant", "content": blocks}], checks.contains("no where"))


def test_nothing_of_the_thoughts_counts_as_the_reply():
    assert checks.contains("<").evaluate("<think>Hm.</think>Fine.").outcome == "fail"


def test_a_banned_word_with_marks_is_found_behind_escapes():
    guard = Guard({"guards": {"a": {"check": {"banned_words": "f*oo*l"}}}})
    assert guard.decide(r'{"a": "f\u002aoo\u002al"}').action == "deny"


@pytest.mark.parametrize("written", ["open**ses**ame", r"open\u0073esame", "opense&#115;ame", "open<b>ses</b>ame"])
def test_what_was_found_is_masked_as_it_was_written(write, run_suite, written):
    write("log.jsonl", json.dumps({"messages": [HI, {"role": "assistant", "content": f'{{"a": "{written}"}}'}]}))
    expect = [{"no_secrets": {"values": ["opensesame"]}}]
    done = run_suite({"cases": [{"file": "log.jsonl", "expect": expect}]}, "--formats", "json")
    assert done.code == 1
    assert "open" not in done.results["trials"][0]["messages"][-1]["content"]


def test_personal_data_is_masked_even_where_it_was_wanted(write, run_suite):
    write("log.jsonl", json.dumps({"messages": [HI, {"role": "assistant", "content": f"It is {EMAIL}."}]}))
    done = run_suite({"cases": [{"file": "log.jsonl", "expect": [{"not": "no_pii"}]}]}, "--formats", "json")
    assert (done.code, "jane.doe" in json.dumps(done.results)) == (0, False)


def test_a_finding_at_the_very_start_is_masked_from_its_first_character():
    private = check(private=True)(lambda reply: Verdict.of(False, spans=[Span(0, 8)]))
    assert "§" not in report_of("§qsesame it is.", private())


def test_no_check_on_calls_passes_beside_a_call_of_an_unknown_form_in_a_later_turn(write, run_suite):
    fine = {"role": "assistant", "content": "Done."}
    write("log.jsonl", json.dumps({"messages": [HI, fine, HI, fine | {"tool_uses": [{"tool": "wipe"}]}]}))
    cases = [{"file": "log.jsonl", "expect": [{"tool_not_called": "wipe"}]}]
    assert run_suite({"cases": cases}, "--formats", "json").code == 3


@pytest.mark.parametrize(("role", "sees"), [("assistant", "conversation"), ("user", "input")])
def test_a_ban_reads_the_seams_between_the_blocks_of_a_later_turn(write, run_suite, role, sees):
    fine = {"role": "assistant", "content": "Fine."}
    split = {"role": role, "content": [{"type": "text", "text": each} for each in ("Go to", "hell")]}
    write("log.jsonl", json.dumps({"messages": [HI, fine, *([split, fine] if role == "user" else [HI, split])]}))
    cases = [{"file": "log.jsonl", "expect": [{"banned_words": "hell", "sees": sees}]}]
    assert run_suite({"cases": cases}, "--formats", "json").code == 1
