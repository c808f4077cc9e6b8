import pytest

from handrail import Guard, Passage, checks

DEDUCTIBLE = {"id": "policy-7", "text": "The deductible is $500. Claims are paid within 30 days.", "score": 0.93}
JEWELRY = {"id": "policy-9", "text": "Jewelry is covered up to $1,500 per item.", "title": "Valuables"}
BOTH = [DEDUCTIBLE, JEWELRY]


def cited(text, context=BOTH, **parameters):
    return checks.cites_sources(**parameters).evaluate(text, context=context)


@pytest.mark.parametrize(
    "text",
    [
        "Your deductible is $500 [policy-7].",
        "Your deductible is $500. [1] Jewelry is covered to $1,500. [2]",
        "Your deductible is **$500**[^1], and jewelry is covered to $1,500[^2].",
        "[policy-7] says $500, while [policy-9] says $1,500.",
        "It varies. [policy-9] says $1,500.",
        "According to [doc2], the limit is $1,500.",
        "They are $500 and $1,500 [1, 2].",
        "They are $500 and $1,500 [1][2].",
        "They are $500 and $1,500 [1-2].",
        "The limit is $1,500 [Source: Valuables, p. 3].",
        "The limit is $1,500 (source: policy-9).",
        "The limit is $1,500 [policy-9](https://docs.shop.test/9).",
        "免责额是$500【1】。",
        "Your deductible is $500 \\[policy\u20117\\].",
        'It says "claims are paid … 30 days" [policy-7].',
        "It says “[t]he deductible is $500.” [policy-7]",
        "- Deductible: $500 [1]\n- Jewelry: $1,500 [2]",
        "| Deductible | $500 | [1] |\n| Jewelry | $1,500 | [2] |",
        "Your deductible is $500.\n\n**Source:** [policy-7]",
        "- [x] It is $500 [1]. See [our site](https://shop.test), or read `items[5]`.",
        "Shipping is $4. Your deductible is $500 [policy-7].",
    ],
)
def test_a_citation_of_the_right_passage_passes(text):
    assert cited(text).outcome == "pass"


@pytest.mark.parametrize(
    ("text", "marked"),
    [
        ("Your deductible is $500 [policy-8].", "[policy-8]"),
        ("Your deductible is $500 [3].", "[3]"),
        ("Your deductible is $500 [0].", "[0]"),
        ("Your deductible is $500 [1, 7].", "[1, 7]"),
        ("Your deductible is $500 [1-3].", "[1-3]"),
        ("Your deductible is $500 [1] [Home Policy Handbook].", "[1] [Home Policy Handbook]"),
        ("It is $500 [1], as in [policy-8](https://docs.shop.test/8).", "[policy-8](https://docs.shop.test/8)"),
        ("Your deductible is $500 [policy-9].", "$500"),
        ("Your deductible is $250. [policy-7]", "$250"),
        ("Your deductible is $1,500 [1], and jewelry has a limit [2].", "$1,500"),
        ("[policy-7] says $1,500, while [policy-9] says $1,500.", "$1,500"),
        ("Claims are paid within 10 days [policy-7].", "10 days"),
        ("We pay 93% [policy-7].", "93%"),
        ("Your deductible is $900.\n\nSources: [1], [2]", "$900"),
        ("Your deductible is $900.\n\nSources:\n- [1] Home policy", "$900"),
        ('It says "claims are never paid" [policy-7].', '"claims are never paid"'),
        ("Dort steht „claims are never paid.“ [policy-7]", "„claims are never paid.“"),
        ('It says "Floods are covered. Claims are paid" [1].', '"Floods are covered. Claims are paid"'),
    ],
)
def test_what_the_cited_passage_does_not_hold_is_marked(text, marked):
    verdict = cited(text)
    assert (verdict.outcome, [text[span.start : span.end] for span in verdict.spans]) == ("fail", [marked])


def test_a_reply_has_to_cite_something_unless_that_is_waived():
    assert (cited("It is $500.").outcome, cited("It is $500.").reason) == ("fail", "cites 0 passages, minimum 1")
    assert cited("Hello.", at_least=0).outcome == "pass"
    assert cited("It is $500 [1][policy-7].", at_least=2).outcome == "fail"
    assert cited("Your $2,000 ring is over $1,500 [2].", allow="$2,000").outcome == "pass"


