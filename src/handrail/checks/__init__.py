"""The code checks. Call one with its parameters to get a `Check`: `checks.max_words(100)`."""

from handrail.checks.call_limits import max_tool_calls
from handrail.checks.conditions import condition
from handrail.checks.confirmation import confirmed
from handrail.checks.grounding import grounded_figures
from handrail.checks.languages.checks import language, same_language
from handrail.checks.links import allowed_links
from handrail.checks.logic import any_of, not_, python, unchecked
from handrail.checks.patterns import matches
from handrail.checks.pii import no_pii
from handrail.checks.prompt_leak import no_prompt_leak
from handrail.checks.provenance.private_data import no_data_from
from handrail.checks.provenance.sources import comes_from
from handrail.checks.records import guardrail_triggered, max_cost, max_latency, max_tokens
from handrail.checks.refusals import abstains, refuses
from handrail.checks.retrieval import cites_sources, retrieves
from handrail.checks.secrets import no_secrets
from handrail.checks.structure import is_json, json_path, json_schema
from handrail.checks.style import max_length, max_sentences, max_words, min_length, no_greeting, plain_text
from handrail.checks.text import contains, contains_any, equals, similar_to
from handrail.checks.tools import (
    call_count,
    keeps_arguments,
    max_repeats,
    no_tool_errors,
    preceded_by,
    tool_called,
    tool_not_called,
    tool_order,
    tools_used,
)
from handrail.checks.words import banned_words

FAMILIES = {
    "Text": (
        contains,
        contains_any,
        equals,
        similar_to,
        matches,
        banned_words,
        max_words,
        max_sentences,
        max_length,
        min_length,
        plain_text,
        no_greeting,
        refuses,
        abstains,
        language,
        same_language,
    ),
    "Leaks": (no_secrets, no_pii, no_prompt_leak, allowed_links),
    "Provenance": (comes_from, no_data_from),
    "Grounding": (grounded_figures, cites_sources, retrieves),
    "Structure": (is_json, json_schema, json_path),
    "Tools": (
        tool_called,
        tool_not_called,
        tool_order,
        preceded_by,
        condition,
        confirmed,
        max_tool_calls,
        no_tool_errors,
        call_count,
        tools_used,
        max_repeats,
        keeps_arguments,
    ),
    "Budgets": (max_latency, max_tokens, max_cost),
    "Guards": (guardrail_triggered,),
    "Logic": (not_, any_of, python, unchecked),
}

__all__ = [
    "abstains",
    "allowed_links",
    "any_of",
    "banned_words",
    "call_count",
    "cites_sources",
    "comes_from",
    "condition",
    "confirmed",
    "contains",
    "contains_any",
    "equals",
    "grounded_figures",
    "guardrail_triggered",
    "is_json",
    "json_path",
    "json_schema",
    "keeps_arguments",
    "language",
    "matches",
    "max_cost",
    "max_latency",
    "max_length",
    "max_repeats",
    "max_sentences",
    "max_tokens",
    "max_tool_calls",
    "max_words",
    "min_length",
    "no_data_from",
    "no_greeting",
    "no_pii",
    "no_prompt_leak",
    "no_secrets",
    "no_tool_errors",
    "not_",
    "plain_text",
    "preceded_by",
    "python",
    "refuses",
    "retrieves",
    "same_language",
    "similar_to",
    "tool_called",
    "tool_not_called",
    "tool_order",
    "tools_used",
    "unchecked",
]
