from handrail.cli.options import DEFAULT_STORE, CaseId, Repeat, RunName, StoreFolder


def save(run: RunName, case: CaseId, repeat: Repeat = None, store_folder: StoreFolder = DEFAULT_STORE) -> None:
    """Print a simulated conversation as a scripted case.

    Append it to a YAML file of cases, to try the same turns in each run.
    """
    from handrail.results import Chosen
    from handrail.store import Store
    from handrail.suite import load_suite
    from handrail.suite.saving import scripted_case

    with Store.open(store_folder) as store:
        found = store.run(run)
        trials = Chosen(found, case, repeat).find(store).trials
    suite = load_suite(store.suite_of(found), found.overrides, calls_agent=False)
    print(scripted_case(suite, next((trial for trial in trials if trial.outcome == "fail"), trials[0])), end="")
