"""Makes the reference pages from the code. `make docs` writes them into this folder."""

import dataclasses
import inspect
import json
import re
import runpy
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import typer

from handrail.cli.main import COMMANDS, app
from handrail.core.check import CheckKind
from handrail.core.schema import _docstrings_by_class, schema_of
from handrail.evals.suite.scaffold import suite_schema
from handrail.policy.settings import Policy
from handrail.results.reports.catalogue import reference_page
from handrail.workflow import Project

FOLDER = Path(__file__).parent
# The same code lists the public interface, so the reference shows what is promised and nothing else.
SURFACE = runpy.run_path(str(FOLDER.parents[1] / "tests/compatibility/surface.py"))

SECTION = re.compile(r"^(Args|Attributes|Returns|Raises|Yields):\n((?: +.*\n?)+)", re.MULTILINE)
COLUMNS = ["Key", "Value", "Default", "Meaning"]

Schema = dict[str, Any]


def page(title: str, source: str, blocks: Iterable[str]) -> str:
    return "\n\n".join([f"# {title}", f"<!-- Made by `make docs`. To change it, edit {source}. -->", *blocks]) + "\n"


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"

    titles = list(header)
    return "\n".join([line(titles), "|---" * len(titles) + "|", *map(line, rows)])


def link(heading: str) -> str:
    anchor = re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
    return f"[{heading}](#{anchor})"


def entries(section: re.Match[str]) -> list[str]:
    return [" ".join(entry.split()) for entry in re.split(r"\n(?=\S)", inspect.cleandoc(f"\n{section[2]}"))]


def markdown(text: str | None) -> str:
    """A docstring or a help text, with its `Args:` as a list, and with nothing that Markdown would take for markup."""

    def section(found: re.Match[str]) -> str:
        items = [re.sub(r"^([*\w]+):", r"- `\1`:", entry) for entry in entries(found)]
        return "\n".join([f"{found[1].replace('Args', 'Arguments')}:", "", *items]) + "\n"

    listed = SECTION.sub(section, inspect.cleandoc(text or ""))
    return re.sub(
        r"(`+).*?\1|[*<$]", lambda found: found[0] if found[1] else f"\\{found[0]}", listed, flags=re.S
    ).strip()


class Keys:
    """A section for each mapping in a suite, a policy and a project, named after the first key that takes it."""

    def __init__(self) -> None:
        self.roots = {"suite": suite_schema(), "policy": schema_of(Policy), "project": schema_of(Project)}
        self.definitions = {name: each for root in self.roots.values() for name, each in root["$defs"].items()}
        self.headings: dict[str, str] = {}
        self.waiting: deque[tuple[str, str, Schema]] = deque()

    def blocks(self) -> Iterator[str]:
        yield (
            f"The keys of a {link('suite')}, a {link('policy')} and a workflow's {link('project')}. "
            "An unknown key is an error. A mapping that several keys take is described under the first of them."
        )
        for name, root in self.roots.items():
            self.waiting.append((name, "" if name == "suite" else name, root))
            sections = {}
            while self.waiting:  # Breadth first, so that a mapping is named after its shortest path.
                heading, path, schema = self.waiting.popleft()
                rows = [self.row(path, key, schema) for key in schema["properties"]]
                title = f"{'##' if schema is root else '###'} {heading}"
                sections[schema is not root, heading] = [title, markdown(schema["description"]), table(COLUMNS, rows)]
            for key in sorted(sections):
                yield from sections[key]

    def row(self, path: str, key: str, mapping: Schema) -> list[str]:
        schema = mapping["properties"][key]
        default = schema.get("default")
        shown = "" if default in (None, "", []) else f"`{default if isinstance(default, str) else json.dumps(default)}`"
        return [
            f"`{key}`",
            self.value(f"{path}.{key}".lstrip("."), schema),
            "required" if key in mapping.get("required", ()) else shown,
            markdown(schema.get("description")),
        ]

    def value(self, path: str, schema: Schema) -> str:
        match schema:
            case {"$ref": reference}:
                return self.mapping(path, reference.rpartition("/")[2])
            case {"anyOf": [{"type": "array", "items": item}, alone]} if item == alone:
                return f"one or a list of {self.value(path, item)}"
            case {"anyOf": choices}:
                return ", ".join(dict.fromkeys(self.value(path, each) for each in choices if each != {"type": "null"}))
            case {"const": only}:
                return f"`{json.dumps(only).strip(chr(34))}`"
            case {"enum": choices}:
                return ", ".join(f"`{each}`" for each in choices)
            case {"type": "array", "items": item} if item:
                return f"list of {self.value(path, item)}"
            case {"type": "object", "additionalProperties": dict(item)}:
                return f"names, each with {self.value(f'{path}.NAME', item)}"
            case {"format": kind}:
                return str(kind)
            case {"type": str(kind)}:
                return {"string": "text", "object": "mapping", "array": "list"}.get(kind, kind)
        return "text" if "type" in schema else "any"

    def mapping(self, path: str, name: str) -> str:
        if name == "Check":
            return "[check](checks.md)"
        schema = self.definitions[name]
        if name not in self.headings:
            kind = schema["properties"].get("type", {}).get("const")
            is_taken = path in self.headings.values()
            variant = kind or (schema["required"][0] if is_taken else None)
            self.headings[name] = f"{path} ({variant})" if variant else path
            self.waiting.append((self.headings[name], path, schema))
        return link(self.headings[name])


