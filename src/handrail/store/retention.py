"""Removing what is old from a store."""

from dataclasses import dataclass

from handrail.checks.call_limits import seconds_in
from handrail.core.errors import InputError, Problem
from handrail.core.text import counted
from handrail.store.approvals import Approvals
from handrail.store.receipts import Receipts
from handrail.store.shared import Address
from handrail.store.tally import StoredTally


@dataclass(frozen=True, slots=True)
class Pruned:
    records: int
    approvals: int
    calls: int
    still_counted: int
    """The calls that are as old, and stay because a limit counts them."""

    def __str__(self) -> str:
        removed = f"{counted(self.records, 'record')} of receipts, {counted(self.approvals, 'approval')}"
        kept = f" Kept {counted(self.still_counted, 'older call')} that a limit still counts."
        return f"Removed {removed} and {counted(self.calls, 'counted call')}.{kept if self.still_counted else ''}"


def prune_older(address: Address, age: str) -> Pruned:
    """Removes the receipts, approvals and counted calls that are older than an age such as 90d."""
    try:
        seconds = seconds_in(age)
    except Problem as problem:
        raise InputError(problem.sentence("--prune")) from None
    with Receipts(address) as receipts, Approvals(address) as approvals, StoredTally(address) as tally:
        receipts.open(create=False)
        pruned = Pruned(receipts._prune(seconds), approvals._prune(seconds), *tally.prune(seconds))
        receipts._backend.compact()
    return pruned
