"""The command line. Commands import what they need when they run, so that `--help` stays quick."""

import io
import sys
from importlib import import_module
from typing import Annotated

import typer

from handrail import __version__
from handrail.core.printable import printable
from handrail.core.problems import InputError

COMMANDS = (
    "init",
    "import_",
    "run",
    "merge",
    "report",
    "compare",
    "rescore",
    "review",
    "reviews",
    "agreement",
    "view",
    "save",
    "check",
    "replay",
    "coverage",
    "probe",
    "hook",
    "approvals",
    "receipts",
    "serve",
    "mcp",
    "exec",
    "qa",
    "checks",
    "schema",
)

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for name in COMMANDS:
    app.command(name.removesuffix("_"))(getattr(import_module(f"handrail.cli.{name}"), name))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"handrail {__version__}")
        raise typer.Exit


@app.callback()
def handrail(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Write an agent's rules once: enforce them in production, test them before a release, and learn whether to ship.

    Exit codes: 0 ship, 1 block, 2 wrong usage or file, 3 inconclusive.
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="handrail")
    except InputError as error:
        from handrail.core.redaction import redact

        print(printable(redact(str(error))), file=sys.stderr)
        sys.exit(2)
