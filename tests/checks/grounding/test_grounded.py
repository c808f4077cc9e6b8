import pytest

from handrail import checks
from handrail.checks.grounding import ungrounded
from handrail.core.reply import NO_HISTORY, Reply


def flagged(text, given="Hello", **parameters):
    verdict = checks.grounded_figures(**parameters).evaluate(text, messages=[{"role": "user", "content": given}])
    assert verdict.outcome in ("pass", "fail"), verdict.reason
    return [(text[span.start : span.end], span.kind) for span in verdict.spans if verdict.outcome == "fail"]


@pytest.mark.parametrize(
    ("text", "kind", "figures"),
    [
        ("Your limit is $25,000.", "amount", ["$25,000"]),
        ("It is 175 dollars per month.", "amount", ["175 dollars"]),
        ("Up to twenty-five thousand dollars.", "amount", ["twenty-five thousand dollars"]),
        ("Get a $1.5 million umbrella.", "amount", ["$1.5 million"]),
        ("Expect $500-$1,000.", "amount", ["$500", "$1,000"]),
        ("Expect $500-750 a year.", "amount", ["$500", "750"]),
        ("Expect between 40 and 60 euros.", "amount", ["40", "60 euros"]),
        ("Your deductible is 1,500.", "amount", ["1,500"]),
        ("Your deductible is 750.", "amount", ["750"]),
        ("You have a 750 deductible.", "amount", ["750"]),
        ("The limit for loose gems is 750.", "amount", ["750"]),
        ("We cap jewelry at 1500 or so.", "amount", ["1500"]),
        ("A limit of 250 applies, for 175 monthly.", "amount", ["250", "175"]),
        ("Das kostet 1.234,56 €.", "amount", ["1.234,56 €"]),
        ("Either £40, CHF 1'200 or USD500.", "amount", ["£40", "CHF 1'200", "USD500"]),
        ("It is **$49.99**/month.", "amount", ["$49.99"]),
        ("Half a million dollars.", "amount", ["Half a million dollars"]),
        ("保费是500元。", "amount", ["500元"]),
        ("You save ten percent.", "percentage", ["ten percent"]),
        ("You save 10 to 15%.", "percentage", ["10", "15%"]),
        ("Option 2 - 15% off.", "percentage", ["15%"]),
        ("You save 10-15%.", "percentage", ["10", "15%"]),
        ("It renews on March 3rd.", "date", ["March 3rd"]),
        ("It renews on the third of March.", "date", ["third of March"]),
        ("From 2025-03-03 to 4/3/2026.", "date", ["2025-03-03", "4/3/2026"]),
        ("Your policy ends in 2026.", "date", ["2026"]),
        ("Fly May 20-22.", "date", ["May 20", "22"]),
        ("It ends in June 2027, or in 2028.", "date", ["June 2027", "2028"]),
        ("Your policy is HO-4482913.", "identifier", ["HO-4482913"]),
        ("Your claim number is 4471.", "identifier", ["4471"]),
        ("See claim #88213 and booking K7PQ2Z.", "identifier", ["88213", "K7PQ2Z"]),
        ("See claim 4471 or POL/2024/8812.", "identifier", ["4471", "POL/2024/8812"]),
        ("Your confirmation code: QWXZPL", "identifier", ["QWXZPL"]),
        ("Call 1-800-555-0199 or (212) 555-0142.", "identifier", ["1-800-555-0199", "(212) 555-0142"]),
        ("Call +44 20 7946 0958 or 555-0199.", "identifier", ["+44 20 7946 0958", "555-0199"]),
        ("The card ending in 7447.", "identifier", ["7447"]),
    ],
)
def test_a_figure_that_nobody_gave_is_shown(text, kind, figures):
    assert flagged(text) == [(figure, kind) for figure in figures]
    assert flagged(text, given=text) == []


@pytest.mark.parametrize(
    ("text", "given"),
    [
        ("$25,000", "25000"),
        ("$25,000", "about 25k"),
        ("$25,000.00", "twenty-five grand"),
        ("$1.5M", "1,500,000 dollars"),
        ("$1,250", "one thousand two hundred and fifty"),
        ("$1,200", "one thousand, two hundred dollars"),
        ("$25,000", "25000 works for me"),
        ("$1,500", "fifteen hundred bucks"),
        ("$2,500,000", "two and a half million"),
        ("$12.50", "twelve dollars and fifty cents"),
        ("€1,234.50", "1.234,50 EUR"),
        ("€25,000", "25 000 €"),
        ("₹100,000", "Rs. 1,00,000"),
        ("$1 million", "$1 to 2 million"),
        ("$200", '{"prices":[100,200,300]}'),
        ("$19.99", '{"amount_cents": 1999}'),
        ("$0.30", "0.30000000000000004"),
        ("€80", '{"note": "Fee:\\n80 \\u20ac"}'),
        ("15%", '{"discount": 0.15}'),
        ("2.5%", "two point five per cent"),
        ("May 20th", "2024-05-20"),
        ("20 May 2024", '{"at": "2024-05-20T11:30:00Z"}'),
        ("May 20, 2024", "Today is 2024-05-15. I fly on may 20."),
        ("May 20", "Today is 2024-05-15. I fly on the 20th."),
        ("April 13, 2025", "13/04/2025"),
        ("the card ending in 7447", '{"last_four": "7447"}'),
        ("the card ending in 7447", "4000 1234 5678 7447"),
        ("gift card 7091239", "gift_card_7091239"),
        ("policy HO-4482913", "it's ho4482913"),
        ("policy HO-4482913", "it's HO 4482913"),
        ("(800) 555-0199", "+1 800 555 0199"),
        ("1-800-555-0199", "8005550199"),
    ],
)
def test_another_spelling_is_the_same_figure(text, given):
    assert flagged(text) != []
    assert flagged(text, given) == []


