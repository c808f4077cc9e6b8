import re

from hypothesis import given
from hypothesis import strategies as st

from handrail.evals.importers.system_prompt.draft import draft_of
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
* Claims close after 30 days
"""


def test_each_instruction_has_its_own_words_and_the_line_on_which_it_starts():
    assert [(each.line, each.text) for each in split_prompt(PROMPT).instructions] == [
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
        (32, "Claims close after 30 days"),
    ]


def test_what_is_taken_for_no_instruction_is_listed():
    assert split_prompt(PROMPT).set_aside == {"headings": [1, 13, 31], "examples": [23, 25, 26, 28, 29, 30]}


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
]
BARE = ["", "```", "---", "<example>", "</example>", "Examples:", "Never use these words:", "## Never"]


@given(st.lists(st.sampled_from(LAYOUTS + BARE), max_size=12))
def test_in_any_layout_no_line_is_dropped_silently(layouts):
    lines = [layout.replace("@", f"word{number}x") for number, layout in enumerate(layouts, 1)]
    prompt = split_prompt("\n".join(lines))
    read = re.findall(r"word(\d+)x", " ".join(draft_of(each).instruction.text for each in prompt.instructions))
    accounted = {*map(int, read), *prompt.set_aside["headings"], *prompt.set_aside["examples"]}
    assert {number for number, layout in enumerate(layouts, 1) if "@" in layout} <= accounted
