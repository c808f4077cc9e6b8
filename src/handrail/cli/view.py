from typing import Annotated

import typer

from handrail.cli.options import DEFAULT_STORE, StoreFolder


def view(
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="With 0, any free port.")] = 0,
    store_folder: StoreFolder = DEFAULT_STORE,
) -> None:
    """Browse runs, review trials and answer approvals on a local page.

    Listens on loopback, and prints an address that holds its token. Ctrl-C stops it.
    """
    import asyncio

    from handrail.web import serve_until_stopped

    asyncio.run(serve_until_stopped(store_folder, port, lambda address: print(f"Open {address}", flush=True)))
