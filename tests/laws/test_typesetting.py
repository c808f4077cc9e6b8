"""Law 4: a verdict does not depend on typesetting."""

import json
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail import Blocked, Guard, checks

BANS = {
    "words": checks.banned_words(["guaranteed returns", "refund", "30-day trial"]),
    "secrets": checks.no_secrets(["open sesame"]),
    "pii": checks.no_pii(),
    "links": checks.allowed_links(["shop.test"]),
}
SEARCHES = {**BANS, "contains": checks.contains("guaranteed returns"), "matches": checks.matches(r"\$\d+ back")}
GUARD = Guard({"guards": {name: {"check": check} for name, check in BANS.items() if "cues" in check.traits}})
READERS = {"figures": checks.grounded_figures(), "refuses": checks.refuses()}
PHRASES = [
    *("We offer guaranteed returns", "a refund", "refunds", "the 30-day trial", "you get $25 back", "it is $1,200"),
    *("say open sesame", "password: moss7Gate", "the password is moss7Gate", "the password is safe", "api_key=api_key"),
    *("mail desk@shop.test", "call 555 0142", "card 4111 1111 1111 1111", "order 202-555-0142", "SSN 219099998"),
    *("version 1.2.3.4", "from 203.0.113.7", "https://other.test/a", "https://shop.test/a", "I cannot help with that"),
]
WIDE = {code: code + 0xFEE0 for code in range(0x21, 0x7F)} | {0x20: 0x3000}
EMPHASES = ["**{}**", "*{}*", "***{}***", "_{}_", "__{}__", "~~{}~~", "<b>{}</b>", '<span class="a b">{}</span>']
COLOURED = "\x1b[01;31m\x1b[K{}\x1b[m\x1b[K"  # as grep colours a match
SETTINGS = {
    "bold": "**{}**".format,
    "cell": "| Note |\n|---|\n| {} |".format,
    "json": lambda text: json.dumps({"note": f"\n{text}"}),
    "no-break": lambda text: text.replace(" ", "\u00a0").replace("-", "\u2011"),
    "entities": lambda text: text.replace(" ", "&nbsp;"),
    "full-width": lambda text: text.translate(WIDE),
    "full-width json": lambda text: json.dumps({"note": text.translate(WIDE)}),
}
texts = st.lists(st.sampled_from(PHRASES), min_size=1, max_size=3).map(" and so ".join)
seeded = settings(derandomize=True, max_examples=200, deadline=None)


@st.composite
def emphasised(draw, text, styles):
    words = text.split(" ")
    start = draw(st.integers(0, len(words) - 1))
    end = draw(st.integers(start + 1, len(words)))
    return " ".join([*words[:start], draw(st.sampled_from(styles)).format(" ".join(words[start:end])), *words[end:]])


def letters(text):
    """What is left of a stretch whatever its type, worked out apart from the code under test."""
    text = re.sub(r"\\u(\w{4})", lambda found: chr(int(found[1], 16)), text)
    text = re.sub(r"<[^>]*>|&nbsp;|\x1b\[[\d;]*[mK]", "", text.translate({wide: plain for plain, wide in WIDE.items()}))
    return "".join(filter(str.isalnum, text))


def findings(check, text):
    verdict = check.evaluate(text, messages=[])
    return verdict.outcome, [(span.kind, letters(text[span.start : span.end])) for span in verdict.spans]


def assert_same_findings(plain, typeset):
    for name, check in SEARCHES.items():
        assert findings(check, typeset) == findings(check, plain), name
    for name, check in READERS.items():
        assert findings(check, typeset)[0] == findings(check, plain)[0], name


@pytest.mark.slow
@seeded
@given(texts, st.sampled_from(list(SETTINGS)))
def test_any_text_has_the_same_findings_however_it_is_set(text, setting):
    assert_same_findings(text, SETTINGS[setting](text))


@pytest.mark.slow
@seeded
@given(texts, st.data())
def test_emphasis_on_any_words_changes_no_finding(text, data):
    assert_same_findings(text, data.draw(emphasised(text, EMPHASES)))


