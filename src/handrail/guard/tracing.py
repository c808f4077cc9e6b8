"""Decisions as OpenTelemetry spans. Nothing of OpenTelemetry is imported: it is used where the application has."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from time import time_ns
from typing import Any

from handrail import __version__
from handrail.core.verdict import Outcome
from handrail.guard.decision import Decision
from handrail.guard.observing import logger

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
def continuing(place: object) -> Iterator[None]:
    """Takes up a `current_trace` in another thread."""
    if not place:
        yield
        return
    api = sys.modules["opentelemetry.context"]
    token = api.attach(place)
    try:
        yield
    finally:
        api.detach(token)


@lru_cache(maxsize=1)
def _tracer_of(provider: Any) -> Any:
    return provider.get_tracer("handrail", __version__)


def _attributes(decision: Decision, policy: str, streamed: bool) -> dict[str, object]:
    """Only names and outcomes. A reason may quote the text."""
    guards = {
        f"handrail.guards.{outcome}": [each.guard for each in decision.verdicts if each.outcome is outcome]
        for outcome in Outcome
    }
    broke = guards["handrail.guards.error"] or (decision.rule == "error" and not decision.verdicts)
    attributes = {
        "handrail.stage": decision.stage,
        "handrail.action": decision.action.value,
        "handrail.rule": decision.rule,
        "handrail.policy.hash": policy,
        "handrail.permissions.action": decision.ruling and decision.ruling.action.value,
        "handrail.streamed": streamed,
        **guards,
        "gen_ai.tool.name": decision.tool,
        "error.type": broke and "unchecked",
    }
    return {name: value for name, value in attributes.items() if value}
