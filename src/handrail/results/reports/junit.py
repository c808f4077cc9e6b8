"""`junit.xml`: a test for each trial, or each attack. Nothing unknown is shown as passed or skipped."""

from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import tostring
from xml.sax.saxutils import quoteattr

from junitparser import Error, Failure, TestCase
from junitparser.junitparser import FinalResult

from handrail.core.text import IN_MARKUP, escape_commands, escape_controls
from handrail.core.trial import CaseTrials, Trial, TrialVerdict
from handrail.core.verdict import Outcome
from handrail.results.attacks import attack_outcome
from handrail.results.decision import Readiness, gate_decision
from handrail.results.reports.excerpts import beside, excerpt, text_of
from handrail.results.runs import Results
from handrail.results.summary import gate_sentences, shown_name


def render(results: Results, cases: Iterable[CaseTrials]) -> Iterator[str]:
    return (escape_commands(piece, IN_MARKUP) for piece in _pieces(results, cases))


def _pieces(results: Results, cases: Iterable[CaseTrials]) -> Iterator[str]:
    run, release, attacks = results.run, results.release, results.release.attacks
    whole = dict(_on_the_whole(results))
    counts = attacks.total.counts if attacks else release.counts
    totals = (
        f'name={quoteattr(escape_controls(run.title))} tests="{counts.total() + len(whole)}"'
        f' failures="{counts.failed + sum(isinstance(each, Failure) for each in whole.values())}"'
        f' errors="{counts.unknown + sum(isinstance(each, Error) for each in whole.values())}" skipped="0"'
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
    for name, result in whole.items():
        yield _xml(TestCase(name, escape_controls(run.title)), result)
    for each in cases:
        only = each.case.name if each.case.repeats == 1 else None
        if attacks:
            trials = [(trial, attack_outcome(trial.verdicts)) for trial in attacks.counted_in(each)]
        else:
            trials = [(trial, trial.outcome) for trial in each.trials]
        yield "".join([_test(trial, outcome, only or trial.id, run.title) for trial, outcome in trials])
    yield "</testsuite>\n</testsuites>\n"


def _on_the_whole(results: Results) -> Iterator[tuple[str, FinalResult | None]]:
    """Without tests of their own, what holds back a run whose trials all passed would look green."""
    release = results.release
    if release.attacks.outcome == "inconclusive" if release.attacks else release.partial:
        yield "the run is complete", Error(escape_controls(results.summary), "partial")
    elif not release.attacks and any(each.is_unproven or not each.planned for each in release.requirements):
        yield "there are enough cases", Error(escape_controls(results.summary), "unproven")
    if release.gate:
        said = escape_controls(" ".join(gate_sentences(release.gate)))
        by_decision = {Readiness.BLOCK: Failure(said, "worse"), Readiness.INCONCLUSIVE: Error(said, "unknown")}
        yield "it is no worse than the baseline", by_decision.get(gate_decision(release.gate))


def _test(trial: Trial, outcome: Outcome, name: str, suite: str) -> str:
    seconds = sum(message.seconds or 0 for message in trial.transcript.messages)
    name, suite, seconds = escape_controls(name), escape_controls(suite), round(seconds, 3)
    if outcome is Outcome.PASS:  # Most are, and a tree takes several times as long to write.
        return f'<testcase name={quoteattr(name)} classname={quoteattr(suite)} time="{seconds}" />\n'
    verdicts = [verdict for verdict in trial.verdicts if verdict.standing is not Outcome.PASS]
    first = next(verdict for verdict in verdicts if verdict.standing is outcome)
    result = (Failure if outcome is Outcome.FAIL else Error)(escape_controls(first.why), outcome)
    result.text = escape_controls("\n".join(line for verdict in verdicts for line in _lines(trial, verdict)))
    return _xml(TestCase(name, suite, seconds), result)


def _lines(trial: Trial, verdict: TrialVerdict) -> Iterator[str]:
    yield f"{verdict.standing} {shown_name(verdict.requirement)}, {verdict.why}"
    if said := text_of(excerpt(trial, verdict)).rstrip():
        yield f"    {said}"
    yield from (f"    {label}: {text_of(row)}" for label, row in beside(trial, verdict))


def _xml(test: TestCase, result: FinalResult | None) -> str:
    test.result = [] if result is None else [result]
    # junitparser writes whole trees. One test at a time keeps memory flat.
    return tostring(test._elem, encoding="unicode") + "\n"
