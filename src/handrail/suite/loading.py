"""From a file to a suite, with every fault found before any call is made."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from handrail.core.problems import InputError, Key, Problem
from handrail.files import Document, expand_environment, read_yaml
from handrail.guard import Policy, load_policy
from handrail.guard.engine import Engine
from handrail.guard.production import refuse_production
from handrail.judges.model import AnyModel, Model
from handrail.suite.arena.choices import PREFIX, Choices
from handrail.suite.data import SuiteData
from handrail.suite.overrides import overridden
from handrail.suite.planning import planned, vet_coverage
from handrail.suite.settings import SuiteSettings
from handrail.suite.sources import CaseSources
from handrail.suite.suite import Suite
from handrail.suite.tool_paths import BaseToolPath
from handrail.targets import BaseTarget

_MODELS = ("judge", "simulator", "models")

_ONLY_CASES = (".csv", ".tsv", ".xlsx", ".jsonl")


class _Judged(BaseModel, extra="ignore", defer_build=True):
    """The keys that have to be known before the checks can be read."""

    judge: Model | None = None
    models: dict[str, Model] = {}


def suite_file(path: Path) -> Path:
    """The file itself, or a folder's `suite.yaml`, or else its PromptArena project."""
    if not path.is_dir():
        return path
    return native if (native := path / "suite.yaml").exists() else arena_file(path) or native


def arena_file(folder: Path) -> Path | None:
    found = [*folder.glob("config.arena.yaml")] or sorted([*folder.glob("arena.y*ml"), *folder.glob("*.arena.y*ml")])
    if found[1:]:
        raise InputError(f"{folder} has several arenas: {', '.join(file.name for file in found)}. Name one.")
    return found[0] if found else None


def is_arena(document: Document) -> bool:
    return isinstance(document.data, dict) and not document.data.keys().isdisjoint({"apiVersion", "kind"})


def load_suite(path: Path, overrides: Sequence[str] = (), *, calls_agent: bool = True) -> Suite:
    """The suite in a file, a folder or a PromptArena project, after each `KEY=VALUE`. Raises `InputError`.

    Unless it `calls_agent`, the keys for holding conversations are passed over, with the credentials that they need.
    """
    return build_suite(read_suite(path, overrides), calls_agent)


def read_suite(path: Path, overrides: Sequence[str]) -> SuiteData:
    """The suite's keys, before variables and files are read into them."""
    if path.suffix.lower() in _ONLY_CASES:
        raise InputError(f"{path}: this is a file of cases. Name it in a suite, as `cases: [{{file: {path.name}}}]`.")
    data, choices = SuiteData(read_yaml(suite_file(path))), Choices.among(overrides)
    if is_arena(data.document):
        from handrail.suite.arena.translation import translate  # A native suite needs none of what it imports.

        data = translate(data.document, choices)
    elif options := choices.options():
        raise InputError(f"{options[0]} is for PromptArena projects, and {data.document.file} is a native suite.")
    changed = overridden(data.document, [each for each in overrides if not each.startswith(PREFIX)])
    return replace(data, document=changed)


def build_suite(data: SuiteData, calls_agent: bool) -> Suite:
    document = data.document
    if not isinstance(document.data, dict):
        raise document.error(Problem("should be a mapping of keys to values"), "the suite")
    agents = _agents(document)
    if not calls_agent:
        for keys in agents.values():
            keys.data.pop("target", None)
        for key in ("setup", "simulator"):
            document.data.pop(key, None)
    secrets: set[str] = set()
    for keys in agents.values():
        _connect(keys, ["target"], secrets)
    _connect(document, _MODELS, secrets)
    judged = document.validate(_Judged, "the suite")
    document.data.update(judged)
    # Read before the rest, whose checks may name their guards.
    engines = {
        name: Engine(policy) for name, keys in agents.items() if (policy := _policy(keys, data, secrets, judged.judge))
    }
    guards = dict.fromkeys(name for engine in engines.values() for name in engine.policy.guards)
    context: dict[str, Any] = {"checks": {}, "guards": guards, **dict(judged)}
    settings = document.validate(SuiteSettings, "the suite", **context)
    sources = CaseSources(document.part("cases"), context)
    own = {name: engine for name, engine in engines.items() if name is not None}
    suite = Suite(
        document.file, settings, sources, frozenset(), engines.get(None), agent_engines=own, left_out=data.left_out
    )
    for name, keys in agents.items():
        _refuse_production(suite.for_agent(name), keys)
    suite = planned(suite, calls_agent)
    used: list[BaseTarget | BaseToolPath | AnyModel] = [
        *suite.targets,
        *suite.tool_paths.values(),
        *(model for models in suite.models.values() for model in models),
    ]
    suite = replace(suite, secrets=frozenset(secrets).union(*(each.credentials() for each in used)))
    try:
        vet_coverage(suite)
    except Problem as problem:
        raise document.error(problem, "the suite") from None
    return suite


def connection_settings(document: Document) -> list[object]:
    """The parts of a suite or a policy in which `${NAME}` is read."""
    targets = [keys.data.get("target") for keys in _agents(document).values()]
    return [*targets, *map(document.data.get, _MODELS)]


def _agents(document: Document) -> dict[str | None, Document]:
    """The keys of each named agent, and under None those of the suite itself."""
    named = document.data.get("agents")
    names = [name for name, keys in named.items() if isinstance(keys, dict)] if isinstance(named, dict) else []
    return {None: document, **{name: document.part("agents", name) for name in names}}


def _connect(document: Document, keys: Sequence[Key], secrets: set[str]) -> None:
    try:
        for key in keys:
            if key in document.data:
                document.data[key] = expand_environment(document.data[key], secrets, key)
    except Problem as problem:
        raise document.error(problem, "the suite") from None


def _policy(keys: Document, data: SuiteData, secrets: set[str], judge: AnyModel | None) -> Policy | None:
    if not isinstance(name := keys.data.get("policy"), str):
        return None
    if made := data.policies.get(name):
        _connect(made, ["judge"], secrets)
        return made.validate(Policy, "the policy", judge=made.data.get("judge", judge))
    if not (file := keys.file.parent / name).is_file():
        raise keys.error(Problem(f'names "{name}", which is not in {file.parent.resolve()}', "policy"), "the suite")
    return load_policy(file, secrets, judge=judge)


def _refuse_production(suite: Suite, keys: Document) -> None:
    if suite.engine and suite.settings.target:
        policy = suite.engine.policy
        try:
            refuse_production(suite.settings.target.urls(), policy.production_hosts, policy.production_approvals)
        except Problem as problem:
            raise keys.error(problem.under("target"), "the suite") from None
