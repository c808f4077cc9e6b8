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
from handrail.results.reports.excerpts import shortened
from handrail.store.receipts import Chain, StoredReceipt

_OFTEN = 2
_GLOB = str.maketrans({character: f"[{character}]" for character in "*?[,$%"})


def as_json(stored: StoredReceipt) -> str:
    outcome = stored.ending and stored.ending.outcome
    record = {"number": stored.number, "time": stored.time, **asdict(stored.receipt), "outcome": outcome}
    return escape_commands(json.dumps(record), IN_JSON)


def as_line(stored: StoredReceipt) -> str:
    receipt = stored.receipt
    decision = f"would {receipt.decision}" if receipt.monitored and receipt.decision != "allow" else receipt.decision
    arguments = json.dumps(receipt.arguments, ensure_ascii=False)
    action = f"{receipt.tool} {shortened(arguments, 100)}" if receipt.stage == "tool_call" else receipt.stage
    action += f" for {receipt.caller}" if receipt.caller else ""
    answer = {True: f"approved by {receipt.approver}", False: f"rejected by {receipt.approver}", None: None}
    after = filter(None, [*_rules(receipt), answer[receipt.approved], stored.ending.outcome if stored.ending else None])
    return printable(
        f"{stored.number:>5}  {stored.time[:19]}  {receipt.tool_path}  {decision:<10}  {action}  [{'; '.join(after)}]"
    )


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
