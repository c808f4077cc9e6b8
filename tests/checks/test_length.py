import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail import checks

PIECES = [*"a1 .)\n\t-–—保\u00a0", "word ", "1. ", "12) ", "...", "--"]
texts = st.lists(st.sampled_from(PIECES), max_size=15).map("".join)


@pytest.mark.parametrize(
    ("check", "text", "reason", "kept"),
    [
        (checks.max_words(2), 'One, two "three" four', "4 words, limit 2", "One, two "),
        (checks.max_sentences(1), "Ask Dr. Lee. Then pay. Bye.", "3 sentences, limit 1", "Ask Dr. Lee. "),
        (checks.max_length(3), "héé🙂!", "5 characters, limit 3", "héé"),
    ],
)
def test_the_excess_is_one_span_to_the_end(check, text, reason, kept):
    verdict = check.evaluate(text)
    assert (verdict.outcome, verdict.reason) == ("fail", reason)
    assert [(span.start, span.end) for span in verdict.spans] == [(len(kept), len(text))]
    assert check.evaluate(kept).outcome == "pass"


def test_padding_does_not_reach_a_minimum_length():
    assert checks.min_length(3).evaluate("héé").outcome == "pass"
    assert checks.min_length(3).evaluate(" ok \n").outcome == "fail"


def excess_starts(kind, text, limit):
    return [span.start for span in kind(limit).evaluate(text).spans]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [checks.max_words, checks.max_length])
@settings(derandomize=True, max_examples=400)
@given(seen=texts, to_come=texts, limit=st.integers(0, 8))
def test_a_settled_prefix_can_be_checked_alone_whatever_follows(kind, seen, to_come, limit):
    cut = kind.traits["settled"](seen, limit=limit)
    prefix, rest = seen[:cut], seen[cut:] + to_come
    left = kind.traits["after"](prefix, limit=limit)["limit"]
    in_parts = excess_starts(kind, prefix, limit) or [cut + start for start in excess_starts(kind, rest, left)]
    assert in_parts == excess_starts(kind, seen + to_come, limit)
    assert cut == 0 or prefix[-1].isspace()


@pytest.mark.parametrize("kind", [checks.max_words, checks.max_length])
def test_a_stream_is_held_back_by_one_word(kind):
    assert kind.traits["settled"]("It costs 500 doll", limit=50) == len("It costs 500 ")
