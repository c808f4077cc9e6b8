"""Telling an application what its guards did, without the text: logs, a callback and OpenTelemetry spans."""

import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from time import time_ns
from typing import Any, Protocol

from handrail import __version__
from handrail.core.caller import asker
from handrail.core.conversation import OnFail, Stage
from handrail.core.receipt import Action, Cause
from handrail.core.redaction import redact
from handrail.core.text import printable
from handrail.core.verdict import Outcome, Span
from handrail.policy.decision import Decision

logger = logging.getLogger("handrail.guard")
logger.addHandler(logging.NullHandler())


@dataclass(frozen=True, slots=True)
class Evaluation:
    """One guard's part in one decision. It has no reason, because a reason may quote the text.

    Args:
        guard: The guard's name.
        stage: Where it ran.
        tool: The tool that is called, or whose result it is.
        outcome: What its check gave.
        on_fail: What the guard does when its check fails.
        spans: Where in the text the check found something.
        action: The decision of all the guards together.
        policy: The policy's hash.
    """

    guard: str
    stage: Stage
    tool: str | None
    outcome: Outcome
    on_fail: OnFail
    spans: tuple[Span, ...]
    action: Action
    policy: str


Observer = Callable[[Evaluation], object]


class Listener(Protocol):
    """The request that a gateway is answering."""

    def decided(self, decision: Decision) -> None: ...

    def waits(self, approval: str) -> None: ...


listener: ContextVar[Listener | None] = ContextVar("handrail_listener", default=None)

_LEVELS = {Outcome.ERROR: logging.ERROR, Outcome.FAIL: logging.WARNING}
_BY_A_GUARD = (Cause.GUARD, Cause.GUARD_ERROR)


@lru_cache(maxsize=256)
def loggable(rule: str) -> str:
    return printable(redact(rule))


def in_request() -> str:
    """How a line of the log ends."""
    return f" request={request}" if (request := asker.get().request) else ""


def report_wait(approval: str) -> None:
    if request := listener.get():
        request.waits(approval)


def report_outcome(decision: Decision) -> Decision:
    """Once for each decision that is acted on, as its receipt has it."""
    if request := listener.get():
        request.decided(decision)
    return decision


def report(decision: Decision, policy: str, observer: Observer | None) -> None:
    if decision.rule and decision.cause not in _BY_A_GUARD:
        level = logging.DEBUG if decision.action is Action.ALLOW else logging.WARNING
        if logger.isEnabledFor(level):
            logger.log(level, "%s at %s: %s", loggable(decision.rule), decision.stage, decision.action)
    would = decision.would
    if would is not None and would.rule and would.action is not Action.ALLOW and would.cause not in _BY_A_GUARD:
        logger.warning("%s at %s: would %s", loggable(would.rule), would.stage, would.action)
    is_heard = observer is not None or logger.isEnabledFor(logging.DEBUG)
    for verdict in decision.verdicts:
        if not is_heard and verdict.outcome not in _LEVELS:
            continue
        level = _LEVELS.get(verdict.outcome, logging.DEBUG)
        name, stage, outcome = verdict.guard, verdict.stage, verdict.outcome
        seen = Evaluation(name, stage, decision.tool, outcome, verdict.on_fail, verdict.spans, decision.action, policy)
        logger.log(
            level,
            "guard %s at %s: %s, %s",
            loggable(name),
            stage,
            outcome,
            decision.action if would is None else f"would {would.action}",
            extra={"evaluation": seen},
        )
        try:
            if observer:
                observer(seen)
        except Exception:  # Broken monitoring must not change a decision.
            logger.exception("on_evaluation failed")


_API = "opentelemetry.trace"


def start_of_span() -> int | None:
    """The time in nanoseconds, if the application has set tracing up."""
    api = sys.modules.get(_API)
    # Many libraries import the API and set nothing up. The public way to learn that reads the environment each time.
    return None if api is None or getattr(api, "_TRACER_PROVIDER", True) is None else time_ns()


def trace(decision: Decision, policy: str, started: int, streamed: bool = False) -> None:
    """Adds a span under the current one, from `started` until now."""
    try:
        api, attributes = sys.modules[_API], _attributes(decision, policy, streamed)
        tracer = _tracer_of(api.get_tracer_provider())
        span = tracer.start_span(f"guard {decision.stage}", attributes=attributes, start_time=started)
        if "error.type" in attributes:
            span.set_status(api.StatusCode.ERROR)
        span.end()
    except Exception:  # Broken monitoring must not change a decision.
        logger.exception("a decision could not be traced")


def current_trace() -> object:
    """Where the caller stands in a trace, if anywhere."""
    current = getattr(sys.modules.get("opentelemetry.context"), "get_current", None)
    return current and current()


@contextmanager
def continuing(trace_context: object) -> Iterator[None]:
    """Takes up a `current_trace` in another thread."""
    if not trace_context:
        yield
        return
    api = sys.modules["opentelemetry.context"]
    token = api.attach(trace_context)
    try:
        yield
    finally:
        api.detach(token)


def under_remote_span(headers: Mapping[str, str]) -> AbstractContextManager[None]:
    """Spans go under the one that an HTTP request names."""
    if not start_of_span():
        return nullcontext()
    return continuing(import_module("opentelemetry.propagate").extract(headers))


@lru_cache(maxsize=1)
def _tracer_of(provider: Any) -> Any:
    return provider.get_tracer("handrail", __version__)


def _attributes(decision: Decision, policy: str, streamed: bool) -> dict[str, object]:
    """Only names and outcomes. A reason may quote the text."""
    guards = {
        f"handrail.guards.{outcome}": [each.guard for each in decision.verdicts if each.outcome is outcome]
        for outcome in Outcome
    }
    broke = guards["handrail.guards.error"] or decision.as_enforced.cause is Cause.ERROR
    attributes = {
        "handrail.stage": decision.stage,
        "handrail.action": decision.action.value,
        "handrail.rule": decision.rule,
        "handrail.would.action": decision.would is not None and decision.would.action.value,
        "handrail.would.rule": decision.would is not None and decision.would.rule,
        "handrail.policy.hash": policy,
        "handrail.request.id": asker.get().request,
        "handrail.permissions.action": decision.ruling and decision.ruling.action.value,
        "handrail.streamed": streamed,
        **guards,
        "gen_ai.tool.name": decision.tool,
        "error.type": broke and "unchecked",
    }
    return {name: value for name, value in attributes.items() if value}


def flush_spans() -> None:
    if start_of_span() and (flush := getattr(sys.modules[_API].get_tracer_provider(), "force_flush", None)):
        flush()
