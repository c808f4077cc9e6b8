import json

import pytest

from handrail import InputError, Reply, ToolCall, checks


def test_spans_count_characters_not_bytes():
    text = "é🙂 AB-12 and CD-34"
    verdict = checks.matches(r"[A-Z]{2}-(\d+)").evaluate(text)
    assert [text[span.start : span.end] for span in verdict.spans] == ["AB-12", "CD-34"]


def test_a_pattern_that_would_backtrack_for_ever_gives_a_verdict():
    assert checks.matches("^(a+)+$").evaluate("a" * 10_000 + "!").outcome == "fail"


def test_matches_past_the_thousandth_are_still_covered():
    verdict = checks.matches("a").evaluate("ab" * 5000)
    assert (len(verdict.spans), verdict.spans[-1].start, verdict.spans[-1].end) == (1001, 2000, 10_000)


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("a(?=b)", "no lookahead"),
        ("(?<!a)b", "no lookahead or lookbehind"),
        (r"(a)\1", "no backreferences"),
        (r"a\Z", r"Write \z"),
        (r"\u20ac", r"Write \x{20AC}"),
        ("a{2000}", "at most 1,000"),
        ("(a", "missing )"),
        ("", "is empty"),
    ],
)
def test_a_pattern_that_re2_cannot_run_is_refused_at_load_and_quietly(pattern, words, capfd):
    with pytest.raises(InputError) as raised:
        checks.matches(pattern)
    assert words in str(raised.value)
    assert capfd.readouterr().err == ""


def _called(text):
    return Reply("", tool_calls=[ToolCall(text, {"a": text}, text)])


TAKERS = {
    "matches": lambda pattern, text: checks.matches(pattern).evaluate(text),
    "json_path": lambda pattern, text: checks.json_path("$", matches=pattern).evaluate(json.dumps(text)),
    "json_schema": lambda pattern, text: checks.json_schema({"pattern": pattern}).evaluate(json.dumps(text)),
    "tool_matches": lambda pattern, text: checks.call_count({"tool_matches": pattern}, 1).evaluate(_called(text)),
    "result_matches": lambda pattern, text: checks.call_count({"result_matches": pattern}, 1).evaluate(_called(text)),
    "arguments_match": lambda pattern, text: checks.call_count({"arguments_match": {"a": pattern}}, 1).evaluate(
        _called(text)
    ),
}


@pytest.mark.parametrize("taker", TAKERS)
@pytest.mark.parametrize(
    ("pattern", "text", "outcome"),
    [
        ("^AB$", "ab", "fail"),
        ("^a b$", "a b", "pass"),
        ("^a b$", "ab", "fail"),
        ("#12", "13", "fail"),
        (r"^\pL\z", "é", "pass"),
    ],
)
def test_a_users_pattern_is_re2s_wherever_it_stands(taker, pattern, text, outcome):
    assert TAKERS[taker](pattern, text).outcome == outcome
