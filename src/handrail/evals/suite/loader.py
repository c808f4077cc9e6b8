"""Loads a suite from a file and `--set` overrides, plans its trials, and finds every error before any call is made."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from handrail.core.check import Check, fields_seen, guards_the_prompt, reads_context
from handrail.core.errors import InputError, Key, Problem, near
from handrail.core.files.document import Document, read_yaml
from handrail.core.files.environment import expand_environment
from handrail.core.trial import PlannedCase
from handrail.evals.importers.formats import project_in, translated
from handrail.evals.importers.promptarena.choices import PREFIX, Choices
from handrail.evals.suite.case import Case, Expectation
from handrail.evals.suite.case_files import CaseSources, LocatedCase
from handrail.evals.suite.overrides import copied, overridden
from handrail.evals.suite.settings import SuiteSettings
from handrail.evals.suite.suite import Plan, Suite, SuiteData
from handrail.evals.suite.tool_paths import OWN_TOOLS, BaseToolPath
from handrail.evals.targets.base import BaseTarget
from handrail.evals.targets.command import CommandTarget
from handrail.evals.targets.http import HttpTarget
from handrail.evals.targets.python import PythonTarget
from handrail.judges.judge import models_in
from handrail.judges.model import AnyModel, Model
from handrail.policy.engine import Engine
from handrail.policy.loader import load_policy
from handrail.policy.settings import Policy, refuse_production

_MODELS = ("judge", "simulator", "models")

_ONLY_CASES = (".csv", ".tsv", ".xlsx", ".jsonl")

SuiteSource = Path | Mapping[str, Any]
"""A suite's file or folder, or the keys that such a file would have."""
_NO_FILE = Path("(unnamed)")


class _Named(BaseModel, extra="ignore", defer_build=True):
    models: dict[str, Model] = {}


class _Judged(_Named):
    """The keys that have to be known before the checks can be read."""

    judge: Model | None = None


def suite_file(path: SuiteSource) -> Path:
    """The file itself, or a folder's `suite.yaml`, or else the project of another tool in it."""
    if not isinstance(path, Path):
        return _NO_FILE
    if not path.is_dir():
        return path
    return native if (native := path / "suite.yaml").exists() else project_in(path) or native


def load_suite(path: SuiteSource, overrides: Sequence[str] = (), *, calls_agent: bool = True) -> Suite:
    """The suite in a file, a folder or another tool's project, after each `KEY=VALUE`. Raises `InputError`.

    Unless it `calls_agent`, the keys for holding conversations are passed over, with the credentials that they need.
    """
    return build_suite(read_suite(path, overrides), calls_agent)


def read_suite(path: SuiteSource, overrides: Sequence[str]) -> SuiteData:
    """The suite's keys, before variables and files are read into them."""
    document = _document_of(path)
    data = translated(document, Choices.among(overrides), document.file.parent) or SuiteData(document)
    changed = overridden(data.document, [each for each in overrides if not each.startswith(PREFIX)])
    return replace(data, document=changed)


def _document_of(path: SuiteSource) -> Document:
    if not isinstance(path, Path):
        return Document(_NO_FILE, copied(path), lambda steps: "suite" + "".join(f"[{step!r}]" for step in steps))
    if path.suffix.lower() in _ONLY_CASES:
        raise InputError(f"{path}: this is a file of cases. Name it in a suite, as `cases: [{{file: {path.name}}}]`.")
    return read_yaml(suite_file(path))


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
    # First the names, so that a judge which has one is never taken for PROVIDER/MODEL.
    document.data.update(named := document.validate(_Named, "the suite"))
    judged = document.validate(_Judged, "the suite", models=named.models)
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
    with document.locating("the suite"):
        _vet_coverage(suite)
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
    with document.locating("the suite"):
        for key in keys:
            if key in document.data:
                document.data[key] = expand_environment(document.data[key], secrets, key)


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
        with keys.locating("the suite", "target"):
            refuse_production(suite.settings.target.urls(), policy.production_hosts, policy.production_approvals)


