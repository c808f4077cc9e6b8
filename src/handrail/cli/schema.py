from typing import Annotated, Literal

import typer


def schema(kind: Annotated[Literal["suite", "policy"], typer.Argument(help="Which kind of file.")] = "suite") -> None:
    """Print a file's JSON Schema, for editors."""
    from handrail.suite.schema_line import schema_text

    print(schema_text(kind), end="")
