"""The command line. Commands import what they need when they run, so that `--help` stays quick."""

import io
import sys
from importlib import import_module
from itertools import chain
from keyword import iskeyword
from typing import Annotated

import typer

from handrail import __version__
from handrail.cli.help_pages import COMMANDS, Command, Overview
from handrail.core.printable import printable
from handrail.core.problems import InputError

app = typer.Typer(
    cls=Overview,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    epilog="Start with `handrail init my-suite`. Each command has its own --help.",
    # Typer's own flags default to None, and it loads pydantic to convert any value that is not a bool.
    context_settings={"default_map": {"help": False, "install_completion": False, "show_completion": False}},
)
for name in chain.from_iterable(COMMANDS.values()):
    function = f"{name}_" if iskeyword(name) else name
    app.command(name, cls=Command)(getattr(import_module(f"handrail.cli.{function}"), function))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"handrail {__version__}")
        raise typer.Exit


@app.callback()
def handrail(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Write an agent's rules once: enforce them in production, test them before a release, and learn whether to ship.

    A suite holds an agent's requirements and test cases. A policy holds the guards and permissions for live traffic.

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
