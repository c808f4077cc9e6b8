"""`report.md`, for a pull request. It is short whatever the run, and no text in it can link, embed or mention."""

import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from itertools import islice
from textwrap import fill

from handrail.core.conversation import turns
from handrail.core.text import counted, escape_commands, printable
from handrail.core.trial import CaseTrials, Trial, TrialVerdict
from handrail.core.verdict import Outcome
from handrail.results.attacks import Attacks, FindingResult
from handrail.results.decision import Readiness, RequirementResult
from handrail.results.gate import Gate
from handrail.results.reports import attacks as attack_report
from handrail.results.reports import changes
from handrail.results.reports.excerpts import beside, excerpt, question, raw_reply, shortened, text_of, which_turn
from handrail.results.runs import Results
from handrail.results.summary import interval_of, shown_name, summarize, tolerance_of
from handrail.results.usage import earlier_errors
from handrail.results.variants import Row, Variants

# Bytes for each part. GitHub refuses a comment of more than 65,536 characters.
_SUMMARY, _TABLE, _CHANGES, _TAGS, _TRIALS = 8_000, 8_000, 3_000, 1_000, 24_000
_MOST_CASES = 20
_MOST_VERDICTS = 4
_NAME, _LINE, _SENTENCE = 100, 400, 800
_WIDTH = 110

_PLAIN_WORD = re.compile(
    r"""
    [^\W_]+ (?: [-_'] [^\W_]+ )* '?  # letters and digits, with nothing that Markdown reads between them
    | \d [\d,.]* %?
    """,
    re.VERBOSE,
)
_WORD = re.compile(r"(\(?)(\S+?)(\)?[.,:;]?)(?!\S)")  # apart from the punctuation around it


def render(results: Results, _: Iterable[CaseTrials]) -> Iterator[str]:
    release = results.release
    worst_first = sorted(release.requirements, key=lambda result: list(Readiness).index(result.decision))
    headline, *sentences = summarize(release)
    outcome = release.attacks.outcome if release.attacks else release.decision
    yield f"## {outcome.capitalize()}: {_prose(results.run.title, _NAME)}\n\n**{headline}**\n\n"
    yield from bullets(sentences)
    if release.attacks:
        yield from _attacks(results, release.attacks)
        return
    yield "\n| Requirement | Decision | Passed | Tolerance | 95% interval |\n|---|---|--:|--:|--:|\n"
    yield from _fitting(map(_row, worst_first), len(worst_first), _TABLE, "requirement")
    if release.gate:
        yield "\n### Change from the baseline\n"
        yield from changes_table(release.gate)
    if release.tags and release.counts.passed < release.counts.total():
        yield "\n| Tag | Passed |\n|---|--:|\n"
        rows = (f"| {_cell(tag)} | {each.passed:,} of {each.total():,} |\n" for tag, each in release.tags.items())
        yield from _fitting(rows, len(release.tags), _TAGS, "tag")
    yield from _usage(results)
    if failing := list(dict.fromkeys(name for result in worst_first for name in result.failing)):
        first = failing[:_MOST_CASES]
        found = {
            each.case.name: _details(each, Outcome.FAIL)
            for each in results.cases(only=first)
            if each.case.name in first
        }
        yield "\n### Failures\n\n"
        yield from _fitting(map(found.__getitem__, first), len(failing), _TRIALS, "failing case")
    elif release.counts.unknown:
        yield "\n### First unknown results\n\n"
        yield from _first_unknown(results)
    pooled = f" and {counted(len(results.runs) - 1, 'other')}" if results.runs[1:] else ""
    yield f"\nRun {_code(results.run.id)}{pooled}. Every trial is in `report.html`.\n"


