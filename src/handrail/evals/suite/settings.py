"""The keys of a suite file."""

import os
import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    PositiveInt,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from handrail.core.check import Check, find_kind
from handrail.core.errors import Problem
from handrail.core.files.code import Function
from handrail.core.files.text import folder_of
from handrail.core.hosts import Origin, parse_origin
from handrail.core.limits import MOST_AT_ONCE, MOST_REPEATS
from handrail.core.settings import Many, Settings, Text
from handrail.core.trial import IMPLICIT
from handrail.evals.suite.overrides import VariantSettings
from handrail.evals.suite.prompt import Prompt
from handrail.evals.suite.tool_paths import ToolPath
from handrail.evals.targets import Target
from handrail.judges.model import Model
from handrail.providers.prices import Price

_NAMED = {"zero": Decimal(0), "0": Decimal(0), "low": Decimal(5), "moderate": Decimal(15)}
_PERCENTAGE = r"(\d+(?:\.\d+)?|\.\d+)\s*%"


def _tolerance(value: object) -> Decimal:
    text = str(value).strip().lower()
    if text in _NAMED:
        return _NAMED[text]
    if (match := re.fullmatch(_PERCENTAGE, text)) and Decimal(match[1]) <= 100:
        return Decimal(match[1])
    # A bare 0.5 could be half of the trials or half of one percent, so the sign is needed.
    raise Problem(f"should be zero, low, moderate or a percentage with its sign, such as 2.5%, not {value!r}")


Tolerance = Annotated[
    Decimal,
    PlainValidator(_tolerance),
    WithJsonSchema({"anyOf": [{"enum": ["zero", "low", "moderate", 0]}, {"type": "string", "pattern": _PERCENTAGE}]}),
]


def _confidence(value: object) -> Decimal | None:
    if (text := str(value).strip().lower()) == "none":
        return None
    if match := re.fullmatch(_PERCENTAGE, text.removesuffix("%") + "%"):
        level = Decimal(match[1]) * (100 if Decimal(match[1]) < 1 and "%" not in text else 1)
        if 50 <= level < 100:
            return level
    raise Problem(f"should be none, or a percentage from 50 up to 100 such as 95%, not {value!r}")


Confidence = Annotated[Decimal | None, PlainValidator(_confidence, json_schema_input_type=str | float)]


class RequirementSettings(Settings):
    """A rule that the agent must keep."""

    rule: str = ""
    """The rule in plain words, for reports."""
    tolerance: Tolerance = Decimal(0)
    """The share of trials that may fail: zero, low (5%), moderate (15%) or any percentage."""
    confidence: Confidence = None
    """In place of the suite's. `none` does without."""
    checks: Many[Check] = ()
    """Checks that must hold in each of its cases."""
    turn: PositiveInt | None = None
    """Its checks are shown this turn alone."""
    everywhere: bool = False
    """Every case belongs to it, and not only those that name it."""

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if self.everywhere and not self.checks:
            raise Problem('applies everywhere, so it needs "checks" of its own', key="everywhere")
        return self

    @classmethod
    def advice(cls, key: str) -> str:
        return ' It is a check, so it belongs in the list under "checks".' if find_kind(key) else super().advice(key)


def _folder(folder: Path, info: ValidationInfo) -> Path:
    if not (found := (folder_of(info) / folder).resolve()).is_dir():
        raise Problem(f'names "{folder}", which is no folder in {folder_of(info).resolve()}')
    return found


def _all_set(names: tuple[str, ...]) -> tuple[str, ...]:
    for index, name in enumerate(names):
        if name not in os.environ:
            raise Problem(f"names the variable {name}, which is not set", index)
    return names


Endpoint = Annotated[Origin, PlainValidator(lambda url: parse_origin(str(url)), json_schema_input_type=str)]


class AgentSettings(Settings):
    """An agent that cases pick by name. Each key that it has stands in place of the suite's."""

    target: Target | None = None
    """How to reach this agent."""
    system_prompt: Prompt | None = None
    """Its instructions: text, {file: PATH}, or either as a template."""
    policy: Path | None = None
    """Its production policy. `handrail coverage` tests only the suite's own."""


class SuiteSettings(Settings):
    """A Handrail suite."""

    name: Text | None = None
    """What reports call the suite. By default, its file's or folder's name."""
    target: Target | None = None
    """The agent under test. A suite of recorded conversations needs none."""
    system_prompt: Prompt | None = None
    """The agent's instructions: text, {file: PATH}, or either as a template."""
    agents: dict[Text, AgentSettings] = Field(default_factory=dict)
    """Other targets, prompts and policies, by the name that a case gives as its `agent`."""
    variants: VariantSettings = Field(default_factory=dict)
    """Models or prompts to compare. Each changes keys, as in {target.model: small}, and is a run of its own."""
    variant: Text | None = None
    """The one variant to run, as with --variant."""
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
    attacks: tuple[Function, ...] = ()
    """Your own families of attacks, which `handrail attack` tries beside the built-in ones."""
    safe_tools: Many[Text] = ()
    """The agent's own tools that `handrail attack` may really call, since they only read or act on test data."""
    repeats: PositiveInt = Field(default=1, le=MOST_REPEATS)
    """How many times each case is run."""
    confidence: Confidence = None
    """Such as 95%. A requirement is then inconclusive until it has enough cases to show that its tolerance holds."""
    concurrency: PositiveInt = Field(default=4, le=MOST_AT_ONCE)
    """How many trials run at once."""
    requests_per_minute: PositiveInt | None = None
    """The most that a whole run sends to its agents, judges and simulators together, retries included."""
    prices: dict[Text, Price] = Field(default_factory=dict)
    """By a model's name, or for all others in a role, by agent, judge or simulator. They come before the built-in."""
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
