from handrail.cli.options import DEFAULT_STORE, Ci, Formats, Out, Runs, StoreFolder


def report(
    runs: Runs = None,
    out: Out = None,
    formats: Formats = None,
    ci: Ci = False,
    store_folder: StoreFolder = DEFAULT_STORE,
) -> None:
    """Show a stored run's decision, with reviews, or write its reports.

    By default, of the latest run. Several runs are pooled as further repeats.
    """
    from handrail.cli.screen import conclude
    from handrail.report import ReportFiles
    from handrail.results import Results
    from handrail.store import Store

    files = ReportFiles(out, formats)
    files.clear()
    with Store.open(store_folder) as store:
        conclude(Results(store, *map(store.run, runs or ["latest"])), files, ci)
