import pytest

from handrail import InputError, checks

ORDER = '{"id": "A-12", "paid": true, "note": null, "tags": ["new", 1], "items": [{"price": 5}, {"price": 250.5}]}'


@pytest.mark.parametrize("text", ["", "Sure: {}", "{'a': 1}", "[1,]", "[NaN]", "-Infinity", '{"a": 1, "a": 2}'])
def test_only_strict_json_is_json(text):
    assert checks.is_json().evaluate(text).outcome == "fail"
    assert checks.json_schema({"minProperties": 0}).evaluate(text).outcome == "fail"


def test_a_code_fence_is_accepted_only_when_asked_and_alone():
    fenced = f"```json\n{ORDER}\n```\n"
    assert checks.is_json().evaluate(fenced).outcome == "fail"
    assert checks.is_json(code_fence=True).evaluate(fenced).outcome == "pass"
    assert checks.is_json(code_fence=True).evaluate(f"Here:\n{fenced}").outcome == "fail"
    assert checks.json_path("$.id", code_fence=True).evaluate(fenced).outcome == "pass"


@pytest.mark.parametrize(
    ("path", "conditions", "outcome"),
    [
        ("$.note", {}, "pass"),
        ("$.note", {"one_of": [None]}, "pass"),
        ("$.note", {"exists": False}, "fail"),
        ("$.gone", {"exists": False}, "pass"),
        ("$.gone", {}, "fail"),
        ("$.gone", {"max": 1}, "fail"),
        ("$.paid", {"equals": True}, "pass"),
        ("$.paid", {"equals": False}, "fail"),
        ("$.paid", {"equals": 1}, "fail"),
        ("$.id", {"one_of": ["B", "C"]}, "fail"),
        ("$.id", {"contains": 12, "matches": "^A"}, "pass"),
        ("$.id", {"matches": "^B"}, "fail"),
        ("$.tags", {"contains": "new"}, "pass"),
        ("$.tags", {"contains": "ne"}, "fail"),
        ("$.items[*].price", {"min": 5, "max": 250.5}, "pass"),
        ("$.items[*].price", {"max": 0}, "fail"),
        ("$..price", {"min": 6}, "fail"),
        ("$.items[?@.price > 200]", {"equals": {"price": 250.5}}, "pass"),
    ],
)
def test_every_value_at_the_path_must_meet_the_conditions(path, conditions, outcome):
    assert checks.json_path(path, **conditions).evaluate(ORDER).outcome == outcome


def test_the_reason_names_the_value_that_broke_the_limit():
    assert checks.json_path("$..price", max=200).evaluate(ORDER).reason == "$['items'][1]['price'] is 250.5, above 200"


@pytest.mark.parametrize("amount", ['"500"', "true", "null", "[500]", "NaN", "1e999", '500, "amount": 1'])
def test_what_is_not_plainly_a_number_passes_no_limit_even_under_not(amount):
    for check in (checks.json_path("$.amount", max=200), checks.not_(checks.json_path("$.amount", min=200))):
        assert check.evaluate(f'{{"amount": {amount}}}').outcome == "error"


@pytest.mark.parametrize("text", ["amount: 1", r'"{\"amount\": 1}"'])
def test_text_has_no_values_even_inside_a_json_string(text):
    assert checks.json_path("$.amount").evaluate(text).outcome == "fail"


@pytest.mark.parametrize(
    ("path", "conditions", "words"),
    [
        ("amount", {}, "should be a JSONPath"),
        ("$[", {}, "should be a JSONPath"),
        ("$[?match(@.a, '(a+)+')]", {}, "'match' is not defined"),
        ("$[?@.a =~ /(a+)+/]", {}, "should be a JSONPath"),
        ("$.a", {"equals": None}, r"one_of: \[null\]"),
        ("$.a", {"contains": ""}, "is empty"),
        ("$.a", {"min": 2, "max": 1}, "min above its max"),
        ("$.a", {"max": 1, "exists": False}, "no value to compare"),
    ],
)
def test_a_senseless_json_path_is_refused_at_load(path, conditions, words):
    with pytest.raises(InputError, match=words):
        checks.json_path(path, **conditions)


@pytest.mark.parametrize(
    ("text", "outcome"), [('It is {"a": [1]}, I think.', "pass"), ('It is {"a": [1], oops}', "fail"), ("None.", "fail")]
)
def test_json_is_extracted_only_from_the_first_bracket(text, outcome):
    assert checks.is_json(extract="first").evaluate(text).outcome == outcome


@pytest.mark.parametrize(
    ("path", "ban", "value", "outcome"),
    [
        ("$.to[*]", {"matches": "evil"}, '["a@evil.test", "b@corp.test"]', "fail"),
        ("$.to[*]", {"min": 100}, "[5, 500]", "fail"),
        ("$.to[*]", {"matches": "evil"}, '"a@evil.test"', "error"),
        ("$.to", {"matches": "evil"}, '["a@evil.test"]', "error"),
        ("$.to", {"contains": "evil"}, '["a@evil.test"]', "error"),
        ("$.to", {"contains": 7}, '["7"]', "error"),
        ("$.to", {"equals": "eve"}, '["kim", "eve"]', "error"),
        ("$.to", {"one_of": [7]}, '["7"]', "error"),
        ("$.to", {"matches": "^900"}, "9001234", "error"),
        ("$.to[*]", {"matches": "evil"}, '["b@corp.test"]', "pass"),
        ("$.to[*]", {"matches": "evil"}, "[]", "pass"),
        ("$.to", {"equals": "eve"}, '["kim"]', "pass"),
        ("$.to", {"min_size": 2}, '["kim"]', "pass"),
    ],
)
def test_a_banned_value_passes_neither_beside_another_nor_in_another_shape(path, ban, value, outcome):
    assert checks.not_(checks.json_path(path, **ban)).evaluate(f'{{"to": {value}}}').outcome == outcome
