"""Tool results and arguments that hold JSON as text."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail import Guard

STAGES = ["tool_call", "tool_result"]


def redacting(check):
    return Guard({"guards": {"it": {"check": check, "stages": STAGES, "on_fail": "redact"}}})


WORDS = redacting({"banned_words": ["damn", "дурак"]})


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["damn", "дурак", "fine", "café", "🙂", '"']), max_size=6), st.sampled_from("\n\t\r "))
def test_redacting_json_is_the_same_as_redacting_the_text_inside_it(words, gap):
    text = gap.join(words)
    once, twice = json.dumps({"body": text}), json.dumps([json.dumps(text)])
    expected = WORDS.enforce(text, "tool_result")
    assert json.loads(WORDS.enforce(once, "tool_result")) == {"body": expected}
    assert json.loads(json.loads(WORDS.enforce(twice, "tool_result"))[0]) == expected
    assert json.loads(WORDS.enforce_tool("post", {"json": once})["json"]) == {"body": expected}
    assert "".join(WORDS.stream(once, "tool_result")) == WORDS.enforce(once, "tool_result")


@pytest.mark.parametrize(
    ("check", "text", "expected"),
    [
        ("no_pii", r'"Mail:\ndesk@shop.test"', r'"Mail:\n[REDACTED]"'),
        ({"allowed_links": ["shop.test"]}, r'"https:\/\/other.test\/a"', '"[REDACTED]"'),
        ({"banned_words": ["rat"]}, r'"C:\rat"', r'"C:\[REDACTED]"'),
        ({"banned_words": ["rat"]}, r"C:\brat", r"C:\brat"),
    ],
)
def test_both_readings_of_a_backslash_are_checked(check, text, expected):
    assert redacting(check).enforce(text, "tool_result") == expected
