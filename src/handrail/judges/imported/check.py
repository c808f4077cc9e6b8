"""The check that stands for those of promptfoo's assertions which have no native twin."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import AfterValidator, NonNegativeFloat, ValidationInfo

from handrail.checks.schemas import Schema
from handrail.core.check import Check, check
from handrail.core.errors import Problem
from handrail.core.executor import execute
from handrail.core.files.code import Function
from handrail.core.passages import read_context
from handrail.core.reply import Reply
from handrail.core.settings import Text
from handrail.core.verdict import Outcome, Verdict, worst
from handrail.judges.imported.graders import GRADERS, Assertion, Output
from handrail.judges.imported.javascript import Transform, as_output
from handrail.judges.model import Model
from handrail.providers.errors import CallError

SET = "assert-set"
_UNTURNED = ("python", "tool-call-f1")  # Under `not`, promptfoo turns their verdict around and not their score.


def _fit_together(type: str, checks: tuple[Check, ...], weights: tuple[float, ...], **given: Any) -> None:
    if type == SET:
        if not checks or len(weights) not in (0, len(checks)):
            raise Problem('needs "checks", and with "weights" one for each')
    elif checks:
        raise Problem(f'has "checks", which go with the type {SET}', key="checks")
    else:
        Assertion.of(type, given).vet()


def _is_not_from_data(type: str, info: ValidationInfo) -> str:
    if type in ("python", "webhook") and (info.context or {}).get("is_data"):
        raise Problem(f'is "{type}", which a table or a log cannot bring. Write it in the suite, or in a YAML file')
    return type


@check(validate=_fit_together)
async def promptfoo(
    reply: Reply,
    type: Annotated[Text, AfterValidator(_is_not_from_data)],
    value: Any = None,
    threshold: float | None = None,
    schema: Schema | None = None,
    function: Function | None = None,
    config: dict[str, Any] | None = None,
    model: Model | None = None,
    transform: tuple[Transform, ...] = (),
    context: Transform | None = None,
    checks: tuple[Check, ...] = (),
    weights: tuple[NonNegativeFloat, ...] = (),
) -> Verdict:
    """promptfoo's assertion of that `type` passes, with its `value` and `threshold`.

    `handrail import` writes it where no other check says the same. Each `transform` first picks a part of the text,
    and `context` picks the passages. The type `python` runs a `function`, or the code in `value`. The type
    `assert-set` passes if all its `checks` do, or if their mean score, by `weights`, reaches the `threshold`. The type
    `llm-rubric` asks a `model` with the `rubricPrompt` in `config`.
    """
    output = Output(reply, reply.text)
    try:
        if context:
            reply = replace(reply, context=read_context(await context(output.value, output.context)))
        for each in transform:
            changed = await each(output.value, output.context)
            output = Output(reply, as_output(changed), is_data=not isinstance(changed, str))
        if type == SET:
            return await _all_or_enough(output.as_reply(reply) if transform else reply, checks, weights, threshold)
        given = {"value": value, "threshold": threshold, "schema": schema, "function": function}
        return await GRADERS[type].grade(output, Assertion.of(type, given | {"config": config, "model": model}))
    except CallError as error:
        return Verdict.error(str(error))


async def _all_or_enough(
    reply: Reply, checks: tuple[Check, ...], weights: tuple[float, ...], threshold: float | None
) -> Verdict:
    weighed = zip(checks, weights or [1] * len(checks), strict=True)
    parts = [_Part(each, weight, await execute(each, reply)) for each, weight in weighed]
    total = sum(part.weight for part in parts) or 1
    score = sum(part.weight * part.score for part in parts) / total
    unknown = [part for part in parts if not part.is_known]
    if threshold is None:
        outcome, summary = worst(part.verdict.outcome for part in parts), []
    else:
        at_best = score + sum(part.weight for part in unknown) / total
        outcome = (
            Outcome.FAIL if at_best < threshold else worst([Outcome.PASS, *(it.verdict.outcome for it in unknown)])
        )
        summary = [f"score {score:.2f}{' or more' * bool(unknown)}, threshold {threshold:g}"]
    told = [part for part in parts if part.verdict.outcome is not Outcome.PASS] or parts
    reasons = [f"{part.check.label}: " * (len(parts) > 1) + part.verdict.reason for part in told]
    details = next((its for part in parts if "model" in (its := part.verdict.details or {})), {})
    found = tuple(each for part in parts for each in part.verdict.found)
    scored = {} if unknown else {"score": score}
    kept = {key: each for key, each in details.items() if key != "score"}
    return Verdict(outcome, "; ".join([*summary, *reasons]), details=kept | scored, found=found)


@dataclass(frozen=True, slots=True)
class _Part:
    check: Check
    weight: float
    verdict: Verdict

    @property
    def is_known(self) -> bool:
        return self.verdict.outcome in (Outcome.PASS, Outcome.FAIL)

    @property
    def score(self) -> float:
        if not self.is_known or (score := (self.verdict.details or {}).get("score")) is None:
            return float(self.verdict.outcome is Outcome.PASS)
        is_turned = self.check.traits.get("negates") and self.check.parts[0].parameters.get("type") not in _UNTURNED
        return float(1 - score if is_turned else score)
