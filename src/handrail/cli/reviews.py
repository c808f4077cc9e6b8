from pathlib import Path
from typing import Annotated

import typer

from handrail.cli.options import DEFAULT_STORE, StoreFolder
from handrail.core.printable import printable
from handrail.core.wording import counted


def reviews(
    export: Annotated[Path | None, typer.Option(metavar="FILE", help="Add the reviews to this file, for git.")] = None,
    read: Annotated[Path | None, typer.Option("--import", metavar="FILE", help="Read reviews from this file.")] = None,
    store_folder: StoreFolder = DEFAULT_STORE,
) -> None:
    """List the reviews, or move them between the store and a file."""
    from handrail.results import export_reviews, import_reviews
    from handrail.store import Store

    with Store.open(store_folder, create=bool(read)) as store:
        if read:
            print(printable(f"Read {counted(import_reviews(store, read), 'record')} from {read}"))
        if export:
            print(printable(f"Wrote {counted(export_reviews(store, export), 'record')} to {export}"))
        for each in () if read or export else store.reviews():
            about = f"{each.run} {each.case}#{each.repeat} {each.check or ''}".strip()
            said = f"withdrew {each.verdict}" if each.withdraws else each.verdict
            print(printable(f"{each.time[:16]}  {about}  {said} by {each.author}: {each.reason}"))
