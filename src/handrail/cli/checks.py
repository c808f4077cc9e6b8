from typing import Annotated

import typer


def checks(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Show this check in full.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the reference page.")] = False,
) -> None:
    """List the checks that suites and policies can use."""
    from handrail.report import catalogue

    print(catalogue.reference_page() if markdown else catalogue.describe(name) if name else catalogue.overview())
