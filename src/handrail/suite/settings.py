"""The keys of a suite file."""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    PositiveInt,
    ValidationInfo,
    field_validator,
)

from handrail.core.hosts import BadUrl, Origin, parse_origin
from handrail.core.limits import MOST_AT_ONCE, MOST_REPEATS
from handrail.core.problems import InputError, Problem
from handrail.core.settings import Settings, Text
from handrail.files import Function, folder_of, read_text
from handrail.judges.model import Model
from handrail.suite.requirement import IMPLICIT, RequirementSettings
from handrail.suite.tool_paths import ToolPath
from handrail.targets import Target


class PromptFile(Settings):
    file: str


def _prompt(value: object, info: ValidationInfo) -> object:
    if not isinstance(value, dict):
        return value
    if list(value) != ["file"]:
        raise Problem("should be text, or {file: PATH}")
    try:
        return read_text(folder_of(info) / str(value["file"])).strip()
    except InputError as error:
        raise Problem(f"is in {error}") from None


def _folder(folder: Path, info: ValidationInfo) -> Path:
    if not (found := (folder_of(info) / folder).resolve()).is_dir():
        raise Problem(f'names "{folder}", which is no folder in {folder_of(info).resolve()}')
    return found


def _all_set(names: tuple[str, ...]) -> tuple[str, ...]:
    for index, name in enumerate(names):
        if name not in os.environ:
            raise Problem(f"names the variable {name}, which is not set", index)
    return names


def _origin(url: object) -> Origin:
    try:
        return parse_origin(str(url))
    except BadUrl as error:
        raise Problem(str(error)) from None


Endpoint = Annotated[Origin, PlainValidator(_origin, json_schema_input_type=str)]


Prompt = Annotated[Text, BeforeValidator(_prompt, json_schema_input_type=str | PromptFile)]


class AgentSettings(Settings):
    """An agent that cases pick by name. Each key that it has stands in place of the suite's."""

    target: Target | None = None
    system_prompt: Prompt | None = None
    policy: Path | None = None


class SuiteSettings(Settings):
    """A Handrail suite."""

    name: Text | None = None
    """What reports call the suite. By default, its file's or folder's name."""
    target: Target | None = None
    """The agent under test. A suite of recorded conversations needs none."""
    system_prompt: Prompt | None = None
    """The agent's instructions: text, or {file: PATH}."""
    agents: dict[Text, AgentSettings] = Field(default_factory=dict)
    """Other targets, prompts and policies, by the name that a case gives as its `agent`."""
    judge: Model | None = None
    """The model for checks that are judges."""
    simulator: Model | None = None
    """The model that plays simulated users. By default, the judge's."""
    models: dict[Text, Model] = Field(default_factory=dict)
    """More judges and simulators, by the name that a check or a turn gives as its `model`."""
    reviews: Path | None = None
    """A file from `handrail reviews --export`, which each run reads."""
    policy: Path | None = None
    """The production policy, whose guards then stand around the target."""
    workspace: Annotated[Path, AfterValidator(_folder)] | None = None
    """A folder that is copied afresh for each trial. Agents and tools start in the copy."""
    tool_paths: dict[Text, ToolPath] = Field(default_factory=dict)
    """The ways by which tool calls are made, by name. Each permission case runs down each. By default, functions."""
    environment: Annotated[tuple[Text, ...], AfterValidator(_all_set)] = ()
    """The variables that a trial's programs inherit, beside PATH."""
    endpoints: tuple[Endpoint, ...] = ()
    """The URLs that a trial's programs may reach, beside the mock service."""
    setup: Function | None = None
    """A generator that runs around each trial: it prepares, yields more vars, and cleans up."""
    repeats: PositiveInt = Field(default=1, le=MOST_REPEATS)
    """How many times each case is run."""
    concurrency: PositiveInt = Field(default=4, le=MOST_AT_ONCE)
    """How many trials run at once."""
    requests_per_minute: PositiveInt | None = None
    """The most that a whole run sends to its agents, judges and simulators together, retries included."""
    requirements: dict[str, RequirementSettings] = Field(default_factory=dict)
    """The rules that the agent must keep, by id."""
    cases: list[Any] = Field(min_length=1)  # Validated one at a time, like those that come from files.
    """Cases, and files of cases."""

    @field_validator("requirements")
    @classmethod
    def _spare_the_implicit_id(cls, requirements: dict[str, RequirementSettings]) -> dict[str, RequirementSettings]:
        if IMPLICIT.id in requirements:
            raise Problem("has the id that is kept for cases which name no requirement. Rename it", IMPLICIT.id)
        return requirements
