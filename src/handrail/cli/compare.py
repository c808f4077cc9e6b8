from typing import Annotated

import typer

from handrail.cli.options import DEFAULT_STORE, Ci, StoreFolder


def compare(
    before: Annotated[str, typer.Argument(metavar="[BEFORE]", help="The earlier run's id.")] = "previous",
    after: Annotated[str, typer.Argument(metavar="[AFTER]", help="The later run's id.")] = "latest",
    ci: Ci = False,
    store_folder: StoreFolder = DEFAULT_STORE,
) -> None:
    """Show what broke and what was fixed from one run to another."""
    from handrail.cli.screen import console
    from handrail.report.comparison import show_comparison
    from handrail.results import Results
    from handrail.store import Store

    with Store.open(store_folder) as store, store.snapshot():
        show_comparison(Results(store, store.run(before)), Results(store, store.run(after)), console(ci))
