"""Options that several commands take."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from handrail.core import store_names
from handrail.core.text import printable

DEFAULT_ADDRESS = store_names.DEFAULT_STORE
DEFAULT_STORE = Path(DEFAULT_ADDRESS)

StoreFolder = Annotated[Path, typer.Option("--store", metavar="DIR", help="Where runs, reviews and receipts are kept.")]
StoreAddress = Annotated[
    str, typer.Option("--store", metavar="DIR|URL", help="The store's folder, or postgresql://... for replicas.")
]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Write report files to this folder.")]
Formats = Annotated[
    list[str] | None, typer.Option(metavar="LIST", help="From json,junit,html,markdown,csv. By default, all but csv.")
]
Ci = Annotated[bool, typer.Option("--ci", help="Plain output, and no prompts.")]
SuitePath = Annotated[
    Path, typer.Argument(metavar="[SUITE]", help="A suite, a promptfoo or PromptArena config, or its folder.")
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the suite: target.model=x.")
]
MaxCalls = Annotated[int | None, typer.Option(min=0, metavar="N", help="Stop before making more than N calls.")]
MaxCost = Annotated[float | None, typer.Option(min=0, metavar="USD", help="Stop once the calls have cost this much.")]
NoCache = Annotated[bool, typer.Option("--no-cache", help="Ask the judges anew, and reuse no verdict.")]
RunName = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, latest or previous.")]
Runs = Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help="Runs' ids, latest or previous.")]
CaseId = Annotated[str, typer.Argument(metavar="CASE", help="A case's id.")]
Repeat = Annotated[int | None, typer.Option(min=1, metavar="N", help="Which repeat of the case.")]
PolicyPath = Annotated[Path, typer.Argument(metavar="POLICY", help="The policy's file.")]
PolicyFile = Annotated[Path, typer.Option("--policy", metavar="FILE", help="The policy to enforce.")]
Root = Annotated[Path | None, typer.Option(metavar="DIR", help="The workspace, in place of the policy's root.")]
Wait = Annotated[float, typer.Option(min=0, metavar="SECONDS", help="How long a call waits for an approval.")]
Author = Annotated[str | None, typer.Option(metavar="NAME", help="By default, your account's name.")]
Scenarios = Annotated[
    list[str] | None, typer.Option("--scenario", metavar="ID", help="PromptArena: only these scenarios.")
]
Providers = Annotated[
    list[str] | None, typer.Option("--provider", metavar="ID", help="PromptArena: only these providers.")
]
MockProvider = Annotated[bool, typer.Option("--mock-provider", help="PromptArena: a mock in place of each provider.")]
MockConfig = Annotated[Path | None, typer.Option(metavar="FILE", help="PromptArena: the responses of that mock.")]


def tell(notices: Iterable[str]) -> None:
    """Those of policies, each once."""
    for notice in dict.fromkeys(notices):
        print(printable(notice), file=sys.stderr)
