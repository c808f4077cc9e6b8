import sys
from typing import Annotated

import typer

from handrail.cli.options import DEFAULT_STORE, StoreFolder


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
    store_folder: StoreFolder = DEFAULT_STORE,
) -> None:
    """List and verify the decisions on live tool calls."""
    from handrail.report import receipts as report
    from handrail.store import Receipts

    with Receipts(store_folder) as store:
        store.open(create=False)
        if verify or head:
            chain = store.verify(head)
            print(report.verification(chain))
            sys.exit(bool(chain.faults))
        if suggest:
            print(report.suggestions(store.read(last)))
            return
        for each in store.read(last):
            print(report.as_json(each) if as_json else report.as_line(each))