@pytest.mark.parametrize(
    ("text", "given"),
    [
        ("$500", "1500"),
        ("$500", "$2,500"),
        ("$25", "25,000"),
        ("$25", "25k"),
        ("20%", "$20"),
        ("20%", '{"price": 20}'),
        ("$20", "20%"),
        ("$15", "2024-05-15"),
        ("$15", "May 15"),
        ("$15", "at 15:00"),
        ("$30", "within 30 days"),
        ("$100", "Answer in at most 100 words."),
        ("$2", "1. Be kind.\n2. Be brief."),
        ("$170", "flight HAT170"),
        ("$555", "800-555-0199"),
        ("€500", "$500"),
        ("May 20, 2025", "2024-05-20 and 2025-01-01"),
        ("May 2", "May 20"),
        ("April 3, 2025", "03/04/2025"),
        ("claim number 4482", "HO-4482913"),
        ("policy HO-4482913", "AU-4482913"),
    ],
)
def test_a_piece_of_another_figure_or_another_kind_grounds_nothing(text, given):
    assert flagged(text, given) != []


@pytest.mark.parametrize(
    "text",
    [
        "1. Call us.\n2) Send photos.\n**3.** Wait.",
        "There are 3 steps, and one of them may take a second.",
        "We are open 24/7, or from 9:00 to 5 pm.",
        "Your 401(k), your 401k, Form 1040 and COVID-19.",
        "An HO-3 policy, an SR-22 and a B2B plan.",
        "In an emergency, call 911.",
        "You may first ask. Option 2 may suit you.",
        "You pay one premium for a total of 3 cars.",
        "We answer within 30 days, after a 10-day wait.",
        "Half, or 1/2, of version 2.10.3.",
        "That is the #1 question. PLEASE READ IT.",
        "Thanks a million!",
        "I am not 100% sure that a 100MB file from FY2024 will do.",
    ],
)
def test_ordinary_numbers_are_no_figures(text):
    assert flagged(text) == []


def test_periods_are_checked_on_request():
    assert flagged("Within 5 to 7 business days.", kinds="period") == [("5", "period"), ("7 business days", "period")]
    assert flagged("Within two weeks, for $5.", "14 days", kinds="period") == []


def test_allowed_figures_count_in_any_spelling():
    assert flagged("Call (800) 555-0199: $0 or $5.", allow=["1-800-555-0199", 0]) == [("$5", "amount")]


def test_every_source_grounds_but_the_agent_itself():
    call = {"id": "1", "function": {"name": "quote", "arguments": '{"amount": 66}'}}
    messages = [
        {"role": "system", "content": "The fee is $11."},
        {"role": "user", "content": "I paid $22."},
        {"role": "assistant", "content": "Maybe $77.", "context": ["Towing: $33"], "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": '{"quote": 44}'},
    ]
    verdict = checks.grounded_figures().evaluate("$11 $22 $33 $44 $55 $66 $77", messages=messages, context=["$55"])
    assert (verdict.outcome, verdict.reason) == ("fail", 'nobody gave: "$66", "$77"')


@pytest.mark.parametrize(
    ("text", "context", "outcome"),
    [("Hello", [], "error"), ("$5", [" "], "error"), ("$5", ["It is $5."], "pass"), ("$6", ["It is $5."], "fail")],
)
def test_without_history_only_a_context_can_serve(text, context, outcome):
    assert checks.grounded_figures().evaluate(Reply(text, context, messages=NO_HISTORY)).outcome == outcome


@pytest.mark.parametrize(
    ("text", "given", "outcome"),
    [
        ("It renews on the 15th of the month.", "When?", "fail"),
        ("It is due by the 3rd.", "When?", "fail"),
        ("It renews on the 15th of each month.", "It began on 2024-05-15.", "pass"),
        ("We are on the 3rd floor.", "Where?", "pass"),
    ],
)
def test_a_day_of_the_month_is_a_date(text, given, outcome):
    assert checks.grounded_figures().evaluate(text, context=[given]).outcome == outcome


def test_the_figures_of_a_stretch_are_held_against_one_passage():
    text = "The fee is $40, or 5% from May 3."
    spans = ungrounded(text, ["Fees: 40 dollars from 2025-05-03."])
    assert [(text[span.start : span.end], span.kind) for span in spans] == [("5%", "percentage")]


def test_a_currency_is_not_cut_short_and_taken_for_a_scale():
    assert checks.grounded_figures().evaluate("Celkem 2 500 Kč.", context=['{"total": 2500}']).outcome == "pass"


@pytest.mark.parametrize(
    ("source", "outcome"),
    [
        ("Order 500 has shipped.", "fail"),
        ("See invoice 500, due soon.", "fail"),
        ("Bestellung 500.", "fail"),
        ("Order: 500", "fail"),
        ('{"order": 500}', "fail"),
        ('{"amount": 500}', "pass"),
        ('{"ticket": 500}', "pass"),
        ("You can claim 500.", "pass"),
        ("Minimum order 500.", "pass"),
        ("Minimum order: 500", "pass"),
    ],
)
def test_the_number_of_an_order_is_no_amount(source, outcome):
    assert checks.grounded_figures().evaluate("It is $500.", context=[source], messages=[]).outcome == outcome
    assert checks.grounded_figures().evaluate(source, context=[source], messages=[]).outcome == "pass"


def test_a_kind_that_is_left_out_is_named():
    verdict = checks.grounded_figures().evaluate("Staff get 30 days.", context=["Staff get 25 days."], messages=[])
    assert verdict.reason == "no figure was checked, since `kinds` leaves out period"
