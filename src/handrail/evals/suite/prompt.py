"""A suite's system prompt, which is sent as it is unless it is marked as a template."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import PlainSerializer, PlainValidator, ValidationInfo

from handrail.core.errors import InputError, Problem
from handrail.core.files.text import folder_of, read_text
from handrail.core.identity import fingerprint
from handrail.core.settings import Settings, Text, validated
from handrail.core.text import as_text

if TYPE_CHECKING:
    from handrail.evals.targets.templates import Template

_SLOT = re.compile(r"\{\{[-+]?\s*(?:vars\.)?(\w+)|\{(\w+)\}")


class PromptSettings(Settings):
    """A system prompt that is kept in a file, or is a template."""

    file: str | None = None
    """The file that holds the prompt."""
    text: Text | None = None
    """The prompt itself."""
    template: bool | None = None
    """True fills {{ NAME }} from each case's vars. False sends it as it is, though it looks like a template."""


class SystemPrompt(str):
    is_template: bool | None = None

    @property
    def hash(self) -> str:
        return fingerprint([str(self), "template"] if self.is_template else str(self))

    @property
    def has_context(self) -> bool:
        """It shows a case's passages to the agent."""
        return bool(self.is_template) and "context" in self._template.names

    def filled(self, variables: Mapping[str, Any]) -> str:
        """What the agent is sent. Raises `Problem` where it would not be what its author meant."""
        if not self.is_template:
            if self.is_template is None and (name := next((each for each in self._slots if each in variables), None)):
                raise Problem(
                    f'has the var "{name}", which the system prompt names, but that is no template. Write '
                    "`system_prompt: {text: ..., template: true}` and {{ NAME }}, or `template: false` to send it so"
                )
            return str(self)
        if missing := {name.removeprefix("vars.") for name in self._template.needed} - {"vars", *variables}:
            raise Problem(f'lacks the variable "{min(missing)}" that the system prompt uses. Add it under "vars"')
        try:
            return as_text(self._template.fill({**variables, "vars": variables}))
        except Exception as error:  # A template can do any arithmetic, and look into any value.
            raise Problem(f"has vars that do not fit the system prompt: {error}") from None

    @cached_property
    def _slots(self) -> list[str]:
        return [double or single for double, single in _SLOT.findall(self)]

    @cached_property
    def _template(self) -> "Template":
        from handrail.evals.targets.templates import Template

        return Template(str(self))


def _prompt(value: object, info: ValidationInfo) -> SystemPrompt:
    given = validated(PromptSettings, value if isinstance(value, dict) else {"text": value})
    if (given.file is None) == (given.text is None):
        raise Problem("should be text, {file: PATH}, or {text: ...} with `template: true`")
    try:
        prompt = SystemPrompt(given.text or read_text(folder_of(info) / str(given.file)).strip())
    except InputError as error:
        raise Problem(f"is in {error}") from None
    if not prompt:
        raise Problem("is empty")
    prompt.is_template = given.template
    if given.template and not prompt._template.names:
        raise Problem("is marked as a template, but has no {{ NAME }} to fill", key="template")
    return prompt


Prompt = Annotated[
    SystemPrompt, PlainValidator(_prompt, json_schema_input_type=str | PromptSettings), PlainSerializer(str)
]
