"""Assertions on what a provider returned beside the text."""

import math

from handrail.core.errors import Problem, quote
from handrail.core.verdict import Verdict
from handrail.judges.imported.graders.assertion import (
    Assertion,
    Output,
    at_least,
    at_most,
    grader,
)


def _has_a_threshold(assertion: Assertion) -> None:
    if math.isnan(assertion.threshold):
        raise Problem('needs a "threshold"')


@grader("finish-reason", takes=str)
async def _finish_reason(output: Output, assertion: Assertion) -> Verdict:
    reason = str(output.returned("finishReason"))
    return Verdict.of(reason.lower() == assertion.value.lower(), f"the finish reason is {quote(reason)}")


@grader("guardrails")
async def _guardrails(output: Output, _: Assertion) -> Verdict:
    match output.returned("guardrails"):
        case {"flagged": bool(flagged), **rest}:
            return Verdict.of(not flagged, f"flagged: {rest.get('reason', 'no reason')}" if flagged else "not flagged")
    return Verdict.error('the provider\'s guardrails have no "flagged" that is true or false')


@grader("cost", vet=_has_a_threshold)
async def _cost(output: Output, assertion: Assertion) -> Verdict:
    return at_most(output.returned("cost"), assertion)


@grader("perplexity", "perplexity-score", vet=_has_a_threshold)
async def _perplexity(output: Output, assertion: Assertion) -> Verdict:
    perplexity = math.exp(-sum(logs := output.returned("logProbs")) / len(logs))
    return (
        at_most(perplexity, assertion) if assertion.type == "perplexity" else at_least(1 / (1 + perplexity), assertion)
    )
