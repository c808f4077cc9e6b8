from typing import Annotated, Literal

import typer


def schema(
    kind: Annotated[Literal["suite", "policy"], typer.Argument(metavar="[KIND]", help="suite or policy.")] = "suite",
) -> None:
    """Print the JSON Schema of a suite or a policy, for editors."""
    from handrail.suite.schema_line import schema_text

    print(schema_text(kind), end="")
