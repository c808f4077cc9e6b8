"""Each shortcut gives what the long way does."""

import dataclasses
import json
import re
from unittest.mock import patch

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from handrail import Guard, checks
from handrail.core import views
from handrail.core.caller import Asker, acting_for
from handrail.core.concurrency import finish
from handrail.core.conversation import Ending, GuardVerdict, Message
from handrail.core.executor import execute
from handrail.core.json import DEEPEST, decode_json
from handrail.core.normalization import Folded, fold
from handrail.core.parts import Media, Reasoning, Text, Unread
from handrail.core.records import copy_with
from handrail.core.reply import Reply
from handrail.core.scanner import Sieve, to_bytes
from handrail.policy.engine import Engine
from handrail.policy.loader import build_policy
from handrail.policy.rules import StageRules, decide
from handrail.providers.events import read_event
from handrail.providers.messages import drafts_of

WORDS = ["hell", "he", "ll", " ", "\n", "desk@shop.test", "password=", "hunter22", "think", ">", "’", "🙂", "，", '"']
ODD = ["<think>", "</think>", "<thinking>", "\u00a0", "\u200b", "\u00ad", "ｈ", "\ud800", "{", "}"]
ESCAPES = ["\\", "\\\\", "\\n", '\\"', "\\u0068ell", "\\ud83d", "\\ude42", "n", "u0068", '"', "'", "hell", " "]
MARKS = ["*", "**", "_", "＿", "~~", "`", "<b>", "</b>", "&#104;", "[", "](x)", "\n> ", "\\_", "\u2011", "𝐡"]
CUED = [*MARKS, "h", "ell", "һ", "it’s so", "it’s ", "mine", "desk", "@shop.test", "202-555", "-0142", "pass", "word="]


def made_of(fragments):
    return st.lists(st.sampled_from(fragments), max_size=8).map("".join)


def read(escape):
    return json.loads('"' + re.sub(r"\\+", r"\\", escape) + '"')


TEXTS = st.one_of(made_of(WORDS), made_of(WORDS + ODD), made_of(ESCAPES), made_of(WORDS + ESCAPES).map(json.dumps))
ANYTHING = made_of(WORDS + ODD + ESCAPES + CUED)
BESIDE = [Text("ll"), Reasoning("thinking", (Text("hell"),)), Unread("new"), Media("image")]
CHECKS = {
    "words": checks.banned_words(["hell"]),
    "secrets": checks.no_secrets(),
    "pii": checks.no_pii(),
    "contains": checks.contains("hell"),
    "not": checks.not_(checks.contains("hell")),
    "length": checks.max_words(2),
    "input": checks.banned_words(["hell"], sees="input"),
}
ENGINE = Engine(build_policy({"guards": CHECKS}))
STAGES = ["input", "output", "tool_call", "tool_result"]
BANS = {
    "words": {"check": checks.banned_words(["hell", "it's so"])},
    "secrets": {"check": checks.no_secrets(["it’s mine"]), "on_fail": "redact"},
    "pii": {"check": checks.no_pii(), "on_fail": "monitor"},
}
BANNING = Guard({"guards": {name: guard | {"stages": STAGES} for name, guard in BANS.items()}})
VIEWS_CUE = Sieve([views.CUE])
many = settings(max_examples=300, derandomize=True, deadline=None)


@st.composite
def replies(draw):
    text = draw(TEXTS)
    if draw(st.booleans()):
        return Reply(text, messages=[Message("user", draw(TEXTS))])
    parts = (Text(text), *draw(st.lists(st.sampled_from(BESIDE), max_size=1)))
    message = Message("assistant", parts=parts, ending=draw(st.sampled_from([Ending.COMPLETE] * 3 + list(Ending))))
    return Reply(message.content, message=message, silent=not message.is_reply)


@pytest.mark.slow
@many
@given(replies())
def test_a_decision_has_the_verdicts_that_each_check_gives_alone_with_every_view_prepared(reply):
    decision = finish(decide(ENGINE.rules("output"), reply, "output"), waits=False)
    with patch.object(Reply, "is_plain", False):
        alone = {name: finish(execute(check, reply), waits=False) for name, check in CHECKS.items()}
    assert decision.verdicts == tuple(
        GuardVerdict(name, "output", "block", said.outcome, said.reason, said.spans) for name, said in alone.items()
    )


@pytest.mark.slow
@settings(many, max_examples=1000)
@given(
    st.one_of(TEXTS, made_of(WORDS + CUED), ANYTHING, ANYTHING.map(json.dumps)), st.sampled_from(STAGES), st.booleans()
)
@example("it’s mine", "output", False)  # Folding takes its cue away.
def test_a_glance_leads_to_the_decision_that_running_every_guard_does(text, stage, in_conversation):
    def decided():
        decision = BANNING.decide(text, stage, **({"messages": []} if in_conversation else {}))
        return decision, decision.found

    with patch.object(StageRules, "passes_at_a_glance", return_value={}):
        in_full = decided()
    assert decided() == in_full


