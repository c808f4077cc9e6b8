"""A project's files. A part is validated only when it is used, so one that is left out blocks nothing."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

from handrail.core.errors import InputError, Key, Problem, near
from handrail.core.files.document import Document, read_yaml
from handrail.evals.importers.promptarena import manifests
from handrail.evals.importers.promptarena.manifests import Manifest, Reference
from handrail.evals.importers.specs import Located, Spec, existing, given

S = TypeVar("S", bound=Spec)


@dataclass
class Entry(Generic[S]):
    """A prompt, provider, scenario, tool or persona."""

    model: type[S]
    document: Document
    names: list[str]
    """What it answers to. The first is its id."""
    labels: Mapping[str, str] = field(default_factory=dict)
    reference: Reference | None = None

    @property
    def id(self) -> str:
        return self.names[0]

    @property
    def subject(self) -> str:
        return f'{self.model.__name__.lower()} "{self.id}"'

    @cached_property
    def spec(self) -> S:
        return self.document.validate(self.model, self.subject)

    def peek(self, key: str) -> Any:
        """One value, with no validation of the rest."""
        return self.document.data.get(key)

    def located(self, data: Mapping[str, Any], *path: Key) -> Located:
        return Located(given(**data), self.document.location_of(path))

    def at(self, *path: Key) -> AbstractContextManager[None]:
        """Turns a problem into an error at this location in the file."""
        return self.document.locating(self.subject, *path)


def find(entries: Sequence[Entry[S]], name: str, what: str) -> Entry[S]:
    """The entry of that name, or raises `Problem`."""
    for entry in sorted(entries, key=lambda entry: entry.id != name):
        if name in entry.names:
            return entry
    raise Problem(f'names an unknown {what} "{name}".{near(name, [entry.id for entry in entries])}')


class Project:
    def __init__(self, document: Document) -> None:
        self.file = document.file
        self.arena = _entry(document, manifests.Arena, "Arena", "id")
        spec = self.arena.spec
        self.folder = self.file.parent / spec.defaults.config_dir
        self.prompts = self._entries(
            manifests.Prompt, "PromptConfig", "task_type", spec.prompt_configs, "prompt_configs"
        )
        self.providers = self._entries(manifests.Provider, "Provider", "id", spec.providers, "providers")
        self.scenarios = self._entries(manifests.Scenario, "Scenario", "id", spec.scenarios, "scenarios")
        self.tools = self._entries(manifests.Tool, "Tool", "name", spec.tools, "tools")
        self.personas = self._entries(
            manifests.Persona, "Persona", "id", spec.self_play.personas, "self_play", "personas"
        )
        if not self.scenarios:
            raise self.arena.document.error(Problem('has no "scenarios"'), self.arena.subject)

    def _entries(
        self, model: type[S], kind: str, id_key: str, references: Sequence[Reference], *path: str
    ) -> list[Entry[S]]:
        entries = []
        for index, reference in enumerate(references):
            with self.arena.at(*path, index, "file"):
                entries.append(_entry(read_yaml(existing(reference.file, self.folder)), model, kind, id_key, reference))
        inline = self.arena.document.part(*path[:-1]) if self.arena.peek(path[0]) else self.arena.document
        for name in inline.data.get(key := f"{model.__name__.lower()}_specs") or ():
            if not isinstance((document := inline.part(key, name)).data, dict):
                raise document.error(Problem("should be a mapping of keys to values"), f'"{name}"')
            entries.append(Entry(model, document, _names(name, document.data.get(id_key))))
        first: dict[str, Entry[S]] = {}
        for entry in entries:
            if (other := first.setdefault(entry.id, entry)) is not entry:
                again = Problem(f"is defined twice, first at {other.document.location_of([id_key])}", key=id_key)
                raise entry.document.error(again, entry.subject)
        return entries


def _entry(document: Document, model: type[S], kind: str, id_key: str, reference: Reference | None = None) -> Entry[S]:
    manifest = document.validate(Manifest, "the file")
    if manifest.kind != kind:
        raise InputError(
            f'{document.location_of(["kind"])}: the file should be of the kind {kind}, not "{manifest.kind}".'
        )
    names = _names(manifest.spec.get(id_key), manifest.metadata.name) or [document.file.name.partition(".")[0]]
    return Entry(model, document.part("spec"), names, manifest.metadata.labels, reference)


def _names(*given: object) -> list[str]:
    return list(dict.fromkeys(str(name) for name in given if name))
