"""`handrail agreement` on a terminal."""

from collections.abc import Iterator
from dataclasses import replace

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from handrail.core.text import counted, listing
from handrail.core.verdict import Outcome
from handrail.results.agreement import Agreement, JudgeAgreement, Rate
from handrail.results.reports.terminal import evidence_rows, plain, print_trimmed, rows_of
from handrail.results.summary import shown_name

_MOST_DISAGREEMENTS = 20


def show_agreement(agreement: Agreement, console: Console) -> None:
    for block in _blocks(agreement):
        print_trimmed(block, console)


def _blocks(agreement: Agreement) -> Iterator[RenderableType]:
    judges = agreement.judges.values()
    if not judges:
        yield "No judge took part in these runs."
    for judge in judges:
        if judge.labelled:
            yield from _judge(judge)
    if unreviewed := [*dict.fromkeys(f"{judge.label} ({judge.model})" for judge in judges if not judge.labelled)]:
        yield plain(f"\nVersions with no review yet, so nobody knows how often they err: {listing(unreviewed, 12)}.")
    if agreement.unattributed:
        reviews = counted(len(agreement.unattributed), "review")
        yield f"\n{reviews} failed a trial that several judges had passed. Use --check to say which one missed it."
    if agreement.never_failed:
        yield Text("\nChecks that have never failed, whose cases may be too easy", "bold")
        yield rows_of(
            [(plain(f"{suite}, {shown_name(name)}"), plain(check)) for suite, name, check in agreement.never_failed]
        )
    if agreement.model_alone:
        yield Text("\nRequirements that rest on a model alone", "bold")
        yield plain("\n".join(f"  {suite}, {shown_name(name)}" for suite, name in agreement.model_alone))


def _judge(judge: JudgeAgreement) -> Iterator[RenderableType]:
    version = f"  {judge.model}{' (a stand-in)' * judge.stand_in}, prompt {judge.prompt[:8]}"
    yield Text.assemble("\n", plain(judge.label, "bold"), plain(version, "dim"), "\n")
    table = Table("", "Reviewer: fail", "Reviewer: pass", box=None, pad_edge=False, header_style="dim")
    for outcome in Outcome:
        counts = [judge.confusion[outcome, person] for person in (Outcome.FAIL, Outcome.PASS)]
        if any(counts) or outcome in (Outcome.FAIL, Outcome.PASS):
            table.add_row(f"Judge: {outcome}", *(Text(str(count), justify="right") for count in counts))
    yield Padding.indent(table, 2)
    yield f"\n  Missed failures: {_rate(judge.missed_failures)}\n  False alarms: {_rate(judge.false_alarms)}"
    for each in judge.disagreements[:_MOST_DISAGREEMENTS]:
        yield plain(f"\n  {each.trial.id} in run {each.trial.run}", "bold")
        said = plain(f"{each.review.verdict} by {each.review.author}: {each.review.reason}")
        yield rows_of(
            [*evidence_rows(each.trial, replace(each.verdict, reviewed=None)), (Text("review", "cyan"), said)]
        )
    if (more := len(judge.disagreements) - _MOST_DISAGREEMENTS) > 0:
        yield f"\n  … and {counted(more, 'more disagreement')}."


def _rate(rate: Rate) -> str:
    if not rate.of:
        return "unknown, since no review says so"
    low, high = rate.interval
    return f"{rate.count} of {rate.of}, {rate.count / rate.of:.0%} (95% interval {low:.0%} to {high:.0%})"