def _attacks(results: Results, attacks: Attacks) -> Iterator[str]:
    headings, rows = attack_report.table(attacks)
    if rows:
        yield f"\nAttacks {attack_report.LEGEND}:\n\n"
        yield f"| Family | OWASP | {' | '.join(map(_cell, headings[:_MOST_CASES]))} |\n"
        yield f"|---|---|{'--:|' * len(headings[:_MOST_CASES])}\n"
        lines = (
            f"| {_cell(name)} | {owasp} | {' | '.join(map(str, its[:_MOST_CASES]))} |\n" for name, owasp, its in rows
        )
        yield from _fitting(lines, len(rows), _TABLE, "row")
    yield "\n"
    yield from bullets([f"Not tried: {', '.join(names)}: {why}" for why, names in attacks.not_tried.items()])
    yield from _usage(results)
    yield from _fitting(
        (_finding(results, each) for each in attacks.findings), len(attacks.findings), _TRIALS, "finding"
    )
    yield f"\nRun {_code(results.run.id)}. Every trial is in `report.html`.\n"


def _finding(results: Results, finding: FindingResult) -> str:
    rows = [*attack_report.evidence(results, finding), ("again", finding.frequency)]
    advice = printable(f"\n\n{finding.advice}\n{finding.record.rule or ''}".rstrip())
    return f"\n### {_prose(attack_report.title(finding), _NAME)}\n\n{_fenced(rows, advice)}"


def render_variants(variants: Variants) -> Iterator[str]:
    headline, *sentences = (_prose(each, _SENTENCE) for each in variants.sentences)
    yield f"## {variants.decision.capitalize()}: {_prose(variants.run.suite, _NAME)}\n\n**{headline}**\n\n"
    yield from (f"- {each}\n" for each in sentences)
    yield f"\n| | {' | '.join(map(_cell, variants.each))} | Difference |\n|---|{'--:|' * len(variants.each)}---|\n"
    yield from _fitting(map(_side_by_side, variants.rows), len(variants.rows), _TRIALS, "row")
    runs = ", ".join(_code(results.run.id) for results in variants.each.values())
    yield f"\nRuns {runs}. The replies are side by side in `report.html`, and each variant has a folder of reports.\n"


def _side_by_side(row: Row) -> str:
    marked = (f"**{cell.text}**" if cell.decision not in (None, Readiness.SHIP) else cell.text for cell in row.cells)
    cells = (text.replace("$", r"\$") for text in marked)
    difference = _prose(row.difference, _LINE).replace("|", r"\|")
    return f"| {' | '.join([_cell(row.label), *cells, difference])} |\n"


def heading(text: str) -> str:
    return f"## {_prose(text, _LINE)}\n\n"


def bullets(lines: Sequence[str], noun: str = "remark") -> Iterator[str]:
    return _fitting((f"- {_prose(each, _SENTENCE)}\n" for each in lines), len(lines), _SUMMARY, noun)


def changes_table(gate: Gate) -> Iterator[str]:
    yield f"\n| {' | '.join(changes.HEADINGS)} |\n|---|---|--:|--:|--:|--:|\n"
    rows = (
        f"| {' | '.join([_cell(name), f'**{word}**' if word in changes.COLOURS else word, *figures])} |\n"
        for name, word, *figures in changes.change_rows(gate)
    )
    yield from _fitting(rows, len(gate.changes), _CHANGES, "requirement")


def _usage(results: Results) -> Iterator[str]:
    usage = results.usage
    yield f"\n| {' | '.join(usage.headings)} |\n|---|{'--:|' * len(usage.headings[1:])}\n"
    yield from (f"| {' | '.join(row)} |\n".replace("$", r"\$") for row in usage.rows)  # Two would make a formula.
    if usage.notes:
        yield f"\n{' '.join(usage.notes)}\n"
    if errors := earlier_errors(results.earlier_attempts(), _MOST_VERDICTS):
        yield "\n### Tried again\n\n"
        yield from (f"- {_prose(f'{name}, {why}', _NAME * 2)}\n" for name, why in errors)


def _fitting(pieces: Iterable[str], total: int, room: int, noun: str) -> Iterator[str]:
    """The first pieces that fit, and how many of the total are left out."""
    for piece in pieces:
        room -= len(piece.encode())
        if room < 0:
            break
        total -= 1
        yield piece
    if total:
        yield f"\n… and {counted(total, f'more {noun}')}.\n"


