"""What a front door's guards said about tool results.

The transcript gets a result as the door delivered it, so checking that text again would miss whatever was taken out.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from handrail.core.conversation import GuardVerdict, OnFail, ToolCall
from handrail.core.receipt import Receipt
from handrail.core.verdict import Outcome
from handrail.runner.boundary.setting import Answered, Driver, Setting

_REASONS = {
    Outcome.FAIL: "it objected to the result at the front door",
    Outcome.ERROR: "its check broke at the front door",
}
_UNKNOWN = "it fired or broke at the front door, whose receipt does not say which. Test it on a `functions` path"


def at_the_door(guard: str, on_fail: OnFail, outcome: Outcome) -> GuardVerdict:
    """With no spans and no quotation, since the text that it saw is not on record."""
    return GuardVerdict(guard, "tool_result", on_fail, outcome, _REASONS.get(outcome, ""))


async def perform(driver: Driver, setting: Setting, call: ToolCall) -> Answered:
    """Makes a call. For a door in another process, its verdicts are read from its receipts."""
    earlier = len(setting.receipts_so_far())
    answer = await driver.perform(call)
    if answer.guards is not None or not driver.behind_door:
        return answer
    receipts = setting.receipts_so_far()[earlier:]
    if any(_acted_on_a_result(receipt) or _stopped_a_call(receipt) for receipt in receipts):
        return replace(answer, guards=tuple(_verdicts_in(receipts, setting)))
    return answer


def listener(setting: Setting) -> Callable[[], list[GuardVerdict]]:
    """For an agent that loads the policy by itself. Each call gives the verdicts since the one before."""
    heard = 0

    def news() -> list[GuardVerdict]:
        nonlocal heard
        receipts = setting.receipts_so_far()[heard:]
        heard += len(receipts)
        return list(_verdicts_in(receipts, setting))

    return news


def _verdicts_in(receipts: Iterable[Receipt], setting: Setting) -> Iterator[GuardVerdict]:
    """Those on each result that a guard objected to, if only to monitor it."""
    guards = setting.policy.guards if setting.policy else {}
    for receipt in (each for each in receipts if each.stage == "tool_result"):
        if receipt.rule == "error":
            yield at_the_door("(policy)", "block", Outcome.ERROR)
        for name, guard in guards.items():
            if "tool_result" not in guard.stages or (receipt.tool and not guard.covers(receipt.tool)):
                continue
            fired = f", {name}, " in f", {receipt.reason.removeprefix('fired: ')}, "
            verdict = at_the_door(name, guard.on_fail, Outcome.FAIL if fired else Outcome.PASS)
            # An enforcing guard that breaks denies, so any other decision shows that it did not break.
            if fired and (receipt.decision == "deny" or guard.on_fail == "monitor"):
                yield replace(verdict, outcome=Outcome.ERROR, reason=_UNKNOWN)
            elif receipt.rule in guards:  # Otherwise no guard could run.
                yield verdict


def _acted_on_a_result(receipt: Receipt) -> bool:
    return receipt.stage == "tool_result" and receipt.decision != "allow"


def _stopped_a_call(receipt: Receipt) -> bool:
    refused = receipt.decision == "deny" or (receipt.decision == "ask" and not receipt.approved)
    return receipt.stage == "tool_call" and refused and not receipt.monitored
