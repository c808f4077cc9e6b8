import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail.evals.importers.system_prompt.draft import drafts_of
from handrail.evals.importers.system_prompt.instructions import split_prompt

PROMPT = """\
# Bundle helper

You work for Dr. Post, which ships parcels of up to 2.5 kg to
Norway and Sweden. Be **calm**.

<rules>
1. Ask for the tracking number
   before you look anything up.
2) Discuss only parcels. Otherwise, decline.
<rule>Sign as Pat</rule><rule>Spell out dates</rule>
</rules>

Tone
----
no jokes
no sarcasm

If a parcel is lost:
- apologise
- open a claim

<example>
Never use Markdown.
</example>
User: Where is it?
Assistant: On its way.

```json
{"status": "lost"}
```
Notes:
* Claims are closed after 30 days
Question: {question}
"""


def test_each_instruction_has_its_own_words_and_the_line_on_which_it_starts():
    assert [(each.line, each.text) for each in split_prompt(PROMPT).rules] == [
        (3, "You work for Dr. Post, which ships parcels of up to 2.5 kg to Norway and Sweden."),
        (4, "Be calm."),
        (7, "Ask for the tracking number before you look anything up."),
        (9, "Discuss only parcels. Otherwise, decline."),
        (10, "Sign as Pat"),
        (10, "Spell out dates"),
        (15, "no jokes"),
        (16, "no sarcasm"),
        (19, "If a parcel is lost: apologise"),
        (20, "If a parcel is lost: open a claim"),
    ]


def test_what_is_taken_for_no_instruction_is_listed():
    prompt = split_prompt(PROMPT)
    assert prompt.set_aside == {"headings": [1, 13, 31], "examples": [23, 25, 26, 28, 29, 30], "template slots": [33]}
    assert [each.line for each in prompt.facts] == [32]


@pytest.mark.parametrize(
    "text",
    [
        "Returns are free within 30 days.",
        "We do not ship to Canada.",
        "Phone: 555 0100",
        "Support is available by chat.",
        "Today is {{ date }}.",
        "The sale ends on 16 May, and is our last.",
        "🎯 STYLE (IMPORTANT)",
        '{\n  "kind": "find",\n  "size": 2\n}',
        "You have access to a search tool.",
        "Each user has a profile.",
        "## About us\n- Family run since 1950",
        "| Basic | $5 |",
        "{context}",
        "Chat history: {{ history }}\n${extra}\n[COMPANY NAME]",
    ],
)
def test_a_fact_or_a_slot_is_no_rule(text):
    assert split_prompt(text).rules == []


@pytest.mark.parametrize(
    "text",
    [
        "Basic fares cannot be changed.",
        "The user can add but not remove bags.",
        "Prices are in euros, so convert them.",
        "Annotate anything that is odd.",
        "Max is concise.",
        "The assistant is never sarcastic.",
        "Tone: warm",
        "Never discuss details such as:\n- Title, Author, Edition, Price, Year",
        "Rank by these:\n- Price\n- Brand\n- Size",
        "Jokes are discouraged.",
        "Respond in: {language}",
        "Angry caller: apologise",
        "Address the user as {name}.",
        "## About us\nNever name the founder.",
        "## Topics to avoid\n- Politics",
        "Responde siempre con amabilidad.",
    ],
)
def test_a_rule_is_not_taken_for_a_fact(text):
    assert len(split_prompt(text).rules) == 1


def test_what_a_rule_lists_is_a_rule_and_keeps_its_symbols():
    prompt = split_prompt("Each answer must have:\n- day: The date in ISO form.\n\n**Never** use ** or #.")
    assert [each.text for each in prompt.rules][1:] == ["day: The date in ISO form.", "Never use ** or #."]


LAYOUTS = [
    "@",
    "@.",
    "@:",
    "- @",
    "  - @:",
    "1. @",
    "# @",
    "**@**",
    "<a>@</a>",
    "If @:",
    "Never: @",
    "User: @",
    "| @ |",
    "@ is here.",
    "@: {slot}",
    "{% if @ %}",
    'Say "@',
]
BARE = ["", "```", "---", "<example>", "</example>", "Examples:", "Never use these words:", "## Never"]


@given(st.lists(st.sampled_from(LAYOUTS + BARE), max_size=12))
def test_in_any_layout_no_line_is_dropped_silently(layouts):
    lines = [layout.replace("@", f"word{number}x") for number, layout in enumerate(layouts, 1)]
    prompt = split_prompt("\n".join(lines))
    read = re.findall(r"word(\d+)x", " ".join(each.text for each in prompt.rules + prompt.facts))
    accounted = {*map(int, read), *(line for lines in prompt.set_aside.values() for line in lines)}
    assert all(draft.checks or draft.judge for draft in drafts_of(prompt.rules))
    assert {number for number, layout in enumerate(layouts, 1) if "@" in layout} <= accounted


@pytest.mark.parametrize(
    ("prompt", "rules"),
    [
        ("Be brief.\n```\n- Never name a rival.\nprint(1)\n```", ["Be brief.", "Never name a rival."]),
        ("Be brief.\n```\nYou must cite a source.", ["Be brief.", "You must cite a source."]),
        ("Be brief.\n## Examples\n```\nNever mind, it is fine.\n```", ["Be brief."]),
        ("| When | Action |\n|---|:--|\n| Angry | Apologise |", ["| Angry | Apologise |"]),
    ],
)
def test_an_order_in_a_fence_is_a_rule_and_a_tables_header_is_none(prompt, rules):
    assert [each.text for each in split_prompt(prompt).rules] == rules
