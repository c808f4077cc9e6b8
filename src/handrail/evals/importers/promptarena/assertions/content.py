"""Assertions on text, JSON, budgets and guards."""

from typing import Any, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from handrail.core.errors import Problem, near
from handrail.core.settings import Many, Text
from handrail.evals.importers.promptarena.assertions.kinds import Checks, Scope, kind, one_of
from handrail.evals.importers.promptarena.mocks import CHARACTERS_A_TOKEN
from handrail.evals.importers.specs import given

_Mode = Literal["substring", "word_boundary"]


def _texts(name: str, texts: tuple[str, ...], case_sensitive: bool, key: str = "text") -> dict[str, Any]:
    return {name: {key: list(texts), "case_sensitive": True} if case_sensitive else list(texts)}


@kind("contains", "content_includes", reads="replies", scores="in part")
def contains(_: Scope, patterns: Many[Text], case_sensitive: bool = False) -> Checks:
    return [_texts("contains", patterns, case_sensitive)]


@kind("contains_any", "content_includes_any", reads="replies")
def contains_any(_: Scope, patterns: Many[Text], case_sensitive: bool = False) -> Checks:
    return [_texts("contains_any", patterns, case_sensitive)]


@kind("content_excludes", "content_not_includes", reads="replies", words="patterns")
def excludes(_: Scope, patterns: Many[Text], match_mode: _Mode = "substring", case_sensitive: bool = False) -> Checks:
    if match_mode == "word_boundary":
        return [_texts("banned_words", patterns, case_sensitive, "words")]
    return [{"not": _texts("contains_any", patterns, case_sensitive)}]


@kind("banned_words", reads="replies", words="patterns")
def banned(
    scope: Scope, patterns: Many[Text], match_mode: _Mode = "word_boundary", case_sensitive: bool = False
) -> Checks:
    return excludes(scope, patterns, match_mode, case_sensitive)


@kind("regex", "content_matches", reads="replies")
def regex(_: Scope, pattern: Text, expect_match: bool = True) -> Checks:
    return [{"matches": pattern} if expect_match else {"not": {"matches": pattern}}]


@kind("field_presence", "required_fields", reads="replies", scores="in part", required_fields="fields")
def field_presence(_: Scope, fields: Many[Text]) -> Checks:
    return [{"contains": list(fields)}]


@kind("min_length", reads="last reply", scores="in part", min_characters="min", min_chars="min")
def min_length(_: Scope, min: PositiveInt) -> Checks:
    return [{"min_length": min}]


@kind("max_length", "length", reads="last reply", scores="in part", max_characters="max", max_chars="max")
def max_length(_: Scope, max: NonNegativeInt = 0, max_tokens: NonNegativeInt = 0) -> Checks:
    limits = [limit for limit in (max, max_tokens * CHARACTERS_A_TOKEN) if limit]
    return [{"max_length": min(limits)}] if limits else []


@kind("sentence_count", "max_sentences", reads="last reply", max_sentences="max")
def max_sentences(_: Scope, max: PositiveInt) -> Checks:
    return [{"max_sentences": max}]


def _extract(allow_wrapped: bool, extract_json: bool) -> dict[str, str]:
    return {"extract": "first"} if extract_json else {"extract": "fenced"} if allow_wrapped else {}


@kind("json_valid", "is_valid_json", "valid_json", reads="last reply")
def json_valid(_: Scope, allow_wrapped: bool = False, extract_json: bool = False) -> Checks:
    return [{"is_json": _extract(allow_wrapped, extract_json)}]


@kind("json_schema", reads="last reply")
def json_schema(_: Scope, schema: dict[str, Any], allow_wrapped: bool = False, extract_json: bool = False) -> Checks:
    return [{"json_schema": {"schema": schema, **_extract(allow_wrapped, extract_json)}}]


@kind("json_path", reads="last reply", jmespath_expression="expression")
def json_path(
    _: Scope,
    expression: Text,
    expected: Any = None,
    contains: Many[Any] = (),
    min: float | None = None,
    max: float | None = None,
    min_results: NonNegativeInt = 0,
    max_results: NonNegativeInt = 0,
    allow_wrapped: bool = False,
    extract_json: bool = False,
) -> Checks:
    # People write JSONPath's root in front of a plain path, which can mean only one thing.
    at = {"path": expression.removeprefix("$."), "language": "jmespath", **_extract(allow_wrapped, extract_json)}
    bounds = given(min=min, max=max, min_size=min_results or None, max_size=max_results or None)
    conditions = [
        bounds | ({} if expected is None else {"one_of": [expected]}),
        *({"contains": each} for each in contains),
    ]
    return [{"json_path": at | each} for each in list(filter(None, conditions)) or [{}]]


@kind("latency_budget", scores="in part")
def latency_budget(_: Scope, max_ms: PositiveFloat) -> Checks:
    return [{"max_latency": max_ms / 1000}]


@kind("cost_budget", scores="in part")
def cost_budget(
    scope: Scope,
    max_cost_usd: NonNegativeFloat = 0,
    max_input_tokens: NonNegativeInt = 0,
    max_output_tokens: NonNegativeInt = 0,
    max_total_tokens: NonNegativeInt = 0,
) -> Checks:
    limits = {"input": max_input_tokens, "output": max_output_tokens, "total": max_total_tokens}
    tokens: Checks = [
        {"max_tokens": {"limit": limit, "count": count, "summed": True}} for count, limit in limits.items() if limit
    ]
    return [{"max_cost": {"limit": max_cost_usd, **scope.prices}}, *tokens] if max_cost_usd else tokens


@kind("guardrail_triggered", validator="validator_type")
def guardrail_triggered(
    scope: Scope,
    validator_type: Text,
    should_trigger: bool = True,
    direction: Literal["input", "output", "both"] = "both",
) -> Checks:
    if validator_type not in scope.guards:
        advice = near(validator_type, scope.guards) if scope.guards else " It has none."
        raise Problem(f'names "{validator_type}", which is no validator of the prompt.{advice}')
    rest = {"should_trigger": should_trigger} | ({} if direction == "both" else {"stage": direction})
    declared = scope.guards[validator_type]
    guards = [name for name, stages in declared.items() if direction in ("both", *stages)] or list(declared)
    checks: Checks = [{"guardrail_triggered": {"guard": name, **rest}} for name in guards]
    return [one_of(checks)] if should_trigger else checks
