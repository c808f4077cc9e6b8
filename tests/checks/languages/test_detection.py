"""The texts and their labels are model-written."""

from handrail import Message, Reply
from handrail.checks import languages


def test_ten_languages_are_supported():
    assert languages.supported() == ("en", "de", "es", "fr", "it", "ja", "ko", "nl", "pt", "zh")


def test_the_conversation_decides_for_a_reply_that_is_too_short():
    asked = [Message("user", "Wie hoch ist meine Selbstbeteiligung?")]
    assert languages.language_of(Reply("500.", messages=asked)) == "de"
    assert languages.language_of(Reply("500.")) is None


def test_an_unsupported_language_is_named_with_the_judge_to_use():
    verdict = languages.unreadable(Reply("Samahani, siwezi kukusaidia na ombi hilo."), "common", "no_fabrication")
    assert verdict.outcome == "error"
    assert "Swahili" in verdict.reason and "no_fabrication" in verdict.reason
