from handrail.cli.options import DEFAULT_STORE, Ci, Runs, StoreFolder


def agreement(runs: Runs = None, ci: Ci = False, store_folder: StoreFolder = DEFAULT_STORE) -> None:
    """Show how often each judge is wrong, going by the reviews.

    By default, over all runs.
    """
    from handrail.cli.screen import console
    from handrail.report.agreement import show_agreement
    from handrail.results import agreement_of
    from handrail.store import Store

    with Store.open(store_folder) as store, store.snapshot():
        show_agreement(agreement_of(store, [*map(store.run, runs)] if runs else store.runs()), console(ci))
