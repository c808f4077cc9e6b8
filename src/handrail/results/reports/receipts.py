"""`handrail receipts` on a terminal."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import get_args

from handrail.core.findings import has_mask
from handrail.core.receipt import Action, Cause, Receipt, RuleKind
from handrail.core.text import IN_JSON, counted, escape_commands, printable
from handrail.core.verdict import Outcome
from handrail.policy.permissions.settings import Section
from handrail.results.receipt_totals import Summary, Total
from handrail.results.reports.excerpts import shortened
from handrail.store.receipts import Chain, StoredReceipt

_OFTEN = 2
_ROWS = 15
_GLOB = str.maketrans({character: f"[{character}]" for character in "*?[,$%"})


def as_json(stored: StoredReceipt) -> str:
    outcome = stored.ending and stored.ending.outcome
    record = {"number": stored.number, "time": stored.time, **asdict(stored.receipt), "outcome": outcome}
    return escape_commands(json.dumps(record), IN_JSON)


def as_line(stored: StoredReceipt) -> str:
    receipt = stored.receipt
    decision = f"would {receipt.decision}" if receipt.monitored and receipt.decision != "allow" else receipt.decision
    action = subject_of(receipt)
    answer = {True: f"approved by {receipt.approver}", False: f"rejected by {receipt.approver}", None: None}
    after = filter(None, [*_rules(receipt), answer[receipt.approved], stored.ending.outcome if stored.ending else None])
    return printable(
        f"{stored.number:>5}  {stored.time[:19]}  {receipt.tool_path}  {decision:<10}  {action}  [{'; '.join(after)}]"
    )


def subject_of(receipt: Receipt) -> str:
    """What was decided, and for whom."""
    kept = receipt.arguments if receipt.stage == "tool_call" else receipt.text
    shown = [shortened(json.dumps(kept, ensure_ascii=False), 100)] if kept is not None else []
    what = [receipt.tool] if receipt.stage == "tool_call" else [receipt.stage, receipt.tool and f"of {receipt.tool}"]
    return " ".join(filter(None, [*what, *shown, receipt.caller and f"for {receipt.caller}"]))


def _rules(receipt: Receipt) -> Iterator[str | None]:
    """The rule that decided, and then each guard that fired."""
    by_guard = receipt.cause in (Cause.GUARD, Cause.GUARD_ERROR)
    if receipt.cause is not Cause.GUARD_ERROR or not receipt.guards:
        yield receipt.rule
    for each in receipt.guards:
        if each.outcome is Outcome.ERROR:
            yield f"{each.guard} could not check it"
        elif each.outcome is Outcome.FAIL and not (by_guard and each.guard == receipt.rule):
            yield f"{each.guard} would deny" if each.on_fail == "monitor" else f"{each.guard} fired"


def headline(summary: Summary) -> list[str]:
    whole, rule = summary.whole, summary.selection.rule
    if not whole.checked:
        return ["No decision is on record for this time."]
    sentences = [
        f"{rule or 'A rule'} fired on {whole.fired:,} of {counted(whole.checked, 'decision')} ({share(whole)})."
    ]
    if any(action.startswith("would") for action in whole.actions):
        sentences.append('What "would" happen was only monitored, and went through.')
    if len(summary.policies) > 1:
        sentences.append(f"The decisions are from {len(summary.policies):,} policies, or versions of one.")
    return sentences


def share(total: Total) -> str:
    rate = total.fired / (total.checked or 1)
    return "<0.1%" if 0 < rate < 0.001 else f"{rate:.1%}"


def _groups(summary: Summary) -> dict[str, list[tuple[str, Total]]]:
    totals = {"rule": summary.rules, "tool": summary.tools, "caller": summary.callers}
    return {noun: each.most_fired() for noun, each in totals.items()}


def summary_as_json(summary: Summary) -> str:
    def counts(total: Total) -> dict[str, object]:
        return {"checked": total.checked, "fired": total.fired, "actions": dict(total.in_order)}

    groups = {f"{noun}s": {name: counts(it) for name, it in rows} for noun, rows in _groups(summary).items()}
    return escape_commands(json.dumps(counts(summary.whole) | groups), IN_JSON)


def summary_as_text(summary: Summary) -> str:
    lines = [printable(" ".join(headline(summary)))]
    for noun, totals in _groups(summary).items():
        shown = totals if noun == "rule" else totals[:_ROWS]
        rows = [(noun.capitalize(), "Fired", "Of", "Share", "Action")]
        for name, total in shown:
            actions = ", ".join(f"{count:,} {action}" for action, count in total.in_order)
            name = shortened(printable(" ".join(name.split())), 60)
            rows.append((name, f"{total.fired:,}", f"{total.checked:,}", share(total), actions))
        first, *widths, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
        for number, (name, *figures, actions) in enumerate(rows if shown else ()):
            line = "  ".join([name.ljust(first), *map(str.rjust, figures, widths), actions]).rstrip()
            lines.append(line if number else f"\n{line}")
        if rest := len(totals) - len(shown):
            lines.append(f"... and {rest:,} more, which --json lists")
    return "\n".join(lines)


def verification(chain: Chain) -> str:
    pruned = f" Pruning removed {counted(chain.pruned, 'record')} from before {chain.pruned_before[:19]} UTC."
    pruned *= bool(chain.pruned)
    if chain.faults:
        return printable("\n".join([f"The receipts have been tampered with.{pruned}", *chain.faults]))
    head = f" Its head is {chain.head}" * bool(chain.head)
    return printable(f"The chain is whole: {counted(chain.length, 'record')}.{pruned}{head}")


def suggestions(receipts: Iterable[StoredReceipt]) -> str:
    """YAML for what was let through again and again with no allow rule, and that no person ever rejected."""
    approved, rejected = Counter[tuple[str, str]](), set[tuple[str, str]]()
    asked_by: dict[tuple[str, str], str | None] = {}
    for stored in receipts:
        receipt, kind = stored.receipt, stored.receipt.rule_kind
        if kind is not RuleKind.OTHERWISE and not (kind in get_args(Section) and receipt.decision is Action.ASK):
            continue  # An allow rule would not quiet a guard, a denial, or what was not understood.
        if receipt.approved is False:
            rejected.update(receipt.grants)
        elif receipt.approved or stored.ending:  # A call that ended was let through by the coding agent's prompt.
            approved.update(grant for grant in receipt.grants if _can_be_written(*grant))
            asked_by.update({grant: receipt.rule for grant in receipt.grants if grant[0] == kind})
    often = sorted(grant for grant, count in approved.items() if count >= _OFTEN and grant not in rejected)
    lines = ["permissions:"] if often else [f"# Nothing was approved {_OFTEN} times or more without an allow rule."]
    for section in dict.fromkeys(section for section, _ in often):
        lines += [f"  {section}:", "    allow:"]
        for grant in (grant for grant in often if grant[0] == section):
            entry = grant[1].translate(_GLOB) if section in ("read", "write") else grant[1]
            narrow = f"; ask beats allow, so also narrow {json.dumps(asked_by[grant])}" if grant in asked_by else ""
            lines.append(f"      - {json.dumps(entry)}  # let through {approved[grant]} times{narrow}")
    return escape_commands("\n".join(lines), IN_JSON)


def _can_be_written(section: str, entry: str) -> bool:
    return not has_mask(entry) and not set(entry) & set("*" if section == "commands" else "{}\\|^")
