from pathlib import Path
from typing import Annotated

import typer

from handrail.cli.options import MockConfig, MockProvider, Providers, Scenarios


def import_(
    project: Annotated[Path, typer.Argument(metavar="PROJECT", help="A config.arena.yaml, or its folder.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Write the files to this folder.")] = Path(),
    scenarios: Scenarios = None,
    providers: Providers = None,
    mock_provider: MockProvider = False,
    mock_config: MockConfig = None,
) -> None:
    """Write a PromptArena project as a native suite and policy."""
    from handrail.suite.arena.choices import Choices
    from handrail.suite.arena.exporting import export

    for file in export(project, Choices.typed(scenarios, providers, mock_provider, mock_config), out):
        print(f"Wrote {file}")
    print(f"Next: handrail run {out / 'suite.yaml'}")
