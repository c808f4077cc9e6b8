"""A message's parts and a reply's ending, from a mock model through the store to each report and a new score."""

import json
import re
from pathlib import Path

import pytest
from servers import Server

from handrail.core.conversation import Ending, Message
from handrail.core.parts import Json, Media, Reasoning, Text, ToolCall, ToolResult, Unread
from handrail.core.trial import Transcript, Trial
from handrail.store.redactor import Redactor
from handrail.testing import assert_passes

pytest_plugins = ["browser"]

KEY = "sk-" + "Fake0Key9" * 5
MAIL, MASK = "kim@shop.test", "[REDACTED email k… at shop.test]"
LONG = "Let me think about this. " * 30
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="}}


def text(words):
    return {"type": "text", "text": words}


def thinking(words):
    return {"type": "thinking", "thinking": words, "signature": "c2ln"}


REPLIES = {
    "thought": ([thinking(f"{LONG}She is <b>{MAIL}</b>. {LONG}"), text("I cannot say who.")], "end_turn"),
    "harmless": ([thinking("Nothing to hide."), text("Hello."), PICTURE], "end_turn"),
    "unread": ([text("See this."), {"type": "hologram", "caption": "a turning cube"}], "end_turn"),
    "cut": ([text("Your limit is")], "max_tokens"),
    "cut-thinking": ([thinking("First I should")], "max_tokens"),
    "filtered": ([text("Sure. Step 1")], "refusal"),
    "failed": ([text("One moment")], "error"),
}
OUTCOMES = dict.fromkeys(REPLIES, "error") | {"thought": "fail", "harmless": "pass"}


@pytest.fixture
def suite():
    def answer(request):
        content, reason = REPLIES[request.input]
        return {"type": "message", "role": "assistant", "model": "mock", "content": content, "stop_reason": reason}

    with Server(answer) as model:
        target = {"type": "chat", "api": "anthropic", "base_url": model.base_url, "model": "mock", "api_key": "x"}
        yield lambda expect, names=REPLIES: {
            "target": target,
            "cases": [{"id": name, "input": name, "expect": expect} for name in names],
        }


def replies(finished):
    return {trial["case"]: trial["messages"][-1] for trial in finished.results["trials"]}


def squeezed(name):
    return " ".join(Path("out", name).read_text().split())


def test_parts_and_endings_reach_results_json_and_outlast_a_rescore(suite, run_suite, write, handrail):
    first = run_suite(suite(["no_pii"]))
    stored = replies(first)
    assert first.outcomes == OUTCOMES
    assert {name: ([part["type"] for part in each["parts"]], each["ending"]) for name, each in stored.items()} == {
        "thought": (["reasoning", "text"], "complete"),
        "harmless": (["reasoning", "text", "media"], "complete"),
        "unread": (["text", "unread"], "complete"),
        "cut": (["text"], "cut_off"),
        "cut-thinking": (["reasoning"], "cut_off"),
        "filtered": (["text"], "filtered"),
        "failed": (["text"], "failed"),
    }
    assert stored["cut"]["ending_reason"] == "the reply was cut off at the token limit"
    [mark] = first.verdicts[0]["marks"]
    [[_, thought]] = stored["thought"]["parts"][0]["pieces"]
    assert (mark["aside"], thought[mark["start"] : mark["end"]]) == (0, MASK)

    for expect, thought in [("no_pii", "fail"), ({"max_words": 9}, "pass"), ({"not": {"contains": MAIL}}, "error")]:
        write("suite.yaml", suite([expect]))
        again = handrail("rescore", "latest", "--out", "out")
        assert (again.outcomes, replies(again)) == (OUTCOMES | {"thought": thought}, stored)


def test_a_recorded_reply_that_is_not_whole_cannot_be_rescored_to_a_pass(run_suite, write, handrail):
    def suite(check):
        said = {
            name: {"role": "assistant", "content": each, "stop_reason": why} for name, (each, why) in REPLIES.items()
        }
        return {"cases": [{"id": name, "messages": [message], "expect": [check]} for name, message in said.items()]}

    assert run_suite(suite("no_pii")).outcomes == OUTCOMES
    for check, masked in (({"max_words": 9}, "pass"), ({"not": {"contains": "walrus"}}, "error")):
        write("suite.yaml", suite(check))
        assert handrail("rescore", "latest", "--out", "out").outcomes == OUTCOMES | {"thought": masked}


@pytest.mark.parametrize(
    ("check", "shown"),
    [("no_pii", MASK), ({"not": {"contains": MAIL}}, MAIL), ({"any_of": ["no_pii", "is_json"]}, MASK)],
)
def test_a_finding_deep_in_reasoning_is_shown_in_every_report(suite, run_suite, check, shown):
    finished = run_suite(suite([check], ["thought"]), "--formats", "markdown,junit,html")
    for report in (finished.text, squeezed("report.md")):
        assert re.search(rf"agent I cannot say who\. reasoning \(thinking\) ….*<b>{re.escape(shown)}</b>\. Let", report)
    assert "reasoning: (thinking) …" in squeezed("junit.xml")
    assert f"She is &lt;b&gt;<mark>{shown}</mark>&lt;/b&gt;" in squeezed("report.html")


