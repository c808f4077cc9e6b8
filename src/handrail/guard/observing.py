"""Telling an application what its guards did, without the text."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from handrail.core.conversation import OnFail, Stage
from handrail.core.printable import printable
from handrail.core.redaction import redact
from handrail.core.verdict import Outcome, Span
from handrail.guard.decision import Action, Decision

logger = logging.getLogger("handrail.guard")
logger.addHandler(logging.NullHandler())


@dataclass(frozen=True, slots=True)
class Evaluation:
    """One guard's part in one decision. It has no reason, because a reason may quote the text."""

    guard: str
    stage: Stage
    tool: str | None
    outcome: Outcome
    on_fail: OnFail
    spans: tuple[Span, ...]
    action: Action
    """The decision of all the guards together."""
    policy: str
    """The policy's hash."""


Observer = Callable[[Evaluation], object]

_LEVELS = {Outcome.ERROR: logging.ERROR, Outcome.FAIL: logging.WARNING}


@lru_cache(maxsize=256)
def _loggable(rule: str) -> str:
    return printable(redact(rule))


def report(decision: Decision, policy: str, observer: Observer | None) -> None:
    if decision.rule and all(verdict.guard != decision.rule for verdict in decision.verdicts):
        level = logging.DEBUG if decision.action is Action.ALLOW else logging.WARNING
        if logger.isEnabledFor(level):
            logger.log(level, "%s at %s: %s", _loggable(decision.rule), decision.stage, decision.action)
    for verdict in decision.verdicts:
        level = _LEVELS.get(verdict.outcome, logging.DEBUG)
        if observer is None and not logger.isEnabledFor(level):
            continue
        name, stage, outcome = verdict.guard, verdict.stage, verdict.outcome
        seen = Evaluation(name, stage, decision.tool, outcome, verdict.on_fail, verdict.spans, decision.action, policy)
        logger.log(
            level,
            "guard %s at %s: %s, %s",
            _loggable(name),
            stage,
            outcome,
            decision.action,
            extra={"evaluation": seen},
        )
        try:
            if observer:
                observer(seen)
        except Exception:  # Broken monitoring must not change a decision.
            logger.exception("on_evaluation failed")
