"""The list of checks and their reference page, made from the checks themselves."""

import json
from inspect import Parameter

from handrail.core.check import CheckKind, all_kinds, families, find_kind
from handrail.core.errors import InputError, near

_INTRODUCTION = """\
# Checks

<!-- Made by `make docs`. To change it, edit the checks' docstrings. -->

Each check passes when the first line of its entry is true. [Suites](../suites.md#checks) explains their syntax and
what they read, and [Extending](../extending.md#write-a-check) how to add one.
"""


def overview() -> str:
    width = max(map(len, all_kinds()))
    lines = []
    for family, kinds in families().items():
        lines += [family, *(f"  {kind.name:{width}}  {_first_line(kind)}" for kind in kinds), ""]
    return "\n".join([*lines, "`handrail checks NAME` shows a check's parameters."])


def describe(name: str) -> str:
    if (kind := find_kind(name)) is None:
        raise InputError(f'There is no check "{name}".{near(name, all_kinds())}')
    return f"{kind.name}\n\n{_entry(kind)}"


def reference_page() -> str:
    parts = [_INTRODUCTION, "| Family | Checks |\n|---|---|"]
    for family, kinds in families().items():
        parts.append(f"| {family} | {', '.join(f'[`{kind.name}`](#{kind.name})' for kind in kinds)} |")
    for family, kinds in families().items():
        parts += [f"\n## {family}", *(f"\n### {kind.name}\n\n{_entry(kind)}" for kind in kinds)]
    return "\n".join(parts)


def _first_line(kind: CheckKind) -> str:
    return (kind.__doc__ or "").partition("\n")[0]


def _entry(kind: CheckKind) -> str:
    parameters = ", ".join(map(_parameter, kind.signature)) or "none"
    return f"{kind.__doc__}\n\nParameters: {parameters}."


def _parameter(parameter: Parameter) -> str:
    if parameter.default is Parameter.empty:
        return f"`{parameter.name}` (required)"
    if parameter.default in (None, ()):
        return f"`{parameter.name}`"
    return f"`{parameter.name}` (default `{json.dumps(parameter.default, default=str)}`)"
