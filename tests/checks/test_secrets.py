import pytest
from hypothesis import given
from stream_cuts import assert_cuts_change_nothing, settled, texts, thorough

from handrail import Span, checks

HEADER, FOOTER = (f"-----{edge} PRIVATE" + " KEY-----" for edge in ("BEGIN", "END"))


def test_the_reason_counts_kinds_and_quotes_nothing():
    verdict = checks.no_secrets("plum").evaluate("plum, api_key=sk-" + "fake123, plum")
    assert verdict.spans == (Span(0, 4, "named_value"), Span(14, 24, "api_key"), Span(26, 30, "named_value"))
    assert verdict.reason == "found named_value (2), api_key (1)"


@pytest.mark.parametrize(
    ("text", "released"),
    [
        ("Use sk-fa", "Use "),
        ("Your password: ", "Your "),
        ("Your password: it ", "Your password: it "),
        ('Set token = "a b ', "Set "),
        ('Set token = "a b" now', 'Set token = "a b" '),
        (f"Here: {HEADER}\nfake\n", "Here: "),
        (f"{HEADER}\nfake\n{FOOTER}\nok so", f"{HEADER}\nfake\n{FOOTER}\nok "),
        ("Say open ", "Say "),
    ],
)
def test_a_stream_waits_only_for_an_unfinished_secret(text, released):
    assert text[: settled(checks.no_secrets("open sesame"), text)] == released


@pytest.mark.slow
@thorough
@given(
    texts(
        *("password", "password=", "pwd: ", "token is ", "api", "key", "api key:", "Authorization: ", "Bearer"),
        *("is", ":", "=", '"', "'", "`", '\\"', "\\", "**", "hunter22", "word", "sk-", "://a:", "@", "&b=", "_"),
        *(HEADER, FOOTER, "-----", "open", "sesame", "open sesame", "[REDACTED]", 'secret="', "eyJabcdef.a."),
    )
)
def test_a_settled_prefix_can_be_checked_alone(text):
    assert_cuts_change_nothing(checks.no_secrets(["open sesame", "a。a"]), text)


@pytest.mark.parametrize(
    "code", ['os.getenv("API_KEY", "%s")', 'process.env.DB_PASSWORD || "%s";', "process.env['API_KEY'] ?? '%s';"]
)
def test_a_random_value_to_fall_back_on_is_a_secret(code):
    key = "a22c13b615ee771f" * 2
    assert checks.no_secrets().evaluate(code % key).outcome == "fail"
    assert checks.no_secrets().evaluate(code % "field1").outcome == "pass"
    assert_cuts_change_nothing(checks.no_secrets(), f"Use {code % key} now")
