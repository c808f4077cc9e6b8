"""Writing another tool's project as native files."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from handrail.core.errors import InputError
from handrail.core.files.document import read_yaml
from handrail.core.files.environment import UnsetVariable
from handrail.core.files.yaml import dump_yaml
from handrail.evals.importers.formats import project_in, translated
from handrail.evals.importers.promptarena.choices import Choices
from handrail.evals.suite.loader import build_suite
from handrail.evals.suite.overrides import choosing, copied, overridden
from handrail.evals.suite.scaffold import write_new
from handrail.evals.suite.suite import SuiteData


def export(project: Path, choices: Choices, folder: Path) -> tuple[list[Path], list[str]]:
    """Writes the suite and its policies, and overwrites nothing. Gives the files, and what will never pass in them."""
    if (file := project_in(project) if project.is_dir() else project) is None:
        raise InputError(f"{project} has no promptfooconfig.yaml and no config.arena.yaml.")
    # It is checked where it stands, since the paths of the written one lead through a folder that may not exist yet.
    checked, data = (translated(read_yaml(file), choices, home) for home in (file.parent, folder))
    if not (checked and data):
        raise InputError(f"{file} is no PromptArena project with a kind, and no promptfoo config with providers.")
    documents = {"suite.yaml": data.document, **data.policies}
    contents = {folder / name: dump_yaml(each.data).encode() for name, each in documents.items()}
    for variant in data.document.data.get("variants") or [None]:
        document = overridden(checked.document.holding(copied(checked.document.data)), choosing(variant, []))
        with suppress(UnsetVariable):
            build_suite(_without_keys(replace(checked, document=document)), calls_agent=True)
    return write_new(contents), list(dict.fromkeys(_gaps(data.document.data)))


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
