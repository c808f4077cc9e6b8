"""The decision on a terminal: the summary, each requirement, then each failure with its text."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from handrail.core.text import counted, escape_commands, listing, printable
from handrail.core.trial import CaseTrials, Review, Trial, TrialVerdict
from handrail.core.verdict import Outcome
from handrail.results.decision import Readiness, Release, RequirementResult
from handrail.results.gate import Gate
from handrail.results.matrix import Cell, Matrix
from handrail.results.reports import changes
from handrail.results.reports.excerpts import (
    Pieces,
    beside,
    excerpt,
    kind_of,
    question,
    raw_reply,
    shortened,
    which_turn,
)
from handrail.results.runs import GuardActivity, Results
from handrail.results.statistics import Counts
from handrail.results.summary import interval_of, shown_name, summarize, tolerance_of
from handrail.results.usage import earlier_errors
from handrail.results.variants import Variants

COLOURS = {Readiness.SHIP: "green", Readiness.BLOCK: "red", Readiness.INCONCLUSIVE: "yellow"}
_MOST_FAILURES = 100
_MOST_CAUSES = 10
_MOST_TAGS = 10


def show_results(results: Results, console: Console) -> None:
    for block in _blocks(results):
        print_trimmed(block, console)


def show_variants(variants: Variants, console: Console) -> None:
    """Each variant's own results, and last the table of all."""
    for results in variants.each.values():
        show_results(results, console)
    if len(variants.each) > 1:
        title = plain(f"{variants.run.suite}: {counted(len(variants.each), 'variant')}\n", "bold")
        closing = Text.assemble("\n", _badge(variants.decision), " ", plain(variants.summary))
        print_trimmed(Group(Text(), title, _side_by_side(variants), closing), console)


def show_runs(runs: Iterable[Results], console: Console) -> None:
    table = Table("Run", "Decision", "Passed", "Suite", box=None, pad_edge=False, header_style="dim")
    for each in runs:
        passed = f"{each.release.counts.passed:,} of {each.release.planned:,}"
        decision = f"attack: {attacks.outcome}" if (attacks := each.release.attacks) else each.decision
        table.add_row(each.run.id, Text(decision, COLOURS[each.decision]), passed, plain(each.run.title))
    print_trimmed(table if table.rows else "The store has no runs yet.", console)


def _side_by_side(variants: Variants) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in ("", *variants.each, "Difference"):
        table.add_column(plain(heading), overflow="fold")
    for row in variants.rows:
        cells = (plain(cell.signed, COLOURS[cell.decision] if cell.decision else "") for cell in row.cells)
        table.add_row(plain(row.label), *cells, plain(row.difference, "dim"))
    return table


def _badge(decision: Readiness) -> Text:
    return Text(f" {decision.upper()} ", f"bold reverse {COLOURS[decision]}")


def print_trimmed(block: RenderableType, console: Console) -> None:
    """Prints without the spaces that pad each line, which only clutter a log."""
    with console.capture() as capture:
        console.print(block)
    lines = capture.get().removesuffix("\n").split("\n")
    console.file.write(escape_commands("".join(f"{line.rstrip()}\n" for line in lines)))


def _blocks(results: Results) -> Iterator[RenderableType]:
    release, run = results.release, results.run
    headline = _badge(release.decision)
    yield Text.assemble(
        "\n", headline, " ", plain(run.title, "bold"), (f"  run {', '.join(each.id for each in results.runs)}\n", "dim")
    )
    yield plain("\n".join(summarize(release)) + "\n")
    yield _table(release)
    if release.gate:
        yield Group(Text("\nChange from the baseline\n", "bold"), changes_table(release.gate))
    if release.tags and release.counts.passed < release.counts.total():
        yield _tags(release.tags)
    if results.matrix:
        yield from _matrix(results.matrix)
    if results.guards:
        yield _guards(results.guards)
    yield from _usage(results)
    if release.counts.failed:
        yield Text("\nFailures", "bold")
        yield from islice(_failures(results), _MOST_FAILURES)
        if (more := sum(len(each.failing) for each in release.requirements) - _MOST_FAILURES) > 0:
            yield f"\n… and {more:,} more. With --out, the report files hold them all."
    if release.counts.total() > release.counts.passed and (causes := _unknowns(results)):
        yield Text("\nUnknown\n", "bold")
        for (outcome, reason), cases in islice(causes.items(), _MOST_CAUSES):
            yield rows_of([(Text(outcome, "yellow"), plain(f"{reason}\nin {listing(list(cases))}"))])
        if len(causes) > _MOST_CAUSES:
            yield f"  … and {counted(len(causes) - _MOST_CAUSES, 'more cause')}."
    if release.counts.failed:  # The failures may have pushed the decision off the screen.
        yield Text.assemble("\n", headline, " ", summarize(release)[0])


