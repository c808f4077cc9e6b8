"""Assertions about guards."""

from typing import Annotated

from pydantic import AfterValidator, ValidationInfo

from handrail.core.check import check
from handrail.core.conversation import Stage
from handrail.core.problems import Problem, near
from handrail.core.reply import Reply
from handrail.core.settings import Text
from handrail.core.verdict import Outcome, Verdict


def _in_the_policy(name: str, info: ValidationInfo) -> str:
    known = (info.context or {}).get("guards")
    if known is not None and name not in known:
        advice = near(name, known) if known else ' The suite has no "policy" with guards.'
        raise Problem(f'names an unknown guard "{name}".{advice}')
    return name


@check(reads="record")
def guardrail_triggered(
    reply: Reply,
    guard: Annotated[Text, AfterValidator(_in_the_policy)],
    should_trigger: bool = True,
    stage: Stage | None = None,
) -> Verdict:
    """The guard of that name in the suite's policy fired at least once, or with `should_trigger: false`, never.

    It reads the guard's recorded verdicts, and does not run its check again. A guard that only monitors fires too.
    If the guard never ran, the outcome is `not_exercised`, and if its check broke, `error`. With `stage`, only its
    verdicts at that stage count.
    """
    verdicts = (each for turn in reply.turns for message in turn for each in message.guards)
    seen = {each.outcome: each for each in verdicts if each.guard == guard and stage in (None, each.stage)}
    if fired := seen.get(Outcome.FAIL):
        return Verdict.of(should_trigger, f"{guard} fired at {fired.stage}: {fired.reason}")
    if broken := seen.get(Outcome.ERROR):
        return Verdict.error(f"{guard} could not check: {broken.reason}")
    if Outcome.PASS not in seen:
        return Verdict.not_exercised(f"{guard} never ran")
    return Verdict.of(not should_trigger, f"{guard} ran and did not fire")
