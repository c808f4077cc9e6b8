import sys
from pathlib import Path
from typing import Annotated

import typer

from handrail.cli.options import DEFAULT_STORE, Ci, Formats, Out, StoreFolder
from handrail.core.printable import printable


def merge(
    stores: Annotated[list[Path], typer.Argument(metavar="STORE...", help="Stores, or folders that hold them.")],
    suite: Annotated[str | None, typer.Option(metavar="NAME", help="Which, if they have several suites.")] = None,
    out: Out = None,
    formats: Formats = None,
    ci: Ci = False,
    store_folder: StoreFolder = DEFAULT_STORE,
) -> None:
    """Join the shards of a run, and say whether to ship."""
    from handrail.cli.screen import conclude
    from handrail.report import ReportFiles
    from handrail.results import Results, merge_shards
    from handrail.store import Store

    files = ReportFiles(out, formats)
    files.clear()
    run, shards = merge_shards(stores, store_folder, suite)
    print(printable("\n".join(f"Joined {shard}" for shard in shards)), file=sys.stderr)
    with Store.open(store_folder) as store:
        conclude(Results(store, run), files, ci)
