import math

import pytest

from handrail import checks
from handrail.core.errors import Problem
from handrail.core.json import DEEPEST, NotJson, OutOfBounds, RepeatedKey, decode_json


def nested(levels):
    return "[" * levels + "]" * levels


@pytest.mark.parametrize(
    ("text", "options", "kind"),
    [
        ('{"secret": 1,}', {}, NotJson),
        ('[{"secret": 1, "secret": 2}]', {}, RepeatedKey),
        ('{"secret": NaN}', {"constants": False}, Problem),
        ('{"secret": ' + "1" * 5000 + "}", {}, Problem),
        ('["secret", 2, 3]', {"most_values": 2}, OutOfBounds),
        (nested(DEEPEST + 1), {}, OutOfBounds),
        (nested(100_000), {}, OutOfBounds),
    ],
    ids=["syntax", "repeat", "constant", "digits", "values", "depth", "recursion"],
)
def test_a_refusal_has_its_kind_and_quotes_nothing(text, options, kind):
    with pytest.raises(Problem) as raised:
        decode_json(text, **options)
    assert type(raised.value) is kind
    assert "secret" not in str(raised.value)


def test_what_is_within_the_bounds_is_decoded():
    assert decode_json(nested(DEEPEST))
    assert decode_json('["a,b,[c", "{d"]', most_values=2) == ["a,b,[c", "{d"]
    assert decode_json('{"a": 1, "a": -Infinity}', repeats=True) == {"a": -math.inf}


def test_json_that_is_too_deep_to_read_passes_no_check_even_under_not():
    for check in (checks.is_json(), checks.not_(checks.is_json(extract="first"))):
        assert check.evaluate(nested(DEEPEST + 1)).outcome == "error"
