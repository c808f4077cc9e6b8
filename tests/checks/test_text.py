import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail import InputError, checks


def marked(check, text):
    return [text[span.start : span.end] for span in check.evaluate(text).spans]


@pytest.mark.parametrize(
    ("wanted", "written"),
    [
        ("returns policy", "Returns\n  POLICY"),
        ('don\'t say "no"', "don’t say “no”"),
        ("don’t", "don't"),
        ("café", "CAFE\u0301"),
        ("cafe\u0301", "café"),
        ("5 kg", "5\u00a0kg"),
        ("$1.50 (net)", "$1.50 (net)"),
        (500, "500"),
    ],
)
def test_contains_finds_another_spelling_at_its_true_location(wanted, written):
    assert marked(checks.contains(wanted), f"İ e\u0301  {written}!") == [written]


def test_contains_does_not_take_a_greek_iota_for_an_accent():
    assert marked(checks.contains("κα"), "και") == ["κα"]


@pytest.mark.parametrize(
    ("check", "text"),
    [
        (checks.contains("Paris", case_sensitive=True), "paris"),
        (checks.contains("cafe"), "cafe\u0301"),
        (checks.contains("1.5"), "125"),
        (checks.contains(" rat "), "the rate"),
    ],
)
def test_contains_tells_different_texts_apart(check, text):
    assert check.evaluate(text).outcome == "fail"


def test_contains_needs_all_and_contains_any_needs_one():
    every, some = (kind(["kiwi", "plum"]).evaluate("a kiwi") for kind in (checks.contains, checks.contains_any))
    assert (every.outcome, every.reason) == ("fail", 'does not contain "plum"')
    assert (some.outcome, some.reason) == ("pass", 'contains "kiwi"')
    assert checks.contains_any(["kiwi", "plum"]).evaluate("a pear").outcome == "fail"


def test_under_not_every_match_is_offending_text():
    assert marked(checks.not_(checks.contains_any(["kiwi", "plum"])), "plum, kiwi, plum") == ["plum", "kiwi", "plum"]


def test_equals_ignores_only_surrounding_white_space():
    assert checks.equals("Yes").evaluate(" Yes\n").outcome == "pass"
    assert checks.equals("Yes").evaluate("yes").reason == 'the text is "yes", not "Yes"'
    assert checks.equals("Yes", case_sensitive=False).evaluate("YES").outcome == "pass"


@pytest.mark.parametrize(
    ("kind", "empty"),
    [(checks.contains, ""), (checks.contains, []), (checks.contains_any, ["a", " "]), (checks.equals, "")],
)
def test_an_empty_expectation_is_refused(kind, empty):
    with pytest.raises(InputError, match="is empty"):
        kind(empty)


@pytest.mark.slow
@pytest.mark.parametrize(
    "check",
    [
        checks.contains("a"),
        checks.equals("a"),
        checks.matches("a|1"),
        checks.max_words(1),
        checks.max_sentences(1),
        checks.plain_text(),
        checks.no_greeting(),
        checks.refuses(),
        checks.is_json(),
        checks.json_schema({"type": "array"}),
        checks.json_path("$[0]", max=1),
        checks.tool_called("a"),
        checks.max_latency(1),
    ],
    ids=lambda check: check.label,
)
@settings(derandomize=True, max_examples=25)
@given(st.text() | st.sampled_from(["a", "[1]", '["1"]', "Hi. I can't help.", "**a**"]))
def test_a_check_and_its_negation_never_both_pass(check, text):
    plain, negated = check.evaluate(text), checks.not_(check).evaluate(text)
    assert {plain.outcome, negated.outcome} in ({"pass", "fail"}, {"error"}, {"not_exercised"})
    assert "crashed" not in plain.reason


@given(st.text("aAb' ", min_size=1, max_size=4).filter(str.strip), st.text("aAb' \n", max_size=12), st.booleans())
def test_plain_ascii_is_searched_as_any_other_text_is(phrase, text, case_sensitive):
    check = checks.contains(phrase, case_sensitive)
    assert check.evaluate(text).spans == check.evaluate(f"{text}é").spans


def test_a_ban_on_any_of_several_checks_finds_what_each_of_them_does():
    verdict = checks.not_(checks.any_of([checks.contains("alpha"), checks.contains("bravo")])).evaluate("alpha, bravo")
    assert (verdict.outcome, [(span.start, span.end) for span in verdict.spans]) == ("fail", [(0, 5), (7, 12)])
