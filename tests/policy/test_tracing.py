import asyncio
import subprocess
import sys
import time

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ParentBased

from handrail import Blocked, Guard, Verdict, check

GUARDS = {
    "pii": {"check": "no_pii", "on_fail": "redact", "stages": ["output", "tool_result"]},
    "fruit": {"check": {"banned_words": ["kiwi"]}, "stages": ["output", "tool_call"]},
}


@check
async def slow(reply):
    await asyncio.sleep(0.01)
    return Verdict.of(True, str(time.time_ns()))


@check
def crashes(reply):
    raise ValueError(reply.text)


@pytest.fixture
def provider(monkeypatch):
    """OpenTelemetry lets a process set its provider only once."""
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", TracerProvider(shutdown_on_exit=False))
    return trace.get_tracer_provider()


@pytest.fixture
def spans(provider):
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    return lambda: [span for span in exporter.get_finished_spans() if span.instrumentation_scope.name == "handrail"]


def test_a_decision_is_one_span_with_names_and_outcomes_only(spans):
    seen = []
    Guard({"guards": GUARDS}, on_evaluation=seen.append).decide("Mail desk@shop.test")
    (span,) = spans()
    assert (span.name, span.status.is_ok, span.events) == ("guard output", True, ())
    assert dict(span.attributes) == {
        "handrail.stage": "output",
        "handrail.action": "rewrite",
        "handrail.rule": "pii",
        "handrail.policy.hash": seen[0].policy,
        "handrail.guards.fail": ("pii",),
        "handrail.guards.pass": ("fruit",),
    }


@pytest.mark.parametrize("guards", [GUARDS, {"slow": {"check": slow(), "stages": ["output", "tool_call"]}}])
async def test_every_way_to_decide_is_a_child_of_the_current_span(spans, guards):
    guard = Guard({"guards": guards})
    with trace.get_tracer("shop").start_as_current_span("request") as parent:
        guard.enforce("Hello")
        await guard.adecide("Hello")
        list(guard.stream(["Hel", "lo ", "there"]))
        guard.decide_tool("search", {})
        guard.tool(lambda: "found")()
        assert trace.get_current_span() is parent
    assert len(spans()) >= 5
    assert {span.parent.span_id for span in spans()} == {parent.context.span_id}


def test_a_span_lasts_while_the_checks_run(spans):
    before = time.time_ns()
    decision = Guard({"guards": {"slow": {"check": slow()}}}).decide("Hello")
    (span,) = spans()
    assert before <= span.start_time < int(decision.verdicts[0].reason) <= span.end_time <= time.time_ns()


def test_a_blocked_stream_is_one_span_from_its_first_chunk(spans):
    times = []

    def chunks():
        times.append(time.time_ns())
        yield from ["One ", "ripe ", "ki", "wi ", "and ", "more"]

    with pytest.raises(Blocked):
        list(Guard({"guards": GUARDS}).stream(chunks()))
    (span,) = spans()
    assert (span.attributes["handrail.action"], span.attributes["handrail.streamed"]) == ("deny", True)
    assert span.start_time <= times[0] <= span.end_time


def test_a_tool_has_a_span_for_its_call_and_its_result_without_either(spans, tmp_path):
    guard = Guard({"guards": GUARDS, "permissions": {"tools": {"allow": ["look_up"]}}}, root=tmp_path)

    @guard.tool
    def look_up(name):
        return "desk@shop.test"

    look_up("plum")
    assert guard.decide_tool("wipe", {"name": "plum"}).action == "deny"
    assert [
        (each.name, each.attributes["gen_ai.tool.name"], each.attributes["handrail.action"]) for each in spans()
    ] == [
        ("guard tool_call", "look_up", "allow"),
        ("guard tool_result", "look_up", "rewrite"),
        ("guard tool_call", "wipe", "deny"),
    ]
    assert spans()[-1].attributes["handrail.permissions.action"] == "deny"
    assert not any(word in span.to_json() for span in spans() for word in ("plum", "desk@"))


def test_what_could_not_be_checked_is_an_error_without_its_cause(spans):
    guard = Guard({"guards": {"own": {"check": crashes()}}})
    guard.decide("plum")
    guard.decide(None)
    assert [(span.status.is_ok, span.attributes["error.type"]) for span in spans()] == [(False, "unchecked")] * 2
    assert "plum" not in spans()[0].to_json()


@pytest.mark.parametrize(("part", "method"), [(InMemorySpanExporter, "export"), (ParentBased, "should_sample")])
def test_broken_tracing_is_logged_and_changes_no_decision(spans, part, method, monkeypatch, caplog):
    monkeypatch.setattr(part, method, lambda *_, **__: 1 / 0)
    assert Guard({"guards": GUARDS}).enforce("Mail desk@shop.test") == "Mail [REDACTED]"
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.slow
def test_nothing_is_imported_until_the_application_sets_tracing_up():
    program = """
import sys
from handrail import Guard
guard = Guard({"guards": {"short": {"check": {"max_words": 3}, "timeout": 5}}})
guard.decide("Hello")
assert not [name for name in sys.modules if name.startswith("opentelemetry")]
from opentelemetry import trace
guard.decide("Hello")
from opentelemetry.sdk.trace import TracerProvider, export
trace.set_tracer_provider(TracerProvider())
trace.get_tracer_provider().add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
guard.decide("Hello")
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.count('"name": "guard output"') == 1
