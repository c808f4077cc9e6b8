from pathlib import Path
from typing import Annotated

import typer

from handrail.cli.options import DEFAULT_STORE, Ci, Formats, Out, Overrides, RunName, StoreFolder


def rescore(
    run: RunName,
    path: Annotated[Path | None, typer.Argument(metavar="[SUITE]", help="By default, the run's own suite.")] = None,
    out: Out = None,
    formats: Formats = None,
    overrides: Overrides = None,
    ci: Ci = False,
    store_folder: StoreFolder = DEFAULT_STORE,
) -> None:
    """Apply changed checks to a run's stored replies, as a new run.

    The agent is not called.
    """
    from handrail.cli.screen import conclude, progress
    from handrail.report import ReportFiles
    from handrail.results import Results
    from handrail.runner import rescore_trials, start_rescore, until_stopped
    from handrail.store import Store

    files = ReportFiles(out, formats)
    files.clear()
    with Store.open(store_folder) as store:
        old = store.run(run)
        suite, new = start_rescore(store, old, path, overrides or ())
        with progress(*store.progress(new), ci) as on_trial:
            until_stopped(rescore_trials(store, old, new, suite, on_trial))
        conclude(Results(store, new), files, ci)