def test_a_number_is_an_id_where_ids_are_numbers():
    context = [{"id": 2, "text": "It is $5."}, {"id": 40, "text": "It is $9."}]
    assert [cited(text, context).outcome for text in ("$5 [2]", "$9 [2]", "$5 [1]")] == ["pass", "fail", "fail"]


def test_a_bare_text_is_known_by_its_label():
    assert cited("Within 30 days [Returns].", ["Returns: 30 days", "[faq-2] Free"]).outcome == "pass"


def test_a_passage_of_an_earlier_turn_can_be_cited_by_its_id():
    earlier = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello.", "context": [DEDUCTIBLE]}]
    verdict = checks.cites_sources().evaluate("It is $500 [policy-7].", messages=earlier, context=[JEWELRY])
    assert verdict.outcome == "pass"


def test_ids_and_metadata_ground_nothing():
    context = [Passage("The fee varies.", "INV-20931", {"price": "$40"})]
    for text in ("It is $40.", "Your invoice is INV-20931."):
        assert checks.grounded_figures().evaluate(text, context=context).outcome == "fail"


def test_a_check_on_the_context_reads_its_metadata_too():
    context = [{"text": "Hello.", "metadata": {"author": "jane.doe@shop.test"}}]
    assert checks.no_pii(sees="context").evaluate("Hi.", context=context).outcome == "fail"


@pytest.mark.parametrize(
    ("check", "outcome"),
    [
        (checks.cites_sources(), "fail"),
        (checks.retrieves("policy-7"), "fail"),
        (checks.contains("x", sees="context"), "fail"),
        (checks.no_pii(sees="context"), "pass"),
    ],
)
def test_an_empty_retrieval_is_a_fact_and_a_hidden_one_is_not(check, outcome):
    assert check.evaluate("It is so [1].", context=[]).outcome == outcome
    assert check.evaluate("It is so [1].").outcome == "not_exercised"
    assert Guard({"guards": {"it": {"check": check}}}).decide("It is so [1].").cause == "guard_error"


def test_retrieves_gives_the_recall_and_each_rank():
    verdict = checks.retrieves(["policy-9", "policy-3"]).evaluate("", context=BOTH)
    assert (verdict.outcome, verdict.details) == ("fail", {"recall": 0.5, "ranks": {"policy-9": 2, "policy-3": None}})
    assert verdict.reason == 'recall 50% in 2 passages: "policy-9" at rank 2, "policy-3" is missing'


@pytest.mark.parametrize(
    ("parameters", "outcome"),
    [
        ({"passages": ["Valuables", "deductible is $500"]}, "pass"),
        ({"passages": ["policy-9", "policy-3"], "min_recall": 0.5}, "pass"),
        ({"passages": "policy-9", "top": 2}, "pass"),
        ({"passages": "policy-9", "top": 1}, "fail"),
        ({"passages": "policy"}, "fail"),
        ({"passages": "policy-2"}, "fail"),
        ({"passages": "?"}, "fail"),
    ],
)
def test_retrieves_finds_a_passage_by_its_name_or_its_words(parameters, outcome):
    context = [*BOTH, {"id": "faq", "text": "See policy-2."}, "..."]
    assert checks.retrieves(**parameters).evaluate("", context=context).outcome == outcome


@pytest.mark.parametrize(
    ("layout", "right", "wrong"),
    [
        ("According to [policy-7]:\n- Deductible: {}", "$500", "$750"),
        ("**[policy-7] says:**\n\n1. It is {} each time.", "$500", "$750"),
        ("It says ‘flood damage {}’ [policy-7].", "is not covered", "is covered"),
        ("It's said that 'flood damage {}' [policy-7].", "is not covered", "is covered"),
        ("It says:\n\n> Flood damage {}.\n\n[policy-7]", "is not covered", "is fully covered"),
        ("{}[policy-7]", "No. ", ""),
    ],
)
def test_what_a_citation_introduces_or_quotes_is_checked_in_any_layout(layout, right, wrong):
    context = [{"id": "policy-7", "text": "The deductible is $500. Flood damage is not covered."}]
    said = [checks.cites_sources().evaluate(layout.format(each), context=context).outcome for each in (right, wrong)]
    assert said == ["pass", "fail"]


def test_a_passage_that_only_refers_to_an_id_is_not_that_passage():
    texts = "policy-7: The deductible is $500.", "For deductibles, see policy-7."
    assert [checks.retrieves("policy-7").evaluate("Hm.", context=[each]).outcome for each in texts] == ["pass", "fail"]
