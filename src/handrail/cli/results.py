"""The commands that show and review stored runs."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from handrail.cli.options import (
    DEFAULT_ADDRESS,
    DEFAULT_STORE,
    Author,
    CaseId,
    Ci,
    Formats,
    Out,
    Repeat,
    RunName,
    Runs,
    StoreAddress,
    StoreFolder,
)
from handrail.core.errors import InputError
from handrail.core.text import counted, listing, printable


def report(
    runs: Runs = None,
    out: Out = None,
    formats: Formats = None,
    lists: Annotated[bool, typer.Option("--list", help="List the stored runs instead, newest first.")] = False,
    ci: Ci = False,
    store_folder: StoreFolder = DEFAULT_STORE,
) -> int:
    """Show or write a stored run's reports, or list the runs.

    By default, of the latest run. Several runs are pooled as further repeats.
    """
    from handrail.cli.screen import conclude, console
    from handrail.results.lookup import stored_results
    from handrail.results.reports.formats import ReportFiles
    from handrail.results.reports.terminal import show_runs
    from handrail.results.runs import Results
    from handrail.store import Store

    if lists and (runs or out or formats):
        raise InputError("--list shows every run, and writes no report. Give it without RUN, --out and --formats.")
    files = ReportFiles(out, formats)
    files.clear()
    with Store.open(store_folder) as store:
        if lists:
            show_runs((Results(store, run) for run in store.runs()), console(ci))
            return 0
        first, *more = runs or ["latest"]
        results = Results(store, *map(store.run, [first, *more])) if more else stored_results(store, first)
        return conclude(results, files, ci)


def compare(
    before: Annotated[
        str, typer.Argument(metavar="[BEFORE]", help="The earlier run's id, or its results.json.")
    ] = "previous",
    after: Annotated[str, typer.Argument(metavar="[AFTER]", help="The later one.")] = "latest",
    gate: Annotated[bool, typer.Option("--gate", help="Exit 1 if it got worse, and 3 if that is not known.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the comparison to this folder.")] = None,
    formats: Annotated[
        list[str] | None, typer.Option(metavar="LIST", help="From markdown,json. By default, both.")
    ] = None,
    ci: Ci = False,
    store_folder: StoreFolder = DEFAULT_STORE,
) -> int:
    """Show what broke and what was fixed from one run to another."""
    from handrail.cli.screen import EXIT_CODES, console
    from handrail.results.comparison import comparison_of
    from handrail.results.decision import Readiness, gate_decision, worst_decision
    from handrail.results.lookup import by_variant, counterpart, open_results
    from handrail.results.reports.comparison import show_comparison
    from handrail.results.reports.formats import COMPARISON_FORMATS, ReportFiles

    files = ReportFiles(out, formats, COMPARISON_FORMATS)
    files.clear()
    with open_results(before, store_folder) as earlier, open_results(after, store_folder) as later:
        old, new = by_variant(earlier), by_variant(later)
        comparisons = {name: comparison_of(counterpart(old, each.run.variant), each) for name, each in new.items()}
    written, decisions = [], [gate_decision(each.gate) for each in comparisons.values()]
    for name, comparison in comparisons.items():
        written += files.write_comparison(comparison, name)
        show_comparison(comparison, console(ci))
    if None not in new and (lacking := [name for name in old if name and name not in new]):
        decisions.append(Readiness.INCONCLUSIVE)
        print(printable(f"\nNot compared (variants that the later results lack): {listing(lacking, 20)}."))
        print("Whether those got worse is not known. To compare one variant alone, name its run or its folder.")
    if written:
        print(printable(f"\nWrote {', '.join(map(str, written))}"))
    return EXIT_CODES[worst_decision(decisions)] if gate else 0


def view(
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="With 0, any free port.")] = 0,
    store: StoreAddress = DEFAULT_ADDRESS,
) -> None:
    """Browse runs, review trials and answer approvals on a local page.

    Listens on loopback, and prints an address that holds its token. Ctrl-C stops it.
    """
    import asyncio

    from handrail.results.viewer.server import serve_until_stopped

    asyncio.run(serve_until_stopped(store, port, lambda address: print(f"Open {address}", flush=True)))


def review(
    run: RunName,
    case: CaseId,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why. It is stored with the review.")],
    verdict: Annotated[Literal["pass", "fail"] | None, typer.Option(help="Your verdict.")] = None,
    withdraw: Annotated[bool, typer.Option("--withdraw", help="Take back the reviews instead.")] = False,
    repeat: Repeat = None,
    check: Annotated[str | None, typer.Option(metavar="LABEL", help="Only this check, not the whole trial.")] = None,
    requirement: Annotated[
        str | None, typer.Option(metavar="ID", help="Which requirement it breaks, to fail a trial that passed.")
    ] = None,
    tool_path: Annotated[str | None, typer.Option(metavar="NAME", help="Which tool path of the case.")] = None,
    author: Author = None,
    store_folder: StoreFolder = DEFAULT_STORE,
) -> None:
    """Overrule or confirm a trial, or one of its verdicts."""
    from handrail.core.verdict import Outcome
    from handrail.results.review_log import TrialSelection, add_review, inherited_from, withdraw_reviews
    from handrail.results.runs import Results
    from handrail.store import Store

    if withdraw == bool(verdict):
        raise InputError("Give either --verdict or --withdraw.")
    with Store.open(store_folder) as store:
        selection = TrialSelection(store.run(run), case, repeat, check, tool_path, requirement)
        if withdraw:
            for earlier in inherited_from(selection.find(store).trials, check):
                print(printable(f"The review was given on run {earlier}, so it is withdrawn there too."))
            done = f"Withdrew {counted(len(withdraw_reviews(store, selection, reason, author)), 'review')}"
        else:
            added = add_review(store, selection, Outcome.PASS if verdict == "pass" else Outcome.FAIL, reason, author)
            done = f"Recorded {verdict} for {counted(len(added), 'trial')}"
        decision = Results(store, selection.run).release.decision
    print(printable(f"{done} of case {case}. The decision of run {selection.run.id} is now {decision}."))


def reviews(
    export: Annotated[Path | None, typer.Option(metavar="FILE", help="Add the reviews to this file, for git.")] = None,
    read: Annotated[Path | None, typer.Option("--import", metavar="FILE", help="Read reviews from this file.")] = None,
    store_folder: StoreFolder = DEFAULT_STORE,
) -> None:
    """List the reviews, or move them between the store and a file."""
    from handrail.results.review_log import export_reviews, import_reviews
    from handrail.store import Store

    with Store.open(store_folder, create=bool(read)) as store:
        if read:
            print(printable(f"Read {counted(len(import_reviews(store, read)), 'record')} from {read}"))
        if export:
            print(printable(f"Wrote {counted(export_reviews(store, export), 'record')} to {export}"))
        for each in () if read or export else store.reviews():
            about = f"{each.run} {each.case}#{each.repeat} {each.check or ''}".strip()
            said = f"withdrew {each.verdict}" if each.withdraws else each.verdict
            print(printable(f"{each.time[:16]}  {about}  {said} by {each.author}: {each.reason}"))


def agreement(runs: Runs = None, ci: Ci = False, store_folder: StoreFolder = DEFAULT_STORE) -> None:
    """Show how often each judge is wrong, going by the reviews.

    By default, over all runs.
    """
    from handrail.cli.screen import console
    from handrail.results.agreement import agreement_of
    from handrail.results.reports.agreement import show_agreement
    from handrail.store import Store

    with Store.open(store_folder) as store, store.snapshot():
        named = [run for name in runs for run in store.runs_named(name)] if runs else store.runs()
        show_agreement(agreement_of(store, named), console(ci))
