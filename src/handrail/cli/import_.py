import shlex
from pathlib import Path
from typing import Annotated

import typer

from handrail.cli.options import MockConfig, MockProvider, Providers, Scenarios
from handrail.core.printable import printable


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

    files = export(project, Choices.typed(scenarios, providers, mock_provider, mock_config), out)
    lines = [*(f"Wrote {file}" for file in files), f"Next: handrail run {shlex.quote(str(files[0]))}"]
    print(printable("\n".join(lines)))
