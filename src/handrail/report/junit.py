"""`junit.xml`: a test for each trial. Nothing unknown is shown as passed or skipped."""

from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import tostring
from xml.sax.saxutils import quoteattr

from junitparser import Error, Failure, TestCase

from handrail.core.printable import printable
from handrail.core.trial import CaseTrials, Trial
from handrail.core.verdict import Outcome
from handrail.report.excerpts import excerpt
from handrail.results import Results


def render(results: Results, cases: Iterable[CaseTrials]) -> Iterator[str]:
    run, release = results.run, results.release
    # Without a test of its own, a partial run whose trials all passed would look green.
    partial = release.partial
    totals = (
        f'name={quoteattr(printable(run.suite))} tests="{release.counts.total() + partial}"'
        f' failures="{release.counts.failed}" errors="{release.counts.unknown + partial}" skipped="0"'
    )
    yield f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites {totals}>\n'
    yield f'<testsuite {totals} timestamp="{run.started}">\n'
    properties = {"run": run.id, "decision": release.decision, "summary": results.summary}
    yield "<properties>\n"
    yield from (f'<property name="{key}" value={quoteattr(printable(value))}/>\n' for key, value in properties.items())
    yield "</properties>\n"
    if partial:
        test = TestCase("the run is complete", printable(run.suite))
        test.result = [Error(printable(results.summary), "partial")]
        yield _xml(test)
    for each in cases:
        name = each.case.name if each.case.repeats == 1 else None
        yield "".join([_xml(_test(trial, name or trial.id, run.suite)) for trial in each.trials])
    yield "</testsuite>\n</testsuites>\n"


def _test(trial: Trial, name: str, suite: str) -> TestCase:
    seconds = sum(message.seconds or 0 for message in trial.transcript.messages)
    test = TestCase(printable(name), printable(suite), round(seconds, 3))
    if (outcome := trial.outcome) is not Outcome.PASS:
        verdicts = [verdict for verdict in trial.verdicts if verdict.standing is not Outcome.PASS]
        first = next(verdict for verdict in verdicts if verdict.standing is outcome)
        result = (Failure if outcome is Outcome.FAIL else Error)(printable(f"{first.check}: {first.reason}"), outcome)
        result.text = printable(
            "\n".join(
                f"{verdict.standing} {verdict.requirement}, {verdict.check}: {verdict.reason}\n"
                f"    {''.join(text for text, _ in excerpt(trial, verdict))}".rstrip()
                for verdict in verdicts
            )
        )
        test.result = [result]
    return test


def _xml(test: TestCase) -> str:
    # junitparser writes whole trees. One test at a time keeps memory flat.
    return tostring(test._elem, encoding="unicode") + "\n"