def planned(suite: Suite, calls_agent: bool) -> Suite:
    """The suite with its plan, for which every case is read and checked once."""
    plan, not_covered, checks = Plan(), [], sha256()
    guards = [guard for engine in suite.engines for guard in engine.policy.guards.values()]
    judges = {id(model): model for guard in guards for model in models_in(guard.check)}
    users: dict[int, AnyModel] = {}
    private_prompts = False
    suite.source.hide(suite.shared_checks)
    for located in suite.source.located():
        case = located.case
        private_prompts = private_prompts or any(map(guards_the_prompt, case.checks))
        try:
            met = _as_met_by(case, suite)
            expectations, paths = suite.expectations(case), dict(_paths_of(case, met))
            _vet_turns(case, expectations)
            met.prompt_for(case)
            counted_by = _counted_by(located, suite, expectations, watched=None not in paths)
            if calls_agent:
                _vet_fields(case, expectations, met.settings.target)
            if calls_agent and case.has_task:
                _vet_target(case, met.settings)
                _vet_context(case, met.settings, [it.check for it in expectations] + [it.check for it in guards])
                users |= {id(user): user for user in map(suite.simulator_for, case.simulations)}
            if all(paths.values()):
                raise Problem("is left out on every tool path, so nothing would test it")
        except Problem as problem:
            raise located.error(problem) from None
        same = (case.id, case.hash, counted_by, case.tags)
        repeats = case.repeats or suite.settings.repeats
        plan.add(*[PlannedCase(*same, path, repeats) for path, why in paths.items() if not why])
        not_covered += [(case.id, path, why) for path, why in paths.items() if path and why]
        specs = [(each.check.hash, each.check.label, each.requirements, each.turn) for each in expectations]
        checks.update(repr([specs, case.expect_decision, counted_by]).encode() + (case.agent or "").encode())
        judges |= {id(model): model for each in expectations if each.check.waits for model in models_in(each.check)}
    if repeated := plan.repeated_id():
        raise _duplicate(repeated, suite.source)
    models = {"judge": tuple(judges.values()), "user": tuple(users.values())}
    suite = replace(suite, private_prompts=private_prompts)
    return replace(suite, plan=plan, not_covered=tuple(not_covered), checks_hash=checks.hexdigest()[:16], models=models)


def _vet_coverage(suite: Suite) -> None:
    """Raises `Problem` for a requirement that no case tests, or an exclusion that names no case."""
    for name in suite.settings.requirements:
        if name not in suite.plan.requirements:
            advice = f"Give a case `requirements: [{name}]`, or set `everywhere: true`"
            raise Problem(f"has no case. {advice}", "requirements", name)
    for name, path in suite.settings.tool_paths.items():
        if name == OWN_TOOLS:
            raise Problem("has a name that is kept for agents with their own tools. Rename it", "tool_paths", name)
        known = dict.fromkeys(case.id for case in suite.plan) if path.exclude else {}
        for index, case in enumerate(path.exclude):
            if case not in known:
                raise Problem(f'is no case: "{case}".{near(case, known)}', "tool_paths", name, "exclude", index)


def _as_met_by(case: Case, suite: Suite) -> Suite:
    if case.agent and case.agent not in (known := suite.settings.agents):
        advice = near(case.agent, known) if known else ' The suite has no "agents".'
        raise Problem(f'names an unknown agent "{case.agent}".{advice}', key="agent")
    return suite.for_agent(case.agent)


def _vet_turns(case: Case, expectations: Sequence[Expectation]) -> None:
    for each in expectations:
        if each.turn and each.turn > case.recorded_turns + len(case.inputs):
            raise Problem(f'has no scripted turn {each.turn}, which "{each.requirements[0]}" checks')


