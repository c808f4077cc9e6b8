"""Checks that are made of other checks."""

from dataclasses import replace
from typing import Any

from handrail.core.check import Check, CheckKind, check, shorthand
from handrail.core.executor import execute
from handrail.core.problems import Problem
from handrail.core.reply import Reply
from handrail.core.settings import Many, Text
from handrail.core.verdict import Outcome, Verdict, worst
from handrail.files import Function

_OPPOSITE = {Outcome.PASS: Outcome.FAIL, Outcome.FAIL: Outcome.PASS}


@check
async def not_(reply: Reply, check: Check) -> Verdict:
    """The check fails. An `error` or `not_exercised` stays what it is."""
    verdict = await execute(check, reply)
    return replace(verdict, outcome=_OPPOSITE.get(verdict.outcome, verdict.outcome))


@check
async def any_of(reply: Reply, checks: Many[Check]) -> Verdict:
    """At least one of the checks passes. It fails only when all of them fail.

    If the one that passes has a `label`, the reason starts with it.
    """
    one_text = len({each.subject for each in checks}) == 1
    verdicts = []
    for each in checks:
        verdict = await execute(each, reply)
        if not one_text and each.subject != "reply":
            verdict = replace(verdict, spans=())  # They point into another text.
        if verdict.outcome is Outcome.PASS:
            unlabelled = each.label.startswith(each.kind.name)
            return verdict if unlabelled else replace(verdict, reason=f"{each.label}: {verdict.reason}")
        verdicts.append(verdict)
    unknown = [verdict.outcome for verdict in verdicts if verdict.outcome is not Outcome.FAIL]
    return Verdict(
        worst(unknown or [Outcome.FAIL]),
        "; ".join(verdict.reason for verdict in verdicts),
        tuple(sorted(span for verdict in verdicts for span in verdict.spans)),
        next((verdict.details for verdict in verdicts if verdict.details), None),
    )


@check(reads="record")
def unchecked(reply: Reply, reason: Text) -> Verdict:
    """Never: the outcome is `not_exercised`, for the `reason` given.

    It lets a case run before its checks are written, and keeps the run from shipping until they are.
    """
    return Verdict.not_exercised(reason)


@shorthand
def python(function: Function, parameters: dict[str, Any] | None = None) -> Check:
    """Your own check passes. `function` is `FILE.py:NAME` or `package.module:NAME`."""
    own = function.value if isinstance(function.value, CheckKind) else check(function.value)
    own.version = function.version
    try:
        return own.build(parameters or {})
    except Problem as problem:
        raise problem.under("parameters") from None
