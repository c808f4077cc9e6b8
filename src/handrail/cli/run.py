import sys
from pathlib import Path
from typing import Annotated

import typer

from handrail.cli.options import (
    DEFAULT_STORE,
    Ci,
    Formats,
    MockConfig,
    MockProvider,
    Out,
    Overrides,
    Providers,
    Scenarios,
    StoreFolder,
    SuitePath,
)
from handrail.core.limits import MOST_AT_ONCE, MOST_REPEATS


def run(
    path: SuitePath = Path(),
    out: Out = None,
    formats: Formats = None,
    repeats: Annotated[
        int | None, typer.Option(min=1, max=MOST_REPEATS, metavar="N", help="Run each case N times.")
    ] = None,
    concurrency: Annotated[
        int | None, typer.Option(min=1, max=MOST_AT_ONCE, metavar="N", help="Run N trials at once.")
    ] = None,
    overrides: Overrides = None,
    only: Annotated[
        list[str] | None, typer.Option("--case", metavar="ID", help="Only this case. Such a run cannot ship.")
    ] = None,
    tags: Annotated[
        list[str] | None, typer.Option("--tag", metavar="TAG", help="Only the cases with this tag.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Finish this suite's latest run.")] = False,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Run the Ith of N parts, which `handrail merge` joins.")
    ] = None,
    build: Annotated[
        str | None, typer.Option(metavar="ID", help="The shard's CI build. Shards of two builds are never joined.")
    ] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run the trials on this Ray cluster.")] = None,
    reviews: Annotated[Path | None, typer.Option(metavar="FILE", help="Read exported reviews from this file.")] = None,
    scenarios: Scenarios = None,
    providers: Providers = None,
    mock_provider: MockProvider = False,
    mock_config: MockConfig = None,
    ci: Ci = False,
    store_folder: StoreFolder = DEFAULT_STORE,
) -> None:
    """Run a suite, and say whether to ship."""
    import gc
    from contextlib import nullcontext

    from handrail.cli.screen import conclude, progress
    from handrail.report import ReportFiles
    from handrail.results import Results
    from handrail.runner import RunRequest, open_run, run_trials, until_stopped
    from handrail.runner.cluster.joining import on_cluster
    from handrail.runner.sharding import read_shard
    from handrail.suite.arena.choices import Choices

    gc.set_threshold(20_000)  # A run makes many short-lived records, and next to no cycles.
    files = ReportFiles(out, formats)
    files.clear()
    choices = Choices.typed(scenarios, providers, mock_provider, mock_config).as_overrides()
    part = read_shard(shard, build)
    request = RunRequest(path, [*(overrides or ()), *choices], only or (), repeats, resume, reviews, tags or (), part)
    place = nullcontext(run_trials) if ray is None else on_cluster(ray, request.overrides)
    with place as run_there, open_run(store_folder, request) as (store, suite, planned):
        if resume and store.is_complete(planned):
            print(f"Run {planned.id} is already finished, so the agent is not called again.", file=sys.stderr)
        with progress(*store.progress(planned), ci) as on_trial:
            until_stopped(run_there(store, planned, suite, concurrency or suite.settings.concurrency, on_trial))
        conclude(Results(store, planned), files, ci)
