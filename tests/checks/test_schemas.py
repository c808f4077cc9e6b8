import socket

import pytest

from handrail import InputError, checks
from handrail.core.check import read_check

SLOW, BAIT = "^(a+)+$", "a" * 100 + "!"


def test_a_misfit_is_named_by_its_place():
    check = checks.json_schema({"properties": {"n": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "integer"}}})
    assert check.evaluate('{"n": 1}').outcome == "pass"
    assert check.evaluate('{"n": true}').reason == "$.n: true is not of type 'integer'"


def test_a_schema_file_is_relative_to_the_suite_and_part_of_the_identity(tmp_path):
    def load(content):
        (tmp_path / "order.yaml").write_text(content)
        return read_check({"json_schema": "order.yaml"}, {"folder": tmp_path})

    first, second = load("required: [id]"), load("required: [total]")
    assert [check.evaluate('{"id": 1}').outcome for check in (first, second)] == ["pass", "fail"]
    assert first.hash != second.hash


@pytest.mark.parametrize(
    ("schema", "fits", "misfit"),
    [
        ({"pattern": SLOW}, '"aa"', f'"{BAIT}"'),
        ({"patternProperties": {SLOW: {"type": "null"}}}, f'{{"{BAIT}": 1}}', '{"aa": 1}'),
        ({"patternProperties": {SLOW: {}}, "additionalProperties": False}, '{"aa": 1}', f'{{"{BAIT}": 1}}'),
        (
            {"$schema": "http://json-schema.org/draft-07/schema#", "pattern": SLOW, "items": {"$ref": "#"}},
            '["aa"]',
            f'["{BAIT}"]',
        ),
        ({"pattern": r"^\p{Lu}"}, '"É"', '"é"'),
    ],
)
def test_every_pattern_runs_in_re2(schema, fits, misfit):
    check = checks.json_schema(schema)
    assert [check.evaluate(text).outcome for text in (fits, misfit)] == ["pass", "fail"]


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({}, "at least one keyword"),
        ("absent.json", "cannot be read"),
        ({"type": "strnig"}, r"not a valid JSON Schema at \$.type"),
        ({"items": {"requird": ["a"]}}, 'Did you mean "required"'),
        ({"$schema": "draft-99"}, r"unknown \$schema"),
        ({"items": {"$ref": "#/$defs/gone"}}, "not inside it"),
        ({"$ref": "#/parts/a", "parts": {"a": {"pattern": "(?=a)"}}}, "no lookahead"),
        ({"patternProperties": {"a": {}}, "unevaluatedProperties": False}, "Use additionalProperties"),
    ],
)
def test_a_faulty_schema_is_refused_at_load(schema, words):
    with pytest.raises(InputError, match=words):
        checks.json_schema(schema)


def test_a_remote_ref_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        address = f"http://127.0.0.1:{server.getsockname()[1]}/order.json"
        with pytest.raises(InputError, match="Nothing is fetched"):
            checks.json_schema({"$ref": address})
        assert checks.json_schema({"$dynamicRef": address}).evaluate("1").outcome == "error"
        with pytest.raises(BlockingIOError):
            server.accept()
