from pathlib import Path
from typing import Annotated

import typer

from handrail.cli.options import DEFAULT_STORE, Ci, Formats, Out, PolicyPath, StoreFolder
from handrail.cli.run import run
from handrail.core.printable import printable


def probe(
    policy: PolicyPath,
    to: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write the suite. By default, in the store.")
    ] = None,
    out: Out = None,
    formats: Formats = None,
    ci: Ci = False,
    store_folder: StoreFolder = DEFAULT_STORE,
) -> None:
    """Derive permission cases from a policy, and run them."""
    from handrail.guard import load_policy
    from handrail.store import Store
    from handrail.suite.probing import write_probe

    loaded = load_policy(policy)
    with Store.open(store_folder, create=True):
        suite, gaps = write_probe(loaded, policy, to or store_folder / "probe")
    lines = [f"Wrote {suite}", *(f"Not probed: {gap}" for gap in gaps)]
    if loaded.permissions and loaded.permissions.mode == "monitor":
        lines.append("The policy has `mode: monitor` and stops nothing, so each case that expects a refusal will fail.")
    print(printable("\n".join(lines)), flush=True)
    run(suite, out, formats, ci=ci, store_folder=store_folder)