def commands() -> Iterator[str]:
    group: Any = typer.main.get_command(app)
    yield markdown(group.help)
    tasks = [(task, ", ".join(map(link, names))) for task, names in COMMANDS.items()]
    yield table(["To", "Commands"], tasks)
    yield options(group, group.make_context("handrail", [], resilient_parsing=True))
    for name in (name for names in COMMANDS.values() for name in names):
        command = group.commands[name]
        context = typer.Context(command)
        yield f"## {name}"
        yield f"```text\nhandrail {name} {' '.join(command.collect_usage_pieces(context))}\n```"
        yield markdown(command.help)
        yield options(command, context)


def options(command: Any, context: Any) -> str:
    rows = []
    for each in command.params:
        if record := each.get_help_record(context):
            syntax = each.metavar if each.param_type_name == "argument" else record[0]
            meaning = re.sub(r"([\d.]+)<=x<=([\d.]+)", r"from \1 to \2", record[1]).replace("x>=", "at least ")
            rows.append((f"`{syntax}`", markdown(meaning)))
    return table(["Argument or option", "Meaning"], rows)


def python_api() -> Iterator[str]:
    yield (
        "Every name here [keeps working](../extending.md#compatibility) in later releases. `handrail.checks` and "
        "`handrail.judges` have a function for each of the [checks](checks.md), with its parameters; `not` is `not_`."
    )
    for module in map(import_module, SURFACE["MODULES"]):
        named = {key: getattr(module, key) for key in sorted(module.__all__)}
        named = {key: each for key, each in named.items() if not isinstance(each, CheckKind | type(module))}
        if named:
            yield f"## {module.__name__}"
        for key, value in named.items():
            yield f"### {module.__name__}.{key}"
            if inspect.isclass(value):
                yield from a_class(f"{module.__name__}.{key}", value)
            else:
                yield from a_function(key, value)


def a_function(name: str, function: Any) -> Iterator[str]:
    yield f"`{'await ' * inspect.iscoroutinefunction(function)}{name}{SURFACE['signature'](function)}`"
    yield markdown(function.__doc__)


def a_class(path: str, kind: type) -> Iterator[str]:
    bases = [base for base in reversed(kind.__mro__) if base.__module__.startswith("handrail")]
    own = {key: value for base in bases for key, value in vars(base).items()}
    facts = [fact for fact in SURFACE["members"](path, kind) if not SURFACE["INTERNAL"].match(fact)]
    members = dict.fromkeys(found[1] for fact in facts if (found := re.match(rf"{path}\.(\w+)", fact)))
    docstring = inspect.cleandoc(kind.__doc__ or "")
    described = {key: text for base in bases for key, text in field_docstrings(base).items()}
    if dataclasses.is_dataclass(kind):  # Its arguments are its attributes, so they share one table.
        described |= dict(entry.split(": ", 1) for found in SECTION.finditer(docstring) for entry in entries(found))
        docstring = SECTION.sub("", docstring)
    elif any(fact.startswith(f"{path}(") for fact in facts):
        yield from a_function(kind.__name__, own["__init__"])
    yield markdown(docstring)
    if issubclass(kind, Enum):
        yield ", ".join(f"`{each.name}` (`{each.value}`)" for each in kind)
        return
    described |= {key: each.__doc__ for key, each in own.items() if isinstance(each, property | cached_property)}
    methods = [key for key in members if inspect.isroutine(getattr(kind, key, None)) and key not in described]
    if plain := [f"`{key}`" for key in members if key not in methods and not described.get(key)]:
        yield f"Attributes: {', '.join(plain)}."
    if attributes := [(f"`{key}`", markdown(described[key])) for key in members if described.get(key)]:
        yield table(["Attribute", "Meaning"], attributes)
    for key in methods:
        if key == "__enter__":
            yield "It is a context manager."
        elif not (key.startswith("a") and key[1:] in methods):
            yield from a_function(f"{kind.__name__}.{key}", getattr(kind, key))
            if f"a{key}" in methods:
                yield f"Its async form is `a{key}`."


def field_docstrings(kind: type) -> dict[str, str]:
    return _docstrings_by_class(sys.modules[kind.__module__]).get(kind.__qualname__, {})


def pages() -> dict[str, str]:
    return {
        "checks.md": reference_page() + "\n",
        "keys.md": page("Keys", "the docstrings of the settings' fields", Keys().blocks()),
        "commands.md": page("Commands", "the commands' help texts", filter(None, commands())),
        "python.md": page("Python API", "the docstrings", filter(None, python_api())),
    }


if __name__ == "__main__":
    for name, text in pages().items():
        (FOLDER / name).write_text(text, "utf-8")
