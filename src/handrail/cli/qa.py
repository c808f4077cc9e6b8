import sys
from pathlib import Path
from typing import Annotated

import typer

from handrail.cli.options import DEFAULT_STORE, Ci, Out, PolicyFile, StoreFolder
from handrail.core.printable import printable
from handrail.core.problems import InputError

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
) -> None:
    """Turn a user story into browser tests, and run them."""
    from handrail.workflow import Workflow, load_project

    context = load_project(project, policy, base_url=url)

    import asyncio

    from handrail.files import read_text, writing
    from handrail.guard.terminal import ask_at_terminal
    from handrail.qa.credentials import account_spellings
    from handrail.qa.pipeline import require_ready, run_story
    from handrail.qa.report import Report
    from handrail.qa.reporting import as_text
    from handrail.store import Approvals, Receipts

    if not (text := read_text(story)).strip():
        raise InputError(f"{story}: the story is empty.")
    require_ready(context, approve or ())
    report = Report(context)
    folder = out or store / "qa" / report.id
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)

    def announce(approval: str) -> None:
        print(f"handrail: approval {approval} is needed. See: handrail approvals --store {store}", file=sys.stderr)

    with Receipts(store) as receipts, Approvals(store, wait=0 if ci else _WAIT_SECONDS, on_wait=announce) as stored:
        workflow = Workflow(
            context,
            policy,
            root=Path.cwd(),
            approver=ask_at_terminal if sys.stdin.isatty() and not ci else stored,
            granted=approve or (),
            receipts=receipts,
            journal=folder / "journal.jsonl",
            secrets=account_spellings(),
        )
        asyncio.run(run_story(text, workflow, report, Path.cwd(), folder))
    print(printable(as_text(report)))
    print(f"Report: {folder / 'report.md'}")
    raise typer.Exit(report.exit_code)
