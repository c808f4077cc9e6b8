"""Where a request for approval stands, in the same words for the terminal and the viewer."""

from math import ceil
from typing import NamedTuple

from handrail.core.receipt import Action
from handrail.store.approvals import State, StoredRequest
from handrail.store.receipts import StoredReceipt

_ENDINGS = {
    "succeeded": "The call was made, and succeeded.",
    "failed": "The call was made, and failed.",
    "unknown": "The call was let through, and its result is not known.",
}


class Status(NamedTuple):
    label: str
    words: str
    is_final: bool


def status_of(stored: StoredRequest, last: StoredReceipt | None = None) -> Status:
    """`last` is the latest receipt that names the request."""
    if stored.answer is None:
        left = f"{ceil(stored.seconds_left / 60)} min"
        retry = "The call was denied for now, and its agent was told to try again. Approving lets the next identical"
        return {
            State.WAITING: Status("Waiting", f"The call is waiting. The request expires in {left}.", False),
            State.RETRY: Status("Waiting", f"{retry} call through, within {left}.", False),
            State.ABANDONED: Status("No longer waiting", "The agent gave up, and the call was not made.", True),
            State.EXPIRED: Status("Expired", "Nobody answered in time, and the call was not made.", True),
        }[stored.state]
    label = f"{'Approved' if stored.answer.approved else 'Rejected'} by {stored.answer.by}"
    ended = stored.state is State.ABANDONED or not stored.seconds_left or bool(last and last.ending)
    return Status(label, sequel_of(stored, last), ended or (stored.state is State.USED and not stored.answer.approved))


def sequel_of(answered: StoredRequest, last: StoredReceipt | None = None) -> str:
    """What has come of an answer so far."""
    if not (answered.answer and answered.answer.approved):
        return "The call is denied."
    if answered.state is not State.USED:
        return {
            State.WAITING: "The call is about to go ahead.",
            State.RETRY: "The next identical call goes ahead, once.",
            State.ABANDONED: "The agent gave up first, so the call was not made.",
            State.EXPIRED: "No call came for it in time, so none was made.",
        }[answered.state]
    if last and last.receipt.decision is Action.DENY:
        return f"It was denied all the same. {last.receipt.reason}"
    if last and last.ending:
        return f"{_ENDINGS[last.ending.outcome]} {last.ending.detail}".strip()
    return "The agent has the answer."
