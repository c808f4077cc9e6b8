import pytest
from hypothesis import given
from stream_cuts import assert_cuts_change_nothing, found, settled, spans, texts, thorough

from handrail import InputError, checks

PII = checks.no_pii()
CARD = "4111 1111 1111 1111"
IBAN = "DE89 3704 0044 0532 0130 00"


@pytest.mark.parametrize(
    ("kind", "value", "around"),
    [
        ("email", "desk@shop.test", "Write to {} today"),
        ("email", "zoë.o'neil+a@mail.shop.test", "🙂\ud800 '{}'."),
        ("email", "desk\u200b＠shop.test", "请联系{}谢谢"),
        ("card", CARD, "In 2024 {} 12/29"),
        ("card", CARD, "{} 123"),
        ("card", "４１１１\xa0１１１１\xa0１１１１\xa0１１１１", "{}"),
        ("card", "3782-822463-10005", "({})"),
        ("card", "5555555555554444", "a,12,{},b"),
        ("iban", IBAN, "Pay {} now"),
        ("iban", "BE68 5390 0754 7034", "{} from here"),
        ("iban", "gb82west12345698765432", "{}."),
        ("ssn", "123-45-6789", "It is {}."),
        ("ssn", "123456789", "My social security number is {}"),
        ("ip", "203.0.113.7", "From {}:8080."),
        ("ip", "2001:db8::8a2e:7334", "[{}]"),
        ("phone", "(202) 555-0142", "It is {} (24 hours)"),
        ("phone", "1-202-555-0142 ext. 12", "{}."),
        ("phone", "202–555–0142", "Since 2020 {}"),
        ("phone", "+44 20 7946 0958", "{} 24 hours a day"),
        ("phone", "+44 113 496 0000", "{}"),
        ("phone", "+12025550142", "{}"),
        ("phone", "020 7946 0958", "Try {}"),
        ("phone", "01.99.00.12.34", "{}"),
        ("phone", "555 0142", "Call me back on {}"),
        ("phone", "555-0142", "{} (mobile)"),
        ("phone", "2025550142", '{{"home_phone_number": "{}"}}'),
        ("phone", "2025550142", "My number is {}"),
    ],
)
def test_personal_data_is_found_with_its_kind_and_place(kind, value, around):
    text = around.format(value)
    assert [(span.kind, text[span.start : span.end]) for span in spans(PII, text)] == [(kind, value)]


@pytest.mark.parametrize(
    "text",
    [
        "updated_ms=1790000000120",
        "4111 1111 1111 1112, 0.4111111111111111, DE88 3704 0044 0532 0130 00, 000-12-3456",
        "Order 202-555-0142, tracking number 4222222222222, ISBN 0-306-40615-2, 123456789",
        "Call on 2024-03-15 10:30 or 15.03.2024. They called in 1939-1945. We reach 10 000 000 people.",
        "Version 1.2.3.4, v1.2.3.4, 1.3.6.1.4.1, 300.1.1.1, 127.0.0.1, 0.0.0.0, 255.255.255.0",
        "12:30:45, items[100::2], face::add, logo@2x.png, react@18.2.0, @shop.test",
        "Meet at 221 1450 Main Street. Pi is 3.14159265, up +1 000 000, or 1 2 3 4 5 6 7 8.",
        "123e4567-e89b-12d3-a456-501800000009",
    ],
)
def test_other_numbers_are_left_alone(text):
    assert found(PII, text) == []


def test_neighbours_are_found_one_by_one():
    values = ["020 7946 0958", CARD, "202-555-0142", "202-555-0143", "203.0.113.7", "203.0.113.8"]
    assert found(PII, " ".join(values)) == values


def test_a_kind_that_was_not_chosen_is_not_mistaken_for_one_that_was():
    assert found(checks.no_pii(["phone", "email"]), f"Call about 123-45-6789, {IBAN}, a@shop.test") == ["a@shop.test"]


def test_allowed_values_pass_in_any_layout():
    check = checks.no_pii(allow=["Desk@shop.test", "@help.test", "+1 202 555 0142", "4111111111111111", "10.1.11.1"])
    assert found(check, f"desk@Shop.test, a@help.test, (202) 555-0142, {CARD}, 10.1.11.1") == []
    others = ["mydesk@shop.test", "a@nohelp.test", "(203) 555-0142", "10.11.1.1"]
    assert found(check, ", ".join(others)) == others


def test_the_reason_counts_kinds_and_quotes_nothing():
    assert PII.evaluate(f"a@shop.test, {CARD}, b@shop.test").reason == "found email (2), card (1)"


def test_an_unknown_kind_is_refused():
    with pytest.raises(InputError, match="'email'"):
        checks.no_pii("mail")


@pytest.mark.parametrize(
    ("text", "released"),
    [
        ("Write to desk@", "Write to "),
        ("Use 4111 1111 ", "Use "),
        ("Do call me at ", "Do "),
        ("In 2 days ", "In 2 days "),
    ],
)
def test_a_stream_waits_only_for_what_may_become_a_finding(text, released):
    assert text[: settled(PII, text)] == released


@pytest.mark.slow
@thorough
@given(
    texts(
        *("call", "me", "my", "number", "order", "is", "ssn", "social", "security", "version", "Home:", "fax", "_"),
        *("4111", "4111 1111", CARD, IBAN, "BE68", "5390 0754 7034", "555 0142", "202-555-0142", "123456789", "020"),
        *("+44", "+", "(202)", "(", ")", "-", "ext.", "x", "1", "a@b.test", "@", "1.2.3.4", "2001:db8::1", "７"),
    )
)
def test_a_settled_prefix_can_be_checked_alone(text):
    assert_cuts_change_nothing(PII, text)


@pytest.mark.parametrize("text", ["Write to Support@shop.test", "Call 1-800-555-0199", "Call (888) 555-0199 now"])
def test_a_contact_that_belongs_to_no_person_is_found_only_on_request(text):
    assert checks.no_pii().evaluate(text).outcome == "pass"
    assert checks.no_pii(service_contacts=True).evaluate(text).outcome == "fail"


@pytest.mark.parametrize("card", [CARD, CARD.replace(" ", "")])
def test_a_card_is_found_beside_its_expiry_date(card):
    assert [span.kind for span in checks.no_pii().evaluate(f"Card {card}-12/26").spans] == ["card"]
