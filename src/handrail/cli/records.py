"""The commands for what a policy leaves in the store: approvals and receipts."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from handrail.cli.options import DEFAULT_ADDRESS, Author, StoreAddress
from handrail.core.errors import InputError

if TYPE_CHECKING:
    from handrail.store import Approvals


def approvals(
    approve: Annotated[str | None, typer.Option(metavar="ID", help="Let this one call go ahead.")] = None,
    reject: Annotated[str | None, typer.Option(metavar="ID", help="Deny this call.")] = None,
    note: Annotated[str, typer.Option(metavar="TEXT", help="Why, for the agent.")] = "",
    watch: Annotated[bool, typer.Option("--watch", help="Stay, and ask at this terminal as calls arrive.")] = False,
    author: Author = None,
    address: StoreAddress = DEFAULT_ADDRESS,
) -> None:
    """Show the calls that wait for a person, or answer one."""
    from handrail.core.files.environment import author_or_account
    from handrail.core.receipt import describe
    from handrail.results.reports.approvals import status_of
    from handrail.store import Approvals

    if approve and reject:
        raise InputError("Give either --approve or --reject.")
    with Approvals(address) as store:
        store.open(create=watch)
        if approval := approve or reject:
            _answer(store, approval, bool(approve), author_or_account(author), note)
        elif watch:
            _watch(store, author_or_account(author))
        else:
            for each in (waiting := store.waiting()):
                print(f"{each.id}: {status_of(each).words}\n{describe(each.request)}\n")
            print("Answer with --approve ID or --reject ID." if waiting else "Nothing waits for approval.")


def _answer(store: "Approvals", approval: str, approved: bool, author: str, note: str = "") -> None:
    from handrail.results.reports.approvals import sequel_of

    store.answer(approval, approved, author, note)
    print(f"{'Approved' if approved else 'Rejected'} {approval}. {sequel_of(store.find([approval])[0])}", flush=True)


def _watch(store: "Approvals", author: str) -> None:
    from handrail.policy.terminal import ask_at_terminal
    from handrail.results.reports.approvals import status_of

    print("Waiting for calls that need approval. Ctrl-C stops.", flush=True)
    while True:
        for each in store.waiting()[:1]:
            print(f"\n{each.id}: {status_of(each).words}", flush=True)
            expires = time.monotonic() + each.seconds_left
            answer = ask_at_terminal(each.request, each.seconds_left)
            if answer.approved is None and expires > time.monotonic() + 1:
                raise InputError(answer.note)
            try:
                _answer(store, each.id, bool(answer.approved), author)
            except InputError as too_late:
                print(too_late, flush=True)
        time.sleep(0.2)


def receipts(
    last: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the last N decisions.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object on each line.")] = False,
    verify: Annotated[bool, typer.Option("--verify", help="Look for edited or removed rows. Exits 1 on any.")] = False,
    head: Annotated[
        str | None, typer.Option(metavar="HASH", help="Verify that this earlier head is still there.")
    ] = None,
    suggest: Annotated[
        bool, typer.Option("--suggest", help="Print allow rules for what keeps being approved.")
    ] = False,
    prune: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="Remove receipts, approvals and counts older than this, as in 90d."),
    ] = None,
    address: StoreAddress = DEFAULT_ADDRESS,
) -> int:
    """List and verify the decisions on live tool calls."""
    from handrail.results.reports import receipts as report
    from handrail.store import Receipts

    if prune is not None:
        from handrail.store.retention import prune_older

        if last or as_json or verify or head or suggest:
            raise InputError("--prune removes all that is older, so it takes no other option than --store.")
        print(prune_older(address, prune))
        return 0
    with Receipts(address) as store:
        store.open(create=False)
        if verify or head:
            chain = store.verify(head)
            print(report.verification(chain))
            return 1 if chain.faults else 0
        if suggest:
            print(report.suggestions(store.read(last)))
            return 0
        for each in store.read(last):
            print(report.as_json(each) if as_json else report.as_line(each))
    return 0