def _paths_of(case: Case, suite: Suite) -> Iterator[tuple[str | None, str | None]]:
    """Each tool path of a case, or None where it needs no fixture, with the reason if it is left out there."""
    target = suite.settings.target
    if isinstance(target, HttpTarget) and case.has_task and case.attempt:
        raise Problem("has an attempt and an input, but an http target cannot work in the trial's copy", key="attempt")
    if not case.attempt and (not suite.workspace or not case.has_task or isinstance(target, HttpTarget)):
        yield None, None
    elif case.has_task and isinstance(target, PythonTarget | CommandTarget):
        yield OWN_TOOLS, None
    else:
        for name, path in suite.tool_paths.items():
            if path.guarded and suite.engine is None and case.attempt:
                raise Problem('has an attempt, so the suite needs a "policy", or tool paths with `guarded: false`')
            missing = None if path.is_installed else "its program is not installed"
            yield name, "excluded" if case.id in path.exclude else missing


def _vet_target(case: Case, settings: SuiteSettings) -> None:
    if settings.target is None:
        raise Problem('has an input, but the suite has no "target" to give it to')
    if any(each.role != "system" for each in case.messages) and (remedy := settings.target.lacks_history()):
        advice = f'{remedy}, or write the user\'s messages as "turns", as `handrail save --scripted` does'
        raise Problem(f"has a history, but its target sends none. {advice}", key="messages")
    # What `setup` yields is not known until it runs.
    if not settings.setup and (missing := settings.target.variables() - case.variables.keys()):
        raise Problem(f'lacks the variable "{min(missing)}" that the target uses. Add it under "vars"')


def _vet_context(case: Case, settings: SuiteSettings, checks: Sequence[Check]) -> None:
    """Passages that only checks see are the truth to hold a reply to. If nothing sees them, a ban on them is idle."""
    target, prompt = settings.target, settings.system_prompt
    if not (case.context and target) or case.planted or settings.setup or target.passes_on("context"):
        return
    if prompt and prompt.has_context and target.passes_on("system_prompt"):
        return
    if not any(each.own or each.waits or reads_context(each) for each in checks):
        advice = 'Send "{{ context }}" in a request, or give a function `vars` or a command `format: json`'
        raise Problem(f'has a "context" that neither its target nor a check takes. {advice}', key="context")


def _vet_fields(case: Case, expectations: Sequence[Expectation], target: BaseTarget | None) -> None:
    for each in expectations:
        for name in fields_seen(each.check):
            what = f'has the check "{each.check.label}" on "fields.{name}"'
            if not case.has_task:
                raise Problem(f"{what}, but no input, so no target gives it that field")
            if name not in (mapped := target.fields() if target else []):
                advice = near(name, mapped) or ' Add it under "response.fields" of an http target.'
                raise Problem(f"{what}, which its target does not map.{advice}")


def _counted_by(
    located: LocatedCase, suite: Suite, expectations: Sequence[Expectation], watched: bool
) -> tuple[str, ...]:
    """The requirements that a case counts for."""
    case, known = located.case, suite.settings.requirements
    checked = [name for each in expectations for name in each.requirements]
    empty = "".join(f' Its column "{column}" is empty.' for column in located.empty_columns if column != "id")
    for name in case.requirements:
        if name not in known:
            raise Problem(f'names an unknown requirement "{name}".{near(name, known)}', key="requirements")
        if name not in checked and not case.attempt:
            raise Problem(f'has nothing to check for "{name}", which has no checks of its own. Add "expect".{empty}')
    if not checked and not case.attempt:
        raise Problem(f'has nothing to check. Add "expect", or name a requirement that has checks.{empty}')
    return tuple(dict.fromkeys([*checked, *(suite.watchers(case) if watched else ())]))


def _duplicate(name: str, sources: CaseSources) -> InputError:
    first, second = islice((located for located in sources.located() if located.case.id == name), 2)
    return second.error(Problem(f"has a duplicate id, first used at {first.document.location_of(['id'])}", key="id"))
