"""The values at a path in a call's arguments, in whatever shape a model passed them."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from handrail.checks.json_values import keys_in, members
from handrail.checks.provenance.tokens import words_in
from handrail.checks.provenance.trail import strings_in
from handrail.checks.queries import query_for
from handrail.checks.result_formats import Blocks
from handrail.core.errors import Problem, quote
from handrail.core.json import decode_json
from handrail.core.names import resembles
from handrail.core.reply import Unchecked
from handrail.core.text import as_text
from handrail.core.verdict import Verdict

_STEP = re.compile(r"""\.(\w[\w-]*)|\['([^'\\]*)'\]|\["([^"\\]*)"\]|\.\*|\[\*\]""")
_FIELD_NAME = re.compile(r"[A-Za-z_ -]*")
_RECIPIENTS = frozenset({"to", "recipient", "recipients", "email", "emails", "address", "addresses", "to_email"})
_FOR_RECIPIENTS = re.compile(r"(?:to|b?cc|(?:\w+ )?recipients?)(?: (?:recipients?|e?mails?|address(?:es)?|list))*")


@lru_cache(maxsize=1024)
def _steps(path: str) -> tuple[tuple[str | None, ...], str]:
    """The names with which a path starts, None for each wildcard, and the rest of it."""
    steps: list[str | None] = []
    at = 1
    while step := _STEP.match(path, at):
        steps.append(step[step.lastindex] if step.lastindex else None)
        at = step.end()
    return tuple(steps), path[at:]


@lru_cache(maxsize=1024)
def names_in(*paths: str) -> tuple[str, ...]:
    return tuple(name for path in paths for name in _steps(path)[0] if name) or tuple(
        name for path in paths for name in re.findall(r"\.\.(\w+)", path)
    )


def field_values(path: str, data: object) -> list[str]:
    """What stands exactly at a path. A source gets no benefit of the doubt, but one record may be a list of one."""
    if isinstance(data, Blocks):
        return [value for block in data for value in field_values(path, block)]
    steps, rest = _steps(path)
    if isinstance(data, dict) and path.startswith("$[*]") and steps[1:] and steps[1] in data:
        data = [data]
    nodes = [node for _, node in query_for(path, "jsonpath")(data)] if rest else [data]
    for step in () if rest else steps:
        if step is None:
            nodes = [each for node in nodes for each in members(node)]
        else:
            nodes = [node[step] for node in nodes if isinstance(node, dict) and step in node]
    return list(values_in(nodes))


def values_in(data: object) -> Iterator[str]:
    """Each text and number in it. A key is one too if it is more than a field's name, as an address is."""
    if isinstance(data, Mapping | list | tuple):
        if isinstance(data, Mapping):
            yield from (str(key) for key in data if not _FIELD_NAME.fullmatch(str(key)))
        for member in members(data):
            yield from values_in(member)
    elif data is not None and (text := as_text(data).strip()):
        yield text


def argument_values(paths: tuple[str, ...], arguments: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each value with its path. Ends the check where a path was surely meant for something that it misses."""
    named = names_in(*paths)
    nodes = [(path, node) for path in paths for node in _reached(arguments, *_steps(path), named)]
    if not nodes:
        _refuse_misplaced(arguments, named)
    values = [(path, value) for path, node in nodes for value in values_in(node)]
    return [*values, *_other_recipients(arguments, "$", named)] if any(map(_is_for_recipients, named)) else values


@lru_cache(maxsize=1024)
def _is_for_recipients(key: str) -> bool:
    return _FOR_RECIPIENTS.fullmatch(" ".join(words_in(key))) is not None


def _other_recipients(node: object, path: str, named: Collection[str]) -> Iterator[tuple[str, str]]:
    """A rule on `to` would be worth nothing if a stranger could stand in `bcc`."""
    if not isinstance(node, Mapping):
        for item in members(node):
            yield from _other_recipients(item, f"{path}[*]", named)
        return
    for key, member in node.items():
        if key not in named and _is_for_recipients(str(key)):
            yield from ((f"{path}.{key}", value) for value in values_in(member) if "@" in value)
        else:
            yield from _other_recipients(member, f"{path}.{key}", named)


def _reached(node: Any, steps: tuple[str | None, ...], rest: str, named: Collection[str]) -> Iterator[Any]:
    """Where the shape is not the path's, as with one text for a list, what is there counts in its place."""
    if isinstance(node, str) and node.lstrip().startswith(("[", "{")):
        with suppress(Problem):
            node = decode_json(node)
    if not isinstance(node, Mapping | list | tuple) or not (steps or rest):
        yield node
    elif not steps:
        yield from _queried(node, rest, named)
    elif not isinstance(node, Mapping):
        for item in node:
            yield from _reached(item, steps[1:] if steps[0] is None else steps, rest, named)
    elif steps[0] is not None:
        _refuse_near_miss(steps[0], node, named)
        if steps[0] in node:
            yield from _reached(node[steps[0]], steps[1:], rest, named)
    elif not steps[1:] or steps[1] in node:  # One record for a list of them
        yield from _reached(node, steps[1:], rest, named)
    else:
        yield from _reached(list(node.values()), steps, rest, named)


def _queried(node: Any, rest: str, named: Collection[str]) -> Iterator[Any]:
    """The same for the part of a path that has a filter, an index or a descent."""
    query, names = query_for("$" + rest.removesuffix("[*]"), "jsonpath"), re.findall(r"\.(\w+)", rest)
    for name in names:
        _refuse_near_miss(name, set(keys_in(node)), [*named, *names])
    yield from (each for _, each in query(node))
    if isinstance(node, Mapping) and rest.startswith("["):
        yield from (each for _, each in query([node]))
    elif names and rest.startswith("["):  # A text in place of a record has no fields.
        yield from (item for item in node if not isinstance(item, Mapping))


def _refuse_near_miss(name: str, keys: Collection[Any], named: Collection[str]) -> None:
    for key in map(str, keys):
        # Some servers read keys in any case, so "To" beside "to" may be the one that counts.
        if key not in named and (key.lower() == name.lower() or (name not in keys and resembles(name, key))):
            raise Unchecked(
                Verdict.error(f'the check names "{name}", and a call has {quote(key)}. Correct the spelling')
            )


def _refuse_misplaced(arguments: Mapping[str, Any], named: Collection[str]) -> None:
    """For a call in which no path found anything."""
    for name in named:
        if name not in arguments and name in keys_in(arguments) and name == next(iter(named)):
            raise Unchecked(Verdict.error(f'the check names "{name}", which a call has further in. Correct the path'))
        for key in sorted(_RECIPIENTS & arguments.keys() - {*named}) if name in _RECIPIENTS else ():
            if any("@" in each for each in strings_in(arguments[key])):
                raise Unchecked(Verdict.error(f'the check names "{name}", and a call has "{key}". Correct the path'))
