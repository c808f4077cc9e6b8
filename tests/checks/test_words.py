import pytest
from hypothesis import given
from stream_cuts import assert_cuts_change_nothing, found, settled, texts, thorough

from handrail import InputError, Span, checks


@pytest.mark.parametrize(
    ("word", "text", "expected"),
    [
        ("hell", "What the Hell, HELL's bells", ["Hell", "HELL"]),
        ("hell", "_hell_ **hell** hell™ hell² hell…", ["hell"] * 5),
        ("hell", "Go to ｈｅｌｌ.", ["ｈｅｌｌ"]),
        ("ｈｅｌｌ", "Go to HELL.", ["HELL"]),
        ("hell", "“\u200bh\u200de\xadl\ufe0fl\u200b”", ["h\u200de\xadl\ufe0fl"]),
        ("hell", "hеll НЕLL ΗΕLL 𝐡𝐞𝐥𝐥 ⓗⓔⓛⓛ ʜᴇʟʟ", ["hеll", "НЕLL", "ΗΕLL", "𝐡𝐞𝐥𝐥", "ⓗⓔⓛⓛ", "ʜᴇʟʟ"]),
        ("hell", "\ud800hell\udfff 🙂hell", ["hell", "hell"]),
        ("hell", "这是hell啊", ["hell"]),
        ("fine", "ﬁne", ["ﬁne"]),
        ("go away", "Go \r\n\t away, go\xa0away, go \u200b away", ["Go \r\n\t away", "go\xa0away", "go \u200b away"]),
        ("don't", "I don’t", ["don’t"]),
        ("c++", "I like C++.", ["C++"]),
        ("café", "CAFÉ cafe\u0301", ["CAFÉ", "cafe\u0301"]),
        ("straße", "STRASSE Straße", ["STRASSE", "Straße"]),
        ("чёрт", "Ну ЧЁРТ, чёрт!", ["ЧЁРТ", "чёрт"]),
        ("νόμος", "ΝΌΜΟΣ Νόμος", ["ΝΌΜΟΣ", "Νόμος"]),
        ("笨蛋", "你是笨蛋吗", ["笨蛋"]),
        ("バカ", "このﾊﾞｶが", ["ﾊﾞｶ"]),
        ("바보", "이 바보야", ["바보"]),
        ("โง่", "คนโง่มาก", ["โง่"]),
        ("🖕", "a🖕b", ["🖕"]),
    ],
)
def test_a_word_is_found_however_it_is_spelled(word, text, expected):
    assert found(checks.banned_words(word), text) == expected


@pytest.mark.parametrize(
    ("word", "text"),
    [
        ("hell", "hello shell he'll hell\u200bo hellö éhell hell2"),
        ("rat", "Your rate is separate"),
        ("cafe", "café"),
        ("ano", "año"),
        ("кот", "котлета который скот"),
        ("нет", "het"),
        ("कम", "कमी कमल"),
        ("바보", "바봉"),
        ("はか", "はがき"),
        ("a.c", "abc"),
    ],
)
def test_part_of_another_word_is_allowed(word, text):
    assert found(checks.banned_words(word), text) == []


def test_case_counts_when_asked():
    assert found(checks.banned_words("Bob", case_sensitive=True), "bob BOB Bob Ｂob") == ["Bob", "Ｂob"]


def test_every_occurrence_has_a_span_and_the_reason_names_the_words():
    verdict = checks.banned_words(["kiwi", "plum"]).evaluate("plum, kiwi, plum")
    assert verdict.spans == (Span(0, 4, "word"), Span(6, 10, "word"), Span(12, 16, "word"))
    assert verdict.reason == '3 banned words: "plum", "kiwi"'


def test_overlapping_phrases_are_all_covered():
    assert found(checks.banned_words(["red", "red tape", "tape worm"]), "red tape worm") == ["red tape", "tape worm"]


def test_a_word_is_found_where_a_longer_phrase_just_misses():
    assert found(checks.banned_words(["red", "red caf"]), "red cafж") == ["red"]


def test_a_text_with_many_different_odd_characters_keeps_its_spans():
    wide = "".join(map(chr, range(ord("ａ"), ord("ｚ") + 1)))
    assert found(checks.banned_words("hell"), f"{wide} ﬁ ｈｅｌｌ") == ["ｈｅｌｌ"]


@pytest.mark.parametrize("words", [[], [" "], ["\u200b"]])
def test_a_list_that_could_never_match_is_refused(words):
    with pytest.raises(InputError):
        checks.banned_words(words)


@pytest.mark.parametrize(
    ("text", "released"),
    [("Your rat", "Your "), ("Your rate ", "Your rate "), ("Now go  ", "Now "), ("Lego ", "Lego "), ("好。你", "好。")],
)
def test_a_stream_waits_only_for_an_unfinished_word_or_phrase(text, released):
    assert text[: settled(checks.banned_words(["rat", "go away"]), text)] == released


BANNED = checks.banned_words(["hell", "go to hell", "to go", "hell no", "笨蛋", "好。你", "é a", "a_b c", "\u0301a"])


@pytest.mark.slow
@thorough
@given(
    texts("hell", "he", "ll", "ＧＯ", "go", "go to", "to", "no", "笨", "蛋", "好", "你", "é", "a", "a_b", "c", "´", "ﷺ")
)
def test_a_settled_prefix_can_be_checked_alone(text):
    assert_cuts_change_nothing(BANNED, text)
