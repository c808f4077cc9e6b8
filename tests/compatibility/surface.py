"""Prints all that a program or a script may rely on, a fact a line. `make interface` writes it to interface.txt."""

import dataclasses
import inspect
import re
from enum import Enum
from importlib import import_module
from typing import Unpack, get_args, get_origin

import typer
from pydantic import BaseModel

from handrail.cli.main import app
from handrail.core.check import CheckKind
from handrail.core.schema import schema_of
from handrail.evals.suite.scaffold import suite_schema
from handrail.policy.settings import Policy

MODULES = [
    "handrail",
    "handrail.checks",
    "handrail.judges",
    "handrail.testing",
    "handrail.workflow",
    *(f"handrail.frameworks.{name}" for name in ("langchain", "openai_agents", "pydantic_ai")),
]
SPECIAL = ("__call__", "__enter__", "__aenter__", "__iter__")
# Handrail's own packages call these on each other, so they have no underscore. Users get no promise about them.
INTERNAL = re.compile(
    r"""
    handrail\.(
        Check (\( | \.(kind|leaves|named|own|parameters|parts|subject|waits)\b)
      | Reply\.(seen_as|silent)\b
      | (Verdict|Decision|ApprovalRequest|GuardVerdict)\.(beside|found)\b
      | Approvals\.(find|how_to_grant|open)\b
      | Receipts\.(latest_for|number_of|open)\b
      | frameworks\.langchain\.Guarding (\( | \.a?wrap_)
      | workflow\.(Workflow\.found\b | Step\( | Project\.advice\b)
    )""",
    re.VERBOSE,
)


def spelled(parameters):
    """Names, kinds and plain defaults. Annotations are left out, since they can change without breaking a call."""
    words, by_name = [], False
    for each in (each for each in parameters if each.name not in ("beside", "found")):
        if each.kind is each.KEYWORD_ONLY and not by_name:
            words.append("*")
        by_name |= each.kind in (each.KEYWORD_ONLY, each.VAR_POSITIONAL)
        if get_origin(each.annotation) is Unpack:
            (options,) = get_args(each.annotation)
            words += ["*"] * (not by_name) + [f"{name}=..." for name in options.__annotations__]
        elif each.default is not each.empty:
            is_plain = isinstance(each.default, str | int | float | tuple | None)
            words.append(f"{each.name}={repr(each.default) if is_plain else '...'}")
        elif each.name not in ("self", "cls"):
            words.append({each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "") + each.name)
    return f"({', '.join(words)})"


def signature(function):
    return spelled(inspect.signature(function).parameters.values())


def members(name, kind):
    if issubclass(kind, Enum):
        yield from (f"{name}.{each.name} = {each.value!r}" for each in kind)
        return
    ours = [base for base in kind.__mro__ if base.__module__.startswith("handrail")]
    own = {key: value for base in reversed(ours) for key, value in vars(base).items()}
    if issubclass(kind, BaseModel):
        yield from (f"{name}.{field}" for field in kind.model_fields)
    yield f"{name}{signature(own['__init__']) if '__init__' in own else ''}"
    if dataclasses.is_dataclass(kind):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(kind) if not field.name.startswith("_"))
    for key in own:
        if key in SPECIAL or not key.startswith(("_", "model_")):
            member = getattr(kind, key)
            yield f"{name}.{key}{signature(member) if inspect.isroutine(member) and callable(member) else ''}"


def python():
    for module in map(import_module, MODULES):
        for key in module.__all__:
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            if isinstance(value, CheckKind):
                yield f"{name}{spelled(value.signature)}"
            elif inspect.isclass(value):
                yield from members(name, value)
            else:
                yield f"{name}{signature(value) if inspect.isroutine(value) else ''}"


def command_line():
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        yield " ".join(["$ handrail", name, *(each.metavar or each.name.upper() for each in arguments)])
        for option in (each for each in command.params if each not in arguments):
            traits = ["" if option.is_flag else " VALUE", "..." * option.multiple, " (required)" * option.required]
            yield from (f"$ handrail {name} {flag}{''.join(traits)}" for flag in [*option.opts, *option.secondary_opts])


def keys_in(schema, path, definitions, inside=()):
    """Checks are left out. Their parameters in a file are those of their functions."""
    if (name := schema.get("$ref", "").rpartition("/")[2]) and name != "Check" and name not in inside:
        yield from keys_in(definitions[name], path, definitions, (*inside, name))
    for key, value in schema.get("properties", {}).items():
        yield f"{path}.{key}"
        yield from keys_in(value, f"{path}.{key}", definitions, inside)
    for inner in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), schema.get("items", {})):
        if inner:
            yield from keys_in(inner, path, definitions, inside)
    if isinstance(named := schema.get("additionalProperties"), dict):
        yield from keys_in(named, f"{path}.*", definitions, inside)


def files():
    for kind, schema in {"suite": suite_schema(), "policy": schema_of(Policy)}.items():
        yield from keys_in(schema, kind, schema["$defs"])


def surface():
    return sorted(fact for fact in {*python(), *command_line(), *files()} if not INTERNAL.match(fact))


if __name__ == "__main__":
    print(*surface(), sep="\n")
