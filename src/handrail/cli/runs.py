"""The commands that make a run, and end with its release decision."""

import gc
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from handrail.cli.options import (
    DEFAULT_STORE,
    Ci,
    Formats,
    MaxCalls,
    MaxCost,
    MockConfig,
    MockProvider,
    NoCache,
    Out,
    Overrides,
    PolicyFile,
    PolicyPath,
    Providers,
    RunName,
    Scenarios,
    StoreFolder,
    SuitePath,
    tell,
)
from handrail.core.errors import InputError
from handrail.core.limits import MOST_AT_ONCE, MOST_REPEATS
from handrail.core.text import printable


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
    variants: Annotated[
        list[str] | None, typer.Option("--variant", metavar="NAME", help="Only this variant. By default, each.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="RESULTS", help="Block if it is worse than this results.json, or this run.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Finish this suite's latest run.")] = False,
    retry_errors: Annotated[
        bool, typer.Option("--retry-errors", help="Resume it, and also try again the trials that ended in an error.")
    ] = False,
    dry: Annotated[bool, typer.Option("--dry-run", help="Count the calls that it would make, and make none.")] = False,
    max_calls: MaxCalls = None,
    max_cost: MaxCost = None,
    no_cache: NoCache = False,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Run the Ith of N parts, which `handrail merge` joins.")
    ] = None,
    build: Annotated[
        str | None, typer.Option(metavar="ID", help="Shards of two builds are never joined. By default, CI's id.")
    ] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run the trials on this Ray cluster.")] = None,
    reviews: Annotated[Path | None, typer.Option(metavar="FILE", help="Read exported reviews from this file.")] = None,
    scenarios: Scenarios = None,
    providers: Providers = None,
    mock_provider: MockProvider = False,
    mock_config: MockConfig = None,
    ci: Ci = False,
    store_folder: StoreFolder = DEFAULT_STORE,
) -> int:
    """Run a suite, and say whether to ship."""
    gc.set_threshold(100_000, 100)  # A run and its imports make many objects, and next to no cycles.

    from handrail.cli.screen import conclude, progress
    from handrail.evals.importers.promptarena.choices import Choices
    from handrail.evals.runner.budget import Budget
    from handrail.evals.runner.request import RunRequest, read_shard
    from handrail.evals.runner.runs import dry_run, open_runs
    from handrail.evals.runner.trials import until_stopped
    from handrail.results.lookup import read_baselines
    from handrail.results.reports.formats import ReportFiles

    files = ReportFiles(out, formats)
    baselines = read_baselines(baseline, store_folder, None if dry else files, variants or ())
    choices = Choices.typed(scenarios, providers, mock_provider, mock_config).as_overrides()
    request = RunRequest(
        path,
        overrides=[*(overrides or ()), *choices],
        only=only or (),
        tags=tags or (),
        repeats=repeats,
        resume=resume,
        retry_errors=retry_errors,
        budget=Budget(max_calls, max_cost),
        cache=not no_cache,
        reviews=reviews,
        shard=read_shard(shard, build),
        concurrency=concurrency,
        cluster=ray,
        variants=variants or (),
        baselines=baselines,
    )
    if dry:
        print(printable(str(dry_run(store_folder, request))))
        return 0
    with open_runs(store_folder, request) as runs:
        tell(notice for suite, _ in runs.planned for notice in suite.notices)
        until_stopped(runs.complete(partial(progress, ci=ci, resumed=resume and not retry_errors)))
        return conclude(runs.results, files, ci)


def rescore(
    run: RunName,
    path: Annotated[Path | None, typer.Argument(metavar="[SUITE]", help="By default, the run's own suite.")] = None,
    out: Out = None,
    formats: Formats = None,
    overrides: Overrides = None,
    max_calls: MaxCalls = None,
    max_cost: MaxCost = None,
    no_cache: NoCache = False,
    ci: Ci = False,
    store_folder: StoreFolder = DEFAULT_STORE,
) -> int:
    """Apply changed checks to a run's stored replies, as a new run.

    The agent is not called.
    """
    from handrail.cli.screen import conclude, progress
    from handrail.evals.runner.budget import Budget
    from handrail.evals.runner.rescore import open_rescoring
    from handrail.evals.runner.trials import until_stopped
    from handrail.results.reports.formats import ReportFiles
    from handrail.store import Store

    files = ReportFiles(out, formats)
    files.clear()
    budget = Budget(max_calls, max_cost)
    with Store.open(store_folder) as store, open_rescoring(store, run, path, overrides or (), budget) as rescoring:
        until_stopped(rescoring.complete(partial(progress, ci=ci), cache=not no_cache))
        return conclude(rescoring.results, files, ci)


