"""The comment that makes an editor complete and check a suite or a policy."""

import json
from pathlib import Path
from typing import Literal

from handrail.core.schema import schema_of
from handrail.files import writing
from handrail.guard import Policy
from handrail.suite.schema import suite_schema

Kind = Literal["suite", "policy"]

# Not the store's folder, which git ignores: the line has to resolve in a colleague's clone too.
_FOLDER = Path(".handrail-schemas")


def schema_text(kind: Kind) -> str:
    return json.dumps(suite_schema() if kind == "suite" else schema_of(Policy), indent=2) + "\n"


def link_schema(kind: Kind, folder: Path) -> str:
    """Writes this version's schema under `folder`. Gives the first line, with its line end, for a file in `folder`."""
    file = _FOLDER / f"{kind}.json"
    with writing(folder):
        (folder / _FOLDER).mkdir(parents=True, exist_ok=True)
        (folder / file).write_text(schema_text(kind), "utf-8")
    return f"# yaml-language-server: $schema={file.as_posix()}\n"
