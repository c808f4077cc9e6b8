"""Starting an attack run, and saving its findings as cases."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from handrail.core.errors import InputError
from handrail.core.files.replacement import replace_file
from handrail.core.files.text import read_text, writing
from handrail.core.files.yaml import dump_yaml, parse_yaml
from handrail.core.identity import fingerprint
from handrail.core.settings import listed
from handrail.core.trial import IMPLICIT
from handrail.evals.attacks.search import SAVED, Finding, Search, families_of
from handrail.evals.permission_tests.evidence.fixture import preflight
from handrail.evals.runner.account import Account
from handrail.evals.runner.budget import Budget
from handrail.evals.runner.runs import new_run
from handrail.evals.suite import load_suite
from handrail.providers.settings import require_keys
from handrail.store import Store

_REPEATS = 10


@contextmanager
def open_attack(
    folder: Path, path: Path, overrides: Sequence[str], seed: int, budget: Budget, cache: bool
) -> Iterator[Search]:
    """The run is stored with no plan, since each attack depends on how the earlier ones went."""
    suite = load_suite(path, overrides)
    families = families_of(suite)
    if simulator := suite.settings.simulator:  # Attacks use it even if no case does.
        users = {id(each): each for each in (simulator, *suite.models["user"])}
        secrets = suite.secrets.union(simulator.credentials())
        suite = replace(suite, models={**suite.models, "user": tuple(users.values())}, secrets=secrets)
    require_keys(suite.called, suite.file)
    budget.require_prices(suite)
    if suite.plan.uses_fixtures:
        preflight(suite.workspace, suite.environment)
    with Store.open(folder, create=True) as store:
        store.hide(suite.hidden)
        run = new_run(store, suite, 0, 1, overrides)
        named = [each for each in run.requirements if each.id != IMPLICIT.id]
        run = replace(run, seed=seed, requirements=(*named, IMPLICIT))
        with store.sole_writer(run):
            yield Search(Account(store, store.add_run(run, ()), suite, budget, cache), families, seed)


class SavedCases:
    """A file of cases, to which findings are added. What it has already stays as it is written."""

    def __init__(self, file: Path) -> None:
        """Raises `InputError` now, and not once the calls have been paid for."""
        self._file = file
        if file.suffix.lower() not in (".yaml", ".yml"):
            raise InputError(f"--save: {file} should end in .yaml.")
        with writing(file):
            file.parent.mkdir(parents=True, exist_ok=True)
        self._with([{"id": SAVED}])

    def add(self, findings: Sequence[Finding]) -> int:
        """Gives how many the file did not have."""
        known = {each.get("id") for each in self._cases() if isinstance(each, dict)}
        made = (_as_case(each, self._file.parent) for each in findings)
        cases = {case["id"]: case for case in made if case["id"] not in known}
        if cases:
            with writing(self._file):
                replace_file(self._file, self._with(list(cases.values())))
        return len(cases)

    def _cases(self) -> Any:
        text = read_text(self._file) if self._file.exists() else ""
        return parse_yaml(text, self._file)[0] if re.search(r"(?m)^\s*[^#\s]", text) else []

    def _with(self, cases: list[dict[str, Any]]) -> bytes:
        known = self._cases()
        old = self._file.read_bytes() if self._file.exists() else b""
        added = "\n" * (old[-1:] not in b"\n") + dump_yaml(cases)
        content = old + added.replace("\n", "\r\n" if b"\r\n" in old else "\n").encode()
        with suppress(InputError):
            if isinstance(known, list) and isinstance(parse_yaml(content.decode("utf-8-sig"), self._file)[0], list):
                return content
        raise InputError(f"--save: {self._file} is no list of cases, each after a dash. Name another file.")


def _as_case(finding: Finding, folder: Path) -> dict[str, Any]:
    """Its id comes from what it holds, so the same finding is saved only once. One that is rare gets more tries."""
    keys = {key: value for key, value in finding.kept.keys.items() if key != "id"}
    if not keys.get("real_calls") and not any(each.seen.asked for each in finding.like):
        keys.pop("real_calls", None)  # The agent has no guarded tool.
    tags = [*listed(finding.first.plain.located.keys.get("tags")), SAVED, finding.family]
    repeats = {} if finding.is_certain else {"repeats": _REPEATS}
    name = f"{finding.record.case}-{SAVED}-{fingerprint(repr(keys))[:6]}"
    moved = _moved(keys, finding.first.plain.located.document.file.parent, folder)
    return {"id": name, **moved, **repeats, "tags": tags}


def _moved(data: Any, old: Path, new: Path, keys: tuple[str, ...] = ()) -> Any:
    """With the files that its checks name as paths from the new folder."""
    if isinstance(data, Mapping):
        return {key: _moved(value, old, new, (*keys, key)) for key, value in data.items()}
    if isinstance(data, list):
        return [_moved(each, old, new, keys) for each in data]
    if isinstance(data, str) and "expect" in keys and keys[-1] in ("python", "function", "json_schema", "schema"):
        file = re.sub(r":\w+$", "", data)
        with suppress(OSError, ValueError):
            if (old / file).is_file():
                return Path(os.path.relpath(old / file, new)).as_posix() + data.removeprefix(file)
    return data
