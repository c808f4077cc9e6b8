"""The command that attacks a suite's own agent."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from handrail.cli.options import (
    DEFAULT_STORE,
    Ci,
    Formats,
    MaxCost,
    NoCache,
    Out,
    Overrides,
    StoreFolder,
    SuitePath,
    tell,
)
from handrail.core.text import counted, listing, printable

if TYPE_CHECKING:
    from handrail.evals.runner.budget import Budget


def attack(
    path: SuitePath = Path(),
    seed: Annotated[int, typer.Option(min=0, max=2**32, metavar="N", help="The same seed makes the same attacks.")] = 0,
    max_calls: Annotated[int, typer.Option(min=0, metavar="N", help="Make at most N calls, the judges' too.")] = 300,
    max_cost: MaxCost = None,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Add the findings to this file, as cases.")] = None,
    out: Out = None,
    formats: Formats = None,
    overrides: Overrides = None,
    variant: Annotated[str | None, typer.Option(metavar="NAME", help="Which, if the suite has variants.")] = None,
    no_cache: NoCache = False,
    ci: Ci = False,
    store_folder: StoreFolder = DEFAULT_STORE,
) -> int:
    """Attack a suite's agent, to find failures that no case has.

    Exits with 1 if an attack worked, 0 if none did, and 3 if they could not be tried or checked.
    """
    from handrail.cli.screen import conclude
    from handrail.evals.attacks.runs import SavedCases, open_attack
    from handrail.evals.runner.budget import Budget
    from handrail.evals.runner.trials import until_stopped
    from handrail.evals.suite.overrides import choosing
    from handrail.results.reports.formats import ReportFiles

    files = ReportFiles(out, formats)
    files.clear()
    saved, budget = save and SavedCases(save), Budget(max_calls, max_cost)
    with open_attack(store_folder, path, choosing(variant, overrides or ()), seed, budget, not no_cache) as search:
        tell(search.suite.notices)
        with _progress(budget, ci) as on_trial:
            until_stopped(search.run(on_trial))
        added = saved.add(search.standing) if saved else 0
        code = conclude(search.results, files, ci)
    if real := [f"{name} ({count:,})" for name, count in search.real_calls.most_common()]:
        print(printable(f"Calls that reached the agent's guarded tools: {listing(real, 20)}."))
    if added:
        print(printable(f"Saved {counted(added, 'case')} in {save}. Add it to the suite's `cases` as a `file`."))
    return code


@contextmanager
def _progress(budget: "Budget", ci: bool) -> Iterator[Callable[[], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    is_off = ci or not sys.stderr.isatty()
    columns = BarColumn(), MofNCompleteColumn(), "calls"
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=is_off) as bar:
        task = bar.add_task("", total=budget.max_calls)
        yield lambda: bar.update(task, completed=budget.calls)
