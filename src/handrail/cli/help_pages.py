"""The commands in the order in which a newcomer needs them, and the layout of `--help`."""

from typing import Any

from typer.core import TyperCommand, TyperGroup

COMMANDS = {
    "Test an agent": ("init", "run", "view", "compare", "report"),
    "Write a suite": ("checks", "schema", "import", "save", "qa"),
    "Work on stored runs": ("review", "reviews", "agreement", "rescore", "merge"),
    "Try a policy": ("check", "replay", "coverage", "probe"),
    "Enforce a policy": ("serve", "mcp", "hook", "exec", "approvals", "receipts"),
}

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
