"""Writing another tool's project as native files."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from handrail.core.errors import InputError
from handrail.core.files.document import read_yaml
from handrail.core.files.environment import UnsetVariable
from handrail.core.files.yaml import dump_yaml
from handrail.core.text import map_leaves
from handrail.evals.importers.formats import project_in, translated
from handrail.evals.importers.promptarena.choices import Choices
from handrail.evals.suite.loader import build_suite
from handrail.evals.suite.overrides import choosing, copied, overridden
from handrail.evals.suite.scaffold import write_new
from handrail.evals.suite.suite import SuiteData
from handrail.judges.imported.credentials import keys_in
from handrail.providers.credentials import credentials_in_command

_SHORTEST_KEY = 8  # A shorter one is what a local server is given for a key.
_CONNECTION = ("api_key", "base_url", "url", "headers", "query", "body", "config", "env", "vars", "value")


def export(project: Path, choices: Choices, folder: Path) -> tuple[list[Path], list[str], list[str]]:
    """Writes the suite and its policies, and overwrites nothing.

    Gives the files, what will never pass in them, and the variables that stand for the project's keys.
    """
    if (file := project_in(project) if project.is_dir() else project) is None:
        raise InputError(f"{project} has no promptfooconfig.yaml and no config.arena.yaml.")
    # It is checked where it stands, since the paths of the written one lead through a folder that may not exist yet.
    checked, data = (translated(read_yaml(file), choices, home) for home in (file.parent, folder))
    if not (checked and data):
        raise InputError(f"{file} is no PromptArena project with a kind, and no promptfoo config with providers.")
    documents = {"suite.yaml": data.document, **data.policies}
    variables: dict[str, str] = {}
    contents = {
        folder / name: dump_yaml(_with_variables(each.data, variables)).encode() for name, each in documents.items()
    }
    for variant in data.document.data.get("variants") or [None]:
        document = overridden(checked.document.holding(copied(checked.document.data)), choosing(variant, []))
        with suppress(UnsetVariable):
            build_suite(_without_keys(replace(checked, document=document)), calls_agent=True)
    return write_new(contents), list(dict.fromkeys(_gaps(data.document.data))), list(variables.values())


def _with_variables(data: Any, variables: dict[str, str], name: str = "") -> Any:
    """The data with `${NAME}` for each key in a connection's settings. `variables` gains those names, by key."""
    if isinstance(data, list):
        return [_with_variables(each, variables) for each in data]
    if not isinstance(data, dict) or name in ("vars", "value"):
        return data
    if name == "models":
        return {key: _with_variables(model, variables, "judge") for key, model in data.items()}
    if name in ("target", "judge") or (name == "promptfoo" and data.get("type") == "webhook"):
        return _connection(data, variables)
    own = {key.removeprefix("target."): value for key, value in data.items() if str(key).startswith("target.")}
    rest = {
        key: _with_variables(value, variables, key) for key, value in data.items() if not str(key).startswith("target.")
    }
    return {f"target.{key}": value for key, value in _connection(own, variables).items()} | rest


def _connection(settings: dict[str, Any], variables: dict[str, str]) -> dict[str, Any]:
    if (command := settings.get("command")) and any(credentials_in_command(command)):
        raise InputError("A provider has a key in its command, which would be written out. Give it under env.")
    changed = {key: value for key, value in settings.items() if key in _CONNECTION}
    keys = [each for each in keys_in(changed) if len(each) >= _SHORTEST_KEY]
    # A key may hold what looks like another. One with a space comes last, so that "Bearer" stays.
    for key in sorted(keys, key=lambda each: (" " in each, -len(each))):
        variable = variables.get(key, f"IMPORTED_KEY_{len(variables) + 1}")
        before, changed = changed, map_leaves(partial(_replaced, key, f"${{{variable}}}"), changed)
        if changed != before:
            variables[key] = variable
    return settings | changed


def _replaced(old: str, new: str, value: object) -> object:
    return value.replace(old, new) if isinstance(value, str) else value


def _without_keys(data: SuiteData) -> SuiteData:
    """So that the suite can be checked on a machine that has no credentials."""
    suite = data.document.data
    targets = [each.get("target") for each in (suite, *suite.get("agents", {}).values())]
    judges = [policy.data.get("judge") for policy in data.policies.values()]
    for model in filter(None, [*targets, *judges, suite.get("judge"), *suite.get("models", {}).values()]):
        model.pop("api_key", None)
    return data


def _gaps(data: object) -> Iterator[str]:
    if isinstance(data, dict):
        yield from (why for key, why in data.items() if key in ("unchecked", "unsupported", "target.unsupported"))
        data = [value for key, value in data.items() if key not in ("vars", "value")]
    for each in data if isinstance(data, list) else ():
        yield from _gaps(each)
