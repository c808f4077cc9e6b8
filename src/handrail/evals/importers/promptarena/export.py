"""Writing a project as native files."""

from pathlib import Path

from handrail.core.errors import InputError
from handrail.core.files.document import read_yaml
from handrail.core.files.yaml import dump_yaml
from handrail.evals.importers.promptarena.choices import Choices
from handrail.evals.importers.promptarena.translation import translate
from handrail.evals.suite.loader import arena_file, build_suite, is_arena
from handrail.evals.suite.scaffold import write_new
from handrail.evals.suite.suite import SuiteData


def export(project: Path, choices: Choices, folder: Path) -> list[Path]:
    """Writes the suite and its policies, and overwrites nothing. Raises `InputError`."""
    document = read_yaml((arena_file(project) or project / "config.arena.yaml") if project.is_dir() else project)
    if not is_arena(document):
        raise InputError(f"{document.file} is no PromptArena project, since it has no apiVersion or kind.")
    data = translate(document, choices)
    documents = {"suite.yaml": data.document, **data.policies}
    contents = {folder / name: dump_yaml(each.data).encode() for name, each in documents.items()}
    build_suite(_without_keys(data), calls_agent=True)
    return write_new(contents)


def _without_keys(data: SuiteData) -> SuiteData:
    """So that the suite can be checked on a machine that has no credentials."""
    suite = data.document.data
    targets = [each.get("target") for each in (suite, *suite.get("agents", {}).values())]
    judges = [policy.data.get("judge") for policy in data.policies.values()]
    for model in filter(None, [*targets, *judges, *suite.get("models", {}).values()]):
        model.pop("api_key", None)
    return data
