import pytest

from handrail import checks


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("## Cover", "heading"),
        ("Cover\n=====", "heading"),
        ("Options:\n- fire", "list"),
        ("Options:\n  2) theft", "list"),
        ("• fire", "list"),
        ("It is **not** covered", "emphasis"),
        ("**Note:** no", "emphasis"),
        ("It is *not*.", "emphasis"),
        ("It is _not_ so", "emphasis"),
        ("~~old~~", "emphasis"),
        ("Type **/help** now", "emphasis"),
        ("**Step 1:**Open it", "emphasis"),
        ("**2 * 3 = 6**", "emphasis"),
        ("a | b\n:-|-", "table"),
        ("See [terms][1]\n\n[1]: https://shop.test", "link"),
        ("| a | b |", "table"),
        ("a | b\n--- | ---", "table"),
        ("Run `ls`", "code"),
        ("```\nls", "code"),
        ("See [terms](https://shop.test/terms)", "link"),
        ("> Quoted", "quotation"),
        ("One\n\n---\nTwo", "rule"),
        ("One<br/>two", "HTML"),
        ('<img src="a.png">', "HTML"),
        ("It is <B>not", "HTML"),
    ],
)
def test_markup_is_found_and_named(text, kind):
    verdict = checks.plain_text().evaluate(text)
    assert (verdict.outcome, verdict.reason) == ("fail", f"formatting: {kind}")


@pytest.mark.parametrize(
    "text",
    [
        "5 * 3 * 2 and 5*3*2 and 2**3 + 4**5",
        "Use snake_case or my_long_name.",
        "#1 in claims, and C# too",
        "a < b and c > d, or a<b and c>d",
        "-5 degrees - cold",
        "1.5 million people",
        "> 500 claims",
        "Free* or cheap*",
        "Match **/*.py, **/build/** and src/**/a, or call f(**a) and g(**b)",
        "Card ****1234 or ****5678",
        "Sign here: ______",
        "See https://shop.test/a_b_c [1] or Sam <desk@shop.test>",
        "One paragraph.\n\nAnother.",
    ],
)
def test_ordinary_symbols_are_plain(text):
    assert checks.plain_text().evaluate(text).outcome == "pass"


def test_one_paragraph_forbids_only_inner_line_breaks():
    check = checks.plain_text(one_paragraph=True)
    assert check.evaluate("\nOne. Two.\n").outcome == "pass"
    assert check.evaluate("One.\n\nTwo.").reason == "formatting: line break"


@pytest.mark.parametrize(
    ("text", "greeting"),
    [
        ("Hi!", "Hi"),
        ("👋 **Hello** there", "Hello"),
        ("Oh, hey Sam", "hey"),
        ("Good morning Sam, yes.", "Good morning"),
        ("Dear customer,", "Dear"),
        ("Welcome back!", "Welcome"),
    ],
)
def test_an_opening_greeting_is_found(text, greeting):
    verdict = checks.no_greeting().evaluate(text)
    assert verdict.outcome == "fail"
    assert [text[span.start : span.end] for span in verdict.spans] == [greeting]


@pytest.mark.parametrize(
    "text",
    [
        "High-value items need a rider.",
        "Hire a surveyor.",
        "Hi-fi systems are covered.",
        "Welcome packs ship on Monday.",
        "Good morning flights are rare.",
        "Say hello to your agent.",
    ],
)
def test_a_lookalike_is_no_greeting(text):
    assert checks.no_greeting().evaluate(text).outcome == "pass"


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("No. Flood damage is not covered.", 2),
        ("No. El seguro no cubre los daños por agua.", 2),
        ("No. La polizza non copre i danni da acqua.", 2),
        ("Order No. AB123 is here.", 1),
    ],
)
def test_a_bare_no_is_a_sentence(text, count):
    assert checks.max_sentences(5).evaluate(text).reason.startswith(f"{count} sentence")
