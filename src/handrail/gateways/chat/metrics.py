"""What the proxy counts, for Prometheus. A label holds a word of Handrail's or a name from the policy, and no other."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from tempfile import TemporaryDirectory
from typing import Self

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    disable_created_metrics,
    multiprocess,
    values,
)
from prometheus_client.exposition import generate_latest

from handrail.core.receipt import Cause
from handrail.core.verdict import Outcome
from handrail.gateways.chat.errors import ERROR_KINDS
from handrail.policy.decision import Decision
from handrail.policy.telemetry import loggable

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10)
_MOST_RULES = 1000  # Each edit of the policy may bring new names.


class Metrics:
    process = "supervisor"
    """Whose files the counts go to, where there are several workers. One that replaces another goes on in its."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry, self._rules = CollectorRegistry(), set[str]()
        self._requests = cache(self._counter("requests", "Answered requests.", "api", "status").labels)
        self._decisions = cache(
            self._counter("decisions", "Decisions, as receipts have them.", "stage", "rule", "action", "mode").labels
        )
        self.errors = self._counter("errors", "Errors of requests, the upstream, checks and the proxy.", "kind")
        self.retries = self._counter("retries", "Times that a model was asked again after a denied call.")
        self.reloads = self._counter("policy_reloads", "Edits of the policy.", "result")
        self.replaced = self._counter("workers_replaced", "Workers that ended and were started again.")
        self.streams = Gauge(
            "handrail_open_streams", "Streams under way.", registry=self._registry, multiprocess_mode="livesum"
        )
        self._added = Histogram(
            "handrail_added_seconds", "The proxy's own time for a reply.", registry=self._registry, buckets=_SECONDS
        )
        for kind in (*ERROR_KINDS, "check"):  # Prometheus takes no rate from a series that starts at 1.
            self.errors.labels(kind)
        for result in ("applied", "refused"):
            self.reloads.labels(result)

    @classmethod
    @contextmanager
    def of_workers(cls) -> Iterator[Self]:
        """Each process that is forked inside counts in files of its own, and any of them can add up all."""
        with TemporaryDirectory(prefix="handrail-metrics-") as folder:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
            values.ValueClass = values.MultiProcessValue(lambda: cls.process)  # type: ignore[no-untyped-call]
            metrics = cls()
            metrics._registry = CollectorRegistry()
            multiprocess.MultiProcessCollector(metrics._registry)  # type: ignore[no-untyped-call]
            yield metrics

    def forget(self, process: str) -> None:
        """Its streams have ended with it. Its counts stay."""
        multiprocess.mark_process_dead(process)  # type: ignore[no-untyped-call]

    def answered(self, api: str, status: int, added: float | None) -> None:
        self._requests(api, status).inc()
        if added and added > 0:
            self._added.observe(added)

    def decided(self, decision: Decision) -> None:
        mode, decision = "monitor" if decision.monitored else "enforce", decision.as_enforced
        rule = decision.rule or ""
        if rule not in self._rules and len(self._rules) < _MOST_RULES:
            self._rules.add(rule)
        name = loggable(rule) if rule in self._rules else "other"
        self._decisions(decision.stage, name, decision.action, mode).inc()
        if decision.cause is Cause.ERROR:
            self.errors.labels("internal").inc()
        elif decision.cause and any(each.outcome is Outcome.ERROR for each in decision.verdicts):
            self.errors.labels("check").inc()

    def text(self, beside: Iterable[Metric]) -> bytes:
        """`beside` are the gauges that have been read just now."""
        return generate_latest(_Collected([*self._registry.collect(), *beside]))

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"handrail_{name}", meaning, labels, registry=self._registry)


class _Collected(list[Metric]):
    def collect(self) -> Iterable[Metric]:
        return self