def test_a_glance_does_not_pass_over_the_limit_or_lose_the_caller():
    guard = Guard({"guards": {"pii": checks.no_pii()}, "limits": {"characters": 5}})
    assert [guard.decide(text).action for text in ("hello", "hello!")] == ["allow", "deny"]
    assert guard.decide("hello", messages=[3]).action == "deny"
    with guard.conversation(caller="c-1"):
        assert guard.decide("hello").caller == {"id": "c-1"}
    with acting_for(Asker({"id": "c-2"})):
        assert guard.decide("hello").caller == {"id": "c-2"}


@many
@given(ANYTHING)
def test_a_text_without_the_cue_of_the_views_is_plain(text):
    assert VIEWS_CUE.found_in(to_bytes(text)) or (views.is_plain(text) and "_" not in text)


@many
@given(st.text() | made_of(WORDS + ODD + CUED))
def test_a_text_is_folded_as_each_of_its_characters_is(text):
    assert (Folded(text).written, Folded(text).data) == (to_bytes(text), to_bytes("".join(map(fold, text))))


@many
@given(TEXTS)
def test_every_view_of_a_plain_text_is_the_text(text):
    view = views.View(text)
    others = [*views.readings(view, suspicious=True), views.untypeset(view), views.with_letters(view)]
    assert not views.is_plain(text) or ({each.text for each in others} == {text} and not views.thinking_in(text))


@many
@given(made_of(ESCAPES))
def test_a_suspicious_reader_always_has_the_text_with_its_nested_escapes_read(text):
    text = f"'{text}"
    code = r'[bfnrt/"]|u(?i:d[89ab][0-9a-f]{2})\\+u(?i:d[c-f][0-9a-f]{2})|u(?i:[0-9a-f]{4})'
    nested = re.sub(rf"\\+(?:{code})", lambda found: read(found[0]), text)
    assert nested in [each.text for each in views.readings(views.View(text), suspicious=True)]


NUMBERS = ["-", "0", "1", "9" * 20, ".", ".1", "e", "E-", "e+", "308", "324", "+", "NaN", "Infinity", "true", "null"]
CHARACTERS = [*ESCAPES, "é", "🙂", "\t", "\x7f", "\0", "\\u0000", "\\/", "\\x", "\ud83d"]
VALUES = st.one_of(
    made_of(NUMBERS),
    st.floats().map(repr),
    made_of(CHARACTERS).map('"{}"'.format),
    made_of(["[", "]", "{", "}", '"a"', ":", ",", "1", " ", "\f", "\r\n", "\ufeff"]),
    st.integers(DEEPEST - 2, DEEPEST + 2).map(lambda depth: "[" * depth + "]" * depth),
)


@pytest.mark.slow
@settings(many, max_examples=1000)
@given(st.sampled_from(['{"a":%s}', '{"a":0,"b":1,"a":%s}', "{%s:1}", '{"a":1}%s', '%s{"a":1}']), VALUES)
def test_an_event_is_read_or_refused_as_any_other_json_is(form, value):
    def outcome(reader):
        try:
            return repr(reader(to_bytes(form % value)))
        except ValueError as error:
            return repr(error)

    assert outcome(read_event) == outcome(lambda data: decode_json(data.decode(), repeats=True))


def test_a_copy_is_what_replace_gives_and_leaves_the_original_alone():
    decision = Guard({"guards": CHECKS}).decide("hello", messages=[])
    for record, name in [(Reply("a", ["b"]), "text"), (Message("assistant", "a"), "model"), (decision, "reason")]:
        before = dict(vars(record))
        copy, replaced = copy_with(record, **{name: "c"}), dataclasses.replace(record, **{name: "c"})
        names = vars(copy).keys() | vars(replaced).keys()
        assert [getattr(copy, each) for each in names] == [getattr(replaced, each) for each in names]
        assert vars(record) == before


@many
@given(st.sampled_from(["system", "user", "assistant"]), TEXTS)
def test_a_message_of_only_a_role_and_a_text_is_read_as_one_with_an_empty_field_beside_them(role, text):
    def drafted(message):
        [draft] = drafts_of(message)
        read = draft.message()
        draft.put([Text("masked")] * len(draft.parts))
        return read, [part.source for part in read.parts], message["content"]

    assert drafted({"role": role, "content": text}) == drafted({"role": role, "content": text, "more": None})
