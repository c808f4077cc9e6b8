"""The commands by task, and the layout of `--help`."""

from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from handrail import __version__
from handrail.cli import attacks, gateways, policies, records, results, runs, suites
from handrail.core.crashes import Crash
from handrail.core.errors import InputError
from handrail.core.text import well_formed

_TASKS: dict[str, list[Callable[..., int | None]]] = {
    "Test an agent": [suites.init, runs.run, attacks.attack, results.view, results.compare, results.report],
    "Write a suite": [suites.checks, suites.schema, suites.import_, suites.save, runs.qa],
    "Work on stored runs": [results.review, results.reviews, results.agreement, runs.rescore, runs.merge],
    "Try a policy": [policies.check, policies.replay, policies.coverage, runs.probe],
    "Enforce a policy": [
        gateways.serve,
        gateways.mcp,
        gateways.hook,
        gateways.exec,
        records.approvals,
        records.receipts,
    ],
}
COMMANDS = {task: {each.__name__.removesuffix("_"): each for each in functions} for task, functions in _TASKS.items()}
"""Each task's commands by name, in the order in which a newcomer needs them."""

# The classes of `ctx` and `formatter` are private to Typer, hence `Any`.


class Overview(TyperGroup):
    """Lists the commands by task. Typer does so only through Rich, which is slow to load."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for task, names in COMMANDS.items():
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names])


class Command(TyperCommand):
    """Shows each argument as its metavar spells it, where Typer would show `{LOG...}...` and `<list[Path]>`."""

    def invoke(self, ctx: Any) -> None:
        """The exit code is what the command returns, and nothing that is raised can choose another."""
        self._require_utf8(ctx)
        try:
            code = super().invoke(ctx)
        except (InputError, KeyboardInterrupt):
            raise
        except BaseException as error:  # Typer would exit with 1 for some of these, and let `sys.exit(0)` through.
            raise Crash from error
        raise typer.Exit(code or 0)

    def _require_utf8(self, ctx: Any) -> None:
        """Text is stored as JSON, which holds no other bytes. A path, or another program's arguments, may have any."""
        for each in (each for each in self.params if each.name != "command"):
            given = ctx.params.get(each.name)
            for value in given if isinstance(given, list | tuple) else [given]:
                if isinstance(value, str) and well_formed(value) != value:
                    name = each.opts[0] if each.param_type_name == "option" else each.metavar
                    raise InputError(f"{name}: the text is not UTF-8. Check the terminal's or the script's encoding.")

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(str(each.metavar) for each in self.params if each.param_type_name == "argument")]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for each in self.get_params(ctx):
            if record := each.get_help_record(ctx):
                if each.param_type_name == "argument":
                    sections["Arguments"].append((str(each.metavar), record[1]))
                else:
                    sections["Options"].append(record)
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


app = typer.Typer(
    cls=Overview,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    epilog="Start with `handrail init my-suite`. Each command has its own --help.",
    # Typer's own flags default to None, and it loads pydantic to convert any value that is not a bool.
    context_settings={"default_map": {"help": False, "install_completion": False, "show_completion": False}},
)
for commands in COMMANDS.values():
    for name, function in commands.items():
        app.command(name, cls=Command)(function)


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

    Exit codes: 0 ship, 1 block, 3 inconclusive, 2 no decision (wrong usage or file, or Handrail's own error).
    """
