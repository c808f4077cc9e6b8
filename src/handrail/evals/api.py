"""Running a suite from Python, in a script or a notebook."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict, Unpack

from handrail.core.files.code import forget_edited_code
from handrail.core.settings import listed
from handrail.core.store_names import DEFAULT_STORE
from handrail.evals.runner.budget import Budget
from handrail.evals.runner.request import RunRequest
from handrail.evals.runner.runs import Runs, open_runs
from handrail.evals.runner.trials import until_done
from handrail.results.lookup import read_baselines
from handrail.results.reports.formats import ReportFiles
from handrail.results.snapshot import SuiteResults

PathLike = str | os.PathLike[str]


class RunOptions(TypedDict, total=False):
    variants: str | Sequence[str]
    cases: str | Sequence[str]
    tags: str | Sequence[str]
    set: Mapping[str, Any]
    repeats: int
    concurrency: int
    resume: bool
    retry_errors: bool
    baseline: PathLike
    max_calls: int
    max_cost: float
    cache: bool
    store: PathLike
    out: PathLike
    formats: str | Sequence[str]


def run(suite: PathLike | Mapping[str, Any], /, **options: Unpack[RunOptions]) -> SuiteResults:
    """Runs a suite as `handrail run` does, and stores the run. It also works where an event loop is running.

    Args:
        suite: Its file or folder, or a dict of its keys. A dict may hold functions and checks themselves, and its
            paths start at the working folder.
        options: As on the command line. `variants`, `cases` and `tags` choose some, and `set` is a dict of dotted keys.

    Raises:
        InputError: The suite or an option is wrong. A decision not to ship raises nothing.
    """
    with _opened(suite, options) as (runs, files):
        until_done(runs.complete())
        return _concluded(runs, files)


async def arun(suite: PathLike | Mapping[str, Any], /, **options: Unpack[RunOptions]) -> SuiteResults:
    """As `run`, in the running event loop, which an async agent then shares."""
    with _opened(suite, options) as (runs, files):
        await runs.complete()
        return _concluded(runs, files)


@contextmanager
def _opened(suite: PathLike | Mapping[str, Any], options: RunOptions) -> Iterator[tuple[Runs, ReportFiles]]:
    if unknown := options.keys() - RunOptions.__annotations__:
        raise TypeError(f"There is no option {min(unknown)!r}. There are: {', '.join(RunOptions.__annotations__)}")
    variants, cases, tags, formats = (
        list(listed(options.get(key))) for key in ("variants", "cases", "tags", "formats")
    )
    files = ReportFiles(Path(out) if (out := options.get("out")) else None, formats)
    store, baseline = Path(options.get("store", DEFAULT_STORE)), options.get("baseline")
    baselines = read_baselines(baseline if isinstance(baseline, str | None) else Path(baseline), store, files, variants)
    request = RunRequest(
        suite if isinstance(suite, Mapping) else Path(suite),
        overrides=[f"{key}={_as_typed(value)}" for key, value in options.get("set", {}).items()],
        only=cases,
        tags=tags,
        variants=variants,
        repeats=options.get("repeats"),
        concurrency=options.get("concurrency"),
        resume=options.get("resume", False),
        retry_errors=options.get("retry_errors", False),
        budget=Budget(options.get("max_calls"), options.get("max_cost")),
        cache=options.get("cache", True),
        baselines=baselines,
    )
    forget_edited_code()
    with open_runs(store, request) as runs:
        yield runs, files


def _as_typed(value: object) -> str:
    return os.fspath(value) if isinstance(value, str | os.PathLike) else json.dumps(value, default=os.fspath)


def _concluded(runs: Runs, files: ReportFiles) -> SuiteResults:
    with runs.store.snapshot():
        files.write(results := runs.results)
        return SuiteResults(results)