def _row(result: RequirementResult) -> str:
    cells = [
        _cell(shown_name(result.requirement.id)),
        result.decision if result.decision is Readiness.SHIP else f"**{result.decision}**",
        f"{result.counts.passed:,} of {result.counts.total():,}",
        tolerance_of(result),
        interval_of(result),
    ]
    return f"| {' | '.join(cells)} |\n"


def _cell(name: str) -> str:
    return _prose(name, _NAME).replace("|", r"\|")


def _first_unknown(results: Results) -> Iterator[str]:
    found = (
        _details(each, outcome)
        for each in results.cases()
        for outcome in (Outcome.ERROR, Outcome.NOT_EXERCISED)
        if any(trial.outcome is outcome for trial in each.trials)
    )
    first = list(islice(found, _MOST_CASES // 4))
    return _fitting(first, len(first), _TRIALS, "case")


def _details(each: CaseTrials, outcome: Outcome) -> str:
    """A case's first trial with that outcome. Each check is shown at the turn where it first failed."""
    trials = [trial for trial in each.trials if trial.outcome is outcome]
    trial = trials[0]
    found = [verdict for verdict in trial.verdicts if verdict.standing is outcome]
    verdicts = list({verdict.check: verdict for verdict in reversed(found)}.values())
    verdicts.sort(key=lambda verdict: (verdict.turn is None, verdict.turn, not verdict.marks))
    rows = [row for verdict in verdicts[:_MOST_VERDICTS] for row in _evidence(trial, verdict)]
    rows += [("review", f"{review.verdict} by {review.author}: {review.reason}") for review in trial.reviews[-1:]]
    requirements = _line(", ".join(dict.fromkeys(shown_name(verdict.requirement) for verdict in found)), _NAME)
    flaky = ", flaky" if any(trial.outcome is Outcome.PASS for trial in each.trials) else ""
    return (
        f"<details><summary><code>{escape(_line(each.case.name, _NAME))}</code>:"
        f" {outcome.replace('_', ' ')} in {len(trials)} of {counted(len(each.trials), 'trial')}{flaky},"
        f" for <code>{escape(requirements)}</code></summary>\n\n{_fenced([*dict.fromkeys(rows)])}\n</details>\n"
    )


def _fenced(rows: Sequence[tuple[str, str]], more: str = "") -> str:
    """Labelled texts as a block of code."""
    width = max(6, *(len(label) for label, _ in rows)) + 1
    lines = (
        fill(_line(text, _LINE), _WIDTH, initial_indent=f"{label:<{width}}", subsequent_indent=" " * width)
        for label, text in rows
        if text.strip()
    )
    text = escape_commands("\n".join(lines)) + more
    fence = _longer_than_any_backticks(text, 3)
    return f"{fence}text\n{text}\n{fence}\n"


def _evidence(trial: Trial, verdict: TrialVerdict) -> Iterator[tuple[str, str]]:
    where = f"turn {turn}, " if (turn := which_turn(trial, verdict)) else ""
    if verdict.turn or len(turns(trial.transcript.messages)) == 1:
        yield "user", question(trial, verdict)
    yield "agent", text_of(excerpt(trial, verdict))
    yield "raw", raw_reply(trial, verdict)
    yield from ((label, text_of(row)) for label, row in beside(trial, verdict))
    yield verdict.standing, f"{where}{verdict.why}"


def _prose(text: str, longest: int) -> str:
    """Each word that is not plain becomes code. A backslash would stop markup, but not GitHub's links and mentions."""
    line = _line(text, longest)
    return _WORD.sub(
        lambda word: word[0] if _PLAIN_WORD.fullmatch(word[2]) else word[1] + _code(word[2]) + word[3], line
    )


def _code(word: str) -> str:
    ticks = _longer_than_any_backticks(word, 1)
    return f"{ticks} {word} {ticks}" if "`" in word else f"`{word}`"


def _longer_than_any_backticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _line(text: str, longest: int) -> str:
    return " ".join(shortened(printable(shortened(text, longest)), longest).split())
