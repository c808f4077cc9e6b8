"""Which providers a scenario runs on, and what stands behind each: its own model or a mock."""

import re
from collections.abc import Sequence
from typing import Any

from handrail.core.errors import InputError, Problem, near
from handrail.core.files.document import read_yaml
from handrail.evals.importers.promptarena.choices import Choices
from handrail.evals.importers.promptarena.manifests import Judge, Provider, Sampling, Scenario
from handrail.evals.importers.promptarena.mocks import Mock
from handrail.evals.importers.promptarena.project import Entry, Project, find
from handrail.evals.importers.specs import Located, existing, given

# For each type: its API, its usual address, and the variable that holds its key.
_TYPES = {
    "openai": ("openai", "https://api.openai.com/v1", "OPENAI_API_KEY"),
    "claude": ("anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY"),
    "anthropic": ("anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY"),
    "ollama": ("openai", "http://localhost:11434", ""),
    "vllm": ("openai", "http://localhost:8000", ""),
}
_PASSED_ON = ("reasoning_effort",)
_HARMLESS = ("keep_alive", "api_mode")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_TIME = rf"(\d*\.?\d+)({'|'.join(_SECONDS)})"


def is_mock(provider: Entry[Provider]) -> bool:
    return bool(provider.peek("type") == "mock")


def providers_for(scenario: Entry[Scenario], project: Project, choices: Choices) -> list[Entry[Provider]]:
    spec = scenario.spec
    with scenario.at("providers"):
        found = [find(project.providers, name, "provider") for name in spec.providers] or _group(spec, project)
    found = [each for each in found if set(spec.required_capabilities) <= set(each.peek("capabilities") or ())]
    if not found:
        raise scenario.document.error(Problem("has no provider that can run it"), scenario.subject)
    if choices.providers:
        return [each for each in found if set(each.names) & set(choices.providers)]
    # A mock that is scripted to play the user or the judge has no part as the agent.
    arena = project.arena.spec
    providers = {each.provider for each in (*arena.judges, *arena.judge_specs.values())}
    providers |= {role.provider for role in arena.self_play.roles}
    return [each for each in found if spec.providers or not (is_mock(each) and providers & set(each.names))] or found


def _group(scenario: Scenario, project: Project) -> list[Entry[Provider]]:
    models = [each for each in project.providers if each.peek("role") in (None, "", "llm")]
    grouped = [
        each for each in models if (each.reference.group if each.reference else "default") == scenario.provider_group
    ]
    return grouped or models


def connection(provider: Entry[Provider], under: Sequence[Sampling] = (), over: Sequence[Sampling] = ()) -> Located:
    """The keys of a chat model. The provider's own sampling settings stand between those `under` and `over` it."""
    with provider.at("type"):
        if (kind := str(provider.peek("type"))) not in _TYPES:
            advice = f"It has mock, {', '.join(_TYPES)}. Choose another with --provider, or use --mock-provider"
            raise Problem(f'is "{kind}", which Handrail does not support. {advice}')
    spec, (api, usual_url, variable) = provider.spec, _TYPES[kind]
    url = spec.base_url.rstrip("/") or usual_url
    if not variable and not url.endswith("/v1"):
        url += "/v1"
    # A server of one's own may need no key.
    usual_key = variable and f"${{{variable}{'' if url.startswith(usual_url) else ':-'}}}"
    named_key = spec.credential.credential_env and f"${{{spec.credential.credential_env}}}"
    sampling = _sampling([*under, spec.defaults, *over], api, spec.unsupported_params)
    own = {key: sampling.pop(key, None) for key in ("temperature", "max_tokens")}
    key = spec.credential.api_key or named_key or usual_key
    keys = given(api=api, base_url=url, model=spec.model, api_key=key, headers=spec.headers, **own)
    keys |= given(timeout=_timeout(provider))
    return provider.located({**keys, "parameters": sampling | _additional(provider)}, "type")


def _timeout(provider: Entry[Provider]) -> float | None:
    """In seconds, from Go's syntax for a duration."""
    duration = provider.spec.request_timeout
    if not re.fullmatch(f"0|({_TIME})*", duration):
        with provider.at("request_timeout"):
            raise Problem(f'should be a time such as 90s or 2m, not "{duration}"')
    return sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_TIME, duration)) or None


