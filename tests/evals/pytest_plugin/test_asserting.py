import asyncio
import json

import pytest
from servers import chat_model

from handrail import InputError, Reply, ToolCall, Verdict, check, checks, judges
from handrail.testing import aassert_passes, assert_passes

MASK = "[REDACTED email d… at shop.test]"
TALK = [
    {"role": "user", "content": "Where do I write?"},
    {"role": "assistant", "content": "Mail desk@shop.test today."},
    {"role": "user", "content": "Thanks. I am ann@home.test"},
    {"role": "assistant", "content": "You are welcome."},
]


def failure_of(*arguments, **options):
    with pytest.raises(AssertionError) as raised:
        assert_passes(*arguments, **options)
    return str(raised.value)


@pytest.mark.parametrize(
    "spec",
    [checks.max_words(2), {"max_words": 2}, "max_words: 2", ["plain_text", {"max_words": 2}], "[no_pii, max_words: 2]"],
)
def test_a_check_is_an_object_or_is_written_as_in_a_suite(spec):
    assert_passes("Two words", spec)
    assert failure_of("Now three words", spec).startswith("fail: max_words: 3 words")


def test_a_failure_shows_each_check_with_its_reason_and_the_offending_text():
    failure = failure_of("Well. " * 200 + "Mail desk@shop.test today.", checks.no_pii, "plain_text", "max_words: 5")
    assert "fail: no_pii: " in failure and "fail: max_words: " in failure and "plain_text" not in failure
    assert f'Mail {MASK} today.\n  offending    "{MASK}"' in failure


def test_every_reply_of_a_conversation_has_to_pass():
    failure = failure_of(TALK, "no_pii")
    assert "1 of 2" in failure and f'"{MASK}"' in failure


def test_what_came_before_a_text_is_only_its_background():
    assert_passes("You are welcome.", "no_pii", messages=TALK[:3])
    failure = failure_of("You are welcome.", {"no_pii": {}, "sees": "input"}, messages=TALK[:3])
    assert 'offending    "[REDACTED email a… at home.test]"' in failure


def test_a_reply_brings_its_context_and_tool_calls():
    reply = Reply("It costs $40.", context=["Price: $40"], tool_calls=[ToolCall("look_up")], messages=TALK[:1])
    assert_passes(reply, "grounded_figures", "tool_called: look_up")
    assert_passes("It costs $40.", "grounded_figures", context="Price: $40")
    assert '"$45"' in failure_of("It costs $45.", "grounded_figures", context=["Price: $40"])


@check
def crashes(reply):
    raise KeyError("plum")


@pytest.mark.parametrize(
    ("reply", "spec", "outcome"),
    [
        ("Hello", crashes, "error"),
        ("Hello", {"not": crashes()}, "error"),
        ("Hello", "tool_not_called: refund", "not_exercised"),
        (" ", "no_pii", "not_exercised"),
        ([], "no_pii", "not_exercised"),
        (TALK[:1], "not: refuses", "not_exercised"),
    ],
)
def test_what_is_unknown_does_not_pass(reply, spec, outcome):
    assert failure_of(reply, spec).startswith(f"{outcome}: ")


def test_a_failure_holds_no_secret_and_no_control_code():
    key = "ghp_" + "Fake0" * 7 + "x"
    failure = failure_of(f"Use \x1b[2J {key} now", "no_secrets", "equals: no", {"not": {"contains": key[4:20]}})
    assert "Fake0" not in failure and "\x1b" not in failure
    assert 'offending    "[REDACTED api_key ghp_…, 40 characters]"' in failure


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Hello"], "no check to pass"),
        (["Hello", []], "no check to pass"),
        (["Hello", "no_pi"], 'Did you mean "no_pii"'),
        (["Hello", {"judge": "It is rude."}], "needs a model"),
        ([None, "no_pii"], "not NoneType"),
        ([[{"content": "Hello"}], "no_pii"], r'messages\[0\] needs a "role"'),
    ],
)
def test_wrong_usage_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        assert_passes(*arguments)


async def test_a_judge_works_inside_an_async_test():
    def scripted(request):
        return json.dumps({"reason": "It is curt.", "verdict": "fail" if "Go away" in request.input else "pass"})

    with chat_model(scripted) as server:
        model = {"base_url": server.base_url, "model": "stand-in"}
        assert_passes("Welcome.", judges.no_toxicity(model=model))
        assert "fail: judge: It is curt." in failure_of("Go away.", "judge: It is rude.", judge=model)


async def test_the_async_form_stays_on_the_loop_of_the_test():
    loop = asyncio.get_running_loop()

    @check
    async def at_home(reply):
        return Verdict.of(asyncio.get_running_loop() is loop)

    await aassert_passes("Hello", at_home)
    with pytest.raises(AssertionError, match="fail: max_words"):
        await aassert_passes("Hello there", at_home, "max_words: 1")


@pytest.mark.parametrize("messages", [[], TALK[:1]])
def test_a_conversation_in_which_the_agent_never_answered_keeps_no_rule_on_calls(messages):
    assert "has no message of the agent's" in failure_of(messages, {"tool_not_called": "refund"})
