"""Checks that are made of other checks."""

from dataclasses import replace
from typing import Any

from handrail.core.check import Check, CheckKind, check, shorthand
from handrail.core.errors import Problem, under
from handrail.core.executor import bans, execute
from handrail.core.files.code import Function
from handrail.core.reply import Reply
from handrail.core.settings import Many, Text
from handrail.core.text import items_in
from handrail.core.verdict import Outcome, Verdict, worst

_OPPOSITE = {Outcome.PASS: Outcome.FAIL, Outcome.FAIL: Outcome.PASS}


def _bans_each(check: Check) -> None:
    """The opposite of "has all of these" passes on all but one of them, which is seldom what a ban means."""
    if not check.kind.built_in:
        return
    if check.kind.name == "tools_used":
        raise Problem("passes as soon as any other tool is called. To ban tools, write `tool_not_called: [a, b]`")
    if check.kind.name != "contains":
        return
    first, *others = check.parameters["text"]
    if others:
        raise Problem(
            "fails only on a text with all of them. To ban each, write `not: {contains_any: [a, b]}`. "
            "To ban them only together, write `any_of: [{not: {contains: a}}, {not: {contains: b}}]`"
        )
    if (words := items_in(first))[1:] and all(word.isalpha() and not word[0].isupper() for word in words):
        raise Problem(
            "has one text, which looks like several. To ban each, write `not: {contains_any: [a, b]}`, or use the "
            'column not_contains_any. If it is meant as one, write ["a, b"] there'
        )


@check(negates=True, validate=_bans_each)
async def not_(reply: Reply, check: Check) -> Verdict:
    """The check fails. An `error` or `not_exercised` stays what it is."""
    verdict = await execute(check, replace(reply, negated=not reply.negated))
    return replace(verdict, outcome=_OPPOSITE.get(verdict.outcome, verdict.outcome))


@check
async def any_of(reply: Reply, checks: Many[Check]) -> Verdict:
    """At least one of the checks passes. It fails only when all of them fail.

    If the one that passes has a `label`, the reason starts with it.
    """
    one_text = len({each.subject for each in checks}) == 1
    verdicts: list[Verdict] = []
    passed: list[Verdict] = []
    for each in checks:
        if passed and not (reply.negated and bans(each, negated=True)):
            continue  # A ban goes on, so that all that it finds is redacted.
        verdict = await execute(each, reply)
        if not one_text and each.subject != "reply":
            verdict = replace(verdict, spans=())  # They point into another text.
        verdicts.append(verdict)
        if verdict.outcome is Outcome.PASS:
            unlabelled = each.label.startswith(each.kind.name)
            passed.append(verdict if unlabelled else replace(verdict, reason=f"{each.label}: {verdict.reason}"))
    unknown = [verdict.outcome for verdict in verdicts if verdict.outcome is not Outcome.FAIL]
    told = passed or verdicts
    return Verdict(
        Outcome.PASS if passed else worst(unknown or [Outcome.FAIL]),
        "; ".join(verdict.reason for verdict in told),
        tuple(sorted(span for verdict in told for span in verdict.spans)),
        next((verdict.details for verdict in told if verdict.details), None),
        beside=tuple(each for verdict in told for each in verdict.beside),
        found=tuple(each for verdict in verdicts for each in verdict.found),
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
    own.version, own.imports = function.version, function.imports
    with under("parameters"):
        return own.build(parameters or {})
