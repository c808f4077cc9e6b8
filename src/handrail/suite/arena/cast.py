"""Who stands behind each provider in this run: its own model or a mock."""

from typing import Any

from handrail.core.problems import InputError, Problem, near
from handrail.files import read_yaml
from handrail.suite.arena.choices import Choices
from handrail.suite.arena.manifests import Judge, Provider
from handrail.suite.arena.mocks import Mock
from handrail.suite.arena.placing import Placed
from handrail.suite.arena.project import Entry, Project, existing, find
from handrail.suite.arena.providers import connection, is_mock


class Cast:
    def __init__(self, project: Project, choices: Choices) -> None:
        self.project, self._choices = project, choices
        arena = project.arena.spec
        self.judges = {judge.name: judge for judge in arena.judges} | arena.judge_specs
        self.models: dict[str, Placed] = {}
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
            _vet_mock(provider)
        if not own:
            return Mock(provider.id, None)
        with provider.at("additional_config", "mock_config"):
            return Mock(provider.id, read_yaml(existing(str(own), self.project.folder, provider.document.file.parent)))

    def simulator(self, provider: Entry[Provider]) -> str:
        """The name of a model that plays users."""
        self.models[provider.id] = connection(provider)
        return provider.id

    def judge(self, name: str) -> tuple[str, Placed]:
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
            return name, provider.placed({"type": "scripted", "response": mock.default})
        model: dict[str, Any] = {"model": judge.model} if judge.model else {}
        return name, provider.placed(connection(provider) | model, "type")


def _vet_mock(provider: Entry[Provider]) -> None:
    with provider.at("additional_config"):
        for key in provider.spec.additional_config:
            if key != "mock_config":
                raise Problem(f'has the key "{key}", which Handrail does not support', key=key)
