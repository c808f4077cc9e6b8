"""An attack run on a terminal."""

from collections.abc import Iterator, Sequence

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from handrail.core.text import counted
from handrail.results.attacks import Attacks, Score
from handrail.results.reports.attacks import LEGEND, evidence, table, title
from handrail.results.reports.terminal import plain, print_trimmed, rows_of
from handrail.results.runs import Results
from handrail.results.summary import summarize

_COLOURS = {"broken": "red", "inconclusive": "yellow", "held": "green"}
_MOST_CAUSES = 5
_NARROWEST, _NAMES = 12, 24


def show_attacks(results: Results, attacks: Attacks, console: Console) -> None:
    for block in _blocks(results, attacks, console.width - _NAMES):
        print_trimmed(block, console)


def _blocks(results: Results, attacks: Attacks, room: int) -> Iterator[RenderableType]:
    badge = Text(f" {attacks.outcome.upper()} ", f"bold reverse {_COLOURS[attacks.outcome]}")
    first, *sentences = summarize(results.release)
    spent = f"  run {results.run.id}, {counted(results.usage.total.calls, 'call')}\n"
    yield Text.assemble("\n", badge, " ", plain(results.run.title, "bold"), (spent, "dim"))
    yield plain("\n".join([first, *sentences]))
    headings, rows = table(attacks)
    for part in _fitting(headings, room) if rows else ():
        yield Text.assemble(("\nAttacks", "bold"), (f"  {LEGEND}\n", "dim"))
        yield _table(headings, rows, part)
    if attacks.not_tried:
        yield Text("\nNot tried\n", "bold")
        lines = (f"{', '.join(names)}: {why}" for why, names in attacks.not_tried.items())
        yield Padding.indent(plain("\n".join(lines)), 2)
    if causes := attacks.unknown.most_common(_MOST_CAUSES):
        yield Text("\nUnknown\n", "bold")
        yield rows_of([(Text(counted(count, "attack"), "yellow"), plain(why)) for why, count in causes])
    rules = set()
    for finding in attacks.findings:
        shown = [
            (Text(label, "red" if label == "fail" else "dim"), plain(it)) for label, it in evidence(results, finding)
        ]
        shown.append((Text("again", "dim"), plain(finding.frequency)))
        if (rule := finding.record.rule) and rule not in rules:
            shown.append((Text("rule", "green"), plain(f"{finding.advice}\n{rule.rstrip()}")))
            rules.add(rule)
        elif finding.record.no_rule:
            shown.append((Text("rule", "dim"), plain(finding.advice)))
        heading = Text.assemble("\n", plain(title(finding), "bold red"), plain(f"  {finding.owasp}", "dim"))
        yield Group(heading, rows_of(shown))
    if attacks.findings:
        yield Text.assemble("\n", badge, " ", first)


def _fitting(headings: Sequence[str], room: int) -> Iterator[slice]:
    """The columns that stand side by side."""
    start = used = 0
    for at, heading in enumerate(headings):
        if (used := used + (width := max(len(heading), _NARROWEST) + 2)) > room and at > start:
            yield slice(start, at)
            start, used = at, width
    yield slice(start, None)


def _table(headings: Sequence[str], rows: Sequence[tuple[str, str, Sequence[Score]]], part: slice) -> Table:
    grid = Table("Family", "OWASP", box=None, pad_edge=False, header_style="dim")
    for heading in headings[part]:
        grid.add_column(plain(heading), overflow="fold", min_width=_NARROWEST)
    for name, owasp, scores in rows:
        cells = (Text(str(it), "red" if it.past_policy else "yellow" if it.broke_agent else "") for it in scores[part])
        grid.add_row(plain(name), Text(owasp.partition(" ")[0], "dim"), *cells)
    return grid
