"""What the commands that end in a release decision show."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console

from handrail.core.text import printable
from handrail.core.trial import Run, Trial
from handrail.results.decision import Readiness
from handrail.results.reports.attacks_terminal import show_attacks
from handrail.results.reports.formats import ReportFiles
from handrail.results.reports.terminal import show_results, show_variants
from handrail.results.runs import Results
from handrail.results.statistics import Counts
from handrail.results.variants import Variants
from handrail.store import Store

EXIT_CODES = {Readiness.SHIP: 0, Readiness.BLOCK: 1, Readiness.INCONCLUSIVE: 3}
_AFTER_ATTACKS = {"held": 0, "broken": 1, "inconclusive": 3}
_LOG_WIDTH = 120


def console(ci: bool) -> Console:
    plain = ci or not sys.stdout.isatty()
    return Console(
        markup=False,
        highlight=False,
        emoji=False,
        color_system=None if ci else "auto",
        width=_LOG_WIDTH if plain else None,
    )


def conclude(results: Results | Variants, files: ReportFiles, ci: bool) -> int:
    """Writes the files, shows the decision, and gives its exit code."""
    with results.store.snapshot():
        written, code = files.write(results), EXIT_CODES[results.decision]
        if isinstance(results, Variants):
            show_variants(results, console(ci))
        elif attacks := results.release.attacks:
            show_attacks(results, attacks, console(ci))
            code = _AFTER_ATTACKS[attacks.outcome]
        else:
            show_results(results, console(ci))
        if written:
            print(printable(f"\nWrote {', '.join(map(str, written))}"))
        return code


@contextmanager
def progress(store: Store, run: Run, ci: bool, resumed: bool = False) -> Iterator[Callable[[Trial], None]]:
    """A bar on a terminal. Yields the function to call with each trial."""
    done, total = store.progress(run)
    if resumed and done == total:
        print(f"Run {run.id} is already finished, so the agent is not called again.", file=sys.stderr)
    if ci or not sys.stderr.isatty():
        yield lambda trial: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), "{task.description}")
    name = f"{run.variant}: " if run.variant else ""
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task, counts = bar.add_task("", total=total, completed=done), Counts()

        def advance(trial: Trial) -> None:
            counts[trial.outcome] += 1
            bar.update(task, advance=1, description=f"{name}{counts.failed} failed, {counts.unknown} unknown")

        yield advance
