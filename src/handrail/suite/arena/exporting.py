"""Writing a project as native files."""

from pathlib import Path

from handrail.core.problems import InputError
from handrail.files import read_yaml
from handrail.files.yaml import dump_yaml
from handrail.suite.arena.choices import Choices
from handrail.suite.arena.translation import translate
from handrail.suite.data import SuiteData
from handrail.suite.loading import arena_file, build_suite
from handrail.suite.schema_line import link_schema


def export(project: Path, choices: Choices, folder: Path) -> list[Path]:
    """Writes the suite and its policies, and overwrites nothing. Raises `InputError`."""
    document = read_yaml((arena_file(project) or project / "config.arena.yaml") if project.is_dir() else project)
    data = translate(document, choices)
    texts = {
        folder / name: dump_yaml(each.data) for name, each in {"suite.yaml": data.document, **data.policies}.items()
    }
    build_suite(_without_keys(data), calls_agent=True)
    for file in texts:
        if file.exists():
            raise InputError(f"{file} is already there. Choose another folder with --out.")
    for file, text in texts.items():
        first_line = link_schema("suite" if file.name == "suite.yaml" else "policy", folder)
        try:
            file.write_text(first_line + text, "utf-8")
        except OSError as error:
            raise InputError(f"{file}: cannot be written: {error.strerror}.") from None
    return list(texts)


def _without_keys(data: SuiteData) -> SuiteData:
    """So that the suite can be checked on a machine that has no credentials."""
    suite = data.document.data
    targets = [each.get("target") for each in (suite, *suite.get("agents", {}).values())]
    judges = [policy.data.get("judge") for policy in data.policies.values()]
    for model in filter(None, [*targets, *judges, *suite.get("models", {}).values()]):
        model.pop("api_key", None)
    return data