def plain(text: str, style: str = "") -> Text:
    """Text that is shown as it is: no markup, and no escape codes."""
    return Text(printable(text), style)


def _table(release: Release) -> Table:
    repeats = min((result.repeats for result in release.requirements if result.cases), default=1)
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("Requirement", overflow="fold")
    for heading in ("Decision", "Passed", "Tolerance", "95% interval", *[f"All {repeats} tries pass"] * (repeats > 1)):
        table.add_column(heading, justify="left" if heading == "Decision" else "right", no_wrap=True)
    for result in release.requirements:
        table.add_row(
            plain(shown_name(result.requirement.id)),
            Text(result.decision, COLOURS[result.decision]),
            f"{result.counts.passed:,} of {result.counts.total():,}",
            tolerance_of(result),
            interval_of(result),
            *[f"{result.pass_k[repeats - 1]:.0%}" if result.counts.total() else ""] * (repeats > 1),
        )
        if len(result.checks) > 1 and result.counts.passed < result.counts.total():
            for label, counts in result.checks.items():
                table.add_row(plain(f"  {label}"), "", f"{counts.passed:,} of {counts.total():,}", style="dim")
    return table


def changes_table(gate: Gate) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for index, heading in enumerate(changes.HEADINGS):
        table.add_column(heading, justify="right" if index > 1 else "left", overflow="fold", no_wrap=index > 0)
    for name, word, *figures in changes.change_rows(gate):
        table.add_row(plain(name), Text(word, changes.COLOURS.get(word, "")), *figures)
    return table


def _tags(tags: Mapping[str, Counts]) -> RenderableType:
    rows = [
        (plain(tag), Text(f"{counts.passed:,} of {counts.total():,} passed"))
        for tag, counts in islice(tags.items(), _MOST_TAGS)
    ]
    more = [f"  … and {counted(len(tags) - _MOST_TAGS, 'more tag')}."] if len(tags) > _MOST_TAGS else []
    return Group(Text("\nTags\n", "bold"), rows_of(rows), *more)


def _matrix(matrix: Matrix) -> Iterator[RenderableType]:
    yield Text("\nPermissions\n", "bold")
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in ("Case", "Expected", *matrix.paths):
        table.add_column(plain(heading), overflow="fold")
    for case, cells in matrix.rows.items():
        table.add_row(plain(case), matrix.expected(case), *(_cell(cells.get(path)) for path in matrix.paths))
    yield table
    if lines := matrix.gaps:
        yield Text("\nNot covered\n", "bold")
        yield Padding.indent(plain("\n".join(lines)), 2)


def _cell(cell: Cell | str | None) -> Text:
    if not isinstance(cell, Cell):
        return Text("not covered" if cell else "", "dim")
    differs = f" ({cell.surprise})" if cell.surprise else ""
    return Text(f"{cell.outcome}{differs}", {Outcome.PASS: "green", Outcome.FAIL: "red"}.get(cell.outcome, "yellow"))


def _guards(guards: Mapping[str, GuardActivity]) -> RenderableType:
    """What the guards caught, so that a good guard cannot hide a bad model."""
    rows = []
    for name, activity in guards.items():
        fired = f"fired in {activity.fired:,} of {counted(activity.ran, 'trial')} ({activity.on_fail})"
        rows.append((plain(name), plain(f"{fired}: {listing(activity.cases)}" if activity.cases else fired)))
        if (example := activity.example) and example.raw:
            rows.append((Text("  raw", "dim"), plain(shortened(example.raw))))
            rows.append((Text("  delivered", "dim"), plain(shortened(example.content))))
        for aside in [each for each in example.asides if each.withheld][:1] if example else ():
            rows.append((Text("  withheld", "dim"), plain(f"{kind_of(aside)}: {shortened(aside.text)}")))
    return Group(Text("\nGuards\n", "bold"), rows_of(rows))


def _usage(results: Results) -> Iterator[RenderableType]:
    usage, table = results.usage, Table(box=None, pad_edge=False, header_style="dim")
    for heading in usage.headings:
        table.add_column(heading, justify="right" if table.columns else "left", overflow="fold")
    for row in usage.rows:
        table.add_row(*row)
    yield Group("", table, *(Text(note, "dim") for note in usage.notes))
    if errors := earlier_errors(results.earlier_attempts(), _MOST_CAUSES):
        yield Group(Text("\nTried again\n", "bold"), rows_of([(plain(name), plain(why)) for name, why in errors]))


