"""Which tool a file belongs to, and what it comes to as a suite. A native suite loads none of the importers."""

from pathlib import Path
from typing import TYPE_CHECKING

from handrail.core.errors import InputError
from handrail.core.files.document import Document
from handrail.evals.importers.promptarena.choices import Choices

if TYPE_CHECKING:
    from handrail.evals.suite.suite import SuiteData

_FILE_NAMES = (
    ["config.arena.yaml"],
    ["arena.y*ml", "*.arena.y*ml"],
    ["promptfooconfig.y*ml", "promptfooconfig.json"],
)
_OF_PROMPTARENA = {"apiVersion", "kind"}
_OF_PROMPTFOO = {"prompts", "providers", "targets", "defaultTest", "redteam"}


def project_in(folder: Path) -> Path | None:
    """The main file of another tool's project."""
    for patterns in _FILE_NAMES:
        if (found := sorted(file for each in patterns for file in folder.glob(each)))[1:]:
            raise InputError(f"{folder} has several projects: {', '.join(file.name for file in found)}. Name one.")
        if found:
            return found[0]
    return None


def translated(document: Document, choices: Choices, home: Path) -> "SuiteData | None":
    """The project as a suite that stands in the folder `home`, or None if it is no other tool's."""
    keys = set(document.data) if isinstance(document.data, dict) else set()
    if keys & _OF_PROMPTARENA:
        from handrail.evals.importers.promptarena import translation as promptarena

        return promptarena.translate(document, choices)
    is_promptfoo = "cases" not in keys and bool(keys & _OF_PROMPTFOO)
    if options := choices.options():
        what = "a promptfoo config" if is_promptfoo else "a native suite"
        raise InputError(f"{options[0]} is for PromptArena projects, and {document.file} is {what}.")
    if is_promptfoo:
        from handrail.evals.importers.promptfoo import translation as promptfoo

        return promptfoo.translate(document, home)
    return None