def merge(
    stores: Annotated[list[Path], typer.Argument(metavar="STORE...", help="Stores, or folders that hold them.")],
    suite: Annotated[str | None, typer.Option(metavar="NAME", help="Which, if they have several suites.")] = None,
    out: Out = None,
    formats: Formats = None,
    ci: Ci = False,
    store_folder: StoreFolder = DEFAULT_STORE,
) -> int:
    """Join the shards of a run, and say whether to ship."""
    from handrail.cli.screen import conclude
    from handrail.results.reports.formats import ReportFiles
    from handrail.results.shards import merge_shards
    from handrail.results.variants import results_of
    from handrail.store import Store

    files = ReportFiles(out, formats)
    files.clear()
    runs, shards = merge_shards(stores, store_folder, suite)
    print(printable("\n".join(f"Joined {shard}" for shard in shards)), file=sys.stderr)
    with Store.open(store_folder) as store:
        return conclude(results_of(store, runs), files, ci)


def probe(
    policy: PolicyPath,
    to: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write the suite. By default, in the store.")
    ] = None,
    out: Out = None,
    formats: Formats = None,
    ci: Ci = False,
    store_folder: StoreFolder = DEFAULT_STORE,
) -> int:
    """Derive permission cases from a policy, and run them."""
    from handrail.evals.suite.probes import write_probe
    from handrail.policy.loader import load_policy
    from handrail.results.reports.formats import ReportFiles
    from handrail.store import Store

    ReportFiles(out, formats).clear()
    loaded = load_policy(policy)
    with Store.open(store_folder, create=True):
        suite, gaps = write_probe(loaded, policy, to or store_folder / "probe")
    lines = [f"Wrote {suite}", *(f"Not probed: {gap}" for gap in gaps)]
    if loaded.permissions and loaded.permissions.mode == "monitor":
        lines.append("The policy has `mode: monitor` and stops nothing, so each case that expects a refusal will fail.")
    print(printable("\n".join(lines)), flush=True)
    return run(suite, out, formats, ci=ci, store_folder=store_folder)


_WAIT_SECONDS = 300


def qa(
    story: Annotated[Path, typer.Argument(metavar="STORY", help="A text file that holds a user story.")],
    url: Annotated[str, typer.Option("--url", metavar="URL", help="The page at which the tests start.")],
    policy: PolicyFile,
    project: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The project: its model, language and hosts.")
    ] = None,
    approve: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Grant write_code, run_code or apply_repair beforehand.")
    ] = None,
    out: Out = None,
    ci: Ci = False,
    store: StoreFolder = DEFAULT_STORE,
) -> int:
    """Turn a user story into browser tests, and run them."""
    from handrail.workflow import Workflow, load_project
    from handrail.workflow.qa.report import Report, as_text, report_files

    if out:
        report_files(out).clear()
    context = load_project(project, policy, base_url=url)

    import asyncio

    from handrail.cli.screen import EXIT_CODES
    from handrail.core.files.text import read_text
    from handrail.policy.terminal import ask_at_terminal
    from handrail.store import Approvals, Receipts, Store
    from handrail.workflow.qa.credentials import account_forms
    from handrail.workflow.qa.pipeline import require_ready, run_story

    if not (text := read_text(story)).strip():
        raise InputError(f"{story}: the story is empty.")
    require_ready(context, approve or ())
    report = Report(context, story, text)
    folder = out or store / "qa" / report.id

    def announce(approval: str) -> None:
        print(f"handrail: approval {approval} is needed. See: handrail approvals --store {store}", file=sys.stderr)

    with (
        Store.open(store, create=True) as runs,
        Receipts(store) as receipts,
        Approvals(store, wait=0 if ci else _WAIT_SECONDS, on_wait=announce) as stored,
    ):
        workflow = Workflow(
            context,
            policy,
            root=Path.cwd(),
            approver=ask_at_terminal if sys.stdin.isatty() and not ci else stored,
            granted=approve or (),
            receipts=receipts,
            journal=folder / "journal.jsonl",
            secrets=account_forms(),
        )
        tell(workflow.notices)
        results = asyncio.run(run_story(workflow, report, runs, Path.cwd(), folder))
        print(printable(f"{as_text(report, results)}\nReport: {folder / 'report.md'}"))
        return EXIT_CODES[results.release.decision]
