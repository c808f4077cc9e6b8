"""An assertion type is a function from its `params` to the native checks that must all hold."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeVar, get_type_hints

from pydantic import Field, create_model

from handrail.core.errors import Problem
from handrail.core.settings import validated
from handrail.evals.importers.promptarena.providers import Providers
from handrail.evals.importers.specs import Spec, opposite

CheckSpec = dict[str, Any]
"""A check as a suite file writes it."""

Checks = list[CheckSpec]
Reads = Literal["replies", "last reply", "record"]
"""What a type looks at among `conversation_assertions`."""
Scores = Literal["all or nothing", "in part", "by degree"]
"""A type that scores by degree is handed its thresholds, as `min_score` and `max_score`."""

F = TypeVar("F", bound=Callable[..., Checks])


@dataclass(frozen=True, slots=True)
class Scope:
    """What an assertion or a validator may refer to."""

    providers: Providers
    judge: Callable[[str], CheckSpec]
    """Gives the parameters by which a check names a judge."""
    prices: Mapping[str, float] = field(default_factory=dict)
    guards: Mapping[str, Mapping[str, Sequence[str]]] = field(default_factory=dict)
    """For each type of validator, the guards that it became, each with its stages."""
    context: Mapping[str, Any] = field(default_factory=dict)
    """That of the scenario."""


@dataclass
class Kind:
    function: Callable[..., Checks]
    reads: Reads
    scores: Scores
    aliases: Mapping[str, str]
    """Other names of its parameters. One that stands for no name is passed over."""

    @cached_property
    def _model(self) -> type[Spec]:
        hints = get_type_hints(getattr(self.function, "func", self.function), include_extras=True)
        fields: dict[str, Any] = {
            f"{each.name}_": (
                hints[each.name],
                Field(... if each.default is each.empty else each.default, alias=each.name),
            )
            for each in list(inspect.signature(self.function).parameters.values())[1:]
        }
        return create_model("params", __base__=Spec, **fields)

    def renamed(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """The params under their main names."""
        written: dict[str, str] = {}
        for key, value in params.items():
            if (name := self.aliases.get(key, key)) and params[first := written.setdefault(name, key)] != value:
                raise Problem(f'has both "{first}" and "{key}", which mean the same. Keep one', key=key)
        return {name: params[key] for name, key in written.items()}

    def checks(self, params: Mapping[str, Any], scope: Scope) -> Checks:
        """Raises `Problem`."""
        read = validated(self._model, params)
        if checks := self.function(scope, **{name[:-1]: value for name, value in read}):
            return checks
        raise Problem("gives nothing to check")


KINDS: dict[str, Kind] = {}


def kind(*names: str, reads: Reads = "record", scores: Scores = "all or nothing", **aliases: str) -> Callable[[F], F]:
    """Registers a type under its names. `aliases` are other names of its parameters."""

    def register(function: F) -> F:
        KINDS.update(dict.fromkeys(names, Kind(function, reads, scores, aliases)))
        return function

    return register


def one_of(checks: Checks) -> CheckSpec:
    return {"any_of": checks} if checks[1:] else checks[0]


def all_of(checks: Checks) -> CheckSpec:
    return opposite(one_of([opposite(each) for each in checks]))
