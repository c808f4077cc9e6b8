"""What the commands that end in a release decision show."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from rich.console import Console

from handrail.core.printable import printable
from handrail.core.problems import InputError
from handrail.core.trial import Trial
from handrail.release import Counts, Readiness
from handrail.report import ReportFiles, show_results
from handrail.results import Results

_EXIT_CODES = {Readiness.SHIP: 0, Readiness.BLOCK: 1, Readiness.INCONCLUSIVE: 3}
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


def conclude(results: Results, files: ReportFiles, ci: bool) -> NoReturn:
    """Writes the files, shows the decision, and exits with its code."""
    with results.store.snapshot():
        written = files.write(results)
        with _printing():
            show_results(results, console(ci))
            if written:
                print(printable(f"\nWrote {', '.join(map(str, written))}"))
    sys.exit(_EXIT_CODES[results.release.decision])


@contextmanager
def _printing() -> Iterator[None]:
    """Python's own exit code for output that cannot be written is 1, which would read as `block`."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits.
        raise InputError(f"The output cannot be written: {error.strerror}. `handrail report` shows it again.") from None


@contextmanager
def progress(done: int, total: int, ci: bool) -> Iterator[Callable[[Trial], None]]:
    """A bar on a terminal. Yields the function to call with each trial."""
    if ci or not sys.stderr.isatty():
        yield lambda trial: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), "{task.description}")
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task, counts = bar.add_task("", total=total, completed=done), Counts()

        def advance(trial: Trial) -> None:
            counts[trial.outcome] += 1
            bar.update(task, advance=1, description=f"{counts.failed} failed, {counts.unknown} unknown")

        yield advance
