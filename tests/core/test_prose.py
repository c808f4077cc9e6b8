import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail.core import prose

PIECES = [*"ab1A .,!?\n\t-–—…)|*#\0é保。’$\u00a0\u0301\ud83d", "1. ", "12) ", "...", "--", "Dr.", "\r\n"]
texts = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("", 0),
        ("I don't know, and you don’t either.", 7),
        ("It costs $25,000.50 in the U.S., e.g. in Ohio.", 9),
        ("A well-known case", 3),
        ("See https://shop.test/a-b?c=1.5 or mail desk@shop.test", 5),
        ("Wait...what… really…now", 4),
        ("yes—no--maybe – so - there", 5),
        ("pages 10–20 on London–Paris", 5),
        ("Steps:\n1. Call us\n  2) Wait\n- Done\n• Really", 6),
        ("42.", 1),
        ("Pick 1. Then go.", 4),
        ("## Title **bold** 🙂 !", 2),
        ("|a|b|\n|---|---|", 2),
        ("保险很好。", 4),
        ("iPhoneを買う", 4),
        ("안녕하세요 여러분", 2),
        ("cafe\u0301s\u00a0नमस्ते мир", 3),
    ],
)
def test_words_are_counted_as_a_person_counts_them(text, count):
    assert prose.count_words(text) == len(prose.words(text)) == count


@pytest.mark.slow
@settings(derandomize=True, max_examples=400)
@given(texts)
def test_the_fast_count_agrees_with_the_words(text):
    assert prose.count_words(text) == len(prose.words(text))
