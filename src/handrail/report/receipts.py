"""`handrail receipts` on a terminal."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict

from handrail.core.printable import printable
from handrail.core.secrets import MASK
from handrail.core.wording import counted
from handrail.report.excerpts import shortened
from handrail.store.receipts import Chain, StoredReceipt

_OFTEN = 2
_GLOB = str.maketrans({character: f"[{character}]" for character in "*?["})


def as_json(stored: StoredReceipt) -> str:
    outcome = stored.ending and stored.ending.outcome
    return json.dumps({"number": stored.number, "time": stored.time, **asdict(stored.receipt), "outcome": outcome})


def as_line(stored: StoredReceipt) -> str:
    receipt = stored.receipt
    decision = f"would {receipt.decision}" if receipt.monitored and receipt.decision != "allow" else receipt.decision
    arguments = json.dumps(receipt.arguments, ensure_ascii=False)
    action = f"{receipt.tool} {shortened(arguments, 100)}" if receipt.stage == "tool_call" else receipt.stage
    answer = {True: f"approved by {receipt.approver}", False: f"rejected by {receipt.approver}", None: None}
    after = filter(None, [receipt.rule, answer[receipt.approved], stored.ending.outcome if stored.ending else None])
    return printable(
        f"{stored.number:>5}  {stored.time[:19]}  {receipt.tool_path}  {decision:<10}  {action}  [{'; '.join(after)}]"
    )


def verification(chain: Chain) -> str:
    if chain.faults:
        return "\n".join(["The receipts have been tampered with.", *chain.faults])
    return f"The chain is whole: {counted(chain.length, 'record')}." + f" Its head is {chain.head}" * bool(chain.head)


def suggestions(receipts: Iterable[StoredReceipt]) -> str:
    """YAML for what was let through again and again with no allow rule, and that no person ever rejected."""
    approved, rejected = Counter[tuple[str, str]](), set[tuple[str, str]]()
    asked_by: dict[tuple[str, str], str] = {}
    for stored in receipts:
        receipt, rule = stored.receipt, stored.receipt.rule or ""
        if rule != "otherwise" and ".ask: " not in rule:
            continue  # An allow rule would not quiet a guard, a denial, or what was not understood.
        if receipt.approved is False:
            rejected.update(receipt.grants)
        elif receipt.approved or stored.ending:  # A call that ended was let through by the coding agent's prompt.
            approved.update(grant for grant in receipt.grants if _can_be_spelled(*grant))
            asked_by.update({grant: rule for grant in receipt.grants if rule.startswith(f"{grant[0]}.")})
    often = sorted(grant for grant, count in approved.items() if count >= _OFTEN and grant not in rejected)
    lines = ["permissions:"] if often else [f"# Nothing was approved {_OFTEN} times or more without an allow rule."]
    for section in dict.fromkeys(section for section, _ in often):
        lines += [f"  {section}:", "    allow:"]
        for grant in (grant for grant in often if grant[0] == section):
            entry = grant[1].translate(_GLOB) if section in ("read", "write") else grant[1]
            narrow = f"; ask beats allow, so also narrow {json.dumps(asked_by[grant])}" if grant in asked_by else ""
            lines.append(f"      - {json.dumps(entry)}  # let through {approved[grant]} times{narrow}")
    return "\n".join(lines)


def _can_be_spelled(section: str, entry: str) -> bool:
    return MASK not in entry and not set(entry) & set("*" if section == "commands" else "{}\\")
