"""Filling in the templates of prompts and personas."""

import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any

from handrail.core.errors import Problem
from handrail.core.files.document import read_yaml
from handrail.core.reply import SEPARATOR
from handrail.core.text import as_text
from handrail.evals.importers.promptarena.manifests import Persona, Prompt, Scenario, Templated
from handrail.evals.importers.promptarena.project import Entry, Project
from handrail.evals.importers.specs import existing

_SLOT = re.compile(r"\{\{\s*\.?([\w.-]+)\s*\}\}")


def filled(text: str, values: Mapping[str, str]) -> str:
    """The text with each `{{name}}` that has a value filled in."""
    return _SLOT.sub(lambda slot: values.get(slot[1], slot[0]), text)


def values_in(scenario: Scenario) -> ChainMap[str, str]:
    """What a scenario sets and, behind that, the names that PromptArena fills in unless a prompt has a default."""
    role = scenario.context_metadata.get("user_role", "")
    implied = {"domain": "", "user_role": "", "user_context": role, "context_slot": scenario.description}
    return ChainMap(scenario.context_metadata | scenario.context | scenario.variables, implied)


def system_prompt(project: Project, prompt: Entry[Prompt], values: ChainMap[str, str], model: str = "") -> str:
    template = prompt.spec.system_template
    if override := prompt.spec.model_overrides.get(model):
        template = override.system_template or template
        template = override.system_template_prefix + template + override.system_template_suffix
    return _rendered(project, prompt, template, values)


def persona_text(project: Project, persona: Entry[Persona], values: ChainMap[str, str]) -> str:
    spec = persona.spec
    traits = {"goals": "; ".join(spec.goals), "constraints": "; ".join(spec.constraints)}
    traits |= {name: as_text(value) for name, value in spec.style.items() if value}
    own = {"description": spec.description, "friction_tags": "", **traits}
    own |= {f"persona_{name}": text for name, text in own.items()}
    if spec.system_template:
        return _rendered(project, persona, spec.system_template, ChainMap(*values.maps, own))
    listed = "\n".join(f"{name}: {text}" for name, text in traits.items() if text)
    return SEPARATOR.join(filter(None, [spec.description, spec.system_prompt.strip(), listed])) or persona.id


def _rendered(project: Project, entry: Entry[Any], template: str, given: ChainMap[str, str]) -> str:
    spec: Templated = entry.spec
    defaults = {each.name: each.default for each in spec.variables if each.default is not None}
    blanks = {each.name: "" for each in spec.variables if not each.required}
    values = {**blanks, **given.parents, **spec.optional_vars, **defaults}
    values |= {**(entry.reference.vars if entry.reference else {}), **given.maps[0]}
    template = filled(template, dict(_fragments(project, entry, values)))
    with entry.at("system_template"):
        for name in _SLOT.findall(template):
            if name not in values:
                raise Problem(
                    f'has no value for {{{{{name}}}}}. Give it a default, or set it under "vars" in the arena'
                )
    return filled(template, values).strip()


def _fragments(project: Project, entry: Entry[Any], values: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for index, fragment in enumerate(entry.spec.fragments):
        name = filled(fragment.name, values)
        with entry.at("fragments", index):
            try:
                path = filled(fragment.path, values) or f"fragments/{name}.yaml"
                file = existing(path, entry.document.file.parent, project.folder)
            except Problem:
                if fragment.required:
                    raise
                yield name, ""
                continue
            match read_yaml(file).data:
                case {"content": str(content)} | {"spec": {"content": str(content)}}:
                    yield name, content
                case _:
                    raise Problem(f'names {file}, which has no "content"')