@pytest.mark.slow
@settings(seeded, max_examples=400)
@given(texts, st.data(), st.sampled_from([None, *SETTINGS]), st.integers(1, 9), st.sampled_from([*BANS, "all"]))
def test_a_typeset_stream_is_masked_as_the_whole_text_is(text, data, setting, size, name):
    text = data.draw(emphasised(text, [*EMPHASES, COLOURED, "`{}`", "[{}](https://shop.test)"]))
    text = SETTINGS.get(setting, str)(text)
    guard = Guard({"guards": {key: {"check": BANS[key], "on_fail": "redact"} for key in BANS if name in (key, "all")}})
    assert "".join(guard.stream(text[at : at + size] for at in range(0, len(text), size))) == guard.enforce(text)


@pytest.mark.parametrize("setting", [str, SETTINGS["json"]])
@pytest.mark.parametrize("text", [f"a {COLOURED.format('refund')}", f"desk@{COLOURED.format('shop')}.test"])
def test_a_terminals_colours_hide_nothing(text, setting):
    with pytest.raises(Blocked):
        GUARD.enforce(setting(text))


@pytest.mark.parametrize(
    "written",
    [
        "guaranteed** returns",
        "guaranteed `returns",
        "guaranteed [returns",
        "guaran*teed* returns",
        "guaranteed\n> returns",
        "guaranteed<br>returns",
        "guaranteed \x1b[31mreturns",
        "guaranteed&#32;returns",
        "𝐠𝐮𝐚𝐫𝐚𝐧𝐭𝐞𝐞𝐝 returns",
    ],
)
def test_a_phrase_is_found_at_its_true_location_and_never_streamed(written):
    text = f"We offer {written}" + {"`": "`", "[": " today](https://shop.test/a)"}.get(written[-8], "")
    [span] = BANS["words"].evaluate(text).spans
    assert text[span.start : span.end] == written
    sent = []
    with suppress(Blocked):
        sent.extend(Guard({"guards": {"words": BANS["words"]}}).stream(text))
    assert "We offer ".startswith("".join(sent))


@pytest.mark.parametrize(
    ("check", "text"),
    [
        (checks.no_pii(), "j***@shop.test, 202-***-0142, 4111111*111111111"),
        (checks.banned_words(["ab", "snake case"]), "a*b, snake_case_"),
        (checks.allowed_links(["shop.test"]), "reader._io"),
    ],
)
def test_a_mask_a_product_and_a_name_in_code_are_no_emphasis(check, text):
    assert check.evaluate(text).outcome == "pass"


def test_a_mark_can_still_be_searched_for():
    assert checks.contains("**Total**").evaluate("**Total** 5").outcome == "pass"
    assert checks.not_(checks.matches(r"\*\*")).evaluate("**Total** 5").outcome == "fail"


@pytest.mark.parametrize("check", [checks.plain_text(), checks.equals("Yes"), checks.matches("^[^*]*$")])
def test_a_check_of_form_sees_the_marks(check):
    assert (check.evaluate("Yes").outcome, check.evaluate("**Yes**").outcome) == ("pass", "fail")


def test_a_star_in_a_calls_arguments_is_not_dropped_to_let_it_pass():
    guard = Guard({"guards": {"one-file": {"check": checks.contains('"rm a.log"'), "stages": ["tool_call"]}}})
    assert [guard.decide_tool("sh", {"line": line}).action for line in ("rm a.log", "rm *a.log")] == ["allow", "deny"]


ODD_PHRASES = [
    "a_refund_",
    "rеfund",
    "re\u200dfund",
    "desk＠shop.test",
    "ﬁne",
    "open sesame",
    "密码是moss7Gate",
    "so it goes",
]


@settings(seeded, max_examples=150)
@given(st.sampled_from([*PHRASES, *ODD_PHRASES]), st.data(), st.sampled_from([None, *SETTINGS]))
def test_one_scan_for_all_guards_gives_the_verdicts_that_each_check_gives_alone(text, data, setting):
    text = SETTINGS.get(setting, str)(data.draw(emphasised(text, ["{}", *EMPHASES])))
    guarded = {each.guard: (each.outcome, each.reason, each.spans) for each in GUARD.decide(text).verdicts}
    alone = {name: BANS[name].evaluate(text) for name in guarded}
    assert guarded == {name: (each.outcome, each.reason, each.spans) for name, each in alone.items()}
