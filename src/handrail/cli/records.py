"""The commands for what a policy leaves in the store: approvals and receipts."""

import sys
import time
from collections import deque
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from handrail.cli.options import DEFAULT_ADDRESS, Author, StoreAddress
from handrail.core.errors import InputError, near
from handrail.core.text import printable

if TYPE_CHECKING:
    from handrail.store import Approvals
    from handrail.store.receipts import StoredReceipt

Since = Annotated[str | None, typer.Option(metavar="AGE", help="Only receipts since then, as in 24h or 2026-01-31.")]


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

    _refuse_empty(approve=approve, reject=reject)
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


def _refuse_empty(**options: str | None) -> None:
    for name, value in options.items():
        if value is not None and not value.strip():
            raise InputError(f"--{name} is empty. Is the variable that should give it set?")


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
    since: Since = None,
    rule: Annotated[str | None, typer.Option(metavar="NAME", help="Only where this guard or permission fired.")] = None,
    summary: Annotated[bool, typer.Option("--summary", help="Totals by rule, tool and caller.")] = False,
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
    """List, total and verify the decisions on live traffic."""
    from handrail.results.receipt_totals import Selection, names_rule, since_in, summarize
    from handrail.results.reports import receipts as report
    from handrail.store import Receipts

    _refuse_empty(head=head, rule=rule)
    if prune is not None:
        from handrail.store.retention import prune_older

        if last or as_json or verify or head or suggest or since or rule or summary:
            raise InputError("--prune removes all that is older, so it takes no other option than --store.")
        print(prune_older(address, prune))
        return 0
    start = since_in(since)
    if (verify or head) and (since or rule or summary):
        raise InputError("--verify and --head are about the whole chain, so they take no --since, --rule or --summary.")
    if summary and (last or suggest):
        raise InputError("--summary takes no --last or --suggest. Choose its time with --since.")
    with Receipts(address) as store:
        store.open(create=False)
        if verify or head:
            chain = store.verify(head)
            print(report.verification(chain))
            return 1 if chain.faults else 0
        if summary:
            totals = summarize(store, start, Selection(rule))
            print(report.summary_as_json(totals) if as_json else report.summary_as_text(totals))
            is_known = rule in totals.rules
        else:
            chosen: Iterable[StoredReceipt] = store.read(None if rule else last, since=start)
            if rule:
                chosen = (each for each in chosen if names_rule(each.receipt, rule))
                chosen = deque(chosen, last) if last else chosen
            if suggest:
                print(report.suggestions(chosen))
                return 0
            is_known = False
            for each in chosen:
                is_known = True
                print(report.as_json(each) if as_json else report.as_line(each))
        if rule and not is_known and rule not in (rules := summarize(store, start, Selection()).rules):
            print(printable(f'No rule "{rule}" is on record for this time.{near(rule, rules)}'), file=sys.stderr)
    return 0
