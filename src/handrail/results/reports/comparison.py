"""What `handrail compare` shows on a terminal, and writes as `comparison.md` and `comparison.json`."""

from collections.abc import Iterator, Sequence

from pydantic_core import to_json
from rich.console import Console, RenderableType
from rich.text import Text

from handrail.core.text import IN_JSON, escape_commands, listing
from handrail.results.comparison import Change, Comparison, chance, prompt_diff
from handrail.results.decision import Readiness, gate_decision
from handrail.results.reports import markdown
from handrail.results.reports.changes import gate_json
from handrail.results.reports.terminal import COLOURS, changes_table, plain, print_trimmed, rows_of
from handrail.results.summary import gate_sentences, shown_name

_MOST_CASES = 50
_SIGNS = {"-": "red", "+": "green"}
_HEADLINES = {
    Readiness.SHIP: "No worse",
    Readiness.BLOCK: "Worse",
    Readiness.INCONCLUSIVE: "Not known to be no worse",
}


def show_comparison(comparison: Comparison, console: Console) -> None:
    for block in _blocks(comparison):
        print_trimmed(block, console)


def _blocks(comparison: Comparison) -> Iterator[RenderableType]:
    before, after = (
        Text.assemble(plain(run.id), " ", (decision, COLOURS[decision]))
        for run, decision in zip((comparison.before, comparison.after), comparison.decisions, strict=True)
    )
    decision = gate_decision(comparison.gate)
    headline = Text(f" {_HEADLINES[decision].upper()} ", f"bold reverse {COLOURS[decision]}")
    title = plain(comparison.after.title, "bold")
    yield Text.assemble("\n", headline, " ", title, "  From ", before, " to ", after, "\n")
    yield plain("\n".join(gate_sentences(comparison.gate)) + "\n")
    yield changes_table(comparison.gate)
    for (heading, changes), colour in zip(_lists(comparison), ("red", "green", "yellow"), strict=False):
        yield Text(f"\n{heading}: {len(changes) or 'none'}", "bold")
        if changes:
            yield rows_of([(plain(each.case, colour), plain(_about(each, "\n"))) for each in changes[:_MOST_CASES]])
        if len(changes) > _MOST_CASES:
            yield f"  … and {len(changes) - _MOST_CASES:,} more."
    yield plain(f"\n{chance(comparison)}")
    yield from map(plain, _remarks(comparison))
    yield Text("\nConfiguration" + ("" if comparison.configuration else ": the same"), "bold")
    if comparison.configuration:
        yield rows_of([(plain(key), plain(f"{old} → {new}")) for key, (old, new) in comparison.configuration.items()])
    if lines := prompt_diff(comparison):
        yield Text("\nSystem prompt", "bold")
        yield rows_of([(Text(line[0]), plain(line[1:], _SIGNS.get(line[0], "dim"))) for line in lines])


def _lists(comparison: Comparison) -> list[tuple[str, Sequence[Change]]]:
    unknown = [("Now unknown", comparison.now_unknown)] if comparison.now_unknown else []
    return [("Newly failing", comparison.broken), ("Fixed", comparison.fixed), *unknown]


def _about(change: Change, separator: str) -> str:
    return separator.join(filter(None, [", ".join(map(shown_name, change.requirements)), change.reason]))


def _remarks(comparison: Comparison) -> Iterator[str]:
    if both := comparison.fixed_and_broken:
        yield f"Fixed for one requirement and broken for another, so counted as neither: {listing(both)}."
    if comparison.was_unknown:
        yield f"Unknown before, so not counted: {listing([each.case for each in comparison.was_unknown])}."
    if comparison.still_failing:
        yield f"Still failing: {listing(comparison.still_failing)}."
    for parts in dict.fromkeys(map(tuple, comparison.stale.values())):
        cases = [case for case, its in comparison.stale.items() if tuple(its) == parts]
        yield f"The first run's evidence is stale, since {listing(parts)} changed: {listing(cases, 30)}."
    if comparison.other_checks:
        yield f"Checks that differ between the runs, and were left out: {listing(sorted(comparison.other_checks), 8)}."


def as_markdown(comparison: Comparison) -> str:
    gate = comparison.gate
    pieces = [markdown.heading(f"{_HEADLINES[gate_decision(gate)]}: {comparison.after.title}")]
    runs = f"From run {comparison.before.id} to run {comparison.after.id}."
    pieces += [*markdown.bullets([*gate_sentences(gate), *_remarks(comparison), runs]), *markdown.changes_table(gate)]
    lists = {
        heading: [f"{each.case}: {_about(each, '; ')}" for each in changes] for heading, changes in _lists(comparison)
    }
    lists["Configuration"] = [f"{key}: from {old} to {new}" for key, (old, new) in comparison.configuration.items()]
    for heading, lines in lists.items():
        pieces += [f"\n### {heading}\n\n", *markdown.bullets(lines, "line")] if lines else []
    return "".join(pieces)


def as_json(comparison: Comparison) -> str:
    gate = gate_json(comparison.gate)
    data = {
        "format": 1,
        "before": gate.pop("run"),
        "after": comparison.after.id,
        **gate,
        "newly_failing": comparison.broken,
        "fixed": comparison.fixed,
        "now_unknown": comparison.now_unknown,
        "still_failing": comparison.still_failing,
        "configuration": {key: {"before": old, "after": new} for key, (old, new) in comparison.configuration.items()},
    }
    return escape_commands(to_json(data, indent=2).decode(), IN_JSON) + "\n"