def _sampling(layers: Sequence[Sampling], api: str, refused: Sequence[str]) -> dict[str, Any]:
    merged = {
        key: value for layer in layers for key, value in layer if key in Sampling.model_fields and value is not None
    }
    unset = {("max_tokens", 0), ("top_p", 0), ("top_p", 1)}
    known = ("temperature", "top_p", "max_tokens") if api == "anthropic" else merged
    return {
        key: value for key, value in merged.items() if key in known and key not in refused and (key, value) not in unset
    }


def _additional(provider: Entry[Provider], known: Sequence[str] = (*_PASSED_ON, *_HARMLESS)) -> dict[str, Any]:
    extra = provider.spec.additional_config
    with provider.at("additional_config"):
        for key in extra:
            if key not in known:
                raise Problem(f'has the key "{key}", which Handrail does not support', key=key)
    return {key: extra[key] for key in _PASSED_ON if key in extra}


def prices(provider: Entry[Provider], mocked: bool) -> dict[str, float]:
    """For a million tokens. A mock has PromptArena's made-up price."""
    if mocked:
        return {"input_price": 10, "output_price": 10}
    pricing = provider.spec.pricing
    each = {"input_price": pricing.input_cost_per_1k, "output_price": pricing.output_cost_per_1k}
    return {name: round(price * 1000, 9) for name, price in each.items() if price is not None}


class Providers:
    """A project's providers in their three uses: as the agent's mock, as a judge, and as a simulated user."""

    def __init__(self, project: Project, choices: Choices) -> None:
        self.project, self._choices = project, choices
        arena = project.arena.spec
        self.judges = {judge.name: judge for judge in arena.judges} | arena.judge_specs
        self.models: dict[str, Located] = {}
        """The judges and simulators that have been asked for, by name."""
        self._mocks: dict[tuple[str, bool], Mock] = {}

    def mock_of(self, provider: Entry[Provider], *, as_agent: bool) -> Mock | None:
        """A mock that plays a judge or a user keeps its own file, since `--mock-config` scripts the agent."""
        if not is_mock(provider) and not self._choices.mocks_all:
            return None
        if (key := (provider.id, as_agent)) not in self._mocks:
            self._mocks[key] = self._read_mock(provider, as_agent)
        return self._mocks[key]

    def _read_mock(self, provider: Entry[Provider], as_agent: bool) -> Mock:
        extra = provider.peek("additional_config")
        own = extra.get("mock_config") if is_mock(provider) and isinstance(extra, dict) else None
        if (chosen := self._choices.mock_config) and (as_agent or not own):
            if not (file := chosen if chosen.is_file() else self.project.folder / chosen).is_file():
                raise InputError(f"--mock-config: there is no file {chosen}.")
            return Mock(provider.id, read_yaml(file))
        if is_mock(provider):
            _additional(provider, ["mock_config"])
        if not own:
            return Mock(provider.id, None)
        with provider.at("additional_config", "mock_config"):
            return Mock(provider.id, read_yaml(existing(str(own), self.project.folder, provider.document.file.parent)))

    def simulator(self, provider: Entry[Provider]) -> str:
        """The name of a model that plays users."""
        self.models[provider.id] = connection(provider)
        return provider.id

    def judge(self, name: str) -> tuple[str, Located]:
        """The judge of that name, or else the first, with the keys of its model. Raises `Problem`."""
        if not name and not self.judges:
            raise Problem('needs a judge, and the arena has no "judges"')
        name = name or ("default" if "default" in self.judges else next(iter(self.judges)))
        if name not in self.judges and not any(name in each.names for each in self.project.providers):
            raise Problem(f'names an unknown judge "{name}".{near(name, self.judges)}')
        judge = self.judges.get(name) or Judge(provider=name)
        with self.project.arena.at("judges"):
            provider = find(self.project.providers, judge.provider, "provider")
        if mock := self.mock_of(provider, as_agent=False):
            return name, provider.located({"type": "scripted", "response": mock.default})
        model: dict[str, Any] = {"model": judge.model} if judge.model else {}
        return name, provider.located(connection(provider) | model, "type")