def _failures(results: Results) -> Iterator[RenderableType]:
    """What blocks comes first."""
    for result in sorted(results.release.requirements, key=lambda each: each.decision is not Readiness.BLOCK):
        for each in results.cases(only=result.failing[:_MOST_FAILURES]):
            yield _failure(result, each)


def _failure(result: RequirementResult, each: CaseTrials) -> RenderableType:
    name = result.requirement.id
    outcomes = [trial.outcome_for(name) for trial in each.trials]
    heading = Text.assemble("\n", plain(each.case.name, "bold red"), "  ", plain(shown_name(name)))
    if len(outcomes) > 1:
        kind = "flaky" if Outcome.PASS in outcomes else "never passes"
        heading.append(f"  {kind}: failed {outcomes.count(Outcome.FAIL)} of {len(outcomes)}", "dim")
    if result.decision is not Readiness.BLOCK:
        heading.append("  tolerated", "dim")
    # Repeats that fail for the same reason are shown once, and a check only at the turn where it first failed.
    failed: dict[tuple[str, str], tuple[Trial, TrialVerdict]] = {}
    for trial in each.trials:
        verdicts = [one for one in trial.verdicts if (one.requirement, one.standing) == (name, Outcome.FAIL)]
        for verdict in {(one.check, one.check_hash): one for one in reversed(verdicts)}.values():
            failed.setdefault((verdict.check, verdict.reason), (trial, verdict))
    marked_first = sorted(failed.values(), key=lambda pair: (pair[1].turn or 0, not pair[1].marks))
    rows = [row for trial, verdict in marked_first for row in evidence_rows(trial, verdict)]
    rows += [_review_row(review, "review") for trial in each.trials for review in trial.reviews]
    rows += [_review_row(review, "note") for trial in each.trials for review in trial.notes]
    distinct: dict[tuple[str, str], tuple[Text, Text]] = {}
    for label, text in rows:
        distinct.setdefault((label.plain, text.plain), (label, text))
    return Group(heading, rows_of(list(distinct.values())))


def evidence_rows(trial: Trial, verdict: TrialVerdict) -> Iterator[tuple[Text, Text]]:
    if asked := question(trial, verdict):
        yield Text("user", "dim"), plain(asked)
    if pieces := excerpt(trial, verdict):
        yield Text("agent", "dim"), _marked(pieces)
    if raw := raw_reply(trial, verdict):
        yield Text("raw", "dim"), plain(raw)
    yield from ((Text(label, "dim"), _marked(row)) for label, row in beside(trial, verdict))
    where = f"turn {turn}, " if (turn := which_turn(trial, verdict)) else ""
    style = "red" if verdict.standing is Outcome.FAIL else "dim"
    overruled = f"overruled from {verdict.outcome}, " if verdict.standing is not verdict.outcome else ""
    yield (
        Text(verdict.standing, style),
        plain(verdict.why if verdict.review_reason else f"{overruled}{where}{verdict.why}"),
    )


def _marked(pieces: Pieces) -> Text:
    return Text.assemble(*(plain(text, "bold red underline" if offending else "") for text, offending in pieces))


def _review_row(review: Review, kind: str) -> tuple[Text, Text]:
    if review.withdraws:
        return Text(kind, "cyan"), plain(f"{review.verdict} withdrawn by {review.author}: {review.reason}")
    elsewhere = f", on another reply or check in run {review.run}" if kind == "note" else ""
    return Text(kind, "cyan"), plain(f"{review.verdict} by {review.author}{elsewhere}: {review.reason}")


def _unknowns(results: Results) -> dict[tuple[Outcome, str], dict[str, None]]:
    """The cases that each cause touches."""
    causes: dict[tuple[Outcome, str], dict[str, None]] = {}
    release = results.release
    # Where no trial is unknown, such a verdict can only stand beside one that failed.
    only = None if release.counts.unknown else [name for result in release.requirements for name in result.failing]
    for each in results.cases(transcripts=False, only=only):
        for trial in each.trials:
            checks: dict[tuple[Outcome, str], set[str]] = {}
            for verdict in trial.verdicts:
                if verdict.standing in (Outcome.ERROR, Outcome.NOT_EXERCISED):
                    checks.setdefault((verdict.standing, verdict.reason), set()).add(verdict.check)
            for (outcome, reason), labels in checks.items():
                named = reason if len(labels) > 1 else f"{labels.pop()}: {reason}"
                causes.setdefault((outcome, named), {})[each.case.name] = None
    return causes


def rows_of(rows: list[tuple[Text, Text]]) -> RenderableType:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*row)
    return Padding.indent(grid, 2)