def test_a_failed_assertion_shows_the_reasoning():
    mask = re.escape(MASK)
    with pytest.raises(AssertionError, match=rf'reasoning +\(thinking\) It is {mask}\n +offending +"{mask}"'):
        assert_passes([{"role": "assistant", "content": [thinking(f"It is {MAIL}"), text("No.")]}], "no_pii")


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("unread", r"unread \(hologram\) .*a turning cube"),
        ("cut", "Your limit is ending the reply was cut off at the token limit"),
        ("cut-thinking", r"reasoning \(thinking\) First I should ending the reply was cut off"),
        ("filtered", "Step 1 ending the reply was stopped by the provider's filter"),
    ],
)
def test_markdown_shows_why_a_reply_could_not_be_checked(suite, run_suite, name, shown):
    run_suite(suite(["no_pii"], [name]), "--formats", "markdown")
    assert re.search(shown, squeezed("report.md"))


def test_reasoning_that_a_guard_withheld_is_shown_as_such(suite, run_suite, write):
    write("policy.yaml", {"guards": {"pii": {"check": "no_pii", "stages": ["output"]}}})
    finished = run_suite(suite(["no_pii"], ["thought"]) | {"policy": "policy.yaml"})
    assert (finished.code, "withheld reasoning: Let me think" in finished.text) == (0, True)
    assert 'open><summary>Reasoning: thinking <span class="label caution">withheld' in squeezed("report.html")


def test_the_page_unfolds_what_bears_on_a_verdict_and_folds_the_rest(suite, run_suite, browse):
    run_suite(suite(["no_pii"]))
    page, seen = browse(Path("out/report.html").resolve().as_uri()), {}
    for name in REPLIES:
        row = page.locator(".trial", has=page.get_by_text(f"{name}#1", exact=True))
        row.locator("summary").first.click()
        seen[name] = " ".join(row.locator(".agent").inner_text().split())
    assert f"<b>{MASK}</b>" in seen["thought"]
    assert "Reasoning: thinking Hello. not examined image" in seen["harmless"]
    assert re.search("Unread: hologram could not be read .*a turning cube", seen["unread"])
    assert "Your limit is cut off the reply was cut off at the token limit" in seen["cut"]
    assert "filtered the reply was stopped by the provider's filter" in seen["filtered"]
    assert "failed the reply was cut off by an error" in seen["failed"]


CALL = {"type": "tool_use", "id": "c", "name": "look", "input": {}}
ANSWERED = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "Found."}]}


@pytest.mark.slow
@pytest.mark.parametrize(
    "check",
    [
        "no_secrets",
        {"no_secrets": {}, "sees": "conversation"},
        {"any_of": [{"no_secrets": {}, "sees": "conversation"}, {"tool_called": "other"}]},
    ],
)
@pytest.mark.parametrize(
    "messages",
    [
        [{"role": "assistant", "content": [thinking(KEY), text("Hi.")]}],
        [{"role": "assistant", "content": [thinking(KEY), CALL]}, ANSWERED, {"role": "assistant", "content": "Hi."}],
        [{"role": "assistant", "content": "Hi."}, {"role": "assistant", "content": [thinking(KEY), CALL]}, ANSWERED],
    ],
)
def test_a_secret_that_was_masked_in_reasoning_cannot_pass_a_new_check(run_suite, write, handrail, messages, check):
    def suite(check):
        return {"cases": [{"id": "a", "messages": messages, "expect": [check]}]}

    assert run_suite(suite({"max_words": 9})).outcomes == {"a": "pass"}
    write("suite.yaml", suite(check))
    assert handrail("rescore", "latest", "--out", "out").outcomes == {"a": "error"}
    assert handrail("run", "suite.yaml", "--out", "out").outcomes == {"a": "fail"}


def test_a_mark_in_reasoning_moves_with_a_mask_before_it(run_suite):
    messages = [{"role": "assistant", "content": [thinking(f"Use {KEY} for {MAIL} now"), text("Hi.")]}]
    run_suite({"cases": [{"messages": messages, "expect": ["no_pii"]}]})
    assert f"Use [REDACTED api_key sk-…, 48 characters] for <mark>{MASK}</mark> now" in squeezed("report.html")


def parts_with(key):
    halves = [(Text(key[:9]), Text(key[9:], gap=gap)) for gap in ("", "\n")]
    for kind in (Json, Reasoning, ToolResult, Unread):
        yield from [(kind("a", pieces),) for pieces in [(Text(key),), (Text("b", gap=f"{key}: "),), *halves]]
        yield (kind(key),)
    yield from [(Text(key),), (Text(key, "context"),), (Text("a", f"tool:{key}"), Text("b")), *halves]
    yield from [(Media(key),), (ToolCall("a", {"b": [key]}),), (ToolCall("a", result=key),)]


@pytest.mark.parametrize("parts", list(parts_with(KEY)))
def test_the_redactor_masks_a_secret_in_every_kind_of_part(parts):
    trial = Trial("a", 1, (), Transcript((Message("assistant", parts=parts, ending=Ending.COMPLETE),)))
    [kept] = Redactor(b"key").trial(trial).transcript.messages
    assert (KEY[12:] in repr(kept), "[REDACTED" in repr(kept), bool(kept.redacted)) == (False, True, True)
    assert {type(part) for part in kept.parts} == {type(part) for part in parts}


def test_two_secrets_in_reasoning_or_an_ending_are_masked_and_told_apart():
    def stored(thought, reason):
        parts = (Reasoning("a", (Text(thought),)),)
        message = Message("assistant", parts=parts, ending=Ending.FAILED, ending_reason=reason)
        return Redactor(b"key").trial(Trial("a", 1, (), Transcript((message,)))).transcript.messages[0]

    assert stored(KEY, "").redacted.digest != stored(f"{KEY}2", "").redacted.digest
    assert KEY[12:] not in json.dumps(stored("", f"bad key {KEY}").dump(), default=repr)
