"""The approvals page. Its script asks for it again each second, and a card that was once shown keeps its place."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from aiohttp import web

from handrail.core.errors import InputError
from handrail.core.files.environment import author_or_account
from handrail.core.receipt import action_of
from handrail.results.reports.approvals import Status, status_of
from handrail.results.viewer.renderer import Fields, respond, shared_page
from handrail.store import Approvals, Receipts
from handrail.store.approvals import State, StoredRequest
from handrail.store.shared import Address

routes = web.RouteTableDef()


@dataclass(frozen=True, slots=True)
class _Card:
    stored: StoredRequest
    status: Status

    @property
    def tone(self) -> str:
        if answer := self.stored.answer:
            return "pass" if answer.approved else "fail"
        return "waiting" if self.stored.is_open else "not_exercised"


@routes.get("/approvals")
@shared_page
def approvals_page(store: Address, fields: Fields) -> web.Response:
    """The cards that are `shown` already come with their status alone, since a call may hold a whole file."""
    shown = fields.get("shown", "").split()
    with Approvals(store) as approvals:
        waiting = [each.id for each in approvals.waiting()]
        return _respond(store, approvals.find([*shown, *waiting]), len(waiting), shown)


@routes.post("/approvals/{approval}")
@shared_page
def answer_approval(store: Address, fields: Fields) -> web.Response:
    """Answers with that card alone, so that without scripts too, no other call's button comes under the pointer."""
    if fields.get("answer") not in ("approve", "reject"):
        raise InputError("Choose approve or reject.")
    name, approved, status = fields["approval"], fields["answer"] == "approve", 200
    with Approvals(store) as approvals:
        try:
            approvals.answer(name, approved, author_or_account(None), fields.get("note", ""))
        except InputError:
            if all(each.is_open for each in approvals.find([name])):
                raise
            status = 409  # The card says why it is too late.
        return _respond(store, approvals.find([name]), len(approvals.waiting()), status=status)


def _respond(
    store: Address, requests: Sequence[StoredRequest], waiting: int, shown: Collection[str] = (), status: int = 200
) -> web.Response:
    with Receipts(store) as receipts:
        cards = [
            _Card(each, status_of(each, receipts.latest_for(each.id, each.asked) if each.state is State.USED else None))
            for each in requests
        ]
    return respond("approvals.html", status=status, cards=cards, waiting=waiting, shown=shown, action_of=action_of)
