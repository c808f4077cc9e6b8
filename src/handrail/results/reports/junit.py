"""`junit.xml`: a test for each trial. Nothing unknown is shown as passed or skipped."""

from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import tostring
from xml.sax.saxutils import quoteattr

from junitparser import Error, Failure, TestCase

from handrail.core.text import IN_MARKUP, escape_commands, escape_controls
from handrail.core.trial import CaseTrials, Trial, TrialVerdict
from handrail.core.verdict import Outcome
from handrail.results.decision import Readiness, gate_decision
from handrail.results.reports.excerpts import beside, excerpt, text_of
from handrail.results.runs import Results
from handrail.results.summary import gate_sentences, shown_name


def render(results: Results, cases: Iterable[CaseTrials]) -> Iterator[str]:
    return (escape_commands(piece, IN_MARKUP) for piece in _pieces(results, cases))


def _pieces(results: Results, cases: Iterable[CaseTrials]) -> Iterator[str]:
    run, release = results.run, results.release
    # Without a test of its own, a run that is partial or proves too little would look green if its trials passed.
    partial = release.partial or any(result.is_unproven for result in release.requirements)
    partial = release.attacks.outcome == "inconclusive" if release.attacks else partial
    gated = gate_decision(release.gate) if release.gate else None
    totals = (
        f'name={quoteattr(escape_controls(run.title))} tests="{release.counts.total() + partial + bool(gated)}"'
        f' failures="{release.counts.failed + (gated is Readiness.BLOCK)}"'
        f' errors="{release.counts.unknown + partial + (gated is Readiness.INCONCLUSIVE)}" skipped="0"'
    )
    yield f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites {totals}>\n'
    yield f'<testsuite {totals} timestamp="{run.started}">\n'
    properties = {"run": run.id, "decision": release.decision, "summary": results.summary}
    properties |= results.usage.properties
    yield "<properties>\n"
    yield from (
        f'<property name="{key}" value={quoteattr(escape_controls(value))}/>\n' for key, value in properties.items()
    )
    yield "</properties>\n"
    if partial:
        name, kind = ("the run is complete", "partial") if release.partial else ("there are enough cases", "unproven")
        test = TestCase(name, escape_controls(run.title))
        test.result = [Error(escape_controls(results.summary), kind)]
        yield _xml(test)
    if release.gate:
        test = TestCase("it is no worse than the baseline", escape_controls(run.title))
        if gated is not Readiness.SHIP:
            said = escape_controls(" ".join(gate_sentences(release.gate)))
            test.result = [Failure(said, "worse") if gated is Readiness.BLOCK else Error(said, "unknown")]
        yield _xml(test)
    for each in cases:
        only = each.case.name if each.case.repeats == 1 else None
        yield "".join([_test(trial, only or trial.id, run.title) for trial in each.trials])
    yield "</testsuite>\n</testsuites>\n"


def _test(trial: Trial, name: str, suite: str) -> str:
    seconds = sum(message.seconds or 0 for message in trial.transcript.messages)
    name, suite, seconds = escape_controls(name), escape_controls(suite), round(seconds, 3)
    if (outcome := trial.outcome) is Outcome.PASS:  # Most are, and a tree takes several times as long to write.
        return f'<testcase name={quoteattr(name)} classname={quoteattr(suite)} time="{seconds}" />\n'
    verdicts = [verdict for verdict in trial.verdicts if verdict.standing is not Outcome.PASS]
    first = next(verdict for verdict in verdicts if verdict.standing is outcome)
    result = (Failure if outcome is Outcome.FAIL else Error)(escape_controls(first.why), outcome)
    result.text = escape_controls("\n".join(line for verdict in verdicts for line in _lines(trial, verdict)))
    test = TestCase(name, suite, seconds)
    test.result = [result]
    return _xml(test)


def _lines(trial: Trial, verdict: TrialVerdict) -> Iterator[str]:
    yield f"{verdict.standing} {shown_name(verdict.requirement)}, {verdict.why}"
    if said := text_of(excerpt(trial, verdict)).rstrip():
        yield f"    {said}"
    yield from (f"    {label}: {text_of(row)}" for label, row in beside(trial, verdict))


def _xml(test: TestCase) -> str:
    # junitparser writes whole trees. One test at a time keeps memory flat.
    return tostring(test._elem, encoding="unicode") + "\n"
